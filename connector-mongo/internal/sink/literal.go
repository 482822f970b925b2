package sink

import (
	"bytes"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// Some documents can only be written by a pipeline's $replaceWith. Older servers read certain top-level fields of a $literal there
// as their own metadata. A value of the wrong type then fails the command or, under `$pt`, crashes the server.

// asNewRoot is an expression that gives a document to $replaceWith. The server finds no metadata in a copy made by $mergeObjects, but
// that copy would lose a repeated name.
func asNewRoot(d *document) rawbson.Value {
	literal := rawbson.Wrap("$literal", rawbson.Doc(d.bson))
	if hasDollarName(d) && !repeatsName(d) {
		return rawbson.Wrap("$mergeObjects", rawbson.ArrayOf(literal))
	}
	return literal
}

// hasDollarName reports whether a server or a router would take one of a replacement's fields for an operator.
func hasDollarName(d *document) bool {
	return hasName(d, func(name []byte) bool { return bytes.HasPrefix(name, []byte("$")) })
}

func repeatsName(d *document) bool {
	seen := map[string]bool{}
	return hasName(d, func(name []byte) bool {
		repeated := seen[string(name)]
		seen[string(name)] = true
		return repeated
	})
}

func hasName(d *document, matches func([]byte) bool) bool {
	for it := rawbson.Walk(d.bson); it.Next(); {
		if matches(it.Name()) {
			return true
		}
	}
	return false
}

// metadataPrefixes cover the names of the server's metadata.
var metadataPrefixes = []string{
	"$changeStream", "$dis", "$indexKey", "$pt", "$randVal", "$score", "$search", "$sortKey", "$stream", "$textScore", "$vectorSearch",
}

// cannotBeNewRoot reports whether neither form of [asNewRoot] is safe for a document.
func cannotBeNewRoot(d *document) bool {
	return hasDollarName(d) && repeatsName(d) && hasName(d, func(name []byte) bool {
		return slices.ContainsFunc(metadataPrefixes, func(prefix string) bool { return strings.HasPrefix(string(name), prefix) })
	})
}

var noNewRoot = mongo.WriteError{Message: "the document repeats a field's name, and has a field whose name the server reserves, so MongoDB can't replace a document with it"}
