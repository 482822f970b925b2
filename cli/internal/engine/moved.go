package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// mayCutByPlace reports whether a flow may be cut into ranges of storage, such as pages, in place of ranges of its key. The order
// of its records must not matter, and there must be a way to fetch those that move before they are read.
func (r *runner) mayCutByPlace(flow *plan.Flow) bool {
	anyTarget := func(is func(core.TargetPlan) bool) bool { return slices.ContainsFunc(flow.Targets, is) }
	idsByOrder := len(flow.Mapping.IDMaps()) > 0 && !r.plan.CanNumber(flow)
	parentsFirst := anyTarget(func(target core.TargetPlan) bool {
		return slices.ContainsFunc(target.References, func(reference core.Reference) bool {
			return reference.Enforced && flow.TargetIndex(reference.Target) >= 0 && !plan.ToOwnParent(target.Spec, reference)
		})
	})
	if flow.Tie != "" || idsByOrder || parentsFirst {
		return false
	}
	sink := r.pipe.Connections.Get(flow.Sink).Sink
	if flow.Mode == core.ModeReplace {
		_, restages := sink.(core.Restager)
		return restages
	}
	_, changes := sink.(core.Changer)
	// For such a target the sink may track the keys that the run has written, and a sync would not add to that list.
	listsKeys := anyTarget(func(target core.TargetPlan) bool {
		return !target.Spec.KeyUnique && (flow.Mode == core.ModeUpsert || target.Exists && len(target.Spec.Key) > 0)
	})
	// A sync can't tell the run's appended rows or upserted children from older ones.
	return changes && !listsKeys && (!flow.HoldsOthers() || flow.Mode == core.ModeUpsert && len(flow.Targets) == 1)
}

// fetchMoved completes a flow whose partitions left out records that had moved in storage, and returns its account. No record was
// loaded twice, since a source gives only those that provably have not moved.
func (r *runner) fetchMoved(ctx context.Context, flow *plan.Flow) (*journal.Account, error) {
	account, err := r.account(ctx, flow)
	switch {
	case err != nil || !account.Moved:
		return account, err
	case flow.Mode == core.ModeReplace:
		return r.loadAgain(ctx, flow, account)
	case r.plan.Follow: // its first round syncs it
		return account, nil
	default:
		return r.syncMoved(ctx, flow, account)
	}
}

// loadAgain starts a `replace` over, since a sync can't write to staging tables. This time it cuts by key, so moved records are no
// problem.
func (r *runner) loadAgain(ctx context.Context, flow *plan.Flow, account *journal.Account) (*journal.Account, error) {
	r.pipe.Log.Info("records have moved in the source since the load began, so it begins again", "flow", flow.Name)
	again, err := r.cut(ctx, flow, false)
	if err != nil {
		return nil, err
	}
	again.First, again.Parts = len(account.Partitions), append([]core.PlannedPartition{{Restages: true}}, again.Parts...)
	r.loading.Add(-account.Read)
	if account, err = r.addPartitions(ctx, flow, again); err != nil {
		return nil, err
	}
	return account, r.loadRest(ctx, flow, account)
}

// restage does the partition that empties a flow's staged targets, if that is pending, and returns the flow's account.
func (r *runner) restage(ctx context.Context, flow *plan.Flow, account *journal.Account) (*journal.Account, error) {
	at := slices.IndexFunc(account.Partitions, func(p core.PartitionState) bool { return p.Plan.Restages && p.Status != core.PartitionDone })
	if at < 0 {
		return account, nil
	}
	if err := r.alter(ctx, "emptying", []*plan.Flow{flow}, r.pipe.Connections.Get(flow.Sink).Sink.(core.Restager).Restage); err != nil {
		return nil, fmt.Errorf("could not empty what it had staged: %w", err)
	}
	err := r.pipe.Retry(ctx, "storing the new start", func(ctx context.Context) error {
		lease, err := r.journal.Store.Acquire(ctx, account.Partitions[at].PartitionID, r.pipe.Owner)
		if _, done := errors.AsType[*core.Committed](err); done {
			return nil
		} else if err != nil {
			return err
		}
		return r.journal.RecordDone(ctx, lease, core.WriteSummary{})
	})
	if err != nil {
		return nil, pipeline.ExplainTakeover(r.journal.Run, err)
	}
	return r.account(ctx, flow)
}

func (r *runner) addPartitions(ctx context.Context, flow *plan.Flow, added core.NewPartitions) (*journal.Account, error) {
	if err := r.pipe.Retry(ctx, "storing the partitions", func(ctx context.Context) error { return r.journal.AddPartitions(ctx, added) }); err != nil {
		return nil, err
	}
	return r.account(ctx, flow)
}

// syncMoved adds the missing rows by comparing the targets with the source.
func (r *runner) syncMoved(ctx context.Context, flow *plan.Flow, account *journal.Account) (_ *journal.Account, err error) {
	if !account.Syncing() {
		if err := r.finish(ctx, flow, len(account.Partitions)); err != nil { // a sync needs the keys
			return nil, err
		}
		if account, err = r.addPartitions(ctx, flow, syncOf(flow, account)); err != nil {
			return nil, err
		}
	}
	r.pipe.Log.Info("records have moved in the source since the load began, so a sync completes it", "flow", flow.Name)
	phase := r.pipe.Progress.Start("syncing "+flow.Name, "records", flow.MainSource().Entity.Rows)
	defer phase.End()
	s := &pipeline.Sync{Pipeline: r.pipe, Journal: r.journal, Flows: []*plan.Flow{flow}, Accounts: map[string]*journal.Account{flow.Name: account}, Phase: phase}
	// Like a load, this sync takes a changing record as it finds it. That needs a unique key, or it could take the rows of a rejected
	// record with the same name.
	s.TakesNewer = flow.MainSource().Entity.KeyUnique
	s.IsAsWritten, s.LeavesOthers = r.isAsWritten(s.Accounts), true
	if err := s.Run(ctx); err != nil {
		return nil, err
	}
	return r.account(ctx, flow)
}

// syncOf is the partition that stands for a sync after a flow's load.
func syncOf(flow *plan.Flow, account *journal.Account) core.NewPartitions {
	part := core.PlannedPartition{Partition: core.Partition{Rows: account.Read}, Syncs: true}
	return core.NewPartitions{Flow: flow.Name, First: len(account.Partitions), Parts: []core.PlannedPartition{part}}
}
