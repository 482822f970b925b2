package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Read streams one partition of a source to consume, and returns the snapshot that it was read in.
// If the error is [core.ErrMoved], consume has had all that the source gave.
func (p *Pipeline) Read(ctx context.Context, connection string, request core.ReadRequest, consume limits.Emit) (snapshot string, err error) {
	source := p.Connections.Get(connection).Source
	var moved error
	err = p.Stream(ctx, func(ctx context.Context, emit limits.Emit) error {
		err := p.fromSource(ctx, connection, &request, emit, func(emit limits.Emit) error { return source.Read(ctx, request, emit) })
		if errors.Is(err, core.ErrMoved) {
			moved, err = err, nil
		}
		return err
	}, consume)
	return request.Snapshot, cmp.Or(err, moved)
}

// fromSource completes a request with its limits and snapshot, and makes the call under the throttles.
func (p *Pipeline) fromSource(ctx context.Context, connection string, request *core.ReadRequest, emit limits.Emit, call func(limits.Emit) error) (err error) {
	request.Limits = p.Limits(connection)
	if request.Snapshot, err = p.Snapshots.ID(ctx, connection, request.Entity); err != nil {
		return err
	}
	err = call(func(batch core.Batch) error {
		if err := p.ThrottleSource(ctx, connection, batch.Rows); err != nil {
			return err
		}
		return emit(batch)
	})
	if request.Snapshot != "" && errors.Is(err, core.ErrSnapshotLost) {
		p.Snapshots.Lost(connection, request.Snapshot)
	}
	return err
}

// Rediscover is [plan.Flow.Rediscover] with retries.
func (p *Pipeline) Rediscover(ctx context.Context, flow *plan.Flow) error {
	return p.Retry(ctx, "discovering what "+flow.Name+" reads", func(ctx context.Context) error { return flow.Rediscover(ctx, p.Config, p.Connections) })
}

// Partition cuts an entity up.
func (p *Pipeline) Partition(ctx context.Context, connection string, entity core.Entity, goal core.PartitionGoal) (parts []core.Partition, err error) {
	cut := func(ctx context.Context, snapshot string) (err error) {
		goal.Snapshot = snapshot
		parts, err = p.Connections.Get(connection).Source.Partition(ctx, entity, goal)
		return err
	}
	err = p.Ask(ctx, connection, "partitioning "+entity.Name, func(ctx context.Context) error {
		if !goal.ByPlace {
			return cut(ctx, "")
		}
		request := core.ReadRequest{Entity: entity}
		err := p.fromSource(ctx, connection, &request, nil, func(limits.Emit) error { return cut(ctx, request.Snapshot) })
		if goal.Passing && errors.Is(err, core.ErrSnapshotLost) { // it may be another's, which no retry here brings back
			goal.ByPlace = false
		}
		return err
	})
	if err == nil && len(parts) == 0 {
		err = diag.List{diag.New(diag.Bug, diag.Position{}, "the source `%s` cut `%s` into no partitions", connection, entity.Name)}
	}
	return parts, err
}

// scan reads a whole entity, its partitions side by side, with no retries.
func (p *Pipeline) scan(ctx context.Context, flow *plan.Flow, connection string, needs limits.Needs, request core.ReadRequest, consume func(context.Context, core.Batch) error) error {
	goal := p.Goal(flow.Config, request.Entity)
	goal.Passing, goal.ByPlace = true, true
	parts, err := p.Partition(ctx, connection, request.Entity, goal)
	if err != nil {
		return err
	}
	return p.Each(ctx, len(parts), needs, func(ctx context.Context, i int) error {
		request := request
		request.Partition = parts[i]
		_, err := p.Read(ctx, connection, request, func(batch core.Batch) error { return consume(ctx, batch) })
		if errors.Is(err, core.ErrMoved) { // a repeat cuts it anew, in the new snapshot
			return fmt.Errorf("reading `%s`: %w", request.Entity.Name, core.ErrSnapshotLost)
		}
		return err
	})
}

// Scan reads the whole of one of a flow's sources, with no retries, and passes the batches to consume from several goroutines.
func (p *Pipeline) Scan(ctx context.Context, flow *plan.Flow, source int, selections []core.Selection, consume func(context.Context, core.Batch) error) error {
	from, needs := flow.Sources[source], ReadNeeds(flow)
	if source > 0 {
		needs = limits.One(from.Connection, limits.RowBytes(from.Entity))
	}
	return p.scan(ctx, flow, from.Connection, needs, core.ReadRequest{Entity: from.Entity, Selections: selections}, consume)
}

// Shape reads a flow's whole source afresh, with no retries, and passes what becomes of the
// records to consume, from several goroutines.
func (p *Pipeline) Shape(ctx context.Context, flow *plan.Flow, transformer *shape.Transformer, consume func(*shape.Result) error) error {
	return p.Scan(ctx, flow, 0, flow.Program.Selections(), func(ctx context.Context, batch core.Batch) error {
		return transformer.Apply(ctx, batch, consume)
	})
}

