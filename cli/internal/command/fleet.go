package command

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/alecthomas/kong"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

// fleetFlags holds the flags of the binary's scheduler, if it has one.
type fleetFlags struct {
	kong.Plugins
}

// offerFleet gives the scheduler's flags to the commands that take them, and adds `worker`.
func (g *grammar) offerFleet(app App) kong.Option {
	if app.Fleet == nil {
		return kong.OptionFunc(func(*kong.Kong) error { return nil })
	}
	worker := &workerCommand{}
	for _, flags := range []*fleetFlags{&g.Run.fleetFlags, &g.Resume.fleetFlags, &g.Retry.fleetFlags, &worker.fleetFlags} {
		flags.Plugins = kong.Plugins{app.Fleet()}
	}
	return kong.DynamicCommand("worker", "Serve runs that are spread over several machines.", "", worker)
}

// joinFleet connects to the scheduler, if the command line names one.
func (s *session) joinFleet(ctx context.Context, flags fleetFlags) (err error) {
	if len(flags.Plugins) == 0 {
		return nil
	}
	settings := flags.Plugins[0].(fleet.Settings)
	s.redactor.Add(settings.Secrets()...)
	if settings.Args() == nil {
		return nil
	}
	if backend := s.cfg.Runtime.State.Backend; backend.Value == config.FileBackend {
		return diag.List{diag.New(diag.StateNotShared, backend.At, "workers on other machines can't reach a state store that is a file").
			WithHelp("keep the state in a database, such as with `state: {backend: postgres, connection: NAME}` under `runtime:`")}
	}
	s.fleetArgs = settings.Args()
	if s.fleet, err = settings.Connect(ctx, slog.New(s.log)); err != nil {
		return diag.Explain(err, diag.Unreachable, diag.Position{}, "could not connect to the scheduler")
	}
	return nil
}

// job wraps what the engine tells a fleet.
func (s *session) job(name string, data any) (fleet.Job, error) {
	encoded, err := json.Marshal(data)
	return fleet.Job{Name: name, Patience: s.cfg.Runtime.Lease, Data: encoded}, err
}

// onFleet reports whether a fleet is at work on a run, or about to be.
func (s *session) onFleet(ctx context.Context, j *journal.Journal) bool {
	if s.fleet == nil {
		return false
	}
	leading, err := s.fleet.Leading(ctx, j.Run)
	return leading && err == nil // if in doubt, the run's claim decides
}

// follow has the fleet carry a run out, waits for it, and reports as if it had been local.
func (s *session) follow(ctx context.Context, j *journal.Journal, how order) error {
	job, err := s.job(j.Run, how)
	if err != nil {
		return err
	}
	stopWatching := s.watch(ctx, j)
	failure := s.fleet.Lead(ctx, job)
	stopWatching()

	if failure != nil {
		last, cancel := work.Briefly(ctx)
		defer cancel()
		if j.Header, err = journal.ReadHeader(last, j.Store, j.Run); err != nil {
			return fleetFailure(failure)
		}
		if j.Header.Status == journal.Queued {
			_ = j.SetStatus(last, journal.Interrupted) // no worker ever took it
		}
		return s.present(ctx, j, how, fleetFailure(failure))
	}
	failures, err := work.Fetch(ctx, work.Retrier{Log: s.log}, "reading the run's state", func(ctx context.Context) (_ diag.List, err error) {
		if j.Header, err = journal.ReadHeader(ctx, j.Store, j.Run); err != nil {
			return nil, err
		}
		return j.Outcome(ctx)
	})
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	if failures != nil {
		return s.present(ctx, j, how, failures)
	}
	return s.present(ctx, j, how, nil)
}

func fleetFailure(err error) diag.List {
	if refusal, ok := errors.AsType[*fleet.Refusal](err); ok {
		return diag.List{diag.New(diag.WorkerRefused, diag.Position{}, "a worker refused the run: %s", refusal.Reason).
			WithHelp("give every worker the same ferry, config and databases, and each config its own task queue")}
	}
	return diag.Explain(err, diag.PartitionFailed, diag.Position{}, "the fleet failed")
}

// watch shows a run's progress as the store has it, until the function returned is called.
func (s *session) watch(ctx context.Context, j *journal.Journal) (stop func()) {
	var estimate, shown int64
	for _, flow := range j.Plan.Flows {
		estimate += flow.Driver().Entity.Rows
	}
	phase := s.board.Start("loading on the workers", "records", estimate)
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
