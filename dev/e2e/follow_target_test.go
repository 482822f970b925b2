package e2e

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	guardedSchema = `CREATE TABLE teams (id serial PRIMARY KEY, name text UNIQUE);
		CREATE TABLE staff (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, team int REFERENCES teams ON DELETE CASCADE);
		CREATE TABLE audit (id serial PRIMARY KEY, what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit (what) VALUES (TG_OP); RETURN NULL; END';
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON teams FOR EACH ROW EXECUTE FUNCTION note();`
	guardedRows = `INSERT INTO teams (name) VALUES ('a'), ('b'), ('c'); INSERT INTO staff (team) VALUES (1), (2), (3);`
	// guardedSwap swaps two unique values, and deletes a row that cascades.
	guardedSwap = `UPDATE teams SET name = 'passing' WHERE id = 1; UPDATE teams SET name = 'a' WHERE id = 2; UPDATE teams SET name = 'b' WHERE id = 1;
		DELETE FROM teams WHERE id = 3;`
	guardsInForce = `SELECT concat(conname, ' ', convalidated) FROM pg_constraint WHERE contype = 'f' AND connamespace = 'public'::regnamespace
		UNION ALL SELECT tgname FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D' ORDER BY 1`
)

// newGuardedFixture follows into tables that were made beforehand, or else that are carried. The target's login is no superuser.
func newGuardedFixture(t *testing.T, carried bool) *liveFixture {
	owner, beforehand := dbNewRole(t), guardedSchema
	if carried {
		beforehand = "SELECT 1"
	}
	f := &liveFixture{t: t, source: owner.owns(t, guardedSchema+guardedRows), target: owner.owns(t, beforehand)}
	f.connectAs(owner, liveCopy("teams"), liveCopy("staff"), liveCopy("audit"))
	if carried {
		f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	}
	return f
}

// connectAs writes the config, with a role as the target's login.
func (f *liveFixture) connectAs(role dbRole, flows ...string) {
	source, target := liveSystem{pg: f.source}, liveSystem{pg: f.target}
	f.Project = liveProject(f.t, source, target, flows...)
	login := strings.Replace(target.connection("target"), f.target.URL, role.url(f.t, f.target), 1)
	f.Write(map[string]string{"connections.yaml": "connections:" + source.connection("source") + login})
}

func eachGuarded(t *testing.T, test func(*liveFixture)) {
	t.Parallel()
	for name, carried := range map[string]bool{"made beforehand": false, "carried": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newGuardedFixture(t, carried))
		})
	}
}

// holdLock takes a lock until release is called.
func holdLock(t *testing.T, db *testkit.Postgres, lock string) (release func()) {
	t.Helper()
	return dbHold(t, db, "LOCK TABLE "+lock)
}

