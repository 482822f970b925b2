package connectortest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// way is a mode with the strategy that the planner would choose for it.
type way struct {
	mode     registry.Mode
	strategy registry.Strategy
}

func (w way) String() string { return fmt.Sprintf("%s by %s", w.mode, w.strategy) }

// waysOf has an entry for each mode. It lacks a strategy if the sink offers none that serves it.
func waysOf(caps registry.SinkCaps) []way {
	serving := map[registry.Mode][]registry.Strategy{
		registry.ModeInsert:  {registry.TxnWithState, registry.DeletePartitionThenInsert, registry.UpsertByKey},
		registry.ModeAppend:  {registry.TxnWithState, registry.DeletePartitionThenInsert},
		registry.ModeUpsert:  {registry.TxnWithState, registry.UpsertByKey},
		registry.ModeReplace: {registry.StagingSwap},
		registry.ModeSync:    {registry.CompareThenWrite},
	}
	ways := make([]way, len(caps.Modes))
	for i, mode := range caps.Modes {
		ways[i].mode = mode
		for _, strategy := range slices.Backward(serving[mode]) {
			if slices.Contains(caps.Strategies, strategy) {
				ways[i].strategy = strategy
			}
		}
	}
	return ways
}

// attemptWays are the ways that write through Begin, which are all but sync.
func attemptWays(caps registry.SinkCaps) []way {
	return slices.DeleteFunc(waysOf(caps), func(w way) bool { return w.mode == registry.ModeSync })
}

// fillingWay returns a way that keeps the rows which a target has, if the sink offers one.
func fillingWay(caps registry.SinkCaps) (way, bool) {
	for _, w := range waysOf(caps) {
		if w.mode == registry.ModeAppend || w.mode == registry.ModeUpsert {
			return w, true
		}
	}
	return way{}, false
}

// transactional reports whether a sink declares transactions, as offering to append does.
func transactional(caps registry.SinkCaps) bool {
	return slices.Contains(caps.Modes, registry.ModeAppend) || slices.Contains(caps.Strategies, registry.TxnWithState)
}

// spec has no key unless it needs one, since a key would hide rows that are written twice.
func (w way) spec(keyed bool) registry.TargetSpec {
	spec := registry.TargetSpec{Name: entityName, Flow: "flow", Mode: w.mode, Strategy: w.strategy, Columns: []registry.ColumnSpec{
		{Name: "id", Type: registry.Type{Kind: registry.KindInt64}, NotNull: true},
		{Name: "text", Type: registry.Type{Kind: registry.KindText}},
	}}
	if keyed || w.mode == registry.ModeUpsert || w.strategy == registry.UpsertByKey {
		spec.Key = []string{"id"}
	}
	return spec
}

// loading drives a sink through one run, as the engine does.
type loading struct {
	*trial
	sink  registry.Sink
	load  registry.Load
	epoch int64
}

// newProcess builds the sink again, under another holder's name.
func (l *loading) newProcess() error {
	connection, err := l.build(l.Options, registry.RoleSink)
	l.processes++
	l.sink, l.load.Holder = connection.Sink, fmt.Sprint("process", l.processes)
	return during("Build", err)
}

// plan plans a new run, and writes nothing.
func (tr *trial) plan(ctx context.Context, specs ...registry.TargetSpec) (*loading, error) {
	tr.runs++
	l := &loading{trial: tr, load: registry.Load{Run: fmt.Sprint("run", tr.runs), Connections: 1}}
	if err := l.newProcess(); err != nil {
		return nil, err
	}
	if err := l.inherit(ctx, specs); err != nil {
		return nil, err
	}
	plans, err := l.sink.Plan(ctx, specs)
	if err == nil {
		l.load.Targets, err = stored(plans)
	}
	if err != nil {
		return nil, during("Plan", err)
	}
	if !slices.EqualFunc(plans, specs, func(plan registry.TargetPlan, spec registry.TargetSpec) bool {
		return slices.EqualFunc(plan.Columns, spec.Columns, func(a registry.Column, b registry.ColumnSpec) bool { return a.Type.Kind == b.Type.Kind })
	}) {
		return nil, errors.New("the suite needs a plan for each target, whose columns stay a bigint and a text")
	}
	return l, nil
}

// start plans a new run, takes its targets and prepares them.
func (tr *trial) start(ctx context.Context, specs ...registry.TargetSpec) (*loading, error) {
	l, err := tr.plan(ctx, specs...)
	if err == nil {
		err = l.take(ctx)
	}
	if err != nil {
		return nil, err
	}
	return l, during("Prepare", l.sink.Prepare(ctx, l.load, nil))
}

