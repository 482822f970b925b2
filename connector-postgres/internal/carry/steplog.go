package carry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// stepLog stores the state of each run's steps in the target database. A step changes its row while it holds the run's advisory
// lock in shared mode. The run's holder changes only under the same lock in exclusive mode.
type stepLog struct{ own owntables.Schema }

// The states of a step.
const (
	owed = "owed"
	// open is not done either, but a later run may take it over. It waits only for the rows to be verified or corrected.
	open = "open"
	done = "done"
)

func (l stepLog) runs() string {
	return catalog.Name{Schema: l.own.Name, Name: owntables.CarriesTable}.SQL()
}
func (l stepLog) steps() string {
	return catalog.Name{Schema: l.own.Name, Name: owntables.CarryStepsTable}.SQL()
}

func runLock(run string) owntables.Lock { return owntables.Exclusive("carry", run) }

func (l stepLog) exists(ctx context.Context, tx *session.Tx) (bool, error) {
	results, err := session.Exec(ctx, tx, `SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = '`+owntables.CarryStepsTable+`' AND nspname = `+session.Literal(l.own.Name)+` AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')`)
	return err == nil && results[0].CommandTag.RowsAffected() > 0, err
}

func (l stepLog) create(ctx context.Context) error {
	if _, err := l.own.Create(ctx); err != nil {
		return err
	}
	return l.own.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		if exists, err := l.exists(ctx, tx); exists || err != nil {
			return err
		}
		_, err := session.Exec(ctx, tx, "SELECT pg_advisory_xact_lock(hashtext('ferry schema'))",
			"CREATE TABLE IF NOT EXISTS "+l.runs()+" (run text PRIMARY KEY, holder text, tables text[] NOT NULL)",
			"CREATE TABLE IF NOT EXISTS "+l.steps()+" (run text, step text, state text NOT NULL, large_objects oid[], PRIMARY KEY (run, step))", "COMMIT")
		return err
	})
}

// take makes the job's process the run's holder, and returns the steps that are done. The first call enters them all.
func (l stepLog) take(ctx context.Context, job registry.CarryJob, plan details, steps []registry.CarryStep) (map[string]bool, error) {
	if err := l.create(ctx); err != nil {
		return nil, err
	}
	run, locks := session.Literal(job.Run), []owntables.Lock{runLock(job.Run)}
	for _, earlier := range plan.Inherits {
		locks = append(locks, runLock(earlier))
	}
	tx, results, err := l.own.Begin(ctx, owntables.Request{Confirm: asOwner, Locks: locks, Then: []string{"SELECT holder FROM " + l.runs() + " WHERE run = " + run}})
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
	results, err = session.Exec(ctx, tx, append(statements, "SELECT step FROM "+l.steps()+" WHERE state = '"+done+"' AND run = "+run, "COMMIT")...)
	if err != nil {
		return nil, session.Classify(err)
	}
	finished := map[string]bool{}
	for _, row := range results[len(statements)].Rows {
		finished[string(row[0])] = true
	}
	return finished, nil
}

func (l stepLog) enter(job registry.CarryJob, plan details, steps []registry.CarryStep) []string {
	run, earlier, keys := session.Literal(job.Run), session.TextArray(plan.Inherits), map[string][]string{}
	for _, step := range steps {
		state := owed
		if step.Phase == registry.PhaseVerified || !plan.Fresh {
			state = open
		}
		keys[state] = append(keys[state], keyOf(step))
	}
	return []string{
		fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %s)", l.runs(), run, session.Literal(job.Holder), session.TextArray(plan.Tables)),
		fmt.Sprintf("INSERT INTO %s SELECT %s, unnest(%s), '%s' UNION ALL SELECT %[2]s, unnest(%[5]s), '%[6]s'", l.steps(), run, session.TextArray(keys[owed]), owed, session.TextArray(keys[open]), open),
		"UPDATE " + l.runs() + " SET holder = NULL WHERE run = ANY (" + earlier + ")",
		fmt.Sprintf("DELETE FROM %s WHERE (%t OR state <> '%s') AND run = ANY (%s)", l.steps(), plan.Fresh, done, earlier),
	}
}

// reconcile updates a followed run's rows to match its plan, which `resume --accept-changes` may have replaced.
func (l stepLog) reconcile(run string, plan details, steps []registry.CarryStep) []string {
	var keys, armed []string
	for _, step := range steps {
		keys, armed = append(keys, keyOf(step)), append(armed, armedPrefix+keyOf(step))
	}
	return []string{
		"UPDATE " + l.runs() + " SET tables = " + session.TextArray(plan.Tables) + " WHERE run = " + run,
		fmt.Sprintf("DELETE FROM %s WHERE run = %s AND state <> '%s' AND step <> ALL (%s)", l.steps(), run, done, session.TextArray(append(armed, keys...))),
		fmt.Sprintf("INSERT INTO %s SELECT %s, unnest(%s), '%s' ON CONFLICT DO NOTHING", l.steps(), run, session.TextArray(keys), open),
	}
}

