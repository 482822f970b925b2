package histories

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

// model is what the test knows of a history. It learns only from what it did itself, from exit codes, from
// which calls a process made, and from looking at the target.
type model struct {
	// now is the target after the last step.
	now target
	// writers has who wrote each of now's rows: a run, or nil for the application.
	writers []*run
	// theirs has the ids of the people that the application has written, or given a tag, since ferry last had leave to overwrite them.
	theirs map[int64]bool
	// mapTouched means that the application has done something to rows with the map's ids since the last run ended well.
	mapTouched bool
	// generation counts the times that the application has made the tables, and appMade says that they still are its own.
	generation int
	appMade    bool
	// idsChosen means that the application has chosen an id itself, or restarted the sequence.
	idsChosen bool

	state *state
	runs  []*run
	// last is the run that took the target last, or may have.
	last *run
}

// state is one life of the state store.
type state struct {
	dir string
	// ids has the id that each source key was seen to get.
	ids map[int64]int64
}

type run struct {
	id       string
	mode     core.Mode
	reuseIDs bool
	state    *state

	// found is the target as the run found it, and columns those that it then had or was given.
	found      target
	columns    map[string][]string
	generation int
	// sourceIdentity is the source's when the run began, and versions has all that the source has held since.
	sourceIdentity int
	versions       []people
	// meanwhile has the rows that the application wrote while the run was under way, and edited those of them that had been the run's.
	meanwhile, edited []row
	// summed has the rows that the application changed under a live process, where the server fills in notes.
	// The run sums the notes at its end, and can't tell those from the server's.
	summed []row
	// wrote counts the people that the run was seen to write.
	wrote int

	// A run is underWay once some of its rows may be stored, loaded once all may be, and finished while its last command has exited 0.
	prepared, underWay, loaded, finished bool
	// interrupted means that one of its processes was killed or frozen.
	interrupted bool
	// undoing means that an undo may have begun, and undone that one has exited 0.
	undoing, undone bool
	// undoTried means that the sink has been asked to undo it.
	undoTried bool
	// disturbed means that since the run began, the source or the target was changed by something else. Mending a bad record counts apart.
	disturbed, mended bool
	// writtenOver means that a later run has changed rows, or finished.
	writtenOver bool
}

// command is a command line, and then its process.
type command struct {
	verb string
	// run is nil for plan and compare.
	run            *run
	force, forgets bool
	// spoil, if set, changes each record that the sink returns.
	spoil func(*core.TargetRecord)

	state   *state
	process *process
	// wantExit, if set, has the exit codes that will do, and why says why.
	wantExit []int
	why      string
	// mapped has the map's ids before the command.
	mapped []int64
	// woken means that the process was frozen. Then superseded means that another has taken over from it,
	// and disturbed that anything happened meanwhile. meanwhile has the rows that the application wrote.
	woken, superseded, disturbed bool
	meanwhile                    []row
}

func (c *command) args() []string {
	switch c.verb {
	case "run":
		return append([]string{"run", "--mode", string(c.run.mode)}, when(c.run.reuseIDs, "--reuse-ids")...)
	case "dry run":
		return []string{"run", "--dry-run"}
	case "retry":
		return []string{"retry", c.run.id, "--dead-letters"}
	case "undo":
		return append([]string{"undo", c.run.id, "--yes"}, when(c.force, "--force")...)
	case "resume", "verify":
		return []string{c.verb, c.run.id}
	}
	return []string{c.verb}
}

func when[T any](condition bool, values ...T) []T {
	if condition {
		return values
	}
	return nil
}

// loads reports whether the command writes its run's rows.
func (c *command) loads() bool { return c.verb == "run" || c.verb == "resume" || c.verb == "retry" }

func (c *command) writes() bool { return c.loads() || c.verb == "undo" }

func refused(exit int) bool { return exit == 4 || exit == 8 }

// only returns the rows of some tables.
func only(rows []row, tables ...string) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(tables, r.table) })
}

// minus takes one row out of rows for each that is equal to it in others.
func minus(rows, others []row) []row {
	rows = slices.Clone(rows)
	for _, other := range others {
		if i := slices.Index(rows, other); i >= 0 {
			rows = slices.Delete(rows, i, i+1)
		}
	}
	return rows
}

// written returns the flow's tables, in the columns that it writes.
func written(rows []row) []row {
	rows = only(rows, peopleTable, tagsTable)
	for i := range rows {
		rows[i].note = ""
	}
	return rows
}

// personOf is the id of a person, or of the one that a row refers to.
func (r row) personOf() int64 {
	if r.table == peopleTable {
		return r.id
	}
	return r.person
}

// sourceKey is 0 for a row with a name that the application gave.
func (r row) sourceKey() (key int64) {
	_, _ = fmt.Sscanf(r.name, "k%d", &key)
	return key
}

// flowRows returns the rows that the flow gives for some records. A record whose id has not been seen gets one below 0.
func (w *world) flowRows(records people, s *state) (rows []row) {
	for key, p := range records {
		id := key
		if w.keying == byIDFor {
			if id = s.ids[key]; id == 0 {
				id = -key
			}
		}
		if p.bad {
			continue
		}
		rows = append(rows, row{table: peopleTable, id: id, name: p.name(key)})
		for i := 0; w.tags && i < p.tags; i++ {
			rows = append(rows, row{table: tagsTable, id: tagID(key, i), person: id, name: p.name(key)})
		}
	}
	slices.SortFunc(rows, byText)
	return rows
}

