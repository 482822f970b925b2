package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// liveUndoFixture has a table with a key, one with none, one whose log shows only inserts, and a view. One flow changes a row's key with
// each update.
func liveUndoFixture(t *testing.T, sink liveSystem) *liveFixture {
	f := &liveFixture{t: t, target: sink.pg, source: dbPostgres(t, liveTable+`CREATE VIEW shown AS SELECT id, v FROM t;
		CREATE TABLE bag AS SELECT id % 5 AS n FROM t; ALTER TABLE bag REPLICA IDENTITY FULL; CREATE TABLE events AS TABLE bag`)}
	keyed := `{name: keyed, from: source.t, sink: target, where: "id % 7 <> 0", to: {by_text: {key: [v], columns: {v: "v || '/' || id::text", n: id}}}}`
	f.Project = liveProject(t, liveSystem{pg: f.source}, sink, liveCopy("t"), liveCopy("bag"), liveCopy("events"), liveCopy("shown"), keyed)
	return f
}

const liveUndoChanges = `UPDATE t SET v = v || '+' WHERE id < 10; DELETE FROM t WHERE id = (SELECT min(id) FROM t WHERE id > 40);
	INSERT INTO t SELECT max(id) + 1, 'new' FROM t; INSERT INTO events VALUES (1); INSERT INTO bag VALUES (1);
	DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)`

func TestGivingUpALiveMoveNeedsNoForce(t *testing.T) {
	t.Parallel()
	f := liveUndoFixture(t, newLiveSystem(t, "postgres"))
	run := f.once()
	f.source.Exec(liveUndoChanges)
	f.catchUp(run)
	f.source.Exec(liveUndoChanges)

	// An edit is found even in a row whose record has changed in the source too.
	for _, edit := range []struct{ do, found, back string }{
		{"UPDATE t SET v = 'mine' WHERE id = 3", "1 row is not as the run left it, with key 3", "UPDATE t SET v = '3+' WHERE id = 3"},
		{"UPDATE t SET v = '3' WHERE id = 3", "with key 3", "UPDATE t SET v = '3+' WHERE id = 3"},
		{"INSERT INTO t VALUES (52, 'mine')", "with key 52", "DELETE FROM t WHERE id = 52"},
		{"DELETE FROM t WHERE id = 20", "lacks 1 of the run's rows", "INSERT INTO t VALUES (20, '20')"},
		{"INSERT INTO bag VALUES (2)", "`bag` has changed", "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE n = 2)"},
	} {
		f.target.Exec(edit.do)
		uxWantCount(t, f.Run("undo", run, "--yes").WantExit(4).WantOutput(edit.found), "error[", 1)
		f.target.Exec(edit.back)
	}

	lists := filepath.Join(f.Dir, ".ferry", "runs", run, "rows")
	dbMust(t, os.Rename(lists, lists+".away"))
	f.Run("undo", run, "--yes").WantExit(4).WantOutput("this work directory has no list of the run's rows")
	dbMust(t, os.Rename(lists+".away", lists))

	f.source.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
	f.Run("undo", run, "--yes").WantExit(0).WantOutput("is undone")
	f.target.Want("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", "0")
}

func TestGivingUpAfterAKillNeedsNoForce(t *testing.T) {
	runsEach(t, map[string]string{"postgres": "postgres", "mongo": "mongo"}, func(t *testing.T, sink string) {
		f := liveUndoFixture(t, newLiveSystem(t, sink))
		following := f.Start("run", "--follow")
		run := awaitFollowing(following)
		following.Await("some rounds", func() bool {
			f.source.Exec(liveUndoChanges)
			return !strings.Contains(f.Run("status", run).Stdout, " 0 changes applied")
		})
		following.Kill()
		f.source.Exec(liveUndoChanges)
		f.Run("undo", run, "--yes").WantExit(0).WantOutput("is undone")
		f.wantSlots("0")
	})
}
