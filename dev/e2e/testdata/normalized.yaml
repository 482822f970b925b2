# yaml-language-server: $schema=../schemas/flows.schema.json
flows:
  - name: Order
    from: source.Order  # about 3 records
    sink: target
    to:
      Order:
        key: [_id]
        columns:
          _id: _id
          buyer: buyer
          state: state
          _extra: $rest
      Order_items:
        parent: Order
        unnest: items
        key: [Order_id, items_index]
        columns:
          Order_id: $parent._id
          items_index: $index
          product: product
          qty: qty
          _extra: $rest
# yaml-language-server: $schema=../schemas/flows.schema.json
flows:
  - name: products
    from: source.products  # about 2 records
    sink: target
    to:
      products:
        key: [_id]
        columns:
          _id: _id
          sku: sku
          title_en: title.en
          title_fr: title.fr
          brand: brand
          tags: tags
          spec_maker: spec.maker
          _extra: $rest
      products_reviews:
        parent: products
        unnest: reviews
        key: [products_id, reviews_index]
        columns:
          products_id: $parent._id
          reviews_index: $index
          user: user
          text: text
          _extra: $rest
      products_reviews_replies:
        parent: products_reviews
        unnest: replies
        key: [products_id, reviews_index, replies_index]
        columns:
          products_id: $parent.products_id
          reviews_index: $parent.reviews_index
          replies_index: $index
          user: user
          text: text
          _extra: $rest
      products_reviews_replies_replies:
        parent: products_reviews_replies
        unnest: replies
        key: [products_id, reviews_index, replies_index, replies_index_2]
        columns:
          products_id: $parent.products_id
          reviews_index: $parent.reviews_index
          replies_index: $parent.replies_index
          replies_index_2: $index
          user: user
          text: text
          _extra: $rest
# yaml-language-server: $schema=../schemas/flows.schema.json
flows:
  - name: users
    from: source.users  # about 3 records
    sink: target
    to:
      users:
        key: [_id]
        columns:
          _id: _id
          userName: userName
          email: email
          name_first: name.first
          name_last: name.last
          active: active
          joined: joined
          referrer: referrer
          wishes: wishes
          address_city: address.city
          shoeSize: shoeSize
          _extra: $rest
