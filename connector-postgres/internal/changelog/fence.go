package changelog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// A fence is a statement trigger on each table, and the one function that they all call (gate.go), in a schema of its own.
// It is closed and opened by replacing the function, which waits for no table's lock.

// fenced is a table whose writing would change one of a log's entities.
type fenced struct {
	OID     uint32       `json:"oid"`
	Name    catalog.Name `json:"name"`
	Foreign bool         `json:"foreign"`
	Owned   bool         `json:"owned"`
	// Done means that the table already has the trigger, enabled.
	Done bool `json:"done"`
	// Subscription names a subscription that writes to the table, if any. Its writes fire no statement triggers.
	Subscription string `json:"subscription"`
}

// fencedSQL adds the parents of the tables that are read, since a statement fires only the triggers of the table that it names.
var fencedSQL = `WITH RECURSIVE written(oid) AS (
		SELECT r.oid FROM (SELECT value::oid FROM json_array_elements_text($1::json->'tables')) start(oid), LATERAL (` + catalog.ReachedSQL + `
			SELECT oid FROM reached WHERE class = 'pg_class'::regclass) r
		UNION SELECT inhparent FROM written JOIN pg_inherits ON inhrelid = written.oid)
	SELECT json_build_object('oid', c.oid::int8, 'name', ` + nameOfSQL("c") + `, 'foreign', relkind = 'f', 'owned', pg_has_role(relowner, 'USAGE'),
		'done', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = ($1::json->>'name')::name AND tgenabled = 'A'),
		'subscription', (SELECT min(subname::text) FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid WHERE srrelid = c.oid AND subenabled))
	FROM written JOIN pg_class c USING (oid) WHERE relkind IN ('r', 'p', 'f') AND c.oid >= 16384 ORDER BY c.oid`

// toFence returns the tables to fence, or a refusal.
func (g gate) toFence(ctx context.Context, log registry.Log) ([]fenced, error) {
	_, asked, err := g.tablesOf(g.name, log)
	if err != nil || len(asked.Tables) == 0 {
		return nil, err
	}
	tables, err := describe[fenced](ctx, g.db, fencedSQL, asked)
	var refusal registry.Refusal
	for _, t := range tables {
		switch {
		case t.Foreign:
			refusal = append(refusal, registry.Problem{
				Message: fmt.Sprintf("`%s` is a foreign table, and no fence here stops those who write its rows", t.Name),
				Help:    "stop the writers yourself, and pass --no-fence",
			})
		case t.Subscription != "":
			refusal = append(refusal, registry.Problem{
				Message: fmt.Sprintf("the subscription `%s` writes to `%s`, and no fence stops a subscription", t.Subscription, t.Name),
				Help:    "run `ALTER SUBSCRIPTION " + session.Quote(t.Subscription) + " DISABLE` first",
			})
		case !t.Owned && !t.Done:
			refusal = append(refusal, registry.Problem{Message: fmt.Sprintf("only the owner of `%s` may fence it", t.Name), Help: ownerHelp(t.Name, "…")})
		}
	}
	if len(refusal) > 0 {
		return nil, refusal
	}
	return tables, err
}

// PlanFence implements [registry.Fencer].
func (f *Follower) PlanFence(ctx context.Context, log registry.Log) ([]string, error) {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return nil, err
	}
	tables, err := g.toFence(ctx, log)
	if err != nil {
		return nil, err
	}
	which := fmt.Sprintf("each of %d tables", len(tables))
	if len(tables) == 1 {
		which = fmt.Sprintf("`%s`", tables[0].Name)
	}
	return []string{
		fmt.Sprintf("put the fence, a trigger named `%s`, on %s; writes still pass", g.name, which),
		"close the fence, so that it refuses every insert, update, delete and truncate, and wait for the transactions that have written",
	}, nil
}

// InstallFence implements [registry.Fencer]. If this cutover has already closed the fence, it stays closed.
func (f *Follower) InstallFence(ctx context.Context, log registry.Log) error {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return err
	}
	tables, err := g.toFence(ctx, log)
	if err != nil {
		return err
	}
	if err = g.install(ctx); err == nil {
		err = g.fenceTables(ctx, tables)
	}
	if err != nil {
		return fmt.Errorf("putting the fence in place: %w", err)
	}
	return nil
}

func (g gate) fenceTables(ctx context.Context, tables []fenced) (err error) {
	for i := 0; i < len(tables) && err == nil; i++ {
		if !tables[i].Done {
			err = g.fenceTable(ctx, tables[i])
		}
	}
	return err
}

// fencePatience is how long a table may stay too busy to get its trigger.
const fencePatience = time.Minute

