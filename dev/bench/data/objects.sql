-- `rows` large objects of about 16 KB, with every five-hundredth 4 MB, and a table that refers to them.
CREATE TABLE files (id int PRIMARY KEY, content oid NOT NULL);
INSERT INTO files
SELECT i, lo_from_bytea(0, (SELECT string_agg(sha512(int8send(i * 100000::bigint + n)), '')
  FROM generate_series(1, CASE WHEN i % 500 = 0 THEN 65536 ELSE 256 END) n))
FROM generate_series(1, :rows) i;
ANALYZE;
