package e2e

import (
	"testing"
)

// newUnfencedFixture carries a large object and an extension's table, which no fence can guard.
func newUnfencedFixture(t *testing.T) *liveFixture {
	const extension = `CREATE EXTENSION citext; CREATE TABLE systems (id int PRIMARY KEY); ALTER EXTENSION citext ADD TABLE systems;
		UPDATE pg_extension SET extconfig = ARRAY['systems'::regclass::oid], extcondition = '{""}' WHERE extname = 'citext';`
	f := newLiveFixture(t, extension+liveCounters+"SELECT lo_from_bytea(70001, 'old')", liveCopy("t"))
	f.target.Exec(extension)
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	return f
}

func TestAWriteThatNoFenceStopsGivesTheCutoverUp(t *testing.T) {
	type write struct{ sql, named, query, want string }
	runsEach(t, map[string]write{
		"large object":      {"SELECT lo_put(70001, 0, 'new')", "the large objects", "SELECT encode(lo_get(70001), 'escape')", "new"},
		"unlinked":          {"SELECT lo_unlink(70001)", "the large objects", "SELECT count(*) FROM pg_largeobject_metadata", "0"},
		"extension's table": {"INSERT INTO systems VALUES (7)", "`public.systems`", "TABLE systems", "7"},
	}, func(t *testing.T, w write) {
		f := newUnfencedFixture(t)
		run := f.once()
		cutover, release := f.stallCutover(run)
		writer := dbBegin(f.t, f.source, w.sql)
		release()
		cutover.Await("waiting for the writer", func() bool {
			return f.target.Text("SELECT last_value FROM t_id_seq") == "2001"
		})
		dbMust(t, writer.Commit(t.Context()))
		cutover.Wait().WantExit(6).WantOutput("someone wrote to", w.named)
		f.wantWritable(true)
		f.Run("cutover", run, "--yes").WantExit(0)
		f.target.Want(w.query, w.want)
	})
}

// The first try dies just after the pause, so that the write comes between the two looks.
func TestAWriteThatNoFenceStopsAtTheEndOfThePauseFailsTheVerdict(t *testing.T) {
	t.Parallel()
	f := newUnfencedFixture(t)
	run := f.once()
	f.killAfterThePause(run)
	f.source.Exec("SELECT lo_put(70001, 0, 'new')")
	f.Run("cutover", run, "--yes").WantExit(7).WantOutput("someone wrote to the large objects")
}
