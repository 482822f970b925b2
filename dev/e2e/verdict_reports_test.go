package e2e

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestTheVerdictIsTheLastLineAndCountsRowsThatTheSourceHasLost(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, g FROM generate_series(1, 10) g")
	p, pages := uxProject(t, source.URL, target.URL), []string{"md", "html"}
	if last := verdictLastLine(p.Run("copy").WantExit(0)); !strings.HasPrefix(last, "verified: 10 records read") {
		t.Errorf("the last line is %q", last)
	}
	source.Exec("DELETE FROM t WHERE id > 7")
	const verdict = "verified, except: 3 rows in the target are not in the source"
	upsert := p.Run("copy", "--mode", "upsert").WantExit(0).WantOutput("`mode: sync` would delete them")
	if last := verdictLastLine(upsert); last != verdict {
		t.Errorf("the last line is %q", last)
	}
	verdictWantInReports(t, p, upsert.RunID(), pages, verdict)
	verdictWantInReports(t, p, upsert.RunID(), nil, source.Name, target.Name)

	synced := p.Run("copy", "--mode", "sync").WantExit(0).RunID()
	verdictWantInReports(t, p, synced, []string{"md"}, "| t | 0 | 0 | 3 | 7 |")
	verdictWantInReports(t, p, synced, []string{"html"}, "<td>t</td><td>0</td><td>0</td><td>3</td><td>7</td>")
}

func TestTheReportsShowStepsAndTheColumnsThatDiffer(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, `{name: t, from: source.t, sink: target, mode: replace, to: {t: {columns: "*"}}}`)
	run := f.Run("run").WantExit(0).RunID()
	verdictWantInReports(t, f.Project, run, []string{"html"}, "<title>indexing t: ", "<title>publishing t: ", "<title>completing t: ", "<title>verifying: ")
	f.db.Exec("DELETE FROM src.t WHERE id = 9; UPDATE src.t SET v = 'new' WHERE id = 5")
	f.Run("verify", run).WantExit(7).WantOutput("--mode sync", "`--follow`")
	verdictWantInReports(t, f.Project, run, []string{"md"}, "## Columns that differ", "| t | v | 1 | 5 |")
	verdictWantInReports(t, f.Project, run, []string{"html"}, "<td>t</td><td>v</td><td>1</td><td>5</td>")
}

func TestAFilterInTheSourceShowsWhatItLeftOutAndItsWarningIsInTheReports(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("t", `{"_id": 1, "deleted": true}`, `{"_id": 2, "deleted": false}`, `{"_id": 3}`, `{"_id": 4}`)
	p := verdictProject(t, source.URL, target.URL, runsLedger, `{name: t, from: source.t, sink: target, where: "deleted <> true", to: {t: {columns: {id: _id}}}}`)
	const leftOut = "left out an estimated 3 records"
	p.Run("run", "--dry-run").WantExit(0).WantOutput(leftOut)
	run := p.Run("run").WantExit(0).WantOutput(leftOut).RunID()
	verdictWantInReports(t, p, run, []string{"md", "html"}, leftOut)
	verdictWantInReports(t, p, run, []string{"json"}, `"estimated_left_out": 3`)
	verdictWantInReports(t, p, run, nil, "is null, and so not true, for 2 documents")
	p.Run("status", run, "--format", "json").WantExit(0).WantOutput("for 2 documents")
}

func TestEachKindOfWarningHasItsCodeInEveryReport(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, `CREATE TABLE src.t (id int PRIMARY KEY, picture oid); CREATE TABLE src.heir () INHERITS (src.t); CREATE SEQUENCE src.tickets`, runsCopy)
	run := f.Run("run").WantExit(0).WantOutput("W0408", "W0409", "W0411")
	if strings.Contains(run.Stderr, "W0402") || strings.Contains(run.Stderr, "W0403") {
		t.Errorf("a warning has a general code: %v", run)
	}
	verdictWantInReports(t, f.Project, run.RunID(), nil, "W0408", "inherits from", "W0409", "tickets", "W0411", "the large objects")
}

func TestTheRowOfARejectedRecordIsNotSaidToBeGoneFromTheSource(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable+"CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'older'), (2, 'older')",
		`{name: t, from: source.t, sink: target, mode: append, runtime: {on_error: dead_letter}, to: {t: {columns: "*"}}}`)
	const verdict = "verified, except: 2 records rejected; 2 older rows in the target are rejected records', or not in the source"
	if last := verdictLastLine(f.Run("run").WantExit(0)); last != verdict {
		t.Errorf("the last line is %q", last)
	}
}
