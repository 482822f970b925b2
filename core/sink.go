package core

import (
	"context"
	"fmt"
)

// Sink writes targets. For a new run the engine calls Plan once and stores the result. Then, on
// every start and resume, it calls Prepare; Begin for each attempt at a partition, many at once;
// and Finish for each flow whose partitions are all done. When dead letters are retried, Begin
// and Finish come again after all that, Publish and Complete included.
//
// A process can die inside or between any of these calls, or freeze and wake later, so all but
// Plan must be safe to repeat. Every method must be safe for concurrent use, return soon after
// ctx ends, and hold one connection at most unless [Load] allows more. Errors are sorted by [ErrorKind].
type Sink interface {
	Locator
	// Caps does no I/O.
	Caps() SinkCaps
	// Plan decides on all of a run's targets in this connection, in the order given. It writes
	// nothing. If the load can't work, the error is a [Refusal] that lists every reason.
	Plan(ctx context.Context, specs []TargetSpec) ([]TargetPlan, error)
	// Prepare makes all the targets ready, as by creating them. It must not take long on a large target.
	//
	// It returns a [Refusal], and changes nothing, if a target is not as Plan saw it or as this run left it. That is
	// so if another run has filled or taken it, if it was dropped and made again, or if it has fewer rows than
	// committed says. committed counts the rows that the run has written so far, by target name. A [Keeper] leaves all
	// those checks to the engine.
	Prepare(ctx context.Context, load Load, committed map[string]int64) error
	// Begin starts an attempt. It waits for or ends any earlier attempt at the partition. If one of
	// those committed and its rows are kept, the error is a [*Committed].
	Begin(ctx context.Context, attempt Attempt) (SinkTxn, error)
	// Finish builds what was postponed for one flow's targets, such as keys and indexes.
	Finish(ctx context.Context, load Load) error
}

// SinkCaps is what a sink can do.
type SinkCaps struct {
	Modes      []Mode
	Strategies []Strategy
	// SingleWriter means that an open attempt locks the whole system, as in SQLite, so the
	// engine makes one writing call at a time.
	SingleWriter bool
	// Borrows means that the sink keeps nothing of a batch once Write has returned, so that
	// its memory can be used again.
	Borrows bool
	// Indexes means that the sink builds [TargetSpec].Indexes. Otherwise a flow that declares any is refused.
	Indexes bool
	// DeletesUnreadable means that [ChangeTxn.Delete] finds a row whose key ReadBack gave with a [Fault], and so with a null.
	DeletesUnreadable bool
	// Guards means that the sink, a [RowScanner], obeys [Attempt].Guards and, if it is a [Changer], [Load].Guards.
	Guards bool
	// FinishesTogether means that Finish may be given the targets of several small flows at once, which saves a commit for each.
	FinishesTogether bool
}

// Load is some targets of a run: each flow's together, parents first. The flows may come in
// another order than they did in Plan.
type Load struct {
	Run string
	// Holder is the process in whose name the call is made; see [Keeper].
	Holder  string
	Targets []TargetPlan
	// Connections is how many the call may hold at once; at least one.
	Connections int
	// Reserved is set for Complete. By target, it has the last id that `id_for` has given out for the key. The target
	// must not generate any id up to that one, even where no row has it: the record may have been rejected, or only
	// referred to.
	Reserved map[string]int64
	// Sequences, for Complete, has what each [SequenceReader] said after the load, by the name of its connection.
	Sequences map[string]map[string]int64
	// Undo, for a [Keeper]'s PlanUndo and Undo, says what to do to each target, by name.
	Undo map[string]UndoAction
	// Guards, for BeginChanges, is empty or has an entry for each target, which is nil if that target needs no guard.
	// Check must pass for each row that is replaced or deleted, and Commit fails with its error.
	// A sink with transactions need not note the rows of a target that has no key.
	Guards []RowGuard
}

// Attempt is one try at writing a partition into its flow's targets.
type Attempt struct {
	Targets []TargetPlan
	Lease   Lease
	// Holder is the process in whose name the attempt is made; see [Keeper].
	Holder string
	// CheckLease returns [ErrStaleLease] if a later attempt has the partition. A sink with no ledger must call it in
	// Begin, while it holds the lock that keeps other attempts out. With a ledger, the commit makes that check.
	CheckLease func(ctx context.Context) error
	// Careful is set when the engine is looking for bad records. Each Write must then report its own bad rows,
	// including those that a deferred constraint would catch. A Write that fails must leave none of its rows, and
	// leave the transaction usable, as with a savepoint.
	Careful bool
	// Guards, for an upsert by `id_for`, has an entry for each target, which is nil if that target needs no guard.
	// It is empty otherwise, and for a sink that doesn't declare [SinkCaps].Guards.
	Guards []RowGuard
}

// RowGuard keeps an upsert or a sync from changing rows that someone else has written. content is a whole row, as
// [RowScanner] gives it, and is valid only during the call. One goroutine makes the calls.
type RowGuard interface {
	// Check must pass before a row is replaced, and before it is deleted as the old child of a parent that has a guard.
	// The sink makes sure that the row stays as it is until then. A [*RowError] rejects the record that would change it.
	Check(ctx context.Context, content []byte) error
	// Note must get each row that the attempt writes. A row that is noted and then not written does no harm.
	Note(content []byte)
	// Save must return before the rows that were noted become durable.
	Save(ctx context.Context) error
}

