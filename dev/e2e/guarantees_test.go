package e2e

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// These are the guarantees that no test of a feature shows. dev/gates lists the tests of each.

func TestEachRecordIsWrittenFilteredOrRejectedAndTheVerdictSaysSo(t *testing.T) {
	runsEach(t, map[string]string{"insert": "insert", "sync": "sync"}, func(t *testing.T, mode string) {
		f := newRunsFixture(t, runsTable+`UPDATE src.t SET v = 'no number' WHERE id IN (7, 207);
			CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v <> 333))`,
			`{name: t, from: source.t, sink: target, where: "id % 10 <> 0", to: {t: {key: [id], columns: {id: id, v: "v::int"}}}}`)
		result := f.runtime(runsLetters, "partition_rows: 100").Run("run", "--mode", mode).WantExit(0)
		f.wantCounts(result.RunID(), 400, 357, 40, 3)
		f.wantLetters(result.RunID(), "207", "333", "7")
		f.wantCopy("SELECT id, id FROM src.t WHERE id % 10 <> 0 AND id NOT IN (7, 207, 333)")
		if last := verdictLastLine(result); last != "verified, except: 3 records rejected" {
			t.Errorf("the last line is %q", last)
		}
	})
}

// The state is kept in a PostgreSQL target, where a command that stored ids or a run would show.
func TestCommandsThatOnlyLookChangeNeitherDatabase(t *testing.T) {
	runsEach(t, map[string][2]string{"into tables": {"mongo", "postgres"}, "into documents": {"postgres", "mongo"}, "between tables": {"postgres", "postgres"}},
		func(t *testing.T, kinds [2]string) {
			source, target := newLiveSystem(t, kinds[0]), newLiveSystem(t, kinds[1])
			if source.pg != nil {
				// A plan tries this check on the target, with the function that it needs.
				source.pg.Exec(`CREATE TYPE mood AS ENUM ('fine'); CREATE FUNCTION named(text) RETURNS bool IMMUTABLE LANGUAGE sql RETURN $1 <> '';
					CREATE TABLE t (id serial PRIMARY KEY, name text UNIQUE CHECK (named(name)), mood mood); INSERT INTO t (name) VALUES ('ann'), ('bo')`)
			} else {
				source.mongo.Insert("t", `{"_id": 1, "name": "ann"}`, `{"_id": 2, "name": "bo"}`)
			}
			if target.pg != nil {
				target.pg.Exec(`CREATE TABLE people (id bigserial PRIMARY KEY, name text, ticket serial)`)
			}
			p := liveProject(t, source, target, liveCopy("t"),
				`{name: people, from: source.t, sink: target, to: {people: {key: [id], columns: {id: "id_for('people', name)", name: name}}}}`)
			before := append(source.everything(t), target.everything(t)...)
			p.Run("validate").WantExit(0)
			p.Run("plan").WantExit(0)
			p.Run("profile").WantExit(0)
			p.Run("compare").WantExit(7)
			p.Run("run", "--dry-run").WantExit(0)
			p.Run("run", "--dry-run", "--mode", "sync").WantExit(0)
			testkit.EqualDumps(t, before, append(source.everything(t), target.everything(t)...))
		})
}

// everything lists a database's definitions and contents. A dump leaves ferry's own schema out, so the schemas are listed too.
func (s liveSystem) everything(t *testing.T) []string {
	if s.pg != nil {
		return append(s.pg.Dump(), s.pg.Text("SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' ORDER BY 1"))
	}
	names, err := s.mongo.Database.ListCollectionNames(t.Context(), struct{}{})
	dbMust(t, err)
	slices.Sort(names)
	lines := wholeListing(t, s.mongo)
	for _, name := range names {
		var documents []bson.Raw
		cursor, err := s.mongo.Database.Collection(name).Find(t.Context(), struct{}{})
		dbMust(t, err)
		dbMust(t, cursor.All(t.Context(), &documents))
		lines = append(lines, fmt.Sprint(name, documents))
	}
	return lines
}

func TestOldRowsStayIfTheSourceChangesWhileItIsRead(t *testing.T) {
	runsEach(t, map[string]string{"replace": "replace", "sync": "sync"}, func(t *testing.T, mode string) {
		f := newRunsFixture(t, runsTable+`
			CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql AS
				$$ BEGIN IF id = 400 AND current_setting('transaction_isolation') = 'repeatable read' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END $$;
			CREATE VIEW src.gated AS SELECT * FROM src.t WHERE public.gate(id);
			CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old'), (999, 'old')`,
			`{name: t, from: source.gated, sink: target, mode: `+mode+`, to: {t: {key: [id], columns: "*"}}}`)
		process, open := f.startGated()
		f.db.Exec("UPDATE src.t SET v = 'late' WHERE id = 2")
		open()
		process.Wait().WantExit(7)
		f.db.Want("TABLE t ORDER BY id", "1|old", "999|old")
	})
}

// The targets are right in each case, so only the check's own failure can fail the verification.
func TestACheckThatCannotRunFailsTheVerification(t *testing.T) {
	runsEach(t, map[string]string{
		"of the rows":       `from: source.divided`,
		"of an expectation": `from: source.t, expect: {divides: "1 / (count(t) - 400) = 0"}`,
	}, func(t *testing.T, reads string) {
		f := newRunsFixture(t, runsTable+runsGatedTarget+`CREATE TABLE divisor AS SELECT 1 AS n;
			CREATE VIEW src.divided AS SELECT id, (id / (SELECT n FROM divisor))::text AS v FROM src.t`,
			`{name: t, `+reads+`, sink: target, to: {t: {columns: "*"}}}`)
		process, open := f.startGated()
		f.db.Exec("UPDATE divisor SET n = 0")
		open()
		run := process.Wait().WantExit(7).WantOutput("division by zero").RunID()
		f.wantCopy("TABLE src.t")
		if f.Run("verify", run).WantExit(7); f.Report(run).Verified {
			t.Error("the run is called verified")
		}
	})
}

func TestFollowingGoesOnAfterAStepOfTheCutoverFails(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters+"ALTER TABLE t ADD parent int REFERENCES t", liveCopy("t"))
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	// The foreign key is added while writes are stopped, and this refuses it.
	f.target.Exec(`CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no DDL today'; END $$;
		CREATE EVENT TRIGGER frozen ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION refuse();
		ALTER EVENT TRIGGER frozen ENABLE ALWAYS`)
	f.Run("cutover", run, "--yes").WantExit(6).WantOutput("no DDL today")
	f.wantWritable(true)
	f.source.Exec("UPDATE t SET n = 7 WHERE id = 3")
	process.Await("the write", func() bool { return f.target.Text("SELECT n FROM t WHERE id = 3") == "7" })
	f.target.Exec("DROP EVENT TRIGGER frozen")
	f.Run("cutover", run, "--yes").WantExit(0)
	process.Wait().WantExit(0)
	f.wantEqual("t")
}
