package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
	"github.com/ferry-migrate/ferry/core"
)

// Member loads, on a worker, the partitions of one flow that a leader hands out.
type Member struct {
	loader     *Loader
	partitions []core.PartitionState
}

// Join makes ready for a task, and for any that differs from it only in its name.
func Join(ctx context.Context, pipe *Pipeline, j *journal.Journal, task Task) (*Member, error) {
	flow := *j.Plan.Flow(task.Flow) // a copy, since rediscovering changes it
	flow.Sources, pipe = slices.Clone(flow.Sources), pipe.Share(task)
	if err := pipe.Rediscover(ctx, &flow); err != nil {
		return nil, err
	}
	account, err := j.Account(ctx, &flow)
	if err != nil {
		return nil, err
	}
	phase := pipe.Progress.Start("loading "+flow.Name, "records", 0)
	l, err := NewLoader(ctx, pipe, j, &flow, account, phase)
	if err != nil {
		phase.End()
		return nil, err
	}
	l.inFleet = true
	return &Member{l, account.Partitions}, nil
}

// Close frees what the member has staged.
func (m *Member) Close() {
	m.loader.progress.End()
	m.loader.Close()
}

// Load makes one try at a partition.
func (m *Member) Load(ctx context.Context, task Task, index int) error {
	l := *m.loader
	l.pipe = l.pipe.Share(task)
	release, err := l.pipe.Reserve(ctx, l.Needs())
	if err != nil {
		return err
	}
	defer release()
	return l.pipe.Once(ctx, func(ctx context.Context) error { return l.try(ctx, m.partitions[index], new(bool)) })
}

// Serve does a worker's part in a task, unless the fleet has been told to halt. It leaves a lasting
// failure for the leader to find, and returns only the errors that are worth another try.
func Serve(ctx context.Context, j *journal.Journal, task Task, index int, redactor *diag.Redactor, load func() error) error {
	if halted, _, err := j.Halted(ctx, task.Owner, task.Name); halted || err != nil {
		return err
	}
	err := diag.Guard(load)
	halt := journal.Halt{Task: task.Name}
	switch {
	case errors.Is(err, core.ErrSnapshotLost), errors.Is(err, errDismissed):
	case err == nil || ctx.Err() != nil || limits.Transient(err) || errors.Is(err, core.ErrStaleLease):
		return err
	default:
		halt.Failures = Redacted(PartitionFailure(j.Plan.Flow(task.Flow), index, err), redactor)
	}
	return j.Halt(ctx, task.Owner, fmt.Sprint(task.Name, "/", index), halt)
}

// Redacted makes diagnostics fit to be stored.
func Redacted(problems diag.List, redactor *diag.Redactor) diag.List {
	return problems.Rewritten(redactor.Message)
}

// Task is what a leader tells its fleet along with some partitions of a flow.
type Task struct {
	Name string `json:"name"`
	Run  string `json:"run"`
	Flow string `json:"flow"`
	// Owner is the leader, in whose name the workers take leases.
	Owner string `json:"owner"`
	// Snapshots has the ID to read in, by connection.
	Snapshots map[string]string `json:"snapshots,omitempty"`
	// Key is the run's [journal.Privacy] key.
	Key seal.Key `json:"key,omitempty"`
	// Partitions counts the flow's, which grow if its load begins again.
	Partitions int `json:"partitions,omitempty"`
	// AtOnce is the most partitions that are loaded at once. Each gets that share of the throttles.
	AtOnce int `json:"at_once"`
}

// PartitionFailure shows the error of a partition at its flow.
func PartitionFailure(flow *plan.Flow, index int, err error) diag.List {
	return diag.Explain(err, diag.PartitionFailed, flow.Config.Name.At, "flow `%s`, partition %d", flow.Name, index)
}
