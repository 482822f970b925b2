// Package carry moves a database's whole schema. It also moves the data that no flow copies: large objects, the users' rows in
// extensions' tables, and the positions of sequences.
//
// [Carrier.PlanCarry] runs pg_dump on the source (survey.go) and makes an item of each entry (items.go). It removes what is left
// behind (leave.go), fits the rest to the target's roles (roles.go), tries it in a transaction that is rolled back (trial.go),
// and sorts it into steps (steps.go).
//
// [Carrier.Carry] runs those steps. Each commits together with its row in the step log (steplog.go), so none runs twice or is
// lost. check.go and compare.go verify the result, cutover.go has the steps of a live move,
// and undo.go drops what a run made.
package carry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are the options of a connection that concern a carry.
type Settings struct {
	StateSchema string
	// Programs is the directory of pg_dump, or empty to look for it.
	Programs string
	// AllLargeObjects brings large objects even if a flow filters or masks.
	AllLargeObjects bool
}

// Origin is a source that a schema can be carried from.
type Origin interface {
	Database() (*session.DB, Settings)
}

// Carrier implements [registry.Carrier] for the database of a sink.
type Carrier struct {
	target   *session.DB
	settings Settings
	stepLog  stepLog
}

// New does no I/O.
func New(db *session.DB, settings Settings) *Carrier {
	return &Carrier{target: db, settings: settings, stepLog: stepLog{owntables.Schema{DB: db, Name: settings.StateSchema}}}
}

// route is a carrier with its source.
type route struct {
	*Carrier
	source *session.DB
	from   Settings
}

func (c *Carrier) from(source registry.Source) (route, error) {
	origin, ok := source.(Origin)
	if !ok {
		return route{}, errors.New("a schema can be carried to PostgreSQL only from PostgreSQL")
	}
	db, settings := origin.Database()
	return route{c, db, settings}, nil
}

// details is the Detail of a plan.
type details struct {
	// Fresh means that this run makes the schema, and Compared that it only looks for it.
	Fresh    bool `json:"fresh,omitempty"`
	Compared bool `json:"compared,omitempty"`
	// Followed means that the last steps wait for a cutover.
	Followed bool `json:"followed,omitempty"`
	// Mirrors means that this is a later sync or replace, which also removes the data that the source no longer has.
	Mirrors bool `json:"mirrors,omitempty"`
	// NoLargeObjects means that a followed source had none, and that the user must choose if it gets any.
	NoLargeObjects bool `json:"no_large_objects,omitempty"`
	// Tables are the source's that the target has or gets.
	Tables []string `json:"tables,omitempty"`
	// Objects are what the target must have, in the order in which they are made.
	Objects []expected `json:"objects,omitempty"`
	// Restore puts back what the steps change in things that were there before.
	Restore []string `json:"restore,omitempty"`
	// Inherits lists earlier runs. This run takes over their unfinished last steps or, if it is Fresh, forgets them, as their tables
	// are gone.
	Inherits []string `json:"inherits,omitempty"`

	// Stamp changes whenever the source's catalog does. Digests has a hash of each object's DDL, as printed by pg_dump of the version
	// Dumper.
	Stamp   string            `json:"stamp,omitempty"`
	Digests map[string]string `json:"digests,omitempty"`
	Dumper  int               `json:"dumper,omitempty"`

	// Raw means that both databases are SQL_ASCII, so the text in rows passes as it is.
	Raw bool `json:"raw,omitempty"`
	// SearchPath is the source's, which its functions may count on.
	SearchPath string `json:"search_path,omitempty"`
	// Database is the target's name.
	Database string `json:"database,omitempty"`

	LargeObjects    *largeObjects    `json:"large_objects,omitempty"`
	ExtensionTables []extensionTable `json:"extension_tables,omitempty"`
	// EmptyTables are the extensions' tables in which the source had no rows, so they are only compared.
	EmptyTables []extensionTable `json:"empty_tables,omitempty"`
	// LeavesLargeObjects means that they are left behind, and so not compared.
	LeavesLargeObjects bool `json:"leaves_large_objects,omitempty"`
}

// expected is an object that the target must have.
type expected struct {
	identity
	Facts string `json:"facts,omitempty"`
	// Present means that the target had it before, so an undo leaves it.
	Present bool `json:"present,omitempty"`
}

// work is the Detail of a step. It has scripts, or one of the other tasks.
type work struct {
	Scripts []script `json:"scripts,omitempty"`
	// ForeignKey is set if the first script adds one.
	ForeignKey *foreignKey `json:"foreign_key,omitempty"`
	// Key and Cutover are for a followed run.
	Key     *keyIndex `json:"key,omitempty"`
	Cutover *cutover  `json:"cutover,omitempty"`

	LargeObjects   bool            `json:"large_objects,omitempty"`
	ExtensionTable *extensionTable `json:"extension_table,omitempty"`
	Sequences      []catalog.Name  `json:"sequences,omitempty"`
	// OnlyNew leaves the large objects that have changed or gone to a later step.
	OnlyNew bool `json:"only_new,omitempty"`
	// ExtensionChanges makes the extensions' tables equal to the source's.
	ExtensionChanges bool `json:"extension_changes,omitempty"`
}

