package sink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/carry"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// removal takes one of ferry's things out of the database.
type removal struct {
	line    string
	command bson.D
}

func isOwn(name string) bool {
	return slices.Contains([]string{targetRecordsName, attemptsName, originalsName, insertedName, carry.StepLogName}, name) ||
		strings.HasPrefix(name, stagingPrefix+"_") || strings.HasPrefix(name, keysPrefix+"_")
}

func (s Sink) removals(ctx context.Context) (list []removal, err error) {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return nil, s.RefuseIfForbidden(err, "", "readWrite")
	}
	if err := carry.Into(s.Database).RefuseOwed(ctx, nil); err != nil {
		return nil, err
	}
	// By name, the records come last of ferry's collections, so an interrupted Clean leaves none of those without them.
	for _, name := range slices.Sorted(maps.Keys(catalog)) {
		collection := catalog[name]
		if isOwn(name) {
			list = append(list, removal{"drop collection " + name, collection.Pin(server.Command("drop", name))})
		}
		if collection.Kind != server.KindPlain || server.IsInternal(name) {
			continue
		}
		indexes, err := s.Indexes(ctx, collection)
		if err != nil && !wasDroppedOrRenamed(err) {
			return nil, s.RefuseIfForbidden(err, name, "readWrite")
		}
		if slices.ContainsFunc(indexes, func(index server.Index) bool { return index.Name() == parentIndex }) {
			list = append(list, removal{fmt.Sprintf("drop index %s on %s", parentIndex, name), collection.Pin(server.Command("dropIndexes", name, "index", parentIndex))})
		}
	}
	return list, nil
}

func (s Sink) PlanClean(ctx context.Context) (lines []string, err error) {
	list, err := s.removals(ctx)
	for _, each := range list {
		lines = append(lines, each.line)
	}
	return lines, err
}

func (s Sink) Clean(ctx context.Context) error {
	list, err := s.removals(ctx)
	for _, each := range list {
		if err := s.Write(ctx, each.command); err != nil && !wasDroppedOrRenamed(err) && !server.HasCode(err, server.CodeIndexNotFound) {
			return s.RefuseIfForbidden(err, "", "readWrite")
		}
	}
	return err
}
