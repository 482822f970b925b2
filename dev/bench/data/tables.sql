-- Very many tables of a few rows. `rows` is the number of tables.
SELECT format($$CREATE TABLE %1$I (id int PRIMARY KEY, name text NOT NULL, price numeric(10,2), at timestamptz);
  INSERT INTO %1$I SELECT i, md5(i::text), i / 100.0, timestamptz '2020-01-01 00:00Z' + i * interval '1 hour'
  FROM generate_series(1, 20) i$$, 't' || n)
FROM generate_series(1, :rows) n \gexec
ANALYZE;
