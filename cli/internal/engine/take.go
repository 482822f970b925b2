package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// checkTargets refuses a plan that could spoil what is in its targets. It writes nothing.
func (e *Engine) checkTargets(ctx context.Context, p *plan.Plan, options PlanOptions) error {
	pipe := e.pipeline(e.WorkDir.passing("plan"))
	defer pipe.Close()
	s, err := e.newSteward(ctx, pipe, &journal.Journal{Store: e.Connections.Store, Plan: p}, targets.Want{Command: targets.Plan, ReuseIDs: options.ReuseIDs})
	if err != nil {
		return err
	}
	s.adoptPlanned()
	if err = s.decide(ctx); err == nil {
		err = s.checkReferredMaps(ctx)
	}
	if err == nil && options.Generated {
		var problems diag.List
		if problems, err = e.checkChildren(ctx, p, s.knows); err == nil {
			err = problems.Err()
		}
	}
	if err != nil {
		return diag.Explain(err, diag.PlanFailed, diag.Position{}, "could not check the targets")
	}
	for _, h := range s.targets {
		h.flow.Seen[h.index] = h.seen // a run that follows at once need not gather it again
	}
	return nil
}

// adoptPlanned starts from what the planner saw, if this process made the plan.
func (s *steward) adoptPlanned() {
	for _, h := range s.targets {
		if h.flow.Records != nil {
			h.record, h.seen, h.counts = h.flow.Records[h.index], h.flow.Seen[h.index], true
		}
		if s.pipe.ListsOwnRows(s.journal, h.flow, h.index) {
			h.seen.Mapped = nil // the plan kept no hashes
		}
	}
}

// checkReferredMaps looks at the targets whose ids the run refers to, and which it doesn't write.
func (s *steward) checkReferredMaps(ctx context.Context) error {
	p := s.journal.Plan
	var problems diag.List
	for _, name := range slices.Sorted(maps.Keys(p.IDMaps)) {
		for _, target := range p.IDMaps[name].Targets {
			c := s.pipe.Connections.Get(target.Sink)
			if p.Writer(target.Sink, target.Name) != nil || c.Sender != nil {
				continue
			}
			records, seen, err := targets.KeeperOf(c.Sink, s.journal.Store).Inspect(ctx, []core.InspectRequest{{Name: target.Name, Count: 1}})
			if err != nil {
				return err
			}
			want := targets.Want{Target: &core.TargetPlan{Spec: core.TargetSpec{Name: target.Name}}, IDs: s.ids(name), ReuseIDs: true}
			if refusal := targets.CheckReferred(records[0], seen[0], want); refusal != nil {
				problems.Add(refusalAt(c.At, refusal))
			}
		}
	}
	return problems.Err()
}

// take makes the run's targets this process's to write, or refuses.
func (r *runner) take(ctx context.Context) (err error) {
	want := targets.Want{Command: targets.Start, ReuseIDs: r.journal.Header.ReuseIDs, Writes: true}
	if r.Resumed || r.fleet != nil && r.begun() {
		want.Command = targets.Resume
	}
	if r.journal.Following.Replanned {
		want.Command, want.ReuseIDs = targets.Retake, true
	}
	if r.steward, err = r.engine.newSteward(ctx, r.pipe, r.journal, want); err != nil {
		return err
	}
	s := r.steward
	s.adoptPlanned()
	account := func() {
		s.account(r.accounts)
		for _, h := range s.targets {
			account := r.accounts[h.flow.Name]
			h.want.Writes = !r.Was.Finished() || !account.Complete() || r.DeadLetters && (account.Rejected > 0 || h.flow.Tie != "")
			h.want.Writes = h.want.Writes && !r.journal.Following.Phase.HasRounds()
		}
	}
	account()
	s.beforeCounting = func(ctx context.Context) error {
		defer account()
		if err := s.settleReceipts(ctx, r.accounts); err != nil {
			return err
		}
		return r.recall(ctx)
	}
	if err = s.inspect(ctx); err == nil {
		err = s.decide(ctx)
	}
	if err == nil {
		err = r.reserveIDs(ctx)
	}
	if err == nil {
		err = s.commit(ctx)
	}
	if err == nil {
		err = s.adoptRows(ctx)
	}
	if err != nil {
		return diag.Explain(err, diag.StepFailed, diag.Position{}, "could not take the targets")
	}
	return nil
}

func (r *runner) begun() bool {
	return slices.ContainsFunc(r.plan.Flows, func(flow *plan.Flow) bool { return r.accounts[flow.Name].Begun() })
}

// settleReceipts has the state store learn of every partition that a sink has committed.
func (s *steward) settleReceipts(ctx context.Context, accounts map[string]*journal.Account) error {
	for _, flow := range s.journal.Plan.Flows {
		if s.journal.Following.Phase.HasRounds() || !accounts[flow.Name].Begun() {
			continue
		}
		held := s.writtenBy(flow)
		// Before Prepare, only an undo may ask a sink that keeps no record.
		if len(held) == 0 || held[0].seen.Blind && held[0].want.Command != targets.Undo {
			continue
		}
		err := core.ErrStaleLease
		if h := held[0]; h.seen.Blind || h.record.Holder == s.pipe.Owner {
			err = s.pipe.SettleReceipts(ctx, s.journal, flow, accounts[flow.Name])
		}
		if _, refused := errors.AsType[core.Refusal](err); err != nil && !refused && !errors.Is(err, core.ErrStaleLease) {
			return err
		}
		// A target that is not as it was is for the decision to explain. It may hold rows that the state store has not learned of.
		for _, h := range held {
			h.want.Atomic = h.want.Atomic && err == nil
		}
	}
	return nil
}

// reserveIDs keeps the targets from generating ids that their maps have given. Until then an application may have
// taken one, so where that was possible the rows are looked at again.
func (r *runner) reserveIDs(ctx context.Context) error {
	moved, err := r.passIDs(ctx)
	if err != nil || len(moved) == 0 {
		return err
	}
	for _, h := range r.steward.targets {
		if h.key != nil && moved[h.key.Map] {
			h.seen.Mapped = nil
		}
	}
	if err := r.steward.inspect(ctx); err != nil {
		return err
	}
	return r.steward.decide(ctx)
}

// passIDs moves the targets' generators past each map's ids, and returns the maps for which one had to move.
func (r *runner) passIDs(ctx context.Context) (map[string]bool, error) {
	moved := map[string]bool{}
	for name, m := range r.plan.IDMaps {
		err := r.pipe.Retry(ctx, "reserving the ids of "+name, func(ctx context.Context) error {
			once, err := r.pipe.PassIDs(ctx, m)
			if once {
				moved[name] = true
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reserving the ids of `%s`: %w", name, err)
		}
	}
	return moved, nil
}

// reserved returns, for a sink's targets that id_for keys, the last id that it has given.
func (r *runner) reserved(ctx context.Context, sink string) (map[string]int64, error) {
	reserved := map[string]int64{}
	for _, m := range r.plan.IDMaps {
		last, err := r.journal.Store.LastID(ctx, m.Stored)
		if err != nil {
			return nil, err
		}
		for _, target := range m.Targets {
			if target.Sink == sink {
				reserved[target.Name] = max(reserved[target.Name], last)
			}
		}
	}
	return reserved, nil
}
