package e2e

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestUndoTakesBackOnlyWhatIsUnchanged(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"run", "run --no-verify"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p, source, target := uxCopyOfT(t)
			run := p.Run(strings.Fields(command)...).WantExit(0).RunID()
			p.Run("undo", run).WantExit(2).WantOutput("drop the table", "next: ferry undo "+run+" --yes")
			for change, back := range map[string]string{
				"UPDATE t SET v = 'mine' WHERE id = 7": "UPDATE t SET v = '7' WHERE id = 7",
				"INSERT INTO t VALUES (0, 'mine')":     "DELETE FROM t WHERE id = 0",
			} {
				target.Exec(change)
				p.Run("undo", run, "--yes").WantExit(4).WantOutput("has changed since the run")
				target.Want("SELECT count(*) FROM t WHERE v = 'mine'", "1")
				target.Exec(back)
			}
			target.Exec("ALTER TABLE t ADD note text DEFAULT 'mine'")
			p.Run("undo", run, "--yes").WantExit(4).WantOutput("has gained a column")
			target.Exec("ALTER TABLE t DROP note")
			p.Setenv("TARGET_URL", source.URL).Run("undo", run, "--yes").WantExit(4).WantOutput("but the run wrote")
			p.Setenv("TARGET_URL", target.URL).Run("undo", run, "--yes").WantExit(0)
			target.Want(uxTables)
			p.Run("undo", run, "--yes").WantExit(0).WantOutput("is undone")
			p.Run("status").WantExit(0).WantOutput("undone")
			p.Run("resume", run).WantExit(8)
			p.Run("run").WantExit(0)
			testkit.EqualTables(t, source, target, "t")
		})
	}
}

func TestUndoLeavesATableThatHadRows(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(uxTable + "CREATE TABLE fresh AS TABLE t; CREATE TABLE dropped AS TABLE t")
	target.Exec("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'mine')")
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--mode", "append").WantExit(0)
	run := p.Run("run").WantExit(0).RunID()
	target.Exec("DROP TABLE dropped")
	source.Exec("DROP TABLE fresh")
	p.Run("undo", run, "--yes").WantExit(4).WantOutput("`t` had rows before the run", "--force")
	target.Want(uxTables, "fresh", "t")
	p.Run("undo", run, "--yes", "--force").WantExit(0).WantOutput("`t` had rows before the run", "taken back in part")
	target.Want(uxTables, "t")
	target.Want("SELECT count(*) FROM t", "301")
}

func TestUndoFindsAPartitionThatCommittedAndWasNeverRecorded(t *testing.T) {
	t.Parallel()
	p, source, target := uxCopyOfT(t)
	release := uxHoldRow(t, target, 300)
	running := p.Start("run")
	run := running.RunID()
	running.Await("the held row", func() bool {
		return target.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == "1"
	})
	p.Run("undo", run, "--yes").WantExit(8).WantOutput("is live")

	unlock := p.LockState()
	release()
	running.Await("the commit", func() bool { return target.Text("SELECT count(*) FROM t") == "300" })
	running.Kill()
	unlock()
	p.Run("status", run).WantExit(0).WantOutput("killed: 0 records read")

	source.Exec("DROP TABLE t") // so that only the receipt can vouch for the rows
	p.Run("undo", run, "--yes").WantExit(0).WantOutput("empty the table")
	target.Want("SELECT count(*) FROM t", "0")
}

func TestUndoOfAPartitionThatIsPartlyInASinkWithNoTransactions(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewMongo(t)
	source.Exec(uxTable)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init").WantExit(0)
	p.Write(map[string]string{"runtime.yaml": "runtime: {batch_rows: 10, source_rows_per_sec: 10}"})
	count := func() int64 {
		n, err := target.Database.Collection("t").CountDocuments(t.Context(), bson.D{})
		dbMust(t, err)
		return n
	}
	running := p.Start("run")
	running.Await("some documents", func() bool { return count() > 0 })
	run := running.Kill().RunID()
	p.Write(map[string]string{"runtime.yaml": "runtime: {}"})

	target.Insert("t", `{"_id": 0, "v": "mine"}`)
	p.Run("undo", run, "--yes").WantExit(4).WantOutput("has changed since the run")
	_, err := target.Database.Collection("t").DeleteOne(t.Context(), bson.M{"_id": 0})
	dbMust(t, err)
	p.Run("undo", run, "--yes").WantExit(0)
	if n := count(); n != 0 {
		t.Errorf("%d documents are left", n)
	}
	p.Run("run").WantExit(0)
}
