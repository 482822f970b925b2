package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// RecoverReceipts marks as done the partitions that the sink committed just before their process died. The sink has a receipt for
// each, which the state store has not heard of.
func (p *Pipeline) RecoverReceipts(ctx context.Context, j *journal.Journal, flow *plan.Flow, account *journal.Account) error {
	if c := p.Connections.Get(flow.Sink); !c.Atomic() || c.CommitsWithState() || flow.Mode == core.ModeSync {
		return nil
	}
	for _, partition := range account.Partitions {
		if partition.Status == core.PartitionDone || len(partition.Attempts) == 0 || partition.Plan.Syncs || partition.Plan.Restages {
			continue
		}
		err := p.Alter(ctx, flow.Sink, "looking for a receipt", func(ctx context.Context, _ int) error { return p.recoverReceipt(ctx, j, flow, partition) })
		if err != nil {
			return fmt.Errorf("partition %d of `%s`: %w", partition.Index, flow.Name, err)
		}
	}
	return nil
}

func (p *Pipeline) recoverReceipt(ctx context.Context, j *journal.Journal, flow *plan.Flow, partition core.PartitionState) error {
	store := p.Connections.Store
	lease, err := store.Acquire(ctx, partition.PartitionID, p.Owner)
	if _, done := errors.AsType[*core.Committed](err); done {
		return nil
	}
	if err != nil {
		return err
	}
	txn, err := p.Connections.Get(flow.Sink).Sink.Begin(ctx, core.Attempt{
		Targets: flow.Targets, Lease: lease, Holder: p.Owner, CheckLease: func(ctx context.Context) error { return store.CheckLease(ctx, lease) },
	})
	if committed, ok := errors.AsType[*core.Committed](err); ok {
		return store.RecordDone(ctx, lease, committed.Summary)
	}
	if err == nil {
		txn.Abort(ctx)
	}
	cause := partition.Attempts[len(partition.Attempts)-1].Cause
	return errors.Join(err, j.Release(ctx, lease, cause, partition.Status == core.PartitionFailed))
}
