package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// smallFlow is the number of records below which a flow spends much of its time on commits to the state store.
const smallFlow = 10_000

// loadFlow takes one flow from partitioning to publishing. If the run is stopping, it returns
// nil with the flow unfinished.
func (r *runner) loadFlow(ctx context.Context, flow *plan.Flow) error {
	if err := r.pipe.Rediscover(ctx, flow); err != nil {
		return err
	}
	for _, connection := range r.plan.ChangedFor(flow) {
		r.pipe.Snapshots.Renew(connection)
	}
	if r.plan.Follow && flow.LoadedByRound() {
		r.haveRead(1)
		return nil
	}
	if flow.Mode == core.ModeSync {
		return r.sync(ctx, flow)
	}
	account := r.accounts[flow.Name]
	if !account.Begun() {
		if err := r.countAlready(ctx, flow); err != nil {
			return err
		}
	}
	if len(account.Partitions) == 0 {
		accounts, err := r.partition(ctx, flow)
		if err != nil {
			return err
		}
		account = accounts[flow.Name]
	}
	err := r.loadRest(ctx, flow, account)
	if err == nil && account.ByPlace() && !r.stopped(ctx) {
		account, err = r.fetchMoved(ctx, flow)
	}
	if err != nil || r.stopped(ctx) {
		return err
	}
	r.haveRead(1)
	if err := r.finishLoaded(ctx, flow, len(account.Partitions)); err != nil {
		return err
	}
	return r.publish(ctx, flow)
}

// loadRest loads the partitions that are not done, here or on the fleet.
func (r *runner) loadRest(ctx context.Context, flow *plan.Flow, account *journal.Account) error {
	account, err := r.restage(ctx, flow, account)
	switch {
	case err != nil || account.Complete() || account.Syncing():
		return err
	case r.fleet != nil:
		return r.dispatchPartitions(ctx, flow, account)
	default:
		return r.loadPartitions(ctx, flow, account)
	}
}

// countAlready counts, before an append to a target with no key, the rows there that already equal one of the flow's. Verification
// needs that count to show that the rows were added.
func (r *runner) countAlready(ctx context.Context, flow *plan.Flow) error {
	counts, err := verify.CountAlready(ctx, r.pipe, r.journal, flow)
	if err != nil || counts == nil {
		return err
	}
	return r.pipe.Retry(ctx, "storing the counts of "+flow.Name, func(ctx context.Context) error { return r.journal.SaveAlready(ctx, flow.Name, counts) })
}

// haveRead lets go of the snapshots, and so of the sources' locks, once every flow has read its sources.
func (r *runner) haveRead(flows int) {
	if r.unread.Add(-int64(flows)) <= 0 && !r.journal.Header.AsOfStart {
		r.pipe.Snapshots.Close()
	}
}

// loadPartitions gives each partition that is not done to a worker.
func (r *runner) loadPartitions(ctx context.Context, flow *plan.Flow, account *journal.Account) error {
	loader, err := pipeline.NewLoader(ctx, r.pipe, r.journal, flow, account, r.loading)
	if err != nil {
		return err
	}
	defer loader.Close()

	var inFlight sync.WaitGroup
	awaiting := make([]diag.List, len(account.Partitions))
	for _, partition := range r.toDo(account) {
		release, err := r.pipe.Reserve(ctx, loader.Needs())
		if err != nil {
			break
		}
		if r.stopped(ctx) {
			release()
			break
		}
		inFlight.Go(func() {
			defer release()
			err := diag.Guard(func() error { return loader.Load(limits.Holding(ctx), partition) })
			if waiting, ok := errors.AsType[limits.NeedsPerson](err); ok {
				awaiting[partition.Index] = waiting.List
			} else if err != nil {
				r.fail(ctx, pipeline.PartitionFailure(flow, partition.Index, err))
			}
		})
	}
	inFlight.Wait()
	if waiting := slices.Concat(awaiting...); len(waiting) > 0 {
		return waiting
	}
	return nil
}

// toDo lists the partitions that are not done, in the order in which to load them.
func (r *runner) toDo(account *journal.Account) []core.PartitionState {
	var pending, failed []core.PartitionState
	for _, partition := range account.Partitions {
		switch partition.Status {
		case core.PartitionDone:
		case core.PartitionFailed:
			failed = append(failed, partition)
		default:
			pending = append(pending, partition)
		}
	}
	if r.FailedFirst {
		return slices.Concat(failed, pending)
	}
	return slices.Concat(pending, failed)
}

// checkDeadLetters applies `max_errors` to the whole flow. Each partition has checked it too, but could not count the dead letters
// that other processes were committing.
func (r *runner) checkDeadLetters(ctx context.Context, flow *plan.Flow) error {
	policy := flow.Config
	if policy.OnError != config.DeadLetter || r.DeadLetters && r.plan.Repairs(flow) { // the repair applies it
		return nil
	}
	account, err := r.account(ctx, flow)
	if err == nil && account.Rejected > policy.MaxErrors {
		return diag.List{diag.New(diag.TooManyRejected, policy.Name.At, "flow `%s` rejected %d records, and `max_errors` is %d", flow.Name, account.Rejected, policy.MaxErrors).
			WithHelp("mend them and use `retry --dead-letters`, or raise `max_errors`")}
	}
	return err
}

func (r *runner) account(ctx context.Context, flow *plan.Flow) (*journal.Account, error) {
	return limits.Fetch(ctx, r.pipe.Retrier, "reading the run's state", func(ctx context.Context) (*journal.Account, error) { return r.journal.Account(ctx, flow) })
}

// finish builds the indexes and constraints that were postponed for a loaded flow.
func (r *runner) finish(ctx context.Context, flow *plan.Flow, partitions int) error {
	if err := r.checkDeadLetters(ctx, flow); err != nil {
		return err
	}
	if err := r.carry(ctx, afterFlows(flow)); err != nil {
		return err
	}
	if err := r.alter(ctx, "indexing", []*plan.Flow{flow}, r.pipe.Connections.Get(flow.Sink).Sink.Finish); err != nil {
		return fmt.Errorf("could not finish its targets: %w", err)
	}
	if isSmall(flow, partitions) {
		return nil // a resume finishes it again
	}
	return r.pipe.Retry(ctx, "recording the end of "+flow.Name, func(ctx context.Context) error {
		return r.journal.MarkFinished(ctx, flow.Name, partitions)
	})
}
