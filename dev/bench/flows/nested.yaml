flows:
  - name: nested
    from:
      - {entity: source.orders, as: o}
      - {entity: source.lines, as: l, join: {cardinality: many, keys: {order_id: o.id}}}
    sink: target
    to:
      nested:
        key: [id]
        columns:
          id: o.id
          customer: o.customer
          placed: o.placed
          lines: {nest: l, order_by: [l.id], columns: {sku: l.sku, qty: l.qty}}
