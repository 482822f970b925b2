package sink

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// A target with no key gets ObjectIds made of the partition's index, the lease's epoch and a counter. A repeat can't match its
// rows to those of earlier attempts, since the source may give them in another order, so it deletes those by their range of ids.
// It deletes only lower epochs, so an attempt that wakes late can't harm a newer one.

// grace is how long a stopped attempt waits for a write that is on its way, and then for taking it back.
const grace = 3 * time.Second

// generatedID is the id of an attempt's nth document.
func generatedID(partition int, epoch int64, n uint64) (id bson.ObjectID) {
	const countBits = 40
	binary.BigEndian.PutUint32(id[:], uint32(partition))
	binary.BigEndian.PutUint64(id[4:], uint64(epoch)<<countBits|n)
	return id
}

func (l layout) keyless() bool { return len(l.key) == 0 }

func (t *txn) hasKeyless() bool { return slices.ContainsFunc(t.outlets, (*outlet).keyless) }

// removeBefore removes what a partition's attempts of lower epochs wrote to a collection with no key.
func (w *writer) removeBefore(ctx context.Context, partition int, epoch int64) error {
	if w.isSeries() {
		return nil
	}
	ids := server.Command("$gte", generatedID(partition, 0, 0), "$lt", generatedID(partition, epoch, 0))
	return w.remove(ctx, server.Command("_id", ids))
}

// removeEarlier is called when an attempt begins, and again when it commits, for the writes of an
// earlier one that were still on their way.
func (t *txn) removeEarlier(ctx context.Context) error {
	for _, o := range t.outlets {
		if o.keyless() && !t.first {
			if err := o.removeBefore(ctx, t.lease.Index, t.lease.Epoch); err != nil {
				return err
			}
		}
	}
	return nil
}

// withGrace returns a context that ends a little after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}

// Abort deletes what the attempt wrote to targets with no key, since a newer attempt may have done its own deletion before those
// writes arrived. If Abort fails, the next attempt or Complete deletes them.
func (t *txn) Abort(ctx context.Context) {
	var plans []registry.TargetPlan
	for _, o := range t.outlets {
		if o.keyless() && o.count > 0 && !t.committed {
			plans = append(plans, *o.plan)
		}
	}
	if len(plans) == 0 {
		return
	}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	_ = t.forEach(ctx, registry.Load{Targets: plans}, func(ctx context.Context, target *target) error {
		if target.Record.Run != t.lease.Run { // another run's documents would have the same ids
			return nil
		}
		// These documents are this attempt's own, so it takes them back for whichever process holds the run now.
		target.holder = target.Record.Holder
		collection, err := target.loaded()
		if err != nil {
			return err
		}
		return t.newWriter(target, collection).removeBefore(ctx, t.lease.Index, t.lease.Epoch+1)
	})
}

// removeSuperseded deletes what any but the last attempt at each partition wrote. It runs when every partition is done, so the
// attempt with the highest epoch is the one that committed.
func (s Sink) removeSuperseded(ctx context.Context, t *target, collection server.Collection) error {
	w := s.newWriter(t, collection)
	repeats, err := s.repeats(ctx, t.Record.Run, t.plan.Spec.Flow)
	for i := 0; err == nil && i < len(repeats); i++ {
		err = w.removeBefore(ctx, repeats[i].ID.Partition, repeats[i].Epoch)
	}
	return err
}
