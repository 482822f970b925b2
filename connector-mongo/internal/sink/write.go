package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// One command takes so much, or a single larger document. The count keeps a reply that has an error
// for each document below the size at which the server starts to leave their causes out.
const (
	maxCommandBytes     = 8 << 20
	maxCommandDocuments = 2000
)

// failure is a document that the server would not store.
type failure struct {
	*document
	cause mongo.WriteError
}

// bulk is a write command, and the way in which it lists a document.
type bulk struct {
	command, list string
	append        func(dst []byte, d *document) []byte
}

var (
	inserts  = bulk{"insert", "documents", func(dst []byte, d *document) []byte { return append(dst, d.bson...) }}
	replaces = bulk{"update", "updates", appendReplacement}
)

// appendReplacement is safe for any document: since _id comes first, the server never takes it for operators.
func appendReplacement(dst []byte, d *document) []byte {
	dst, statement := rawbson.Begin(dst)
	dst, query := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, "q"))
	dst, condition := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, "_id"))
	dst = rawbson.End(rawbson.End(rawbson.AppendField(dst, "$eq", d.id()), condition), query)
	dst = rawbson.AppendField(dst, "u", rawbson.Doc(d.bson))
	return rawbson.End(append(rawbson.AppendName(dst, rawbson.Bool, "upsert"), 1), statement)
}

func (t *txn) send(ctx context.Context, o *outlet, how bulk, documents []*document) (failures []failure, _ error) {
	for len(documents) > 0 {
		list, _ := rawbson.Begin(t.list[:0])
		command, count := server.Command(how.command, o.collection.Name), 0
		for count < min(len(documents), maxCommandDocuments) && (count == 0 || len(list)+len(documents[count].bson) < maxCommandBytes) {
			list = how.append(rawbson.AppendIndex(list, rawbson.Document, count), documents[count])
			count++
		}
		// Older servers don't know this option, so it is sent only where it matters.
		bypass := slices.ContainsFunc(documents[:count], hasEmptyTimestamp)
		if bypass {
			command = server.With(command, "bypassEmptyTsReplacement", true)
		}
		t.list = rawbson.End(list, 0)
		causes, err := t.WriteEach(ctx, o.collection.Pin(server.With(command, how.list, rawbson.Value{Type: rawbson.Array, Data: t.list})))
		if bypass && server.HasCode(err, server.CodeUnknownField) {
			others, err := t.send(ctx, o, how, slices.DeleteFunc(slices.Clone(documents), hasEmptyTimestamp))
			return slices.Concat(failures, others, emptyTimestampFailures(documents)), err
		} else if err != nil {
			return nil, err
		}
		for _, cause := range causes {
			failures = append(failures, failure{documents[cause.Index], cause})
		}
		documents = documents[count:]
	}
	return failures, nil
}

// hasEmptyTimestamp reports whether the server would put the time in one of a document's fields.
func hasEmptyTimestamp(d *document) bool {
	for it := rawbson.Walk(d.bson); it.Next(); {
		if it.Value().Type == rawbson.Timestamp && it.Value().Int() == 0 {
			return true
		}
	}
	return false
}

func emptyTimestampFailures(documents []*document) (failures []failure) {
	cause := mongo.WriteError{Message: "the document has a field that is Timestamp(0, 0), which this version of MongoDB would replace with the time"}
	for _, d := range documents {
		if hasEmptyTimestamp(d) {
			failures = append(failures, failure{d, cause})
		}
	}
	return failures
}

func (t *txn) insert(ctx context.Context, o *outlet, documents []*document) error {
	for _, d := range documents {
		d.stored = true
	}
	failures, err := t.send(ctx, o, inserts, documents)
	if err != nil || len(failures) == 0 {
		return err
	}
	// If a newer attempt has come, the duplicates are its documents, and they must be left alone.
	if err := t.checkLease(ctx); err != nil {
		return err
	}
	var duplicates []failure
	for _, f := range failures {
		if f.stored = false; f.cause.Code == server.CodeDuplicateKey && !t.first {
			duplicates = append(duplicates, f)
		} else {
			t.refuse(o, f.record, o.rowError(f))
		}
	}
	return t.reconcile(ctx, o, duplicates)
}