// SinkTxn is an attempt in progress. One goroutine calls Write any number of times, then
// Commit or Abort. After a failed Commit it calls Abort too.
type SinkTxn interface {
	// Write takes the rows of some records, with an entry for each target, which may be empty. Unless the attempt is
	// careful, it may return before they are stored, and a later call may return their error. A row that the system
	// refuses gives a [BadRecord] error, preferably a [*RowError]. A sink with no transactions returns [Refused]
	// instead.
	Write(ctx context.Context, rows []Rows) error
	// Commit makes the rows durable, with the summary: through the ledger, or in a receipt for
	// [Committed]. If it can't tell whether it did, the error is [OutcomeUnknown].
	Commit(ctx context.Context, summary WriteSummary) error
	// Abort undoes what it can and frees the connection, even if ctx has ended.
	Abort(ctx context.Context)
}

// Tidier is a [SinkTxn] that keeps something for a repeat of its partition. Commit is too early to delete that, since the partition
// is still repeated if the process dies before the state store has recorded the commit.
type Tidier interface {
	// Tidy is called once the partition can no longer be repeated. A kill can prevent the call, so the sink must also tidy up when
	// the run completes. An error is only logged.
	Tidy(ctx context.Context) error
}

// Rows is a batch for one target, with the columns of its plan.
type Rows struct {
	Batch
	// Records has the number of the source record that each row came from. A parent's row and its children's rows have
	// the same number. The numbers never decrease.
	Records []int32
}

// Committed is the error of a Begin that found the partition already written. The engine counts the partition as
// done, with this summary.
type Committed struct{ Summary WriteSummary }

func (*Committed) Error() string { return "the partition is already written" }

// Refused is the error of a [SinkTxn.Write] that has stored the rows of every record but these. The engine rejects
// these records, and the attempt goes on. It is for sinks with no transactions.
//
// It is not a [Refusal], which stops the whole command. A sync uses [RefusedRows] in its place.
type Refused []RefusedRecord

// RefusedRecord is one record of which a sink refused a row.
type RefusedRecord struct {
	Record int32
	Cause  *RowError
}

func (r Refused) Error() string { return fmt.Sprintf("the sink refused %d records", len(r)) }

// RowChecker is a sink that can tell without I/O which values it can't store, such as text with
// a NUL. The engine asks before every Write, and in dry runs, and leaves those records out.
type RowChecker interface {
	CheckRows(target *TargetPlan, batch Batch) []Fault
}

// Publisher is a sink that offers [StagingSwap].
type Publisher interface {
	// Publish swaps the staged rows in, once however often it is called. It comes after Finish,
	// with all the replaced targets that share a flow or refer to each other.
	Publish(ctx context.Context, load Load) error
}

// Restager is a [Publisher] that can begin a flow's load again. Its replacements may then be read [Partition].ByPlace.
type Restager interface {
	// Restage removes all that one flow has staged, and forgets its keys. It comes before Finish, when no attempt is open.
	// Later attempts are at partitions with new indexes.
	Restage(ctx context.Context, load Load) error
}

// Completer is a sink with work to do after every flow is finished, such as adding foreign keys.
type Completer interface {
	// Complete gets all the targets, and is called again on each resume. Its problems, such as
	// orphans, fail verification.
	Complete(ctx context.Context, load Load) ([]Problem, error)
}

// ReadBacker is a sink whose finished targets can be read. Without it a run can't be verified,
// and needs --no-verify.
type ReadBacker interface {
	// PartitionTarget is [Source.Partition] for a target.
	PartitionTarget(ctx context.Context, target TargetPlan, goal PartitionGoal) ([]Partition, error)
	// ReadBack is [Source.Read] for all of a target's rows, with the columns of its plan.
	ReadBack(ctx context.Context, target TargetPlan, part Partition, limits BatchLimits, emit func(Batch) error) error
}

// Auditor is a sink that can check a finished load's keys and foreign keys.
type Auditor interface {
	// Audit writes nothing. It returns a problem for each key that is missing or does not hold.
	Audit(ctx context.Context, load Load) ([]Problem, error)
}

// MaxFinder is a sink that can tell the highest value in a target's integer key, for `id_for`.
type MaxFinder interface {
	// MaxKey returns 0 for a target that is absent or empty.
	MaxKey(ctx context.Context, target string) (int64, error)
}

// Undoer is a sink that can take a rehearsal back.
type Undoer interface {
	// PlanUndo says what Undo would do, a line for each step, and writes nothing.
	PlanUndo(ctx context.Context, load Load) ([]string, error)
	// Undo gets only targets that were absent or empty. It removes those that the run created, empties the others, and
	// restores the indexes and constraints that the run postponed. It is safe to repeat. Like PlanUndo, it returns a
	// [Refusal] if a target is no longer the run's, or something else has come to depend on it.
	//
	// A [Keeper] gets every target that the run has prepared, does what [Load].Undo says, and leaves the target
	// records to the engine. It refuses only if something depends on a target, or [TargetState.ConfirmHolder] fails.
	Undo(ctx context.Context, load Load) error
}
