-- One step of churn.sql, as a script for pgbench. Run: pgbench -D rows=1000000 -f churn-step.sql
\set a random(2, :rows)
\set b random(2, :rows)
\set c random(2, :rows)
\set gone random(2, :rows)
\set added random(:rows + 1, 1000 * :rows)
WITH updated AS (UPDATE events SET attempts = (attempts + 1) % 100 WHERE id IN (:a, :b, :c)),
    deleted AS (DELETE FROM events WHERE id = :gone)
INSERT INTO events (id, account, kind, body, created) SELECT :added, account, kind, body, created FROM events WHERE id = 1 ON CONFLICT DO NOTHING;
