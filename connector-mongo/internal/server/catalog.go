package server

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// OwnPrefix starts the name of every collection that ferry keeps for itself.
const OwnPrefix = "_ferry"

// The kinds of collection, as the server names them.
const (
	KindPlain      = "collection"
	KindView       = "view"
	KindTimeSeries = "timeseries"
)

// Collection is a collection, a view or a time series. It is stored with runs.
type Collection struct {
	Name string `json:"name"`
	Kind string `json:"kind,omitempty"`
	// UUID is set for a plain collection. A command that carries it fails if another collection has taken the name; see
	// [Collection.Pin].
	UUID []byte `json:"uuid,omitempty"`
	// Options is the BSON that the collection was created with.
	Options []byte `json:"options,omitempty"`
	// At says which writes a read of the collection sees.
	At ReadPoint `json:"-"`
}

// Option returns one of the options that the collection was created with.
func (c Collection) Option(name string) rawbson.Value { return rawbson.Doc(c.Options).Field(name) }

// Capped reports whether the collection drops old documents to make room.
func (c Collection) Capped() bool {
	return c.Option("capped").IsTrue()
}

// Pin makes a command fail if the collection has been dropped or replaced. Without it a read
// would find nothing, and a write would create the collection again.
func (c Collection) Pin(command bson.D) bson.D {
	if c.UUID == nil {
		return command
	}
	return With(command, "collectionUUID", bson.Binary{Subtype: bson.TypeBinaryUUID, Data: c.UUID})
}

// Explain rewords the error of a pinned command whose collection was dropped or replaced. It returns any other as it is.
func (c Collection) Explain(err error) error {
	if HasCode(err, CodeUUIDMismatch) {
		return fmt.Errorf("the collection `%s` was dropped or replaced during the run: %w", c.Name, err)
	}
	return err
}

// IsInternal reports whether a collection belongs to the server or to ferry.
func IsInternal(name string) bool {
	return strings.HasPrefix(name, "system.") || strings.HasPrefix(name, OwnPrefix)
}

// Catalog is a database's collections by name.
type Catalog map[string]Collection

// Catalog lists the collections of the given names, or all if none are given.
func (db *Database) Catalog(ctx context.Context, names ...string) (Catalog, error) {
	command := Command("listCollections", 1)
	if len(names) > 0 {
		command = With(command, "filter", Command("name", Command("$in", names)))
	}
	return db.list(ctx, command)
}

func (db *Database) list(ctx context.Context, command bson.D) (Catalog, error) {
	var entries []struct {
		Name, Type string
		Options    bson.Raw
		Info       struct{ UUID bson.Binary }
	}
	if err := db.each(ctx, command, Pace{}, Into(&entries)); err != nil {
		return nil, fmt.Errorf("listing the collections of `%s`: %w", db.Name, err)
	}
	catalog := make(Catalog, len(entries))
	for _, entry := range entries {
		c := Collection{Name: entry.Name, Kind: entry.Type, Options: entry.Options}
		if c.Kind == KindPlain {
			c.UUID = entry.Info.UUID.Data
		}
		catalog[c.Name] = c
	}
	return catalog, nil
}

// Underlying follows views to the collection that holds their data.
func (c Catalog) Underlying(of Collection) Collection {
	for range len(c) {
		on := of.Option("viewOn")
		if of.Kind != KindView || on.Type != rawbson.String {
			break
		}
		of = c[string(on.Text())]
	}
	return of
}

// Identity is the UUID of the collection that holds the data, so it changes when that is dropped and created again.
func (c Catalog) Identity(of Collection) string {
	if of = c.Underlying(of); of.Kind == KindTimeSeries {
		of = c["system.buckets."+of.Name]
	}
	return hex.EncodeToString(of.UUID)
}

// Stats is the server's estimate of a collection.
type Stats struct {
	Rows, Bytes int64
	// Sharded means that the documents lie on several shards, where _id need not be unique.
	Sharded bool
}

// RowBytes is the mean size of a document.
func (s Stats) RowBytes() int64 { return s.Bytes / max(s.Rows, 1) }

// Stats asks the server for its estimates, and reads no documents.
func (db *Database) Stats(ctx context.Context, of Collection) (Stats, error) {
	var shards []struct{ Rows, Bytes float64 }
	stages := bson.A{
		Command("$collStats", Command("storageStats", bson.D{})),
		Command("$project", Command("rows", "$storageStats.count", "bytes", "$storageStats.size")),
	}
	err := db.each(ctx, Command("aggregate", of.Name, "pipeline", stages, "cursor", bson.D{}), Pace{}, Into(&shards))
	if err != nil && !HasCode(err, CodeNamespaceNotFound) {
		return Stats{}, err
	}
	stats := Stats{Sharded: len(shards) > 1}
	for _, shard := range shards {
		stats.Rows += int64(shard.Rows)
		stats.Bytes += int64(shard.Bytes)
	}
	return stats, nil
}

// Count counts the documents one by one, up to limit if that is positive.
func (db *Database) Count(ctx context.Context, of Collection, limit int64) (int64, error) {
	if limit > 0 {
		return db.CountAfter(ctx, of, Command("$limit", limit))
	}
	return db.CountAfter(ctx, of)
}

// CountAfter counts the documents that come out of some stages of a pipeline.
func (db *Database) CountAfter(ctx context.Context, of Collection, stages ...any) (count int64, _ error) {
	err := db.Aggregate(ctx, of, append(slices.Clip(stages), Command("$count", "n")), Pace{}, func(document []byte) error {
		count = rawbson.Doc(document).Field("n").Int()
		return nil
	})
	return count, err
}

// OwnCollections lists the collections that ferry keeps for itself.
func (db *Database) OwnCollections(ctx context.Context) (Catalog, error) {
	return db.list(ctx, Command("listCollections", 1, "filter", Command("name", Command("$regex", "^"+OwnPrefix+"_"))))
}
