-- Two tables whose keys have nothing to do with the order of their rows.
CREATE TABLE by_uuid AS
SELECT md5(i::text)::uuid AS id, i AS number, 'Account ' || i AS name, repeat(md5((-i)::text), 3) AS notes, (i % 100003) / 100.0 AS balance,
       timestamptz '2020-01-01 00:00Z' + i * interval '1 second' AS opened
FROM generate_series(1, :rows) i;
CREATE TABLE by_text AS SELECT md5(id::text) || '@example.com' AS id, number, name, notes, balance, opened FROM by_uuid;
ALTER TABLE by_uuid ADD PRIMARY KEY (id);
ALTER TABLE by_text ADD PRIMARY KEY (id);
VACUUM (FREEZE, ANALYZE);
