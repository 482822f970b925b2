package changelog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// sessionSQL names the session a of pg_stat_activity.
const sessionSQL = `format('the transaction of process %s (%s)', a.pid,
	concat_ws(', ', 'role ' || a.usename, 'database ' || a.datname, 'application ' || nullif(a.application_name, '')))`

// oldestTransactionSQL names the oldest transaction on the server that has written.
const oldestTransactionSQL = `SELECT whom FROM (
		SELECT backend_xid, ` + sessionSQL + ` FROM pg_stat_activity a WHERE backend_xid IS NOT NULL AND pid <> pg_backend_pid()
		UNION ALL SELECT transaction, format('the prepared transaction %L (database %s)', gid, database) FROM pg_prepared_xacts) open(id, whom)
	ORDER BY age(id) DESC LIMIT 1`

// lockersSQL lists the transactions that hold a lock l, and is completed by a condition on l. Each row has the
// transaction's id, which is empty for a prepared one, and a description for messages.
const lockersSQL = `SELECT DISTINCT CASE WHEN l.pid IS NOT NULL THEN virtualtransaction END,
		CASE WHEN l.pid IS NOT NULL THEN (SELECT ` + sessionSQL + ` FROM pg_stat_activity a WHERE a.pid = l.pid)
		ELSE (SELECT 'a prepared transaction (' || string_agg(quote_literal(gid), ' or ') || ')' FROM pg_prepared_xacts WHERE database = current_database()) END
	FROM pg_locks l WHERE granted AND `

// writersOf lists the transactions that may have written to the tables whose OIDs a query gives.
func writersOf(oidsQuery string) string {
	return lockersSQL + `locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN (` + oidsQuery + ")"
}

// allWritersSQL lists the transactions that have written anything in this database. Autovacuum has no user.
const allWritersSQL = lockersSQL + `locktype = 'transactionid' AND mode = 'ExclusiveLock' AND (
	l.pid IN (SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL)
	OR transactionid IN (SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()))`

// AwaitWriters implements [registry.WriterWaiter].
func (f *Follower) AwaitWriters(ctx context.Context, log registry.Log) error {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return err
	}
	tables, err := g.required(ctx, log)
	if err != nil {
		return err
	}
	return g.awaitWritersOf(ctx, log, tables)
}

// awaitWritersOf waits for the writers of some tables, and of any other that has the fence. If the run reads data that the
// catalog doesn't tie to tables, it waits for every writer in the database.
func (g gate) awaitWritersOf(ctx context.Context, log registry.Log, tables []fenced) error {
	oids := make([]string, len(tables))
	for i, t := range tables {
		oids[i] = fmt.Sprint(t.OID)
	}
	writers := writersOf(fmt.Sprintf("SELECT unnest('{%s}'::oid[]) UNION SELECT tgrelid FROM pg_trigger WHERE tgname = '%s'", strings.Join(oids, ","), g.name))
	indirect, err := g.indirectReads(ctx, log)
	if err != nil {
		return err
	}
	if log.WholeSchema || len(indirect) > 0 {
		writers += " UNION " + allWritersSQL
	}
	return g.awaitLockers(ctx, writers)
}

// awaitLockers returns once the transactions that a query of [lockersSQL] lists have ended. It doesn't wait for those
// that begin later. It does wait for every prepared one, since a transaction loses its id here when it is prepared.
func (f *Follower) awaitLockers(ctx context.Context, query string) error {
	var left [][]string
	for round, wait := 0, time.Millisecond; ; round, wait = round+1, min(2*wait, 50*time.Millisecond) {
		writers, err := f.query(ctx, query)
		if err == nil {
			left = slices.DeleteFunc(writers, func(writer []string) bool {
				return round > 0 && writer[0] != "" && !slices.ContainsFunc(left, func(old []string) bool { return old[0] == writer[0] })
			})
			if len(left) == 0 {
				return nil
			}
			err = registry.Sleep(ctx, wait)
		}
		if err != nil && ctx.Err() != nil && len(left) > 0 {
			return fmt.Errorf("waiting for %s to end: %w", left[0][1], context.Cause(ctx))
		} else if err != nil {
			return err
		}
	}
}

// lockAgainstWriters returns the statements that lock a table against writers. The first lock blocks no writer, so the
// transaction can wait for it until autovacuum gives way. The second makes writers queue, so it waits no longer than
// patience.
func lockAgainstWriters(table string, patience time.Duration) []string {
	return []string{
		"LOCK TABLE ONLY " + table + " IN SHARE UPDATE EXCLUSIVE MODE",
		fmt.Sprintf("SET LOCAL lock_timeout = %d", patience.Milliseconds()),
		"LOCK TABLE ONLY " + table + " IN SHARE ROW EXCLUSIVE MODE",
	}
}

// vacuumPatience is above the default deadlock_timeout, after which autovacuum gives way.
const vacuumPatience = 2 * time.Second
