package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestWholeDatabaseIsFollowedAndCutOver(t *testing.T) {
	t.Parallel()
	owner := dbNewRole(t)
	source, target := owner.owns(t, everything), owner.owns(t, "SELECT 1")
	source.Exec("ALTER DATABASE " + source.Name + " SET work_mem = '5MB'")
	p := uxProject(t, source.URL, owner.url(t, target))
	following := p.Start("copy", "--follow")
	awaitFollowing(following)
	run := slices.DeleteFunc(uxPrinted(t, following.SoFar(), "resume"), func(word string) bool { return word == "resume" })
	target.Want(guardsInForce)
	target.Want("SELECT count(*) FROM pg_class WHERE relforcerowsecurity OR relkind = 'm' AND relispopulated", "0")

	source.Exec(`UPDATE people SET age = 31, mood = 'sad' WHERE id = 1; INSERT INTO people (email) VALUES ('cy@example.com'); DELETE FROM bills;
		INSERT INTO visits VALUES ('2026-01-01', 3, 'c'); UPDATE secrets SET who = 'cy' WHERE id = 2; INSERT INTO animals (keeper) VALUES (3);
		SET LOCAL ROLE ` + string(owner) + `; SELECT nextval('tickets'), lo_put(70001, 0, 'J'), lo_unlink(70002), lo_from_bytea(70003, 'new');
		REFRESH MATERIALIZED VIEW moods; REFRESH MATERIALIZED VIEW total`)
	reference := wholeReference(t, source)
	reference.Exec("DO $$DECLARE name text; BEGIN FOR name IN SELECT pubname FROM pg_publication LOOP EXECUTE 'DROP PUBLICATION ' || name; END LOOP; END$$")
	wholeRun(p, run, "cutover", "--yes").WantExit(0).WantOutput("the application may move", "verified")
	following.Wait().WantExit(0)
	testkit.EqualDumps(t, reference.Dump(), target.Dump())
	testkit.EqualTables(t, source, target, "moods", "total")
	target.Want(wholeSettings, "work_mem=5MB")

	// The fence is no part of the source's schema.
	second := testkit.NewPostgres(t)
	wholeCopy(t, uxProject(t, source.URL, second.URL), 0)
	if dump := strings.Join(second.Dump(), "\n"); strings.Contains(dump, "ferry_follow") {
		t.Errorf("a copy of the fenced source has:\n%s", dump)
	}
}

func TestMaterializedViewsAreFilledBeforeThePause(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	f.source.Exec("CREATE MATERIALIZED VIEW names AS SELECT name FROM teams; CREATE UNIQUE INDEX ON names (name)")
	run := f.once()
	writer := dbBegin(t, f.source, "INSERT INTO teams (name) VALUES ('late')")
	process := f.Start("cutover", "--yes", run)
	process.Await("a filled view", func() bool {
		return f.target.Text("SELECT relispopulated FROM pg_class WHERE relname = 'names'") == "t"
	})
	f.target.Want("SELECT count(*) FROM names", "3")
	dbMust(t, writer.Commit(t.Context()))
	process.Wait().WantExit(0)
	f.target.Want("SELECT count(*) FROM names", "4")
}

// printedStatements returns the SQL that a help asks to run in the target.
func printedStatements(t *testing.T, result testkit.Result) string {
	t.Helper()
	_, rest, _ := strings.Cut(result.WantOutput("in the target, run:").Stderr, "in the target, run:")
	return rest[:strings.LastIndex(rest, ";\n")]
}

func TestANewTableStopsFollowingUntilTheTargetHasIt(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	run := f.once()
	f.source.Exec(`CREATE TABLE notes (id serial PRIMARY KEY, team int REFERENCES teams); INSERT INTO notes (team) VALUES (1), (2);
		CREATE TRIGGER noted AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION note();
		DO $$BEGIN EXECUTE format('ALTER TABLE notes OWNER TO %s', (SELECT relowner::regrole FROM pg_class WHERE relname = 'teams')); END$$`)
	stopped := f.Run("resume", "--once", run).WantExit(8).WantOutput("a new table, `public.notes`", "CREATE TABLE public.notes")
	f.Run("resume", "--once", "--accept-changes", run).WantExit(4).WantOutput("the target lacks the source's new table", "CREATE TABLE public.notes", "no flow loads")

	f.target.Exec(printedStatements(t, stopped))
	f.Write(map[string]string{"flows/notes.yaml": liveFlows(liveCopy("notes"))})
	f.Run("resume", "--once", "--accept-changes", run).WantExit(0)
	f.target.Want(guardsInForce)
	f.source.Exec(guardedSwap + "INSERT INTO notes (team) VALUES (2)")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.wantEqual("teams", "staff", "audit", "notes")
	f.target.Want(guardsInForce, "note", "noted", "notes_team_fkey t", "staff_team_fkey t")
	f.target.Want("SELECT nextval('notes_id_seq'), nextval('teams_id_seq')", "4|4")
}

func TestAChangedSchemaBlocksCutoverUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	run := f.once()
	f.source.Exec("CREATE INDEX by_team ON staff (team); ALTER TABLE staff DROP CONSTRAINT staff_team_fkey")
	blocked := f.Run("cutover", "--yes", run).WantExit(8).WantOutput("has gained the index `public.by_team`", "`staff_team_fkey on public.staff` was dropped")
	f.source.Exec(guardedSwap)

	f.target.Exec(printedStatements(t, blocked))
	f.Run("resume", "--once", "--accept-changes", run).WantExit(0)
	f.Run("cutover", "--yes", run).WantExit(0)
	f.wantEqual("teams", "staff", "audit")
	f.target.Want(guardsInForce, "note")
}

func TestFollowingIntoATargetThatWasCarriedBefore(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	f.Run("run").WantExit(0)
	f.source.Exec(guardedSwap)
	run := f.Run("run", "--once", "--mode", "sync").WantExit(0).RunID()
	f.target.Want(guardsInForce)
	f.source.Exec("INSERT INTO teams (name) VALUES ('last')")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.wantMoved()
}

func TestLargeObjectsThatComeLaterNeedAChoiceIfAFlowFilters(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	filtered := strings.Replace(liveCopy("staff"), "sink: target,", "sink: target, where: id > 1,", 1)
	f.Write(map[string]string{"flows/all.yaml": liveFlows(liveCopy("teams"), filtered, liveCopy("audit"))})
	run := f.once()
	f.source.Exec("SELECT lo_from_bytea(0, 'private')")
	f.Run("cutover", "--yes", run).WantExit(8).WantOutput("has gained large objects")
	f.Run("resume", "--once", "--accept-changes", run).WantExit(4).WantOutput("large objects may hold")
	f.target.Want("SELECT count(*) FROM pg_largeobject_metadata", "0")
}

func TestCutoverBringsTheRowsThatAnExtensionsTableGetsLater(t *testing.T) {
	t.Parallel()
	const extension = `CREATE EXTENSION citext; CREATE TABLE systems (id int PRIMARY KEY); ALTER EXTENSION citext ADD TABLE systems;
		UPDATE pg_extension SET extconfig = ARRAY['systems'::regclass::oid], extcondition = '{WHERE id > 100}' WHERE extname = 'citext';`
	f := newLiveFixture(t, extension+"CREATE TABLE t (id int PRIMARY KEY)", liveCopy("t"))
	f.target.Exec(extension)
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	run := f.once()
	f.source.Exec("INSERT INTO systems VALUES (1), (101)")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.target.Want("TABLE systems", "101")
}

func TestWholeMongoDatabaseIsFollowedAndCutOver(t *testing.T) {
	t.Parallel()
	source, target := newLiveSource(t, "mongo").mongo, testkit.NewMongo(t)
	source.Insert("sessions", `{"_id": 1, "email": "a@x", "seen": {"$date": "2020-01-01T00:00:00Z"}}`)
	dbCommand(t, source, `{"createIndexes": "sessions", "indexes": [{"name": "ttl", "key": {"seen": 1}, "expireAfterSeconds": 1500000000},
		{"name": "email", "key": {"email": 1}, "unique": true}]}`)
	p := uxProject(t, source.URL, target.URL)
	_, run := wholeCopy(t, p, 0, "--once")
	run = slices.DeleteFunc(run, func(word string) bool { return word == "--once" })
	if listing := strings.Join(wholeListing(t, target), "\n"); strings.Contains(listing, "expireAfterSeconds") || !strings.Contains(listing, "unique") {
		t.Errorf("before cutover the target has:\n%s", listing)
	}

	const view = `{"create": "emails", "viewOn": "sessions", "pipeline": [{"$project": {"email": 1}}]}`
	dbCommand(t, source, view)
	source.Insert("sessions", `{"_id": 2, "email": "b@x"}`)
	wholeRun(p, run, "cutover", "--yes", "--no-fence").WantExit(8).WantOutput("`emails`")
	wholeRun(p, run, "resume", "--once", "--accept-changes").WantExit(4).WantOutput("a new view, `emails`")
	dbCommand(t, target, view)
	wholeRun(p, run, "resume", "--once", "--accept-changes").WantExit(0)
	wholeRun(p, run, "cutover", "--yes", "--no-fence").WantExit(0)
	testkit.EqualDumps(t, wholeListing(t, source), wholeListing(t, target))
}
