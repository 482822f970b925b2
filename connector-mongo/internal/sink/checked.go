package sink

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// A checked write changes a document only if it is still the version that was looked up. The server checks and writes in one step.

// absentMark is a field that the filter of a checked upsert wants to be null. A stored document passes by lacking it. If there is
// none, the server starts a new document from the filter, which then has the field.
const absentMark = server.OwnPrefix + "_absent"

var isAbsent = rawbson.Doc(marshal(operator("$eq", operator("$type", "$"+absentMark), "null")))

// notADocument makes a $replaceWith fail with [server.CodeNotADocument].
var notADocument = rawbson.StringOf("changed")

// lostRace reports whether someone else wrote or deleted the document after it was looked up.
func (f failure) lostRace() bool { return f.cause.Code == server.CodeNotADocument }

// ifStillOld is an expression for the $replaceWith of an upsert. It gives the document if the stored version has the expected stamp.
// A document with no stamp expects that none is stored.
func ifStillOld(d *document) rawbson.Value {
	isOld := isAbsent
	if d.stamp != nil {
		isOld = hasStampOf([]*document{d})
	}
	return rawbson.Wrap("$cond", rawbson.ArrayOf(isOld, asNewRoot(d), notADocument))
}

func hasStampOf(documents []*document) rawbson.Value {
	return rawbson.Doc(marshal(operator("$gte", bson.Raw(placeAmong(documents).Data), 0)))
}

// byStamp is an expression for $replaceWith. It gives the document whose stamp the stored one has.
func byStamp(documents []*document) rawbson.Value {
	choices := make([]rawbson.Value, len(documents), len(documents)+1)
	for i, d := range documents {
		choices[i] = rawbson.Doc(d.bson)
	}
	choices = append(choices, notADocument) // at the index -1
	return rawbson.Wrap("$arrayElemAt", rawbson.ArrayOf(rawbson.Wrap("$literal", rawbson.ArrayOf(choices...)), placeAmong(documents)))
}

// replaceInGroups is the quick way to replace documents that have stamps. The statement of a group stops at its first failure, and
// doesn't say whose that was. So this looks the documents up again, and passes those that are stored to landed. The others need
// statements of their own.
func (w *writer) replaceInGroups(ctx context.Context, documents []*document, landed func(*document)) error {
	// These need statements of their own. For a respelled _id, the fingerprint would not show that the server refused it.
	documents = slices.DeleteFunc(slices.Clone(documents), func(d *document) bool {
		return hasEmptyTimestamp(d) || hasDollarName(d) || !valueAt(d.old[0], "_id").Equal(d.id())
	})
	var grouped, statements []*document
	for group := range chunks(documents, groupSize, func(d *document) int { return len(d.bson) }) {
		if len(group) > 1 {
			update := rawbson.ArrayOf(rawbson.Wrap("$replaceWith", byStamp(group)))
			statements = append(statements, &document{bson: marshal(server.Command("q", amongIDs(group), "u", update, "multi", true))})
			grouped = append(grouped, group...)
		}
	}
	if _, err := w.send(ctx, updates, statements); err != nil {
		return err
	}
	return w.findLanded(ctx, grouped, landed)
}

// findLanded passes to landed the documents that the collection has just as they are.
func (w *writer) findLanded(ctx context.Context, documents []*document, landed func(*document)) error {
	return w.lookUpInParts(ctx, probesFor(documents), func(probes []*document) error {
		for _, probe := range probes {
			if len(probe.old) == 1 && fingerprint(probe.old[0]) == fingerprint(probe.bson) && !w.isAnotherRow(probe) {
				landed(documents[probe.record])
			}
		}
		return nil
	})
}

// withoutLanded drops the lost races whose document is stored after all. A command whose permit runs out half way is sent
// again, and its first statements then fail because they have already been applied.
func (w *writer) withoutLanded(ctx context.Context, failures []failure) ([]failure, error) {
	_, lost := takeOut(failures, failure.lostRace)
	landed := map[*document]bool{}
	err := w.findLanded(ctx, lost, func(d *document) { landed[d] = true })
	return slices.DeleteFunc(failures, func(f failure) bool { return landed[f.document] }), err
}

// removeUnchanged takes documents as they were read from the collection, and deletes those that nobody has changed since. A document
// that the server can't hash is not deleted.
func (w *writer) removeUnchanged(ctx context.Context, documents []*document) error {
	documents, _, err := w.stampAll(ctx, documents, func(d *document) []byte { return d.bson })
	if err != nil {
		return err
	}
	var statements []*document
	for group := range chunks(documents, groupSize, idSize) {
		condition := operator("$and", bson.Raw(deleteCondition.Data), bson.Raw(hasStampOf(group).Data))
		statements = append(statements, &document{bson: marshal(server.Command("q", server.With(amongIDs(group), "$expr", condition), "limit", 0))})
	}
	return w.sendAll(ctx, deletes, statements)
}

// removeChecked deletes the old versions of documents that were looked up. It returns a failure for each _id that the collection
// still has.
func (w *writer) removeChecked(ctx context.Context, documents []*document) (failures []failure, _ error) {
	var olds []*document
	for i, d := range documents {
		for _, old := range d.old {
			olds = append(olds, &document{bson: old, record: int32(i)})
		}
	}
	if err := w.removeUnchanged(ctx, olds); err != nil {
		return nil, err
	}
	unstamped := map[*document]bool{}
	for _, old := range olds {
		if old.stamp == nil {
			unstamped[documents[old.record]] = true
		}
	}
	present, _, err := w.splitByPresence(ctx, documents)
	for _, d := range present {
		cause := mongo.WriteError{Code: server.CodeNotADocument}
		if unstamped[d] {
			cause = tooIntricate
		}
		failures = append(failures, failure{d, cause})
	}
	return failures, err
}
