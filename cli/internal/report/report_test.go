package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

// longRun has one partition that was repeated, in its last flow, and one that failed there.
func longRun(flows, partitions int) *Report {
	start := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	r := &Report{Run: "3f9c", Name: "shop", Status: journal.Failed, Started: start, Ended: start.Add(time.Hour)}
	for f := range flows {
		flow := Flow{Name: fmt.Sprint("t", f), From: []string{"a.t"}, Sink: "b", Targets: []Target{{Name: fmt.Sprint("t", f)}}, Done: partitions}
		for p := range partitions {
			began := start.Add(time.Duration(f*partitions+p) * time.Second)
			flow.Partitions = append(flow.Partitions, Partition{Index: p, Status: core.PartitionDone, Attempts: []core.AttemptRecord{{Started: began, Ended: began.Add(3 * time.Second)}}})
		}
		r.Flows = append(r.Flows, flow)
	}
	last := r.Flows[flows-1].Partitions
	last[0].Attempts = append([]core.AttemptRecord{{Started: start, Ended: start.Add(time.Second), Cause: "the connection was cut"}}, last[0].Attempts...)
	last[partitions-1].Status, last[partitions-1].Attempts[0].Cause = core.PartitionFailed, "the disk is full"
	return r
}

func TestThePageOfAHugeRunIsSmallAndShowsEverySetback(t *testing.T) {
	for _, size := range [][2]int{{1, 100_000}, {200, 500}, {2, 10}} {
		page, err := longRun(size[0], size[1]).html(nil)
		if err != nil {
			t.Fatal(err)
		}
		if len(page) > 400<<10 {
			t.Errorf("%v: the page has %d bytes", size, len(page))
		}
		for _, want := range []string{`<rect class="failed"`, `<rect class="repeated"`, `<rect class="committed"`, "the connection was cut", "2 attempts did not commit"} {
			if !strings.Contains(string(page), want) {
				t.Errorf("%v: the page lacks %s", size, want)
			}
		}
	}
}

func TestNoFileShowsASecretThatIsEscapedOrCut(t *testing.T) {
	const secret = `<s3&cr3t_|"long-enough-to-be-cut-from-a-label-in-the-graph>`
	var redactor diag.Redactor
	redactor.Add(secret, "td")
	r, dir := longRun(1, 2), t.TempDir()
	r.Flows[0].Name, r.Flows[0].Partitions[1].Attempts[0].Cause = secret, "refused "+secret
	if err := r.WriteFiles(dir, &redactor); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"report.json": "refused ***", "report.md": `refused \*\*\*`, "report.html": "<td>refused ***</td>"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || strings.Contains(string(content), "cr3t") || !strings.Contains(string(content), want) {
			t.Errorf("%s: %v\n%s", name, err, content)
		}
	}
}

func TestASummaryOfManyFlowsLeadsWithTheOneThatFailed(t *testing.T) {
	var short, whole strings.Builder
	r := longRun(200, 2)
	r.WriteText(&short)
	r.WriteAll(&whole)
	if lines := strings.Split(short.String(), "\n"); len(lines) > 30 || !strings.HasPrefix(lines[1], "t199 ") || !strings.Contains(short.String(), "180 more flows") {
		t.Error(short.String())
	}
	if strings.Count(whole.String(), "2/2") != 200 {
		t.Error(whole.String())
	}
}

func TestATableLinesUpWideCharactersAndNumbers(t *testing.T) {
	var out strings.Builder
	WriteTable(&out, [][]string{{"flow", "rows", "to"}, {"注文", "1,000", "a"}, {"x\n", "7", "b"}})
	if want := "flow   rows  to\n注文  1,000  a\nx\\n       7  b\n"; out.String() != want {
		t.Errorf("got:\n%swant:\n%s", out.String(), want)
	}
}
