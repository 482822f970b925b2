package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/core"
)

// runner is one process's work on a run.
// Every step of it can be repeated, so resuming is running again.
type runner struct {
	order
	engine  *Engine
	decider *decider
	carries []*carrying
	// fleet, if set, has other processes load the partitions.
	fleet   dispatcher
	pipe    *pipeline.Pipeline
	journal *journal.Journal
	plan    *plan.Plan
	loading *progress.Phase

	// accounts and finished are how the run stood when this process began.
	accounts map[string]*journal.Account
	finished map[string]int

	prepared bool
	// stopping is set by the first failure. Nothing new starts, and what is in flight finishes.
	stopping atomic.Bool
	// unread counts the flows that have yet to read their sources.
	unread atomic.Int64
	// caps lets only one flow at a time load on a fleet, where a connection cap or a throttle applies.
	caps sync.Mutex

	// sharing guards filled. That counts the partitions of each flow which shares a target, once the flow is loaded.
	sharing sync.Mutex
	filled  map[*plan.Flow]int

	mu          sync.Mutex
	failures    diag.List
	unpublished map[string]int // the flows of each group that are not finished yet
	loaded      []*plan.Flow   // the tied flows that are finished
	putOff      []*plan.Flow   // the small flows that are loaded, and wait to be finished together

	// awaited has the flows that another waits for.
	awaited map[string]bool
}

// load brings a run from wherever it stands to the end. It returns the checks that the sinks made
// on the way, such as of foreign keys. The error is a [diag.List], unless ctx ended.
func (r *runner) load(ctx context.Context) ([]journal.Check, error) {
	if err := r.takeAndPrepare(ctx); err != nil {
		return nil, err
	}
	if err := r.addRetries(ctx); err != nil {
		return nil, r.pipe.Connections.ExplainStore(err)
	}
	if err := r.partitionSmall(ctx); err != nil {
		return nil, r.pipe.Connections.ExplainStore(err)
	}
	if err := r.loadBeside(ctx); err != nil {
		return nil, err
	}
	carried, err := r.completeCarries(ctx)
	if err != nil {
		return nil, err
	}
	checks, err := r.complete(ctx)
	return append(carried, checks...), err
}

func (r *runner) takeAndPrepare(ctx context.Context) error {
	if err := r.recall(ctx); err != nil {
		return r.pipe.Connections.ExplainStore(err)
	}
	if err := r.checkRetry(); err != nil {
		return err
	}
	if err := r.take(ctx); err != nil {
		return err
	}
	if err := r.takeCarries(ctx); err != nil {
		return err
	}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	r.prepared = true
	return nil
}

// recall reads what earlier processes did.
func (r *runner) recall(ctx context.Context) error {
	return r.pipe.Retry(ctx, "reading the run's state", func(ctx context.Context) (err error) {
		if r.accounts, err = r.journal.Accounts(ctx); err == nil {
			r.finished, err = r.journal.Finished(ctx)
		}
		return err
	})
}

// addRetries stores the partitions that read the dead letters again. It comes after prepare, so that a refusal leaves the run as
// it was.
func (r *runner) addRetries(ctx context.Context) error {
	if !r.DeadLetters {
		return nil
	}
	if err := r.pipe.Retry(ctx, "storing the retries", r.journal.RetryDeadLetters); err != nil {
		return err
	}
	return r.recall(ctx)
}

// loadFlows starts each flow once those that it waits for are finished, a few at a time.
func (r *runner) loadFlows(ctx context.Context) error {
	if len(r.plan.IDMaps) > 0 {
		r.engine.Observer.HoldsMore()
	}
	if !r.begun() {
		if err := r.pipe.Number(ctx, r.plan, r.journal.Run); err != nil {
			return diag.Explain(err, diag.StepFailed, diag.Position{}, "could not number the keys of `id_for`")
		}
	}
	var estimate int64
	r.awaited = map[string]bool{}
	for _, flow := range r.plan.Flows {
		for _, name := range flow.After {
			r.awaited[name] = true
		}
		estimate += max(flow.MainSource().Entity.Rows-r.accounts[flow.Name].Read, 0)
		r.unpublished[flow.Group]++
	}
	r.loading = r.pipe.Progress.Start("loading", "records", estimate)
	defer r.loading.End()

	waiting, done, ended, running := slices.Clone(r.plan.Flows), map[string]bool{}, make(chan string), 0
	ready := func(flow *plan.Flow) bool {
		return !slices.ContainsFunc(flow.After, func(name string) bool { return !done[name] })
	}
	for {
		next := slices.IndexFunc(waiting, ready)
		switch {
		case next >= 0 && running < r.pipe.Connections.Workers && !r.stopped(ctx):
			flow := waiting[next]
			waiting, running = slices.Delete(waiting, next, next+1), running+1
			go func() {
				if err := diag.Guard(func() error { return r.loadAndRepair(ctx, flow) }); err != nil {
					r.fail(ctx, flowFailure(flow, err))
				}
				ended <- flow.Name
			}()
		case running > 0:
			done[<-ended] = true
			running--
		case ctx.Err() != nil:
			return ctx.Err()
		case r.failures != nil:
			return r.failures
		default:
			return r.finishPutOff(ctx)
		}
	}
}

