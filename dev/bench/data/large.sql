-- Rows of a megabyte that doesn't compress.
CREATE TABLE large AS
SELECT i AS id, int4send(i) || noise AS content
FROM generate_series(1, :rows) i, (SELECT string_agg(sha256(int4send(n)), '') AS noise FROM generate_series(1, 32768) n) once;
ALTER TABLE large ADD PRIMARY KEY (id);
VACUUM (FREEZE, ANALYZE);
