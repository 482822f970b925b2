package sink

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// A target with no key gets ObjectIds made of the partition, the lease's epoch and a count. A
// repeat can't match its rows to the earlier ones, which may come in another order, so it removes
// those. It removes only lower epochs, so an attempt that wakes late can't harm a newer one.

// generatedID is the id of an attempt's nth document.
func generatedID(partition int, epoch int64, n uint64) (id bson.ObjectID) {
	const countBits = 40
	binary.BigEndian.PutUint32(id[:], uint32(partition))
	binary.BigEndian.PutUint64(id[4:], uint64(epoch)<<countBits|n)
	return id
}

func (l layout) keyless() bool { return len(l.key) == 0 }

func (t *txn) hasKeyless() bool { return slices.ContainsFunc(t.outlets, (*outlet).keyless) }

// removeBefore removes what the partition's attempts of lower epochs wrote to targets with no key.
func (t *txn) removeBefore(ctx context.Context, epoch int64) error {
	ids := server.Command("$gte", generatedID(t.lease.Index, 0, 0), "$lt", generatedID(t.lease.Index, epoch, 0))
	for _, o := range t.outlets {
		if o.keyless() {
			if err := t.deleteAll(ctx, o.collection, server.Command("_id", ids)); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeEarlier is called when an attempt begins, and again when it commits, for the writes of an
// earlier one that were still on their way.
func (t *txn) removeEarlier(ctx context.Context) error {
	if t.first {
		return nil
	}
	return t.removeBefore(ctx, t.lease.Epoch)
}

// leaveIfStale takes back a write that came after a newer attempt had cleared the way.
func (t *txn) leaveIfStale(ctx context.Context) error {
	err := t.checkLease(ctx)
	if errors.Is(err, registry.ErrStaleLease) {
		return errors.Join(err, t.removeBefore(ctx, t.lease.Epoch+1))
	}
	return err
}
