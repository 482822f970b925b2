package source_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	ourBackends = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ferry'"
	terminate   = "SELECT pg_terminate_backend(pid) " + ourBackends
)

func share(t *testing.T, src *source.Source, entities ...registry.Entity) registry.Snapshot {
	t.Helper()
	snapshot, err := src.Snapshot(t.Context(), entities)
	must(t, err)
	t.Cleanup(snapshot.Close)
	return snapshot
}

func under(snapshot registry.Snapshot, entity registry.Entity) registry.ReadRequest {
	r := request(entity, registry.FormTyped)
	r.Snapshot = snapshot.ID()
	return r
}

// readShared reads all of an entity under a snapshot of its own.
func readShared(t *testing.T, src *source.Source, entity registry.Entity) []string {
	t.Helper()
	snapshot := share(t, src, entity)
	defer snapshot.Close()
	return readRows(t, src, under(snapshot, entity))
}

func await(t *testing.T, db *pgtest.Database, condition string) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); db.Text("SELECT "+condition) != "t"; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", condition)
		}
	}
}

func TestSnapshotFixesTheRowsAndKeepsRewritesOut(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t AS SELECT generate_series(1, 5) id; CREATE MATERIALIZED VIEW m AS TABLE t;
		CREATE TABLE behind AS TABLE t; CREATE VIEW v AS TABLE behind;
		CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT; INSERT INTO root TABLE t`)
	src, want := open(db), db.Rows("TABLE t")
	entities := []registry.Entity{discover(t, src, "t"), discover(t, src, "m"), discover(t, src, "v"), discover(t, src, "root")}
	snapshot := share(t, src, entities...)
	db.Exec("DELETE FROM t; DELETE FROM behind; DELETE FROM root; SET lock_timeout = 10")
	rewrites := []string{"TRUNCATE t", "REFRESH MATERIALIZED VIEW m", "TRUNCATE behind", "TRUNCATE leaf"}
	for _, sql := range rewrites {
		if _, err := db.Conn.Exec(t.Context(), sql); err == nil {
			t.Errorf("%s was let through", sql)
		}
	}
	other := open(db) // as another process would
	for _, entity := range entities {
		sameRows(t, readRows(t, other, under(snapshot, entity)), want)
	}
	snapshot.Close()
	db.Exec("RESET lock_timeout; " + strings.Join(rewrites, "; "))
}

func TestLostSnapshotIsReported(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE t AS SELECT g id, 0 v FROM generate_series(1, 1000) g; ALTER TABLE t ADD PRIMARY KEY (id)")
	src := open(db)
	entity := discover(t, src, "t")
	parts, err := src.Partition(t.Context(), entity, registry.PartitionGoal{Rows: 250, Bytes: noByteGoal})
	must(t, err)
	snapshot := share(t, src, entity)
	db.Exec(terminate + " AND state = 'idle in transaction'")
	db.Exec("UPDATE t SET v = 1 WHERE id = 1")
	db.Exec("VACUUM FULL t")
	await(t, db, "count(*) = 0 "+ourBackends+" AND state <> 'idle'")
	if err := src.Read(t.Context(), under(snapshot, entity), discard); !errors.Is(err, registry.ErrSnapshotLost) {
		t.Fatalf("a read under a dead snapshot gave %v", err)
	}
	var rows []string
	r := under(share(t, src, entity), entity)
	for _, r.Partition = range parts {
		rows = append(rows, readRows(t, src, r)...)
	}
	sameRows(t, rows, db.Rows("TABLE t"))
}

func TestSnapshotGivesWayToQueuedDDL(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	owner := db.NewOwner()
	owner.Exec("CREATE TABLE t AS SELECT 1 id")
	src := open(db)
	entity := discover(t, src, "t")
	snapshot := share(t, src, entity)
	altered := make(chan error)
	go func() {
		_, err := owner.Conn.Exec(t.Context(), "ALTER TABLE t ADD note text")
		altered <- err
	}()
	await(t, db, "count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	if err := src.Read(t.Context(), under(snapshot, entity), discard); !errors.Is(err, registry.ErrSnapshotLost) {
		t.Errorf("a read behind queued DDL gave %v", err)
	}
	snapshot.Close()
	must(t, <-altered)
}

func TestRoleSettingsDoNotBreakReads(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	loader := db.NewOwner()
	loader.Exec(`CREATE TABLE t AS SELECT 7 id;
		CREATE FUNCTION slowly() RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN (SELECT id FROM t); END';
		CREATE VIEW slow AS SELECT slowly()`)
	for _, setting := range db.Rows("SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')") {
		db.Exec("ALTER ROLE " + loader.Role + " SET " + setting + " = '200ms'")
	}
	db.Exec("ALTER ROLE " + loader.Role + " SET default_transaction_isolation = serializable")
	src := open(loader)
	entity := discover(t, src, "slow")
	snapshot := share(t, src, entity)
	for range 2 { // by the second, the holder has been idle too long
		sameRows(t, readRows(t, src, under(snapshot, entity)), []string{"7"})
	}
}

func TestAFailedReadIsNeverTheEnd(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE VIEW endless AS SELECT generate_series(1, 2000000000) id;
		CREATE VIEW failing AS SELECT 1 / (5000 - g) FROM generate_series(1, 9000) g;
		CREATE VIEW asleep AS SELECT pg_sleep(600)::text; CREATE TABLE changed AS SELECT 1 id`)
	src := open(db)
	read := func(ctx context.Context, name string, emit func(registry.Batch) error) error {
		r := request(discover(t, src, name), registry.FormNative)
		r.Limits.Rows = 1000
		err := src.Read(ctx, r, emit)
		await(t, db, "count(*) = 0 "+ourBackends+" AND state <> 'idle'")
		return err
	}

	if err := read(t.Context(), "failing", discard); err == nil || registry.KindOf(err) != registry.Permanent {
		t.Errorf("a failing query gave %v", err)
	}
	full := errors.New("full")
	if err := read(t.Context(), "endless", func(registry.Batch) error { return full }); err == nil || err.Error() != "full" || !errors.Is(err, full) {
		t.Errorf("emit's error became %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := read(ctx, "endless", func(registry.Batch) error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled read gave %v", err)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := read(ctx, "asleep", discard); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a read past its deadline gave %v", err)
	}
	err := read(t.Context(), "endless", func(registry.Batch) error { db.Exec(terminate + " AND state = 'active'"); return nil })
	if registry.KindOf(err) != registry.Transient {
		t.Errorf("a cut connection gave %v", err)
	}

	stale := discover(t, src, "changed")
	db.Exec("ALTER TABLE changed ALTER id TYPE real")
	for _, form := range []registry.Form{registry.FormTyped, registry.FormNative} {
		if err := src.Read(t.Context(), request(stale, form), discard); err == nil || !strings.Contains(err.Error(), "`id` has changed") {
			t.Errorf("a column of another type gave %v", err)
		}
	}
}
