package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestAFollowedRunThatHasLostItsLogIsNotVerified(t *testing.T) {
	t.Parallel()
	p, source, _ := uxCopyOfT(t)
	run := p.Run("run", "--once").WantExit(0).WantOutput("verified, except").RunID()
	source.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
	source.Exec("DELETE FROM t")
	said := p.Run("resume", "--once", run).WantExit(8).WantOutput("F0830", "\nfailed: ").Stdout
	said += p.Run("status", run).Stdout + p.Run("status", run, "--format", "json").Stdout
	if strings.Contains(said, "verified, except") || strings.Contains(said, `"verified":true`) {
		t.Errorf("the target has missed changes, and ferry says:\n%s", said)
	}
	p.Run("resume", "--once", "--accept-changes", run).WantExit(0).WantOutput("verified, except")
	p.Run("undo", "--yes", "--force", run).WantExit(0)
}

func TestALowCapNeitherHangsNorPanicsWithoutAPlan(t *testing.T) {
	t.Parallel()
	p, _, _ := uxCopyOfT(t)
	p.Write(map[string]string{
		"connections.yaml": `connections: [{name: source, type: postgres, url: "${SOURCE_URL}"}, {name: target, type: postgres, url: "${TARGET_URL}"}]`,
		"flows/t.yaml":     `flows: [{name: t, from: source.t, sink: target, to: {t: {columns: "*"}}}]`,
	})
	p.Write(map[string]string{"runtime.yaml": "runtime: {state: {backend: postgres, connection: target}}"})
	run := p.Run("run").WantExit(0).RunID()
	p.Write(map[string]string{"runtime.yaml": "runtime: {state: {backend: postgres, connection: target}, connections: {target: {max_connections: 1}}}"})
	p.Run("undo", run).WantExit(4).WantOutput("F0408")
	p.Write(map[string]string{"runtime.yaml": "runtime: {state: {backend: postgres, connection: source}, connections: {source: {max_connections: 1}}}"})
	p.Run("profile").WantExit(0).WantOutput("300 records") // it uses neither the store nor a snapshot
}

func TestATargetThatIsSwappedMidRunLeadsToANewPlan(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, `{name: t, from: source.t, sink: target, to: {t: {columns: "*"}}}`)
	process := f.startSlowly(nil)
	f.db.Exec("ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old)")
	process.Wait().WantOutput("start a new run", "next: ferry plan")
}

func TestARepeatedCopyKeepsOneConfig(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(uxTable)
	p, work := uxProject(t, source.URL, target.URL), t.TempDir()
	var resumes [2][]string
	for i := range resumes {
		resumes[i] = uxPrinted(t, p.Run("copy", "--tables-only", "--id", "nightly", "--work-dir", work).WantExit(0), "resume")
	}
	runsWant(t, "the second command to resume", resumes[1], resumes[0]...)
	if copies, err := os.ReadDir(filepath.Join(work, "copies")); len(copies) != 1 {
		t.Errorf("the copies are %v, with %v", copies, err)
	}
	p.Run(resumes[1]...).WantExit(0)
}
