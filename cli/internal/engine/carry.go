package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// carrying is one process's work on carrying a schema. The sink's step log says which steps are done.
type carrying struct {
	*plan.Carry
	move core.Carry
	pipe *pipeline.Pipeline
	plan *plan.Plan
	job  core.CarryJob

	mu sync.Mutex
	// owed has the indexes in Steps of those that this process has yet to begin, in order.
	owed     []int
	problems []core.Problem
}

// openCarries does no I/O. run is empty for a comparison.
func openCarries(pipe *pipeline.Pipeline, p *plan.Plan, run string) (all []*carrying, _ error) {
	for _, planned := range p.Carries {
		move, err := planned.Open(pipe.Connections)
		if err != nil {
			return nil, err
		}
		all = append(all, &carrying{Carry: planned, move: move, pipe: pipe, plan: p, job: core.CarryJob{Run: run, Holder: pipe.Owner}})
	}
	return all, nil
}

// explain turns a sink's error into diagnostics. refused is the code for a refusal.
func (c *carrying) explain(err error, refused diag.Code, doing string) error {
	to := c.pipe.Connections.Get(c.To)
	if _, ok := errors.AsType[core.Refusal](err); ok {
		return plan.ExplainSink(to, c.plan.Into(c.To), refused, err)
	}
	if err = pipeline.ExplainTakeover(c.job.Run, err); err != nil {
		return diag.Explain(err, diag.StepFailed, to.At, "could not %s in `%s`", doing, c.To)
	}
	return nil
}

// call makes one call with a connection to either database, with retries. With inSnapshot, it gives it the source's snapshot.
func (c *carrying) call(ctx context.Context, what string, inSnapshot bool, do func(context.Context, core.CarryJob) error) error {
	needs := limits.Needs{Connections: map[string]int{c.From: 1, c.To: 1}, Writes: c.To}
	return c.pipe.Each(ctx, 1, needs, func(ctx context.Context, _ int) error {
		defer c.pipe.Progress.Start(what, "", 0).End()
		return c.pipe.Retry(ctx, what, func(ctx context.Context) (err error) {
			job := c.job
			if entity, reads := c.plan.ReadFrom(c.From); inSnapshot && reads {
				if job.Snapshot, err = c.pipe.Snapshots.ID(ctx, c.From, entity); err != nil {
					return err
				}
			}
			if err = do(ctx, job); job.Snapshot != "" && errors.Is(err, core.ErrSnapshotLost) {
				c.pipe.Snapshots.Lost(c.From, job.Snapshot)
			}
			return err
		})
	})
}

// takeCarries makes this process the holder of the run's schemas, and takes the steps that come before the load.
func (r *runner) takeCarries(ctx context.Context) (err error) {
	if r.carries, err = openCarries(r.pipe, r.plan, r.journal.Run); err != nil {
		return err
	}
	refused := diag.CarryRefused
	if r.Resumed {
		refused = diag.EndpointChanged
	}
	for _, c := range r.carries {
		err := c.call(ctx, "reading the schema's steps", false, func(ctx context.Context, job core.CarryJob) (err error) {
			if err = r.pipe.Confirm(ctx); err == nil {
				c.owed, err = c.move.Take(ctx, job)
			}
			return err
		})
		if err != nil {
			return c.explain(err, refused, "take over the schema")
		}
	}
	return r.carry(ctx, inPhase(core.PhaseBefore))
}

// stepFilter picks steps of the schema that goes to a sink.
type stepFilter func(sink string, step *core.CarryStep) bool

func inPhase(phase core.CarryPhase) stepFilter {
	return func(_ string, step *core.CarryStep) bool { return step.Phase == phase }
}

// afterFlows picks the steps that wait for the rows of some flows, which share a sink.
func afterFlows(flows ...*plan.Flow) stepFilter {
	loaded := map[string]bool{}
	for _, target := range plan.TargetsOf(flows) {
		loaded[target.Spec.Name] = true
	}
	return func(sink string, step *core.CarryStep) bool {
		return sink == flows[0].Sink && step.Phase == core.PhaseLoad && loaded[step.Target]
	}
}

