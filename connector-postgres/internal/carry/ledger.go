package carry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// ledger records each run's steps beside the targets. A step changes its line while it holds the run's lock, shared.
// The holder changes only under that lock, held alone.
type ledger struct{ books books.Books }

// The states of a step.
const (
	owed = "owed"
	// open is owed too, but a later run may take it on: the rows were all loaded, and are at fault or not yet verified.
	open = "open"
	done = "done"
)

func (l ledger) runs() string {
	return catalog.Name{Schema: l.books.Schema, Name: books.CarriesTable}.SQL()
}
func (l ledger) steps() string {
	return catalog.Name{Schema: l.books.Schema, Name: books.CarryStepsTable}.SQL()
}

func runLock(run string) books.Lock { return books.Exclusive("carry", run) }

func (l ledger) exists(ctx context.Context, tx *session.Tx) (bool, error) {
	results, err := books.Exec(ctx, tx, `SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = '`+books.CarryStepsTable+`' AND nspname = `+session.Literal(l.books.Schema)+` AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')`)
	return err == nil && results[0].CommandTag.RowsAffected() > 0, err
}

func (l ledger) create(ctx context.Context) error {
	if _, err := l.books.Create(ctx); err != nil {
		return err
	}
	return l.books.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		if exists, err := l.exists(ctx, tx); exists || err != nil {
			return err
		}
		_, err := books.Exec(ctx, tx, "SELECT pg_advisory_xact_lock(hashtext('ferry schema'))",
			"CREATE TABLE IF NOT EXISTS "+l.runs()+" (run text PRIMARY KEY, holder text, tables text[] NOT NULL)",
			"CREATE TABLE IF NOT EXISTS "+l.steps()+" (run text, step text, state text NOT NULL, large_objects oid[], PRIMARY KEY (run, step))", "COMMIT")
		return err
	})
}

// take makes the job's process the run's holder, and returns the steps that are done. The first call enters them all.
func (l ledger) take(ctx context.Context, job registry.CarryJob, plan details, steps []registry.CarryStep) (map[string]bool, error) {
	if err := l.create(ctx); err != nil {
		return nil, err
	}
	run, locks := session.Literal(job.Run), []books.Lock{runLock(job.Run)}
	for _, earlier := range plan.Inherits {
		locks = append(locks, runLock(earlier))
	}
	tx, results, err := l.books.Begin(ctx, books.Request{Confirm: asOwner, Locks: locks, Then: []string{"SELECT holder FROM " + l.runs() + " WHERE run = " + run}})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx)
	statements := []string{"UPDATE " + l.runs() + " SET holder = " + session.Literal(job.Holder) + " WHERE run = " + run}
	if known := results[0].Rows; len(known) == 0 {
		statements = l.enter(job, plan, steps)
	} else if known[0][0] == nil {
		return nil, registry.Refusal{{Message: "a later run has taken on this one's last steps", Help: "let that run finish, or start a new one"}}
	} else if plan.Followed {
		statements = append(statements, l.reconcile(run, plan, steps)...)
	}
	results, err = books.Exec(ctx, tx, append(statements, "SELECT step FROM "+l.steps()+" WHERE state = '"+done+"' AND run = "+run, "COMMIT")...)
	if err != nil {
		return nil, session.Classify(err)
	}
	finished := map[string]bool{}
	for _, row := range results[len(statements)].Rows {
		finished[string(row[0])] = true
	}
	return finished, nil
}

func (l ledger) enter(job registry.CarryJob, plan details, steps []registry.CarryStep) []string {
	run, earlier, keys := session.Literal(job.Run), books.TextArray(plan.Inherits), map[string][]string{}
	for _, step := range steps {
		state := owed
		if step.Phase == registry.PhaseVerified || !plan.Fresh {
			state = open
		}
		keys[state] = append(keys[state], keyOf(step))
	}
	return []string{
		fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %s)", l.runs(), run, session.Literal(job.Holder), books.TextArray(plan.Tables)),
		fmt.Sprintf("INSERT INTO %s SELECT %s, unnest(%s), '%s' UNION ALL SELECT %[2]s, unnest(%[5]s), '%[6]s'", l.steps(), run, books.TextArray(keys[owed]), owed, books.TextArray(keys[open]), open),
		"UPDATE " + l.runs() + " SET holder = NULL WHERE run = ANY (" + earlier + ")",
		fmt.Sprintf("DELETE FROM %s WHERE (%t OR state <> '%s') AND run = ANY (%s)", l.steps(), plan.Fresh, done, earlier),
	}
}

