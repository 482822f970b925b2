package sink

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// An update or a delete that must meet one version of a document carries that version's stamp, which is a 64-bit hash. The server
// hashes the stored document in the same step as it writes. Comparing with $eq would not do: two versions may not fit in one
// statement, and $eq follows the collation and takes 1, 1.0 and Decimal128("1.00") for the same.
//
// $toHashedIndexKey covers names, order and values, byte for byte and under any collation. But it cuts each number to an integer,
// and takes a symbol for a string. So a stamp also hashes each value's type, and all of each double and decimal. The server
// computes both stamps, so nothing depends on which hash it uses.
//
// No expression can read the bits of a NaN, the scope of JavaScript code, or the second of two fields with one name. So a stamp
// misses a change of NaN, and a change of type or fraction in those two places.

// stamp stands for one version of a document.
type stamp struct {
	hash int64
	// depth is enough levels to cover the version. More would give the same hash.
	depth int
}

// placeAmong is an expression for the index of the document whose stamp the stored one has, or -1.
func placeAmong(documents []*document) rawbson.Value {
	hashes, depth := make(bson.A, len(documents)), 0
	for i, d := range documents {
		hashes[i], depth = d.stamp.hash, max(depth, d.stamp.depth)
	}
	return rawbson.Doc(marshal(operator("$indexOfArray", hashes, let(server.Command("document", "$$ROOT", "depth", depth), stampHash))))
}

// codeOutOfMemory is ExceededMemoryLimit. Newer servers give it for a document with some hundred thousand subdocuments.
const codeOutOfMemory = 146

var tooIntricate = mongo.WriteError{Code: codeOutOfMemory, Message: "the stored document has too many parts for the server to check that nobody changes it; delete it first"}

// stampAll sets each document's stamp to that of the version which versionOf gives. It returns those that got one, and a failure
// for each of the others.
func (w *writer) stampAll(ctx context.Context, documents []*document, versionOf func(*document) []byte) (stamped []*document, failures []failure, _ error) {
	for some := range chunks(documents, maxCommandDocuments, func(d *document) int { return len(versionOf(d)) }) {
		versions, depth := make([]rawbson.Value, len(some)), 0
		for i, d := range some {
			versions[i] = rawbson.Doc(versionOf(d))
			depth = max(depth, depthOf(versions[i]))
		}
		hashOfThis := let(server.Command("document", "$$this", "depth", depth), stampHash)
		hashes, err := w.evaluate(ctx, mapOver(rawbson.Wrap("$literal", rawbson.ArrayOf(versions...)), hashOfThis))
		if len(some) == 1 && server.HasCode(err, codeOutOfMemory) {
			failures = append(failures, failure{some[0], tooIntricate})
			continue
		} else if err != nil {
			return nil, nil, err
		}
		for it := rawbson.Walk(hashes.Data); it.Next(); some = some[1:] {
			some[0].stamp, stamped = &stamp{hash: it.Value().Int(), depth: depth}, append(stamped, some[0])
		}
	}
	return stamped, failures, nil
}

// groupSize is how many documents share a statement with stamps. The server takes far longer to parse [stampHash] than to use it.
const groupSize = 256

// amongIDs is a filter for the documents' ids.
func amongIDs(documents []*document) bson.D {
	ids := make([]rawbson.Value, len(documents))
	for i, d := range documents {
		ids[i] = d.id()
	}
	return server.Command("_id", server.Command("$in", rawbson.ArrayOf(ids...)))
}

// evaluate has the server compute an array. A pipeline needs some document as input, so it reads one of the target records.
func (w *writer) evaluate(ctx context.Context, expression bson.D) (result rawbson.Value, err error) {
	stages := bson.A{server.Command("$limit", 1), server.Command("$project", server.Command("_id", 0, "result", expression))}
	err = w.Aggregate(ctx, server.Collection{Name: targetRecordsName}, stages, server.Pace{}, func(document []byte) error {
		result = rawbson.Doc(document).Field("result")
		return nil
	})
	if err == nil && result.Type != rawbson.Array {
		err = errors.New("the collection `" + targetRecordsName + "` has been emptied")
	}
	return result, err
}

