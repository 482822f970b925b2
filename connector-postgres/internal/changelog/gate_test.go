package changelog_test

import (
	"errors"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestALateCallLeavesTheFenceAsItIs(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(keyed)
	f, app := plan(t, db, registry.FormTyped, "t"), session(t, db, "SELECT 1")
	first, second := f.log, f.log
	first.Cutover, second.Cutover = 1, 2
	wantLate := func(err error) {
		t.Helper()
		if !errors.Is(err, registry.ErrStaleLease) {
			t.Fatalf("a late call gave %v", err)
		}
	}
	for _, reading := range []string{"BEGIN; TABLE t", "SELECT 1"} { // a reader keeps the lifted fence's trigger there
		must(t, f.InstallFence(t.Context(), first))
		reader := session(t, db, reading)
		must(t, f.LiftFence(t.Context(), first))
		wantLate(f.CloseFence(t.Context(), first))
		run(t, app, "DELETE FROM t")
		run(t, reader, "ROLLBACK")
	}

	must(t, f.InstallFence(t.Context(), second))
	wantLate(f.CloseFence(t.Context(), first))
	run(t, app, "DELETE FROM t")
	must(t, f.CloseFence(t.Context(), second))
	wantLate(f.InstallFence(t.Context(), first))
	wantLate(f.LiftFence(t.Context(), first))
	wantFenced(t, app, "DELETE FROM t")
	must(t, f.Clean(t.Context()))
	run(t, app, "DELETE FROM t")
}

func TestAForeignTableCannotBeFenced(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE far (id int) SERVER files OPTIONS (filename '/dev/null'); CREATE VIEW v AS TABLE far`)
	for _, name := range []string{"far", "v"} {
		f := plan(t, db, registry.FormTyped, name)
		_, err := f.PlanFence(t.Context(), f.log)
		wantRefusal(t, err, "`public.far` is a foreign table", "--no-fence")
		wantRefusal(t, f.InstallFence(t.Context(), f.log), "foreign table")
	}
}
