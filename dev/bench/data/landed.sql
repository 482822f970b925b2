-- The table `landed` as it should be, made with no migration tool, to compare results with.
-- Run: psql -qAt -v rows=1000000 -f orders.sql | psql -f landed.sql
CREATE TEMPORARY TABLE documents (d jsonb);
\copy documents FROM pstdin
CREATE TABLE landed AS
SELECT d#>>'{_id,$oid}' AS _id, (d->>'number')::bigint AS number, d->>'status' AS status,
       (d#>>'{total,$numberDecimal}')::numeric AS total, (d#>>'{weight,$numberDouble}')::float8 AS weight,
       (d->>'gift')::boolean AS gift, d->>'note' AS note, to_timestamp((d#>>'{placed,$date,$numberLong}')::bigint / 1000) AS placed,
       d->'customer' AS customer, d->'items' AS items
FROM documents;
