package engine

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// partitionsPerTask keeps each task's history in the scheduler small, however large the run.
	partitionsPerTask = 1000
	// widestTask is how many partitions of a flow a fleet is offered at once.
	widestTask = 256
	// mostLostSnapshots is how often a flow's partitions are handed out again under a new snapshot.
	mostLostSnapshots = 24
)

// dispatcher has a fleet load partitions, and returns when it has stopped working on them.
type dispatcher func(ctx context.Context, task pipeline.Task, partitions []int) error

// dispatchPartitions is loadPartitions for the leader of a fleet.
func (r *runner) dispatchPartitions(ctx context.Context, flow *plan.Flow, account *journal.Account) error {
	atOnce, limited := r.fleetWidth(flow)
	if limited {
		// Workers can't share a limit among themselves, so one flow at a time has all of it.
		r.caps.Lock()
		defer r.caps.Unlock()
	}
	for lost := 0; !account.Complete() && !r.stopped(ctx); {
		var partitions []int
		for _, partition := range r.toDo(account) {
			partitions = append(partitions, partition.Index)
		}
		task := pipeline.Task{Run: r.journal.Run, Flow: flow.Name, Owner: r.pipe.Owner, Key: r.journal.Privacy.Key, AtOnce: min(atOnce, len(partitions))}
		task.Partitions = len(account.Partitions)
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
		if lost++; lost > mostLostSnapshots && !account.Complete() {
			return core.ErrSnapshotLost
		}
	}
	return nil
}

// dispatch hands one task out under the current snapshots, and reports whether it was cut short.
func (r *runner) dispatch(ctx context.Context, flow *plan.Flow, task pipeline.Task, partitions []int) (halted bool, err error) {
	task.Name, task.Snapshots = rand.Text()[:10], map[string]string{}
	err = r.pipe.Retry(ctx, "taking a snapshot", func(ctx context.Context) (err error) {
		for _, source := range r.sourcesToLoad(flow) {
			if task.Snapshots[source.Connection], err = r.pipe.Snapshots.ID(ctx, source.Connection, source.Entity); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = r.fleet(ctx, task, partitions)
	}
	if err != nil {
		return false, err
	}
	var failures diag.List
	err = r.pipe.Retry(ctx, "reading the run's state", func(ctx context.Context) (err error) {
		halted, failures, err = r.journal.Halted(ctx, r.pipe.Owner, task.Name)
		return err
	})
	if failures != nil {
		return true, failures
	}
	for connection, id := range task.Snapshots {
		if halted && id != "" {
			r.pipe.Snapshots.Lost(connection, id)
		}
	}
	return halted, err
}

// sourcesToLoad lists every source that a worker reads for a flow. For a tied flow that includes the sources of the whole tie:
// each worker decides the orphans and dedupe winners by itself, so all must read them in the same snapshots.
func (r *runner) sourcesToLoad(flow *plan.Flow) (sources []plan.Source) {
	if len(flow.Policies) == 0 {
		return flow.Sources
	}
	for _, member := range r.plan.Tied(flow.Tie) {
		sources = append(sources, member.Sources...)
	}
	return sources
}

// fleetWidth is how many of a flow's partitions may be loaded at once, and whether a cap or a throttle bears on it.
func (r *runner) fleetWidth(flow *plan.Flow) (atOnce int, limited bool) {
	atOnce = widestTask
	for name, held := range flow.Holds() {
		c := r.pipe.Connections.Get(name)
		if r.pipe.Throttled(name) {
			atOnce, limited = min(atOnce, r.pipe.Connections.Workers), true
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
