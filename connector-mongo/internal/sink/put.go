package sink

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// A sharded collection keeps _id unique only within a shard, and won't change a document's shard key outside a
// transaction. So unless it is sharded by _id, each document is looked up first, and one whose shard key
// changes is deleted before it is written.

// shardKeyOf returns a collection's shard key, or nil if _id alone leads to a document.
func (s Sink) shardKeyOf(ctx context.Context, collection server.Collection) ([]string, error) {
	key, err := s.ShardKey(ctx, collection)
	if errors.Is(err, server.ErrShardKeyHidden) {
		// A shard key has an index that starts with it.
		indexes, failed := s.Indexes(ctx, collection)
		if failed != nil {
			return nil, failed
		}
		if !slices.ContainsFunc(indexes, mayServeAnotherShardKey) {
			key, err = idPath, nil
		}
	}
	if slices.Equal(key, idPath) && collection.Option("collation").Type == rawbson.Absent {
		return nil, nil
	}
	return key, err
}

func mayServeAnotherShardKey(index server.Index) bool {
	for it := rawbson.Walk(index.Field("key").Data); it.Next(); {
		if string(it.Name()) != "_id" {
			return true
		}
	}
	return false
}

func valueAt(document []byte, path string) rawbson.Value {
	value := rawbson.Doc(document)
	for name := range strings.SplitSeq(path, ".") {
		value = value.Field(name)
	}
	return value
}

// Old documents may be far larger than the new ones, so a lookup of several records stops at so many bytes.
const (
	maxOldBytes = 32 << 20
	unlimited   = math.MaxInt
)

var errTooMuchOld = errors.New("the old documents would take too much memory")

// lookUpInParts looks up as many documents at a time as fit in memory, and passes each part to use.
func (w *writer) lookUpInParts(ctx context.Context, documents []*document, use func([]*document) error) error {
	err := w.lookUp(ctx, documents, oldBytesFor(len(documents)))
	if err == nil {
		err = use(documents)
	}
	forgetOld(documents)
	if !errors.Is(err, errTooMuchOld) {
		return err
	}
	if err := w.lookUpInParts(ctx, documents[:len(documents)/2], use); err != nil {
		return err
	}
	return w.lookUpInParts(ctx, documents[len(documents)/2:], use)
}

func oldBytesFor(records int) int {
	if records <= 1 {
		return unlimited
	}
	return maxOldBytes
}

func forgetOld(documents []*document) {
	for _, d := range documents {
		d.old = nil
	}
}

// lookUp sets each document's old field to what the collection has under its _id. It returns errTooMuchOld past mostBytes.
func (w *writer) lookUp(ctx context.Context, documents []*document, mostBytes int) error {
	return w.lookUpWith(ctx, documents, wholeBatch, mostBytes)
}

// splitByPresence asks which of the documents' ids the collection has. It leaves their old fields alone.
func (w *writer) splitByPresence(ctx context.Context, documents []*document) (present, absent []*document, _ error) {
	probes := probesFor(documents)
	if err := w.lookUpWith(ctx, probes, slices.Concat(wholeBatch, idsOnly), unlimited); err != nil {
		return nil, nil, err
	}
	for i, d := range documents {
		if len(probes[i].old) > 0 {
			present = append(present, d)
		} else {
			absent = append(absent, d)
		}
	}
	return present, absent, nil
}

// probesFor returns copies of documents for a lookup that must leave the documents as they are.
func probesFor(documents []*document) []*document {
	probes := make([]*document, len(documents))
	for i, d := range documents {
		probes[i] = &document{bson: d.bson, record: int32(i)}
	}
	return probes
}

