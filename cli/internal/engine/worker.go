package engine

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
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
)

// Serve does the fleet's work until ctx ends.
func (e *Engine) Serve(ctx context.Context) error {
	w := &worker{Engine: e}
	defer w.runs.Close()
	defer w.members.Close()
	e.Log.Info("waiting for runs", "config", e.Config.Name, "hash", e.Config.Hash(), "workers", e.Connections.Workers)
	err := e.Fleet.Serve(ctx, fleet.Worker{Slots: e.Connections.Workers, Lead: w.lead, Load: w.load})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return fleetFailure(err)
}

// bystander is the observer of a run that a worker serves. It keeps that run's id out of the worker's own messages and advice.
type bystander struct{ Observer }

func (bystander) Chose(string) {}

// worker serves a fleet. It loads the config afresh for each run, under that run's params.
type worker struct {
	*Engine
	runs    cache[*servedRun]
	members cache[*pipeline.Member]
}

// servedRun is a run that this worker has found to be of its own config and databases.
type servedRun struct {
	*Engine
	journal *journal.Journal
	pipe    *pipeline.Pipeline
}

func (r *servedRun) Close() {
	r.pipe.Close()
	r.Engine.Close()
}

// errUndone means that the run was undone. The worker drops it, and goes on serving.
var errUndone = errors.New("the run was undone")

func (w *worker) open(ctx context.Context, id string, key seal.Key) (*servedRun, error) {
	e := &Engine{Settings: w.Settings}
	e.Observer = bystander{w.Observer}
	var j *journal.Journal
	err := e.Open(Overrides{})
	if err == nil {
		j, err = e.reopenRun(ctx, id)
	}
	if err == nil && key != nil {
		j.Privacy.Key = key
		err = e.unseal(j, false)
	}
	if err == nil {
		if changes := e.changes(j); len(changes) > 0 {
			err = diag.List{diag.New(diag.WorkerRefused, diag.Position{}, "on this worker %s", strings.Join(changes, " and "))}
		} else if problems := j.Plan.Restore(ctx, e.Config, e.Connections, plan.Options{NoVerify: true}); problems.HasErrors() {
			err = problems
		}
	}
	if err != nil {
		e.Close()
		problems, ok := errors.AsType[diag.List](err)
		if problems.Has(diag.RunUndone) {
			return nil, errUndone
		}
		if ok && ctx.Err() == nil && !problems.Has(diag.Unreachable) && !problems.Has(diag.StateFailed) {
			return nil, &fleet.Refusal{Reason: e.Redactor.String(err.Error())}
		}
		return nil, err
	}
	for _, flow := range e.Config.Flows {
		if policy, given := j.Header.Policies[flow.Name.Value]; given {
			flow.OnError, flow.MaxErrors = policy.OnError, policy.MaxErrors
		}
	}
	e.apis(j).Attach()
	pipe := e.pipeline(filepath.Join(e.WorkDir.ofRun(j.Run), "scratch-"+rand.Text()))
	return &servedRun{e, j, pipe}, nil
}

// lead does what a local run does, but hands the partitions to the fleet.
func (w *worker) lead(ctx context.Context, job fleet.Job) error {
	var how order
	if err := json.Unmarshal(job.Data, &how); err != nil {
		return &fleet.Refusal{Reason: "this worker's ferry doesn't understand the run"}
	}
	r, err := w.open(ctx, how.Run, how.Key)
	if errors.Is(err, errUndone) {
		w.Log.Info("dropping a run that was undone", "run", how.Run)
		return nil
	}
	if err != nil {
		return w.discreetly(err)
	}
	defer r.Close()
	w.Log.Info("leading", "run", how.Run)
	dispatch := func(ctx context.Context, task pipeline.Task, partitions []int) error {
		job, err := r.job(task.Run+"-"+task.Name, task)
		if err == nil {
			err = w.Fleet.Load(ctx, job, partitions, task.AtOnce)
		}
		if err != nil {
			return fleetFailure(err)
		}
		return nil
	}
	return w.discreetly(r.own(ctx, r.journal, waitForOwner, func(ctx context.Context, pipe *pipeline.Pipeline) error {
		if err := r.journal.SetStatus(ctx, journal.Running); err != nil {
			return err
		}
		var failures diag.List
		if err := r.drive(ctx, pipe, r.journal, how, dispatch); err != nil {
			if ctx.Err() != nil {
				return err
			}
			failures = pipeline.Redacted(diag.Explain(err, diag.Bug, diag.Position{}, "the leader failed"), w.Redactor)
		}
		w.Log.Info("done leading", "run", how.Run, "status", string(r.journal.Header.Status))
		return r.journal.SaveOutcome(ctx, failures)
	}))
}

// load makes one try at a partition.
func (w *worker) load(ctx context.Context, job fleet.Job, partition int) error {
	var task pipeline.Task
	if err := json.Unmarshal(job.Data, &task); err != nil {
		return &fleet.Refusal{Reason: "this worker's ferry doesn't understand the run"}
	}
	r, releaseRun, err := w.runs.Get(task.Owner, func() (*servedRun, error) { return w.open(ctx, task.Run, task.Key) })
	if err != nil {
		return w.discreetly(err)
	}
	defer releaseRun()
	w.Log.Debug("loading", "run", task.Run, "flow", task.Flow, "partition", partition)
	return w.discreetly(pipeline.Serve(ctx, r.journal, task, partition, w.Redactor, func() error {
		member, release, err := w.members.Get(fmt.Sprint(task.Owner, task.Flow, task.Snapshots, task.Partitions, task.AtOnce), func() (*pipeline.Member, error) {
			return pipeline.Join(ctx, r.pipe, r.journal, task)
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
		w.Log.Warn("refusing a run, and leaving")
		return err
	}
	if err == nil {
		return nil
	}
	w.Log.Warn("giving work back", "cause", err.Error())
	return errors.New("the worker could not finish; its log says why")
}
