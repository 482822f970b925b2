package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// decider does the I/O around [targets.Decide] for one process. It reads the records of a run's targets, gathers the evidence that
// a decision asks for, and stores the records that it returns. It has no rules of its own.
type decider struct {
	pipe    *pipeline.Pipeline
	journal *journal.Journal
	// known has the runs in the state store.
	known   map[string]core.RunInfo
	targets []*heldTarget
	// beforeCounting is called once earlier holders are shut out, and before any row is counted.
	beforeCounting func(context.Context) error
	// contents reads a target back, for an undo.
	contents func(context.Context, *heldTarget) (targets.Contents, error)
}

// heldTarget is one of the run's targets, with the three inputs of [targets.Decide] and its last decision.
type heldTarget struct {
	flow  *plan.Flow
	index int
	// key is nil unless the target's key comes from id_for.
	key *plan.IDKey

	record   targets.Record
	seen     targets.Seen
	want     targets.Want
	decision targets.Decision
	// counts means that a decision has asked for the rows to be counted.
	counts bool
	// unlisted has the hashes of the rows that seen.Unlisted counts, if the run keeps a list of ferry's rows.
	unlisted *spill.Table
}

func (h *heldTarget) name() string { return h.want.Target.Spec.Name }

func (h *heldTarget) dropUnlisted() {
	if h.unlisted != nil {
		h.unlisted.Close()
		h.unlisted = nil
	}
}

// newDecider lists the run's targets, except those of APIs. want has the part of each target's [targets.Want] that they all share.
func (e *Engine) newDecider(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, want targets.Want) (*decider, error) {
	s := &decider{pipe: pipe, journal: j, known: map[string]core.RunInfo{}}
	runs, err := limits.Fetch(ctx, pipe.Retrier, "listing the runs", e.Connections.Store.Runs)
	for _, run := range runs {
		s.known[run.ID] = run
	}
	want.Run, want.Holder, want.Binary, want.Flags = j.Run, pipe.Owner, e.Binary, e.Observer.Flags()
	for _, flow := range j.Plan.Flows {
		for t := 0; t < len(flow.Targets) && err == nil && flow.Strategy != core.ClaimThenSend; t++ {
			if !j.Plan.Leads(flow, t) {
				continue
			}
			h := &heldTarget{flow: flow, index: t, want: want}
			if h.want.Target, h.want.Atomic = &flow.Targets[t], e.Connections.Get(flow.Sink).Atomic(); flow.Planned != nil {
				h.want.Planned = &flow.Planned[t]
			}
			if s.targets = append(s.targets, h); want.Command != targets.Undo {
				err = s.findIDs(ctx, h)
			}
		}
	}
	if err != nil {
		return nil, e.Connections.ExplainStore(err)
	}
	return s, nil
}

func (s *decider) knows(run string) bool { return s.known[run].ID != "" }

func (s *decider) ids(name string) *targets.IDs {
	p := s.journal.Plan
	return &targets.IDs{Name: name, Stored: plan.StoredIDMap(p.Name, name), Whole: !p.Partial, Knows: s.knows}
}

// findIDs fills in h.want.IDs, if the target's key comes from id_for.
func (s *decider) findIDs(ctx context.Context, h *heldTarget) error {
	if h.key = h.flow.IDKeyOf(h.index); h.key == nil {
		return nil
	}
	h.want.IDs = s.ids(h.key.Map)
	h.want.IDs.Guarded = s.pipe.GuardsOwnRows(s.journal, h.flow, h.index)
	last, err := limits.Fetch(ctx, s.pipe.Retrier, "reading the map "+h.key.Map, func(ctx context.Context) (int64, error) {
		return s.journal.Store.LastID(ctx, h.want.IDs.Stored)
	})
	h.want.IDs.Empty = last == 0
	reserver, ok := s.pipe.Connections.Get(h.flow.Sink).Sink.(core.IDReserver)
	if err != nil || !ok || h.want.Command == targets.Plan || !h.want.Target.Exists || !slices.Equal(h.want.Target.Key, []string{h.key.Column}) {
		return err
	}
	return s.pipe.Ask(ctx, h.flow.Sink, "looking at the sequence of "+h.name(), func(ctx context.Context) error {
		reservation, err := plan.PeekIDs(ctx, reserver, h.name())
		h.want.IDs.Restarted = reservation.Generates && reservation.Was < last
		return err
	})
}

