package e2e

import "testing"

// oneDatabase is a live move that also copies `t` to `t2`, within the source's database.
func oneDatabase(t *testing.T, setUp, flow string) *liveFixture {
	return newLiveFixture(t, liveCounters+`CREATE TABLE few (id int PRIMARY KEY); INSERT INTO few VALUES (1);
		CREATE TABLE t2 (id int PRIMARY KEY, n int) PARTITION BY HASH (id); CREATE TABLE part PARTITION OF t2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);`+setUp,
		liveCopy("t"), `{name: t2, from: source.t, sink: source, to: {t2: {columns: {id: id, n: n}}}}`, flow)
}

func TestTheFenceStopsAtTheTargetsBehindAView(t *testing.T) {
	const joined = "SELECT id, n FROM few JOIN t2 USING (id)"
	runsEach(t, map[string]string{
		"directly":           "CREATE VIEW v AS " + joined,
		"through a function": "CREATE FUNCTION f() RETURNS TABLE (id int, n int) STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT t2.* FROM few JOIN t2 ON few.id = t2.id; END'; CREATE VIEW v AS SELECT * FROM f()",
	}, func(t *testing.T, view string) {
		f := oneDatabase(t, view, `{name: v, from: source.v, depends_on: [t2], sink: target, to: {v: {columns: "*"}}}`)
		run := f.once()
		f.killAfterThePause(run)
		f.source.Want("SELECT tgrelid::regclass::text FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1", "few", "t")
		f.source.Exec("UPDATE t2 SET n = 7")
		f.Run("cutover", run, "--yes").WantExit(0)
	})
}

func TestAViewOverATargetDoesNotHideASourceFromTheFence(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters, liveCopy("t"), `{name: v, from: target.v, sink: target, to: {joined: {columns: "*"}}}`)
	f.target.Exec("CREATE TABLE t (id serial PRIMARY KEY, n int); CREATE TABLE old AS SELECT 1 id; CREATE VIEW v AS SELECT * FROM old JOIN t USING (id)")
	f.Run("cutover", f.once(), "--yes").WantExit(0).WantOutput("in target, put the fence")
	f.target.Want("SELECT tgrelid::regclass FROM pg_trigger WHERE NOT tgisinternal", "old")
}

func TestALateWriteToAFlowWithDependsOnFailsTheVerdict(t *testing.T) {
	t.Parallel()
	f := oneDatabase(t, "", `{name: few, from: source.few, depends_on: [t2], sink: target, to: {few: {columns: "*"}}}`)
	run := f.once()
	f.killAfterThePause(run, "--no-fence")
	f.source.Exec("INSERT INTO few VALUES (2)")
	f.Run("cutover", run, "--yes", "--no-fence").WantExit(7).WantOutput("someone wrote to")
}

func TestTheVerdictNamesASourceWhoseLateWritesCannotBeSeen(t *testing.T) {
	t.Parallel()
	f := oneDatabase(t, "CREATE VIEW v AS SELECT id, n FROM few JOIN t2 USING (id)", `{name: v, from: source.v, sink: target, to: {v: {columns: "*"}}}`)
	f.Run("cutover", f.once(), "--yes", "--no-fence").WantExit(0).WantOutput("1 source was not checked for late writes")
}
