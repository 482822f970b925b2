-- A backlog for the :rows lines of shop.sql. Each of :rows / 20 transactions changes an order, and updates, deletes and adds a line of it.
SET synchronous_commit = off;
CREATE PROCEDURE pg_temp.churn(size bigint) LANGUAGE plpgsql AS $$
DECLARE
    chosen bigint;
BEGIN
    FOR step IN 1..size / 20 LOOP
        chosen := 1 + abs(hashint8(step)::bigint) % (size / 4);
        UPDATE orders SET placed = placed + interval '1 second' WHERE id = chosen;
        UPDATE lines SET qty = qty + 1 WHERE id = chosen * 4;
        DELETE FROM lines WHERE id = chosen * 4 - 1;
        INSERT INTO lines VALUES (size + step, chosen, 'added', 1);
        COMMIT;
    END LOOP;
END $$;
CALL pg_temp.churn(:rows);
