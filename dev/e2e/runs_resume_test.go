package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// editStored changes the JSON that a run keeps under a name, as another release would have written it.
func (f *runsFixture) editStored(name, path, value string) {
	f.db.Exec(`UPDATE _ferry.run_values SET value = convert_to(jsonb_set(convert_from(value, 'UTF8')::jsonb, $2::text::text[], $3::text::jsonb)::text, 'UTF8')
		WHERE name = $1`, name, path, value)
}

func TestRunsResumeKeepsFinishedWorkAndStoredPartitions(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy)
	run := f.killHalfway()
	const firstRow = "SELECT xmin FROM t WHERE id = 1"
	written, partitions := f.db.Text(firstRow), f.db.Text("SELECT count(*) FROM _ferry.partitions")
	f.Run("status", run).WantExit(0).WantOutput("killed")

	f.runtime(runsLedger, runsLetters, "partition_rows: 7, workers: 3, batch_rows: 3")
	f.Run("resume", "zz").WantExit(2).WantOutput("F0003")
	f.Run("resume", run[:4]).WantExit(0).WantOutput("run " + run)
	f.wantCopy("TABLE src.t")
	f.wantCounts(run, 400, 400, 0, 0)
	f.db.Want("SELECT count(*) FROM _ferry.partitions", partitions)

	f.Run("resume", run).WantExit(0)
	f.wantCopy("TABLE src.t")
	f.db.Want(firstRow, written)

	f.db.Exec("INSERT INTO _ferry.runs SELECT run || 'x', serial + 1, created FROM _ferry.runs")
	f.Run("resume", run[:4]).WantExit(2).WantOutput("could mean any of")
}

func TestRunsResumeRefusesAChangedDatabase(t *testing.T) {
	type change struct{ sql, code string }
	runsEach(t, map[string]change{
		"target emptied":       {"TRUNCATE t", "F0802"},
		"target lost a row":    {"DELETE FROM t WHERE id = 1", "F0802"},
		"target dropped":       {"DROP TABLE t", "F0802"},
		"target made again":    {"ALTER TABLE t RENAME TO old; CREATE TABLE t AS TABLE old", "F0802"},
		"target column":        {"ALTER TABLE t ALTER v TYPE varchar(9)", "F0802"},
		"source dropped":       {"DROP TABLE src.t", "F0802"},
		"source made again":    {"DROP TABLE src.t; " + runsTable, "F0802"},
		"source column":        {"ALTER TABLE src.t ADD w int", "F0802"},
		"newer state's format": {"INSERT INTO _ferry.format VALUES (99)", "F0804"},
	}, func(t *testing.T, c change) {
		f := newRunsFixture(t, runsTable, runsCopy)
		run := f.killHalfway()
		f.db.Exec(c.sql)
		f.Run("resume", run).WantExit(8).WantOutput(c.code)
		f.Run("retry", "--failed", "--accept-changes", run).WantExit(8).WantOutput(c.code)
		f.db.Want("SELECT bool_and(summary IS NOT NULL) FROM _ferry.partitions", "f")
	})
}

func TestRunsResumeRefusesAnotherDatabase(t *testing.T) {
	t.Parallel()
	f, other := newRunsFixture(t, runsTable, runsCopy), newRunsFixture(t, runsTable, runsCopy)
	run := f.startSlowly(nil).Kill().RunID()
	for _, variable := range []string{"SOURCE_URL", "TARGET_URL"} {
		f.Setenv(variable, other.db.URL).Run("resume", "--accept-changes", run).WantExit(8).WantOutput("F0802", other.db.Name)
		f.Setenv(variable, f.db.URL)
	}
	other.db.Want("SELECT to_regclass('public.t')", "NULL")
	f.Run("resume", run).WantExit(0)
	f.wantCopy("TABLE src.t")
}

func TestRunsResumeNeverAcceptsOtherSourcesColumnsOrKeys(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable+"CREATE TABLE src.u (LIKE src.t INCLUDING ALL)", runsCast)
	run := f.killHalfway()
	for _, edit := range [][2]string{
		{"source.t", "source.u"},
		{"to: {t:", "to: {u:"},
		{"id: id,", "id: id, w: v,"},
		{"key: [id]", "key: [id, v]"},
		{"id: id,", "id: id % 2,"},
		{"sink: target", "sink: target, mode: upsert"},
		{"name: t", "name: u"},
		{"}}}}", "}}}}\n  - {name: u, from: source.u, sink: target, to: {u: {columns: '*'}}}"},
	} {
		f.flows(strings.Replace(runsCast, edit[0], edit[1], 1))
		f.Run("resume", "--accept-changes", run).WantExit(8).WantOutput("F0801")
	}
	f.flows(runsCast).Run("resume", run).WantExit(0)
	f.wantCopy("SELECT id, v::int FROM src.t")
}

