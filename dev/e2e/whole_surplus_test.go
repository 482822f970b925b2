package e2e

import "testing"

const countCarriedData = "SELECT (SELECT count(*) FROM systems WHERE id > 100), count(*) FROM pg_largeobject_metadata"

func TestDataThatOnlyTheTargetHasIsCounted(t *testing.T) {
	type scene struct{ source, counts string }
	runsEach(t, map[string]scene{
		"the source has some": {"INSERT INTO systems VALUES (101, 'a'); SELECT lo_from_bytea(70001, 'a')", "2|2"},
		"the source has none": {"", "1|1"},
	}, func(t *testing.T, s scene) {
		const row, object = "1 row in the target is not in the source", "1 large object in the target is not in the source"
		source := dbPostgres(t, systemsExtension("PRIMARY KEY")+"CREATE TABLE t AS SELECT 1 id;"+s.source)
		target := dbPostgres(t, systemsExtension("PRIMARY KEY")+"INSERT INTO systems VALUES (200, 'theirs'); SELECT lo_from_bytea(70005, 'theirs')")
		p := uxProject(t, source.URL, target.URL)
		result, run := wholeCopy(t, p, 0)
		result.WantOutput(row, object)
		target.Want(countCarriedData, s.counts)
		wholeRun(p, run, "verify").WantExit(0).WantOutput(row, object)
		wholeRun(p, run[1:], "compare").WantExit(7).WantOutput("the source lacks 1 of the target's rows in `public.systems`", "large objects, such as number 70005")

		if s.source != "" { // a sync refuses that row
			target.Exec("DELETE FROM systems WHERE id = 200")
		}
		if result, _ = wholeCopy(t, p, 0, "--mode", "sync"); s.source == "" {
			result.WantOutput(row)
		}
		result.WantOutput(object)
		target.Exec("DELETE FROM systems WHERE id = 200; SELECT lo_unlink(70005)")
		wholeRun(p, run[1:], "compare").WantExit(0)
	})
}

func TestVerifyFindsCarriedDataThatTheSourceHasLostOrGained(t *testing.T) {
	const some = "INSERT INTO systems VALUES (101, 'a'); SELECT lo_from_bytea(70001, 'a')"
	type scene struct{ before, after, row, object, counts string }
	runsEach(t, map[string]scene{
		"lost":   {some, "DELETE FROM systems WHERE id = 101; SELECT lo_unlink(70001)", "the source lacks 1 of the target's rows", "the source lacks 1 of the target's large objects", "0|0"},
		"gained": {"", some, "the target lacks 1 of the rows", "the target lacks 1 of the large objects", "1|1"},
	}, func(t *testing.T, s scene) {
		source, target := dbPostgres(t, systemsExtension("")+"CREATE TABLE t AS SELECT 1 id;"+s.before), dbPostgres(t, systemsExtension(""))
		p := uxProject(t, source.URL, target.URL)
		_, run := wholeCopy(t, p, 0)
		source.Exec(s.after)
		wholeRun(p, run, "verify").WantExit(7).WantOutput(s.row, s.object)
		wholeCopy(t, p, 0, "--mode", "sync")
		target.Want(countCarriedData, s.counts)
	})
}

func TestCutoverCountsTheTargetsLargeObjectsAndVerifyComparesThem(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, systemsExtension("")+liveCounters, liveCopy("t"))
	f.target.Exec(systemsExtension("") + "SELECT lo_from_bytea(70005, 'theirs')")
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	run := f.once()
	f.killAfterThePause(run)
	f.target.Exec("INSERT INTO systems VALUES (101, 'by the application')")
	f.Run("cutover", run, "--yes").WantExit(0).WantOutput("verified, except: 1 large object in the target is not in the source")
	f.target.Exec("DELETE FROM systems WHERE id = 101")
	f.source.Exec("SELECT lo_from_bytea(70001, 'late')")
	f.Run("verify", run).WantExit(7).WantOutput("the target lacks 1 of the large objects")
	f.target.Want(countCarriedData, "0|1")
}
