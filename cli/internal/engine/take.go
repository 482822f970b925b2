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

// checkTargets applies the rules for second runs to a plan, so that `plan` refuses what `run` would. It writes nothing.
func (e *Engine) checkTargets(ctx context.Context, p *plan.Plan, options PlanOptions) error {
	pipe := e.pipeline(e.WorkDir.temporary("plan"))
	defer pipe.Close()
	s, err := e.newDecider(ctx, pipe, &journal.Journal{Store: e.Connections.Store, Plan: p}, targets.Want{Command: targets.Plan, ReuseIDs: options.ReuseIDs})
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

// adoptPlanned reuses the records and evidence that the planner gathered, if this process made the plan.
func (s *decider) adoptPlanned() {
	for _, h := range s.targets {
		if h.flow.Records != nil {
			h.record, h.seen, h.counts = h.flow.Records[h.index], h.flow.Seen[h.index], true
		}
		if s.pipe.ListsOwnRows(s.journal, h.flow, h.index) {
			h.seen.Mapped = nil // the plan kept no hashes
		}
	}
}

// checkReferredMaps covers the targets that the run doesn't write, but refers to through id_for. It refuses if one got its ids
// from a map that this state store lacks.
func (s *decider) checkReferredMaps(ctx context.Context) error {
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

// take makes this process the holder of the run's targets, or refuses. It decides on them all before it stores any decision.
func (r *runner) take(ctx context.Context) (err error) {
	want := targets.Want{Command: targets.Start, ReuseIDs: r.journal.Header.ReuseIDs, Writes: true}
	if r.Resumed || r.fleet != nil && r.begun() {
		want.Command = targets.Resume
	}
	if r.journal.Following.Replanned {
		want.Command, want.ReuseIDs = targets.Retake, true
	}
	if r.decider, err = r.engine.newDecider(ctx, r.pipe, r.journal, want); err != nil {
		return err
	}
	s := r.decider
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
		if err := s.recoverReceipts(ctx, r.accounts); err != nil {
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

// recoverReceipts marks as done the partitions that a sink committed just before a process died. The counts of committed rows are
// right only after that.
func (s *decider) recoverReceipts(ctx context.Context, accounts map[string]*journal.Account) error {
	for _, flow := range s.journal.Plan.Flows {
		if s.journal.Following.Phase.HasRounds() || !accounts[flow.Name].Begun() {
			continue
		}
		held := s.writtenBy(flow)
		// A sink that keeps no records may not be asked before Prepare, except by an undo.
		if len(held) == 0 || held[0].seen.ShapeUnknown && held[0].want.Command != targets.Undo {
			continue
		}
		err := core.ErrStaleLease
		if h := held[0]; h.seen.ShapeUnknown || h.record.Holder == s.pipe.Owner {
			err = s.pipe.RecoverReceipts(ctx, s.journal, flow, accounts[flow.Name])
		}
		if _, refused := errors.AsType[core.Refusal](err); err != nil && !refused && !errors.Is(err, core.ErrStaleLease) {
			return err
		}
		// If the sink refused, the decision will explain why. The target may then hold rows that the state store does not know of.
		for _, h := range held {
			h.want.Atomic = h.want.Atomic && err == nil
		}
	}
	return nil
}

// reserveIDs moves each target's sequence past the ids that its map has given. If one had to move, an application may have taken
// such an id already, so the target's rows are checked again.
func (r *runner) reserveIDs(ctx context.Context) error {
	moved, err := r.advanceSequences(ctx)
	if err != nil || len(moved) == 0 {
		return err
	}
	for _, h := range r.decider.targets {
		if h.key != nil && moved[h.key.Map] {
			h.seen.Mapped = nil
		}
	}
	if err := r.decider.inspect(ctx); err != nil {
		return err
	}
	return r.decider.decide(ctx)
}

// advanceSequences moves the targets' generators past each map's ids, and returns the maps for which one had to move.
func (r *runner) advanceSequences(ctx context.Context) (map[string]bool, error) {
	moved := map[string]bool{}
	for name, m := range r.plan.IDMaps {
		err := r.pipe.Retry(ctx, "reserving the ids of "+name, func(ctx context.Context) error {
			once, err := r.pipe.AdvanceSequences(ctx, m)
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
