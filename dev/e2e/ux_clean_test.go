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
	p.Run("cutover", "--yes", run).WantExit(0)
	wantListed(p.Run("clean", "--yes").WantExit(0), "lift the fence")
	source.Exec("DELETE FROM t")
}
