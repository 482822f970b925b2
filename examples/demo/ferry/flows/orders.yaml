# Each document is one customer's order history. It becomes rows of three tables, in one pass.
flows:
  - name: orders
    from: shop.order_histories
    sink: warehouse
    to:
      customers:
        key: [id]
        columns:
          id: _id
          name: coalesce(name, first_name || ' ' || last_name)
          email: {expr: lower(trim(email)), nullable: false}
          city: address.city
          extra: $rest # whatever no other column reads
      orders:
        parent: customers
        unnest: orders
        key: [number]
        columns:
          number: number::bigint
          customer_id: $parent.id
          status: lower(status)
          placed: placed::timestamptz # a date in some documents, text in others
      items:
        parent: orders
        unnest: items
        key: [order_number, line]
        columns:
          order_number: $parent.number
          line: $index
          sku: upper(sku)
          qty: qty::int # takes 2 and "2", and rejects "two"
          cents: round(price::numeric * 100)::bigint
    expect:
      has_items: count(items) > 0
      nothing_is_free: min(items.cents) > 0
