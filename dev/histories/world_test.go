package histories

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

// keying is where a flow's key comes from.
type keying string

const (
	bySource keying = "keyed by the source"
	byIDFor  keying = "keyed by id_for"
	keyless  keying = "keyless"
)

// layout is what stays the same through a history.
type layout struct {
	keying keying
	// tags gives the flow a child table.
	tags bool
	// votes gives the application's tables one that refers to people and cascades.
	// With stamped, the server gives each of their people a random note.
	votes, stamped bool
	// proves makes the source a Prover.
	proves bool
	// backend is the state's: file, postgres or sqlite.
	backend string
}

func (l layout) keyed() bool { return l.keying != keyless }

// tables are those that the flow writes.
func (l layout) tables() []string {
	if l.tags {
		return []string{peopleTable, tagsTable}
	}
	return []string{peopleTable}
}

func (l layout) flows() string {
	key, id := "", "k"
	if l.keyed() {
		key = "key: [id], "
	}
	if l.keying == byIDFor {
		id = "id_for('people', k)"
	}
	targets := fmt.Sprintf(`people: {%scolumns: {id: "%s", name: name}}`, key, id)
	if l.tags {
		targets += fmt.Sprintf(`, tags: {%sparent: people, unnest: tags, columns: {id: "$item::bigint", person: $parent.id, name: $parent.name}}`, key)
	}
	return `flows: [{name: people, from: source.people, sink: target, mode: sync, where: "n::int = 1", to: {` + targets + `}}]`
}

// rig is what one sink's histories share.
type rig struct {
	kind
	system system
	// postgres holds the state for the backend of that name. It is the system, if that is PostgreSQL.
	postgres *sqlSystem
	dir      string
}

// world is one history in progress.
type world struct {
	t *rapid.T
	rig
	layout
	source *source
	model
	// asleep is the command of the frozen process, if there is one.
	asleep *command
	// story has a line for each step, and ferry's output.
	story []string
	// serial makes each of the application's values and each work directory a new one.
	serial int
}

func (w *world) check(err error) {
	if err != nil {
		w.failf("the test itself failed: %v", err)
	}
}

func (w *world) failf(format string, args ...any) {
	w.t.Fatalf("%s\n\n%s", fmt.Sprintf(format, args...), strings.Join(w.story, "\n"))
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *world) look() target {
	t, err := w.system.look()
	w.check(err)
	slices.SortFunc(t.rows, byText)
	return t
}

// newState starts on a state store that has nothing, in a work directory of its own.
func (w *world) newState() {
	w.serial++
	w.state = &state{dir: filepath.Join(w.dir, fmt.Sprint(w.serial)), ids: map[int64]int64{}}
	connections, where := "{name: source, type: memory}, {name: target, "+w.system.connection()+"}", ""
	switch w.backend {
	case w.kind.name:
		where = ", connection: target"
	case "postgres":
		connections, where = connections+", {name: state, "+w.postgres.connection()+"}", ", connection: state"
	}
	w.check(tool.WriteFiles(filepath.Join(w.state.dir, "ferry"), map[string]string{
		"ferry.yaml":       "version: 1\nname: histories\n",
		"connections.yaml": "connections: [" + connections + "]",
		"flows/all.yaml":   w.flows(),
		"runtime.yaml":     "runtime: {state: {backend: " + w.backend + where + "}, lease: 1h, workers: 1, on_error: dead_letter, max_errors: 100}",
	}))
	w.inStore(w.state, stateStore.erase)
}

func (s *state) file() string { return filepath.Join(s.dir, ".ferry", "state.db") }

// inStore does something to a state store's tables.
func (w *world) inStore(s *state, do func(stateStore) error) {
	switch w.backend {
	case "postgres":
		w.check(do(stateStore{w.postgres.db, "_ferry."}))
	case "sqlite":
		w.check(do(stateStore{w.system.(*sqlSystem).db, "_ferry_"}))
	default:
		if _, err := os.Stat(s.file()); err == nil {
			db := openFile(s.file())
			defer db.Close()
			w.check(do(stateStore{db, "_ferry_"}))
		}
	}
}

// mappedIDs are those that the present state store has given.
func (w *world) mappedIDs() (ids []int64) {
	if w.keying == byIDFor {
		w.inStore(w.state, func(s stateStore) (err error) { ids, err = s.ids(); return err })
	}
	return ids
}

// keepStateFile returns a function that puts the state file back as it is now. The engine opens that file
// itself, so no wrapper can stop a killed process from writing to it on its way out.
func (s *state) keepStateFile() (restore func() error) {
	kept := map[string][]byte{}
	var failure error
	for _, path := range []string{s.file(), s.file() + "-wal"} {
		if content, err := os.ReadFile(path); err == nil {
			kept[path] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return func() error {
		for _, suffix := range []string{"", "-wal", "-shm"} {
			failure = errors.Join(failure, os.RemoveAll(s.file()+suffix))
		}
		for path, content := range kept {
			failure = errors.Join(failure, os.WriteFile(path, content, 0o600))
		}
		return failure
	}
}

// launch runs a command until it ends or freezes, and has the model judge it.
func (w *world) launch(c *command, f fault) {
	w.tell("ferry %s%v", strings.Join(c.args(), " "), f)
	w.expect(c)
	restore := func() error { return nil }
	c.state, c.process = w.state, &process{fault: f, forgets: c.forgets, spoil: c.spoil, singleWriter: w.kind.name == "sqlite", dying: func() {
		restore = c.state.keepStateFile()
	}}
	ferry := c.process.ferry(sourceConnector{w.source, c.process, w.proves})
	exit := c.process.start(ferry, append(c.args(), "-c", filepath.Join(w.state.dir, "ferry")))
	w.check(restore())
	if exit == frozen {
		w.asleep = c
	}
	if exit == frozen || exit == killed {
		w.inStore(c.state, stateStore.lapse)
	}
	w.ended(c, exit)
}

func (w *world) wake() {
	c := w.asleep
	w.tell("the frozen `%s` wakes", c.verb)
	w.asleep, c.woken = nil, true
	w.ended(c, c.process.wake())
}

func (w *world) ended(c *command, exit int) {
	after := w.look()
	if exit != killed {
		w.tell("    | %s", strings.ReplaceAll(strings.TrimSpace(c.process.stdout.String()+c.process.stderr.String()), "\n", "\n    | "))
	}
	w.tell("    %s, leaving %v %v", describeExit(exit), after.rows, after.keys)
	w.judge(c, exit, after)
	w.learn(c, exit, after)
}

func describeExit(exit int) string {
	if exit < 0 {
		return map[int]string{killed: "killed", frozen: "frozen", hung: "no end"}[exit]
	}
	return fmt.Sprint("exit ", exit)
}
