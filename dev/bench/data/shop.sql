-- Orders with four of :rows lines each, and a view of what flows/nested.yaml makes of them.
CREATE TABLE orders (id bigint PRIMARY KEY, customer text NOT NULL, placed timestamptz NOT NULL);
CREATE TABLE lines (id bigint PRIMARY KEY, order_id bigint NOT NULL, sku text NOT NULL, qty int NOT NULL);
INSERT INTO orders SELECT i, md5((i % 50021)::text), timestamptz '2020-01-01 00:00Z' + i * interval '1 minute' FROM generate_series(1, (:rows + 3) / 4) i;
INSERT INTO lines SELECT i, (i + 3) / 4, 'sku-' || i % 9973, 1 + i % 7 FROM generate_series(1, :rows) i;
CREATE INDEX ON lines (order_id);
CREATE VIEW nested AS SELECT id, customer, placed,
    coalesce((SELECT jsonb_agg(jsonb_build_object('sku', sku, 'qty', qty) ORDER BY l.id) FROM lines l WHERE order_id = o.id), '[]') AS lines
FROM orders o;
VACUUM (FREEZE, ANALYZE) orders, lines;
