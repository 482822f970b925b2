package changelog_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestTheFenceCoversWhatAFunctionReads(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE hidden (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF hidden DEFAULT; CREATE TABLE named (n int); CREATE TABLE free (n int);
		CREATE MATERIALIZED VIEW m AS SELECT count(*) n FROM free;
		CREATE FUNCTION total(name text) RETURNS int STABLE LANGUAGE plpgsql AS $$DECLARE found int; BEGIN
			EXECUTE 'SELECT sum(n) FROM ' || name INTO found; RETURN found + (SELECT sum(n) FROM hidden) + (SELECT n FROM m); END$$;
		CREATE VIEW v AS SELECT 1 id, total('named'); CREATE VIEW failing AS SELECT total('gone')`)
	f := plan(t, db, registry.FormTyped, "v", "failing")
	if lines, err := f.PlanFence(t.Context(), f.log); err != nil || !strings.Contains(lines[0], "each of 3 tables") || !strings.HasSuffix(lines[2], ": a refresh of `public.m`") {
		t.Errorf("got %q and %v", lines, err)
	}
	must(t, f.InstallFence(t.Context(), f.log))
	must(t, f.CloseFence(t.Context(), f.log))
	app := session(t, db, "INSERT INTO free VALUES (1)")
	for _, table := range []string{"hidden", "part", "named"} {
		wantFenced(t, app, "INSERT INTO "+table+" VALUES (1)")
	}
	must(t, f.LiftFence(t.Context(), f.log))
	run(t, app, "INSERT INTO named VALUES (1)")
}
