package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

const opsItems = `CREATE TABLE items (id int PRIMARY KEY, qty text); INSERT INTO items SELECT n, n::text FROM generate_series(1, 20) n;`

// opsItemsFlow rejects a quantity that is no number.
const opsItemsFlow = `{name: items, from: source.items, sink: target, to: {items: {key: [id], columns: {id: id, qty: "qty::int"}}}}`

type opsReport struct {
	Read, Written, Rejected int64
	Following               struct {
		Phase          string
		Changes        int64
		RejectedByLoad int64 `json:"rejected_by_load"`
		Live           bool
		Lag            float64 `json:"lag_seconds"`
		Growing        bool    `json:"lag_growing"`
		Rate           float64 `json:"changes_per_second"`
		Pause          float64 `json:"pause_seconds"`
		Logs           []struct {
			Name, Error string
			Retained    int64 `json:"retained_bytes"`
		}
		Obstacles []struct {
			Kind   string
			Blocks bool
		} `json:"before_cutover"`
	}
}

func opsStatus(p *testkit.Project, run string) opsReport {
	return testkit.JSONLines[opsReport](p, "status", run)[0]
}

func (r opsReport) obstacles() string {
	var kinds []string
	for _, obstacle := range r.Following.Obstacles {
		if kinds = append(kinds, obstacle.Kind); obstacle.Blocks {
			kinds[len(kinds)-1] += "!"
		}
	}
	return strings.Join(kinds, " ")
}

func TestStatusAndReportsOfALiveMove(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems, opsItemsFlow)
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	f.source.Exec("UPDATE items SET qty = '7' WHERE id <= 5")
	process.Await("a rate, and a lag that is not growing", func() bool {
		now := opsStatus(f.Project, run).Following
		return now.Live && now.Changes == 5 && now.Rate > 0 && !now.Growing
	})
	f.Run("status", run).WantExit(0).WantOutput("phase:    following\n", "for the replication slot `ferry_", "cutover:  ready", "20 records loaded, then 5 changes applied")
	f.Run("status").WantExit(0).WantOutput("status   phase\n", "running  following\n")

	f.Run("cutover", run, "--yes").WantExit(0)
	process.Wait().WantExit(0).WantOutput("; writes were stopped for ")
	if after := opsStatus(f.Project, run).Following; after.Phase != "cut over" || after.Pause <= 0 || after.Lag != 0 || after.Logs != nil {
		t.Errorf("after the cutover: %+v", after)
	}
	for file, want := range map[string]string{"report.html": `<path class="steps" d="M70 `, "report.md": "writes were stopped for", "report.json": `"lag_samples"`} {
		if text := f.RunFile(run, file); !strings.Contains(text, want) || strings.Contains(text, "<script") || strings.Contains(text, "ZgotmplZ") {
			t.Errorf("%s lacks %s, or has a script or a value that was filtered out:\n%s", file, want, text)
		}
	}
}

func TestStatusSaysWhatStandsInTheWayOfCutover(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems+"UPDATE items SET qty = 'one' WHERE id = 1; CREATE VIEW few AS SELECT id FROM items WHERE id < 4", opsItemsFlow, liveCopy("few"))
	run := f.Run("run", "--once", "--no-verify").WantExit(6).RunID()
	f.source.Exec("UPDATE items SET qty = CASE id WHEN 1 THEN '1' ELSE 'many' END WHERE id <= 3")
	f.Run("resume", "--once", run).WantExit(6)

	status := opsStatus(f.Project, run)
	if now := status.Following; now.Live || !now.Growing || now.Lag <= 0 || now.Rate != 0 || len(now.Logs) != 1 || now.Logs[0].Retained <= 0 {
		t.Errorf("with no process: %+v", now)
	}
	if got := status.obstacles(); got != "not_verified dead_letters! synced_at_cutover" {
		t.Errorf("the obstacles are %q", got)
	}
	// The load's counts stay as they were, whatever has been mended or rejected since.
	if status.Read != 23 || status.Written != 22 || status.Following.RejectedByLoad != 1 || status.Rejected != 2 {
		t.Errorf("the counts are %+v", status)
	}
	f.Run("status", run).WantExit(0).WantOutput("dead letters now", "no process is at work", ", growing\n", "cutover:  blocked", "rejects 2 records, under `on_error: fail`", "flow `few` is synced while writes are stopped")

	f.Write(map[string]string{"runtime.yaml": "runtime: {on_error: dead_letter, " + runsLedger + "}"})
	if got := opsStatus(f.Project, run).obstacles(); got != "not_verified synced_at_cutover" {
		t.Errorf("under another policy, the obstacles are %q", got)
	}
}