func (r *runner) stopped(ctx context.Context) bool { return r.stopping.Load() || ctx.Err() != nil }

// fail stops the run.
func (r *runner) fail(ctx context.Context, failures diag.List) {
	r.stopping.Store(true)
	if ctx.Err() != nil {
		return // the error is only the interruption's echo
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures.Add(failures...)
}

// prepare has each sink create or check its targets.
func (r *runner) prepare(ctx context.Context) error {
	refused := diag.TargetRefused
	if r.Resumed {
		refused = diag.EndpointChanged
	}
	for _, c := range r.pipe.Connections.All {
		flows, committed := r.plan.Into(c.Name), map[string]int64{}
		for _, flow := range flows {
			for i, target := range flow.Targets {
				if !r.journal.Following.Phase.HasRounds() {
					committed[target.Spec.Name] += r.accounts[flow.Name].Targets[i].Rows
				}
			}
		}
		err := r.alter(ctx, "preparing", flows, func(ctx context.Context, load core.Load) error { return c.Sink.Prepare(ctx, load, committed) })
		if _, ok := errors.AsType[core.Refusal](err); ok {
			return plan.ExplainSink(c, flows, refused, err)
		}
		if err != nil {
			return diag.Explain(err, diag.StepFailed, c.At, "could not prepare the targets in `%s`", c.Name)
		}
	}
	return nil
}

// complete has each sink do what had to wait for every flow.
func (r *runner) complete(ctx context.Context) (checks []journal.Check, _ error) {
	// A target that was created may generate keys too.
	if _, err := r.advanceSequences(ctx); err != nil {
		return nil, diag.Explain(err, diag.StepFailed, diag.Position{}, "could not complete the targets")
	}
	for _, c := range r.pipe.Connections.All {
		completer, ok := c.Sink.(core.Completer)
		if !ok {
			continue
		}
		var problems []core.Problem
		sequences, err := r.sequences(ctx, c.Name)
		if err != nil {
			return nil, err
		}
		err = r.alter(ctx, "completing", r.plan.Into(c.Name), func(ctx context.Context, load core.Load) (err error) {
			load.Sequences = sequences
			if load.Reserved, err = r.reserved(ctx, c.Name); err == nil {
				problems, err = completer.Complete(ctx, load)
			}
			return err
		})
		if err != nil {
			return nil, diag.Explain(err, diag.StepFailed, c.At, "could not complete the targets in `%s`", c.Name)
		}
		checks = append(checks, r.journal.KeyChecks(c.Name, problems)...)
	}
	return checks, nil
}

// alter makes one call to a sink, such as Prepare or Finish, for all the targets of some flows. It retries the call, and notes it
// as a step of the run.
func (r *runner) alter(ctx context.Context, doing string, flows []*plan.Flow, call func(context.Context, core.Load) error) error {
	if len(flows) == 0 {
		return nil
	}
	load := core.Load{Run: r.journal.Run, Holder: r.pipe.Owner, Targets: plan.TargetsOf(flows)}
	subject := flows[0].Sink
	if len(flows) == 1 {
		subject = flows[0].Name
	}
	what := doing + " " + subject
	defer r.pipe.Progress.Start(what, "", 0).End()
	err := r.journal.Step(ctx, doing, subject, func() error {
		return r.pipe.Alter(ctx, flows[0].Sink, what, func(ctx context.Context, connections int) error {
			load.Connections = connections
			return call(ctx, load)
		})
	})
	return pipeline.ExplainTakeover(r.journal.Run, err)
}