// reconcile makes a followed run's lines those of its plan, which may be a new one.
func (l ledger) reconcile(run string, plan details, steps []registry.CarryStep) []string {
	var keys, armed []string
	for _, step := range steps {
		keys, armed = append(keys, keyOf(step)), append(armed, armedPrefix+keyOf(step))
	}
	return []string{
		"UPDATE " + l.runs() + " SET tables = " + books.TextArray(plan.Tables) + " WHERE run = " + run,
		fmt.Sprintf("DELETE FROM %s WHERE run = %s AND state <> '%s' AND step <> ALL (%s)", l.steps(), run, done, books.TextArray(append(armed, keys...))),
		fmt.Sprintf("INSERT INTO %s SELECT %s, unnest(%s), '%s' ON CONFLICT DO NOTHING", l.steps(), run, books.TextArray(keys), open),
	}
}

var errTakenOver = fmt.Errorf("another process has taken over the schema: %w", registry.ErrStaleLease)

// asOwner lets a process that has just shown that it owns the run end any transaction in its way.
func asOwner(context.Context) error { return nil }

// heldSQL has a row if the job's process holds the run.
func (l ledger) heldSQL(job registry.CarryJob) string {
	return "SELECT 1 FROM " + l.runs() + " WHERE run = " + session.Literal(job.Run) + " AND holder = " + session.Literal(job.Holder)
}

func (l ledger) confirm(ctx context.Context, job registry.CarryJob) error {
	rows, err := l.books.DB.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{SQL: l.heldSQL(job)})
	if err == nil && len(rows) == 0 {
		return errTakenOver
	}
	return err
}

// begin starts the transaction of some steps if the job's process still holds the run, and returns those of them that are done.
func (l ledger) begin(ctx context.Context, job registry.CarryJob, mode session.Mode, steps ...string) (tx *session.Tx, finished []string, _ error) {
	locks := []books.Lock{runLock(job.Run).Shared()}
	for _, step := range steps {
		locks = append(locks, books.Exclusive("carry", job.Run, step))
	}
	tx, results, err := l.books.Begin(ctx, books.Request{
		Confirm: func(ctx context.Context) error { return l.confirm(ctx, job) },
		Mode:    mode, Locks: locks,
		Then: []string{
			l.heldSQL(job),
			"SELECT step FROM " + l.steps() + whereSteps(job.Run, steps) + " AND state = '" + done + "'",
			"SET LOCAL lock_timeout = 0", // a step may wait for another's index
		},
	})
	if err != nil {
		return nil, nil, err
	}
	if len(results[0].Rows) == 0 {
		tx.Rollback(ctx)
		return nil, nil, errTakenOver
	}
	for _, row := range results[1].Rows {
		finished = append(finished, string(row[0]))
	}
	return tx, finished, nil
}

func whereSteps(run string, steps []string) string {
	return " WHERE run = " + session.Literal(run) + " AND step = ANY (" + books.TextArray(steps) + ")"
}

// mark returns the statements that give steps their new states.
func (l ledger) mark(run string, steps map[string][]string) (statements []string) {
	for state, keys := range steps {
		statements = append(statements, "UPDATE "+l.steps()+" SET state = '"+state+"'"+whereSteps(run, keys))
	}
	return statements
}

// account is how far a run got.
type account struct {
	Run    string   `json:"run"`
	Tables []string `json:"tables"`
	Owed   []string `json:"owed"`
	Open   []string `json:"open"`
	Done   []string `json:"done"`
	// Stands means that some of its tables are still there.
	Stands bool `json:"stands"`
}

func (a *account) refusal() registry.Refusal {
	steps := slices.Concat(a.Owed, a.Open)
	return registry.Refusal{{
		Message: fmt.Sprintf("run %s has not finished carrying the schema: %d of its steps are left, such as the %s", a.Run, len(steps), steps[0]),
		Help:    fmt.Sprintf("finish it with `resume %s`, or take it back with `undo %[1]s`", a.Run),
	}}
}

