-- The rows of scattered.sql as documents in Extended JSON, one a line. Run: psql -qAt -v rows=2000000 -f scattered-documents.sql
\set FETCH_COUNT 10000
SELECT json_build_object('_id', md5(i::text), 'n', i, 'body', repeat(md5((i * 31)::text), 4))
FROM generate_series(1::bigint, :rows) i;
