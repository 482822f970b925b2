package sink

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// insertAll loads collections that were empty.
func (t *txn) insertAll(ctx context.Context) error {
	if err := t.listInserts(ctx, t.accepted); err != nil {
		return err
	}
	if err := t.eachOutlet(ctx, t.insert); err != nil {
		return err
	}
	return t.withdrawRefused(ctx)
}

func (t *txn) insert(ctx context.Context, o *outlet, documents []*document) error {
	if o.sharded && !o.keyless() {
		return t.insertIntoShards(ctx, o, documents)
	}
	for _, d := range documents {
		d.stored = true
	}
	failures, err := o.send(ctx, inserts, documents)
	if err == nil && len(failures) > 0 {
		err = t.refuseFailed(ctx, o, failures)
	}
	if err != nil || o.keys == nil {
		return err
	}
	return t.reserveKeys(ctx, o, slices.DeleteFunc(documents, func(d *document) bool { return !d.stored }))
}

// insertIntoShards reserves the keys before it inserts, since a shard doesn't notice an _id that another shard has.
func (t *txn) insertIntoShards(ctx context.Context, o *outlet, documents []*document) error {
	if err := t.reserveKeys(ctx, o, documents); err != nil {
		return err
	}
	documents = t.accepted(o)
	for _, d := range documents {
		d.stored = true
	}
	failures, err := o.send(ctx, inserts, documents)
	if err != nil || len(failures) == 0 {
		return err
	}
	return t.refuseFailed(ctx, o, failures)
}

// refuseFailed refuses the records whose inserts failed, except those whose document an earlier attempt has written already.
func (t *txn) refuseFailed(ctx context.Context, o *outlet, failures []failure) error {
	// If a newer attempt has come, the duplicates are its documents, and they must be left alone.
	if err := t.checkLease(ctx); err != nil {
		return err
	}
	var duplicates []*document
	for _, f := range failures {
		if f.stored = false; f.isDuplicate() && !t.first {
			duplicates = append(duplicates, f.document)
		}
	}
	if err := t.findRepeats(ctx, o, duplicates); err != nil {
		return err
	}
	t.refuseAll(o, slices.DeleteFunc(failures, func(f failure) bool { return f.stored }))
	return nil
}

// findRepeats marks as stored the documents that the collection has already, byte for byte. That happens when an earlier
// attempt's insert arrived late, or came from a release that kept no list of inserts. It checks every duplicate, whichever index
// the server named, since a repeat clashes on all unique indexes.
func (t *txn) findRepeats(ctx context.Context, o *outlet, duplicates []*document) error {
	byID := make(map[string][]*document, len(duplicates))
	for _, d := range duplicates {
		id := string(d.id().AppendNative(nil))
		byID[id] = append(byID[id], d)
	}
	var name []byte
	return t.FindKeys(ctx, o.collection, idPath, idsOf(duplicates), nil, server.Pace{}, func(stored []byte) error {
		name = rawbson.Doc(stored).Field("_id").AppendNative(name[:0])
		for _, d := range byID[string(name)] {
			if bytes.Equal(d.bson, stored) {
				d.stored, d.ambiguous = true, !o.unique()
			}
		}
		return nil
	})
}

// withdrawRefused removes what refused records have in the collections, children first.
func (t *txn) withdrawRefused(ctx context.Context) error {
	if len(t.refused) == 0 {
		return nil
	}
	for _, o := range slices.Backward(t.outlets) {
		written := slices.DeleteFunc(t.documentsOf(o, true), func(d *document) bool {
			// If the record was refused for a duplicate key in a child, an ambiguous document belongs to the other record with that key.
			return !d.stored || d.ambiguous && errors.Is(t.refused[d.record], errKeyClash)
		})
		if err := t.deleteIDs(ctx, o, idsOf(written), nil); err != nil {
			return err
		}
	}
	return nil
}
