package state_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/pgstate"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

// oddSchema has every character that quoting or the store's templates could trip on.
const oddSchema = `_f"e'r\r$$y @{now}`

// backend is an empty database, reached through its own driver.
type backend struct {
	// open returns the store as a new process would see it.
	open func() registry.StateStore
	// record calls the ledger on a new transaction, and leaves it to end to commit or roll back.
	record func(registry.Lease, registry.WriteSummary) (end func(commit bool) error, err error)
	// count runs a query in which ~ stands for the tables' prefix.
	count func(query string) int64
	// tables counts what the store has created.
	tables string
}

func eachBackend(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { test(t, newPostgres(t).backend()) })
	t.Run("sqlite", func(t *testing.T) { test(t, newSQLite(t)) })
}

func newSQLite(t *testing.T) backend {
	path := filepath.Join(t.TempDir(), "state.db")
	pool := func() *sql.DB {
		db := must(sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)"))
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	db := pool()
	return backend{
		open: func() registry.StateStore {
			store, _ := sqlitestate.Backend{}.Open(pool())
			return store
		},
		record: func(lease registry.Lease, summary registry.WriteSummary) (func(bool) error, error) {
			_, ledger := sqlitestate.Backend{}.Open(db)
			tx := must(db.Begin())
			return func(commit bool) error {
				if commit {
					return tx.Commit()
				}
				return tx.Rollback()
			}, ledger.RecordDone(t.Context(), tx, lease, summary)
		},
		count: func(query string) (n int64) {
			check(t, db.QueryRow(strings.ReplaceAll(query, "~", "_ferry_")).Scan(&n))
			return n
		},
		tables: `select count(*) from sqlite_schema`,
	}
}

// postgres is a scratch database, owned by a role that is no superuser and has awkward defaults.
type postgres struct {
	t      *testing.T
	role   string
	config *pgxpool.Config
	admin  *pgxpool.Pool
}

func newPostgres(t *testing.T) postgres {
	url := os.Getenv("FERRY_TEST_POSTGRES_URL")
	if url == "" {
		t.Fatal("FERRY_TEST_POSTGRES_URL is not set: run the tests with `make test`")
	}
	ctx := context.Background()
	name, password := "state_"+strings.ToLower(rand.Text()), rand.Text()
	server := must(pgx.Connect(ctx, url))
	t.Cleanup(func() {
		must(server.Exec(ctx, `drop database `+name+` with (force)`))
		must(server.Exec(ctx, `drop role `+name))
		check(t, server.Close(ctx))
	})
	must(server.Exec(ctx, `create role `+name+` login password '`+password+`'`))
	must(server.Exec(ctx, `create database `+name+` owner `+name))
	for _, setting := range []string{
		`statement_timeout = 200`, `lock_timeout = 200`, `idle_in_transaction_session_timeout = 200`,
		`default_transaction_isolation = serializable`, `synchronous_commit = off`,
	} {
		must(server.Exec(ctx, `alter role `+name+` set `+setting))
	}

	p := postgres{t: t, role: name, config: must(pgxpool.ParseConfig(url))}
	p.config.ConnConfig.Database = name
	p.admin = p.pool(func(config *pgxpool.Config) { config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })
	p.config.ConnConfig.User, p.config.ConnConfig.Password = name, password
	return p
}

func (p postgres) pool(adjust func(*pgxpool.Config)) *pgxpool.Pool {
	config := p.config.Copy()
	if adjust != nil {
		adjust(config)
	}
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	p.t.Cleanup(pool.Close)
	return pool
}

func storeOn(pool *pgxpool.Pool) (registry.StateStore, registry.Ledger[*pgx.Conn]) {
	return pgstate.Backend{}.Open(registry.Scoped[*pgxpool.Pool]{Pool: pool, Namespace: oddSchema})
}

func (p postgres) backend() backend {
	return backend{
		open: func() registry.StateStore {
			store, _ := storeOn(p.pool(nil))
			return store
		},
		record: func(lease registry.Lease, summary registry.WriteSummary) (func(bool) error, error) {
			ctx := context.Background()
			_, ledger := storeOn(nil)
			conn := must(pgx.ConnectConfig(ctx, p.config.ConnConfig))
			p.t.Cleanup(func() { _ = conn.Close(ctx) })
			must(conn.Exec(ctx, `begin isolation level read committed;
				set local statement_timeout = 0; set local idle_in_transaction_session_timeout = 0`))
			return func(commit bool) error {
				_, err := conn.Exec(ctx, map[bool]string{true: `commit`, false: `rollback`}[commit])
				return err
			}, ledger.RecordDone(ctx, conn, lease, summary)
		},
		count: func(query string) (n int64) {
			query = strings.ReplaceAll(query, "~", pgx.Identifier{oddSchema}.Sanitize()+".")
			check(p.t, p.admin.QueryRow(p.t.Context(), query).Scan(&n))
			return n
		},
		tables: `select count(*) from pg_namespace where nspname like '\_f%'`,
	}
}

const (
	long    = time.Hour
	expired = -time.Second
)

var (
	ann   = registry.Owner{ID: "ann", Host: "north", PID: 1, Lock: "ann.lock"}
	bob   = registry.Owner{ID: "bob", Host: "south", PID: 2, Lock: "bob.lock"}
	first = registry.PartitionID{Run: "run", Flow: "flow"}
)

// leased makes a run of two partitions, of which ann holds the first.
func leased(t *testing.T, store registry.StateStore) registry.Lease {
	t.Helper()
	check(t, store.Claim(t.Context(), ann, "run", nil, long))
	check(t, store.CreateRun(t.Context(), "run", nil))
	check(t, store.AddPartitions(t.Context(), "run", registry.NewPartitions{Flow: "flow", Parts: make([]registry.PlannedPartition, 2)}))
	return must(store.Acquire(t.Context(), first, ann.ID))
}

// takeOver lets ann's time run out, and gives the run to bob.
func takeOver(t *testing.T, store registry.StateStore) {
	t.Helper()
	check(t, store.Renew(t.Context(), ann.ID, expired))
	check(t, store.Claim(t.Context(), bob, "run", nil, long))
}

func firstState(t *testing.T, store registry.StateStore) registry.PartitionState {
	return must(store.Partitions(t.Context(), "run", "flow"))[0]
}

func rejections(t *testing.T, store registry.StateStore, flow string) (all []registry.Rejection) {
	t.Helper()
	check(t, store.EachRejection(t.Context(), "run", flow, func(_ registry.PartitionID, r registry.Rejection) error {
		all = append(all, r)
		return nil
	}))
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got the error %v, want a %T", err, typed)
	}
	return typed
}

func failure[T any](_ T, err error) error { return err }
