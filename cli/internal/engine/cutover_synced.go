package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// This file finds late writes to the flows that are synced at cutover, which no log shows. Such a flow is shaped again, and must
// give the rows that it gave in the pause. That doesn't work for a flow that also reads a target, since the application may be
// writing there by then. Its other sources are compared by their digests instead.

// outdatedTargets returns the synced targets whose flows now give other rows. It takes the sources' digests first: a write before
// a digest then shows here, and a write after it shows in checkSyncedFlows.
func (f *following) outdatedTargets(ctx context.Context, fenced bool) (_ []verify.OutdatedTarget, err error) {
	f.syncedSources = nil
	for _, flow := range f.plan.Flows {
		if f.syncedTargets[flow.Name] == nil || !readsTargets(f.plan, flow, fenced) {
			continue
		}
		for i, source := range flow.Sources {
			// A table that is looked up by key may be far too large to read in the pause, and the fence guards it.
			guarded := fenced && i > 0 && !flow.Program.Joins()[i-1].Staged
			if guarded || changesWithTargets(f.plan, flow, source, fenced) {
				continue
			}
			digest := journal.SourceDigest{Flow: flow.Name, Source: i, Selections: flow.Program.SelectionsOf(i)}
			if digest.Sum, err = verify.SumSource(ctx, f.pipe, f.plan, digest); err != nil {
				return nil, err
			}
			f.syncedSources = append(f.syncedSources, digest)
		}
	}
	return verify.Outdated(ctx, f.pipe, f.journal, f.syncedTargets)
}

// checkSyncedFlows returns a failed check for each synced flow whose sources have been written to since the pause.
func (r *runner) checkSyncedFlows(ctx context.Context) (checks []journal.Check, _ error) {
	synced := maps.Clone(r.journal.Following.SyncedTargets)
	maps.DeleteFunc(synced, func(flow string, _ []core.TargetSummary) bool {
		return readsTargets(r.plan, r.plan.Flow(flow), r.journal.Following.Fenced)
	})
	outdated, err := verify.Outdated(ctx, r.pipe, r.journal, synced)
	if err != nil {
		return nil, err
	}
	for _, target := range outdated {
		flows := withTied(r.plan, r.plan.Flow(target.Flow))
		var sources []plan.Source
		for _, flow := range flows {
			sources = append(sources, flow.Sources...)
		}
		expired, err := r.onlyExpired(ctx, sources...)
		if err != nil {
			return nil, err
		}
		if !expired || slices.ContainsFunc(flows, func(flow *plan.Flow) bool { return flow.Program.ReadsFiles() }) {
			checks = append(checks, lateWrite(journal.Check{Flow: target.Flow, Target: target.Name, Name: journal.RowsCheck, Code: diag.SourceChanged}, target.String()))
		}
	}
	for _, digest := range r.journal.Following.SyncedSources {
		sum, err := verify.SumSource(ctx, r.pipe, r.plan, digest)
		if err == nil && sum != digest.Sum {
			checks, err = r.addLateWrite(ctx, checks, plan.LogUse{Flow: r.plan.Flow(digest.Flow), Source: digest.Source})
		}
		if err != nil {
			return nil, err
		}
	}
	return checks, nil
}

// unwatchedSources returns an exception for each source in which a late write would go unnoticed: no fence stops it, and it looks
// the same as the application's write to a target.
func (f *following) unwatchedSources() (all []core.Exception) {
	for _, flow := range f.plan.Flows {
		for _, source := range flow.Sources {
			if source.PartlyWritten() && !f.journal.Following.Fenced {
				all = append(all, core.Exception{
					Kind: "late_writes_not_checked", Count: 1, One: "source was not checked for late writes", Many: "sources were not checked for late writes",
					Detail: fmt.Sprintf("`%s` of flow `%s` also reads a target, so with no fence ferry can't tell a late write from the moved application's", source.Entity.Name, flow.Name),
				})
			}
		}
	}
	return all
}

// withTied returns a flow and those that are tied to it.
func withTied(p *plan.Plan, flow *plan.Flow) []*plan.Flow {
	if flow.Tie == "" {
		return []*plan.Flow{flow}
	}
	return p.Tied(flow.Tie)
}

// readsTargets reports whether the rows that a flow gives depend on what a target's database holds.
func readsTargets(p *plan.Plan, flow *plan.Flow, fenced bool) bool {
	return slices.ContainsFunc(withTied(p, flow), func(flow *plan.Flow) bool {
		return slices.ContainsFunc(flow.Sources, func(source plan.Source) bool { return changesWithTargets(p, flow, source, fenced) }) ||
			slices.ContainsFunc(flow.Links, func(link plan.Link) bool { return link.Outside != nil })
	})
}

// changesWithTargets reports whether a write to the targets may change one of a flow's sources. `depends_on` only suggests
// that, so it counts only if a fence guards the source.
func changesWithTargets(p *plan.Plan, flow *plan.Flow, source plan.Source, fenced bool) bool {
	return p.InTarget(source) || fenced && slices.Contains(p.ChangedFor(flow), source.Connection)
}
