package pipeline

import (
	"context"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/settle"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// KnownRejects lists records that a flow can shape, but that are known to be rejected, such as by the sink. Settling leaves them out.
type KnownRejects struct {
	// Names has a name once for each such record, since a source with no key can have equal records of which only some are rejected.
	// It may be nil. Settling uses it up.
	Names     *record.Keys
	Ambiguous []record.AmbiguousReference
}

// DeadLetters names a flow's dead letters.
func DeadLetters(ctx context.Context, j *journal.Journal, flow *plan.Flow, account *journal.Account) (KnownRejects, error) {
	known := KnownRejects{Names: &record.Keys{}}
	return known, j.EachDeadLetter(ctx, flow.Name, account, func(_ int, letter core.Rejection) error {
		known.Names.Add(letter.Key)
		return nil
	})
}

// settlements keeps the verdicts of each tie, so that its sources are read once for all its flows.
type settlements struct {
	// known, if set, gives the records to leave out.
	known func(context.Context, *plan.Flow) (KnownRejects, error)

	// turn is held while a tie is settled, so that only one tie at a time uses memory for its sorts.
	turn sync.Mutex

	mu    sync.Mutex
	byTie map[string]*settle.Verdicts
}

// Settling returns a copy of the pipeline that settles tied flows anew, leaving out the records that known gives.
// The caller must call Unsettle on it.
func (p *Pipeline) Settling(known func(context.Context, *plan.Flow) (KnownRejects, error)) *Pipeline {
	afresh := *p
	afresh.settled = &settlements{known: known}
	return &afresh
}

// ForDryRun returns a copy of the pipeline for a dry run. Its references find the rows that the run would have written.
func (p *Pipeline) ForDryRun() *Pipeline {
	dry := *p
	dry.dryRun = true
	return &dry
}

func (s *settlements) of(tie string) *settle.Verdicts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byTie[tie]
}

// Unsettle forgets the verdicts. No transformer that has them may be in use.
func (p *Pipeline) Unsettle() {
	p.settled.mu.Lock()
	defer p.settled.mu.Unlock()
	for _, verdicts := range p.settled.byTie {
		verdicts.Close()
	}
	p.settled.byTie = nil
}