func TestStatusWorksWhileTheSourceIsDown(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems, opsItemsFlow)
	run := f.once()
	f.target.Exec("ALTER DATABASE " + f.source.Name + " ALLOW_CONNECTIONS false")
	defer f.target.Exec("ALTER DATABASE " + f.source.Name + " ALLOW_CONNECTIONS true")
	f.Run("status", run).WantExit(0).WantOutput("lag: ", "`source` could not be asked: ", "cutover:  blocked")
	f.Run("status").WantExit(0).WantOutput("following, with no process\n")
	if logs := opsStatus(f.Project, run).Following.Logs; len(logs) != 1 || logs[0].Error == "" {
		t.Errorf("the logs are %+v", logs)
	}
}

func TestAPlanSaysHowEachFlowIsFollowed(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, opsItems+`CREATE TABLE whole (n int); ALTER TABLE whole REPLICA IDENTITY FULL;
		CREATE TABLE events (n int); CREATE VIEW few AS SELECT id FROM items`, opsItemsFlow, liveCopy("whole"), liveCopy("events"), liveCopy("few"))
	f.Run("plan", "--follow").WantExit(0).WantOutput("target.items   followed by key\n", "target.whole   followed by row\n",
		"\n  followed for inserts, synced at cutover: ", "\n  synced at cutover: ")
	type planned struct {
		Flows []struct {
			Name      string
			Following *struct {
				Coverage, Reason string
				AtCutover        bool `json:"synced_at_cutover"`
			}
		}
	}
	got := map[string]string{}
	for _, flow := range testkit.JSONLines[planned](f.Project, "plan", "--follow")[0].Flows {
		if got[flow.Name] = flow.Following.Coverage; flow.Following.AtCutover {
			got[flow.Name] += ", at cutover"
		}
		if flow.Following.Reason == "" {
			t.Errorf("flow %s has no reason", flow.Name)
		}
	}
	if text, _ := json.Marshal(got); string(text) != `{"events":"inserts, at cutover","few":"none, at cutover","items":"keys","whole":"rows"}` {
		t.Errorf("the plan has %s", text)
	}
	if out := f.Run("plan").WantExit(0).Stdout; strings.Contains(out, "followed") {
		t.Errorf("without --follow:\n%s", out)
	}
}

func TestStatusAndMetricsOfAMongoSource(t *testing.T) {
	t.Parallel()
	set := dbStartMongo(t, servers.MongoOptions{Members: 1, CacheGB: 0.25})
	source := liveSystem{mongo: testkit.NewMongoOn(t, set.URL)}
	source.mongo.Insert("items", `{"_id": 1}`)
	p := liveProject(t, source, newLiveSystem(t, "mongo"), liveCopy("items"))
	process := p.Start("run", "--follow", "--metrics", "127.0.0.1:0")
	run := awaitFollowing(process)
	source.mongo.Insert("items", `{"_id": 2}`)
	opsWantMetrics(t, newOpsScraper(t, process).await("ferry_changes_total", 1), map[string]float64{"ferry_records_read_total": 1, "ferry_retained_log_bytes": 0})
	p.Run("status", run).WantExit(0).WantOutput("the history of `source` reaches back ", "1 record loaded, then 1 change applied")
	p.Run("status").WantExit(0).WantOutput("running  following\n")
}