// writtenBy returns the rows now in the target whose writer matches.
func (m *model) writtenBy(match func(*run) bool) (rows []row) {
	for i, writer := range m.writers {
		if match(writer) {
			rows = append(rows, m.now.rows[i])
		}
	}
	return rows
}

// advance takes the target as it is now, and puts its new rows down to a writer.
func (m *model) advance(after target, writer *run) {
	rows, writers := slices.Clone(m.now.rows), slices.Clone(m.writers)
	m.now, m.writers = after, nil
	for _, r := range after.rows {
		by := writer
		if i := slices.Index(rows, r); i >= 0 {
			by, rows[i] = writers[i], row{}
		}
		m.writers = append(m.writers, by)
	}
	maps.DeleteFunc(m.theirs, func(id int64, _ bool) bool {
		return !slices.ContainsFunc(m.writtenBy(func(by *run) bool { return by == nil }), func(r row) bool { return r.table != votesTable && r.personOf() == id })
	})
}

// later reports whether a run began after another.
func (m *model) later(r, other *run) bool {
	return slices.Index(m.runs, r) > slices.Index(m.runs, other)
}

// disturb notes that something has happened which no run but one knows of.
func (w *world) disturb(except *run) {
	for _, r := range w.runs {
		r.disturbed = r.disturbed || r != except
	}
	if w.asleep != nil {
		w.asleep.disturbed = true
	}
}

// learn brings the model up to date with a command that has ended, or frozen.
func (w *world) learn(c *command, exit int, after target) {
	r, changed := c.run, !slices.Equal(w.now.rows, after.rows)
	if w.asleep != nil && w.asleep != c && (c.writes() || c.verb == "verify") {
		w.asleep.disturbed = true // even a refused command may have dismissed it
	}
	if !c.writes() {
		return
	}
	if r.id == "" {
		r.id = tool.RunID(c.process.stdout.String())
	}
	if c.verb == "run" && !c.woken && !(refused(exit) && r.id == "") {
		w.runs = append(w.runs, r)
	}
	r.interrupted = r.interrupted || exit < 0
	if c.process.did("SwapRecords") || exit == frozen {
		w.learnTaking(c, exit, changed)
	}
	if c.loads() {
		w.learnLoad(c, exit, after)
	} else if !refused(exit) || c.woken {
		r.undoing, r.undone, r.finished = true, r.undone || exit == 0, false
		r.undoTried = r.undoTried || c.process.tried("Undo")
	}
	if after.columns[peopleTable] == nil {
		w.appMade = false
	}
	w.advance(after, r)
}

// learnTaking notes what a command that has changed a target's record means for the others.
func (w *world) learnTaking(c *command, exit int, changed bool) {
	r := c.run
	if asleep := w.asleep; asleep != nil && asleep != c {
		tookOver := changed || exit == 0 && (c.verb == "run" || r == asleep.run)
		asleep.superseded = asleep.superseded || tookOver && asleep.process.did("Prepare")
	}
	if refused(exit) && !c.process.did("Prepare") && !c.process.did("Undo") || c.superseded {
		return
	}
	for _, other := range w.runs {
		if other != r {
			other.disturbed = true
			other.writtenOver = other.writtenOver || c.loads() && (changed || exit == 0 && w.later(r, other))
		}
	}
	if c.loads() {
		w.last, r.writtenOver = r, r.writtenOver && !changed && exit != 0
	} else if changed {
		w.mapTouched = true
	}
}

func (w *world) learnLoad(c *command, exit int, after target) {
	r := c.run
	if w.stamped {
		r.summed = append(r.summed, slices.DeleteFunc(slices.Clone(c.meanwhile), func(x row) bool { return x.sourceKey() == 0 })...)
	}
	r.wrote += len(only(minus(after.rows, w.now.rows), peopleTable))
	if !r.prepared && c.process.did("Prepare") {
		if w.passesForTheSame(r) {
			r.generation = w.generation
		}
		r.prepared, r.columns = true, after.columns
	}
	if refused(exit) && !c.process.did("Prepare") {
		return
	}
	r.underWay = r.underWay || c.process.did("Commit") || !w.atomic() && r.prepared
	r.loaded = r.loaded || c.process.did("Finish") || exit == 0 || exit == 7
	r.finished = exit == 0 && !c.superseded
	if c.verb == "retry" && r.finished {
		r.mended = false
	}
	if r.finished && !r.disturbed {
		w.mapTouched = false
	}
	// A run that only adds rows takes their notes as they stand at its end, if the server fills them in or other rows may have some.
	// No upsert changes a note in a table.
	for _, x := range slices.Concat(r.meanwhile, c.meanwhile) {
		if r.mode != core.ModeUpsert && x.sourceKey() != 0 && (w.stamped || len(written(r.found.rows)) > 0) {
			delete(w.theirs, x.personOf())
		}
	}
	if r.reuseIDs || ownsAllRows(r.mode) {
		clear(w.theirs)
	}
}

func ownsAllRows(mode core.Mode) bool { return mode == core.ModeReplace || mode == core.ModeSync }
