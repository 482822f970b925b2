package sink

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// piece is a document of `_ferry_inserted` or `_ferry_originals`. A batch's changes are encoded together and then cut into
// pieces, since one old document alone may be of the largest size.
type piece struct {
	ID struct {
		Target    string
		Run, Flow string
		Partition int64
		Epoch     int64
		// Unrestored is set in the note of a change that could not be taken back. It is the document's _id, in native form.
		Unrestored []byte
		// Batch counts the attempt's lists, where it keeps several.
		Batch  int `bson:",omitempty"`
		Number int
	} `bson:"_id"`
	Format int
	UUID   []byte // of the collection
	Pieces int
	Data   []byte
	// Done means that the batch has left no record half written.
	Done bool `bson:",omitempty"`
	// Mender is set in a note once a partition has loaded the note's record. It names that partition.
	Mender string `bson:",omitempty"`
	// Parent is set in the note of a deleted child. It has the parent's key, under the names "0", "1" and so on.
	Parent bson.Raw `bson:",omitempty"`
}

// encodeChanges gives a flat BSON document, which is small since a load lists every document that it inserts. Each change
// is a field "" with the _id, a field "w" with the fingerprint and, if there was an old version, a field "o" with that.
// A field "m" means that the old version is deleted.
func encodeChanges(changes []change) []byte {
	const usualBytes = 25 // with an ObjectId
	data, start := rawbson.Begin(make([]byte, 0, usualBytes*(len(changes)+1)))
	for _, c := range changes {
		data = rawbson.AppendField(data, "", c.id)
		data = rawbson.AppendInt64(rawbson.AppendName(data, rawbson.Int64, "w"), int64(c.written))
		if c.old != nil {
			data = rawbson.AppendField(data, "o", rawbson.Doc(c.old))
		}
		if c.deletes {
			data = rawbson.AppendName(data, rawbson.Null, "m")
		}
	}
	return rawbson.End(data, start)
}

func decodeChanges(data []byte) (changes []change) {
	for it := rawbson.Walk(data); it.Next(); {
		switch name := string(it.Name()); {
		case name == "":
			changes = append(changes, change{id: it.Value()})
		case name == "w" && changes != nil:
			changes[len(changes)-1].written = uint64(it.Value().Int())
		case name == "o" && changes != nil:
			changes[len(changes)-1].old = it.Value().Data
		case name == "m" && changes != nil:
			changes[len(changes)-1].deletes = true
		}
	}
	return changes
}

// piecesOf encodes changes. Each piece starts as a copy of p.
func (t *txn) piecesOf(o *outlet, changes []change, p piece) (documents []*document, err error) {
	const pieceBytes = maxCommandBytes / 2
	data := encodeChanges(changes)
	p.Format, p.UUID, p.Pieces = format, o.collection.UUID, (len(data)-1)/pieceBytes+1
	p.ID.Target, p.ID.Run, p.ID.Flow, p.ID.Partition, p.ID.Epoch = o.plan.Spec.Name, t.lease.Run, t.lease.Flow, int64(t.lease.Index), t.lease.Epoch
	p.ID.Batch = t.batch
	for p.Data = range slices.Chunk(data, pieceBytes) {
		encoded, err := bson.Marshal(p)
		if err != nil {
			return nil, err
		}
		documents = append(documents, &document{bson: encoded})
		p.ID.Number++
	}
	return documents, nil
}

// saveChanges stores each outlet's changes as one batch in the collection named list, and returns the pieces.
func (t *txn) saveChanges(ctx context.Context, list string, of func(*outlet) []change) (all []*document, _ error) {
	t.batch++
	for _, o := range t.outlets {
		if changes := of(o); len(changes) > 0 {
			pieces, err := t.piecesOf(o, changes, piece{})
			if err != nil {
				return nil, err
			}
			all = append(all, pieces...)
		}
	}
	return all, t.savePieces(ctx, list, all)
}

func (t *txn) savePieces(ctx context.Context, list string, pieces []*document) error {
	failures, err := t.outlets[0].ownCollection(list).send(ctx, inserts, pieces)
	if failures, _ = takeOut(failures, failure.isDuplicate); len(failures) > 0 { // a document may be noted twice
		return fmt.Errorf("writing to `%s`: %w", list, failures[0].cause)
	}
	return err
}

// ownCollection returns a writer of one of ferry's own collections, under the same permit.
func (w *writer) ownCollection(name string) *writer {
	return &writer{Sink: w.Sink, collection: server.Collection{Name: name}, permit: w.permit}
}

// eachSaved reads the pieces that match a filter from the collection named list. It joins them, and passes each batch of changes
// to the writer's collection to visit. A partition's last batch comes first.
func (w *writer) eachSaved(ctx context.Context, list string, filter bson.D, visit func([]change) error) error {
	var parts [][]byte
	var last piece
	clauses := server.Command("filter", server.With(filter, "_id.target", w.permit.target, "uuid", w.collection.UUID), "sort", server.Command("_id", -1))
	return w.Find(ctx, server.Collection{Name: list}, clauses, server.Pace{}, func(stored []byte) error {
		var p piece
		if err := bson.Unmarshal(stored, &p); err != nil {
			return err
		}
		if last.ID.Number--; !reflect.DeepEqual(p.ID, last.ID) {
			parts = nil
		}
		// A batch with a piece missing is skipped: either its changes were never made, or its pieces were being deleted.
		if last, parts = p, slices.Insert(parts, 0, p.Data); len(parts) < p.Pieces {
			return nil
		}
		return visit(decodeChanges(slices.Concat(parts...)))
	})
}
