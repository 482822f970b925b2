package pipeline

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Loader loads the partitions of one flow, many at once.
//
// A partition is written exactly once because:
//   - its rows and its summary are committed together, by the ledger or with a receipt;
//   - no attempt begins before the store, and then the sink, have said that none has committed,
//     and both wait for a commit that is still in flight;
//   - an attempt commits only while its lease is the newest, or while it keeps newer ones out of the sink.
type Loader struct {
	pipe        *Pipeline
	journal     *journal.Journal
	flow        *plan.Flow
	sink        core.Sink
	transformer *shape.Transformer
	screen      record.Screen
	progress    *progress.Phase

	// deadLetters counts the flow's rejected records, those being committed included.
	deadLetters *atomic.Int64
	// inFleet means that other processes add to the dead letters too.
	inFleet bool
	// toRetry has the dead letters of each partition that a pending one is to read again.
	toRetry map[int][]core.Rejection
	// own has an entry for each target, which is nil unless an upsert must keep to ferry's rows there.
	own []*OwnRows
}

// NewLoader stages the flow's joins. account is how the flow stands, and records are counted in phase.
func NewLoader(ctx context.Context, pipe *Pipeline, j *journal.Journal, flow *plan.Flow, account *journal.Account, phase *progress.Phase) (*Loader, error) {
	l := &Loader{progress: phase, pipe: pipe, journal: j, flow: flow, sink: pipe.Connections.Get(flow.Sink).Sink, deadLetters: new(atomic.Int64)}
	l.screen = record.Screen{Flow: flow, Sink: l.sink}
	l.deadLetters.Store(account.Rejected)
	err := pipe.Retry(ctx, "reading the dead letters of "+flow.Name, func(ctx context.Context) (err error) {
		if err = l.findRetries(ctx, account); err == nil {
			l.screen.Ambiguous, err = record.FindAmbiguousReferences(ctx, j, flow, l.sink, func(parent *plan.Flow) (*journal.Account, error) {
				return j.Account(ctx, parent)
			})
		}
		return err
	})
	if err == nil {
		err = l.loadOwnRows(ctx)
	}
	if err == nil {
		l.transformer, err = pipe.Open(ctx, j.Plan, flow, pipe.GivingIDs(j.Plan))
	}
	return l, err
}

func (l *Loader) findRetries(ctx context.Context, account *journal.Account) error {
	l.toRetry = map[int][]core.Rejection{}
	for _, partition := range account.Partitions {
		for _, earlier := range journal.Retried(partition.Plan) {
			if partition.Status != core.PartitionDone {
				l.toRetry[earlier] = nil
			}
		}
	}
	if len(l.toRetry) == 0 {
		return nil
	}
	return l.journal.EachDeadLetter(ctx, l.flow.Name, account, func(partition int, letter core.Rejection) error {
		if letters, wanted := l.toRetry[partition]; wanted {
			if letter.KeptIn == "" {
				letter.Record = record.Abridge(letter.Record, abridgedBytes)
			}
			l.toRetry[partition] = append(letters, letter)
		}
		return nil
	})
}

// Close frees what the loader has staged.
func (l *Loader) Close() {
	l.transformer.Close()
	for _, own := range l.own {
		own.Close()
	}
}

// Needs is what one partition holds while it is loaded.
func (l *Loader) Needs() limits.Needs {
	return limits.Needs{Connections: l.flow.Holds(), Writes: l.flow.Sink, RowBytes: limits.RowBytes(l.flow.MainSource().Entity)}
}

// mostPassingRejections is how many records a followed load may reject, whatever its policy. A changing source causes clashes and
// orphans that later changes mend, so the policy is applied only at cutover. But a flow that rejects this many is simply wrong.
const mostPassingRejections = 10_000

// errDismissed means that the process in whose name leases are taken has lost the run.
var errDismissed = errors.New("the run has another owner")

// Load sees a partition through to done.
func (l *Loader) Load(ctx context.Context, partition core.PartitionState) error {
	careful := false
	err := l.pipe.Retry(ctx, "a partition of "+l.flow.Name, func(ctx context.Context) error { return l.try(ctx, partition, &careful) })
	return ExplainTakeover(l.journal.Run, err)
}

// try makes an attempt under a new lease. If the sink refuses some row, it makes a second, careful attempt that finds the records
// at fault.
func (l *Loader) try(ctx context.Context, partition core.PartitionState, careful *bool) error {
	for {
		lease, err := l.journal.Store.Acquire(ctx, partition.PartitionID, l.pipe.Owner)
		if committed, ok := errors.AsType[*core.Committed](err); ok {
			l.count(partition, committed.Summary.Rejected)
			return nil
		}
		if errors.Is(err, core.ErrStaleLease) {
			return errDismissed
		}
		if err != nil {
			return err
		}
		if err = l.attempt(ctx, lease, partition, *careful); err == nil {
			return nil
		}
		again := core.KindOf(err) == core.BadRecord && !*careful
		l.pipe.release(ctx, l.journal, lease, err, !again && !limits.Transient(err) && ctx.Err() == nil)
		if !again {
			return err
		}
		*careful = true
	}
}

