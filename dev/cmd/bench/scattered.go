package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/internal/scratch"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/servers"
)

// directVersion is the first PostgreSQL that reads ahead by itself, and so is usable without the system's cache.
const directVersion = "18"

// scatteredWorkloads copy records whose keys have nothing to do with their order, from a server with a cache of 64 MB.
func scatteredWorkloads() []workload {
	const rows = 2_000_000
	return []workload{
		{
			name: "scattered", source: dataset{system: postgres, script: "scattered.sql", rows: rows}, target: postgres, smallCache: true,
			peers: []contender{pgDump()}, checks: []string{"TABLE scattered"},
		},
		{
			name: "scattered-mongo", source: dataset{system: mongo, script: "scattered-documents.sql", collection: "scattered", rows: rows}, target: postgres, smallCache: true,
			peers:    []contender{ingestr("$MONGO_URL", "$SOURCE_DATABASE.scattered", "scattered")},
			expected: `psql -q -v rows=$ROWS -f "$DATA/scattered.sql" -c 'ALTER TABLE scattered RENAME id TO _id' "$TARGET_URL"`,
			checks:   []string{"SELECT _id::uuid, n::bigint, body FROM scattered"},
		},
	}
}

// raceFromSmallCache is race on servers that last for one workload.
func (b *bench) raceFromSmallCache(ctx context.Context, w workload) (_ []result, err error) {
	own, path := &bench{options: b.options, dir: b.dir, postgres: b.postgres, sources: map[dataset]database{}}, os.Getenv("PATH")
	defer func() { err = errors.Join(err, own.cleanup.Run(), os.Setenv("PATH", path)) }()
	start := own.startSmallPostgres
	if w.source.system == mongo {
		start = own.startSmallMongo
	}
	if err := start(ctx, w.source); err != nil {
		return nil, err
	}
	return own.race(ctx, w)
}

// startSmallPostgres also starts a target of the same version, since an older one refuses its dumps.
func (b *bench) startSmallPostgres(ctx context.Context, d dataset) (err error) {
	small := durable()
	small["shared_buffers"], small["debug_io_direct"], small["autovacuum"] = "64MB", "data", "off"
	if b.origin, err = b.startPostgresWith(ctx, servers.PostgresOptions{Version: directVersion, Settings: small}); err != nil {
		return err
	}
	if err := useClientsOf(b.origin); err != nil {
		return err
	}
	b.postgres = b.origin // which is where sources are made
	source, err := b.seeded(ctx, d)
	if err != nil {
		return err
	}
	b.pageReads = func(ctx context.Context) (float64, error) {
		// A session's counts are in once it has ended.
		text, err := tool.Shell{}.Output(ctx, "psql", "-XqAt", source.url, "-c", `DO $$ BEGIN
			WHILE EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND application_name IN ('ferry', 'pg_dump', 'psql')) LOOP
				PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
			END LOOP; END $$`,
			"-c", "SELECT sum(heap_blks_read) / sum(pg_relation_size(relid) / 8192) FROM pg_statio_user_tables")
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(text), 64)
	}
	b.postgres, err = b.startPostgresWith(ctx, servers.PostgresOptions{Version: directVersion, Settings: durable()})
	return err
}

// startSmallMongo leaves the system's cache in use, so its reads cost less than a disk's.
func (b *bench) startSmallMongo(ctx context.Context, d dataset) (err error) {
	if b.mongo, err = servers.StartMongo(ctx, servers.MongoOptions{Args: []string{"--wiredTigerEngineConfigString", "cache_size=64M"}}); err != nil {
		return err
	}
	b.cleanup.Add(b.mongo.Close)
	if b.mongoAdmin, err = scratch.NewMongo(b.mongo.URL); err != nil {
		return err
	}
	b.cleanup.Add(b.mongoAdmin.Drop)
	source, err := b.seeded(ctx, d)
	b.pageReads = func(ctx context.Context) (float64, error) {
		var stats struct {
			Size       float64
			WiredTiger struct{ Cache map[string]float64 } `bson:"wiredTiger"`
		}
		err := b.mongoAdmin.Database.Client().Database(source.name).RunCommand(ctx, bson.M{"collStats": d.collection}).Decode(&stats)
		return stats.WiredTiger.Cache["bytes read into cache"] / stats.Size, err
	}
	return err
}

// measureReads is measure, with the source's page reads where they are counted.
func (b *bench) measureReads(ctx context.Context, shell tool.Shell, script string) (sample, error) {
	if b.pageReads == nil {
		return measure(ctx, shell, script)
	}
	before, err := b.pageReads(ctx)
	if err != nil {
		return sample{}, err
	}
	s, err := measure(ctx, shell, script)
	if err != nil {
		return s, err
	}
	after, err := b.pageReads(ctx)
	s.pageReads = after - before
	return s, err
}

// pageReads is empty where none were counted.
func (r result) pageReads() string {
	if reads := median(r.sorted(func(s sample) float64 { return s.pageReads })); reads > 0 {
		return fmt.Sprintf("%.2f", reads)
	}
	return ""
}
