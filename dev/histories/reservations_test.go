package histories

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// numbered is a first load by id_for, into two tables that each have a sequence. That of profiles is ahead.
type numbered struct {
	t   *testing.T
	db  *testkit.Postgres
	dir string
}

func newNumbered(t *testing.T) numbered {
	n := numbered{t, testkit.NewPostgres(t), t.TempDir()}
	n.db.Exec(`CREATE TABLE old (name text PRIMARY KEY); INSERT INTO old VALUES ('a'), ('b'), ('c')`)
	return n
}

func (n numbered) reset() {
	n.db.Exec(`DROP SCHEMA IF EXISTS _ferry CASCADE; DROP TABLE IF EXISTS users, profiles;
		CREATE TABLE users (id serial PRIMARY KEY, name text); CREATE TABLE profiles (id serial PRIMARY KEY); SELECT setval('profiles_id_seq', 10)`)
	err := tool.WriteFiles(filepath.Join(n.dir, "ferry"), map[string]string{
		"ferry.yaml":       "version: 1\nname: numbered\n",
		"connections.yaml": fmt.Sprintf("connections: [{name: db, type: postgres, url: %q}]", n.db.URL),
		"runtime.yaml":     "runtime: {state: {backend: postgres, connection: db}, lease: 1h, workers: 1}",
		"flows/all.yaml": `flows: [{name: users, from: db.old, sink: db, to: {
  users: {key: [id], columns: {id: "id_for('users', name)", name: name}}, profiles: {key: [id], columns: {id: "id_for('users', name)"}}}}]`,
	})
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n numbered) ferry(f fault, want int, args ...string) *process {
	n.t.Helper()
	p := &process{fault: f, dying: func() {}}
	if exit := p.start(p.ferry(sourceConnector{}), append(args, "-c", filepath.Join(n.dir, "ferry"))); exit != want {
		n.t.Fatalf("%v%v: exit %d, want %d\n%s%s", args, f, exit, want, &p.stdout, &p.stderr)
	}
	return p
}

// killAndResume does something between a kill and the resume.
func (n numbered) killAndResume(f fault, between string) {
	n.t.Helper()
	n.reset()
	run := tool.RunID(n.ferry(f, killed, "run").stdout.String())
	n.db.Exec(between)
	n.ferry(fault{}, 0, "resume", run)
}

func TestAKillAfterReservingIDsDoesNotShiftThem(t *testing.T) {
	n := newNumbered(t)
	const users = "SELECT id, name FROM users ORDER BY name"
	beforeStoring := fault{call: "IDs", nth: 1}
	n.reset()
	calls := n.ferry(beforeStoring, killed, "run").begun["ReserveIDs"]
	// The last four calls draw from users, find profiles ahead, draw again, and move profiles on.
	for nth := calls - 3; nth <= calls; nth++ {
		n.killAndResume(fault{call: "ReserveIDs", nth: nth, after: true}, "")
		n.db.Want(users, "11|a", "12|b", "13|c")
	}

	// An application has drawn an id, and has yet to insert its row.
	n.killAndResume(beforeStoring, "SELECT nextval('users_id_seq')")
	n.db.Want(users, "11|a", "12|b", "13|c")
	n.db.Want("SELECT nextval('users_id_seq')", "15")

	// The reservation was for other keys.
	n.killAndResume(beforeStoring, "UPDATE old SET name = 'd' WHERE name = 'c'")
	n.db.Want(users, "14|a", "15|b", "16|d")

	// The sequence was set back, and an application has drawn one of the reserved ids.
	n.killAndResume(beforeStoring, "SELECT setval('users_id_seq', 11)")
	n.db.Want("SELECT min(id) > 11 FROM users", "t")
}