func (w *writer) lookUpWith(ctx context.Context, documents []*document, clauses bson.D, mostBytes int) error {
	for some := range chunks(documents, maxCommandDocuments, idSize) {
		byID := make(map[string]*document, len(some))
		var name []byte
		for _, d := range some {
			name, d.old = d.id().AppendNative(name[:0]), nil
			byID[string(name)] = d
		}
		var respelled [][]byte
		err := w.FindKeys(ctx, w.collection, idPath, idsOf(some), clauses, server.Pace{}, func(stored []byte) error {
			if mostBytes -= len(stored); mostBytes < 0 {
				return errTooMuchOld
			}
			name = rawbson.Doc(stored).Field("_id").AppendNative(name[:0])
			if d := byID[string(name)]; d != nil {
				d.old = append(d.old, stored)
			} else {
				respelled = append(respelled, stored)
			}
			return nil
		})
		if err == nil && len(respelled) > 0 {
			err = w.matchRespelled(ctx, some, respelled)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wholeBatch spares a lookup the second round trip that the server's small first batch would cost.
var wholeBatch = server.Command("batchSize", maxCommandDocuments+1)

// chunks cuts a list of documents into parts of at most so many, whose sizes add up to well under a command's. A larger document
// is a part of its own.
func chunks(documents []*document, most int, size func(*document) int) iter.Seq[[]*document] {
	const maxBytes = 2 << 20
	return func(yield func([]*document) bool) {
		for len(documents) > 0 {
			count := 1
			for total := size(documents[0]); count < min(len(documents), most); count++ {
				if total += size(documents[count]); total > maxBytes {
					break
				}
			}
			if !yield(documents[:count]) {
				return
			}
			documents = documents[count:]
		}
	}
}

func idSize(d *document) int { return len(d.id().Data) }

// matchRespelled pairs stored documents with the new ones whose _id is equal in different bytes. It asks the server, which alone
// knows that 1 equals 1.0, or that "a" equals "A" under a collation.
func (w *writer) matchRespelled(ctx context.Context, documents []*document, stored [][]byte) error {
	var wanted, found []rawbson.Value
	for _, d := range documents {
		wanted = append(wanted, d.id())
	}
	for _, each := range stored {
		found = append(found, rawbson.Doc(each).Field("_id"))
	}
	literal := func(values []rawbson.Value) bson.D {
		return server.Command("$literal", rawbson.ArrayOf(values...))
	}
	places := server.Command("$map", server.Command("input", literal(found), "in", server.Command("$indexOfArray", bson.A{literal(wanted), "$$this"})))
	stages := bson.A{server.Command("$limit", 1), server.Command("$project", server.Command("_id", 0, "places", places))}
	return w.Aggregate(ctx, w.collection, stages, server.Pace{}, func(result []byte) error {
		it := rawbson.Walk(rawbson.Doc(result).Field("places").Data)
		for i := 0; it.Next(); i++ {
			if at := it.Value().Int(); at >= 0 {
				documents[at].old = append(documents[at].old, stored[i])
			}
		}
		return nil
	})
}

// isAnotherRow reports whether a lookup has found another spelling of a document's _id, which only the collation takes for the same.
func (w *writer) isAnotherRow(d *document) bool {
	stored := valueAt(d.old[0], "_id")
	return !stored.Equal(d.id()) && stored.Type == d.id().Type && w.collection.Option("collation").Type != rawbson.Absent
}

func (d *document) isUnchanged() bool { return len(d.old) == 1 && bytes.Equal(d.old[0], d.bson) }

// put replaces or inserts documents by _id. Under a shard key they must have been looked up. A document whose shard key changes
// is deleted first, so if its write then fails, the caller must put the old version back.
func (w *writer) put(ctx context.Context, documents []*document) ([]failure, error) {
	documents = slices.DeleteFunc(slices.Clone(documents), (*document).isUnchanged)
	failures, err := w.removeMoving(ctx, documents)
	if err != nil {
		return nil, err
	}
	var inPlace []*document
	for _, d := range documents {
		if d.stamp = nil; d.checked && len(d.old) > 0 && !w.moves(d) {
			inPlace = append(inPlace, d)
		}
	}
	inPlace, unstamped, err := w.stampAll(ctx, inPlace, func(d *document) []byte { return d.old[0] })
	if err != nil {
		return nil, err
	}
	failures = append(failures, unstamped...)
	settled := map[*document]bool{}
	for _, f := range failures {
		settled[f.document] = true
	}
	if err := w.replaceInGroups(ctx, inPlace, func(d *document) { settled[d] = true }); err != nil {
		return nil, err
	}
	documents = slices.DeleteFunc(documents, func(d *document) bool { return settled[d] })
	more, err := w.insertOrReplace(ctx, documents)
	if err == nil {
		more, err = w.withoutLanded(ctx, more)
	}
	return append(failures, more...), err
}

// removeMoving deletes the old versions of the documents whose shard key changes.
func (w *writer) removeMoving(ctx context.Context, documents []*document) ([]failure, error) {
	var checked, unchecked []*document
	for _, d := range documents {
		if moves := w.moves(d); moves && d.checked {
			checked = append(checked, d)
		} else if moves {
			unchecked = append(unchecked, d)
		}
	}
	if err := w.removeIDs(ctx, idsOf(unchecked), nil); err != nil {
		return nil, err
	}
	return w.removeChecked(ctx, checked)
}

func (w *writer) insertOrReplace(ctx context.Context, documents []*document) ([]failure, error) {
	if !w.wasEmpty || w.shardKey != nil || slices.ContainsFunc(documents, func(d *document) bool { return len(d.old) > 0 }) {
		return w.replace(ctx, documents)
	}
	failures, err := w.send(ctx, inserts, documents)
	if err != nil {
		return nil, err
	}
	failures, duplicates := takeOut(failures, failure.isDuplicate) // an earlier attempt or an application may have written some
	more, err := w.replace(ctx, duplicates)
	return append(failures, more...), err
}

func (w *writer) moves(d *document) bool {
	differs := func(path string) bool { return !valueAt(d.bson, path).Equal(valueAt(d.old[0], path)) }
	return w.shardKey != nil && len(d.old) > 0 && (len(d.old) > 1 || differs("_id") || slices.ContainsFunc(w.shardKey, differs))
}

// reservedNameCodes are the errors for nested names that an insert takes and a replacement doesn't, such as `$id` outside a
// DBRef.
var reservedNameCodes = []int{52, 55}

func (w *writer) replace(ctx context.Context, documents []*document) ([]failure, error) {
	var unsent []failure
	documents = slices.DeleteFunc(slices.Clone(documents), func(d *document) bool {
		unsafe := cannotBeNewRoot(d)
		if unsafe {
			unsent = append(unsent, failure{d, noNewRoot})
		}
		return unsafe
	})
	failures, err := w.send(ctx, w.replacements(false), documents)
	if err != nil {
		return nil, err
	}
	failures, odd := takeOut(failures, func(f failure) bool { return slices.Contains(reservedNameCodes, f.cause.Code) })
	more, err := w.send(ctx, w.replacements(true), odd)
	return slices.Concat(unsent, failures, more), err
}

// replacements returns the upserts that replace whole documents. With literal they use a pipeline, which is slower but takes any
// field name.
func (w *writer) replacements(literal bool) bulk {
	return bulk{"update", "updates", func(dst []byte, d *document) []byte {
		dst, statement := rawbson.Begin(dst)
		dst, query := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, "q"))
		dst = appendEquals(dst, "_id", d.id())
		for _, path := range w.shardKey {
			if path != "_id" {
				dst = appendEquals(dst, path, valueAt(d.bson, path))
			}
		}
		if d.checked {
			dst = rawbson.AppendName(dst, rawbson.Null, absentMark)
		}
		dst = rawbson.End(dst, query)
		if w.shardKey != nil { // a shard key has no collation
			dst = rawbson.AppendField(dst, "collation", rawbson.Wrap("locale", rawbson.StringOf("simple")))
		}
		update := rawbson.Doc(d.bson)
		if d.checked {
			update = rawbson.ArrayOf(rawbson.Wrap("$replaceWith", ifStillOld(d)))
		} else if literal || hasDollarName(d) {
			update = rawbson.ArrayOf(rawbson.Wrap("$replaceWith", asNewRoot(d)))
		}
		dst = rawbson.AppendField(dst, "u", update)
		return rawbson.End(append(rawbson.AppendName(dst, rawbson.Bool, "upsert"), 1), statement)
	}}
}

// appendEquals appends a condition in which the value can't be taken for operators.
func appendEquals(dst []byte, path string, value rawbson.Value) []byte {
	if value.Type == rawbson.Absent {
		value.Type = rawbson.Null
	}
	if value.Type != rawbson.Document && value.Type != rawbson.Regex { // the server has a quicker path for a bare _id
		return rawbson.AppendField(dst, path, value)
	}
	dst, condition := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, path))
	return rawbson.End(rawbson.AppendField(dst, "$eq", value), condition)
}