// account fills in, for each target, whether the run has begun to write it and how many rows it has committed.
func (s *decider) account(accounts map[string]*journal.Account) {
	for _, h := range s.targets {
		h.want.Begun = s.journal.AnyWriter(accounts, h.flow, h.index, (*journal.Account).Begun)
		h.want.Committed = s.journal.Written(accounts, h.flow, h.index).Rows
		if s.journal.Following.Phase.HasRounds() || s.journal.AnyWriter(accounts, h.flow, h.index, (*journal.Account).Syncing) { // rounds and syncs keep no count of committed rows
			h.want.Begun, h.want.Committed, h.want.Atomic = true, 0, false
		}
	}
}

// writtenBy returns a flow's targets.
func (s *decider) writtenBy(flow *plan.Flow) (held []*heldTarget) {
	for _, h := range s.targets {
		if slices.ContainsFunc(s.journal.Plan.Shares(h.flow, h.index), func(share plan.Share) bool { return share.Flow == flow }) {
			held = append(held, h)
		}
	}
	return held
}

// eachSink calls do with the targets of each sink.
func (s *decider) eachSink(held []*heldTarget, do func(c *connect.Connection, held []*heldTarget) error) error {
	for _, c := range s.pipe.Connections.All {
		ours := slices.DeleteFunc(slices.Clone(held), func(h *heldTarget) bool { return h.flow.Sink != c.Name })
		if len(ours) == 0 {
			continue
		}
		if err := do(c, ours); err != nil {
			return fmt.Errorf("the targets in `%s`: %w", c.Name, err)
		}
	}
	return nil
}

// inspect reads the targets' records again. It keeps the evidence gathered for a target unless its record has changed.
func (s *decider) inspect(ctx context.Context) error {
	return s.eachSink(s.targets, func(c *connect.Connection, held []*heldTarget) error {
		requests := make([]core.InspectRequest, len(held))
		for i, h := range held {
			if requests[i].Name = h.name(); h.counts {
				requests[i].Count = max(h.want.Committed, 1)
			}
		}
		return s.pipe.Ask(ctx, c.Name, "reading the targets' records", func(ctx context.Context) error {
			records, seen, err := targets.KeeperOf(c.Sink, s.journal.Store).Inspect(ctx, requests)
			for i := 0; i < len(held) && err == nil; i++ {
				if h := held[i]; records[i].Turn == h.record.Turn {
					seen[i].Mapped, seen[i].Unlisted, seen[i].Unwritten, seen[i].Contents = h.seen.Mapped, h.seen.Unlisted, h.seen.Unwritten, h.seen.Contents
				}
				held[i].record, held[i].seen = records[i], seen[i]
			}
			return err
		})
	})
}

// fillInOldProgress fills in whether the last run finished, for records of format 1, which don't say. It can only if this state
// store has that run.
func (s *decider) fillInOldProgress(ctx context.Context) error {
	progress := map[string]targets.Progress{}
	for _, h := range s.targets {
		run := h.record.Run
		if h.record.Format > 0 || !s.knows(run) {
			continue
		}
		if progress[run] == "" {
			header, err := journal.ReadHeader(ctx, s.journal.Store, run)
			if err != nil {
				return err
			}
			if progress[run] = targets.Loading; header.Status.Finished() || header.Status.TakenBack() {
				progress[run] = targets.Finished
			}
		}
		h.record.Progress = progress[run]
	}
	return nil
}

