package e2e

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// uxWantNone fails if a command printed any of the texts.
func uxWantNone(t *testing.T, result testkit.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(result.Stdout+result.Stderr, text) {
			t.Errorf("the output has %q:\n%s", text, result)
		}
	}
}

func TestCleanReleasesTheLogOfAHalfCarriedSchema(t *testing.T) {
	t.Parallel()
	const slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
	f := newGuardedFixture(t, true)
	following := f.Start("run", "--follow")
	awaitFollowing(following)
	run := following.RunID()
	uxWantNone(t, f.Run("clean", "--yes").WantExit(4).WantOutput("is live", "ferry status"), "resume")
	following.Kill()

	f.Run("clean").WantExit(2).WantOutput("stop following for run " + run)
	f.source.Want(slots, "1")
	f.Run("clean", "--yes").WantExit(0).WantOutput("ferry's records stay")
	f.source.Want(slots, "0")

	// What the target is owed is not forgotten.
	f.Run("clean", "--yes").WantExit(4).WantOutput("has not finished carrying the schema")
	f.Run("undo", "--yes", run).WantExit(0)
	f.Run("clean", "--yes").WantExit(0).WantOutput("nothing of ferry's own")
}

func TestCompareAdvisesNoRepairBeforeCutover(t *testing.T) {
	t.Parallel()
	f := newGuardedFixture(t, true)
	run := f.once()
	f.source.Exec("INSERT INTO teams (name) VALUES ('late')")
	uxWantNone(t, f.Run("compare").WantExit(7).WantOutput("1 missing", "W0702", "ferry verify "+run), "--mode sync", "make it as the source has it")

	f.Run("cutover", "--yes", run).WantExit(0)
	f.target.Exec("DELETE FROM teams WHERE name = 'late'")
	uxWantNone(t, f.Run("compare").WantExit(7).WantOutput("--mode sync"), "W0702")
}

func TestANamedRunIsListedAndNotTakenForANewOne(t *testing.T) {
	t.Parallel()
	p, _, _ := uxCopyOfT(t)
	p.Run("plan").WantExit(0).WantOutput("DeletePartitionThenInsert: a repeat")
	first := p.Run("run", "--id", "nightly").WantExit(0)
	uxWantNone(t, first, "W0802")
	p.Run("run", "--id", "nightly").WantExit(0).WantOutput("W0802", "earlier result", "verified")
	p.Run("status").WantExit(0).WantOutput(first.RunID() + "  nightly  ux")
	if listed := testkit.JSONLines[struct{ ID, Name string }](p, "status"); len(listed) != 1 || listed[0].ID != "nightly" || listed[0].Name != "ux" {
		t.Errorf("the runs are %+v", listed)
	}
}

func TestInitAsksOnlyForVariablesThatAreNotSet(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(uxTable)
	uxWantNone(t, uxProject(t, source.URL, target.URL).Run("init").WantExit(0), "export")
	uxProject(t, target.URL, target.URL).Run("init", "--from", source.URL).WantExit(0).WantOutput("first: export SOURCE_URL (as --from)")
}

func TestAWarningAboutValuesEndsOnceItIsHeeded(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewMongo(t)
	source.Exec("CREATE TABLE t (id int PRIMARY KEY, seen timestamptz, price numeric)")
	p := liveProject(t, liveSystem{pg: source}, liveSystem{mongo: target}, `name: t
    from: source.t
    sink: target
    to:
      t:
        columns:
          _id: id
          plain: seen
          later: coalesce(seen, seen)
          cut: date_trunc('milliseconds', seen)
          rounded: round(price, 10)
`)
	uxWantNone(t, p.Run("plan").WantExit(0).WantOutput("if `plain` has", "if `later` has"), "if `cut`", "if `rounded`")
}
