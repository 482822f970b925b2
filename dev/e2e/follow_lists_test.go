package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// With no list from the load, as after one on a fleet, a sync lists a new row twice: as the source gives it, and as it is written.
func TestUndoFindsAnAddedCopyOfARowWithNoKey(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, "CREATE TABLE events AS SELECT 1 AS n", liveCopy("events"))
	run := f.once()
	dbMust(t, os.RemoveAll(filepath.Join(f.Dir, ".ferry", "runs", run, "rows")))
	f.source.Exec("UPDATE events SET n = 2")
	f.catchUp(run)
	f.source.Exec("UPDATE events SET n = 3")
	f.Run("undo", run).WantExit(2)
	f.target.Exec("INSERT INTO events VALUES (2)")
	f.Run("undo", run, "--yes").WantExit(4).WantOutput("1 row is not as the run left it")
}

func TestRowListsStayShortAndGoWithClean(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	run := f.once()
	f.source.Exec("UPDATE t SET v = 'later' WHERE id < 10")
	f.catchUp(run)
	lists := filepath.Join(f.Dir, ".ferry", "runs", run, "rows")
	changed, _ := filepath.Glob(filepath.Join(lists, "*.changed"))
	round, err := os.ReadFile(changed[0])
	dbMust(t, err)
	const entrySize, long = 17, 33 << 20
	dbMust(t, os.WriteFile(changed[0], append(bytes.Repeat(round[:entrySize], long/entrySize), round...), 0o600)) // many empty batches

	f.catchUp(run)
	files, err := os.ReadDir(lists)
	dbMust(t, err)
	for _, file := range files {
		if info, err := file.Info(); err != nil || info.Size() > 100*entrySize {
			t.Errorf("%s was not folded: %v", file.Name(), err)
		}
	}
	f.source.Exec("UPDATE t SET v = 'last'")
	f.Run("undo", run).WantExit(2)
	f.target.Exec("UPDATE t SET v = id WHERE id < 10") // as the load left it
	f.Run("undo", run).WantExit(4).WantOutput("9 rows are not as the run left them")

	f.Run("cutover", "--yes", run).WantExit(0)
	f.Run("clean", "--yes").WantExit(0)
	if _, err := os.Stat(lists); !os.IsNotExist(err) {
		t.Errorf("clean left the lists: %v", err)
	}
}
