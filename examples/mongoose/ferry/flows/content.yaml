flows:
  - name: categories
    from: old.categories
    sink: new
    to:
      Category:
        key: [id]
        columns:
          id: id_for('Category', _id)
          name: name
          parentId: {expr: "id_for('Category', parent)", on_orphan: set_null}

  - name: files
    from: old.fs.files
    sink: new
    to:
      File:
        key: [id]
        columns:
          id: id_for('File', _id)
          filename: filename
          contentType: {expr: "coalesce(contentType, metadata.contentType)", or_default: true}
          data: gridfs(_id)
          createdAt: uploadDate

  - name: posts
    from:
      - {entity: old.posts, as: p}
      # An author is in either collection.
      - {entity: old.users, as: reader, join: {cardinality: one, keys: {_id: author}}}
      - {entity: old.admins, as: staff, join: {cardinality: one, keys: {_id: author}}}
      - {entity: old.posts, as: same_slug, join: {cardinality: many, keys: {slug: slug}}}
      - {entity: old.users, as: commenter, join: {cardinality: one, per: Comment, keys: {_id: author}}}
    sink: new
    where: deleted is not true
    to:
      Post:
        key: [id]
        columns:
          id: id_for('Post', _id)
          # Slugs were never unique. The oldest post keeps its own.
          slug: case when _id = min(same_slug._id) then slug else slug || '-' || _id end
          status: {expr: "coalesce(upper(status), case when published is true then 'PUBLISHED' end)", or_default: true}
          views: {expr: views, or_default: true}
          authorId: {expr: "id_for('User', coalesce(lower(trim(coalesce(reader.email, staff.email))), author))", on_orphan: set_null}
          categoryId: {expr: "id_for('Category', category)", on_orphan: set_null}
          coverId: {expr: "id_for('File', cover)", on_orphan: set_null}
          publishedAt: try_timestamp(publishedAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript')
          createdAt: coalesce(createdAt, object_id_time(_id))
          updatedAt: coalesce(updatedAt, object_id_time(_id))
      PostTranslation:
        parent: Post
        unnest: entries(as_object(title, 'en'))
        where: $item.value::text <> ''
        key: [id]
        columns:
          id: id_for('PostTranslation', p._id || ' ' || $item.key)
          postId: $parent.id
          locale: $item.key
          title: $item.value
          body: as_object(body, 'en')[$item.key]
      # Tags are an array, or text with commas.
      Tag:
        unnest: &tags string_to_array(array_to_string(as_array(tags), ','), ',')
        where: trim($item) <> ''
        key: [id]
        dedupe: true
        columns:
          id: id_for('Tag', lower(trim($item)))
          name: lower(trim($item))
      _PostToTag:
        parent: Post
        unnest: *tags
        where: trim($item) <> ''
        key: [A, B]
        dedupe: true
        columns:
          A: $parent.id
          B: id_for('Tag', lower(trim($item)))
      Comment:
        parent: Post
        unnest: comments
        recurse: replies
        key: [id]
        columns:
          # The first comments have no _id, so their place in the tree stands in.
          id: id_for('Comment', coalesce(_id, $key::text))
          postId: $parent.id
          parentId: $outer.id
          authorId: {expr: "id_for('User', coalesce(lower(trim(commenter.email)), author))", on_orphan: set_null}
          guestName: guestName
          body: strip_nul(body)
          createdAt: try_timestamp(createdAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript')

  - name: likes
    from:
      - {entity: old.likes}
      - {entity: old.users, as: u, join: {cardinality: one, keys: {_id: user}}}
    sink: new
    to:
      Like:
        key: [userId, postId]
        dedupe: {order_by: [_id]}
        columns:
          userId: {expr: "id_for('User', coalesce(lower(trim(u.email)), user))", on_orphan: skip_row}
          postId: {expr: "id_for('Post', post)", on_orphan: skip_row}
          createdAt: object_id_time(_id)
