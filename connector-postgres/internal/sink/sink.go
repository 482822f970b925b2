// Package sink writes to PostgreSQL, following the plans that package target makes.
//
// A load calls it in this order:
//
//   - prepare.go creates the tables, and drops the indexes and constraints that are postponed.
//   - attempt.go writes one partition with COPY. If COPY alone won't do, as for an upsert, the rows go to a temporary table first,
//     and moves.go takes them from there.
//   - finish.go builds the indexes, publish.go swaps in the rows of a `replace`, and complete.go adds the foreign keys.
//   - readback.go and audit.go serve verification.
//
// A sync and a round of following put and delete rows by key; see changes.go. follow.go has the steps of a cutover, records.go the
// target records, and undo.go and clean.go take things away again.
//
// These rules make each call safe to repeat, and safe against a process that froze and woke:
//
//   - Every transaction holds an advisory lock on each of its tables: shared to add rows or an index, and exclusive otherwise.
//     Under that lock, it checks that the target record still names this process as the holder.
//   - An attempt also holds its partition's lock, and commits its rows with a receipt or through the ledger.
//   - A lock that blocks readers is taken only in the round trip that commits.
//   - Which indexes and constraints are still missing is always read from the catalog.
package sink

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/carry"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are the options of a connection that concern its sink.
type Settings = target.Settings

// Sink implements [registry.Sink] and each of its optional abilities.
type Sink struct {
	session.Probe
	wire.Renderer
	*carry.Carrier
	db       *session.DB
	own      owntables.Schema
	settings Settings
	ledger   registry.Ledger[*pgx.Conn]
	decoded  catalog.Decoded[target.Table]
	// abandoned has the advisory lock of each change transaction that was aborted, and so may still be open on the server.
	abandoned sync.Map
}

var _ interface {
	registry.Sink
	registry.RowChecker
	registry.NativeRenderer
	registry.Publisher
	registry.Completer
	registry.ReadBacker
	registry.Auditor
	registry.MaxFinder
	registry.Undoer
	registry.Keeper
	registry.Receiver
	registry.RowScanner
	registry.IDReserver
	registry.RepeatableIDReserver
	registry.Cleaner
} = (*Sink)(nil)

// New does no I/O. The ledger may be nil.
func New(db *session.DB, settings Settings, ledger registry.Ledger[*pgx.Conn]) *Sink {
	return &Sink{Probe: db.Probe(), Carrier: carry.New(db, settings.Carry), db: db, own: owntables.Schema{DB: db, Name: settings.StateSchema}, settings: settings, ledger: ledger}
}

// Locate implements [registry.Locator].
func (s *Sink) Locate(ctx context.Context, name string) (string, error) {
	return s.db.Locate(ctx, name)
}

// Caps implements [registry.Sink].
func (s *Sink) Caps() registry.SinkCaps {
	caps := registry.SinkCaps{
		Modes:      []registry.Mode{registry.ModeInsert, registry.ModeAppend, registry.ModeUpsert, registry.ModeReplace, registry.ModeSync},
		Strategies: []registry.Strategy{registry.DeletePartitionThenInsert, registry.UpsertByKey, registry.StagingSwap, registry.CompareThenWrite},
		Borrows:    true,
		Indexes:    true,

		FinishesTogether: true,
		Guards:           true,
	}
	if s.ledger != nil {
		caps.Strategies = []registry.Strategy{registry.TxnWithState, registry.StagingSwap, registry.CompareThenWrite}
	}
	return caps
}

// Plan implements [registry.Sink].
func (s *Sink) Plan(ctx context.Context, specs []registry.TargetSpec) ([]registry.TargetPlan, error) {
	plans, err := target.Plan(ctx, s.own, s.settings, specs)
	if err == nil {
		err = s.refuseOwed(ctx, plans)
	}
	return plans, err
}

// table is a target with its plan.
type table struct {
	*target.Table
	plan *registry.TargetPlan
}

