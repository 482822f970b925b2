package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	runsTable = `CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t SELECT g, g FROM generate_series(1, 400) g; ANALYZE src.t;`
	runsCopy  = `{name: t, from: source.t, sink: target, to: {t: {columns: "*"}}}`
	// runsCast rejects a record whose v is no number.
	runsCast = `{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: id, v: "v::int"}}}}`

	runsLedger  = "state: {backend: postgres, connection: target}"
	runsLetters = "on_error: dead_letter"
	// runsSlow makes runsTable last five seconds, and commit its first rows in a quarter of one.
	runsSlow = "source_rows_per_sec: 80, workers: 1, partition_rows: 20"
)

// runsFixture is a project that reads the schema src of a database, and writes its schema public.
type runsFixture struct {
	*testkit.Project
	t  *testing.T
	db *testkit.Postgres
}

func newRunsFixture(t *testing.T, setUp string, flows ...string) *runsFixture {
	t.Helper()
	db := testkit.NewPostgres(t)
	db.Exec("CREATE SCHEMA src; " + setUp)
	return runsProjectOn(t, db, flows...)
}

func runsProjectOn(t *testing.T, db *testkit.Postgres, flows ...string) *runsFixture {
	t.Helper()
	f := &runsFixture{t: t, db: db, Project: testkit.NewProject(t, map[string]string{
		"ferry.yaml": "version: 1\nname: runs\nparams: {upto: 1000}\n",
		"connections.yaml": `connections:
  - {name: source, type: postgres, url: "${SOURCE_URL}", schema: src}
  - {name: target, type: postgres, url: "${TARGET_URL}"}`,
	})}
	f.Setenv("SOURCE_URL", db.URL).Setenv("TARGET_URL", db.URL)
	return f.flows(flows...)
}

// readMongo makes the source a MongoDB database.
func (f *runsFixture) readMongo() *testkit.Mongo {
	source := testkit.NewMongo(f.t)
	f.Setenv("SOURCE_URL", source.URL).Write(map[string]string{"connections.yaml": `connections:
  - {name: source, type: mongo, url: "${SOURCE_URL}", database: ` + source.Name + `}
  - {name: target, type: postgres, url: "${TARGET_URL}"}`})
	return source
}

func (f *runsFixture) flows(flows ...string) *runsFixture {
	f.Write(map[string]string{"flows/all.yaml": "flows:\n  - " + strings.Join(flows, "\n  - ") + "\n"})
	return f
}

func (f *runsFixture) runtime(settings ...string) *runsFixture {
	f.Write(map[string]string{"runtime.yaml": "runtime: {" + strings.Join(settings, ", ") + "}\n"})
	return f
}

// startSlowly returns a run of runsTable that has committed some rows, with seconds to go.
// Later processes are not throttled.
func (f *runsFixture) startSlowly(settings []string, args ...string) *testkit.Process {
	f.t.Helper()
	process := f.runtime(append(settings, runsSlow)...).Start(append([]string{"run"}, args...)...)
	process.RunID()
	process.Await("its first commit", func() bool {
		return f.db.Text("SELECT to_regclass('public.t')") != "NULL" && f.db.Text("SELECT count(*) > 1 FROM t") == "t"
	})
	f.runtime(settings...)
	return process
}

// killHalfway returns the id of a run that was killed with some of its rows committed and recorded.
func (f *runsFixture) killHalfway(args ...string) string {
	f.t.Helper()
	return f.startSlowly([]string{runsLedger}, args...).Kill().WantExit(-1).RunID()
}

func (f *runsFixture) wantCopy(query string) {
	f.t.Helper()
	testkit.EqualQueries(f.t, f.db, query, f.db, "TABLE public.t")
}

func (f *runsFixture) wantCounts(run string, read, written, filtered, rejected int) {
	f.t.Helper()
	r := f.Report(run)
	runsWant(f.t, "read, written, filtered and rejected", []int{r.Read, r.Written, r.Filtered, r.Rejected}, read, written, filtered, rejected)
}

func (f *runsFixture) wantLetters(run string, keys ...string) {
	f.t.Helper()
	runsWant(f.t, "dead letters", f.DeadLetterKeys(run), keys...)
}

func runsWant[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// runsEach runs a test for each case, side by side.
func runsEach[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// runsStores are the settings under which a partition commits with its done-record, and with a receipt.
func runsStores() map[string]string {
	return map[string]string{"ledger": runsLedger, "receipt": "state: {backend: file}"}
}
