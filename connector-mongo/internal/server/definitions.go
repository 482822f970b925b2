package server

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// FieldsOf returns a document's fields, for a command.
func FieldsOf(document []byte) (fields bson.D) {
	for it := rawbson.Walk(document); it.Next(); {
		fields = With(fields, string(it.Name()), it.Value())
	}
	return fields
}

// Definition is the index as `createIndexes` takes it for a collection.
func (ix Index) Definition(on Collection) bson.D {
	definition := slices.DeleteFunc(FieldsOf(ix), func(field bson.E) bool { return field.Key == "ns" })
	// An index that is listed with no collation has none, but one created so takes the collection's.
	if ix.Field("collation").Type == rawbson.Absent && on.Option("collation").Type != rawbson.Absent {
		definition = With(definition, "collation", Command("locale", "simple"))
	}
	return definition
}

// inOrder wraps visit so that it gets the measurements of a time series with their fields sorted by name. The server's own order
// differs from bucket to bucket.
func (c Collection) inOrder(visit func(document []byte) error) func([]byte) error {
	if c.Kind != KindTimeSeries {
		return visit
	}
	type field struct {
		name  []byte
		value rawbson.Value
	}
	var fields []field
	return func(document []byte) error {
		fields = fields[:0]
		for it := rawbson.Walk(document); it.Next(); {
			fields = append(fields, field{it.Name(), it.Value()})
		}
		slices.SortStableFunc(fields, func(a, b field) int { return bytes.Compare(a.name, b.name) })
		sorted, start := rawbson.Begin(make([]byte, 0, len(document)))
		for _, f := range fields {
			sorted = rawbson.AppendField(sorted, f.name, f.value)
		}
		return visit(rawbson.End(sorted, start))
	}
}

// Reads names the collections and views that a view reads directly: the one that it is on, and those that its pipeline joins.
func (c Collection) Reads() (names []string) {
	var visit func(field string, value rawbson.Value)
	visit = func(field string, value rawbson.Value) {
		if slices.Contains([]string{"$lookup", "$graphLookup", "$unionWith", "viewOn"}, field) {
			for _, name := range []rawbson.Value{value, value.Field("from"), value.Field("coll")} {
				if name.Type == rawbson.String {
					names = append(names, string(name.Text()))
				}
			}
		}
		if value.Type == rawbson.Document || value.Type == rawbson.Array {
			for it := rawbson.Walk(value.Data); it.Next(); {
				visit(string(it.Name()), it.Value())
			}
		}
	}
	if c.Kind == KindView {
		visit("", rawbson.Doc(c.Options))
	}
	return names
}