// move implements [registry.Carry].
type move struct {
	route
	details
	steps []registry.CarryStep
	// synced has the digests of what SyncData last copied.
	synced map[string]string
	// surplus counts the data that the last comparison found only in the target, and did not report as a problem.
	surplus []registry.Exception
}

var _ registry.BatchCarry = (*move)(nil)

// Carry implements [registry.Carrier].
func (c *Carrier) Carry(plan registry.CarryPlan, source registry.Source) (registry.Carry, error) {
	r, err := c.from(source)
	if err != nil {
		return nil, err
	}
	m := &move{route: r, steps: plan.Steps}
	if len(plan.Detail) > 0 {
		if err := json.Unmarshal(plan.Detail, &m.details); err != nil {
			return nil, fmt.Errorf("reading a stored plan: %w", err)
		}
	}
	return m, nil
}

// Take implements [registry.Carry].
func (m *move) Take(ctx context.Context, job registry.CarryJob) (owed []int, err error) {
	if len(m.steps) == 0 && len(m.Inherits) == 0 && !m.Followed {
		return nil, nil
	}
	done, err := m.stepLog.take(ctx, job, m.details, m.steps)
	for i, step := range m.steps {
		if !done[keyOf(step)] {
			owed = append(owed, i)
		}
	}
	return owed, err
}

// Do implements [registry.Carry].
func (m *move) Do(ctx context.Context, job registry.CarryJob, place int) ([]registry.Problem, error) {
	return m.DoAll(ctx, job, []int{place})
}

// DoAll implements [registry.BatchCarry].
func (m *move) DoAll(ctx context.Context, job registry.CarryJob, places []int) (problems []registry.Problem, err error) {
	keys, works := make([]string, len(places)), make([]work, len(places))
	for i, place := range places {
		keys[i] = keyOf(m.steps[place])
		if works[i], err = m.ready(ctx, job, m.steps[place]); err != nil {
			return nil, err
		}
	}
	tx, finished, err := m.stepLog.begin(ctx, job, m.mode(), keys...)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx)
	states := map[string][]string{}
	for i, place := range places {
		if slices.Contains(finished, keys[i]) {
			continue
		}
		found, err := m.take(ctx, job, tx, m.steps[place], works[i])
		if err != nil {
			return nil, session.Classify(err)
		}
		state := done
		if len(found) > 0 {
			state = open
		}
		problems, states[state] = append(problems, found...), append(states[state], keys[i])
	}
	_, err = session.Exec(ctx, tx, append(m.stepLog.mark(job.Run, states), "COMMIT")...)
	return problems, session.Classify(err)
}

// ready decodes a step's work, and does the part that can't run in the step's transaction.
func (m *move) ready(ctx context.Context, job registry.CarryJob, step registry.CarryStep) (w work, err error) {
	if err := json.Unmarshal(step.Detail, &w); err != nil {
		return w, fmt.Errorf("reading a stored plan: %w", err)
	}
	if w.LargeObjects { // they take many transactions
		err = m.copyLargeObjects(ctx, job, w.OnlyNew)
	} else if slices.ContainsFunc(w.Scripts, script.hasSecrets) {
		err = m.restoreSecrets(ctx, w.Scripts)
	}
	return w, session.Classify(err)
}

func (m *move) take(ctx context.Context, job registry.CarryJob, tx *session.Tx, step registry.CarryStep, w work) ([]registry.Problem, error) {
	switch {
	case w.Cutover != nil:
		return m.finish(ctx, job, tx, lastStep{step, w})
	case w.Key != nil:
		return nil, m.buildKey(ctx, tx, w)
	case w.ExtensionTable != nil:
		return nil, m.copyExtensionRows(ctx, job, tx, *w.ExtensionTable)
	case w.ExtensionChanges:
		return nil, m.syncExtensionRows(ctx, job, tx)
	case w.Sequences != nil:
		return nil, m.setSequences(ctx, tx, w.Sequences)
	case w.ForeignKey != nil:
		return m.addForeignKey(ctx, tx, w)
	}
	return nil, m.run(ctx, tx, w.Scripts, step.Phase == registry.PhaseBefore)
}

// mode has the settings under which pg_restore works.
func (d *details) mode() session.Mode {
	return session.Mode{RawText: d.Raw, Settings: [][2]string{
		{"check_function_bodies", "off"}, {"client_min_messages", "error"}, {"default_tablespace", ""}, {"default_table_access_method", "heap"},
	}}
}

// reading is the mode in which either database is read.
func (d *details) reading(snapshot string) session.Mode {
	return session.Mode{ReadOnly: true, RepeatableRead: true, RawText: d.Raw, Snapshot: snapshot}
}

// inSource reads the source, in the job's snapshot if it has one.
func (m *move) inSource(ctx context.Context, job registry.CarryJob, read func(*session.Tx) error) error {
	err := m.source.InTx(ctx, m.reading(job.Snapshot), read)
	if job.Snapshot != "" && session.RaisedBy(err, "ImportSnapshot", "SetTransactionSnapshot") {
		return registry.Classify(registry.Transient, fmt.Errorf("%w: %w", registry.ErrSnapshotLost, err))
	}
	return err
}

// queryOne is [catalog.Query] for one row.
func queryOne[T any](ctx context.Context, tx *session.Tx, sql string, argument any) (value T, err error) {
	rows, err := catalog.Query[T](ctx, tx.Conn, sql, argument)
	if err != nil {
		return value, err
	}
	return rows[0], nil
}
