package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
)

// own calls do while this process owns the run. If a live process has it, own refuses with the code busy.
func (e *Engine) own(ctx context.Context, j *journal.Journal, busy diag.Code, do func(ctx context.Context, pipe *pipeline.Pipeline) error) error {
	if err := e.unseal(j, true); err != nil {
		return err
	}
	e.apis(j).Attach()
	locks, err := e.WorkDir.Make("locks")
	if err != nil {
		return err
	}
	scratch := filepath.Join(e.WorkDir.ofRun(j.Run), "scratch")
	pipe := e.pipeline(filepath.Join(scratch, rand.Text()))
	ownership, owned, err := takeRun(ctx, pipe, j, locks, busy)
	if err != nil {
		return err
	}
	defer ownership.Release()
	_ = os.RemoveAll(scratch) // what a killed process left
	defer os.Remove(scratch)
	defer pipe.Close()
	// Another process may have worked on the run while this one waited for it.
	if err := pipe.Retry(owned, "reading the run's state", j.TakeUp); err != nil {
		return e.Connections.ExplainStore(err)
	}
	pipe.Owner, pipe.Confirm = ownership.ID, ownership.Confirm
	if j.Plan.Follow {
		pipe.RowListDir = e.WorkDir.rowLists(j.Run)
	}
	if err = do(owned, pipe); ctx.Err() == nil && owned.Err() != nil {
		return context.Cause(owned)
	}
	return err
}

// carryOut takes a run to its end, here or on a fleet, and reports on it. Once this process owns the run it calls begin, which
// stores a new run or marks a stored one as running.
func (e *Engine) carryOut(ctx context.Context, j *journal.Journal, how order, begin func(context.Context) error) error {
	busy := diag.TargetBusy
	if how.Resumed {
		busy = diag.RunLive
	}
	err := e.own(ctx, j, busy, func(ctx context.Context, pipe *pipeline.Pipeline) error {
		if err := pipe.Retry(ctx, "storing the run", begin); err != nil {
			return e.Connections.ExplainStore(err)
		}
		e.Observer.Chose(j.Run)
		if err := e.Observer.Began(); err != nil {
			return err
		}
		if e.Fleet != nil {
			j.Header.Policies = map[string]journal.Policy{}
			for _, flow := range j.Plan.Flows {
				j.Header.Policies[flow.Name] = journal.Policy{OnError: flow.Config.OnError, MaxErrors: flow.Config.MaxErrors}
			}
			return e.record(ctx, pipe, j, journal.Queued, nil)
		}
		defer e.noteLogsKept(ctx, j)
		return e.present(ctx, j, how, e.drive(ctx, pipe, j, how, nil))
	})
	if err != nil || e.Fleet == nil {
		return err
	}
	if err := e.await(ctx, j, how); err != nil || !j.Plan.Follow {
		return err
	}
	// The fleet has done the load, and one process follows.
	e.Fleet.Close()
	e.Fleet, how.Resumed = nil, true
	return e.carryOut(ctx, j, how, func(ctx context.Context) error { return j.SetStatus(ctx, journal.Running) })
}

// order says how a command wants a run to be carried out. A fleet's leader gets it as JSON.
type order struct {
	goal
	Run string `json:"run"`
	// Resumed means that an earlier process has worked on the run.
	Resumed bool `json:"resumed,omitempty"`
	// FailedFirst repeats the failed partitions before the pending ones, not after.
	FailedFirst bool `json:"failed_first,omitempty"`
	// DeadLetters has the rejected records read again.
	DeadLetters       bool `json:"dead_letters,omitempty"`
	NoVerify          bool `json:"no_verify,omitempty"`
	FailOnDeadLetters bool `json:"-"`
	// Key is the run's encryption key. It is sent to a fleet, since the workers share no secret.
	Key seal.Key `json:"key,omitempty"`
	// Was and Ended are the status and end time of a resumed run before this command. A refusal puts them back.
	Was   journal.Status `json:"was,omitempty"`
	Ended time.Time      `json:"ended,omitzero"`
}

// refused reports whether a resume was turned down before anything was written.
func (o order) refused(err error) bool {
	problems, _ := errors.AsType[diag.List](err)
	return o.Resumed && (problems.Has(diag.EndpointChanged) || problems.Has(diag.RunUndone))
}

