package run

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// partitionsPerTask keeps each task's history in the scheduler small, however large the run.
	partitionsPerTask = 1000
	// widestTask is how many partitions of a flow a fleet is offered at once.
	widestTask        = 256
	mostLostSnapshots = 24
)

// Task is what a leader tells its fleet along with some partitions of a flow.
type Task struct {
	Name string `json:"name"`
	Run  string `json:"run"`
	Flow string `json:"flow"`
	// Owner is the leader, in whose name the workers take leases.
	Owner string `json:"owner"`
	// Snapshots has the ID to read in, by connection.
	Snapshots map[string]string `json:"snapshots,omitempty"`
	// AtOnce is the most partitions that are loaded at once. Each gets that share of the throttles.
	AtOnce int `json:"at_once"`
}

// Dispatch has a fleet load partitions, and returns when it has stopped working on them.
type Dispatch func(ctx context.Context, task Task, partitions []int) error

// dispatchPartitions is loadPartitions for the leader of a fleet.
func (r *runner) dispatchPartitions(ctx context.Context, flow *plan.Flow, account *journal.Account) error {
	atOnce, limited := r.fleetWidth(flow)
	if limited {
		// Workers can't share a limit among themselves, so one flow at a time has all of it.
		r.limits.Lock()
		defer r.limits.Unlock()
	}
	for lost := 0; !account.Complete() && !r.stopped(ctx); {
		var partitions []int
		for _, partition := range r.toDo(account) {
			partitions = append(partitions, partition.Index)
		}
		task := Task{Run: r.journal.Run, Flow: flow.Name, Owner: r.Owner, AtOnce: min(atOnce, len(partitions))}
		halted := false
		for some := range slices.Chunk(partitions, partitionsPerTask) {
			var err error
			if halted, err = r.dispatch(ctx, flow, task, some); err != nil {
				return err
			}
			if halted || r.stopped(ctx) {
				break
			}
		}
		read := account.Read
		var err error
		if account, err = r.account(ctx, flow); err != nil {
			return err
		}
		r.loading.Add(account.Read - read)
		if lost++; lost > mostLostSnapshots {
			return core.ErrSnapshotLost
		}
	}
	return nil
}

// dispatch hands one task out under the current snapshots, and reports whether it was cut short.
func (r *runner) dispatch(ctx context.Context, flow *plan.Flow, task Task, partitions []int) (halted bool, err error) {
	task.Name, task.Snapshots = rand.Text()[:10], map[string]string{}
	err = r.pool.Retry(ctx, "taking a snapshot", func(ctx context.Context) (err error) {
		for _, source := range flow.Sources {
			if task.Snapshots[source.Connection], err = r.pool.Snapshots.ID(ctx, source.Connection, source.Entity); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = r.Dispatch(ctx, task, partitions)
	}
	if err != nil {
		return false, err
	}
	var failures diag.List
	err = r.pool.Retry(ctx, "reading the run's state", func(ctx context.Context) (err error) {
		halted, failures, err = r.journal.Halted(ctx, r.Owner, task.Name)
		return err
	})
	if failures != nil {
		return true, failures
	}
	for connection, id := range task.Snapshots {
		if halted && id != "" {
			r.pool.Snapshots.Lost(connection, id)
		}
	}
	return halted, err
}

// fleetWidth is how many of a flow's partitions may be loaded at once, and whether a cap or a throttle bears on it.
func (r *runner) fleetWidth(flow *plan.Flow) (atOnce int, limited bool) {
	atOnce = widestTask
	for name, held := range flow.Holds() {
		c := r.pool.Connections.Get(name)
		if r.pool.Throttled(name) {
			atOnce, limited = min(atOnce, r.pool.Connections.Workers), true
		}
		if c.HoldsState {
			held++ // each worker has its own way to the store
		}
		if c.Cap > 0 {
			atOnce, limited = min(atOnce, max((c.Cap-c.Reserved())/held, 1)), true
		}
	}
	return atOnce, limited
}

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