// decide repeats [targets.Decide] until no target needs more evidence. It starts from the records as last inspected. A refusal is
// a [diag.List].
func (s *decider) decide(ctx context.Context) error {
	for {
		toShutOut, uncounted, err := s.decideEach(ctx)
		switch {
		case err != nil:
			return err
		case len(toShutOut) > 0:
			if err = s.swap(ctx, toShutOut, func(h *heldTarget) targets.Record { return h.decision.Next }); errors.Is(err, core.ErrRecordChanged) {
				err = nil // decide again, on what it is now
			}
		case len(uncounted) > 0:
			if s.beforeCounting != nil {
				err, s.beforeCounting = s.beforeCounting(ctx), nil
			}
			for _, h := range uncounted {
				h.counts = true
			}
		default:
			return nil
		}
		if err == nil {
			err = s.inspect(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// decideEach decides on each target as far as it can without another inspect. It returns those that need one: because their last
// holder must be shut out first, or because their rows must be counted.
func (s *decider) decideEach(ctx context.Context) (toShutOut, uncounted []*heldTarget, _ error) {
	if err := s.fillInOldProgress(ctx); err != nil {
		return nil, nil, err
	}
	var refusals diag.List
	for _, h := range s.targets {
		for h.decision = targets.Decide(h.record, h.seen, h.want); h.decision.Ask > targets.Counts; h.decision = targets.Decide(h.record, h.seen, h.want) {
			if err := s.gather(ctx, h); err != nil {
				return nil, nil, err
			}
		}
		switch last := s.known[h.record.Run]; {
		case h.decision.Refusal != nil && h.want.Command == targets.Plan && isLive(last):
			refusals.Add(diag.New(diag.TargetBusy, plan.Place(h.flow, h.name(), ""), "run %s is live, in process %d on %s, and is writing `%s`", last.ID, last.Owner.PID, last.Owner.Host, h.name()).
				WithHelp("wait for it; or stop it, and %s", h.record.WayOn(h.want.Binary)))
		case h.decision.Refusal != nil:
			refusals.Add(refusalAt(plan.Place(h.flow, h.name(), ""), h.decision.Refusal))
		case h.decision.ShutOut:
			toShutOut = append(toShutOut, h)
		case h.decision.Ask == targets.Counts:
			uncounted = append(uncounted, h)
		}
	}
	return toShutOut, uncounted, refusals.Err()
}

func refusalAt(at diag.Position, refusal *targets.Refusal) diag.Diagnostic {
	return diag.New(refusal.Code, at, "%s", refusal.Message).WithHelp("%s", refusal.Help)
}

// gather reads the evidence that a target's decision has asked for.
func (s *decider) gather(ctx context.Context, h *heldTarget) (err error) {
	switch h.decision.Ask {
	case targets.Mapped:
		var rows verify.MappedRows
		h.dropUnlisted()
		rows, err = verify.ScanMapped(ctx, s.pipe, s.journal, h.flow, h.index, true)
		h.seen.Mapped, h.seen.Unlisted, h.unlisted = &rows.Sum, rows.Unlisted, rows.Hashes
	case targets.Unwritten:
		h.seen.Unwritten = new(targets.Fingerprint)
		*h.seen.Unwritten, err = verify.SumUnwritten(ctx, s.pipe, h.flow, h.index)
	default:
		h.seen.Contents = new(targets.Contents)
		*h.seen.Contents, err = s.contents(ctx, h)
	}
	return err
}

// swap stores the next record of some targets, by compare-and-swap. It returns [core.ErrRecordChanged] if a record has changed,
// which also happens when a retry finds that its own first try was stored.
func (s *decider) swap(ctx context.Context, held []*heldTarget, next func(*heldTarget) targets.Record) error {
	return s.eachSink(held, func(c *connect.Connection, held []*heldTarget) error {
		records := make([]targets.Record, len(held))
		for i, h := range held {
			records[i] = next(h)
		}
		return s.pipe.Alter(ctx, c.Name, "storing the targets' records", func(ctx context.Context, _ int) error {
			// A process that has lost its run must not take the targets back.
			if err := s.pipe.Confirm(ctx); err != nil {
				return err
			}
			return targets.KeeperOf(c.Sink, s.journal.Store).Swap(ctx, records)
		})
	})
}

// commit stores the decisions. Where a record has changed since, it decides again.
func (s *decider) commit(ctx context.Context) error {
	for {
		changing := slices.DeleteFunc(slices.Clone(s.targets), func(h *heldTarget) bool { return h.decision.Next.Run == "" })
		err := s.swap(ctx, changing, func(h *heldTarget) targets.Record { return h.decision.Next })
		if !errors.Is(err, core.ErrRecordChanged) {
			return err
		}
		if err = s.inspect(ctx); err == nil {
			err = s.decide(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// update replaces the record of each target that this process still holds with what next returns.
func (s *decider) update(ctx context.Context, next func(*heldTarget) targets.Record) error {
	for _, h := range s.targets {
		h.counts = false
	}
	for {
		if err := s.inspect(ctx); err != nil {
			return err
		}
		ours := slices.DeleteFunc(slices.Clone(s.targets), func(h *heldTarget) bool { return h.record.Holder != s.pipe.Owner })
		if err := s.swap(ctx, ours, next); !errors.Is(err, core.ErrRecordChanged) {
			return err
		}
	}
}

// adoptRows adds the rows that the decisions found to be ferry's to the run's [pipeline.OwnRows] lists, so that the run may
// replace them.
func (s *decider) adoptRows(ctx context.Context) error {
	for _, h := range s.targets {
		if h.decision.Adopt && h.unlisted != nil {
			err := s.pipe.Retry(ctx, "listing ferry's rows in "+h.name(), func(ctx context.Context) error {
				return pipeline.OwnRowsOf(s.journal, h.flow, h.index).Adopt(ctx, h.unlisted)
			})
			if err != nil {
				return err
			}
		}
		h.dropUnlisted()
	}
	return nil
}
