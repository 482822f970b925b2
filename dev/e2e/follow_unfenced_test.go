package e2e

import (
	"strings"
	"testing"
)

// newUnfencedFixture carries a large object and an extension's table, whose changes no log shows.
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
		"large object": {"SELECT lo_put(70001, 0, 'new')", "the large objects", "SELECT encode(lo_get(70001), 'escape')", "new"},
		"unlinked":     {"SELECT lo_unlink(70001)", "the large objects", "SELECT count(*) FROM pg_largeobject_metadata", "0"},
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

// The first try dies after the pause, and the second finds the writer still at work.
func TestCutoverIsNotVerifiedWhileAWriteIsUnderWay(t *testing.T) {
	t.Parallel()
	f := newUnfencedFixture(t)
	run := f.once()
	f.killAfterThePause(run)
	writer := dbBegin(f.t, f.source, "SELECT lo_put(70001, 0, 'new')")
	f.Run("cutover", run, "--yes", "--timeout", "200ms").WantExit(7).WantOutput("not finished", "waiting for the writers")
	dbMust(t, writer.Commit(t.Context()))
	f.Run("cutover", run, "--yes").WantExit(7).WantOutput("someone wrote to the large objects")
	f.target.Want("SELECT encode(lo_get(70001), 'escape')", "old")
}

func TestTheFenceCoversTheCarriedTablesOfExtensions(t *testing.T) {
	t.Parallel()
	f := newUnfencedFixture(t)
	f.source.Exec(`CREATE TABLE jobs (id int); ALTER EXTENSION citext ADD TABLE jobs;
		UPDATE pg_extension SET extconfig = extconfig || 'jobs'::regclass::oid, extcondition = '{"",""}' WHERE extname = 'citext'`)
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\nleave_behind: [public.jobs]\n"})
	run := f.once()
	f.Run("cutover", run, "--yes").WantExit(0)
	if _, err := f.source.Pool.Exec(t.Context(), "INSERT INTO systems VALUES (7)"); err == nil || !strings.Contains(err.Error(), "takes no more writes") {
		t.Errorf("a write to the extension's table gave %v", err)
	}
	f.source.Exec("INSERT INTO jobs VALUES (1)")
	f.Run("cutover", run, "--reopen").WantExit(0)
	f.source.Exec("INSERT INTO systems VALUES (7)")
}

func TestWithNoFenceCutoverWaitsForAWriteUnderWay(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters, liveCopy("t"))
	run := f.once()
	writer := dbBegin(f.t, f.source, "UPDATE t SET n = 5 WHERE id = 3")
	f.Run("cutover", run, "--yes", "--no-fence", "--timeout", "1s").WantExit(6)
	dbMust(t, writer.Commit(t.Context()))
	f.Run("cutover", run, "--yes", "--no-fence").WantExit(0)
	f.target.Want("SELECT n FROM t WHERE id = 3", "5")
}

func TestAWriteWhileTheCutoverFinishesFailsTheVerdict(t *testing.T) {
	type write struct {
		sql, named string
		flags      []string
	}
	runsEach(t, map[string]write{
		"with no fence": {"UPDATE t SET n = 5; INSERT INTO systems VALUES (5)", "someone wrote to the table `public.systems`", []string{"--no-fence"}},
		"a rewrite":     {"ALTER TABLE t ALTER n TYPE int USING 5", "someone wrote to `t` of `source`", nil},
		"a new table":   {"CREATE TABLE more AS SELECT 5 n", "a new table, `public.more`", nil},
		"a new view":    {"CREATE VIEW more AS SELECT 5 n", "the source has gained", nil},
	}, func(t *testing.T, w write) {
		f := newUnfencedFixture(t)
		f.source.Exec("CREATE MATERIALIZED VIEW m AS SELECT 1")
		run := f.once()
		cutover, release := f.stallCutover(run, w.flags...)
		reader := dbBegin(f.t, f.target, "TABLE m") // it holds up the refresh that follows the pause
		release()
		cutover.Await("the move", func() bool { return strings.Contains(cutover.SoFar().Stdout, "may move to the target") })
		f.source.Exec(w.sql)
		dbMust(t, reader.Rollback(t.Context()))
		if result := cutover.Wait().WantExit(7).WantOutput(w.named); w.flags != nil {
			result.WantOutput("someone wrote to `t` of `source`")
		}
		f.target.Want("SELECT max(n) FROM t", "0")
		f.wantSlots("0")
		f.Run("cutover", run, "--yes").WantExit(7).WantOutput(w.named)
		f.Run("verify", run).WantExit(7)
	})
}
