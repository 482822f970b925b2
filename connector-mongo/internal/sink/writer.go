package sink

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// These limit one command, though it always takes at least one document. With more documents, a reply with an error for each
// could reach the size at which the server leaves out the causes. The count is that of the engine's usual batch, so that a batch
// is one command.
const (
	maxCommandBytes     = 8 << 20
	maxCommandDocuments = 2048
)

// writer changes a collection's documents in the name of a target's holder. It is not safe for concurrent use.
type writer struct {
	Sink
	collection server.Collection
	permit     *permit
	// shardKey is set where _id alone doesn't lead to a shard; see put.go.
	shardKey []string
	// wasEmpty lets new documents be inserted, which is far quicker than an upsert. The server can't refuse
	// an insert that comes late, but verification finds any such document in a target that was empty.
	wasEmpty bool
	// unvalidated asks the server to leave out the collection's validator.
	unvalidated bool
	list        []byte // room for the documents of one command
}

func (s Sink) newWriter(t *target, collection server.Collection) *writer {
	return &writer{Sink: s, collection: collection, permit: &permit{target: t.name, holder: t.holder}}
}

// document is one row, encoded.
type document struct {
	bson   []byte
	record int32
	// stored means that the collection has this document. ambiguous means that it was there already, so it could belong to another
	// record with the same key and values.
	stored, ambiguous bool
	// reserved means that the attempt holds its key; see keys.go.
	reserved bool
	// old is what [writer.lookUp] found under its _id. Only shards can hold several.
	old [][]byte
	// checked means that only old may be replaced, so the write must fail if the collection has another version.
	checked bool
	// stamp is that of the version which a checked write must meet. It is nil if there must be none.
	stamp *stamp
}

func (d *document) id() rawbson.Value { return rawbson.Doc(d.bson).Field("_id") }

func idsOf(documents []*document) []server.Key {
	ids := make([]server.Key, len(documents))
	for i, d := range documents {
		ids[i] = server.Key{d.id()}
	}
	return ids
}

var (
	idPath  = []string{"_id"}
	idsOnly = server.Command("projection", server.Command("_id", 1))
)

// failure is a document that the server would not store.
type failure struct {
	*document
	cause mongo.WriteError
}

// takeOut moves the documents whose failure matches out of a list.
func takeOut(failures []failure, matches func(failure) bool) (rest []failure, taken []*document) {
	for _, f := range failures {
		if matches(f) {
			taken = append(taken, f.document)
		} else {
			rest = append(rest, f)
		}
	}
	return rest, taken
}

func (f failure) isDuplicate() bool { return f.cause.Code == server.CodeDuplicateKey }

// bulk is a kind of write command: its name, the name of its array, and how a document becomes an element of that array.
type bulk struct {
	command, list string
	append        func(dst []byte, d *document) []byte
}

// These send their documents as they are. For an update or a delete, each document is a whole statement.
var (
	inserts = bulk{"insert", "documents", appendAsIs}
	updates = bulk{"update", "updates", appendAsIs}
	deletes = bulk{"delete", "deletes", appendAsIs}
)

func appendAsIs(dst []byte, d *document) []byte { return append(dst, d.bson...) }

// run sends an insert, an update or a delete under the permit. arguments gets the permit's condition.
func (w *writer) run(ctx context.Context, name string, arguments func(condition bson.D) bson.D) ([]mongo.WriteError, error) {
	for {
		if err := w.renew(ctx, w.permit); err != nil {
			return nil, err
		}
		comment := server.Command(holderField, w.permit.holder, attemptField, w.permit.attempt)
		command := append(server.Command(name, w.collection.Name, "comment", comment), arguments(w.permit.condition())...)
		causes, err := w.WriteEach(ctx, w.collection.Pin(command))
		if err == nil {
			return causes, nil
		}
		if ctx.Err() != nil || !server.HasCode(err, codeExpired) {
			return nil, w.explain(ctx, err)
		}
		if err := w.permit.lengthen(); err != nil {
			return nil, err
		}
	}
}

// explain reports a takeover if that is why the collection was renamed or dropped under a command.
func (w *writer) explain(ctx context.Context, err error) error {
	if wasDroppedOrRenamed(err) {
		if statuses, failed := w.readStatuses(ctx, []string{w.permit.target}); failed == nil {
			if lost := statuses[0].ConfirmHolder(w.permit.holder); lost != nil {
				return lost
			}
		}
	}
	return w.collection.Explain(err)
}

func (w *writer) send(ctx context.Context, how bulk, documents []*document) (failures []failure, _ error) {
	for len(documents) > 0 {
		list, _ := rawbson.Begin(w.list[:0])
		count := 0
		for count < min(len(documents), maxCommandDocuments) && (count == 0 || len(list)+len(documents[count].bson) < maxCommandBytes) {
			// A statement can be far larger than its document, since it may carry a condition.
			longer := how.append(rawbson.AppendIndex(list, rawbson.Document, count), documents[count])
			if count > 0 && len(longer) > maxCommandBytes {
				break
			}
			list, count = longer, count+1
		}
		w.list = rawbson.End(list, 0)
		arguments := server.Command(how.list, rawbson.Value{Type: rawbson.Array, Data: w.list})
		// Older servers don't know this option, so it is sent only where it matters.
		bypass := how.command != "delete" && slices.ContainsFunc(documents[:count], hasEmptyTimestamp)
		if bypass {
			arguments = server.With(arguments, "bypassEmptyTsReplacement", true)
		}
		if w.unvalidated {
			arguments = server.With(arguments, "bypassDocumentValidation", true)
		}
		causes, err := w.run(ctx, how.command, func(condition bson.D) bson.D {
			switch how.command {
			case "insert":
				return arguments
			case "delete": // a router has no $$NOW in the `let` of a delete, so each statement has deleteCondition
				return server.With(arguments, "let", server.Command("until", w.permit.until))
			}
			return server.With(arguments, "let", server.Command("permit", condition)) // an upsert's filter can't have $expr
		})
		if bypass && server.HasCode(err, server.CodeUnknownField) {
			others, err := w.send(ctx, how, slices.DeleteFunc(slices.Clone(documents), hasEmptyTimestamp))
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

// sendAll is send for statements that must all succeed.
func (w *writer) sendAll(ctx context.Context, how bulk, statements []*document) error {
	failures, err := w.send(ctx, how, statements)
	if err == nil && len(failures) > 0 {
		return failures[0].cause
	}
	return err
}

// hasEmptyTimestamp reports whether a top-level field is Timestamp(0, 0), which the server would replace with the current time.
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

// remove deletes all the documents that a filter matches.
func (w *writer) remove(ctx context.Context, filter bson.D) error {
	causes, err := w.run(ctx, "delete", func(condition bson.D) bson.D {
		return server.Command("deletes", bson.A{server.Command("q", server.With(filter, "$expr", condition), "limit", 0)})
	})
	for _, cause := range causes {
		err = errors.Join(err, cause)
	}
	return err
}

// removeIDs deletes the documents of those ids that also match a filter.
func (w *writer) removeIDs(ctx context.Context, ids []server.Key, also bson.D) error {
	for _, filter := range server.Matching(idPath, ids) {
		if len(also) > 0 {
			filter = server.Command("$and", bson.A{filter, also})
		}
		if err := w.remove(ctx, filter); err != nil {
			return err
		}
	}
	return nil
}
