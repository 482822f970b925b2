package sink

import (
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// change is one document's insertion, replacement or deletion.
type change struct {
	id rawbson.Value
	// old is nil if the document is new.
	old []byte
	// written is the fingerprint of the new version, or 0 if there is none.
	written uint64
	// deletes means that ferry deletes the old version, for good or to change its shard key. Otherwise, a document that is gone
	// was deleted by someone else.
	deletes bool
}

// deletionsOf takes documents as they were read from the collection.
func deletionsOf(documents []*document) []change {
	changes := make([]change, len(documents))
	for i, d := range documents {
		changes[i] = change{id: d.id(), old: d.bson, deletes: true}
	}
	return changes
}

// fingerprint hashes a document without its _id, which the server may move to the front or spell in another way.
func fingerprint(document []byte) uint64 {
	const lengthBytes = 4
	if it := rawbson.Walk(document); it.Next() && string(it.Name()) == "_id" {
		return xxh3.Hash(document[lengthBytes+1+len("_id\x00")+len(it.Value().Data):])
	}
	return xxh3.Hash(rawbson.Without(document, "_id")[lengthBytes:])
}

func (w *writer) changesOf(documents []*document) []change {
	changes := make([]change, 0, len(documents))
	for _, d := range documents {
		if d.isUnchanged() {
			continue
		}
		c := change{id: d.id(), written: fingerprint(d.bson), deletes: w.moves(d)}
		if len(d.old) > 0 {
			c.old = d.old[0]
		}
		changes = append(changes, c)
	}
	return changes
}

// restore undoes changes, last first, and returns those whose old version the server refused. It leaves alone a document that is
// no longer as the change wrote it.
func (w *writer) restore(ctx context.Context, changes []change) (refused []change, _ error) {
	documents := make([]*document, len(changes))
	for i, c := range changes {
		if documents[i] = (&document{bson: c.old, record: int32(i), checked: true}); c.old == nil {
			documents[i].bson = rawbson.Wrap("_id", c.id).Data
		}
	}
	if err := w.lookUp(ctx, documents, unlimited); err != nil {
		return nil, err
	}
	var added, replaced []*document
	for i, d := range slices.Backward(documents) {
		landed := len(d.old) == 1 && fingerprint(d.old[0]) == changes[i].written
		if deleted := len(d.old) == 0 && changes[i].deletes; changes[i].old != nil && (landed || deleted) {
			replaced = append(replaced, d)
		} else if landed && valueAt(d.old[0], "_id").Equal(changes[i].id) { // under a collation, "A" finds another record's "a"
			added = append(added, &document{bson: d.old[0]})
		}
	}
	if err := w.removeUnchanged(ctx, added); err != nil {
		return nil, err
	}
	failures, err := w.put(ctx, replaced)
	if err == nil {
		failures, err = w.putUnvalidated(ctx, failures)
	}
	for _, f := range failures {
		if !f.lostRace() {
			refused = append(refused, changes[f.record])
		}
	}
	return refused, err
}

// putUnvalidated tries again, bypassing the validator, to put back the old documents that the validator refused. Without the
// privilege for that, they stay failures.
func (w *writer) putUnvalidated(ctx context.Context, failures []failure) ([]failure, error) {
	const codeInvalid = 121
	rest, invalid := takeOut(failures, func(f failure) bool { return f.cause.Code == codeInvalid })
	for _, d := range invalid {
		if w.moves(d) { // the first try has deleted what was there
			d.old = nil
		}
	}
	unvalidated := *w
	unvalidated.unvalidated = true
	more, err := unvalidated.put(ctx, invalid)
	if server.NotAllowed(err) {
		return failures, nil
	}
	return append(rest, more...), err
}
