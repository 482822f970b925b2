package server

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// Key is a value for each of some fields.
type Key []rawbson.Value

// These limit one filter. Its bytes stay well below the size of a command. With more $or branches, planning the query would cost
// the server more than another round trip does.
const (
	maxFilterBytes    = 4 << 20
	maxFilterBranches = 500
)

// Addressable reports whether filters and projections can name a field.
func Addressable(name string) bool {
	return name != "" && name[0] != '$' && !strings.ContainsAny(name, ".\x00")
}

// Matching returns filters that together match the documents which have any of the keys at the paths. Keys that differ only in
// their last value share a branch: (1, "a") and (1, "b") give {x: 1, y: {$in: ["a", "b"]}}.
func Matching(paths []string, keys []Key) []bson.D {
	type branch struct {
		prefix Key
		values []rawbson.Value
	}
	var (
		filters  []bson.D
		branches []branch
		byPrefix = map[string]int{}
		prefix   []byte
		size     int
	)
	last := len(paths) - 1
	for i, key := range keys {
		prefix = prefix[:0]
		for _, value := range key[:last] {
			prefix = value.AppendNative(prefix)
		}
		at, found := byPrefix[string(prefix)]
		if !found {
			at, branches = len(branches), append(branches, branch{prefix: key[:last]})
			byPrefix[string(prefix)] = at
		}
		branches[at].values = append(branches[at].values, key[last])
		size += len(prefix) + len(key[last].Data) + 16
		if size < maxFilterBytes && len(branches) < maxFilterBranches && i < len(keys)-1 {
			continue
		}
		either := make([]bson.D, len(branches))
		for j, b := range branches {
			for k, value := range b.prefix {
				either[j] = With(either[j], paths[k], rawbson.Wrap("$eq", value))
			}
			either[j] = With(either[j], paths[last], Command("$in", rawbson.ArrayOf(b.values...)))
		}
		filters, branches, size = append(filters, Command("$or", either)), nil, 0
		clear(byPrefix)
	}
	return filters
}

// FindKeys is Find for the documents that have any of the keys at the paths.
func (db *Database) FindKeys(ctx context.Context, from Collection, paths []string, keys []Key, clauses bson.D, pace Pace, visit func(document []byte) error) error {
	for _, filter := range Matching(paths, keys) {
		if err := db.Find(ctx, from, withFilter(clauses, filter), pace, visit); err != nil {
			return err
		}
	}
	return nil
}
