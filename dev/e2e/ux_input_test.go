package e2e

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// uxDeadAddress is a port of the test's own, at which no database answers.
func uxDeadAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	dbMust(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestBadInputExitsWithItsCodeAndWritesNothing(t *testing.T) {
	t.Parallel()
	p, _, target := uxCopyOfT(t)
	empty, dead := testkit.NewMongo(t), uxDeadAddress(t)
	target.Exec("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'mine')")
	refused := func(exit int, line string, says ...string) {
		t.Helper()
		p.Run(strings.Fields(line)...).WantExit(exit).WantOutput(append(says, "\nnext: ferry ")...)
		for _, name := range []string{".ferry", "new"} {
			if _, err := os.Stat(filepath.Join(p.Dir, name)); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("`%s` left %s behind", line, name)
			}
		}
		target.Want("SELECT (SELECT string_agg(v, ',') FROM t), (SELECT count(*) FROM pg_namespace WHERE nspname = '_ferry')", "mine|0")
	}
	refused(4, "run", "`t` is not empty", "flows/t.yaml:6:7")
	refused(4, "copy", "`t` is not empty", "--mode append")
	refused(4, "copy --from "+empty.URL, "nothing to copy")
	refused(4, "init -c new --from "+empty.URL, "nothing to copy")
	refused(5, "copy --to postgres://"+dead+"/x", "could not connect to `target`")
	refused(5, "init -c new --from mongodb://"+dead+"/x?serverSelectionTimeoutMS=200", "could not connect to `source`")
	refused(2, "init", "overwrites nothing")
	refused(2, "copy --from=", "give --from a URL")
	refused(2, "copy --to oracle://"+dead, "no connector in this build takes `oracle` URLs")
	refused(2, "copy --from mongodb://"+dead, "names no database")
	refused(2, "copy --exclude tt", "--exclude `tt` matches nothing")
	refused(2, "copy --set target.trigers=never", "did you mean `triggers`?")
	refused(2, "init -c new --set runtime.workers=lots", "workers")
	refused(2, "copy --set schema=x", "--set number 1")
	refused(2, "undo 3f9c", "there is no run")

	p.Write(map[string]string{"flows/t.yaml": strings.Replace(uxFlow, "a.t", "a.absent", 1)})
	refused(4, "run", "`absent`", "flows/t.yaml:3:11")
	p.Write(map[string]string{"flows/t.yaml": strings.Replace(uxFlow, "columns", "colums", 1)})
	refused(3, "run", "flows/t.yaml:7:9", "did you mean `columns`?")
	p.Write(map[string]string{"flows/t.yaml": uxFlow})
	p.Setenv("SOURCE_URL", "postgres://"+dead+"/x")
	refused(5, "run", "could not connect to `a`")
}

func TestEveryCommandPrintsJSONLines(t *testing.T) {
	t.Parallel()
	p, source, _ := uxCopyOfT(t)
	source.Exec(`UPDATE t SET v = E'a,"b"\n' WHERE id = 1`)
	p.Write(map[string]string{
		"runtime.yaml": "runtime: {on_error: dead_letter}",
		"flows/t.yaml": strings.Replace(uxFlow, `"*"`, "\n          id: id_for('t', v)\n          share: 100 / (id - 2)", 1),
	})
	var run string
	step := func(exit int, line string, events ...string) []map[string]any {
		t.Helper()
		objects := uxJSON(t, p.Run(append(strings.Fields(strings.Replace(line, "RUN", run, 1)), "--format", "json", "-v")...).WantExit(exit))
		for _, event := range events {
			if !slices.ContainsFunc(objects, func(object map[string]any) bool {
				return object["event"] == event || object["code"] == event || object[event] != nil
			}) {
				t.Errorf("`%s` printed no %s: %v", line, event, objects)
			}
		}
		return objects
	}
	step(0, "validate", "valid")
	step(0, "plan", "plan")
	step(0, "run --dry-run", "dry_run")
	run, _ = step(0, "run", "run", "report", "W0601")[0]["run"].(string)
	step(0, "status", "run")
	step(0, "status RUN", "report")
	step(0, "resume RUN", "report")
	step(0, "retry --dead-letters RUN", "report")
	step(0, "verify RUN", "report")
	step(0, "dead-letters RUN", "record")
	step(0, "ids t", "key")
	p.Run("ids", "t").WantExit(0).WantOutput("key,id\n", "\n\"a,\"\"b\"\"\n\",")
	step(4, "run", "F0403")
	step(2, "undo RUN", "undo_plan", "F0002")
	step(0, "undo RUN --yes", "undo_plan", "undone")
	step(0, "init -c other", "config")
	step(0, "copy", "resume", "run", "report")
	step(0, "schema", "flows.schema.json")
	step(0, "schema --out schemas", "file")
	step(0, "schema --reference", "reference")
	step(0, "connectors", "connector")
	step(0, "completion zsh", "completion")
	step(2, "resume", "F0002")
}
