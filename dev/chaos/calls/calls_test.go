package calls

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The flow filters record 1 and can't compute record 3, and the sink refuses a child of record 6.
// No target has a key, so a row that is written twice is there twice.
const (
	sourceSQL = `create table t (id integer primary key, n text, tags text);
		insert into t values (1, '1', '[]'), (2, '2', '["a","a"]'), (3, 'x', '["b"]'), (4, '2', '[]'), (5, '5', '["c"]'), (6, '6', '["d","bad"]'), (7, '7', '["e"]')`
	targetSQL = `create table numbers (n integer, id integer); create table tags (tag text check (tag <> 'bad'))`
	flows     = `flows:
  - name: t
    from: source.t
    sink: target
    where: id > 1
    to:
      numbers: {columns: {n: "n::int", id: "ID"}}
      tags: {parent: numbers, unnest: "tags::jsonb", columns: {tag: "$item::text"}}
`
	resultSQL = `select (select group_concat(n, ' ' order by n) || ' with ' || count(distinct id) || ' ids' from numbers)
		|| ', ' || (select group_concat(tag, ' ' order by tag) from tags)`
	wantResult = "2 2 5 7 with 3 ids, a a c e"
)

// migration is a config with its files. holder is the connection that has the state.
type migration struct {
	t   *testing.T
	dir string
	*saboteur
	log strings.Builder
}

func newMigration(t *testing.T, holder, settings string, f failure) *migration {
	m := &migration{t: t, dir: t.TempDir(), saboteur: &saboteur{failure: f, counts: map[string]int{}}}
	id := "id_for('n', n)"
	if holder == "target" {
		id = "n::int" // the map can't be written while a partition has the file's lock
	}
	check(t, tool.WriteFiles(filepath.Join(m.dir, "ferry"), map[string]string{
		"ferry.yaml":   "version: 1\nname: calls\n",
		"flows/t.yaml": strings.Replace(flows, "ID", id, 1),
		"runtime.yaml": "runtime: {state: {backend: sqlite, connection: " + holder + "}, lease: 1h, on_error: dead_letter, " + settings + "}",
		"connections.yaml": `connections:
  - {name: source, type: sqlite, path: ../source.db}
  - {name: target, type: sqlite, path: ../target.db}`,
	}))
	for name, statements := range map[string]string{"source.db": sourceSQL, "target.db": targetSQL} {
		db := m.open(name)
		_, err := db.Exec("pragma synchronous = off; pragma journal_mode = wal; " + statements)
		check(t, err)
		check(t, db.Close())
	}
	return m
}

func (m *migration) open(name string) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(m.dir, name))
	check(m.t, err)
	return db
}

func (m *migration) ferry(args ...string) (exit int, run string) {
	var stdout, stderr bytes.Buffer
	exit = cli.New().Register(m.connector()).RunWith(m.t.Context(), append(args, "-c", filepath.Join(m.dir, "ferry")), &stdout, &stderr)
	fmt.Fprintf(&m.log, "%v: exit %d\n%s%s", args, exit, &stdout, &stderr)
	return exit, tool.RunID(stdout.String())
}

// finish runs the migration, does what a user would after one failure, and checks the result.
func (m *migration) finish() {
	exit, run := m.ferry("run")
	switch {
	case exit == 0:
	case exit == 1 || !strings.Contains(m.log.String(), injected):
		m.t.Fatalf("want the failure to be explained:\n%s", &m.log)
	case run == "":
		exit, run = m.ferry("run")
	case m.kind == core.Transient:
		m.t.Fatalf("want a live run to ride out a transient failure:\n%s", &m.log)
	default:
		exit, _ = m.ferry("resume", run)
	}
	if exit != 0 {
		m.t.Fatalf("want the run to finish:\n%s", &m.log)
	}

	db := m.open("target.db")
	defer db.Close()
	var result string
	if check(m.t, db.QueryRow(resultSQL).Scan(&result)); result != wantResult {
		m.t.Errorf("the target has %s, want %s:\n%s", result, wantResult, &m.log)
	}
	text, err := os.ReadFile(filepath.Join(m.dir, ".ferry", "runs", run, "report.json"))
	check(m.t, err)
	var r struct {
		testkit.Report
		Causes []struct{ Keys []string } `json:"dead_letters"`
	}
	check(m.t, json.Unmarshal(text, &r))
	var letters []string
	for _, cause := range r.Causes {
		letters = append(letters, cause.Keys...)
	}
	slices.Sort(letters)
	if got := fmt.Sprint(r.Verified, r.Read, r.Written, r.Filtered, r.Rejected, letters); got != "true 7 4 1 2 [3 6]" {
		m.t.Errorf("the report has %s:\n%s", got, &m.log)
	}
}

// sideBySide runs more tests at once than there are cores, since they mostly wait to try again.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var running errgroup.Group
	running.SetLimit(8)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		running.Go(func() error { t.Run(name, tests[name]); return nil })
	}
	check(t, running.Wait())
}

func TestEveryCallMayFail(t *testing.T) {
	const sizes = "max_errors: 2, workers: 2, partition_rows: 4, batch_rows: 3"
	tests := map[string]func(*testing.T){}
	for _, holder := range []string{"source", "target"} {
		clean := newMigration(t, holder, sizes, failure{})
		clean.finish()
		for call, count := range clean.counts {
			for nth := 1; nth <= count; nth++ {
				for how, f := range map[string]failure{
					"transient":                  {call, nth, core.Transient, false},
					"transient after its effect": {call, nth, core.Transient, true},
					"permanent":                  {call, nth, core.Permanent, false},
					"permanent after its effect": {call, nth, core.Permanent, true},
				} {
					tests[fmt.Sprintf("state on %s/%s %d/%s", holder, call, nth, how)] = func(t *testing.T) {
						m := newMigration(t, holder, sizes, f)
						if m.finish(); m.counts[call] < nth {
							t.Errorf("the call was never made:\n%s", &m.log)
						}
					}
				}
			}
		}
	}
	sideBySide(t, tests)
}

func TestSizesDoNotChangeTheResult(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for _, holder := range []string{"source", "target"} {
		for _, workers := range []int{1, 5} {
			for _, partition := range []int{1, 3, 100} {
				for _, batch := range []int{1, 2, 100} {
					sizes := fmt.Sprintf("max_errors: 2, workers: %d, partition_rows: %d, batch_rows: %d", workers, partition, batch)
					tests["state on "+holder+"/"+sizes] = func(t *testing.T) { newMigration(t, holder, sizes, failure{}).finish() }
				}
			}
		}
	}
	sideBySide(t, tests)
}

// The first partition's dead letter is committed with its receipt, and unknown to the store while the second runs.
func TestMaxErrorsCountsAPartitionThatWasNotRecorded(t *testing.T) {
	m := newMigration(t, "source", "max_errors: 1, workers: 1, partition_rows: 4", failure{call: "RecordDone", nth: 1})
	_, run := m.ferry("run")
	for range 2 {
		if exit, _ := m.ferry("resume", run); exit != 6 || !strings.Contains(m.log.String(), "F0603") {
			t.Fatalf("want too many dead letters:\n%s", &m.log)
		}
	}
}
