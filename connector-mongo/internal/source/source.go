// Package source reads collections, views and time series.
//
//   - Describing a collection: discover.go builds the entity, survey.go picks the documents to infer types from, and rules.go
//     lists the indexes and the validator.
//   - Reading it: source.go reads partitions, lookup.go finds documents by key, and gridfs.go reads files. query.go and narrow.go
//     push a flow's filter down to the server.
//   - Verifying: same.go checks that a collection is still the one that was planned, and proof.go that nobody wrote to it.
//   - Following: log.go keeps the position in the change stream, round.go reads one round's changes, live.go picks the time of
//     each read, liveids.go checks that ids can be followed, and fence.go blocks writes at the cutover.
package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Source is a [registry.Source], with the abilities that the assertions below list.
type Source struct {
	*server.Database
	Inference Inference
	// Workers is how many cursors discovery may have open at once; at least one.
	Workers int

	watches watches
	live    live
}

var (
	_ registry.Source         = (*Source)(nil)
	_ registry.Counter        = (*Source)(nil)
	_ registry.Prover         = (*Source)(nil)
	_ registry.KeyLookup      = (*Source)(nil)
	_ registry.Narrower       = (*Source)(nil)
	_ registry.Aggregator     = (*Source)(nil)
	_ registry.Lister         = (*Source)(nil)
	_ registry.NativeRenderer = (*Source)(nil)
)

// Detail is what an entity keeps for later reads, and for a sink that copies it.
type Detail struct {
	server.Collection
	Indexes []server.Index `json:"indexes,omitempty"`
	// Sizes are the mean bytes that each described field adds to a document.
	Sizes map[string]int64 `json:"sizes,omitempty"`
	// Siblings is set for a followed collection. It is a hash of the names of all the collections that the database had.
	Siblings string `json:"siblings,omitempty"`

	// query is the entity's filters as a MongoDB query, or nil.
	query bson.D
}

// DetailOf returns the detail of an entity that this package discovered.
func DetailOf(entity registry.Entity) (detail Detail, err error) {
	text := entity.Definition
	if text == nil { // the entity was stored
		text = entity.Detail
	}
	if err = json.Unmarshal(text, &detail); err != nil {
		return detail, fmt.Errorf("reading the stored description of `%s`: %w", entity.Name, err)
	}
	if entity.Live { // it is followed by name, and synced again when it is replaced
		detail.UUID = nil
	}
	var taken int
	if detail.query, taken = (translator{entity, detail.Collection}).query(entity.Filters); taken < len(entity.Filters) {
		return detail, fmt.Errorf("the stored filters of `%s` are damaged", entity.Name)
	}
	return detail, nil
}

func (s *Source) List(ctx context.Context) ([]registry.Listing, error) {
	catalog, err := s.Catalog(ctx)
	var listings []registry.Listing
	for _, name := range userNames(catalog) {
		listings = append(listings, registry.Listing{Name: name, Target: name, View: catalog[name].Kind == server.KindView})
	}
	return listings, err
}

func userNames(catalog server.Catalog) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(catalog)), server.IsInternal)
}

func (s *Source) Count(ctx context.Context, entity registry.Entity) (count int64, err error) {
	err = s.confirmed(ctx, entity, func(detail Detail) (err error) {
		if len(entity.Filters) == 0 {
			count, err = s.Database.Count(ctx, detail.Collection, 0)
		} else {
			count, err = s.CountAfter(ctx, detail.Collection, server.Command("$match", detail.query))
		}
		return err
	})
	return count, err
}

func (s *Source) Partition(ctx context.Context, entity registry.Entity, goal registry.PartitionGoal) ([]registry.Partition, error) {
	detail, err := DetailOf(entity)
	if err != nil {
		return nil, err
	}
	if len(entity.Filters) > 0 && detail.Kind == server.KindPlain {
		return s.narrowPartitions(ctx, entity, detail.Collection, goal)
	}
	if goal.ByPlace && !goal.Passing { // the ranges must hold every document that is older than the start of following
		if detail.At, err = s.readPoint(ctx, entity, ""); err != nil {
			return nil, err
		}
	}
	return s.Database.Partition(ctx, detail.Collection, goal)
}

func (s *Source) Read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	return s.read(ctx, request, emit, func(from server.Collection, clauses bson.D, pace server.Pace, visit func([]byte) error) error {
		return s.Scan(ctx, from, request.Partition, clauses, pace, visit)
	})
}

// finder passes some of a collection's documents to visit.
type finder func(from server.Collection, clauses bson.D, pace server.Pace, visit func([]byte) error) error

func (s *Source) read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error, find finder) error {
	at, err := s.readPoint(ctx, request.Entity, request.Snapshot)
	if err != nil {
		return err
	}
	return s.confirmed(ctx, request.Entity, func(detail Detail) error {
		detail.At = at
		return s.live.note(decodeFound(ctx, request, detail, emit, find))
	})
}

func decodeFound(ctx context.Context, request registry.ReadRequest, detail Detail, emit func(registry.Batch) error, find finder) error {
	var clauses bson.D
	if names, ok := topLevelNames(request.Selections); ok {
		clauses = projection(names, detail.Sizes, request.Entity.RowBytes)
	}
	if detail.query != nil {
		clauses = server.With(clauses, "filter", detail.query)
	}
	decoder := decode.New(request.Selections, decode.Source, request.Limits, func(batch registry.Batch) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return emit(batch)
	})
	err := find(detail.Collection, clauses, server.PaceFor(request.Limits, request.Entity.RowBytes), decoder.Add)
	if err != nil && !errors.Is(err, registry.ErrMoved) {
		return err
	}
	return cmp.Or(decoder.Flush(), err)
}

// topLevelNames returns the fields that selections read, unless they need the whole document.
func topLevelNames(selections []registry.Selection) (names []string, ok bool) {
	for _, selection := range selections {
		if len(selection.Path) == 0 {
			return nil, false
		}
		names = append(names, selection.Path[0])
	}
	return names, true
}

// leastSaving is how many bytes a projection must leave out of a document to pay off. With a projection the server rebuilds each
// document, and without one it sends them as they are stored.
const leastSaving = 256

// projection returns the clause that fetches only the named fields and _id, or nothing if that
// would cost more than it saves or a name can't be written in one.
func projection(names []string, sizes map[string]int64, documentBytes int64) bson.D {
	var kept int64
	var fields bson.D
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(slices.Clip(names), "_id")))) {
		if !server.Addressable(name) {
			return nil
		}
		kept += sizes[name]
		fields = server.With(fields, name, 1)
	}
	if documentBytes-kept < max(leastSaving, documentBytes/4) {
		return nil
	}
	return server.Command("projection", fields)
}