func depthOf(v rawbson.Value) (depth int) {
	if v.Type != rawbson.Document && v.Type != rawbson.Array {
		return 0
	}
	for it := rawbson.Walk(v.Data); it.Next(); {
		depth = max(depth, depthOf(it.Value()))
	}
	return depth + 1
}

// stampHash is an expression of the variables `document` and `depth`. Expressions can't recurse, so it takes one level of the
// document at a time.
var stampHash = func() rawbson.Value {
	isContainer := operator("$in", typeOfThis, bson.A{"object", "array"})
	members := operator("$cond", operator("$isArray", "$$this"), "$$this", mapOver(operator("$objectToArray", "$$this"), "$$this.v"))
	step := let(server.Command("values", flatten(mapOver("$$value.containers", members))), server.Command(
		"hash", reduce("$$values", "$$value.hash", hashOf(bson.A{"$$value", typeOfThis, exactNumber()})),
		"containers", server.Command("$filter", server.Command("input", "$$values", "cond", isContainer))))
	start := server.Command("hash", hashOf("$$document"), "containers", bson.A{"$$document"})
	return rawbson.Doc(marshal(let(server.Command("last", reduce(operator("$range", 0, "$$depth"), start, step)), "$$last.hash")))
}()

// exactNumber spells out $$this if it is a double or a decimal, since the hash would cut it to an integer. A decimal becomes its
// text. Some servers round a double's text, so a double also gives its exponent and mantissa, as whole numbers.
func exactNumber() bson.D {
	const smallestNormal, largestExponent, mantissaScale = 0x1p-1022, 1023, 0x1p54
	text := operator("$toString", "$$this")
	magnitude := operator("$max", operator("$abs", "$$this"), smallestNormal)
	exponent := operator("$min", operator("$floor", operator("$log", magnitude, 2)), largestExponent)
	mantissa := operator("$multiply", operator("$divide", "$$this", operator("$pow", 2.0, "$$exponent")), mantissaScale)
	double := let(server.Command("exponent", exponent), bson.A{text, "$$exponent", mantissa})
	return operator("$cond", operator("$eq", typeOfThis, "double"), double, operator("$cond", operator("$eq", typeOfThis, "decimal"), text, nil))
}

// flatten joins an array of arrays. It joins them in pairs, since adding one at a time would take quadratic time.
func flatten(arrays bson.D) bson.D {
	pair := operator("$concatArrays",
		operator("$arrayElemAt", "$$value", "$$this"),
		operator("$ifNull", operator("$arrayElemAt", "$$value", operator("$add", "$$this", 1)), bson.A{}))
	halve := mapOver(operator("$range", 0, operator("$size", "$$value"), 2), pair)
	rounds := operator("$ceil", operator("$log", operator("$add", operator("$size", "$$arrays"), 0.5), 2))
	joined := reduce(operator("$range", 0, rounds), "$$arrays", halve)
	return let(server.Command("arrays", arrays), operator("$ifNull", operator("$first", joined), bson.A{}))
}

var typeOfThis = operator("$type", "$$this")

func operator(name string, arguments ...any) bson.D { return server.Command(name, bson.A(arguments)) }

func hashOf(value any) bson.D { return server.Command("$toHashedIndexKey", value) }

func let(variables bson.D, in any) bson.D {
	return server.Command("$let", server.Command("vars", variables, "in", in))
}

func mapOver(input, in any) bson.D {
	return server.Command("$map", server.Command("input", input, "in", in))
}

func reduce(input, initial, in any) bson.D {
	return server.Command("$reduce", server.Command("input", input, "initialValue", initial, "in", in))
}
