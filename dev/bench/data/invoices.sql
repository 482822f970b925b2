-- Invoices with five lines each. Only one copy of the lines has an index to look them up by.
CREATE TABLE invoices AS SELECT i AS id, 'Customer ' || i % 50021 AS customer, i % 1000 AS region FROM generate_series(1, :rows) i;
CREATE TABLE lines AS SELECT i AS invoice, n AS line, 'SKU-' || (i * n) % 9973 AS sku, 1 + (i + n) % 7 AS qty FROM generate_series(1, :rows) i, generate_series(1, 5) n;
CREATE TABLE unindexed_lines AS TABLE lines;
ALTER TABLE invoices ADD PRIMARY KEY (id);
ALTER TABLE lines ADD PRIMARY KEY (invoice, line);
VACUUM (FREEZE, ANALYZE);
