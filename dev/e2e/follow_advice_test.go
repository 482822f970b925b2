package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// What a live move tells a user who strays from the guide, and whether its advice works.

// uxNext returns the arguments of the command that a result advises.
func uxNext(t *testing.T, result testkit.Result) []string {
	t.Helper()
	next := regexp.MustCompile(`(?m)^next: ferry (.*)$`).FindStringSubmatch(result.Stderr)
	if next == nil {
		t.Fatalf("no command is advised:\n%s", result)
	}
	return strings.Fields(next[1])
}

func uxWantCount(t *testing.T, result testkit.Result, text string, want int) {
	t.Helper()
	if got := strings.Count(result.Stdout+result.Stderr, text); got != want {
		t.Errorf("the output has %q %d times, not %d:\n%s", text, got, want, result)
	}
}

func TestResumeAfterCutoverGivesTheResultAgain(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	run := f.once()
	f.Run("cutover", run, "--yes").WantExit(0).WantOutput("source: database ", "target: database ")
	f.Run("resume", run).WantExit(0).WantOutput("\nverified: 50 records")
}

func TestTheApplicationsWritesDoNotSpoilTheReportOfACutover(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	run := f.once()
	verdict := regexp.MustCompile(`\nverified: .*`).FindString(f.Run("cutover", run, "--yes").WantExit(0).Stdout)
	f.Run("verify", run).WantExit(0).WantOutput(verdict) // with the same duration
	f.target.Exec("INSERT INTO t VALUES (51, 'after the move')")
	f.Run("verify", run).WantExit(7).WantOutput("1 extra (key 51)", "W0703")
	if f.Run("status", run).WantOutput(verdict); !f.Report(run).Verified {
		t.Error("the report of the cutover was overwritten")
	}
}

func TestUndoTakesBackARunThatWasPlannedAgain(t *testing.T) {
	const objects = `SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')
		UNION ALL SELECT typname FROM pg_type WHERE typtype = 'e' ORDER BY 1`
	runsEach(t, map[string]string{"carried": "carry: [{from: source, to: target}]\n", "created": ""}, func(t *testing.T, carry string) {
		f := newLiveFixture(t, liveTable+"CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE t ADD mood mood; CREATE VIEW v AS SELECT id FROM t", liveCopy("t"))
		f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\n" + carry})
		run := f.once()
		for _, change := range []string{"ALTER TABLE t ADD a int", "CREATE TABLE added (id int PRIMARY KEY); ALTER TABLE t ADD b int"} {
			f.source.Exec(change)
			f.target.Exec(change)
			if strings.Contains(change, "added") {
				f.source.Exec("INSERT INTO added VALUES (1)")
				f.Write(map[string]string{"flows/all.yaml": liveFlows(liveCopy("t"), liveCopy("added"))})
			}
			resumed := f.Run("resume", "--once", "--accept-changes", run).WantExit(0).WantOutput("50 records loaded")
			uxWantNone(t, resumed, "W0434", "flow `t`")
		}
		f.target.Exec("INSERT INTO t VALUES (51)")
		refused := f.Run("undo", run, "--yes").WantExit(4).WantOutput("1 row is not as the run left it, with key 51")
		f.Run(uxNext(t, refused)...).WantExit(2).WantOutput("51 rows will be lost")
		f.target.Exec("DELETE FROM t WHERE id = 51")
		f.source.Exec("UPDATE t SET v = 'later'")
		f.Run("undo", run, "--yes").WantExit(0).WantOutput("is undone")
		f.target.Want(objects, "added") // which the user made
		f.target.Want("SELECT count(*) FROM added", "0")
		f.wantSlots("0")
	})
}

func TestANameThatIsUsedUpLeadsToANewOne(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable+"CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id)", liveCopy("t"), liveCopy("u"))
	start := []string{"run", "--once", "--id", "move"}
	run := f.Run(start...).WantExit(0).WantOutput("end the move with `ferry cutover ").RunID()
	f.Run("run", "--id", "move").WantExit(8).WantOutput("began with --follow", "next: ferry resume "+run)
	uxWantCount(t, f.Run("run", "--once").WantExit(4).WantOutput("like 1 more that the same run loaded"), "error[", 1)

	f.Run("undo", "move", "--yes").WantExit(0)
	f.Run("resume", "move").WantExit(8).WantOutput("next: ferry run --follow")
	start = uxNext(t, f.Run(start...).WantExit(8).WantOutput("was undone", "another --id"))
	f.Run(start...).WantExit(0)
	f.Run("cutover", "move-2", "--yes").WantExit(0)
	f.Run("cutover", "move-2", "--reopen").WantExit(0).WantOutput("not copied back", "ferry run --follow --mode sync")

	f.source.Exec("UPDATE t SET v = 'reopened'")
	synced := f.Run(uxNext(t, f.Run(start...).WantExit(8).WantOutput("reopened"))...).WantExit(0)
	uxWantCount(t, synced, "note:", 1)
	f.wantEqual("t", "u")
}

func TestASchemaChangeIsToldOnceWithAllThatItTakes(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	f.Run("plan", "--follow").WantExit(0).WantOutput("once the run has caught up: ", "1 × rows (large objects)")
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	f.Run("cutover", run, "--reopen").WantExit(8).WantOutput("no fence to lift")
	f.source.Exec("CREATE TABLE notes (id serial PRIMARY KEY); ALTER TABLE teams ADD size int NOT NULL DEFAULT 5")
	stopped := process.Wait().WantExit(8).WantOutput("give it a flow", "CREATE TABLE public.notes", `ADD COLUMN "size" integer DEFAULT 5 NOT NULL`,
		"go on as the error says")
	uxWantCount(t, stopped, "integer DEFAULT 5", 1)
	uxWantCount(t, stopped, "since the run began", 1)
	f.Run("status", run).WantOutput("it ended on this error:\nerror[F", "has a new column, `size`", "give it a flow")
	f.Run("status", run, "--format", "json").WantOutput(`"failure":"`, "has a new column")
	verdictWantInReports(t, f.Project, run, []string{"html", "md"}, "has a new column")
	f.Run("resume", run).WantExit(8).WantOutput("since the run began, `teams` has changed its columns")
}

func TestWithNoConfigTheAdviceIsToWriteOneOrToUseTheCopys(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(uxTable)
	p := uxProject(t, source.URL, target.URL)
	p.Run("run", "--follow").WantExit(3).WantOutput("next: ferry init\n")
	run := p.Run("copy").WantExit(0).RunID()
	p.Run(uxNext(t, p.Run("status").WantExit(3))...).WantExit(0).WantOutput(run)
}

func TestStatusQuotesAFailedVerification(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	run := f.Run("run").WantExit(0).RunID()
	f.target.Exec("DELETE FROM t WHERE id = 7")
	f.Run("verify", run).WantExit(7)
	f.Run("status", run).WantExit(0).WantOutput("it ended on this error", "1 missing (key 7)")
	f.target.Exec("INSERT INTO t VALUES (7, '7')")
	f.Run("verify", run).WantExit(0)
	uxWantNone(t, f.Run("status", run), "error")
}