func awaitLockWait(process *testkit.Process, db *testkit.Postgres, table string) {
	process.Await("a wait for "+table, func() bool {
		return db.Text(`SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = $1::regclass
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, table) == "t"
	})
}

// holdInStep starts a cutover, and holds it in step 3, 4 or 5.
func (f *liveFixture) holdInStep(step int, args ...string) (process *testkit.Process, release func()) {
	release = holdLock(f.t, f.target, "staff IN ROW EXCLUSIVE MODE")
	process = f.Start(append([]string{"cutover", "--yes"}, args...)...)
	awaitLockWait(process, f.target, "staff")
	for _, next := range []struct {
		db          *testkit.Postgres
		table, mode string
	}{{f.source, "staff", "ACCESS EXCLUSIVE"}, {f.target, "staff", "SHARE UPDATE EXCLUSIVE"}}[:step-3] {
		earlier := release
		release = holdLock(f.t, next.db, next.table+" IN "+next.mode+" MODE")
		earlier()
		if next.db == f.target {
			awaitLockWait(process, next.db, next.table)
			continue
		}
		// In step 4 it may wait for the lock's holder as for a writer, which shows in no lock.
		process.Await("the end of step 3", func() bool {
			return f.target.Text("SELECT count(*) FROM pg_constraint WHERE conname = 'staff_team_fkey'") == "1"
		})
	}
	return process, release
}

// wantMoved checks that the target is all that the source was, and that an application can go on there.
func (f *liveFixture) wantMoved() {
	f.t.Helper()
	f.wantEqual("teams", "staff", "audit")
	f.target.Want(guardsInForce, "note", "staff_team_fkey t")
	const positions = "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'public'"
	testkit.EqualQueries(f.t, f.source, positions, f.target, positions)
	f.wantSlots("0")
}

func TestKeysAndTriggersArePostponedUntilCutover(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		run := f.once()
		f.target.Want(guardsInForce)
		f.source.Exec(guardedSwap)
		f.catchUp(run)
		f.wantEqual("teams", "staff", "audit")
		f.target.Want(guardsInForce)

		f.source.Exec("INSERT INTO teams (name) VALUES ('last'); SELECT setval('teams_id_seq', 5000)")
		f.Run("cutover", "--yes", run).WantExit(0).WantOutput("the application may move")
		f.wantMoved()
		f.target.Want("INSERT INTO teams (name) VALUES ('new') RETURNING id", "5001")
		f.target.Want("SELECT count(*) FROM audit", "9")
	})
}

func TestACutoverThatIsKilledBeforeTheMoveIsTakenBack(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		run := f.once()
		for step, change := range []string{3: guardedSwap, 4: "UPDATE teams SET name = name || '!'"}[3:] {
			process, release := f.holdInStep(3+step, run)
			if 3+step == 4 {
				f.target.Want(guardsInForce, "note", "staff_team_fkey f")
			}
			process.Kill()
			release()
			f.catchUp(run)
			f.target.Want(guardsInForce)
			f.source.Exec(change)
		}
		f.Run("cutover", "--yes", run).WantExit(0)
		f.wantMoved()
	})
}

func TestACutoverThatTimesOutPostponesAgainWhatItAdded(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		run := f.once()
		process, release := f.holdInStep(4, "--timeout", "3s", run)
		process.Wait().WantExit(6).WantOutput("did not finish within 3s")
		release()
		f.target.Want(guardsInForce)
		f.source.Exec(guardedSwap)
		f.Run("cutover", "--yes", run).WantExit(0)
		f.wantMoved()
	})
}

func TestACutoverThatIsKilledAfterTheMoveIsFinished(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		run := f.once()
		process, release := f.holdInStep(5, run)
		process.Kill().WantOutput("the application may move")
		f.target.Want(guardsInForce, "note", "staff_team_fkey f")
		f.target.Exec("INSERT INTO teams (name) VALUES ('theirs')")
		release()
		f.Run("cutover", "--yes", run).WantExit(0)
		f.target.Want(guardsInForce, "note", "staff_team_fkey t")
		f.target.Want("SELECT id, name FROM teams WHERE id > 3", "4|theirs")
		f.target.Want("SELECT nextval('teams_id_seq')", "5")
		f.wantSlots("0")
	})
}

func TestOrphansFailACutoverAfterTheMoveAndKeepTheFence(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		run := f.once()
		f.source.Exec("SET LOCAL session_replication_role = replica; INSERT INTO staff (team) VALUES (99)")
		f.Run("cutover", "--yes", run).WantExit(7).WantOutput("the application may move", "staff_team_fkey", "is left NOT VALID", "99")
		if _, err := f.source.Pool.Exec(f.t.Context(), "DELETE FROM staff"); err == nil || !strings.Contains(err.Error(), "takes no more writes") {
			f.t.Errorf("writing to the source gave %v", err)
		}
		f.target.Exec("DELETE FROM staff WHERE team = 99")
		f.Run("cutover", "--yes", run).WantExit(0)
		f.target.Want(guardsInForce, "note", "staff_team_fkey t")
	})
}

func TestUndoOfAFollowedRunPutsTheTargetBack(t *testing.T) {
	eachGuarded(t, func(f *liveFixture) {
		before := f.target.Dump("--schema-only")
		run := f.once()
		f.source.Exec(guardedSwap)
		f.catchUp(run)
		f.Run("undo", "--yes", run).WantExit(0)
		testkit.EqualDumps(f.t, before, f.target.Dump("--schema-only"))
		f.wantSlots("0")
	})
}

func TestRoundsKeepToForeignKeysThatCannotBePostponed(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE teams (id int PRIMARY KEY, name text UNIQUE); CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES teams ON DELETE CASCADE);`
	writer := dbNewRole(t)
	f := &liveFixture{t: t, source: dbPostgres(t, schema+"INSERT INTO teams VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO staff VALUES (1, 1), (2, 2), (3, 3)")}
	f.target = writer.owns(t, "SELECT 1")
	f.target.Exec(schema + "GRANT ALL ON teams, staff TO " + string(writer))
	f.connectAs(writer, liveCopy("staff"), liveCopy("teams"))
	run := f.once()
	f.target.Exec("CREATE TABLE votes (team int REFERENCES teams ON DELETE SET NULL); INSERT INTO votes VALUES (1); GRANT SELECT ON votes TO " + string(writer))

	f.source.Exec("UPDATE teams SET name = 'z' WHERE id = 1; DELETE FROM teams WHERE id = 3; INSERT INTO teams VALUES (4, 'a'); INSERT INTO staff VALUES (4, 4)")
	f.catchUp(run)
	f.wantEqual("teams", "staff")
	f.target.Want(guardsInForce, "staff_team_fkey t", "votes_team_fkey t")

	f.source.Exec("DELETE FROM teams WHERE id = 1")
	f.Run("resume", "--once", run).WantExit(6).WantOutput("`public.votes` refers to them", "remove or change the rows")
	f.target.Want("DELETE FROM votes RETURNING team", "1")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.wantEqual("teams", "staff")
}
