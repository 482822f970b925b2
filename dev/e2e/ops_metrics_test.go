package e2e

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

var opsServing = regexp.MustCompile(`(http://127\.0\.0\.1:\d+)/metrics`)

// opsScraper reads the metrics of a process that was given `--metrics 127.0.0.1:0`.
type opsScraper struct {
	t       *testing.T
	process *testkit.Process
	url     string
}

func newOpsScraper(t *testing.T, process *testkit.Process) opsScraper {
	process.Await("the address of the metrics", func() bool { return opsServing.MatchString(process.SoFar().Stderr) })
	return opsScraper{t, process, opsServing.FindStringSubmatch(process.SoFar().Stderr)[1]}
}

func (s opsScraper) get(path string) string {
	s.t.Helper()
	response, err := http.Get(s.url + path)
	if err != nil {
		s.t.Fatalf("%v\n%v", err, s.process.Kill())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %s, %v\n%s", path, response.Status, err, body)
	}
	return string(body)
}

// await scrapes until a metric has a value, and returns them all.
func (s opsScraper) await(name string, value float64) (metrics map[string]float64) {
	s.t.Helper()
	s.process.Await(name, func() bool {
		metrics = map[string]float64{}
		for line := range strings.Lines(s.get("/metrics")) {
			if fields := strings.Fields(line); fields[0] != "#" {
				metrics[fields[0]], _ = strconv.ParseFloat(fields[1], 64)
			}
		}
		return metrics[name] == value
	})
	return metrics
}

func opsWantMetrics(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is not %v in %v", name, value, got)
		}
	}
}

func TestMetricsOfAFollowedRun(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems, opsItemsFlow)
	process := f.Start("run", "--follow", "--metrics", "127.0.0.1:0")
	scraper, run := newOpsScraper(t, process), awaitFollowing(process)
	f.source.Exec("UPDATE items SET qty = CASE id WHEN 1 THEN 'confidential' ELSE '0' END WHERE id <= 3")
	metrics := scraper.await("ferry_changes_total", 3)
	opsWantMetrics(t, metrics, map[string]float64{
		"ferry_records_read_total": 20, "ferry_records_written_total": 20, "ferry_records_rejected_total": 0, "ferry_dead_letters": 1,
		`ferry_partitions{state="done"}`: 1, `ferry_phase{phase="following"}`: 1, "ferry_verified": 1, "ferry_state_up": 1,
	})
	for _, name := range []string{"ferry_lag_seconds", "ferry_rounds_total", "ferry_retained_log_bytes"} {
		if metrics[name] <= 0 {
			t.Errorf("%s is not above zero in %v", name, metrics)
		}
	}
	body := scraper.get("/metrics")
	for _, private := range []string{"confidential", "items", "qty", f.source.Name, f.target.Name, "://"} {
		if strings.Contains(body, private) {
			t.Errorf("the metrics hold %q:\n%s", private, body)
		}
	}

	process.Await("a retry", func() bool {
		f.target.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND application_name LIKE 'ferry%'", f.source.Name)
		return scraper.await("ferry_state_up", 1)["ferry_retries_total"] > 0
	})
	if health := scraper.get("/healthz"); health != "ok\n" {
		t.Errorf("the health check says %q", health)
	}

	f.source.Exec("UPDATE items SET qty = '1' WHERE id = 1")
	opsWantMetrics(t, scraper.await("ferry_changes_total", 4), map[string]float64{"ferry_dead_letters": 0, "ferry_records_read_total": 20})
	f.Run("cutover", run, "--yes", "--metrics", "127.0.0.1:0").WantExit(0).WantOutput("serving metrics")
	process.Wait().WantExit(0)
}

func TestMetricsOfALoad(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems+`UPDATE items SET qty = 'one' WHERE id = 1;
		CREATE FUNCTION gate() RETURNS int LANGUAGE sql AS 'SELECT 1 FROM pg_advisory_xact_lock_shared(1)'; CREATE VIEW gated AS SELECT gate() AS n`,
		opsItemsFlow, strings.Replace(liveCopy("gated"), "sink:", "depends_on: [items], sink:", 1))
	f.Write(map[string]string{"runtime.yaml": "runtime: {on_error: dead_letter}"})
	gate := dbBegin(t, f.source, "SELECT pg_advisory_xact_lock(1)")

	process := f.Start("run", "--metrics", "127.0.0.1:0")
	metrics := newOpsScraper(t, process).await("ferry_records_read_total", 20)
	opsWantMetrics(t, metrics, map[string]float64{"ferry_records_written_total": 19, "ferry_records_rejected_total": 1, `ferry_phase{phase="loading"}`: 1, `ferry_partitions{state="done"}`: 1})
	if _, has := metrics["ferry_lag_seconds"]; has {
		t.Error("a run that doesn't follow has a lag")
	}
	dbMust(t, gate.Rollback(t.Context()))
	process.Wait().WantExit(0)
}

func TestABusyMetricsPortIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	dbMust(t, err)
	defer busy.Close()
	f, workDir := newLiveFixture(t, opsItems, opsItemsFlow), filepath.Join(t.TempDir(), "work")
	for _, command := range [][]string{{"run", "--follow"}, {"copy", "--from", f.source.URL, "--to", f.target.URL}, {"resume", "3f9c"}, {"retry", "--failed", "3f9c"}, {"cutover", "3f9c"}, {"worker"}} {
		f.Run(append(command, "--work-dir", workDir, "--metrics", busy.Addr().String())...).WantExit(2).WantOutput("--metrics: listen tcp " + busy.Addr().String())
	}
	f.Run("run", "--metrics", "127.0.0.1").WantExit(2).WantOutput("missing port")
	f.wantSlots("0")
	f.target.Want("SELECT count(*) FROM pg_stat_user_tables", "0")
	if _, err := os.Stat(workDir); err == nil {
		t.Error("the work directory was made")
	}
}

// The process that starts a run counts what the workers commit.
func fleetServesMetrics(t *testing.T, f *fleetFixture) {
	starter := f.Start(f.on("run", "--follow", "--metrics", "127.0.0.1:0")...)
	worker := newOpsScraper(t, f.Start(f.on("worker", "--metrics", "127.0.0.1:0")...))
	awaitFollowing(starter)
	newOpsScraper(t, starter).await("ferry_records_written_total", 400)
	if body := worker.get("/metrics"); worker.get("/healthz") != "ok\n" || !strings.Contains(body, "\nferry_retries_total ") {
		t.Errorf("the worker serves:\n%s", body)
	}
}

func TestMetricsOutlastTheStateStore(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems, opsItemsFlow)
	process := f.Start("run", "--follow", "--metrics", "127.0.0.1:0")
	scraper := newOpsScraper(t, process)
	scraper.await("ferry_verified", 1)
	lock := dbBegin(t, f.target, "LOCK "+f.target.Text("SELECT relid::regclass FROM pg_stat_user_tables WHERE relname LIKE '%entries'"))
	if metrics := scraper.await("ferry_state_up", 0); metrics["ferry_records_read_total"] != 20 || metrics["ferry_lag_seconds"] < 1 {
		t.Errorf("while the store doesn't answer: %v", metrics)
	}
	dbMust(t, lock.Rollback(t.Context()))
	scraper.await("ferry_state_up", 1)
}
