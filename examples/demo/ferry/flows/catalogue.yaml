# Tables that are copied as they are keep their types, keys and constraints.
flows:
  - name: categories
    from: catalogue.categories
    sink: warehouse
    to:
      categories: {columns: "*"}

  - name: products
    from: catalogue.products
    sink: warehouse
    to:
      products: {columns: "*"}