func (t table) problem(help, format string, args ...any) registry.Problem {
	return registry.Problem{Subject: t.plan.Spec.Name, Message: fmt.Sprintf(format, args...), Help: help}
}

func (s *Sink) tableOf(plan *registry.TargetPlan) (table, error) {
	decoded, err := s.decoded.Of(plan.Detail)
	if err != nil {
		return table{}, fmt.Errorf("reading a stored plan: %w", err)
	}
	if decoded.Format > owntables.Format {
		return table{}, registry.ErrNewerFormat
	}
	return table{decoded.As(plan.Columns), plan}, nil
}

func (s *Sink) tablesOf(plans []registry.TargetPlan) ([]table, error) {
	tables := make([]table, len(plans))
	for i := range plans {
		var err error
		if tables[i], err = s.tableOf(&plans[i]); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

func (s *Sink) staging(name catalog.Name) target.Relation {
	return target.Relation{Name: target.StagingName(s.settings.StateSchema, name)}
}

func (s *Sink) seenKeys(t table) catalog.Name {
	return target.SeenKeysName(s.settings.StateSchema, t.Name)
}

func (s *Sink) dropSideTables(t table) string {
	return "DROP TABLE IF EXISTS " + s.staging(t.Name).Name.SQL() + ", " + s.seenKeys(t).SQL()
}

// destination returns the table that has a run's rows now: the staging table until they are published, and then the target.
func (s *Sink) destination(w *work, t table) target.Relation {
	if t.Staged && !w.status[t.Name].Record.Published {
		return s.staging(t.Name)
	}
	return t.Relation
}

// mode keeps the user's search path and time zone, for defaults, triggers, checks and indexes.
func (s *Sink) mode(tables ...table) session.Mode {
	mode := session.Mode{UserPath: true, OwnFormats: true, RowSecurity: s.settings.RowSecurity}
	for _, t := range tables {
		mode.Schemas = append(mode.Schemas, t.Schemas...)
	}
	slices.Sort(mode.Schemas)
	mode.Schemas = slices.Compact(mode.Schemas)
	return mode
}

// writingMode is mode for a transaction that changes rows.
func (s *Sink) writingMode(tables []table) session.Mode {
	mode := s.mode(tables...)
	mode.RawText = true
	if slices.ContainsFunc(tables, func(t table) bool { return t.SkipTriggers }) {
		mode.Settings = append(mode.Settings, [2]string{"session_replication_role", "replica"})
	}
	return mode
}

// readingMode is mode for a transaction that only reads.
func (s *Sink) readingMode(tables ...table) session.Mode {
	mode := s.mode(tables...)
	mode.Unforced = unforced(tables...)
	mode.ReadOnly, mode.Settings = true, [][2]string{{"application_name", owntables.Reader}}
	return mode
}

func (s *Sink) read(ctx context.Context, tables []table, do func(*session.Tx) error) error {
	return s.db.InTx(ctx, s.readingMode(tables...), do)
}

const newRunHelp = "start a new run"

func namesOf(tables []table) []catalog.Name {
	names := make([]catalog.Name, len(tables))
	for i, t := range tables {
		names[i] = t.Name
	}
	return names
}

// withPartitions adds to namesOf the partitions that have steps or foreign keys of their own.
func withPartitions(tables []table) []catalog.Name {
	var names []catalog.Name
	for _, t := range tables {
		family := []catalog.Name{t.Name}
		for _, step := range t.Steps {
			family = append(family, step.Table)
		}
		for _, key := range t.ForeignKeys {
			family = append(family, key.Table.Name)
		}
		names = append(names, slices.Compact(family)...)
	}
	return names
}

func only(tables []table, keep func(table) bool) []table {
	return slices.DeleteFunc(slices.Clone(tables), func(t table) bool { return !keep(t) })
}

// inChunks calls do for a few tables at a time.
func inChunks(tables []table, do func([]table) error) error {
	for chunk := range slices.Chunk(tables, target.Chunk) {
		if err := do(chunk); err != nil {
			return err
		}
	}
	return nil
}
