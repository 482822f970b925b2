package pipeline

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// writer is one attempt's way from the source's batches to the sink's transaction.
// It accounts for every record on the way.
type writer struct {
	*Loader
	screen    record.Screen // the loader's, with what only this partition must mind
	txn       core.SinkTxn
	partition core.PartitionState
	careful   bool
	lists     []*rowlist.List // by target
	listed    rowlist.Txn
	tally
}

// tally is a summary that is being added up.
type tally struct {
	summary   core.WriteSummary
	keptBytes int
}

func (t *tally) addLetter(letter core.Rejection) {
	if t.keptBytes += len(letter.Record); t.keptBytes > mostKeptBytes {
		letter.Record = record.Abridge(letter.Record, abridgedBytes)
	}
	t.summary.Rejected++
	t.summary.Rejections = append(t.summary.Rejections, letter)
}

// addRecords counts a result's records, once its dead letters are in. The sink refused some more than the result knows.
func (t *tally) addRecords(result *shape.Result, refused []int32) {
	t.summary.Read += int64(result.Source.Rows)
	t.summary.Filtered += int64(len(result.Filtered))
	t.summary.Written = t.summary.Read - t.summary.Filtered - t.summary.Rejected
	t.summary.Adjusted = result.CountAdjusted(t.summary.Adjusted, refused)
	for alias, rows := range result.JoinedWithout(refused) {
		if t.summary.Joined == nil {
			t.summary.Joined = map[string]int64{}
		}
		t.summary.Joined[alias] += rows
	}
}

// An attempt holds its dead letters in memory. Past so many bytes of them, it keeps only the start of each record.
const (
	mostKeptBytes = 4 << 20
	abridgedBytes = 2 << 10
)

func (l *Loader) newWriter(txn core.SinkTxn, partition core.PartitionState, careful bool) *writer {
	w := &writer{Loader: l, screen: l.screen, txn: txn, partition: partition, careful: careful}
	w.lists, w.listed = l.pipe.rowLists(l.flow), rowlist.Txn{Part: rowlist.Loaded}
	w.summary.Targets = make([]core.TargetSummary, len(l.flow.Targets))
	return w
}

func (w *writer) stream(ctx context.Context) (err error) {
	mainSource := w.flow.MainSource()
	request := core.ReadRequest{Entity: mainSource.Entity, Partition: w.partition.Plan.Partition, Selections: w.flow.Program.Selections()}
	shapeAndWrite := func(batch core.Batch) error {
		return w.transformer.Apply(ctx, batch, func(result *shape.Result) error { return w.write(ctx, result) })
	}
	if w.sink.Caps().Borrows {
		shapeAndWrite = limits.Recycling(shapeAndWrite)
	}
	if w.partition.Plan.Retries != nil {
		var letters []core.Rejection
		for _, earlier := range journal.Retried(w.partition.Plan) {
			letters = append(letters, w.toRetry[earlier]...)
		}
		return w.streamDeadLetters(ctx, request, letters, shapeAndWrite)
	}
	w.summary.Snapshot, err = w.pipe.Read(ctx, mainSource.Connection, request, shapeAndWrite)
	if request.Partition.ByPlace && errors.Is(err, core.ErrMoved) {
		w.summary.Moved, err = true, nil
	}
	return err
}

// streamDeadLetters reads again the records that a partition rejected.
func (w *writer) streamDeadLetters(ctx context.Context, request core.ReadRequest, letters []core.Rejection, consume func(core.Batch) error) (err error) {
	if w.flow.Mode == core.ModeUpsert {
		w.screen.Taken = record.TakenKeys(w.flow, letters)
	}
	var wanted record.Keys
	for _, letter := range letters {
		wanted.Add(letter.Key)
	}
	names := make([]string, len(letters))
	for i, letter := range letters {
		names[i] = letter.Key
	}
	pickWanted := func(batch core.Batch) error { return pick(w.flow, batch, wanted.Take, consume) }
	if plan.CanLookUp(w.pipe.Connections, *w.flow.MainSource()) {
		w.summary.Snapshot, err = w.pipe.lookUpNames(ctx, w.flow, names, pickWanted)
	}
	// Only reading the whole partition proves that a record is gone.
	if err == nil && !wanted.Empty() {
		w.summary.Snapshot, err = w.pipe.Read(ctx, w.flow.MainSource().Connection, request, pickWanted)
	}
	// A key that is gone was deleted. With no key, a record that changed can't be found again,
	// and must stay a dead letter.
	for _, letter := range letters {
		switch {
		case err != nil || !wanted.Take(letter.Key):
		case len(request.Entity.Key) > 0:
			w.pipe.Log.Warn("a dead letter's key is no longer in the source, so it counts as deleted", "flow", w.flow.Name, "key", diag.Printable(letter.Key))
		default:
			w.summary.Read++
			w.summary.Rejected++
			w.summary.Rejections = append(w.summary.Rejections, letter)
		}
	}
	return err
}

