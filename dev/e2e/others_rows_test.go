package e2e

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// These tests have an application write to a target that a sync is about to complete.

// whileWaiting runs statements in a transaction, starts a command, and returns once that waits for one of their rows.
func (f *shapeFixture) whileWaiting(sql string, args ...string) (process *testkit.Process, commit func()) {
	f.t.Helper()
	tx := dbBegin(f.t, f.db, sql)
	process = f.Start(args...)
	process.Await("a wait for the row", func() bool {
		return f.db.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") != "0"
	})
	return process, func() { dbMust(f.t, tx.Commit(f.t.Context())) }
}

func TestARepairKeepsWhatAnApplicationWrites(t *testing.T) {
	type scene struct {
		mode, write, kept string
		killed            bool
	}
	const lock = "SELECT FROM staff FOR UPDATE; "
	runsEach(t, map[string]scene{
		"an update as it commits":        {"insert", "UPDATE staff SET age = 99", "staff WHERE age = 99", false},
		"an update as an upsert commits": {"upsert", "UPDATE staff SET age = 99", "staff WHERE age = 99", false},
		"an update after a kill":         {"append", "UPDATE staff SET age = 99", "staff WHERE age = 99", true},
		"an insert after a kill":         {"insert", lock + "INSERT INTO notes VALUES (77, NULL)", "notes WHERE id = 77", true},
		"a record's key after a kill":    {"insert", lock + "INSERT INTO notes VALUES (2, NULL)", "notes WHERE id = 2 AND author IS NULL", true},
	}, func(t *testing.T, s scene) {
		f := newStaff(t)
		run := f.Run("run", "--mode", s.mode).WantExit(0).RunID()
		mendStaff(f)
		process, commit := f.whileWaiting(s.write, "retry", "--dead-letters", run)
		if s.killed {
			process.Kill()
		}
		if commit(); s.killed {
			process = f.Start("resume", run)
		}
		result := process.Wait()
		f.db.Want("SELECT count(*) FROM "+s.kept, "1")
		result.WantExit(8).WantOutput("--mode sync")
		f.Run("run", "--mode", "sync").WantExit(0)
	})
}

func TestARepairKeepsAFieldThatAnApplicationAdded(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: people, from: legacy.people, sink: shop, to: {people: {key: [_id], dedupe: {order_by: [n]}, columns: {_id: name, age: "age::int"}}}}
`).runtime("on_error: dead_letter")
	f.db.Exec("CREATE TABLE legacy.people (n int PRIMARY KEY, name text, age text); INSERT INTO legacy.people VALUES (1, 'ada', 'old'), (2, 'ada', '2')")
	run := f.Run("run").WantExit(0).RunID()
	f.db.Exec("UPDATE legacy.people SET age = '1' WHERE n = 1")
	_, err := f.shop.Database.Collection("people").UpdateByID(t.Context(), "ada", bson.M{"$set": bson.M{"theirs": true}})
	dbMust(t, err)
	result := f.Run("retry", "--dead-letters", run)
	shapeWant(t, "people", f.documents("people"), `{"_id":"ada","age":2,"theirs":true}`)
	result.WantExit(8).WantOutput("--mode sync")
}

func TestTheRepairOfAnUpsertByIDKeepsToFerrysRows(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: staff
    from: legacy.staff
    sink: warehouse
    mode: upsert
    to: {staff: {key: [id], dedupe: {order_by: [age]}, columns: {id: "id_for('staff', login)", login: login, age: age}}}
`).runtime("on_error: dead_letter")
	f.db.Exec(`CREATE TABLE staff (id bigint PRIMARY KEY, login text, age int CHECK (age > 0));
		CREATE TABLE legacy.staff (n int PRIMARY KEY, login text, age int); INSERT INTO legacy.staff VALUES (1, 'ada', 1), (2, 'ada', 2)`)
	f.Run("run").WantExit(0)
	// The sink refuses each winner from now on, so a repair writes the runner-up.
	f.db.Exec("UPDATE legacy.staff SET age = -1 WHERE n = 1")
	f.Run("run").WantExit(0)
	f.db.Want("SELECT age FROM staff", "2")
	process, commit := f.whileWaiting("UPDATE staff SET age = 99", "run")
	commit()
	result := process.Wait()
	f.db.Want("SELECT age FROM staff", "99")
	result.WantExit(8).WantOutput("not as ferry left it")
	f.Run("run", "--reuse-ids").WantExit(0)
	f.db.Want("SELECT age FROM staff", "2")
}

func TestASyncOfMovedRecordsKeepsWhatAnApplicationWrote(t *testing.T) {
	type scene struct {
		mode, write string
		flags       []string
		exit        int
	}
	const edit = "UPDATE t SET body = 'theirs' WHERE n = (SELECT min(n) FROM t)"
	runsEach(t, map[string]scene{
		"an update":             {"insert", edit, nil, 8},
		"a moved record's key":  {"append", "INSERT INTO t VALUES (md5('7999'), 0, 'theirs')", nil, 8},
		"a swap with no verify": {"insert", "UPDATE t SET id = 'theirs', body = 'theirs' WHERE n = (SELECT min(n) FROM t)", []string{"--no-verify"}, 0},
	}, func(t *testing.T, s scene) {
		j := newPagesJob(t, pagesKey, "ledger", dbFlow(s.mode, "t", "t", `key: [id], columns: "*"`))
		run := j.kill(s.flags...)
		j.table.Exec(s.write)
		j.source.Exec(pagesShuffle)
		result := j.Run("resume", run)
		j.table.Want("SELECT count(*) FROM t WHERE body = 'theirs'", "1")
		if pagesHaveRanges(j.source) {
			result.WantExit(s.exit)
		}
	})
}

func TestASyncOfMovedRecordsKeepsAnApplicationsDocument(t *testing.T) {
	t.Parallel()
	j := newPagesJob(t, pagesKey, "mongo", dbFlow("insert", "t", "t", `key: [id], columns: "*"`))
	run := j.kill()
	_, err := j.mongo.Database.Collection("t").UpdateOne(t.Context(), bson.M{}, bson.M{"$set": bson.M{"body": "theirs"}})
	dbMust(t, err)
	j.source.Exec(pagesShuffle)
	j.Run("resume", run)
	if kept, err := j.mongo.Database.Collection("t").CountDocuments(t.Context(), bson.M{"body": "theirs"}); err != nil || kept != 1 {
		t.Errorf("%d documents have the application's value: %v", kept, err)
	}
}
