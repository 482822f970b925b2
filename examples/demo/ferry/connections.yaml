connections:
  - name: shop
    type: mongo
    url: ${SHOP_URL}
    database: ${SHOP_DATABASE}
  - name: catalogue
    type: postgres
    url: ${CATALOGUE_URL}
  - name: warehouse
    type: postgres
    url: ${WAREHOUSE_URL}
