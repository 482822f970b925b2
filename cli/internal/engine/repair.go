package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/settle"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// loadAndRepair loads a flow. If it is the last of some tied flows to finish, it then repairs them all.
//
// Flows are tied when one's records decide another's rows, through `dedupe` or `references`. They are loaded on the assumption
// that the sink accepts every record. Suppose that it refuses the record which won a dedupe: the runner-up should then be loaded,
// or the rows that refer to that key become orphans. A retry that mends the record reverses that. The repair handles both by
// syncing all the tied flows.
func (r *runner) loadAndRepair(ctx context.Context, flow *plan.Flow) error {
	if r.plan.Repairs(flow) && r.accounts[flow.Name].Syncing() {
		r.haveRead(1)
	} else if err := r.loadFlow(ctx, flow); err != nil {
		return err
	}
	if !r.plan.Repairs(flow) || r.plan.Follow || r.stopped(ctx) { // a followed run syncs them at cutover
		return nil
	}
	tied := r.plan.Tied(flow.Tie)
	r.mu.Lock()
	r.loaded = append(r.loaded, flow)
	last := !slices.ContainsFunc(tied, func(member *plan.Flow) bool { return !slices.Contains(r.loaded, member) })
	if r.mu.Unlock(); !last {
		return nil
	}
	return r.repair(ctx, tied)
}

func (r *runner) repair(ctx context.Context, flows []*plan.Flow) error {
	read := func() (map[string]*journal.Account, error) {
		return limits.Fetch(ctx, r.pipe.Retrier, "reading the run's state", r.journal.Accounts)
	}
	accounts, err := read()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(flows, func(flow *plan.Flow) bool { return accounts[flow.Name].Syncing() }) {
		if needed, err := r.needsRepair(ctx, flows, accounts); err != nil || !needed {
			return err
		}
		if err := r.planRepair(ctx, flows, accounts); err != nil {
			return err
		}
		if accounts, err = read(); err != nil {
			return err
		}
	}
	// The plan's order has parents first.
	flows = slices.DeleteFunc(slices.Clone(r.plan.Flows), func(flow *plan.Flow) bool { return !slices.Contains(flows, flow) })
	phase := r.pipe.Progress.Start("repairing "+flows[0].Tie, "records", 0)
	defer phase.End()
	s := &pipeline.Sync{Pipeline: r.pipe, Journal: r.journal, Flows: flows, Accounts: accounts, Phase: phase, IsAsWritten: r.isAsWritten(accounts)}
	s.CheckSources = func(ctx context.Context, read map[string]*journal.Account) error {
		return r.checkSources(ctx, flows, read)
	}
	err = s.Run(ctx)
	for i := 0; i < len(flows) && err == nil; i++ {
		err = r.finish(ctx, flows[i], len(accounts[flows[i].Name].Partitions))
	}
	return err
}

// needsRepair reports whether there are dead letters to retry, or any that the load did not foresee when it picked winners and
// orphans.
func (r *runner) needsRepair(ctx context.Context, flows []*plan.Flow, accounts map[string]*journal.Account) (bool, error) {
	first := flows[0]
	switch partitions := accounts[first.Name].Partitions; {
	case r.DeadLetters && slices.ContainsFunc(flows, r.mayRegainParents):
		return true, nil
	case !slices.ContainsFunc(flows, func(flow *plan.Flow) bool { return accounts[flow.Name].Rejected > 0 }):
		return false, nil
	case r.DeadLetters:
		return true, nil
	case r.Was.Finished(), partitions[len(partitions)-1].Plan.Syncs:
		return false, nil
	case !slices.ContainsFunc(flows, func(flow *plan.Flow) bool { return flow.Mode != core.ModeSync || flow.Group != first.Group }):
		return false, nil // they were loaded by one sync, which needs no repair
	}
	verdicts, err := r.pipe.Settle(ctx, r.plan, first.Tie, r.pipe.GivingIDs(r.plan))
	return err == nil && slices.ContainsFunc(flows, func(flow *plan.Flow) bool { return accounts[flow.Name].Rejected != verdicts.Rejected(flow.Name) }), err
}

// mayRegainParents reports whether a flow has nulled or skipped orphans whose parents may exist by now, because a retry of
// another, untied flow has loaded them.
func (r *runner) mayRegainParents(flow *plan.Flow) bool {
	adjusted := r.accounts[flow.Name].Adjusted
	return adjusted[shape.Nulled]+adjusted[shape.Skipped] > 0 && slices.ContainsFunc(r.plan.Upstream(flow), func(other *plan.Flow) bool {
		account := r.accounts[other.Name]
		retried := slices.ContainsFunc(account.Partitions, func(p core.PartitionState) bool { return p.Plan.Retries != nil || p.Plan.Syncs })
		return other.Tie != flow.Tie && (account.Rejected > 0 || retried)
	})
}