func TestRunsAcceptChanges(t *testing.T) {
	const plain = `{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: id, v: v}}}}`
	type change struct{ before, after, want string }
	runsEach(t, map[string]change{
		"copied becomes computed": {"v: v", `v: "case when id = 400 then 'last' else v end"`, "SELECT id, CASE id WHEN 400 THEN 'last' ELSE v END FROM src.t"},
		"computed becomes copied": {`v: "case when id = 400 then 'last' else v end"`, "v: v", "TABLE src.t"},
	}, func(t *testing.T, c change) {
		f := newRunsFixture(t, runsTable, strings.Replace(plain, "v: v", c.before, 1))
		run := f.killHalfway()
		f.flows(strings.Replace(plain, "v: v", c.after, 1))
		f.Run("resume", run).WantExit(8).WantOutput("F0801", "--accept-changes")
		f.Run("verify", run).WantExit(8)
		f.Run("resume", "--accept-changes", run).WantExit(0)
		f.wantCopy(c.want)
		if report := f.Report(run); len(report.Accepted) != 1 || !report.Verified {
			t.Errorf("want a verified run with one accepted change: %+v", report)
		}
		f.Run("verify", run).WantExit(0).WantOutput("accepted with --accept-changes")
	})
}

func TestRunsResumeUnderOtherVersions(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy)
	run := f.killHalfway()
	f.editStored("header", "{format}", "99")
	f.Run("resume", "--accept-changes", run).WantExit(8).WantOutput("F0804")
	f.editStored("header", "{format}", "1")

	f.editStored("header", "{engine}", `"0.0.1"`)
	f.editStored("plan", "{connections,0,version}", `"0.0.2"`)
	f.Run("resume", run).WantExit(8).WantOutput("F0801", "0.0.1")
	f.Run("resume", "--accept-changes", run).WantExit(0).WantOutput("W0801", "0.0.2")
	f.wantCopy("TABLE src.t")
}

func TestRunsResumeKeepsParams(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, strings.Replace(runsCopy, "to:", "where: id <= $param.upto, to:", 1))
	run := f.killHalfway("--param", "upto=390")
	f.Run("resume", run).WantExit(0)
	f.wantCopy("SELECT * FROM src.t WHERE id <= 390")
	f.Run("verify", run).WantExit(0)
}

func TestRunsResumeSpansTwoSnapshots(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy)
	run := f.killHalfway()
	f.db.Exec("UPDATE src.t SET v = 'new' WHERE id = 1")
	f.db.Exec("VACUUM FULL src.t")
	f.Run("resume", run).WantExit(7).WantOutput("2 snapshots", "F0702", "--mode sync")
	f.wantCopy("SELECT g, g::text FROM generate_series(1, 400) g")
	f.Run("verify", run).WantExit(7)
	runsWant(t, "findings", f.Report(run).Findings(), "different 1")
}

func TestRunsSignalsReleaseTheRun(t *testing.T) {
	runsEach(t, map[string]os.Signal{"Ctrl-C": os.Interrupt, "SIGTERM": syscall.SIGTERM}, func(t *testing.T, signal os.Signal) {
		f := newRunsFixture(t, runsTable, runsCopy)
		process := f.startSlowly([]string{runsLedger})
		process.Signal(signal)
		run := process.Wait().WantExit(130).WantOutput("ferry resume").RunID()
		f.db.Want(`SELECT (SELECT count(*) FROM _ferry.owners), (SELECT count(*) FROM _ferry.claims),
			(SELECT count(*) FROM _ferry.partitions WHERE failed <> 0 OR term IN (SELECT term FROM _ferry.owners))`, "0|0|0")
		if status := f.Report(run).Status; status != "interrupted" {
			t.Errorf("the status is %q", status)
		}
		f.Run("resume", run).WantExit(0)
		f.wantCopy("TABLE src.t")
	})
}

// runsGatedTarget is a target that takes no row 400 while a test holds the advisory lock 1.
const runsGatedTarget = `
	CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN IF id = 400 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END';
	CREATE TABLE t (id int CHECK (public.gate(id)), v text);`

// startGated returns a run that stays live, short of its last row, until open is called.
func (f *runsFixture) startGated() (process *testkit.Process, open func()) {
	open = dbHold(f.t, f.db, "SELECT pg_advisory_xact_lock(1)")
	process = f.Start("run")
	process.Await("the gate", func() bool {
		return f.db.Text("SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND locktype = 'advisory' AND (classid, objid) = (0, 1) AND NOT granted") != "0"
	})
	return process, open
}

