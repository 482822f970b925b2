package sink

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// Where the source doesn't prove a key unique, the second record that gives it must be rejected. A duplicate-key error shows that
// only in a partition's first attempt to insert into an unsharded collection. In an upsert, a repeat or a sharded collection,
// each key is therefore also inserted into a `_ferry_keys_…` collection of the run. That has the target's collation, and notes
// which attempt gave each key.

func (t *txn) openKeys(ctx context.Context) error {
	for _, o := range t.outlets {
		if o.unique() || t.first && !t.upserts() && !o.sharded {
			continue
		}
		var options bson.D
		if collation := o.collection.Option("collation"); collation.Type != rawbson.Absent {
			options = server.Command("collation", collation)
		}
		collection, err := t.createPlain(ctx, ownName(keysPrefix, o.plan.Spec.Name, t.lease.Run), options)
		if err != nil {
			return err
		}
		o.keys = &writer{Sink: t.Sink, collection: collection, permit: o.permit}
	}
	return nil
}

// keyInserts lists documents by their key alone.
func (t *txn) keyInserts() bulk {
	return bulk{inserts.command, inserts.list, func(dst []byte, d *document) []byte {
		dst, start := rawbson.Begin(dst)
		dst = rawbson.AppendField(dst, "_id", d.id())
		dst = rawbson.AppendInt32(rawbson.AppendName(dst, rawbson.Int32, "partition"), int64(t.lease.Index))
		dst = rawbson.AppendInt64(rawbson.AppendName(dst, rawbson.Int64, "epoch"), t.lease.Epoch)
		return rawbson.End(dst, start)
	}}
}

func (t *txn) earlierKeys() bson.D {
	return server.Command("partition", t.lease.Index, "epoch", server.Command("$lt", t.lease.Epoch))
}

// reserveKeys refuses the records whose key another record of the run has given.
func (t *txn) reserveKeys(ctx context.Context, o *outlet, documents []*document) error {
	if o.keys == nil {
		return nil
	}
	if !t.first {
		if err := o.keys.removeIDs(ctx, idsOf(documents), t.earlierKeys()); err != nil {
			return err
		}
	}
	for _, d := range documents {
		d.reserved = true
	}
	failures, err := o.keys.send(ctx, t.keyInserts(), documents)
	for _, f := range failures {
		f.reserved, f.stored = false, false // what the collection has under this key is the other record's
	}
	t.refuseAll(o, failures)
	return err
}

// releaseRefusedKeys frees the keys of the records that were refused, for their retry or for another record.
func (t *txn) releaseRefusedKeys(ctx context.Context) error {
	for _, o := range t.outlets {
		if o.keys == nil {
			continue
		}
		reserved := slices.DeleteFunc(t.documentsOf(o, true), func(d *document) bool { return !d.reserved })
		if err := o.keys.removeIDs(ctx, idsOf(reserved), server.Command("partition", t.lease.Index, "epoch", t.lease.Epoch)); err != nil {
			return err
		}
	}
	return nil
}

// releaseEarlierKeys frees the keys that earlier attempts gave and this one did not.
func (t *txn) releaseEarlierKeys(ctx context.Context) error {
	for _, o := range t.outlets {
		if o.keys != nil && !t.first {
			if err := o.keys.remove(ctx, t.earlierKeys()); err != nil {
				return err
			}
		}
	}
	return nil
}
