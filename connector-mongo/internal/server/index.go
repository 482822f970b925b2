package server

import (
	"context"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// Index is an index's definition in BSON, as the server lists it.
type Index []byte

// Field returns one part of the definition.
func (ix Index) Field(name string) rawbson.Value { return rawbson.Doc(ix).Field(name) }

// Name is the index's name.
func (ix Index) Name() string { return string(ix.Field("name").Text()) }

// Serves reports whether the index can find any document by the named fields: they are its leading keys, in any order, and it
// leaves no document out. A sparse index will do, since ferry never looks up a null.
func (ix Index) Serves(names []string) bool {
	if ix.Field("partialFilterExpression").Type != rawbson.Absent || ix.Field("hidden").Type != rawbson.Absent {
		return false
	}
	leading := 0
	for it := rawbson.Walk(ix.Field("key").Data); it.Next(); leading++ {
		if it.Value().Type == rawbson.String && string(it.Value().Text()) != "hashed" {
			return false // a text or geospatial index leaves documents out
		}
		if leading < len(names) && !slices.Contains(names, string(it.Name())) {
			return false
		}
	}
	return leading >= len(names)
}

// Indexes lists a plain collection's indexes, less the one on _id.
func (db *Database) Indexes(ctx context.Context, of Collection) ([]Index, error) {
	var indexes []Index
	err := db.each(ctx, Command("listIndexes", of.Name), Pace{}, func(document []byte) error {
		if index := Index(document); index.Name() != "_id_" && index.Field("clustered").Type == rawbson.Absent {
			indexes = append(indexes, index)
		}
		return nil
	})
	return indexes, err
}

// Flag reports whether an option is on. Old drivers spelled true as a number.
func (ix Index) Flag(name string) bool {
	switch value := ix.Field(name); value.Type {
	case rawbson.Bool:
		return value.Data[0] != 0
	case rawbson.Int32, rawbson.Int64:
		return value.Int() != 0
	default:
		return value.Type == rawbson.Double && value.Float() != 0
	}
}

// Unique reports whether the index refuses a second document with the same keys.
func (ix Index) Unique() bool { return ix.Flag("unique") }

// Paths lists the dotted paths that the index reads: those of its keys, of a text index's weights, and of its filter.
func (ix Index) Paths() (paths []string) {
	for _, part := range []string{"key", "weights"} {
		for it := rawbson.Walk(ix.Field(part).Data); it.Next(); {
			if name := string(it.Name()); !IsTextKey(name) {
				paths = append(paths, name)
			}
		}
	}
	return append(paths, ix.FilterPaths()...)
}

// IsTextKey reports whether a key is one of the two by which the server lists a text index.
func IsTextKey(name string) bool { return name == "_fts" || name == "_ftsx" }

// FilterPaths lists the paths that a partial index's filter reads.
func (ix Index) FilterPaths() []string { return queryPaths(ix.Field("partialFilterExpression").Data) }

func queryPaths(query []byte) (paths []string) {
	for it := rawbson.Walk(query); it.Next(); {
		if name := string(it.Name()); !strings.HasPrefix(name, "$") {
			paths = append(paths, name)
			continue
		}
		for each := rawbson.Walk(it.Value().Data); it.Value().Type == rawbson.Array && each.Next(); { // $and and $or
			paths = append(paths, queryPaths(each.Value().Data)...)
		}
	}
	return paths
}
