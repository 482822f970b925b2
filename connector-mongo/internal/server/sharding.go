package server

import (
	"context"
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// Sharding is how a collection is sharded.
type Sharding struct {
	// Key is the shard key in BSON, as `shardCollection` takes it.
	Key    []byte `json:"key"`
	Unique bool   `json:"unique,omitempty"`
}

// IsCluster reports whether the database is reached through a router.
func (db *Database) IsCluster(ctx context.Context) (bool, error) {
	s, err := db.connect(ctx)
	return err == nil && s.router, err
}

// IsSharded reports whether a collection is sharded, even if all of its documents lie on one shard.
func (db *Database) IsSharded(ctx context.Context, of Collection) (bool, error) {
	s, err := db.connect(ctx)
	if err != nil || !s.router {
		return false, err
	}
	reply, err := db.Ask(ctx, Command("collStats", of.Name))
	return reply.Field("sharded").IsTrue(), err
}

// ErrShardKeyHidden means that the user may not read the cluster's list of sharded collections.
var ErrShardKeyHidden = errors.New("the user may not read its shard key in `config.collections`")

// ShardKey returns the paths by which a collection is sharded, or nil if it is not. The error may be [ErrShardKeyHidden].
func (db *Database) ShardKey(ctx context.Context, of Collection) (paths []string, _ error) {
	sharding, err := db.ShardingOf(ctx, of)
	if sharding == nil {
		return nil, err
	}
	for it := rawbson.Walk(sharding.Key); it.Next(); {
		paths = append(paths, string(it.Name()))
	}
	return paths, nil
}

// ShardingOf returns nil for a collection or a time series that is not sharded. The error may be [ErrShardKeyHidden].
func (db *Database) ShardingOf(ctx context.Context, of Collection) (*Sharding, error) {
	if sharded, err := db.IsSharded(ctx, of); err != nil || !sharded {
		return nil, err
	}
	names := bson.A{db.Name + "." + of.Name, db.Name + ".system.buckets." + of.Name}
	reply, err := db.ask(ctx, "config", Command("find", "collections", "filter", Command("_id", Command("$in", names)), "readConcern", committed))
	if NotAllowed(err) {
		return nil, ErrShardKeyHidden
	}
	entries := firstBatch(reply)
	if err != nil || !entries.Next() {
		return nil, err
	}
	key, start := rawbson.Begin(nil)
	for it := rawbson.Walk(entries.Value().Field("key").Data); it.Next(); {
		path := string(it.Name())
		if of.Kind == KindTimeSeries { // the cluster has the key of its buckets
			if rest, isMeta := strings.CutPrefix(path, "meta"); isMeta {
				path = string(of.Option("timeseries").Field("metaField").Text()) + rest
			} else {
				path = strings.TrimPrefix(path, "control.min.")
			}
		}
		key = rawbson.AppendField(key, path, it.Value())
	}
	return &Sharding{Key: rawbson.End(key, start), Unique: entries.Value().Field("unique").IsTrue()}, nil
}

// Shard shards a collection, unless it is sharded so already. It must have an index that starts with the key.
func (db *Database) Shard(ctx context.Context, of Collection, how Sharding) error {
	command := Command("shardCollection", db.Name+"."+of.Name, "key", rawbson.Doc(how.Key), "unique", how.Unique)
	if of.Option("collation").Type != rawbson.Absent {
		command = With(command, "collation", Command("locale", "simple"))
	}
	return db.write(ctx, "admin", command)
}
