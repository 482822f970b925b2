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

func (tr *trial) plan(ctx context.Context, spec registry.TargetSpec) (*loading, error) {
	connection, err := tr.build(tr.Options, registry.RoleSink)
	if err != nil {
		return nil, during("Build", err)
	}
	plans, err := connection.Sink.Plan(ctx, []registry.TargetSpec{spec})
	if err == nil {
		plans, err = stored(plans)
	}
	if err != nil {
		return nil, during("Plan", err)
	}
	if len(plans) != 1 || len(plans[0].Columns) != 2 ||
		plans[0].Columns[0].Type.Kind != registry.KindInt64 || plans[0].Columns[1].Type.Kind != registry.KindText {
		return nil, errors.New("the suite needs a plan of one target, whose columns stay a bigint and a text")
	}
	return &loading{trial: tr, sink: connection.Sink, load: registry.Load{Run: "run1", Targets: plans, Connections: 1}}, nil
}

func (tr *trial) start(ctx context.Context, spec registry.TargetSpec) (*loading, error) {
	l, err := tr.plan(ctx, spec)
	if err != nil {
		return nil, err
	}
	return l, during("Prepare", l.sink.Prepare(ctx, l.load, nil))
}

// resume goes on in a new process, which knows that so many rows were committed.
func (l *loading) resume(ctx context.Context, committed int) error {
	connection, err := l.build(l.Options, registry.RoleSink)
	if err != nil {
		return during("Build", err)
	}
	l.sink = connection.Sink
	return during("Prepare on resume", l.sink.Prepare(ctx, l.load, map[string]int64{entityName: int64(committed)}))
}

// attempt returns an attempt at a partition, under a new lease.
func (l *loading) attempt(index int) registry.Attempt {
	l.epoch++
	return registry.Attempt{
		Targets:    l.load.Targets,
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
	ended, end := context.WithCancel(ctx)
	end()
	txn.Abort(ended)
	return err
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
	return l.holds(ctx, "at the end", want)
}

// holds compares the target, through the system's own driver.
func (tr *trial) holds(ctx context.Context, when string, want []Record) error {
	return unlabelled(ctx, func() error {
		got, err := tr.Get(ctx, entityName)
		if err != nil {
			return during("the test's Get", err)
		}
		return during("the target "+when, compare(got, want))
	})
}
