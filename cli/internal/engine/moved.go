package engine

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// mayCutByPlace reports whether a flow may be cut by where its records are stored. The order of its records must
// not matter, and a sync must be able to add those that move before they are read.
func (r *runner) mayCutByPlace(flow *plan.Flow) bool {
	_, changes := r.pipe.Connections.Get(flow.Sink).Sink.(core.Changer)
	idsByOrder := len(flow.Mapping.IDMaps()) > 0 && !r.plan.CanNumber(flow)
	parentsFirst := slices.ContainsFunc(flow.Targets, func(target core.TargetPlan) bool {
		return slices.ContainsFunc(target.References, func(reference core.Reference) bool {
			return reference.Enforced && flow.TargetIndex(reference.Target) >= 0 && !plan.ToOwnParent(target.Spec, reference)
		})
	})
	if !changes || flow.Tie != "" || idsByOrder || parentsFirst {
		return false
	}
	// A sync can't reach staged rows, or tell the run's appended rows or upserted children from older ones.
	return flow.Mode == core.ModeInsert || flow.Mode == core.ModeUpsert && len(flow.Targets) == 1 && flow.Targets[0].Spec.KeyUnique
}

// syncMoved completes a loaded flow whose partitions left out records that had moved, and returns its account.
//
// No record was loaded twice, since a source gives only those that it can prove to be where they were. A sync adds the others.
func (r *runner) syncMoved(ctx context.Context, flow *plan.Flow) (*journal.Account, error) {
	account, err := r.account(ctx, flow)
	if err != nil || !account.Moved {
		return account, err
	}
	if !account.Syncing() {
		if err := r.finish(ctx, flow, len(account.Partitions)); err != nil { // a sync needs the keys
			return nil, err
		}
		if err := r.pipe.Retry(ctx, "storing the sync", func(ctx context.Context) error { return r.journal.AddPartitions(ctx, syncOf(flow, account)) }); err != nil {
			return nil, err
		}
		if account, err = r.account(ctx, flow); err != nil {
			return nil, err
		}
	}
	r.pipe.Log.Info("records have moved in the source since the load began, so a sync completes it", "flow", flow.Name)
	phase := r.pipe.Progress.Start("syncing "+flow.Name, "records", flow.Driver().Entity.Rows)
	defer phase.End()
	s := &pipeline.Sync{Pipeline: r.pipe, Journal: r.journal, Flows: []*plan.Flow{flow}, Accounts: map[string]*journal.Account{flow.Name: account}, Phase: phase}
	// A load takes a changing source as it finds it. Where names repeat, a wanted one may be a rejected record's too.
	s.TakesNewer = flow.Driver().Entity.KeyUnique
	s.MayDelete = func(t int, held core.TargetSummary) bool {
		// With no digests the count shows it, since an application may add rows but must leave the run's alone.
		wrote := account.Targets[t]
		return !flow.Targets[t].HadRows && (held == wrote || r.journal.Header.NoVerify && held.Rows == wrote.Rows)
	}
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
