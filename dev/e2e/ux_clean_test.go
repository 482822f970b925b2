package e2e

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func wantEachOnce(t *testing.T, result testkit.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if count := strings.Count(result.Stdout, text); count != 1 {
			t.Errorf("the output has %q %d times:\n%s", text, count, result)
		}
	}
}

func TestCleanListsEachThingOnce(t *testing.T) {
	t.Parallel()
	const empty = "CREATE TABLE t (id int PRIMARY KEY, v text);"
	source, other := dbPostgres(t, uxTable), dbPostgres(t, empty)
	target := dbPostgres(t, empty+"CREATE SCHEMA more; CREATE TABLE more.t (LIKE t INCLUDING ALL)")
	flow := func(from, sink string) string {
		return "{name: into_" + sink + ", from: " + from + ".t, sink: " + sink + `, to: {t: {columns: "*"}}}`
	}
	p := uxProject(t, source.URL, target.URL).Setenv("OTHER_URL", other.URL)
	p.Write(map[string]string{
		"ferry.yaml": "version: 1\nname: ux\n",
		"connections.yaml": uxConnections + `  - {name: a2, type: postgres, url: "${SOURCE_URL}"}
  - {name: b2, type: postgres, url: "${TARGET_URL}", schema: more}
  - {name: c, type: postgres, url: "${OTHER_URL}"}
`,
		"flows/t.yaml": liveFlows(flow("a", "b"), flow("a2", "b2"), flow("a", "c")),
	})
	run := p.Run("run", "--once").WantExit(0).RunID()
	wantListed := func(cleaning testkit.Result, ofEachSource string) {
		t.Helper()
		wantEachOnce(t, cleaning, "in b, drop the table `_ferry.sink_records`", "in c, drop the table `_ferry.sink_records`")
		uxWantNone(t, cleaning, "in b2,", "in a2,")
		if count := strings.Count(cleaning.Stdout, ofEachSource); count != 2 {
			t.Errorf("the output has %q %d times, want one for each source connection:\n%s", ofEachSource, count, cleaning)
		}
	}
	wantListed(p.Run("clean").WantExit(2).WantOutput("stop following for run "+run), "replication slot")

	// Another project, on the same source, is told whose slots and fences it would remove.
	stranger := liveProject(t, liveSystem{pg: source}, newLiveSystem(t, "postgres"), liveCopy("t"))
	unknown := "; warning: it belongs to run " + run + ", which this project doesn't know: that run "
	stranger.Run("clean").WantExit(2).WantOutput("the log that it keeps" + unknown + "would lose the changes")
	p.Run("cutover", "--yes", run).WantExit(0)
	stranger.Run("clean").WantExit(2).WantOutput("takes writes again" + unknown + "has stopped the source's writes")

	cleaned := p.Run("clean", "--yes").WantExit(0)
	wantListed(cleaned, "lift the fence")
	uxWantNone(t, cleaned, "doesn't know")
	source.Exec("DELETE FROM t")
}

func TestCleanRefusesOnceForEachTarget(t *testing.T) {
	runsEach(t, map[string]string{"created": "", "carried": "carry: [{from: a, to: b}]\n"}, func(t *testing.T, carry string) {
		source := dbPostgres(t, uxTable+"; ALTER TABLE t ADD parent int REFERENCES t")
		p := uxProject(t, source.URL, testkit.NewPostgres(t).URL)
		p.Write(map[string]string{
			"ferry.yaml":       "version: 1\nname: ux\n" + carry,
			"connections.yaml": uxConnections + `  - {name: b2, type: postgres, url: "${TARGET_URL}", schema: more}` + "\n",
			"flows/t.yaml":     liveFlows(`{name: t, from: a.t, sink: b, to: {t: {columns: "*"}}}`, `{name: u, from: a.t, sink: b2, to: {u: {columns: {id: id}}}}`),
		})
		p.Run("run", "--once").WantExit(0)
		p.Run("clean", "--yes").WantExit(0) // which only releases the source's log
		if refused := p.Run("clean", "--yes").WantExit(4); carry == "" {
			uxWantCount(t, refused, "still owes", 2) // for t, and for u
		} else {
			uxWantCount(t, refused, "has not finished carrying", 1)
		}
	})
}
