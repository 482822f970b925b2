package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// lateWrite changes what the view `v` gives in a way that neither the log nor the fence sees.
type lateWrite struct {
	setUp, sql string
	flags      []string
}

var lateWrites = map[string]lateWrite{
	"behind a function": {
		setUp: `SELECT lo_from_bytea(70001, '1'); CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS $$BEGIN RETURN encode(lo_get(70001), 'escape'); END$$;
			CREATE VIEW v AS SELECT total()`,
		sql: "SELECT lo_put(70001, 0, '2')",
	},
	"a refresh": {
		setUp: `CREATE TABLE hidden AS SELECT 1 n; CREATE MATERIALIZED VIEW v AS SELECT n total FROM hidden; CREATE UNIQUE INDEX ON v (total); UPDATE hidden SET n = 2`,
		sql:   "REFRESH MATERIALIZED VIEW CONCURRENTLY v",
	},
	"with no fence": {
		setUp: `CREATE TABLE hidden AS SELECT 1 n; CREATE VIEW v AS SELECT n total FROM hidden`,
		sql:   "UPDATE hidden SET n = 2",
		flags: []string{"--no-fence"},
	},
}

func TestALateWriteToASyncedFlowGivesTheCutoverUp(t *testing.T) {
	runsEach(t, lateWrites, func(t *testing.T, w lateWrite) {
		f := newLiveFixture(t, liveCounters+w.setUp, liveCopy("t"), liveCopy("v"))
		run := f.once()
		cutover, release := f.stallCutover(run, w.flags...)
		writer := dbBegin(f.t, f.source, w.sql)
		if w.flags == nil { // the fence waits for a writer that is under way
			release()
			cutover.Await("setting the sequence", func() bool { return f.target.Text("SELECT last_value FROM t_id_seq") == "2001" })
		}
		dbMust(t, writer.Commit(t.Context()))
		release()
		cutover.Wait().WantExit(6).WantOutput("someone wrote to the source of `v`")
		f.wantWritable(true)
		f.Run(append([]string{"cutover", run, "--yes"}, w.flags...)...).WantExit(0)
		f.target.Want("TABLE v", "2")
	})
}

// stallAtTheLog returns a cutover that has said that the application may move, and waits to remove its log.
func (f *liveFixture) stallAtTheLog(run string, flags ...string) (*testkit.Process, func()) {
	publication := f.source.Text("SELECT min(pubname::text) FROM pg_publication")
	cutover, release := f.stallCutover(run, flags...)
	// A lock alone is no write, so the cutover waits for it only when it removes its log.
	holder := dbBegin(f.t, f.source, "SELECT pg_get_object_address('publication', '{"+publication+"}', '{}')")
	release()
	cutover.Await("removing the log", func() bool {
		return f.source.Text("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == "0"
	})
	return cutover, func() { dbMust(f.t, holder.Rollback(f.t.Context())) }
}

func (f *liveFixture) killAfterThePause(run string, flags ...string) {
	cutover, release := f.stallAtTheLog(run, flags...)
	cutover.Kill()
	release()
}

func TestALateWriteToASyncedFlowAtTheEndOfThePauseFailsTheVerdict(t *testing.T) {
	runsEach(t, lateWrites, func(t *testing.T, w lateWrite) {
		f := newLiveFixture(t, liveCounters+w.setUp, liveCopy("t"), liveCopy("v"))
		run := f.once()
		cutover, release := f.stallAtTheLog(run, w.flags...)
		f.source.Exec(w.sql)
		release()
		cutover.Wait().WantExit(7).WantOutput("someone wrote to the source of `v`")
	})
}

func TestTheApplicationsWritesToTheTargetAreNoLateWrites(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters+"CREATE VIEW v AS SELECT sum(n) total FROM t", liveCopy("t"), liveCopy("v"),
		`{name: again, from: target.t, sink: target, to: {again: {columns: {id: id, n: n}}}}`)
	run := f.once()
	f.killAfterThePause(run)
	f.target.Exec("UPDATE v SET total = 7; UPDATE t SET n = 7")
	f.Run("cutover", run, "--yes").WantExit(0)
}
