package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/proto"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	fleetSecret = "s3cret-of-the-fleet"
	fleetSplit  = `flows:
  - name: orders
    from: source.orders
    sink: target
    to:
      orders: {key: [id], columns: {id: _id, status: lower(status), cents: "round(total * 100)::bigint"}}
      items: {parent: orders, unnest: items, key: [order_id, line], columns: {order_id: $parent.id, line: $index, sku: sku}}`
	fleetCopy = `flows: [{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: id, v: "v::int"}}}}]`
)

// fleetFixture is a project whose runs go to a task queue of their own.
type fleetFixture struct {
	*testkit.Project
	t              *testing.T
	source, target *testkit.Postgres
	flags          []string
}

func newFleetFixture(t *testing.T, temporal *servers.Server) *fleetFixture {
	t.Helper()
	f := &fleetFixture{t: t, source: testkit.NewPostgres(t), target: testkit.NewPostgres(t)}
	f.flags = []string{"--temporal", temporal.Address(), "--temporal-namespace", "moves", "--temporal-task-queue", f.target.Name}
	f.source.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, g FROM generate_series(1, 400) g; ANALYZE t`)
	f.Project = f.project(f.target)
	return f
}

func (f *fleetFixture) project(target *testkit.Postgres) *testkit.Project {
	return testkit.NewProject(f.t, map[string]string{
		"ferry.yaml":   "version: 1\nname: fleet\n",
		"flows/t.yaml": fleetCopy,
		"runtime.yaml": fleetRuntime(""),
		"connections.yaml": `connections:
  - {name: source, type: postgres, url: "${SOURCE_URL}"}
  - {name: target, type: postgres, url: "${TARGET_URL}"}`,
	}).Setenv("SOURCE_URL", f.source.URL).Setenv("TARGET_URL", target.URL).Setenv("TEMPORAL_API_KEY", fleetSecret)
}

func fleetRuntime(more string) string {
	return "runtime: {state: {backend: postgres, connection: target}, lease: 2s, workers: 2, partition_rows: 20, " + more + "}"
}

func (f *fleetFixture) on(args ...string) []string { return append(args, f.flags...) }

func (f *fleetFixture) worker(project *testkit.Project) *testkit.Process {
	f.t.Helper()
	worker := project.Start(f.on("worker", "-v")...)
	worker.Await("it to serve", func() bool { return strings.Contains(worker.SoFar().Stderr, "waiting for runs") })
	return worker
}

func (f *fleetFixture) awaitRows(process *testkit.Process, table string, rows int) {
	f.t.Helper()
	process.Await("rows in "+table, func() bool {
		return f.target.Text("SELECT to_regclass($1)", table) != "NULL" && f.target.Text("SELECT count(*) >= $1 FROM "+table, rows) == "t"
	})
}

func (f *fleetFixture) wantCopy() {
	f.t.Helper()
	testkit.EqualQueries(f.t, f.source, "TABLE t", f.target, "TABLE t")
}

func TestFleet(t *testing.T) {
	t.Parallel()
	temporal, err := servers.StartTemporal(t.Context(), "moves")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		defer temporal.Close()
		fleetHistoryHoldsNoData(t, temporal)
	})
	for name, test := range map[string]func(*testing.T, *fleetFixture){
		"outlives workers and its starter": fleetOutlivesProcesses,
		"takes turns with local runs":      fleetTakesTurns,
		"fails and retries":                fleetFailsAndRetries,
		"follows its starter":              fleetFollowsItsStarter,
		"stores no masked value":           fleetStoresNoMaskedValue,
		"refuses mismatched workers":       fleetRefusesMismatchedWorkers,
		"serves metrics":                   fleetServesMetrics,
		"merges no documents":              fleetMergesNoDocuments,
		"fetches rows that have moved":     fleetFetchesMovedRows,
		"settles ties":                     fleetSettlesTies,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFleetFixture(t, temporal))
		})
	}
}

func fleetOutlivesProcesses(t *testing.T, f *fleetFixture) {
	shop, local := testkit.NewMongo(t), testkit.NewPostgres(t)
	var orders []string
	for i := range 600 {
		orders = append(orders, fmt.Sprintf(`{"_id": %d, "status": "PAID", "total": {"$numberDecimal": "%d.25"}, "items": [{"sku": "row-text"}, {"sku": "b%d"}]}`, i, i, i))
	}
	shop.Insert("orders", orders...)
	f.Setenv("SOURCE_URL", shop.URL).Write(map[string]string{"flows/t.yaml": fleetSplit, "connections.yaml": `connections:
  - {name: source, type: mongo, url: "${SOURCE_URL}", database: ` + shop.Name + `}
  - {name: target, type: postgres, url: "${TARGET_URL}"}`})
	f.Setenv("TARGET_URL", local.URL).Run("run").WantExit(0)

	f.Setenv("TARGET_URL", f.target.URL).Write(map[string]string{"runtime.yaml": fleetRuntime("source_rows_per_sec: 100")})
	leader := f.worker(f.Project)
	starter := f.Start(f.on("run")...)
	run := starter.RunID()
	f.awaitRows(starter, "orders", 1)
	frozen, survivor := f.worker(f.Project), f.worker(f.Project)
	starter.Kill()
	leader.Kill()
	frozen.Await("a partition", func() bool { return strings.Contains(frozen.SoFar().Stderr, "partition=") })
	frozen.Signal(syscall.SIGSTOP)

	survivor.Await("the run to end with nobody waiting for it", func() bool {
		return strings.Contains(f.Run("status", run).Stdout, "verified: 600 records read, 600 written")
	})
	frozen.Signal(syscall.SIGCONT)
	f.Run(f.on("resume", run)...).WantExit(0).WantOutput("verified")
	frozen.Signal(os.Interrupt)
	frozen.Wait().WantExit(130)
	testkit.EqualTables(t, local, f.target, "orders", "items")
}

func fleetTakesTurns(_ *testing.T, f *fleetFixture) {
	f.Write(map[string]string{"runtime.yaml": fleetRuntime("source_rows_per_sec: 40")})
	local := f.Start("run")
	run := local.RunID()
	f.awaitRows(local, "t", 1)
	local.Kill()

	f.worker(f.Project)
	remote := f.Start(f.on("resume", run)...)
	f.awaitRows(remote, "t", 100)
	f.Run("status", run).WantExit(0).WantOutput("running")
	f.Run("resume", run).WantExit(8).WantOutput("is live")
	remote.Signal(os.Interrupt)
	remote.Wait().WantExit(130).WantOutput("--temporal")
	f.Run("status", run).WantExit(0).WantOutput("interrupted")

	f.Write(map[string]string{"runtime.yaml": fleetRuntime("")})
	f.Run("resume", run).WantExit(0).WantOutput("verified")
	f.wantCopy()
}

func fleetFailsAndRetries(t *testing.T, f *fleetFixture) {
	f.source.Exec(`UPDATE t SET v = 'row-text' WHERE id = 207`)
	f.worker(f.Project)
	f.worker(f.Project)
	run := f.Run(f.on("run")...).WantExit(6).WantOutput("record 207", "row-text").RunID()

	f.Write(map[string]string{"runtime.yaml": fleetRuntime("on_error: dead_letter")})
	f.Run(f.on("retry", "--failed", run)...).WantExit(0).WantOutput("399 written", "1 rejected")
	f.source.Exec(`UPDATE t SET v = '207' WHERE id = 207`)
	f.Run(f.on("retry", "--dead-letters", run)...).WantExit(0).WantOutput("400 written", "0 rejected")
	f.wantCopy()

	// Both workers read in the one snapshot that the leader held.
	f.Write(map[string]string{"flows/t.yaml": strings.Replace(fleetCopy, "to: {t:", "to: {again:", 1)})
	run = f.Run(f.on("run")...).WantExit(0).RunID()
	if report := f.RunFile(run, "report.json"); !strings.Contains(report, `"snapshots": 1,`) {
		t.Errorf("the run was not read in one snapshot:\n%s", report)
	}
}

func fleetFollowsItsStarter(t *testing.T, f *fleetFixture) {
	queued := f.Start(f.on("run")...)
	undone := queued.RunID()
	connection := fleetDial(t, f.flags[1])
	queued.Await("its workflow", func() bool {
		listed, err := connection.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: "TaskQueue = '" + f.target.Name + "'"})
		return err == nil && len(listed.GetExecutions()) > 0
	})
	connection.Close()
	queued.Kill()
	f.Run("undo", undone, "--yes").WantExit(0)

	lenient := f.project(f.target)
	lenient.Write(map[string]string{"runtime.yaml": fleetRuntime("on_error: dead_letter")})
	worker := f.worker(lenient)
	worker.Await("it to drop the run", func() bool { return strings.Contains(worker.SoFar().Stderr, "undone") })
	f.source.Exec("UPDATE t SET v = 'x' WHERE id = 7")
	run := f.Run(f.on("run")...).WantExit(6).WantOutput("F0602").RunID()
	worker.Kill()

	f.worker(f.project(f.target).Setenv("SOURCE_URL", dbEditURL(t, f.source.URL, func(u *url.URL) { u.User = url.User("nobody_at_all") })))
	f.Run(f.on("resume", run)...).WantExit(8).WantOutput("could not log in")
}

func fleetRefusesMismatchedWorkers(t *testing.T, f *fleetFixture) {
	otherConfig := f.project(f.target)
	otherConfig.Write(map[string]string{"flows/t.yaml": strings.Replace(fleetCopy, "v::int", "v::int + 1", 1)})
	mismatched := f.worker(otherConfig)
	run := f.Run(f.on("run")...).WantExit(8).WantOutput("F0806", "the config has changed").RunID()
	mismatched.Wait().WantExit(8).WantOutput("the config has changed")

	// With another worker at hand, the run goes on without the mismatched one.
	otherSource := testkit.NewPostgres(t)
	otherSource.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text)`)
	mismatched = f.worker(f.project(f.target).Setenv("SOURCE_URL", otherSource.URL))
	resumed := f.Start(f.on("resume", run)...)
	mismatched.Await("its refusal", func() bool { return strings.Contains(mismatched.SoFar().Stderr, "refusing") })
	f.worker(f.Project)
	mismatched.Wait().WantExit(8).WantOutput("but the run began with")
	resumed.Wait().WantExit(0)
	f.wantCopy()

	f.Run("run", "--temporal", f.flags[1], "--temporal-namespace", "none").WantExit(5).WantOutput("none")
	f.Write(map[string]string{"runtime.yaml": "runtime: {state: {backend: file}}"})
	f.Run(f.on("run")...).WantExit(4).WantOutput("state store that is a file")
	f.Run(f.on("worker")...).WantExit(4)
}

func fleetDial(t *testing.T, address string) client.Client {
	connection, err := client.Dial(client.Options{HostPort: address, Namespace: "moves", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return connection
}

func fleetHistoryHoldsNoData(t *testing.T, temporal *servers.Server) {
	ctx, connection := context.Background(), fleetDial(t, temporal.Address())
	defer connection.Close()
	listed, err := connection.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	var history []byte
	for _, workflow := range listed.GetExecutions() {
		id := workflow.GetExecution()
		for events := connection.GetWorkflowHistory(ctx, id.GetWorkflowId(), id.GetRunId(), false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			if err == nil {
				history, err = proto.MarshalOptions{}.MarshalAppend(history, event)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if !strings.Contains(string(history), "ferry.partition") {
		t.Error("the history has no partition")
	}
	for _, private := range []string{fleetSecret, "row-text", "postgres://", "mongodb://"} {
		if strings.Contains(string(history), private) {
			t.Errorf("the history holds %q", private)
		}
	}
}
