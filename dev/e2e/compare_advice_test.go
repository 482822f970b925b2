package e2e

import "testing"

func TestCompareSuggestsASyncOnlyWhereThatWouldMendIt(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: legacy.t, sink: warehouse, to: {t: {key: [id], columns: {id: id, n: "n::int"}}}}]`)
	f.db.Exec(`CREATE TABLE legacy.t (id int PRIMARY KEY, n text); INSERT INTO legacy.t VALUES (1, 'one');
		CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)`)
	f.Run("compare").WantExit(7).WantOutput("next: ferry run --dry-run --mode sync\n")
	f.Run("run", "--dry-run", "--mode", "sync").WantExit(6).WantOutput("`one` can't be converted")
	f.db.Exec("UPDATE legacy.t SET n = '2'")
	f.Run("compare").WantExit(7).WantOutput("run --mode sync")
}
