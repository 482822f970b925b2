package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/internal/scratch"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/servers"
)

// database is a scratch database of either system.
type database struct {
	name, url string
	digest    func(ctx context.Context, check string) (scratch.Digest, error)
	// insert is MongoDB's alone.
	insert func(ctx context.Context, collection string, documents []string) error
}

func (db database) env(prefix string) []string {
	return []string{prefix + "_URL=" + db.url, prefix + "_DATABASE=" + db.name}
}

func (db database) digests(ctx context.Context, checks []string) ([]scratch.Digest, error) {
	digests := make([]scratch.Digest, len(checks))
	for i, check := range checks {
		var err error
		if digests[i], err = db.digest(ctx, check); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

// startServers starts servers of our own, whatever the environment offers, since their settings matter.
func (b *bench) startServers(ctx context.Context, withMongo bool) (err error) {
	if b.postgres, err = b.startPostgres(ctx); err != nil {
		return err
	}
	if err := useClientsOf(b.postgres); err != nil || !withMongo {
		return err
	}
	if b.mongo, err = servers.StartMongo(ctx, servers.MongoOptions{CacheGB: 4}); err != nil {
		return err
	}
	b.cleanup.Add(b.mongo.Close)
	b.mongoAdmin, err = scratch.NewMongo(b.mongo.URL)
	if err == nil {
		b.cleanup.Add(b.mongoAdmin.Drop)
	}
	return err
}

// useClientsOf gives the scripts a psql and a pg_dump of a server's version.
func useClientsOf(server *servers.Postgres) error {
	return os.Setenv("PATH", filepath.Dir(server.Binary)+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

func durable() map[string]string {
	return map[string]string{"fsync": "on", "shared_buffers": "4GB", "max_wal_size": "16GB", "maintenance_work_mem": "512MB"}
}

func (b *bench) startPostgres(ctx context.Context) (*servers.Postgres, error) {
	return b.startPostgresWith(ctx, servers.PostgresOptions{Settings: durable()})
}

func (b *bench) startPostgresWith(ctx context.Context, options servers.PostgresOptions) (*servers.Postgres, error) {
	server, err := servers.StartPostgres(ctx, options)
	if err == nil {
		b.cleanup.Add(server.Close)
	}
	return server, err
}

func (b *bench) newDatabase(ctx context.Context, s system, cleanup *tool.Cleanup) (database, error) {
	if s == mongo {
		db, err := scratch.NewMongo(b.mongo.URL)
		if err != nil {
			return database{}, err
		}
		cleanup.Add(db.Drop)
		return database{db.Name, db.URL, db.Digest, db.Insert}, nil
	}
	return newPostgres(ctx, b.postgres, cleanup)
}

func newPostgres(ctx context.Context, server *servers.Postgres, cleanup *tool.Cleanup) (database, error) {
	db, err := scratch.NewPostgres(ctx, server.URL)
	if err != nil {
		return database{}, err
	}
	cleanup.Add(db.Drop)
	digest := func(ctx context.Context, query string) (scratch.Digest, error) {
		return scratch.Query{DB: db, SQL: query}.Digest(ctx)
	}
	return database{name: db.Name, url: db.URL, digest: digest}, nil
}

// checkpoint keeps one run from paying for what the last one wrote.
func (b *bench) checkpoint(ctx context.Context) error {
	if b.mongoAdmin != nil {
		admin := b.mongoAdmin.Database.Client().Database("admin")
		if err := admin.RunCommand(ctx, bson.D{{Key: "fsync", Value: 1}}).Err(); err != nil {
			return err
		}
	}
	for _, server := range []*servers.Postgres{b.postgres, b.origin} {
		if server == nil {
			continue
		}
		if err := (tool.Shell{}).Run(ctx, "psql", "-X", "-c", "CHECKPOINT", server.URL); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) rows(d dataset) string { return strconv.Itoa(max(1, int(float64(d.rows)*b.scale))) }

// seeded returns the database of a dataset, which the first workload that needs it fills.
func (b *bench) seeded(ctx context.Context, d dataset) (database, error) {
	if db, ok := b.sources[d]; ok {
		return db, nil
	}
	fmt.Fprintln(b.log, "Seeding", d.script)
	db, err := b.newDatabase(ctx, d.system, &b.cleanup)
	if err != nil {
		return db, err
	}
	b.sources[d] = db
	args := []string{"-XqAt", "-v", "ON_ERROR_STOP=1", "-v", "rows=" + b.rows(d), "-f", filepath.Join(b.dir, "data", d.script)}
	if d.system == postgres {
		return db, tool.Shell{}.Run(ctx, "psql", append(args, db.url)...)
	}
	return db, insertPrinted(ctx, db, d.collection, append(args, b.postgres.URL))
}

// insertPrinted inserts the documents that psql prints, one a line.
func insertPrinted(ctx context.Context, db database, collection string, psqlArgs []string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	psql := tool.Shell{}.Command(ctx, "psql", psqlArgs...)
	psql.Stderr = os.Stderr
	stdout, err := psql.StdoutPipe()
	if err != nil {
		return err
	}
	if err := psql.Start(); err != nil {
		return err
	}
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, 64<<20)
	for err == nil {
		var batch []string
		for size := 0; size < 1<<20 && lines.Scan(); size += len(lines.Bytes()) {
			batch = append(batch, lines.Text())
		}
		if err = lines.Err(); len(batch) == 0 {
			break
		}
		err = db.insert(ctx, collection, batch)
	}
	if err != nil {
		stop()
	}
	return errors.Join(err, psql.Wait())
}
