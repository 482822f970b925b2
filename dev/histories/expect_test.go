package histories

import (
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// This file says, before a command runs, whether ferry must refuse it or must carry it out.

func (c *command) must(why string, exits ...int) { c.why, c.wantExit = why, exits }

func (w *world) expect(c *command) {
	if c.mapped = w.mappedIDs(); c.spoil != nil {
		return
	}
	switch c.verb {
	case "run":
		w.expectRun(c)
	case "resume", "retry":
		w.expectResume(c)
	case "undo":
		w.expectUndo(c)
	case "verify":
		if r := c.run; r.finished && !r.disturbed && !r.mended {
			c.must("nothing has changed since the run finished", 0)
		}
	case "compare":
		w.expectCompare(c)
	}
}

func (w *world) empty() bool { return len(written(w.now.rows)) == 0 }

func (w *world) hasVotes() bool { return len(only(w.now.rows, votesTable)) > 0 }

// hasTwins reports whether the application has taken one of a run's keys while the table's key was put off. The key can't be built then.
func (w *world) hasTwins() bool {
	people := only(w.now.rows, peopleTable)
	return w.keyed() && len(slices.CompactFunc(slices.Clone(people), func(a, b row) bool { return a.id == b.id })) < len(people)
}

// hasLostMap reports whether a person has an id from a map that the state store does not have.
func (w *world) hasLostMap() bool {
	return w.keying == byIDFor && len(only(w.writtenBy(func(r *run) bool { return r != nil && r.state != w.state }), peopleTable)) > 0
}

// mayHaveLostMap also holds if only the application's rows are left from that time.
func (w *world) mayHaveLostMap() bool {
	return w.keying == byIDFor && !w.empty() && slices.ContainsFunc(w.runs, func(r *run) bool { return r.state != w.state })
}

// hasUnfinishedRows reports whether a run has stopped part way, left rows, and been followed by none that loaded.
func (w *world) hasUnfinishedRows() bool {
	for _, r := range slices.Backward(w.runs) {
		if r.loaded {
			return false
		}
		if len(w.writtenBy(func(by *run) bool { return by == r })) > 0 && !slices.ContainsFunc(w.runs, func(other *run) bool { return other.loaded && other == w.last }) {
			return true
		}
	}
	return false
}

func (w *world) expectRun(c *command) {
	mode := c.run.mode
	settled := w.last == nil || w.last.finished
	guardsIDs := w.keying == byIDFor && !ownsAllRows(mode) && !c.run.reuseIDs
	switch {
	case mode == core.ModeInsert && !w.empty():
		c.must("an insert needs an empty target", 4)
	case mode == core.ModeUpsert && !w.keyed():
		c.must("an upsert needs a key", 4)
	case mode == core.ModeAppend && w.hasUnfinishedRows():
		c.must("rule 3: an append could double an unfinished run's rows", 4)
	case mode != core.ModeReplace && w.hasLostMap():
		c.must("rule 2: the target was loaded with a map that this state store doesn't have", 4)
	case mode == core.ModeUpsert && guardsIDs && slices.ContainsFunc(only(w.now.rows, peopleTable), func(r row) bool {
		return slices.Contains(c.mapped, r.id) && w.theirs[r.id] && slices.Contains(w.writtenBy(func(by *run) bool { return by == nil }), r)
	}):
		c.must("rule 1: a row with an id from the map is not as ferry left it", 4)

	case c.forgets, ownsAllRows(mode) && w.hasVotes(), w.hasTwins():
	case mode == core.ModeUpsert && w.kind.name == "postgres" && w.now.columns[peopleTable] != nil && !slices.Contains(w.now.keys, "people p"):
		// An unfinished run has put off the key that an upsert needs.
	case w.empty():
		c.must("the target is empty", 0)
	case mode != core.ModeReplace && w.mayHaveLostMap(), mode == core.ModeAppend && !settled, guardsIDs && (!settled || w.mapTouched):
	default:
		c.must("no rule forbids it", 0)
	}
}

// lostColumn reports whether a column that the run knew is gone, or has another type.
func (w *world) lostColumn(r *run) bool {
	return slices.ContainsFunc(r.columns[peopleTable], func(column string) bool { return !slices.Contains(w.now.columns[peopleTable], column) })
}

// passesForTheSame reports whether ferry can't tell that a table was made before a run had prepared it. SQLite's tables
// have no identity until then. With no transactions, the run may have died just after it created the table itself.
func (w *world) passesForTheSame(r *run) bool {
	absent := r.found.columns[peopleTable] == nil
	return !r.prepared && (w.kind.name == "sqlite" && !absent || !w.atomic() && absent)
}

func (w *world) expectResume(c *command) {
	r := c.run
	_, sourceIdentity, _ := w.source.now()
	remade := r.generation != w.generation && !w.passesForTheSame(r)
	switch {
	case r.undone, r.undoTried && r.underWay:
		c.must("the run was undone, or an undo has begun", 4, 8)
	case w.atomic() && !ownsAllRows(r.mode) && len(only(w.now.rows, peopleTable)) < r.wrote:
		c.must("rows that the run committed are gone", 4, 8)
	case r.writtenOver && r.wrote > 0:
		c.must("another run has taken the target", 4, 8)
	case r.loaded && c.verb == "resume" && r.disturbed, r.finished && r.disturbed:
		// There may be nothing left to do.
	case sourceIdentity != r.sourceIdentity:
		c.must("rule 5: the source is another table", 4, 8)
	case remade, w.lostColumn(r):
		c.must("rule 5: the target is another table, or has other columns", 4, 8)
	case r.writtenOver && w.later(w.last, r) && w.last.finished:
		c.must("another run has taken the target since this one was planned", 4, 8)
	case r.wrote > partitionRows && !ownsAllRows(r.mode) && w.empty():
		c.must("rows that the run committed are gone", 4, 8)
	case !r.prepared && len(written(r.found.rows)) == 0 && !w.empty():
		c.must("the target was empty when the run was planned", 4, 8)

	case r.undoing, r.disturbed, ownsAllRows(r.mode) && w.hasVotes(), c.verb == "retry" && !r.finished, c.verb == "resume" && r.mended:
	default:
		c.must("nothing has changed since the run began", 0)
	}
}

func (w *world) expectUndo(c *command) {
	r := c.run
	own := w.writtenBy(func(by *run) bool { return by == r })
	hadRows := func(x row) bool { return len(only(r.found.rows, x.table)) > 0 }
	created := r.prepared && r.found.columns[peopleTable] == nil && r.generation == w.generation
	switch {
	case r.undone && len(written(r.found.rows)) == 0:
		c.must("the run is undone already", 0)
	case !c.force && slices.ContainsFunc(own, hadRows):
		c.must("rule 7: some of the run's rows would stay", 4)
	case !c.force && r.writtenOver && len(own) > 0:
		c.must("another run has written to the target since", 4)
	case len(own) > 0 && !slices.ContainsFunc(own, hadRows) && w.later(w.last, r) && w.last.prepared && !w.last.loaded && !w.last.undoing:
		c.must("rule 3: a run that has not finished has the target", 4)
	case !c.force && r == w.last && r.prepared && !r.undoing && r.generation != w.generation && w.now.columns[peopleTable] != nil:
		c.must("rule 5: the target is another table", 4)
	case !c.force && created && !r.undoing && !r.writtenOver && len(own) > 0 && len(w.now.columns[peopleTable]) > len(r.columns[peopleTable]):
		c.must("the table has gained a column", 4)

	case w.hasVotes(), r != w.last, len(written(r.found.rows)) > 0:
	case c.force && !r.writtenOver && r.prepared:
		c.must("the target was empty before the run, which is the last", 0)
	case r.disturbed, r.mended, w.stamped && w.appMade && r.interrupted:
	default:
		c.must("the target holds only what the run wrote", 0)
	}
}

func (w *world) expectCompare(c *command) {
	records, _, _ := w.source.now()
	want, have := w.flowRows(records, w.state), written(w.now.rows)
	switch {
	case len(minus(want, have))+len(minus(have, want)) > 0:
		c.must("the target is not what the flow gives", 4, 7)
	case w.mayHaveLostMap(), w.now.columns[peopleTable] == nil:
	default:
		for _, p := range records {
			if p.bad {
				return
			}
		}
		c.must("the target is what the flow gives", 0)
	}
}
