# An account is its email, whatever the case, so `User`'s ids are keyed by that.
# A reference finds the email with a join. If the account is gone, the reference itself is the key, and so an orphan.
flows:
  - name: users
    from:
      - {entity: old.users, as: u}
      - {entity: old.users, as: inviter, join: {cardinality: one, keys: {_id: invitedBy}}}
      - {entity: old.users, as: followed, join: {cardinality: one, per: Follow, keys: {_id: $item}}}
    sink: new
    to:
      User:
        key: [id]
        # Staff win over readers, and then the account that was used last.
        dedupe:
          order_by: [2, "try_timestamp(lastLoginAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript') desc nulls last"]
        columns:
          id: id_for('User', nullif(lower(trim(email)), ''))
          email: lower(trim(email))
          name: coalesce(name, nullif(concat_ws(' ', firstName, lastName), ''))
          passwordHash: passwordHash
          role: {expr: "upper(nullif(role, 'user'))", or_default: true}
          verified: {expr: verified::boolean, or_default: true}
          bio: profile.bio
          settings: {expr: plain_json(settings), or_default: true}
          invitedById: {expr: "id_for('User', coalesce(lower(trim(inviter.email)), invitedBy))", on_orphan: set_null}
          lastLoginAt: try_timestamp(lastLoginAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript')
          createdAt: coalesce(createdAt, object_id_time(_id))
      Follow:
        parent: User
        unnest: following
        where: $item is not null
        key: [followerId, followingId]
        dedupe: true
        columns:
          followerId: $parent.id
          followingId: {expr: "id_for('User', coalesce(lower(trim(followed.email)), $item))", on_orphan: skip_row}

  - name: admins
    from: old.admins
    sink: new
    to:
      User:
        key: [id]
        dedupe:
          order_by: [1, lastLoginAt desc nulls last]
        columns:
          id: id_for('User', lower(trim(email)))
          email: lower(trim(email))
          name: displayName
          passwordHash: passwordHash
          role: case when superuser is true then 'ADMIN' else 'EDITOR' end
          verified: true
          lastLoginAt: lastLoginAt
          createdAt: object_id_time(_id)

  # A payment must have its payer, so an orphan is rejected, for someone to look at.
  - name: payments
    from:
      - {entity: old.payments}
      - {entity: old.users, as: payer, join: {cardinality: one, keys: {_id: user}}}
    sink: new
    to:
      Payment:
        key: [id]
        columns:
          id: id_for('Payment', _id)
          userId: {expr: "id_for('User', coalesce(lower(trim(payer.email)), user))", on_orphan: reject}
          amount: round(amount::numeric, 2)
          currency: {expr: upper(currency), or_default: true}
          paidAt: try_timestamp(paidAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript')
    expect:
      money_adds_up: sum(Payment.amount) = source.sum(round(amount::numeric, 2))
