package engine

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
)

// job wraps what the engine tells a fleet.
func (e *Engine) job(name string, data any) (fleet.Job, error) {
	encoded, err := json.Marshal(data)
	return fleet.Job{Name: name, Patience: e.Config.Runtime.Lease, Data: encoded}, err
}

// onFleet reports whether a fleet is at work on a run, or about to be.
func (e *Engine) onFleet(ctx context.Context, j *journal.Journal) bool {
	if e.Fleet == nil {
		return false
	}
	leading, err := e.Fleet.Leading(ctx, j.Run)
	return leading && err == nil // if in doubt, taking the run will show
}

// await has the fleet carry a run out, waits for it, and reports as if it had been local.
func (e *Engine) await(ctx context.Context, j *journal.Journal, how order) error {
	how.Key = j.Privacy.Key
	job, err := e.job(j.Run, how)
	if err != nil {
		return err
	}
	stopWatching := e.watch(ctx, j)
	failure := e.Fleet.Lead(ctx, job)
	stopWatching()

	if failure != nil {
		last, cancel := limits.Briefly(ctx)
		defer cancel()
		if j.Header, err = journal.ReadHeader(last, j.Store, j.Run); err != nil {
			return fleetFailure(failure)
		}
		if j.Header.Status == journal.Queued {
			_ = j.SetStatus(last, journal.Interrupted) // no worker ever took it
		}
		return e.present(ctx, j, how, fleetFailure(failure))
	}
	failures, err := readState(ctx, e.retrier(), func(ctx context.Context) (_ diag.List, err error) {
		if j.Header, err = journal.ReadHeader(ctx, j.Store, j.Run); err != nil {
			return nil, err
		}
		return j.Outcome(ctx)
	})
	if err != nil {
		return err
	}
	if failures != nil {
		return e.present(ctx, j, how, failures)
	}
	if j.Plan.Follow {
		return nil
	}
	return e.present(ctx, j, how, nil)
}

func fleetFailure(err error) diag.List {
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok {
		return diag.List{diag.New(diag.WorkerRefused, diag.Position{}, "a worker refused the run: %s", refusal.Reason).
			WithHelp("give every worker the same ferry, config and databases, and each config its own task queue")}
	}
	return diag.Explain(err, diag.PartitionFailed, diag.Position{}, "the fleet failed")
}

// watch shows a run's progress as the store has it, until the function returned is called.
func (e *Engine) watch(ctx context.Context, j *journal.Journal) (stop func()) {
	var estimate, shown int64
	for _, flow := range j.Plan.Flows {
		estimate += flow.MainSource().Entity.Rows
	}
	phase := e.Progress.Start("loading on the workers", "records", estimate)
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer phase.End()
		for wait := time.Second; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			asked := time.Now()
			accounts, _ := j.Accounts(ctx) // progress can wait for a store that is away
			read := int64(0)
			for _, account := range accounts {
				read += account.Read
			}
			phase.Add(max(read-shown, 0))
			// A run of very many partitions is slow to add up, and must not be slowed by it.
			shown, wait = max(read, shown), max(time.Second, 20*time.Since(asked))
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}