// reconcile tells the documents that an earlier attempt wrote from those that clash, by what the
// collection has under their _id. The index that the server names says nothing: a repeat clashes on all.
func (t *txn) reconcile(ctx context.Context, o *outlet, duplicates []failure) error {
	byID := make(map[string]*document, len(duplicates))
	keys := make([]server.Key, len(duplicates))
	for i, f := range duplicates {
		keys[i] = server.Key{f.id()}
		byID[string(f.id().AppendNative(nil))] = f.document
	}
	var changed []*document
	var name []byte
	err := t.FindKeys(ctx, o.collection, idPath, keys, nil, server.Pace{}, func(stored []byte) error {
		name = rawbson.Doc(stored).Field("_id").AppendNative(name[:0])
		switch d := byID[string(name)]; {
		case d == nil:
		case bytes.Equal(d.bson, stored):
			d.stored, d.ambiguous = true, !o.unique()
		case o.unique(): // no other record has this key, so the source has changed
			d.stored, changed = true, append(changed, d)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, f := range duplicates {
		if !f.stored {
			t.refuse(o, f.record, o.rowError(f))
		}
	}
	return t.replace(ctx, o, changed)
}

func (t *txn) replace(ctx context.Context, o *outlet, documents []*document) error {
	failures, err := t.send(ctx, o, replaces, documents)
	for _, f := range failures {
		t.refuse(o, f.record, o.rowError(f))
	}
	return err
}

func (o *outlet) rowError(f failure) registry.RowError {
	cause := registry.RowError{Err: errors.New(cmp.Or(strings.ToValidUTF8(f.cause.Message, "?"), fmt.Sprint("the server refused it with code ", f.cause.Code)))}
	if details := f.cause.Details; len(details) > 0 {
		cause.Err = errors.New(cause.Err.Error() + ": " + string(rawbson.AppendAnyJSON(nil, rawbson.Doc(details))))
	}
	for it := rawbson.Walk(rawbson.Doc(f.cause.Raw).Field("keyPattern").Data); it.Next(); {
		cause.Duplicate = append(cause.Duplicate, strings.TrimPrefix(string(it.Name()), "_id."))
	}
	if slices.Equal(cause.Duplicate, idPath) {
		return o.keyClash(f.id())
	} else if len(cause.Duplicate) == 1 {
		cause.Column = cause.Duplicate[0]
	}
	return cause
}

var idPath = []string{"_id"}

// withdrawRefused removes what refused records have in the collections, children first.
func (t *txn) withdrawRefused(ctx context.Context) error {
	if len(t.refused) == 0 {
		return nil
	}
	for _, o := range slices.Backward(t.outlets) {
		var ids []server.Key
		for _, d := range o.documents {
			// A clash of keys further down shows that an ambiguous document is the other record's.
			if cause := t.refused[d.record]; cause != nil && d.stored && !(d.ambiguous && errors.Is(cause, errKeyClash)) {
				ids = append(ids, server.Key{d.id()})
			}
		}
		if err := t.deleteIDs(ctx, o, ids, bson.D{}); err != nil {
			return err
		}
	}
	return nil
}

// deleteIDs removes the documents of those ids that also match a filter.
func (t *txn) deleteIDs(ctx context.Context, o *outlet, ids []server.Key, also bson.D) error {
	for _, filter := range server.Matching(idPath, ids) {
		if err := t.checkLease(ctx); err != nil {
			return err
		}
		if err := t.deleteAll(ctx, o.collection, server.Command("$and", bson.A{filter, also})); err != nil {
			return err
		}
	}
	return nil
}
