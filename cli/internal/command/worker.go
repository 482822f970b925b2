package command

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/run"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

type workerCommand struct {
	fleetFlags
}

func (*workerCommand) Help() string {
	return "Example:\n\n  ferry worker --temporal localhost:7233"
}

func (c *workerCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(nil); err != nil {
		return err
	}
	if err := s.joinFleet(ctx, c.fleetFlags); err != nil {
		return err
	}
	if s.fleet == nil {
		s.next = s.app.Name + " worker --help"
		return diag.List{diag.New(diag.Usage, diag.Position{}, "say where the scheduler is")}
	}
	s.next = s.command(append([]string{"worker"}, s.fleetArgs...)...)
	w := &worker{session: s}
	defer w.runs.Close()
	defer w.members.Close()
	s.log.Info("waiting for runs", "config", s.cfg.Name, "hash", s.cfg.Hash(), "workers", s.connections.Workers)
	err := s.fleet.Serve(ctx, fleet.Worker{Slots: s.connections.Workers, Lead: w.lead, Load: w.load})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return fleetFailure(err)
}

// worker serves a fleet. It loads the config afresh for each run, under that run's params.
type worker struct {
	*session
	runs    work.Cache[*servedRun]
	members work.Cache[*run.Member]
}

// servedRun is a run that this worker has found to be of its own config and databases.
type servedRun struct {
	*session
	journal       *journal.Journal
	pool          *work.Pool
	removeScratch func()
}

func (r *servedRun) Close() {
	r.removeScratch()
	r.disconnect()
}

// errUndone is no fault of the worker's.
var errUndone = errors.New("the run was undone")

func (w *worker) open(ctx context.Context, id string) (*servedRun, error) {
	s := &session{console: w.console, app: w.app, flags: w.flags, board: w.board, lookupEnv: w.lookupEnv}
	j, err := s.reopenRun(ctx, id)
	if err == nil {
		if changes := s.changes(j); len(changes) > 0 {
			err = diag.List{diag.New(diag.WorkerRefused, diag.Position{}, "on this worker %s", strings.Join(changes, " and "))}
		} else if problems := j.Plan.Restore(ctx, s.cfg, s.connections, plan.Options{NoVerify: true}); problems.HasErrors() {
			err = problems
		}
	}
	if err != nil {
		s.disconnect()
		problems, ok := errors.AsType[diag.List](err)
		if problems.Has(diag.RunUndone) {
			return nil, errUndone
		}
		if ok && ctx.Err() == nil && (s.exitCode(problems) != exitCannotConnect || problems.Has(diag.Denied)) {
			return nil, &fleet.Refusal{Reason: s.redactor.String(err.Error())}
		}
		return nil, err
	}
	for _, flow := range s.cfg.Flows {
		if policy, given := j.Header.Policies[flow.Name.Value]; given {
			flow.OnError, flow.MaxErrors = policy.OnError, policy.MaxErrors
		}
	}
	s.attachHosts(j)
	pool, removeScratch := s.pool(filepath.Join(s.runDir(j.Run), "scratch-"+rand.Text()))
	return &servedRun{s, j, pool, removeScratch}, nil
}

// lead does what a local run does, but hands the partitions to the fleet.
func (w *worker) lead(ctx context.Context, job fleet.Job) error {
	var how order
	if err := json.Unmarshal(job.Data, &how); err != nil {
		return &fleet.Refusal{Reason: "this worker's ferry doesn't understand the run"}
	}
	r, err := w.open(ctx, how.Run)
	if errors.Is(err, errUndone) {
		w.log.Info("dropping a run that was undone", "run", how.Run)
		return nil
	}
	if err != nil {
		return w.discreetly(err)
	}
	defer r.Close()
	w.log.Info("leading", "run", how.Run)
	dispatch := func(ctx context.Context, task run.Task, partitions []int) error {
		job, err := r.job(task.Run+"-"+task.Name, task)
		if err == nil {
			err = w.fleet.Load(ctx, job, partitions, task.AtOnce)
		}
		if err != nil {
			return fleetFailure(err)
		}
		return nil
	}
	return w.discreetly(r.own(ctx, r.journal, run.Wait, func(ctx context.Context, pool *work.Pool, owner string) error {
		if err := r.journal.SetStatus(ctx, journal.Running); err != nil {
			return err
		}
		var failures diag.List
		if err := r.drive(ctx, pool, r.journal, how, run.Options{Owner: owner, Dispatch: dispatch}); err != nil {
			if ctx.Err() != nil {
				return err
			}
			failures = run.Redacted(diag.Explain(err, diag.Bug, diag.Position{}, "the leader failed"), w.redactor)
		}
		w.log.Info("done leading", "run", how.Run, "status", string(r.journal.Header.Status))
		return r.journal.SaveOutcome(ctx, failures)
	}))
}

// load makes one try at a partition.
func (w *worker) load(ctx context.Context, job fleet.Job, partition int) error {
	var task run.Task
	if err := json.Unmarshal(job.Data, &task); err != nil {
		return &fleet.Refusal{Reason: "this worker's ferry doesn't understand the run"}
	}
	r, releaseRun, err := w.runs.Get(task.Owner, func() (*servedRun, error) { return w.open(ctx, task.Run) })
	if err != nil {
		return w.discreetly(err)
	}
	defer releaseRun()
	w.log.Debug("loading", "run", task.Run, "flow", task.Flow, "partition", partition)
	return w.discreetly(run.Serve(ctx, r.journal, task, partition, w.redactor, func() error {
		member, release, err := w.members.Get(fmt.Sprint(task.Owner, task.Flow, task.Snapshots, task.AtOnce), func() (*run.Member, error) {
			return run.Join(ctx, r.pool, r.journal, task, w.redactor)
		})
		if err != nil {
			return err
		}
		defer release()
		return member.Load(ctx, task, partition)
	}))
}

// discreetly logs an error here and gives the scheduler one that says nothing, since a server's
// message may quote a row.
func (w *worker) discreetly(err error) error {
	if _, refused := errors.AsType[*fleet.Refusal](err); refused {
		w.log.Warn("refusing a run, and leaving")
		return err
	}
	if err == nil {
		return nil
	}
	w.log.Warn("giving work back", "cause", err.Error())
	return errors.New("the worker could not finish; its log says why")
}
