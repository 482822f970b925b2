package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestRunsRequireExactlyOnce(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, runsCopy).runtime("state: {backend: postgres, connection: source}")
	f.Run("plan").WantExit(0).WantOutput(`DeletePartitionThenInsert (state store is on "source", not "target")`)
	f.Run("run", "--require-exactly-once").WantExit(4).WantOutput("F0405")
	f.db.Want("SELECT to_regclass('public.t'), to_regnamespace('_ferry')", "NULL|NULL")
	f.runtime(runsLedger).Run("run", "--require-exactly-once").WantExit(0)
	f.wantCopy("TABLE src.t")
}

func TestRunsWaitForDependsOn(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable+"UPDATE src.t SET v = 'x' WHERE id = 400", `{name: u, from: source.t, sink: target, depends_on: [t], to: {u: {columns: "*"}}}`, runsCast)
	run := f.runtime("partition_rows: 100").Run("run").WantExit(6).RunID()
	f.db.Want("SELECT count(*) FROM u", "0")
	f.runtime(runsLetters).Run("resume", run).WantExit(0)
	f.db.Want("SELECT count(*), min(xmin::text::bigint) > (SELECT max(xmin::text::bigint) FROM t) FROM u", "400|t")
}

func TestRunsReadWhatAnEarlierFlowWrote(t *testing.T) {
	type reader struct{ setUp, from string }
	runsEach(t, map[string]reader{
		"a table":        {"", "source.public.t"},
		"through a view": {"CREATE TABLE t (id int PRIMARY KEY, v int); CREATE VIEW src.v AS TABLE t", "source.v, depends_on: [t]"},
	}, func(t *testing.T, c reader) {
		f := newRunsFixture(t, runsTable+c.setUp, `{name: u, from: `+c.from+`, sink: target, to: {u: {columns: {id: id, twice: v * 2}}}}`, runsCast)
		run := f.runtime("partition_rows: 100").Run("run").WantExit(0).RunID()
		testkit.EqualQueries(t, f.db, "SELECT id, id * 2 FROM src.t", f.db, "TABLE u")
		f.Run("resume", run).WantExit(0)
		f.Run("verify", run).WantExit(0)
	})
}

func TestRunsKeepToThrottles(t *testing.T) {
	runsEach(t, map[string]string{
		"all sources": "source_rows_per_sec: 400",
		"one source":  "connections: {source: {rows_per_sec: 400}}",
		"a sink":      "connections: {target: {rows_per_sec: 400}}",
	}, func(t *testing.T, throttle string) {
		f := newRunsFixture(t, runsTable+"CREATE TABLE t (id int, v text, at timestamptz DEFAULT clock_timestamp())", runsCopy)
		testkit.Ferry(t)
		started := f.db.Text("SELECT now()")
		f.runtime(throttle, "workers: 4, partition_rows: 50").Run("run", "--no-verify").WantExit(0)
		// A tenth of a second's rows may go at once.
		f.db.Want("SELECT count(*), max(at) - '"+started+"' >= '0.9 s' FROM t", "400|t")
	})
}

// runsWatch calls look over and over, until a process ends.
func runsWatch(process *testkit.Process, look func()) testkit.Result {
	for {
		select {
		case <-process.Exited():
			return process.Wait()
		case <-time.After(10 * time.Millisecond):
			look()
		}
	}
}

func TestRunsFinishUnderTheLeastConnectionCap(t *testing.T) {
	t.Parallel()
	// One connection is read, looked up in, written, and holds the state and a snapshot.
	const flow = `{name: NAME, sink: target, to: {NAME: {key: [id], columns: {id: id, n: "id_for('n', id)", v: next.v}}},
      from: [{entity: target.src.t}, {entity: target.src.t, as: next, join: {cardinality: one, keys: {id: id + 1}}}]}`
	f := newRunsFixture(t, runsTable, strings.ReplaceAll(flow, "NAME", "t"), strings.ReplaceAll(flow, "NAME", "u"))
	address, err := url.Parse(f.db.URL)
	if err != nil {
		t.Fatal(err)
	}
	query := address.Query()
	query.Set("application_name", "capped")
	address.RawQuery = query.Encode()
	f.Setenv("TARGET_URL", address.String())
	capped := func(n int) *runsFixture {
		return f.runtime(runsLedger, fmt.Sprintf("workers: 8, partition_rows: 40, batch_rows: 16, connections: {target: {max_connections: %d}}", n))
	}

	const least = 5
	capped(least-1).Run("plan").WantExit(4).WantOutput("F0408", "needs at least 5 connections")
	most := 0
	runsWatch(capped(least).Start("run"), func() {
		open, _ := strconv.Atoi(f.db.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'capped'"))
		most = max(most, open)
	}).WantExit(0)
	if most == 0 || most > least {
		t.Errorf("%d connections were open at once, under a cap of %d", most, least)
	}
	f.db.Want("SELECT count(*), count(*) FILTER (WHERE v = (id + 1)::text) FROM t NATURAL JOIN u", "399|399")
}

var runsPeakLine = regexp.MustCompile(`VmHWM:\s*(\d+)`)

// runsResidentKB is a process's peak on Linux, and elsewhere its size now. What the system reports
// when it ends would include the memory of the process that started it.
func runsResidentKB(pid int) int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := runsPeakLine.FindSubmatch(text); match != nil {
		text = match[1]
	} else {
		text, _ = exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	}
	size, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return size
}

func TestRunsKeepToTheMemoryBudget(t *testing.T) {
	type data struct {
		rows, rowsPerSec int
		large, column    string
	}
	runsEach(t, map[string]data{
		"every row large":  {40, 30, "true", "v"},
		"a few rows large": {4000, 3000, "g % 250 < 2", "v || '.'"},
	}, func(t *testing.T, c data) {
		const budgetMB = 32
		f := newRunsFixture(t, fmt.Sprintf(`CREATE TABLE src.t (id int PRIMARY KEY, v text);
			INSERT INTO src.t SELECT g, repeat(md5(g::text), CASE WHEN %s THEN 125000 ELSE 1 END) FROM generate_series(1, %d) g; ANALYZE src.t`, c.large, c.rows),
			`{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: id, v: "`+c.column+`"}}}}`)
		f.runtime(fmt.Sprintf("memory_budget: %dMiB, workers: 16, partition_rows: %d, connections: {target: {rows_per_sec: %d}}", budgetMB, c.rows/16, c.rowsPerSec))
		process, peakKB := f.Start("run"), 0
		runsWatch(process, func() { peakKB = max(peakKB, runsResidentKB(process.PID())) }).WantExit(0)
		if t.Logf("peak memory: %d MB", peakKB>>10); peakKB == 0 || peakKB>>10 > budgetMB+64 {
			t.Errorf("want at most %d MB", budgetMB+64)
		}
		testkit.EqualQueries(t, f.db, "SELECT id, md5("+c.column+") FROM src.t", f.db, "SELECT id, md5(v) FROM t")
	})
}
