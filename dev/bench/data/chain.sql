-- A chain of small tables, each with a foreign key to the one before. `rows` is the number of tables.
SELECT format($$CREATE TABLE %1$I (id int PRIMARY KEY, parent int NOT NULL %2$s, name text);
  INSERT INTO %1$I SELECT i, i, md5(i::text) FROM generate_series(1, 20) i$$, 't' || n, CASE WHEN n > 1 THEN 'REFERENCES t' || n - 1 END)
FROM generate_series(1, :rows) n \gexec
ANALYZE;
