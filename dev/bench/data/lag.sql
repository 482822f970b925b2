-- Watches a target of pgbench for :seconds, and prints the 99th percentile of the age of its newest transaction.
CREATE TEMP TABLE ages (seconds float8);
CREATE PROCEDURE pg_temp.watch(until timestamptz) LANGUAGE plpgsql AS $$
BEGIN
    WHILE clock_timestamp() < until LOOP
        INSERT INTO ages SELECT extract(epoch FROM clock_timestamp() - coalesce(
            (SELECT mtime::timestamptz FROM pgbench_history ORDER BY id DESC LIMIT 1), statement_timestamp()));
        COMMIT;
        PERFORM pg_sleep(0.01);
    END LOOP;
END $$;
CALL pg_temp.watch(now() + :seconds * interval '1 second');
SELECT percentile_cont(0.99) WITHIN GROUP (ORDER BY seconds) FROM ages;
