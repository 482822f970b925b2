package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const runsThreeBad = runsTable + "UPDATE src.t SET v = 'x' WHERE id IN (150, 250, 350);"

func TestRunsFailOnABadRecordUntilItIsMended(t *testing.T) {
	runsEach(t, runsStores(), func(t *testing.T, store string) {
		f := newRunsFixture(t, runsTable+"UPDATE src.t SET v = 'x' WHERE id = 150", runsCast).runtime(store, "workers: 1, partition_rows: 100")
		run := f.Run("run").WantExit(6).WantOutput("F0602", "flow `t`, record 150", "`t.v`", "retry --failed").RunID()
		f.db.Want("SELECT min(id), max(id) < 150 FROM t", "1|t")
		if report := f.Report(run); report.Status != "failed" || report.Flows[0].Partitions[1].Status != "failed" {
			t.Errorf("want the second partition to have failed: %+v", report)
		}
		f.Run("verify", run).WantExit(7).WantOutput("has not finished")
		f.Run("retry", run).WantExit(2)
		f.Run("retry", "--failed", run).WantExit(6)
		f.db.Want("SELECT max(id) < 150 FROM t", "t")
		f.Run("resume", run).WantExit(6)
		f.db.Want("SELECT max(id), count(*) FILTER (WHERE id = 149) FROM t", "400|0")

		f.db.Exec("UPDATE src.t SET v = id")
		f.Run("retry", "--failed", run).WantExit(0)
		f.wantCopy("SELECT id, id FROM src.t")
		f.wantCounts(run, 400, 400, 0, 0)
	})
}

func TestRunsKeepNoMoreDeadLettersThanMaxErrors(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsThreeBad, runsCast).runtime(runsLetters, "partition_rows: 100, max_errors: 2")
	run := f.Run("run").WantExit(6).WantOutput("F0603").RunID()
	f.Run("resume", run).WantExit(6).WantOutput("F0603")
	if kept := f.DeadLetterKeys(run); len(kept) != 2 {
		t.Errorf("want two dead letters, got %v", kept)
	}
	f.runtime(runsLetters, "max_errors: 3").Run("retry", "--failed", run).WantExit(0).WantOutput("W0601")
	f.wantLetters(run, "150", "250", "350")
	f.wantCopy("SELECT id, id FROM src.t WHERE v <> 'x'")
	f.Run("resume", "--fail-on-dead-letters", run).WantExit(6).WantOutput("F0605")
}

func TestRunsRetryDeadLetters(t *testing.T) {
	type setting struct{ store, mode string }
	runsEach(t, map[string]setting{
		"insert":  {runsLedger, "insert"},
		"upsert":  {"state: {backend: file}", "upsert"},
		"replace": {"state: {backend: file}", "replace"},
	}, func(t *testing.T, c setting) {
		flow := strings.NewReplacer("to:", "mode: "+c.mode+", to:", "key:", "where: id <> 1, key:").Replace(runsCast)
		f := newRunsFixture(t, runsThreeBad, flow).runtime(c.store, runsLetters, "partition_rows: 200")
		run := f.Run("run", "--fail-on-dead-letters").WantExit(6).WantOutput("F0605").RunID()
		f.wantCounts(run, 400, 396, 1, 3)
		f.Run("dead-letters", run).WantExit(0).WantOutput("3 dead letters", "keys 150, 250, 350")
		letter := testkit.JSONLines[struct {
			Flow, Target, Column, Cause string
			Record                      json.RawMessage
		}](f.Project, "dead-letters", run)[0]
		runsWant(t, "the first letter", []string{letter.Flow, letter.Target, letter.Column, string(letter.Record)}, "t", "t", "v", `{"id":150,"v":"x"}`)

		f.db.Exec("UPDATE src.t SET v = id WHERE id = 250; DELETE FROM src.t WHERE id = 150")
		f.Run("retry", "--dead-letters", run).WantExit(0)
		f.wantLetters(run, "350")
		f.wantCounts(run, 399, 397, 1, 1)

		f.db.Exec("UPDATE src.t SET v = id")
		f.Run("retry", "--dead-letters", "--fail-on-dead-letters", run).WantExit(0)
		f.wantLetters(run)
		f.wantCounts(run, 399, 398, 1, 0)
		f.wantCopy("SELECT id, id FROM src.t WHERE id <> 1")
		f.Run("verify", run).WantExit(0)
	})
}

func TestRunsRetryIdenticalDeadLettersOfAKeylessSource(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, `CREATE TABLE src.t (v text); INSERT INTO src.t VALUES ('x'), ('y'), ('x'), ('y');
		CREATE TABLE t (v text CONSTRAINT no_x CHECK (v <> 'x'))`, runsCopy).runtime(runsLetters)
	run := f.Run("run").WantExit(0).RunID()
	f.wantLetters(run, `{"v":"x"}`, `{"v":"x"}`)
	f.db.Exec("ALTER TABLE t DROP CONSTRAINT no_x")
	f.Run("retry", "--dead-letters", run).WantExit(0)
	f.wantCopy("TABLE src.t")
	f.wantCounts(run, 4, 4, 0, 0)
}