// ReadNeeds is what reading and shaping some of a flow's records holds.
func ReadNeeds(flow *plan.Flow) limits.Needs {
	return limits.Needs{Connections: flow.Reads(), RowBytes: limits.RowBytes(flow.MainSource().Entity)}
}

// Open stages a flow's joins, settles its rows if it has policies, and returns its transformer, whose id_for asks ids.
func (p *Pipeline) Open(ctx context.Context, whole *plan.Plan, flow *plan.Flow, ids IDs) (*shape.Transformer, error) {
	env := p.env(whole, flow, ids)
	if len(flow.Policies) > 0 {
		verdicts, err := p.Settle(ctx, whole, flow.Tie, ids)
		if err != nil {
			return nil, err
		}
		env.Adjust = func(result *shape.Result) error { return verdicts.Adjust(flow.Name, result) }
	}
	return limits.Fetch(ctx, p.Retrier, "staging the joins of flow "+flow.Name, func(ctx context.Context) (*shape.Transformer, error) {
		return flow.Program.Open(ctx, env)
	})
}

func (p *Pipeline) env(whole *plan.Plan, flow *plan.Flow, ids IDs) shape.Env {
	return shape.Env{
		Dir:    p.Scratch,
		Memory: p.SortMemory(min(len(whole.Flows), p.Connections.Workers)),
		Limits: p.Limits(flow.MainSource().Connection),
		Scan: func(ctx context.Context, connection string, entity core.Entity, selections []core.Selection, emit limits.Emit) error {
			phase := p.Progress.Start("staging "+entity.Name, "rows", entity.Rows)
			defer phase.End()
			request := core.ReadRequest{Entity: entity, Selections: selections}
			return p.scan(ctx, flow, connection, limits.One(connection, limits.RowBytes(entity)), request, func(_ context.Context, batch core.Batch) error {
				phase.Add(int64(batch.Rows))
				return emit(batch)
			})
		},
		Lookup: func(ctx context.Context, connection string, request core.LookupRequest, emit limits.Emit) error {
			source, _ := p.Connections.Get(connection).Source.(core.KeyLookup) // or the join would be staged
			return p.fromSource(ctx, connection, &request.ReadRequest, emit, func(emit limits.Emit) error { return source.Lookup(ctx, request, emit) })
		},
		ReadFile: func(ctx context.Context, request core.FileRequest) ([]byte, error) {
			source, _ := p.Connections.Get(flow.MainSource().Connection).Source.(core.FileReader) // or the plan would be refused
			return source.ReadFile(ctx, request)
		},
		IDs: ids, NotesJoins: p.InRounds,
	}
}

// PartTask is called for each part of a target with the means to read it, which it may use again after an error.
type PartTask func(ctx context.Context, read func(limits.Emit) error) error

// ReadBack reads a whole target, its parts side by side.
func (p *Pipeline) ReadBack(ctx context.Context, flow *plan.Flow, target int, task PartTask) error {
	return p.readBack(ctx, flow, target, false, task)
}

// ReadBackLoosely is ReadBack for a caller that would notice if a row which is written meanwhile were missed or read twice.
func (p *Pipeline) ReadBackLoosely(ctx context.Context, flow *plan.Flow, target int, task PartTask) error {
	return p.readBack(ctx, flow, target, true, task)
}

func (p *Pipeline) readBack(ctx context.Context, flow *plan.Flow, target int, loose bool, task PartTask) error {
	sink, ok := p.Connections.Get(flow.Sink).Sink.(core.ReadBacker)
	if !ok {
		return errors.New("the connector can't read its targets back")
	}
	planned := flow.Targets[target]
	if planned.Spec.ReadOnly && !planned.Exists {
		return nil
	}
	var parts []core.Partition
	goal := p.Goal(flow.Config, flow.MainSource().Entity)
	goal.Passing, goal.Loose = true, loose
	err := p.Ask(ctx, flow.Sink, "partitioning "+planned.Spec.Name, func(ctx context.Context) (err error) {
		parts, err = sink.PartitionTarget(ctx, planned, goal)
		return err
	})
	if err != nil {
		return err
	}
	return p.Each(ctx, len(parts), limits.One(flow.Sink, limits.RowBytes(flow.MainSource().Entity)), func(ctx context.Context, i int) error {
		return task(ctx, func(consume limits.Emit) error {
			return p.Stream(ctx, func(ctx context.Context, emit limits.Emit) error {
				return sink.ReadBack(ctx, planned, parts[i], p.Limits(flow.Sink), emit)
			}, func(batch core.Batch) error {
				return errors.Join(p.Throttle(ctx, flow.Sink, batch.Rows), consume(batch))
			})
		})
	})
}

// CountInSnapshot counts an entity as the run reads it. Its source must be a [core.SnapshotCounter].
func (p *Pipeline) CountInSnapshot(ctx context.Context, source plan.Source) (count int64, err error) {
	counter := p.Connections.Get(source.Connection).Source.(core.SnapshotCounter)
	request := core.ReadRequest{Entity: source.Entity}
	err = p.fromSource(ctx, source.Connection, &request, nil, func(limits.Emit) (err error) {
		count, err = counter.CountIn(ctx, source.Entity, request.Snapshot)
		return err
	})
	return count, err
}