// write stores what became of some records, and adds them to the summary.
func (w *writer) write(ctx context.Context, result *shape.Result) error {
	w.screen.Apply(result)
	if err := w.reject(result, result.Rejected); err != nil {
		return err
	}
	if err := w.pipe.Throttle(ctx, w.flow.Sink, result.Source.Rows); err != nil {
		return err
	}
	refused, err := w.store(ctx, result, 0, int32(result.Source.Rows))
	if err != nil {
		return err
	}
	for t, rows := range record.Without(result.Rows, refused) {
		list := w.lists[t]
		if w.journal.Header.NoVerify && w.flow.Tie == "" && !w.partition.Plan.ByPlace && list == nil { // a sync after the load needs the digests
			w.summary.Targets[t].Rows += int64(rows.Rows)
			continue
		}
		hashes := digest.Rows(w.flow.Targets[t].Columns, rows.Batch)
		for _, hash := range hashes {
			digest.AddHash(&w.summary.Targets[t], hash)
		}
		w.listed.Put(list, rows.Batch, hashes)
	}
	w.addRecords(result, refused)
	w.progress.Add(int64(result.Source.Rows))
	return nil
}

// store writes the rows of the records from from up to to, and returns the records that the sink
// refused. In a careful attempt it finds them by halving whatever is refused.
func (w *writer) store(ctx context.Context, result *shape.Result, from, to int32) (refused []int32, err error) {
	rows := record.Between(result.Rows, from, to)
	if !slices.ContainsFunc(rows, func(r core.Rows) bool { return r.Rows > 0 }) {
		return nil, nil
	}
	err = w.txn.Write(ctx, rows)
	named, isNamed := errors.AsType[core.Refused](err)
	switch {
	case isNamed:
	case err == nil || !w.careful || core.KindOf(err) != core.BadRecord:
		return nil, err
	case to-from > 1:
		middle := from + (to-from)/2
		if refused, err = w.store(ctx, result, from, middle); err != nil {
			return nil, err
		}
		more, err := w.store(ctx, result, middle, to)
		return append(refused, more...), err
	default:
		cause, ok := errors.AsType[*core.RowError](err)
		if !ok {
			cause = &core.RowError{Err: err}
		}
		named = core.Refused{{Record: from, Cause: cause}}
	}
	var rejects []shape.Reject
	for _, one := range named {
		if !slices.Contains(refused, one.Record) {
			refused = append(refused, one.Record)
			rejects = append(rejects, shape.Reject{Record: one.Record, Target: one.Cause.Target, Column: one.Cause.Column, Err: one.Cause})
		}
	}
	return refused, w.reject(result, rejects)
}

// reject adds dead letters to the summary, and fails as soon as the error policy does.
func (w *writer) reject(result *shape.Result, rejects []shape.Reject) error {
	for _, reject := range rejects {
		w.addLetter(w.pipe.LetterOf(w.flow, result, reject))
		if err := w.checkLimit(w.partition, w.deadLetters.Load()+w.summary.Rejected, w.summary); err != nil {
			return err
		}
	}
	return nil
}

// LetterOf describes a rejected record. result must still have its rows, if it was refused for a key.
func (p *Pipeline) LetterOf(flow *plan.Flow, result *shape.Result, reject shape.Reject) core.Rejection {
	letter := record.DeadLetter(flow.Program, result.Source, reject, p.Redactor)
	letter.Duplicate = duplicateOf(flow, p.Connections.Get(flow.Sink).Sink, result, reject)
	return letter
}

// duplicateOf returns the key for which a record was refused, if it was, and gave only one.
func duplicateOf(flow *plan.Flow, sink core.Sink, result *shape.Result, reject shape.Reject) *core.DuplicateKey {
	if taken, ok := errors.AsType[*record.KeyTaken](reject.Err); ok {
		return (*core.DuplicateKey)(taken)
	}
	cause, ok := errors.AsType[*core.RowError](reject.Err)
	t := slices.IndexFunc(flow.Targets, func(target core.TargetPlan) bool { return target.Spec.Name == reject.Target })
	if !ok || len(cause.Duplicate) == 0 || t < 0 {
		return nil
	}
	rows := record.Between(result.Rows, reject.Record, reject.Record+1)[t]
	columns, mapped := record.Pick(sink, &flow.Targets[t], cause.Duplicate)
	if !mapped || rows.Rows != 1 {
		return nil
	}
	return &core.DuplicateKey{Columns: cause.Duplicate, Value: columns.Text(rows.Batch, 0)}
}