func TestRunsBisectWhatTheSinkRefuses(t *testing.T) {
	const table = "CREATE TABLE t (id int PRIMARY KEY, v text); "
	type refusal struct{ setUp, cause string }
	runsEach(t, map[string]refusal{
		"check":    {"ALTER TABLE t ADD CONSTRAINT picky CHECK (id NOT IN (5, 6, 400))", "picky"},
		"unique":   {"ALTER TABLE t ADD CONSTRAINT picky UNIQUE (v); UPDATE src.t SET v = '1' WHERE id IN (5, 6, 400)", "picky"},
		"deferred": {"ALTER TABLE t ADD CONSTRAINT picky UNIQUE (v) DEFERRABLE INITIALLY DEFERRED; UPDATE src.t SET v = '1' WHERE id IN (5, 6, 400)", "picky"},
	}, func(t *testing.T, c refusal) {
		const sizes = "workers: 1, partition_rows: 100, batch_rows: 32"
		// An update moves rows to the table's end, so that the server would give them last anyway.
		f := newRunsFixture(t, runsTable+table+c.setUp, runsCopy).runtime(sizes)
		run := f.Run("run").WantExit(6).WantOutput("F0602", "record 5:", c.cause).RunID()
		f.db.Want("SELECT count(*) FROM t", "0")

		f.runtime(sizes, runsLetters).Run("retry", "--failed", run).WantExit(0).WantOutput(c.cause)
		f.wantLetters(run, "400", "5", "6")
		f.wantCounts(run, 400, 397, 0, 3)
		f.wantCopy("SELECT * FROM src.t WHERE id NOT IN (5, 6, 400)")
		if clean := f.Report(run).Flows[0].Partitions[1]; len(clean.Attempts) != 1 {
			t.Errorf("a clean partition took %d attempts", len(clean.Attempts))
		}
		f.Run("verify", run).WantExit(0)
	})
}

func TestRunsNeverMergeTwoRecordsWithOneKey(t *testing.T) {
	runsEach(t, map[string]string{"insert": "insert", "append": "append", "upsert": "upsert", "replace": "replace"}, func(t *testing.T, mode string) {
		f := newRunsFixture(t, "", `{name: t, from: source.t, sink: target, mode: `+mode+`, to: {t: {key: [id], columns: {id: "_id::text", v: v}}}}`)
		f.readMongo().Insert("t", `{"_id": 7, "v": "a"}`, `{"_id": "7", "v": "b"}`)
		for _, size := range []string{"partition_rows: 2", "partition_rows: 1"} {
			f.db.Exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id text PRIMARY KEY, v text)")
			run := f.runtime(size).Run("run").WantExit(6).WantOutput("F0602").RunID()
			f.runtime(runsLetters).Run("resume", run).WantExit(0)
			f.wantCounts(run, 2, 1, 0, 1)
			f.wantLetters(run, map[string]string{"7|a": `"7"`, "7|b": "7"}[f.db.Text("TABLE t")])
		}
	})
}

func TestRunsRejectARecordWholeAndTheChildrenOfADuplicate(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, `
		CREATE TABLE src.users (id int PRIMARY KEY, name text, tags text[]);
		INSERT INTO src.users VALUES (1, 'ann', '{a}'), (2, 'ANN', '{b}'), (3, 'bo', '{c}'), (4, 'cy', '{d,bad}');
		CREATE TABLE src.posts (id int PRIMARY KEY, author text); INSERT INTO src.posts VALUES (10, 'ANN'), (11, 'bo');
		CREATE TABLE users (name text PRIMARY KEY);
		CREATE TABLE tags (name text REFERENCES users, tag text CHECK (tag <> 'bad'));
		CREATE TABLE posts (id int PRIMARY KEY, author text REFERENCES users)`,
		`{name: posts, from: source.posts, sink: target, to: {posts: {columns: {id: id, author: lower(author)}}}}`,
		`{name: users, from: source.users, sink: target, to: {users: {key: [name], columns: {name: lower(name)}},
      tags: {parent: users, unnest: tags, columns: {name: $parent.name, tag: $item}}}}`).runtime(runsLetters)
	run := f.Run("run").WantExit(0).RunID()
	f.wantLetters(run, "10", "2", "4")
	f.db.Want("SELECT name, tag FROM users FULL JOIN tags USING (name) ORDER BY 1", "ann|a", "bo|c")
	f.db.Want("TABLE posts", "11|bo")
	f.Run("verify", run).WantExit(0)
}

func TestRunsNeverTakeAReadErrorForTheEnd(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable+"CREATE VIEW src.v AS SELECT id, 1 / (300 - id) AS v FROM src.t",
		strings.Replace(runsCopy, "source.t", "source.v", 1)).runtime(runsLetters, "batch_rows: 2")
	run := f.Run("run", "--no-verify").WantExit(6).WantOutput("division by zero").RunID()
	f.db.Want("SELECT count(*) FROM t", "0")
	f.wantCounts(run, 0, 0, 0, 0)
}

func TestRunsDryRunFindsWhatARunWouldAndWritesNothing(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsThreeBad+`UPDATE src.t SET v = 1 WHERE id = 2;
		CREATE TABLE src.c (id int PRIMARY KEY, t int); INSERT INTO src.c VALUES (1, 3), (2, 999);
		CREATE TABLE t (id int, v int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, t int REFERENCES t)`,
		strings.Replace(runsCast, "key: [id]", "key: [v]", 1), `{name: c, from: source.c, sink: target, to: {c: {columns: "*"}}}`)
	f.runtime(runsLedger, "partition_rows: 100").Run("run", "--dry-run").WantExit(6).WantOutput("rejects 4 records", "3 records in flow `t`", "duplicate key", "orphan", "999")
	f.runtime(runsLedger, runsLetters).Run("run", "--dry-run").WantExit(7).WantOutput("1 orphan")
	f.db.Exec("DELETE FROM src.c WHERE t = 999")
	f.Run("run", "--dry-run").WantExit(0)
	f.Run("run", "--dry-run", "--fail-on-dead-letters").WantExit(6)
	f.db.Want("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM c), to_regnamespace('_ferry')", "0|0|NULL")
	f.wantCounts(f.Run("run").WantExit(0).RunID(), 401, 397, 0, 4)
}