// fenceTable puts the trigger on one table, in a transaction of its own, since locking several could deadlock with the
// application.
func (g gate) fenceTable(ctx context.Context, t fenced) error {
	table := t.Name.SQL()
	for began, patience := time.Now(), 50*time.Millisecond; ; patience = min(2*patience, 400*time.Millisecond) {
		err := g.change(ctx, vacuumPatience, g.standsSQL(), append(lockAgainstWriters(table, patience),
			fmt.Sprintf("CREATE OR REPLACE TRIGGER %s BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT EXECUTE FUNCTION %s", g.name, table, g.functionSQL()),
			fmt.Sprintf("ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %s", table, g.name))...)
		if !lockTimedOut(err) {
			return err
		}
		if time.Since(began) > fencePatience {
			whom := "another session"
			if writers, _ := g.query(ctx, writersOf(fmt.Sprint(t.OID))); len(writers) > 0 {
				whom = writers[0][1]
			}
			return registry.Refusal{{Message: fmt.Sprintf("%s keeps `%s` locked, so it can't be fenced", whom, t.Name), Help: "let it end, and try again"}}
		}
		if err := registry.Sleep(ctx, 2*patience); err != nil {
			return err
		}
	}
}

// CloseFence implements [registry.Fencer]. A session learns of the new function when it next takes a lock,
// so only a transaction that already has a table locked for writing can still write to it.
func (f *Follower) CloseFence(ctx context.Context, log registry.Log) error {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return err
	}
	tables, err := g.toFence(ctx, log)
	if err != nil {
		return err
	}
	if err = g.fenceTables(ctx, tables); err == nil { // a partition may have come since
		err = g.close(ctx, log.Run)
	}
	if err != nil {
		return fmt.Errorf("closing the fence: %w", err)
	}
	oids := []string{"0"}
	for _, t := range tables {
		oids = append(oids, fmt.Sprint(t.OID))
	}
	writers := writersOf("SELECT unnest('{" + strings.Join(oids, ",") + "}'::oid[])")
	if unfenced, err := g.readsUnfenced(ctx, log); err != nil {
		return err
	} else if unfenced { // the engine compares that data again, which shows only what has committed
		writers += " UNION " + allWritersSQL
	}
	return f.awaitWriters(ctx, writers)
}

// unfencedSQL says whether reading some relations reaches a materialized view, which a REFRESH changes past any
// trigger, or a function whose body the catalog has only as text, and which may therefore read any table.
const unfencedSQL = `SELECT to_json(EXISTS (
	SELECT FROM (SELECT oid FROM json_array_elements_text($1::json->'tables') JOIN pg_class ON oid = value::oid WHERE relkind IN ('v', 'm') OR relrowsecurity) start,
		LATERAL (` + catalog.ReachedSQL + ` SELECT * FROM reached) r
	WHERE r.class = 'pg_class'::regclass AND (SELECT relkind = 'm' FROM pg_class WHERE oid = r.oid)
		OR r.class = 'pg_proc'::regclass AND (SELECT prosqlbody IS NULL FROM pg_proc WHERE oid = r.oid)))`

// readsUnfenced reports whether the run reads data that the fence's triggers don't guard.
func (g gate) readsUnfenced(ctx context.Context, log registry.Log) (bool, error) {
	if log.WholeSchema { // it carries large objects and the tables of extensions
		return true, nil
	}
	_, asked, err := g.tablesOf(g.name, log)
	if err != nil || len(asked.Tables) == 0 {
		return false, err
	}
	found, err := describe[bool](ctx, g.db, unfencedSQL, asked)
	return err == nil && found[0], err
}

// LiftFence implements [registry.Fencer].
func (f *Follower) LiftFence(ctx context.Context, log registry.Log) error {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return err
	}
	if err := g.liftFence(ctx); !errors.Is(err, errTriggersLeft) {
		return err
	}
	return nil
}

var errTriggersLeft = errors.New("the fence is open, but some tables were too busy to lose its trigger")

func (g gate) liftFence(ctx context.Context) error {
	// Check first, so that a role with no right to change a fence succeeds where there is none.
	if rows, err := g.query(ctx, "SELECT FROM pg_namespace WHERE nspname = '"+string(g.name)+"'"); err != nil || len(rows) == 0 {
		return err
	}
	if err := g.lift(ctx); err != nil {
		return fmt.Errorf("opening the fence: %w", err)
	}
	tables, err := describe[catalog.Name](ctx, g.db,
		"SELECT "+nameOfSQL("c")+" FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tgname = ($1::json->>0)::name", []logName{g.name})
	if err != nil {
		return err
	}
	var left error
	for _, table := range tables {
		// Dropping a trigger waits for readers too, and everyone else waits behind it.
		err := g.change(ctx, lockPatience/2, g.notLaterSQL(), fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s", g.name, table.SQL()))
		if lockTimedOut(err) {
			left = errTriggersLeft
		} else if err != nil {
			return fmt.Errorf("removing the fence from `%s`: %w", table, err)
		}
	}
	if left != nil {
		return left
	}
	return g.remove(ctx)
}
