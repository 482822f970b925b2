package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

// A fence is a statement trigger on each table, and the one function that they all call (gate.go), in a schema of its own.
// It is closed and opened by replacing the function, which waits for no table's lock.

// PlanFence implements [registry.Fencer].
func (f *Follower) PlanFence(ctx context.Context, log registry.Log) ([]string, error) {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return nil, err
	}
	tables, unfenced, err := g.toInstall(ctx, log)
	if err != nil {
		return nil, err
	}
	which := fmt.Sprintf("each of %d tables", len(tables))
	if len(tables) == 1 {
		which = fmt.Sprintf("`%s`", tables[0].Name)
	}
	lines := []string{
		fmt.Sprintf("put the fence, a trigger named `%s`, on %s; writes still pass", g.name, which),
		"close the fence, so that it refuses every insert, update, delete and truncate, and wait for the transactions that have written",
	}
	if len(unfenced) > 0 {
		lines = append(lines, "watch, until the cutover ends, for what the fence can't stop: "+strings.Join(unfenced, "; "))
	}
	return lines, nil
}

// InstallFence implements [registry.Fencer]. If this cutover has already closed the fence, it stays closed.
func (f *Follower) InstallFence(ctx context.Context, log registry.Log) error {
	g, err := f.gateOf(ctx, log)
	if err != nil {
		return err
	}
	tables, _, err := g.toInstall(ctx, log)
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
	tables, err := g.required(ctx, log)
	if err = cmp.Or(err, refuseUnfenceable(tables)); err != nil {
		return err
	}
	if err = g.fenceTables(ctx, tables); err == nil { // a partition may have come since
		err = g.close(ctx, log.Run)
	}
	if err != nil {
		return fmt.Errorf("closing the fence: %w", err)
	}
	return g.awaitWritersOf(ctx, log, tables)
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