// accounts returns those of the runs that have changed the database, and that a condition on r picks.
func (l ledger) accounts(ctx context.Context, tx *session.Tx, condition string, argument any) ([]*account, error) {
	if exists, err := l.exists(ctx, tx); !exists {
		return nil, err
	}
	var lists []string
	for _, state := range []string{owed, open, done} {
		lists = append(lists, fmt.Sprintf("'%s', (SELECT json_agg(step ORDER BY step) FROM %s s WHERE s.run = r.run AND state = '%[1]s')", state, l.steps()))
	}
	return catalog.Query[*account](ctx, tx.Conn, `SELECT json_build_object('run', run, 'tables', tables, `+strings.Join(lists, ", ")+`,
		'stands', EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN unnest(tables) t
			ON t = concat('"', replace(nspname, '"', '""'), '"."', replace(relname, '"', '""'), '"')))
		FROM `+l.runs()+` r WHERE `+condition+` ORDER BY run`, argument)
}

// accountOf returns nil for a run that has none.
func (l ledger) accountOf(ctx context.Context, tx *session.Tx, run string) (*account, error) {
	accounts, err := l.accounts(ctx, tx, "run = $1::json #>> '{}'", run)
	if err != nil || len(accounts) == 0 {
		return nil, err
	}
	return accounts[0], nil
}

// history is what earlier runs did to some tables.
type history struct {
	carried bool
	// unfinished is a run that stopped before its rows were all loaded and indexed, or nil.
	unfinished *account
	// waiting are the runs that owe only steps which a later run may take on, and owed has those steps.
	waiting []*account
	runs    []string
	owed    map[string]bool
	// gone has the runs whose tables have all been dropped, or were never made.
	gone []string
}

func (l ledger) history(ctx context.Context, tables []string) (h history, err error) {
	var accounts []*account
	err = l.books.DB.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		accounts, err = l.accounts(ctx, tx, "$1::jsonb = '[]' OR $1::jsonb ?| tables", tables)
		return err
	})
	h.owed = map[string]bool{}
	for _, a := range accounts {
		if !a.Stands {
			h.gone = append(h.gone, a.Run)
			continue
		}
		if h.carried = true; a.Owed != nil {
			h.unfinished = a
		} else if a.Open != nil {
			h.waiting, h.runs = append(h.waiting, a), append(h.runs, a.Run)
		}
		for _, step := range slices.Concat(a.Owed, a.Open) {
			h.owed[step] = true
		}
	}
	return h, err
}

// RefuseOwed returns a refusal if a run owes steps of a carry on any of these tables, or with none given, on any table.
// A run with no `carry` would take the tables over, and those steps would be lost.
func (c *Carrier) RefuseOwed(ctx context.Context, tables []catalog.Name) error {
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = table.SQL()
	}
	h, err := c.ledger.history(ctx, names)
	switch {
	case err != nil:
		return err
	case h.unfinished != nil:
		return h.unfinished.refusal()
	case h.waiting != nil:
		return h.waiting[0].refusal()
	}
	return nil
}

// Forced returns those of some tables that were carried, and whose forced row security hides rows from this role.
func (c *Carrier) Forced(ctx context.Context, tables []catalog.Name) (forced []catalog.Name, _ error) {
	err := c.target.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) error {
		hiding, err := catalog.Query[catalog.Name](ctx, tx.Conn, `SELECT json_build_object('schema', nspname, 'name', relname)
			FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, (SELECT $1::json) unused WHERE relforcerowsecurity AND row_security_active(c.oid)`, nil)
		if hiding = slices.DeleteFunc(hiding, func(name catalog.Name) bool { return !slices.Contains(tables, name) }); err != nil || len(hiding) == 0 {
			return err
		}
		accounts, err := c.ledger.accounts(ctx, tx, "$1::json IS NOT NULL", nil)
		forced = slices.DeleteFunc(hiding, func(name catalog.Name) bool {
			return !slices.ContainsFunc(accounts, func(a *account) bool { return slices.Contains(a.Tables, name.SQL()) })
		})
		return err
	})
	return forced, err
}