// Settle returns the verdicts on a tie's rows. The first call reads its flows.
func (p *Pipeline) Settle(ctx context.Context, whole *plan.Plan, tie string, ids IDs) (*settle.Verdicts, error) {
	s := p.settled
	if verdicts := s.of(tie); verdicts != nil {
		return verdicts, nil
	}
	flows := whole.Tied(tie)
	for i := 0; i < len(flows) && p.dryRun; i++ {
		for _, parent := range whole.Upstream(flows[i]) {
			if parent.Tie == tie || len(parent.Policies) == 0 {
				continue
			}
			if _, err := p.Settle(ctx, whole, parent.Tie, ids); err != nil {
				return nil, err
			}
		}
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	if verdicts := s.of(tie); verdicts != nil {
		return verdicts, nil
	}
	env := settle.Env{
		Sink: p.Connections.Get(flows[0].Sink).Sink, Dir: p.Scratch, Memory: p.SortMemory(8 + len(whole.Flows)),
		Shape: func(ctx context.Context, flow *plan.Flow, consume func(*shape.Result, []int32) error) error {
			return p.shapeToSettle(ctx, whole, flow, ids, consume)
		},
		ReadBack: func(ctx context.Context, flow *plan.Flow, target *core.TargetPlan, consume func(core.Batch) error) error {
			return p.readReferred(ctx, whole, flow, target, ids, consume)
		},
	}
	verdicts, err := limits.Fetch(ctx, p.Retrier, "settling the rows of "+tie, func(ctx context.Context) (*settle.Verdicts, error) {
		return settle.Settle(ctx, flows, env)
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTie == nil {
		s.byTie = map[string]*settle.Verdicts{}
	}
	s.byTie[tie] = verdicts
	return verdicts, nil
}

// readReferred reads a target that a flow refers to. In a dry run it gives the rows that the target would have by then.
func (p *Pipeline) readReferred(ctx context.Context, whole *plan.Plan, flow *plan.Flow, target *core.TargetPlan, ids IDs, consume func(core.Batch) error) error {
	kept := true
	for _, writer := range whole.Writers(flow.Sink, target.Spec.Name) {
		if !p.dryRun || writer.Flow.Tie == flow.Tie {
			break
		}
		kept = writer.Flow.MayHoldOthers() && target.HadRows
		transformer, err := p.Open(ctx, whole, writer.Flow, ids)
		if err != nil {
			return err
		}
		screen := record.Screen{Flow: writer.Flow, Sink: p.Connections.Get(flow.Sink).Sink}
		err = p.Shape(ctx, writer.Flow, transformer, func(result *shape.Result) error {
			screen.Apply(result)
			return consume(result.Rows[writer.Target].Batch)
		})
		if transformer.Close(); err != nil {
			return err
		}
	}
	if !kept {
		return nil
	}
	reading := *flow
	reading.Targets = []core.TargetPlan{*target}
	return p.ReadBack(ctx, &reading, 0, func(_ context.Context, read func(limits.Emit) error) error { return read(consume) })
}

func (p *Pipeline) shapeToSettle(ctx context.Context, whole *plan.Plan, flow *plan.Flow, ids IDs, consume func(*shape.Result, []int32) error) (err error) {
	var known KnownRejects
	if p.settled.known != nil {
		if known, err = p.settled.known(ctx, flow); err != nil {
			return err
		}
	}
	screen := record.Screen{Flow: flow, Sink: p.Connections.Get(flow.Sink).Sink, Ambiguous: known.Ambiguous}
	return p.trace(ctx, whole, flow, "settling", ids, func(result *shape.Result) error {
		screened := *result // the traces go with the rows as they were shaped
		screen.Apply(&screened)
		gone := make([]bool, result.Source.Rows)
		for _, reject := range screened.Rejected {
			gone[reject.Record] = true
		}
		var rejected []int32
		anyNamed := known.Names != nil && !known.Names.Empty()
		for at := range gone {
			if gone[at] || anyNamed && known.Names.Take(record.Key(flow.Program, result.Source, at)) {
				rejected = append(rejected, int32(at))
			}
		}
		return consume(result, rejected)
	})
}

// trace is [Pipeline.Shape] with no verdicts applied, and with the traces that settling and numbering need.
func (p *Pipeline) trace(ctx context.Context, whole *plan.Plan, flow *plan.Flow, doing string, ids IDs, consume func(*shape.Result) error) error {
	env := p.env(whole, flow, ids)
	env.Traces = true
	transformer, err := flow.Program.Open(ctx, env)
	if err != nil {
		return err
	}
	defer transformer.Close()
	phase := p.Progress.Start(doing+" "+flow.Name, "records", flow.MainSource().Entity.Rows)
	defer phase.End()
	return p.Shape(ctx, flow, transformer, func(result *shape.Result) error {
		phase.Add(int64(result.Source.Rows))
		return consume(result)
	})
}

// rejectedSoFar lists the records that the earlier passes of a sync have rejected.
func (s *Sync) rejectedSoFar(_ context.Context, planned *plan.Flow) (KnownRejects, error) {
	known := KnownRejects{Names: &record.Keys{}}
	for _, flow := range s.flows {
		if flow.Name == planned.Name {
			known.Ambiguous = flow.screen.Ambiguous
			for name, causes := range flow.refused {
				for range causes {
					known.Names.Add(name)
				}
			}
		}
	}
	return known, nil
}

// resettle settles the tied flows again if more records were rejected since last time.
// Their keys may go to other records, or leave orphans.
func (s *Sync) resettle(ctx context.Context) error {
	rejects := 0
	for _, flow := range s.flows {
		if flow.Tie != "" {
			for _, causes := range flow.refused {
				rejects += len(causes)
			}
			for _, m := range flow.screen.Ambiguous {
				rejects += len(m.Values)
			}
		}
	}
	if rejects == s.settledWith {
		return nil
	}
	s.Unsettle()
	s.settledWith = -1
	for _, flow := range s.flows {
		if flow.Tie == "" {
			continue
		}
		transformer, err := s.Open(ctx, s.Journal.Plan, flow.Flow, s.giveIDs)
		if err != nil {
			return err
		}
		flow.transformer.Close()
		flow.transformer = transformer
	}
	s.settledWith = rejects
	return nil
}

// Adjusted counts what a flow's policies did in the sync's last reading.
func (s *Sync) Adjusted(flow *plan.Flow) map[string]int64 {
	return s.flows[slices.Index(s.Flows, flow)].summary.Adjusted
}