func TestRunsRefuseASecondProcess(t *testing.T) {
	runsEach(t, runsStores(), func(t *testing.T, store string) {
		appending := `{name: t, from: source.t, sink: target, mode: append, to: {t: {columns: {id: id, v: v}}}}`
		f := newRunsFixture(t, runsTable+runsGatedTarget, appending).runtime(store, "partition_rows: 100")
		process, open := f.startGated()
		run := process.RunID()
		f.Run("status", run).WantExit(0).WantOutput("running")
		for _, command := range [][]string{{"resume"}, {"retry", "--failed"}, {"verify"}} {
			f.Run(append(command, run)...).WantExit(8).WantOutput("F0803")
		}
		f.Run("run").WantExit(4).WantOutput("F0409", run)
		open()
		process.Wait().WantExit(0)
		f.wantCopy("TABLE src.t")
	})
}

// Neither store knows of the other's owner, so it is for the sink to keep one of them out.
func TestRunsWithDifferentStoresNeverBothFillATable(t *testing.T) {
	t.Parallel()
	first := newRunsFixture(t, runsTable, runsCopy).runtime("partition_rows: 40, source_rows_per_sec: 1000")
	second := runsProjectOn(t, first.db, runsCopy).runtime("partition_rows: 40, source_rows_per_sec: 1000")
	a, b := first.Start("run"), second.Start("run")
	if (a.Wait().Exit == 0) == (b.Wait().Exit == 0) {
		t.Errorf("want one run to succeed:\n%v\n%v", a.Wait(), b.Wait())
	}
	first.wantCopy("TABLE src.t")
}

// A process that is killed just after a commit leaves a receipt, of which the store knows nothing.
func TestRunsResumeMissesRowsThatOnlyAReceiptCounts(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy).runtime("state: {backend: postgres, connection: source}")
	run := f.Run("run", "--no-verify").WantExit(0).RunID()
	f.db.Exec("UPDATE _ferry.partitions SET summary = NULL; TRUNCATE t")
	f.Run("resume", run).WantExit(8).WantOutput("F0802")
}

func TestRunsAcceptThatAColumnOfAnyTypeIsNoLongerCopied(t *testing.T) {
	const table = `CREATE TYPE src.mood AS ENUM ('ok'); CREATE TABLE src.t AS SELECT g AS id, g * 1.5 AS n, g::float8 AS f, date '2020-01-01' + g AS d,
		ARRAY[g] AS a, ('10.0.0.' || g % 200)::inet AS ip, 'ok'::src.mood AS m FROM generate_series(1, 400) g; ALTER TABLE src.t ADD PRIMARY KEY (id); ANALYZE src.t;`
	flow := func(format, more string) string {
		var columns []string
		for _, name := range strings.Fields("n f d a ip m") {
			columns = append(columns, name+": "+fmt.Sprintf(format, name))
		}
		return "{name: t, from: source.t, sink: target, " + more + "to: {t: {key: [id], columns: {id: id, " + strings.Join(columns, ", ") + "}}}}"
	}
	runsEach(t, map[string]string{"computed": flow(`"coalesce(%s, null)"`, ""), "expected": flow("%s", `expect: {sum: "sum(t.n) = source.sum(n)"}, `)}, func(t *testing.T, after string) {
		f := newRunsFixture(t, table, flow("%s", ""))
		run := f.killHalfway()
		f.flows(after).Run("resume", "--accept-changes", run).WantExit(0)
		testkit.EqualQueries(t, f.db, "SELECT t::text FROM src.t", f.db, "SELECT t::text FROM public.t")
	})
}

func TestRunsStayAsTheyWereAfterARefusedResume(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy)
	run := f.Run("run").WantExit(0).RunID()
	f.Run("run").WantExit(4).WantOutput("loaded it: take it back with `ferry undo")
	f.db.Exec("DELETE FROM t WHERE id = 2")
	f.Run("resume", run).WantExit(8)
	if report := f.Report(run); !report.Verified {
		t.Errorf("the status is %q", report.Status)
	}
	f.Run("verify", run).WantExit(7)
	runsWant(t, "findings", f.Report(run).Findings(), "missing 2")
}

func TestRunsRepeatTheirFlagsInTheNextCommand(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable+"UPDATE src.t SET v = 'x' WHERE id = 2", runsCast)
	f.Run("run", "--dry-run", "--param", "upto=5", "--flow", "t").WantExit(6).WantOutput("next: ferry run --dry-run --param upto=5 --flow t")
	result := f.Run("run", "--fail-on-dead-letters").WantExit(6)
	result.WantOutput("next: ferry retry --failed " + result.RunID() + " --fail-on-dead-letters")
}
