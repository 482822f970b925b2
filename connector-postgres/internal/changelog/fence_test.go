package changelog_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func wantFenced(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if err := conn.PgConn().Exec(t.Context(), sql).Close(); err == nil || !strings.Contains(err.Error(), "takes no more writes") {
		t.Errorf("%s gave %v", sql, err)
	}
}

func TestTheFenceStopsEveryWayOfWriting(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE head (id int PRIMARY KEY); CREATE TABLE t (id serial PRIMARY KEY, head int REFERENCES head ON DELETE CASCADE);
		CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT;
		CREATE TABLE parent (id int); CREATE TABLE heir () INHERITS (parent);
		CREATE TABLE base (id int); CREATE VIEW v AS TABLE base; CREATE TABLE free (id int);
		INSERT INTO head VALUES (1); INSERT INTO t VALUES (1, 1)`)
	f := plan(t, db, registry.FormTyped, "t", "p", "leaf", "heir", "v")
	f.log.Entries[4].Selections = nil
	writes := []string{
		"INSERT INTO t VALUES (9)", "UPDATE t SET id = id + 1", "DELETE FROM head", "TRUNCATE t", "SET LOCAL session_replication_role = replica; DELETE FROM t",
		"INSERT INTO p VALUES (1)", "INSERT INTO p1 VALUES (1)", "INSERT INTO late VALUES (2)", "INSERT INTO root VALUES (1)", "UPDATE parent SET id = 1",
		"INSERT INTO v VALUES (1)", "DELETE FROM base",
	}
	if lines, err := f.PlanFence(t.Context(), f.log); err != nil || !strings.Contains(lines[0], "each of 8 tables") {
		t.Fatalf("got %q and %v", lines, err)
	}
	must(t, f.InstallFence(t.Context(), f.log))
	db.Exec("CREATE TABLE late PARTITION OF p DEFAULT")
	app := session(t, db, "BEGIN; "+strings.Join(writes, "; ")+"; ROLLBACK")
	reader := session(t, db, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
	for range 2 {
		must(t, f.CloseFence(t.Context(), f.log))
		must(t, f.InstallFence(t.Context(), f.log))
	}
	wantFenced(t, reader, "DELETE FROM t")
	for _, write := range writes {
		wantFenced(t, app, write)
	}
	run(t, app, "INSERT INTO free VALUES (1); SELECT nextval('t_id_seq')")

	run(t, reader, "ROLLBACK; BEGIN; TABLE base")
	must(t, f.LiftFence(t.Context(), registry.Log{Run: f.log.Run}))
	run(t, app, strings.Join(writes, "; "))
	wantRefusal(t, f.Clean(t.Context()), "too busy")
	run(t, reader, "ROLLBACK")
	must(t, f.LiftFence(t.Context(), registry.Log{Run: f.log.Run}))
	same(t, db.Rows("SELECT tgname FROM pg_trigger WHERE NOT tgisinternal UNION ALL SELECT nspname FROM pg_namespace WHERE nspname LIKE 'ferry%'"), nil)
}

func TestClosingWaitsForOpenAndPreparedWriters(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(keyed)
	f := follow(t, db, "t")
	must(t, f.InstallFence(t.Context(), f.log))
	wantWait := func(whom string) {
		t.Helper()
		for patience := 100 * time.Millisecond; ; patience *= 2 { // a busy machine may not get as far as waiting
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			err := f.CloseFence(ctx, f.log)
			if cancel(); err != nil && strings.Contains(err.Error(), whom) && errors.Is(err, context.DeadlineExceeded) {
				return
			} else if err == nil || patience > 20*time.Second {
				t.Errorf("closing gave %v", err)
				return
			}
		}
	}
	writer := session(t, db, "SET application_name = slowpoke; BEGIN; INSERT INTO t VALUES (1)")
	wantWait("application slowpoke")
	run(t, writer, "PREPARE TRANSACTION '"+db.Name+"'")
	wantWait("a prepared transaction ('" + db.Name)
	db.Exec("COMMIT PREPARED '" + db.Name + "'")
	must(t, f.CloseFence(t.Context(), f.log))
	f.want("t dirty 1")
}

func TestInstallingNeitherStallsNorDeadlocksWriters(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE a (id int); CREATE TABLE b (id int)")
	f := plan(t, db, registry.FormTyped, "a", "b")
	writer := session(t, db, "BEGIN; INSERT INTO b VALUES (1)")
	var installing errgroup.Group
	installing.Go(func() error { return f.InstallFence(t.Context(), f.log) })
	eventually(t, db, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 'b'::regclass", nil)
	db.Exec("SET lock_timeout = '10s'; INSERT INTO b VALUES (2)")
	run(t, writer, "INSERT INTO a VALUES (1); COMMIT")
	must(t, installing.Wait())
}

func TestOurOwnObjectsShowNowhereAndCleanRemovesThem(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(keyed + "; INSERT INTO t VALUES (1); CREATE PUBLICATION ferry_theirs")
	f := plan(t, db, registry.FormTyped, "t")
	before := f.log.Entries[0].Entity
	marks, err := f.Mark(t.Context(), []registry.Entity{before})
	must(t, err)
	f.open()
	must(t, f.InstallFence(t.Context(), f.log))
	must(t, f.CloseFence(t.Context(), f.log))
	f.want()
	if f.discover(registry.FormTyped, "t"); string(f.log.Entries[0].Entity.Detail) != string(before.Detail) {
		t.Errorf("the table was\n%s\nand is\n%s", before.Detail, f.log.Entries[0].Entity.Detail)
	}
	if proof, err := f.Prove(t.Context(), before, marks[0]); err != nil || !proof.Unchanged {
		t.Errorf("got %+v and %v", proof, err)
	}
	lines, err := f.PlanClean(t.Context())
	if plan := strings.Join(lines, "\n"); err != nil || len(lines) != 4 || !strings.Contains(plan, "lift the fence") || !strings.Contains(plan, "drop the replication slot") {
		t.Errorf("got %q and %v", lines, err)
	}
	for range 2 {
		must(t, f.Clean(t.Context()))
	}
	db.Exec("DELETE FROM t")
	same(t, db.Rows("SELECT pubname FROM pg_publication UNION ALL SELECT tgname FROM pg_trigger UNION ALL SELECT slot_name"+ourSlot), []string{"ferry_theirs"})
}
