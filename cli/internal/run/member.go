package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

// Member loads, on a worker, the partitions of one flow that a leader hands out.
type Member struct {
	loader     *loader
	partitions []core.PartitionState
}

// Join makes ready for a task, and for any that differs from it only in its name.
func Join(ctx context.Context, pool *work.Pool, j *journal.Journal, task Task, redactor *diag.Redactor) (*Member, error) {
	flow := *j.Plan.Flow(task.Flow) // a copy, since rediscovering changes it
	flow.Sources, pool = slices.Clone(flow.Sources), pool.Share(task.Snapshots, task.AtOnce)
	if err := pool.Rediscover(ctx, &flow); err != nil {
		return nil, err
	}
	account, err := j.Account(ctx, &flow)
	if err != nil {
		return nil, err
	}
	l, err := newLoader(ctx, pool, j, &flow, account, Options{Owner: task.Owner, Redactor: redactor})
	if err != nil {
		return nil, err
	}
	l.inFleet, l.progress = true, pool.Progress.Start("loading "+flow.Name, "records", 0)
	return &Member{l, account.Partitions}, nil
}

// Close frees what the member has staged.
func (m *Member) Close() {
	m.loader.progress.End()
	m.loader.close()
}

// Load makes one try at a partition.
func (m *Member) Load(ctx context.Context, task Task, index int) error {
	l := *m.loader
	l.pool = l.pool.Share(task.Snapshots, task.AtOnce)
	release, err := l.pool.Reserve(ctx, l.needs())
	if err != nil {
		return err
	}
	defer release()
	return l.try(ctx, m.partitions[index], new(bool))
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
	case err == nil || ctx.Err() != nil || work.Transient(err) || errors.Is(err, core.ErrStaleLease):
		return err
	default:
		halt.Failures = Redacted(partitionFailure(j.Plan.Flow(task.Flow), index, err), redactor)
	}
	return j.Halt(ctx, task.Owner, fmt.Sprint(task.Name, "/", index), halt)
}

// Redacted makes diagnostics fit to be stored.
func Redacted(problems diag.List, redactor *diag.Redactor) diag.List {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].Message, problems[i].Help = redactor.String(problems[i].Message), redactor.String(problems[i].Help)
	}
	return problems
}