// attempt streams a partition into one transaction of the sink, and records it as done.
func (l *Loader) attempt(ctx context.Context, lease core.Lease, partition core.PartitionState, careful bool) error {
	txn, err := l.sink.Begin(ctx, core.Attempt{
		Targets: l.flow.Targets, Lease: lease, Holder: l.pipe.Owner, Careful: careful, Guards: l.guards(lease.Index),
		CheckLease: func(ctx context.Context) error { return l.journal.Store.CheckLease(ctx, lease) },
	})
	if committed, ok := errors.AsType[*core.Committed](err); ok {
		if err = l.journal.Store.RecordDone(ctx, lease, committed.Summary); err == nil {
			l.count(partition, committed.Summary.Rejected)
		}
		return err
	}
	if err != nil {
		return err
	}

	w := l.newWriter(txn, partition, careful)
	if err = diag.Guard(func() error { return w.stream(ctx) }); err == nil {
		err = l.commit(ctx, txn, partition, w.summary)
	}
	if err == nil {
		w.listed.Committed()
	}
	if err != nil {
		txn.Abort(ctx)
	} else if !l.pipe.Connections.Get(l.flow.Sink).CommitsWithState() {
		if err = l.journal.RecordDone(ctx, lease, w.summary); err != nil {
			l.count(partition, -w.summary.Rejected)
		}
	}
	if err != nil {
		l.progress.Add(-w.summary.Read)
	} else if tidier, ok := txn.(core.Tidier); ok {
		if err := tidier.Tidy(ctx); err != nil {
			l.pipe.Log.Debug("could not tidy up after a partition", "flow", lease.Flow, "partition", lease.Index, "cause", err.Error())
		}
	}
	return err
}

// commit adds a partition's dead letters to the flow's count before it commits, so that two partitions can't both slip under
// `max_errors`.
func (l *Loader) commit(ctx context.Context, txn core.SinkTxn, partition core.PartitionState, summary core.WriteSummary) error {
	if l.inFleet && summary.Rejected > 0 {
		account, err := l.journal.Account(ctx, l.flow)
		if err != nil {
			return err
		}
		l.deadLetters.Store(account.Rejected)
	}
	err := l.checkLimit(partition, l.count(partition, summary.Rejected), summary)
	receipt := summary
	if err == nil {
		receipt, err = l.journal.Withhold(l.flow, summary)
	}
	if err == nil {
		err = txn.Commit(ctx, receipt)
	}
	if err != nil {
		l.count(partition, -summary.Rejected)
	}
	return err
}

// count adds to the flow's dead letters and returns their number. Those of a retry are not new.
func (l *Loader) count(partition core.PartitionState, rejected int64) int64 {
	if partition.Plan.Retries != nil {
		rejected = 0
	}
	return l.deadLetters.Add(rejected)
}

// checkLimit applies the error policy to a partition's rejections, given the flow's total with them.
func (l *Loader) checkLimit(partition core.PartitionState, total int64, summary core.WriteSummary) error {
	if summary.Rejected == 0 || partition.Plan.Retries != nil {
		return nil
	}
	if l.journal.Plan.Follow && total <= max(l.flow.Config.MaxErrors, mostPassingRejections) {
		return nil
	}
	return checkPolicy(l.flow, total, summary.Rejections[0])
}

// checkPolicy fails if a flow may not have so many rejected records, of which letter is one.
func checkPolicy(flow *plan.Flow, total int64, letter core.Rejection) error {
	policy, at := flow.Config, plan.Place(flow, letter.Target, letter.Column)
	switch {
	case policy.OnError == config.Fail:
		return diag.List{diag.New(diag.RecordRejected, at, "%s", record.Describe(flow.Name, letter)).
			WithHelp("mend the record or the flow, or set `on_error: dead_letter` in runtime.yaml to keep such records as dead letters and go on")}
	case total > policy.MaxErrors:
		return diag.List{diag.New(diag.TooManyRejected, at, "more than %d records were rejected, such as %s", policy.MaxErrors, record.Describe(flow.Name, letter)).
			WithHelp("`run --dry-run` groups them by cause; mend them or the flow, or raise `max_errors`")}
	default:
		return nil
	}
}

// release notes why an attempt ended. If the store can't be told, the lease lapses by itself.
func (p *Pipeline) release(ctx context.Context, j *journal.Journal, lease core.Lease, cause error, failed bool) {
	if ctx.Err() != nil {
		cause = errors.New("interrupted")
	}
	ctx, cancel := limits.Briefly(ctx)
	defer cancel()
	if err := j.Release(ctx, lease, record.Cause(cause, p.Redactor), failed); err != nil {
		p.Log.Debug("could not release a lease", "flow", lease.Flow, "partition", lease.Index, "cause", err.Error())
	}
}

// TakenOver is the error of a process that was silent for so long that another took its place.
func TakenOver(run string) diag.List {
	return diag.List{diag.New(diag.RunLive, diag.Position{}, "another process took over while this one was silent, so it has stopped working on run %s", run)}
}

// ExplainTakeover turns the error of a store or a sink that has shut this process out into a diagnostic. It leaves other errors alone.
func ExplainTakeover(run string, err error) error {
	if !errors.Is(err, errDismissed) && !errors.Is(err, core.ErrStaleLease) {
		return err
	}
	problems := TakenOver(run)
	if cause, fromSink := strings.CutSuffix(err.Error(), ": "+core.ErrStaleLease.Error()); fromSink {
		problems[0].Message += ": " + cause
	}
	return problems
}