// drive loads and verifies a run that is ours, and records how it ended. A verification that
// fails is no error here: it is in the journal.
func (e *Engine) drive(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, how order, fleet dispatcher) error {
	r := &runner{order: how, engine: e, fleet: fleet, pipe: pipe, journal: j, plan: j.Plan, unpublished: map[string]int{}}
	pipe.Snapshots = pipeline.NewSnapshots(pipe.Connections, j.Plan.Flows)
	defer pipe.Snapshots.Close()
	err := r.toGoal(ctx)
	if errors.Is(err, errLoaded) || refusedCutover(err) {
		if unrecorded := e.recordStatus(ctx, pipe, j, journal.CaughtUp); unrecorded != nil || errors.Is(err, errLoaded) {
			return unrecorded
		}
		return err
	}
	if err == nil || takenOver(ctx) {
		return err
	}
	if how.refused(err) && pipe.Confirm(ctx) == nil {
		_ = j.Revert(ctx, how.Was, how.Ended) // if this fails, the run merely shows as killed
		return err
	}
	status := journal.Interrupted
	if pipe.Snapshots.Close(); ctx.Err() == nil {
		status = journal.Failed
		r.leaveUnfinished(ctx)
	}
	ctx, cancel := limits.Briefly(ctx)
	defer cancel()
	if status == journal.Failed && pipe.Confirm(ctx) == nil {
		_ = j.SaveFailure(ctx, e.toQuote(err)) // the caller still shows the error
	}
	// If this fails too, the run merely shows as killed. A followed run's verification still holds.
	if j.Plan.Follow {
		_ = e.recordStatus(ctx, pipe, j, status)
	} else {
		_ = e.record(ctx, pipe, j, status, nil)
	}
	return err
}

// toQuote returns the error that ended a run, as `status` shows it later. It leaves out warnings, and places in the config,
// which may have changed by then.
func (e *Engine) toQuote(err error) (failure diag.List) {
	for _, problem := range diag.Explain(err, diag.StepFailed, diag.Position{}, "the run failed") {
		if problem.Position = (diag.Position{}); problem.Severity == diag.Error {
			failure.Add(problem)
		}
	}
	return pipeline.Redacted(failure, e.Redactor)
}

func (r *runner) toGoal(ctx context.Context) error {
	if r.plan.Follow {
		return r.follow(ctx)
	}
	checks, err := r.load(ctx)
	if err != nil {
		return err
	}
	return r.conclude(ctx, checks)
}

// recordStatus stores a run's status, and keeps its verification.
func (e *Engine) recordStatus(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, status journal.Status) error {
	verification, err := readState(ctx, pipe.Retrier, j.Verification)
	if err != nil {
		return err
	}
	return e.record(ctx, pipe, j, status, verification)
}

// takenOver reports whether ctx ended because another process took the run over. This one must then store and report nothing more.
func takenOver(ctx context.Context) bool {
	_, ok := errors.AsType[diag.List](context.Cause(ctx))
	return ok
}

// record stores a run's status and verification, which may be nil.
func (e *Engine) record(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, status journal.Status, verification *journal.Verification) error {
	if verification != nil {
		for i := range verification.Checks {
			check := &verification.Checks[i]
			check.Detail, check.Help = e.Redactor.String(check.Detail), e.Redactor.String(check.Help)
		}
	}
	err := pipe.Retry(ctx, "recording the run's status", func(ctx context.Context) error {
		if err := pipe.Confirm(ctx); err != nil {
			return err
		}
		if err := j.SaveSteps(ctx); err != nil {
			return err
		}
		if err := j.SaveVerification(ctx, verification); err != nil {
			return err
		}
		return j.SetStatus(ctx, status)
	})
	if err != nil {
		return e.Connections.ExplainStore(err)
	}
	return nil
}

// readState reads from the state store, with retries. Its error is a diagnostic.
func readState[T any](ctx context.Context, retrier limits.Retrier, read func(context.Context) (T, error)) (T, error) {
	value, err := limits.Fetch(ctx, retrier, "reading the run's state", read)
	if err != nil {
		return value, retrier.Connections.ExplainStore(err)
	}
	return value, nil
}
