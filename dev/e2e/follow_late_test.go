package e2e

import (
	"testing"
)

// lateWrite changes what the view `v` gives in a way that neither the log nor the fence sees.
type lateWrite struct {
	setUp, sql string
	flags      []string
}

var lateWrites = map[string]lateWrite{
	"behind a function": {
		setUp: `CREATE TABLE hidden AS SELECT 1 n; CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(n) FROM public.hidden); END';
			CREATE VIEW v AS SELECT total()`,
		sql: "UPDATE hidden SET n = 2",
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

// killAfterThePause kills a cutover once it has said that the application may move, while it removes its log.
func (f *liveFixture) killAfterThePause(run string, flags ...string) {
	publication := f.source.Text("SELECT min(pubname::text) FROM pg_publication")
	cutover, release := f.stallCutover(run, flags...)
	// A lock alone is no write, so the cutover waits for it only when it removes its log.
	holder := dbBegin(f.t, f.source, "SELECT pg_get_object_address('publication', '{"+publication+"}', '{}')")
	release()
	cutover.Await("removing the log", func() bool {
		return f.source.Text("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == "0"
	})
	cutover.Kill()
	dbMust(f.t, holder.Rollback(f.t.Context()))
}

func TestALateWriteToASyncedFlowAtTheEndOfThePauseFailsTheVerdict(t *testing.T) {
	runsEach(t, lateWrites, func(t *testing.T, w lateWrite) {
		f := newLiveFixture(t, liveCounters+w.setUp, liveCopy("t"), liveCopy("v"))
		run := f.once()
		f.killAfterThePause(run, w.flags...)
		f.source.Exec(w.sql)
		f.Run(append([]string{"cutover", run, "--yes"}, w.flags...)...).WantExit(7).WantOutput("someone wrote to the source of `v`")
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