func readsSource(step *core.CarryStep) bool {
	return step.Phase == core.PhaseBefore && step.Kind != core.StepSchema || step.Phase == core.PhaseLoad && step.Target == ""
}

// carry runs the remaining steps that pick chooses, in parallel. Each waits for those in its After.
func (r *runner) carry(ctx context.Context, pick stepFilter) error {
	for _, c := range r.carries {
		group, groupCtx := errgroup.WithContext(ctx)
		places, ended := c.dequeue(pick), map[int]chan struct{}{}
		for _, place := range places {
			ended[place] = make(chan struct{})
		}
		for _, place := range places {
			group.Go(func() error {
				for _, earlier := range c.Steps[place].After {
					if ended[earlier] == nil {
						continue
					}
					select {
					case <-ended[earlier]:
					case <-groupCtx.Done():
						return groupCtx.Err()
					}
				}
				if err := r.takeStep(groupCtx, c, place); err != nil {
					return err
				}
				close(ended[place])
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// dequeue removes the steps that pick chooses from those that are yet to begin, and returns them.
func (c *carrying) dequeue(pick stepFilter) (places []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owed = slices.DeleteFunc(c.owed, func(place int) bool {
		picked := pick(c.To, &c.Steps[place])
		if picked {
			places = append(places, place)
		}
		return picked
	})
	return places
}

func (r *runner) takeStep(ctx context.Context, c *carrying, place int) error {
	step := &c.Steps[place]
	return r.takeSteps(ctx, c, step, step.Name, func(ctx context.Context, job core.CarryJob) ([]core.Problem, error) {
		return c.move.Do(ctx, job, place)
	})
}

// takeSteps makes a call that takes one or more steps, and notes its problems.
func (r *runner) takeSteps(ctx context.Context, c *carrying, first *core.CarryStep, name string, do func(context.Context, core.CarryJob) ([]core.Problem, error)) error {
	inSnapshot := readsSource(first) || first.Phase == core.PhaseAfter && r.journal.Header.AsOfStart
	err := c.call(ctx, fmt.Sprintf("carrying the %s %s", first.Kind, name), inSnapshot, func(ctx context.Context, job core.CarryJob) error {
		return r.journal.Step(ctx, "carrying: "+string(first.Kind), name, func() error {
			problems, err := do(ctx, job)
			if err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.problems = append(c.problems, problems...)
			}
			return err
		})
	})
	return c.explain(err, diag.CarryRefused, "carry the schema")
}

// loadBeside runs loadFlows together with the steps that copy other data, such as large objects, so that both read the same
// snapshots.
func (r *runner) loadBeside(ctx context.Context) error {
	r.unread.Store(int64(len(r.plan.Flows)) + 1)
	var beside sync.WaitGroup
	var failed error
	beside.Go(func() {
		defer r.haveRead(1)
		failed = r.carry(ctx, func(_ string, step *core.CarryStep) bool { return step.Phase == core.PhaseLoad && step.Target == "" })
	})
	err := r.loadFlows(ctx)
	if beside.Wait(); err != nil {
		return err
	}
	return failed
}

// completeCarries takes the steps that wait for every flow, and returns what they found wrong with the rows.
func (r *runner) completeCarries(ctx context.Context) (checks []journal.Check, _ error) {
	for _, phase := range []core.CarryPhase{core.PhaseLoad, core.PhaseAfter} {
		if err := r.carry(ctx, inPhase(phase)); err != nil {
			return nil, err
		}
	}
	for _, c := range r.carries {
		checks = append(checks, r.journal.KeyChecks(c.To, c.problems)...)
	}
	return checks, nil
}

// concludeCarries does nothing if the rows have failed verification. Otherwise it runs the steps that waited for that, verifies
// the schemas, and adds the result to verification.
func (r *runner) concludeCarries(ctx context.Context, verification *journal.Verification) error {
	if verification != nil && !verification.Passed() {
		return nil
	}
	if err := r.carry(ctx, inPhase(core.PhaseVerified)); err != nil || verification == nil || verification.Partial {
		return err
	}
	if len(r.carries) == 0 {
		return nil
	}
	return r.journal.Step(ctx, "verifying", "the schema", func() error { return checkSchemas(ctx, r.carries, verification) })
}

// checkCarried is checkSchemas for a process that takes no steps.
func checkCarried(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, run string, verification *journal.Verification) error {
	carries, err := openCarries(pipe, p, run)
	if err != nil {
		return err
	}
	return checkSchemas(ctx, carries, verification)
}

// checkSchemas adds to a verification how each target's schema compares with its source's.
func checkSchemas(ctx context.Context, carries []*carrying, verification *journal.Verification) error {
	const mostShown = 20
	for _, c := range carries {
		if len(c.Detail) == 0 {
			continue
		}
		var problems []core.Problem
		asOfStart := !verification.AsOf.IsZero()
		err := c.call(ctx, "verifying the schema", asOfStart, func(ctx context.Context, job core.CarryJob) (err error) {
			job.AsOfStart = asOfStart
			problems, err = c.move.Check(ctx, job)
			return err
		})
		if err != nil {
			return c.explain(err, diag.VerifyFailed, "verify the schema")
		}
		verification.Exceptions = append(verification.Exceptions, c.surplus()...)
		if len(problems) > mostShown {
			problems = append(problems[:mostShown], core.Problem{Message: fmt.Sprintf("the schemas differ in %d more ways", len(problems)-mostShown)})
		}
		for _, problem := range problems {
			verification.Checks = append(verification.Checks, journal.Check{
				Name: journal.SchemaCheck, Outcome: journal.Broken, Code: diag.SchemaDiffers, Detail: problem.Message, Help: problem.Help,
			})
		}
		if len(problems) == 0 {
			verification.Checks = append(verification.Checks, journal.Check{
				Name: journal.SchemaCheck, Outcome: journal.Passed, Detail: fmt.Sprintf("`%s` has what was carried from `%s`", c.To, c.From),
			})
		}
	}
	return nil
}

// surplus counts the data that only the target had, when it was last compared.
func (c *carrying) surplus() []core.Exception {
	if move, ok := c.move.(core.SurplusCarry); ok {
		return move.Surplus()
	}
	return nil
}

// undoAction is what a sink does to a target. A carried one stays for the schema's own undo, since other objects depend on it.
func (h *heldTarget) undoAction() core.UndoAction {
	if h.decision.Undo == core.UndoDrop && h.want.Target.Spec.Carried && h.seen.Shape.Identity != "" {
		return core.UndoKeep
	}
	return h.decision.Undo
}

// planUndoCarries says what taking the schemas back will do.
func (u *undoing) planUndoCarries(ctx context.Context) (steps []string, err error) {
	if u.carries, err = openCarries(u.pipe, u.journal.Plan, u.journal.Run); err != nil {
		return nil, err
	}
	for _, c := range u.carries {
		var lines []string
		err := c.call(ctx, "planning the undo", false, func(ctx context.Context, job core.CarryJob) (err error) {
			lines, err = c.move.PlanUndo(ctx, job)
			return err
		})
		if err != nil {
			return nil, c.explain(err, diag.UndoRefused, "plan the undo of the schema")
		}
		for _, h := range u.decider.targets {
			justMade := h.record.Run == u.journal.Run && h.record.Prepared == nil && h.seen.Rows == 0
			if len(lines) > 0 && h.flow.Sink == c.To && slices.Contains(c.Targets, h.name()) && h.seen.Shape.Identity != "" && h.decision.Undo != core.UndoDrop && !justMade {
				return nil, diag.List{diag.New(diag.UndoRefused, diag.Position{}, "`%s` is no longer the run's, and would go with the schema that the run carried", h.name()).
					WithHelp("drop or rename it first")}
			}
		}
		for _, line := range lines {
			steps = append(steps, "in "+c.To+", "+line)
		}
	}
	return steps, nil
}

func (u *undoing) undoCarries(ctx context.Context) error {
	for _, c := range u.carries {
		err := c.call(ctx, "undoing the schema", false, func(ctx context.Context, job core.CarryJob) error {
			if err := u.pipe.Confirm(ctx); err != nil {
				return err
			}
			return c.move.Undo(ctx, job)
		})
		if err != nil {
			return c.explain(err, diag.UndoRefused, "undo the schema")
		}
	}
	return nil
}