var errTakenOver = fmt.Errorf("another process has taken over the schema: %w", registry.ErrStaleLease)

// asOwner lets a process that has just shown that it owns the run end any transaction in its way.
func asOwner(context.Context) error { return nil }

// heldSQL has a row if the job's process holds the run.
func (l stepLog) heldSQL(job registry.CarryJob) string {
	return "SELECT 1 FROM " + l.runs() + " WHERE run = " + session.Literal(job.Run) + " AND holder = " + session.Literal(job.Holder)
}

func (l stepLog) confirm(ctx context.Context, job registry.CarryJob) error {
	rows, err := l.own.DB.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{SQL: l.heldSQL(job)})
	if err == nil && len(rows) == 0 {
		return errTakenOver
	}
	return err
}

// begin starts the transaction of some steps if the job's process still holds the run, and returns those of them that are done.
func (l stepLog) begin(ctx context.Context, job registry.CarryJob, mode session.Mode, steps ...string) (tx *session.Tx, finished []string, _ error) {
	locks := []owntables.Lock{runLock(job.Run).Shared()}
	for _, step := range steps {
		locks = append(locks, owntables.Exclusive("carry", job.Run, step))
	}
	tx, results, err := l.own.Begin(ctx, owntables.Request{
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
	return " WHERE run = " + session.Literal(run) + " AND step = ANY (" + session.TextArray(steps) + ")"
}

// mark returns the statements that give steps their new states.
func (l stepLog) mark(run string, steps map[string][]string) (statements []string) {
	for state, keys := range steps {
		statements = append(statements, "UPDATE "+l.steps()+" SET state = '"+state+"'"+whereSteps(run, keys))
	}
	return statements
}

// progress is how far a run got.
type progress struct {
	Run    string   `json:"run"`
	Tables []string `json:"tables"`
	Owed   []string `json:"owed"`
	Open   []string `json:"open"`
	Done   []string `json:"done"`
	// Stands means that some of its tables are still there.
	Stands bool `json:"stands"`
}

func (a *progress) refusal() registry.Refusal {
	steps := slices.Concat(a.Owed, a.Open)
	return registry.Refusal{{
		Message: fmt.Sprintf("run %s has not finished carrying the schema: %d of its steps are left, such as the %s", a.Run, len(steps), steps[0]),
		Help:    fmt.Sprintf("finish it with `resume %s`, or take it back with `undo %[1]s`", a.Run),
	}}
}

// listProgress returns the progress of the runs that a condition selects, under the alias r.
func (l stepLog) listProgress(ctx context.Context, tx *session.Tx, condition string, argument any) ([]*progress, error) {
	if exists, err := l.exists(ctx, tx); !exists {
		return nil, err
	}
	var lists []string
	for _, state := range []string{owed, open, done} {
		lists = append(lists, fmt.Sprintf("'%s', (SELECT json_agg(step ORDER BY step) FROM %s s WHERE s.run = r.run AND state = '%[1]s')", state, l.steps()))
	}
	return catalog.Query[*progress](ctx, tx.Conn, `SELECT json_build_object('run', run, 'tables', tables, `+strings.Join(lists, ", ")+`,
		'stands', EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN unnest(tables) t
			ON t = concat('"', replace(nspname, '"', '""'), '"."', replace(relname, '"', '""'), '"')))
		FROM `+l.runs()+` r WHERE `+condition+` ORDER BY run`, argument)
}

// progressOf returns nil for a run that is not in the step log.
func (l stepLog) progressOf(ctx context.Context, tx *session.Tx, run string) (*progress, error) {
	runs, err := l.listProgress(ctx, tx, "run = $1::json #>> '{}'", run)
	if err != nil || len(runs) == 0 {
		return nil, err
	}
	return runs[0], nil
}

// history is what earlier runs did to some tables.
type history struct {
	carried bool
	// unfinished is a run that stopped before its rows were all loaded and indexed, or nil.
	unfinished *progress
	// waiting are the runs that owe only steps which a later run may take on, and owed has those steps.
	waiting []*progress
	runs    []string
	owed    map[string]bool
	// done has the steps that any of the runs has done.
	done map[string]bool
	// gone has the runs whose tables have all been dropped, or were never made.
	gone []string
}

func (l stepLog) history(ctx context.Context, tables []string) (h history, err error) {
	var runs []*progress
	err = l.own.DB.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		runs, err = l.listProgress(ctx, tx, "$1::jsonb = '[]' OR $1::jsonb ?| tables", tables)
		return err
	})
	h.owed, h.done = map[string]bool{}, map[string]bool{}
	for _, a := range runs {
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
		for _, step := range a.Done {
			h.done[step] = true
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
	h, err := c.stepLog.history(ctx, names)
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
		runs, err := c.stepLog.listProgress(ctx, tx, "$1::json IS NOT NULL", nil)
		forced = slices.DeleteFunc(hiding, func(name catalog.Name) bool {
			return !slices.ContainsFunc(runs, func(a *progress) bool { return slices.Contains(a.Tables, name.SQL()) })
		})
		return err
	})
	return forced, err
}
