package core

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// Keeper is a sink that keeps a [TargetRecord] beside each target, where every run sees it, whatever its state
// store. For other sinks, the engine keeps the target record in the state store.
//
// The engine alone decides whether a target may be loaded, resumed or undone, from what Inspect tells it. So a
// Keeper's Prepare, PlanUndo and Undo need not compare a target with its plan. A Keeper has three duties instead:
//
//   - Every call that changes a target first calls [TargetState.Confirm], while it holds a lock that makes
//     SwapRecords wait.
//   - Prepare skips a target whose target record has Prepared. For the others it sets Prepared, together with its
//     own changes.
//   - Publish skips a target whose target record has Published. For the others it sets Published, together with the
//     swap.
type Keeper interface {
	// Inspect describes targets as they are now, in the order asked. It writes and creates nothing.
	Inspect(ctx context.Context, requests []InspectRequest) ([]TargetState, error)
	// SwapRecords is a compare-and-swap. It stores each target record if the stored one's Turn is one less. Otherwise
	// it returns [ErrRecordChanged], and may have stored some of the others. If the Holder changes, the earlier holder
	// must be unable to commit once this has returned. So SwapRecords waits briefly for that process's transactions,
	// and then ends them.
	SwapRecords(ctx context.Context, records []TargetRecord) error
	// Records returns all the records in the connection's database. It writes and creates nothing.
	Records(ctx context.Context) ([]TargetRecord, error)
}

// ErrRecordChanged means that a target's record was changed after it was read.
var ErrRecordChanged = errors.New("another process has changed the target's record")

// InspectRequest names a target, as a [TargetSpec] does.
type InspectRequest struct {
	Name string
	// Count is the most rows to count. With 0, Inspect must not wait for any lock on the target.
	Count int64
}

// TargetState is a target as it is now.
type TargetState struct {
	TargetShape
	// Rows counts the target's rows, and Staged those that wait for Publish, each up to the request's Count.
	// A sink that has found very many, and would take long to go on, may give Count.
	Rows, Staged int64
	// Record has only Target set if there is none.
	Record TargetRecord
}

// TargetShape tells a table from an earlier one of the same name, and shows whether its columns have changed.
type TargetShape struct {
	// Identity changes when the target is dropped and made again. It is empty if the target is absent.
	// Where tables have no identity, Prepare may give the target one, and until then any other text will do.
	Identity string `json:"identity,omitempty"`
	// Columns spells each column with its type, in any way that changes when either does. Documents have none.
	Columns []string `json:"columns,omitempty"`
}

// Holds reports whether s is still the target that earlier was, with all of its columns. It may have gained some.
func (s TargetShape) Holds(earlier TargetShape) bool {
	return s.Identity == earlier.Identity && !slices.ContainsFunc(earlier.Columns, func(column string) bool { return !slices.Contains(s.Columns, column) })
}

// TargetRecord is ferry's note about a target, which lasts across runs: who wrote it last, and how far they got. It
// is not a record in the usual sense of a source's row.
type TargetRecord struct {
	// Target is the target's name, in a spelling that Inspect takes.
	Target string `json:"target"`
	// Turn is a version number. It goes up by one with each change, the sink's own included.
	Turn int64 `json:"turn"`
	// Run is the last run that took the target, and Holder the one process that may change it.
	Run    string `json:"run,omitempty"`
	Holder string `json:"holder,omitempty"`
	// Prepared is the target as Run's Prepare left it. A Publish that puts another table in its place updates it.
	Prepared *TargetShape `json:"prepared,omitempty"`
	// Published means that Run's staged rows were swapped in.
	Published bool `json:"published,omitempty"`
	// Owed are the postponed indexes and constraints that may not have been built yet.
	Owed []Step `json:"owed,omitempty"`
	// Engine is the engine's own part. A sink that builds a record from its format 1 leaves it empty.
	Engine json.RawMessage `json:"engine,omitempty"`
	// Sink is the sink's own part. The engine hands it on unchanged, from run to run.
	Sink json.RawMessage `json:"sink,omitempty"`
}

// ConfirmHolder returns [ErrStaleLease], wrapped, unless holder may still change the target.
func (s TargetState) ConfirmHolder(holder string) error {
	switch {
	case s.Record.Holder == holder && s.Record.Run != "":
		return nil
	case s.Record.Run == "":
		return fmt.Errorf("ferry's record of `%s` has been removed: %w", s.Record.Target, ErrStaleLease)
	default:
		return fmt.Errorf("`%s` was taken over by a process of run %s: %w", s.Record.Target, s.Record.Run, ErrStaleLease)
	}
}

// Confirm is ConfirmHolder, and then a [Refusal] if the target, which the plan calls name, is no longer the one that was prepared.
func (s TargetState) Confirm(name, holder string) error {
	if err := s.ConfirmHolder(holder); err != nil || s.Record.Prepared == nil || s.Holds(*s.Record.Prepared) {
		return err
	}
	change := "has had a column dropped, renamed or given another type"
	if s.Identity != s.Record.Prepared.Identity {
		change = "was dropped or made anew"
	}
	return Refusal{{Subject: name, Message: fmt.Sprintf("`%s` %s since this run prepared it", name, change), Help: "start a new run"}}
}

