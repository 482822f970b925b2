connections:
  - name: old
    type: mongo
    url: ${MONGO_URL}
    database: ${MONGO_DATABASE}
  - name: new
    type: postgres
    url: ${DATABASE_URL}