// run makes a whole run that writes some records, and compares the target.
func (tr *trial) run(ctx context.Context, spec registry.TargetSpec, written, want []Record) (*loading, error) {
	l, err := tr.begun(ctx, spec, written)
	if err != nil {
		return nil, err
	}
	return l, l.finish(ctx, want)
}

// begun starts a run, and commits one partition.
func (tr *trial) begun(ctx context.Context, spec registry.TargetSpec, written []Record) (*loading, error) {
	l, err := tr.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return l, l.write(ctx, l.attempt(0), written, true)
}

// resume goes on in a new process, which knows that so many rows were committed.
func (l *loading) resume(ctx context.Context, committed int) error {
	if err := l.takeOver(ctx); err != nil {
		return err
	}
	return during("Prepare on resume", l.sink.Prepare(ctx, l.load, map[string]int64{entityName: int64(committed)}))
}

// attempt returns an attempt at a partition, under a new lease.
func (l *loading) attempt(index int) registry.Attempt {
	l.epoch++
	return registry.Attempt{
		Targets:    l.load.Targets,
		Holder:     l.load.Holder,
		Lease:      registry.Lease{PartitionID: registry.PartitionID{Run: l.load.Run, Flow: "flow", Index: index}, Epoch: l.epoch},
		CheckLease: func(context.Context) error { return nil },
	}
}

func rowsOf(records []Record) []registry.Rows {
	ids, texts := registry.NewBuilder(registry.Type{Kind: registry.KindInt64}), registry.NewBuilder(registry.Type{Kind: registry.KindText})
	// The first row is sliced off again: the engine's arrays need not start at their buffers' start.
	for _, record := range append([]Record{{ID: -1, Text: "sliced off"}}, records...) {
		ids.Int(record.ID)
		texts.Text(record.Text)
	}
	var rows registry.Rows
	rows.Columns = append(rows.Columns, ids.Finish(), texts.Finish())
	rows.Batch = rows.Slice(1, len(records)+1)
	for i := range records {
		rows.Records = append(rows.Records, int32(i))
	}
	return []registry.Rows{rows}
}

func summaryOf(records []Record) registry.WriteSummary {
	n := int64(len(records))
	return registry.WriteSummary{
		Read: n + 1, Written: n, Rejected: 1,
		Targets:    []registry.TargetSummary{{Rows: n, Digest: [2]uint64{1<<64 - 1, 1}}},
		Rejections: []registry.Rejection{{Key: "0", Cause: "a dead letter", Record: []byte(`{"id":0}`)}},
	}
}

// write makes a whole attempt, which it commits or aborts.
func (l *loading) write(ctx context.Context, attempt registry.Attempt, records []Record, commit bool) error {
	txn, err := l.sink.Begin(ctx, attempt)
	if err != nil {
		return during("Begin", err)
	}
	for batch := range slices.Chunk(records, limits.Rows) {
		if err = during("Write", txn.Write(ctx, rowsOf(batch))); err != nil {
			break
		}
	}
	if err == nil && commit {
		if err = during("Commit", txn.Commit(ctx, summaryOf(records))); err == nil {
			return nil
		}
	}
	abort(ctx, txn.Abort)
	return err
}

// abort calls a transaction's Abort with a context that has ended.
func abort(ctx context.Context, call func(context.Context)) {
	ended, end := context.WithCancel(ctx)
	end()
	call(ended)
}

// finish ends the load, twice over as after a crash, and compares the target.
func (l *loading) finish(ctx context.Context, want []Record) error {
	for range 2 {
		if err := l.sink.Finish(ctx, l.load); err != nil {
			return during("Finish", err)
		}
	}
	for range 2 {
		if l.load.Targets[0].Spec.Strategy == registry.StagingSwap {
			if err := l.sink.(registry.Publisher).Publish(ctx, l.load); err != nil {
				return during("Publish", err)
			}
		}
		if completer, ok := l.sink.(registry.Completer); ok {
			if problems, err := completer.Complete(ctx, l.load); err != nil || len(problems) > 0 {
				return fmt.Errorf("Complete gave the problems %v and %s", problems, describe(err))
			}
		}
	}
	return errors.Join(l.holds(ctx, "at the end", want), l.clearOwed(ctx))
}

func (tr *trial) holds(ctx context.Context, when string, want []Record) error {
	return tr.holdsIn(ctx, entityName, when, want)
}

// holdsIn compares a target, through the system's own driver.
func (tr *trial) holdsIn(ctx context.Context, target, when string, want []Record) error {
	return unlabelled(ctx, func() error {
		got, err := tr.Get(ctx, target)
		if err != nil {
			return during("the test's Get", err)
		}
		return during("the target `"+target+"` "+when, compare(got, want))
	})
}
