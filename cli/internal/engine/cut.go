package engine

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// partitionSmall partitions all the small flows that can start at once, so that the state store commits once for them all.
func (r *runner) partitionSmall(ctx context.Context) error {
	flows := slices.DeleteFunc(slices.Clone(r.plan.Flows), func(flow *plan.Flow) bool {
		mainSource := flow.MainSource()
		paged := r.pipe.Connections.Get(mainSource.Connection).Pager != nil // only reading an API tells its size
		return paged || r.plan.Follow && flow.LoadedByRound() || mainSource.Entity.Rows >= smallFlow || len(flow.After) > 0 || len(r.accounts[flow.Name].Partitions) > 0
	})
	if len(flows) < 2 {
		return nil
	}
	accounts, err := r.partition(ctx, flows...)
	if err != nil {
		return err
	}
	for _, flow := range flows {
		r.accounts[flow.Name] = accounts[flow.Name]
	}
	return nil
}

// partition cuts the main sources of some flows into partitions, stores those, and returns the flows' accounts. A flow is cut only
// once in a run: a resume uses the stored partitions.
func (r *runner) partition(ctx context.Context, flows ...*plan.Flow) (map[string]*journal.Account, error) {
	planned := make([]core.NewPartitions, len(flows))
	group, cutting := errgroup.WithContext(ctx)
	group.SetLimit(r.pipe.Connections.Workers)
	for i, flow := range flows {
		group.Go(func() (err error) {
			planned[i], err = r.cut(cutting, flow, r.mayCutByPlace(flow))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return limits.Fetch(ctx, r.pipe.Retrier, "storing the partitions", func(ctx context.Context) (map[string]*journal.Account, error) {
		if err := r.journal.AddPartitions(ctx, planned...); err != nil {
			return nil, err
		}
		if r.Resumed || r.fleet != nil {
			// Read back, since a process that was taken for dead may have stored its own first.
			if len(flows) > 1 {
				return r.journal.Accounts(ctx)
			}
			account, err := r.journal.Account(ctx, flows[0])
			return map[string]*journal.Account{flows[0].Name: account}, err
		}
		accounts := make(map[string]*journal.Account, len(flows))
		for i, flow := range flows {
			accounts[flow.Name] = r.journal.Untouched(flow, planned[i].Parts)
		}
		return accounts, nil
	})
}

func (r *runner) cut(ctx context.Context, flow *plan.Flow, byPlace bool) (core.NewPartitions, error) {
	mainSource := flow.MainSource()
	if flow.Mode == core.ModeSync { // it is done whole, or not at all
		return core.NewPartitions{Flow: flow.Name, Parts: []core.PlannedPartition{{Partition: core.Partition{Rows: mainSource.Entity.Rows}}}}, nil
	}
	goal := r.pipe.Goal(flow.Config, mainSource.Entity)
	goal.ByPlace = byPlace
	parts, err := r.pipe.Partition(ctx, mainSource.Connection, mainSource.Entity, goal)
	if err != nil {
		return core.NewPartitions{}, flowFailure(flow, fmt.Errorf("could not partition `%s`: %w", mainSource.Entity.Name, err))
	}
	planned := make([]core.PlannedPartition, len(parts))
	for i, part := range parts {
		planned[i].Partition = part
	}
	return core.NewPartitions{Flow: flow.Name, Parts: planned}, nil
}

func flowFailure(flow *plan.Flow, err error) diag.List {
	return diag.Explain(err, diag.StepFailed, flow.Config.Name.At, "flow `%s`", flow.Name)
}