// checkRetry refuses a retry that would have to change the run's rows in a target that also has older ones, since the two can't be
// told apart.
func (r *runner) checkRetry() error {
	hasLetters := func(flow *plan.Flow) bool { return r.accounts[flow.Name].Rejected > 0 }
	for _, flow := range r.plan.Flows {
		if !r.DeadLetters || flow.Tie == "" || !flow.HoldsOthers() {
			continue
		}
		if r.mayRegainParents(flow) || r.plan.Repairs(flow) && slices.ContainsFunc(r.plan.Tied(flow.Tie), hasLetters) {
			return diag.List{diag.New(diag.BadPolicy, flow.Config.Name.At,
				"flow `%s` wrote among other rows, so a retry can't bring its references and merged rows up to date", flow.Name).
				WithHelp("a new run with `--mode upsert` does, and loads the mended records too")}
		}
	}
	return nil
}

// isAsWritten gives a [pipeline.Sync] its IsAsWritten, which also minds the columns that a flow doesn't write.
func (r *runner) isAsWritten(accounts map[string]*journal.Account) func(context.Context, *plan.Flow, int) (bool, error) {
	return func(ctx context.Context, flow *plan.Flow, t int) (bool, error) {
		target := &flow.Targets[t]
		if same, err := verify.IsAsWritten(ctx, r.pipe, r.journal, flow, t, accounts); err != nil || !same {
			return false, err
		}
		if !target.FillsUnwritten {
			unwritten, err := verify.SumUnwritten(ctx, r.pipe, flow, t)
			return unwritten.Rows == 0, err
		}
		// Values that the server fills in, such as a created_at, count as the run's until it ends. After that,
		// the target's record keeps their sum only for as long as they stay the same.
		changed := func(h *heldTarget) bool { return h.name() == target.Spec.Name && h.decision.Next.Unwritten == nil }
		return !r.Was.Finished() || !slices.ContainsFunc(r.decider.writtenBy(flow), changed), nil
	}
}

// planRepair stores that the flows are to be synced. If a target has changed it refuses, while the run is still as it was.
func (r *runner) planRepair(ctx context.Context, flows []*plan.Flow, accounts map[string]*journal.Account) error {
	var added []core.NewPartitions
	for _, flow := range flows {
		mode := flow.AskedMode()
		mayDeleteOthers := mode != core.ModeSync && mode != core.ModeReplace && !flow.HoldsOthers()
		for t, target := range flow.Targets {
			if !mayDeleteOthers || !r.plan.Leads(flow, t) {
				continue
			}
			if same, err := r.isAsWritten(accounts)(ctx, flow, t); err != nil {
				return err
			} else if !same {
				return diag.List{diag.New(diag.EndpointChanged, plan.Place(flow, target.Spec.Name, ""),
					"`%s` has changed since the run wrote it, or may have, so its references and merged rows can't be brought up to date", target.Spec.Name).
					WithHelp("a new run with `--mode sync` makes it what the flows give, and loses those changes")}
			}
		}
		added = append(added, syncOf(flow, accounts[flow.Name]))
	}
	return r.pipe.Retry(ctx, "storing the repair", func(ctx context.Context) error { return r.journal.AddPartitions(ctx, added...) })
}

// EachAdjusted visits the rows that a run's policies merge or skip, and the references that they set to null.
// It reads the sources again, since a run keeps only their counts.
func (e *Engine) EachAdjusted(ctx context.Context, run string, visit func(settle.Adjusted) error) error {
	j, err := e.reopenRun(ctx, run)
	if err != nil {
		return err
	}
	if e.Config.Hash() != j.Plan.ConfigHash {
		return diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the config has changed since run %s, so it can't say what that run adjusted", j.Run).WithHelp("put it back")}
	}
	if err := e.restoreToRead(ctx, j); err != nil {
		return err
	}
	accounts, err := j.Accounts(ctx)
	if err != nil {
		return e.Connections.ExplainStore(err)
	}
	pipe := e.pipeline(e.WorkDir.temporary("adjusted")).Settling(func(ctx context.Context, flow *plan.Flow) (pipeline.KnownRejects, error) {
		return pipeline.DeadLetters(ctx, j, flow, accounts[flow.Name])
	})
	defer pipe.Close()
	for _, flow := range j.Plan.Flows {
		if flow.Tie == "" || j.Plan.Tied(flow.Tie)[0] != flow {
			continue
		}
		verdicts, err := pipe.Settle(ctx, j.Plan, flow.Tie, pipe.TrialIDs(j.Plan))
		if err != nil {
			return flowFailure(flow, fmt.Errorf("could not read it again: %w", err))
		}
		if err := verdicts.Each(ctx, visit); err != nil {
			return err
		}
	}
	return nil
}