// Step is something that a sink postpones until after the load, such as building an index. Doing it a second time
// must be harmless.
type Step struct {
	// Kind and Name identify the step within its target.
	Kind StepKind `json:"kind"`
	Name string   `json:"name"`
	// Detail is all that the sink needs to do the step, in any later run.
	Detail json.RawMessage `json:"detail,omitempty"`
}

// StepKind is what a step builds or restores. It is shown to people, as in "the foreign key `orders_fkey`".
type StepKind string

// The kinds of step that the built-in sinks owe. A sink may have others.
const (
	StepIndex      StepKind = "index"
	StepConstraint StepKind = "constraint"
	StepForeignKey StepKind = "foreign key"
	StepValidator  StepKind = "validator"
)

// UndoAction is what undoing a run does to a target's rows. Each also does the steps that the plan owes, and drops what the run staged.
type UndoAction string

// The actions.
const (
	UndoDrop  UndoAction = "drop"  // the run created the target
	UndoEmpty UndoAction = "empty" // the target was empty before the run
	UndoKeep  UndoAction = "keep"  // the rows stay
)

// RowScanner is a sink that can show whole rows, with the columns that a flow doesn't write. By them the engine
// proves that rows are as a run left them, before an undo or an upsert by `id_for`.
type RowScanner interface {
	// ScanRows visits rows in any order, from the calling goroutine. content, which holds only until visit returns,
	// is any bytes that differ when any value of the row does. It must not depend on the plan, and should not
	// change when the target gains a column of nulls. An absent target has no rows.
	ScanRows(ctx context.Context, scan RowScan, visit func(id int64, content []byte) error) error
}

// RowScan asks for a target's rows.
type RowScan struct {
	Target TargetPlan
	// ID, if set, is a column of the plan. visit gets the whole number that it holds or spells, or else 0.
	ID string
	// Unwritten asks only for the rows that hold something outside the plan's columns: a field, or a value
	// other than null and the column's constant default.
	Unwritten bool
}

// IDReserver is a sink whose targets can generate keys, as a serial column does. The engine takes the ids
// of `id_for` from there, so that an application may insert at any time.
type IDReserver interface {
	// ReserveIDs makes sure that the target's one-column key never generates an id up to above, and then takes
	// count ids from it. With a count above 0 it is called while attempts are open, and must not wait for them.
	// It never moves a generator back, whatever others take from it meanwhile.
	ReserveIDs(ctx context.Context, target string, above int64, count int) (Reservation, error)
}

// RepeatableIDReserver is an [IDReserver] that stores a reservation in the transaction that takes it. If a process dies
// before it has stored the ids in their map, the resume gets the same ids back, and no gap is left.
type RepeatableIDReserver interface {
	// ReserveIDsOnce is ReserveIDs for a named batch of keys. A repeat with the same arguments returns the first call's result,
	// unless the generator has been set back since. Only the latest batch of each generator need be kept.
	// It is called after Prepare, and before any attempt.
	ReserveIDsOnce(ctx context.Context, batch, target string, above int64, count int) (Reservation, error)
}

// Reservation is the result of [IDReserver.ReserveIDs].
type Reservation struct {
	// Generates is false if the target is absent, or has no sequence that counts upwards. Then nothing was reserved.
	Generates bool
	// Was is the highest id that the target could have generated before the call.
	Was int64
	// IDs are in rising order.
	IDs []int64
	// Generator names what generates the ids, such as a sequence. It may be empty if no two targets can share one.
	Generator string
}

// Cleaner is a source or sink that keeps things of its own in the user's database, for `ferry clean`.
type Cleaner interface {
	// PlanClean says what Clean would remove, a line for each thing, and writes nothing. A [Follower] includes its
	// logs and fences. A thing's line should not vary, so that two connections to one database show it once.
	PlanClean(ctx context.Context) ([]string, error)
	// Clean removes them, the targets' records included, and leaves the state store's tables. It is safe to repeat.
	Clean(ctx context.Context) error
}

// RunCleaner is a [Cleaner] that knows which run each of its things belongs to. With it, `clean` can warn before it removes
// what a run of another project needs.
type RunCleaner interface {
	// PlanCleanByRun is called in place of PlanClean, and has a step for each of its lines.
	PlanCleanByRun(ctx context.Context) ([]CleanStep, error)
}

// CleanStep is one thing that a [RunCleaner] would remove.
type CleanStep struct {
	// Line is as PlanClean gives it.
	Line string
	// Run is the run that the thing belongs to. It is empty if there is nothing to warn of.
	Run string
	// Loss says what removing it does to that run, as in "that run could no longer read the source's changes".
	Loss string
}
