-- Documents nested twelve deep, one a line.
\set FETCH_COUNT 10000
SELECT format('{"_id": %s, "tree": %s%s%s}', i, repeat(format('{"name": "n%s", "tags": ["a", "b"], "size": %s, "child": ', i % 89, i % 1000), 12), '"leaf"', repeat('}', 12))
FROM generate_series(1, :rows) i;
