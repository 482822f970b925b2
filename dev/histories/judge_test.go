package histories

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/core"
)

// This file checks what a command has done. The model still has the target as it was before.

func (w *world) judge(c *command, exit int, after target) {
	switch {
	case exit == hung || exit == 1 || exit == 2 || exit == 3 || exit == 5 || exit == 130:
		w.failf("no history may come to %s", describeExit(exit))
	case exit >= 0 && c.wantExit != nil && !c.disturbed && !slices.Contains(c.wantExit, exit):
		w.failf("%s, but want %v: %s", describeExit(exit), c.wantExit, c.why)
	case c.wantExit != nil && !c.disturbed && !slices.Contains(c.wantExit, 0) && c.process.changes():
		w.failf("the sink was asked to change the target, but want a refusal before that: %s", c.why)
	case w.displacesAWriter(c) && !c.process.recounted.Load():
		w.failf("the command went by rows that it counted while the frozen process could still wake and commit")
	}

	unchanged := slices.Equal(w.now.rows, after.rows) && reflect.DeepEqual(w.now.columns, after.columns) && slices.Equal(w.now.keys, after.keys)
	switch {
	case !c.writes() && (!unchanged || after.sequence != w.now.sequence || !slices.Equal(c.mapped, w.mappedIDs())):
		w.failf("rule 2: a command that only reads has changed the target or stored an id")
	case refused(exit) && !c.woken && !slices.Equal(w.now.rows, after.rows), exit == 4 && !c.process.did("Prepare") && !unchanged:
		w.failf("a refusal has changed the target")
	case c.superseded && !unchanged:
		w.failf("a process that was taken over has changed the target")
	case c.woken && c.loads() && c.run.prepared && c.run.generation != w.generation && !unchanged:
		w.failf("rule 5: the run has changed a table that was made after it began")
	case !slices.Equal(only(w.now.rows, votesTable), only(after.rows, votesTable)):
		w.failf("rule 6: a table outside the run has changed")
	}

	switch {
	case c.loads():
		w.judgeIDs(c, after)
		w.judgeLosses(c, after)
		w.judgePublishing(c, after)
	case c.verb == "undo":
		w.judgeUndo(c, exit, after)
	}
	if exit == 0 && !c.disturbed && (c.loads() || c.verb == "verify") {
		w.judgeRows(c, after)
	}
	if exit == 0 && !c.disturbed && (c.loads() || c.verb == "undo" && c.process.did("Undo") && c.run == w.last && c.run.prepared) {
		w.judgeKeys(after)
	}
}

// displacesAWriter reports whether a command has taken the target from a frozen process that has rows left to write.
func (w *world) displacesAWriter(c *command) bool {
	if w.asleep == nil || w.asleep == c || !c.process.changes() {
		return false
	}
	r := w.asleep.run
	return r == w.last && r.prepared && !r.loaded && !r.undoing && !w.asleep.disturbed
}

// judgeIDs checks that a record keeps the id that it first got, and shares it with no other.
func (w *world) judgeIDs(c *command, after target) {
	if w.keying != byIDFor {
		return
	}
	for _, r := range only(minus(written(after.rows), written(w.now.rows)), peopleTable) {
		for key, id := range c.state.ids {
			if (key == r.sourceKey()) != (id == r.id) {
				w.failf("rule 2: the row %v clashes with the id %d that the record %d has", r, id, key)
			}
		}
		c.state.ids[r.sourceKey()] = r.id
	}
}

// judgeLosses checks that a load has changed or deleted only what its mode gives it leave to.
func (w *world) judgeLosses(c *command, after target) {
	r := c.run
	if ownsAllRows(r.mode) {
		return
	}
	others := w.writtenBy(func(by *run) bool { return by != r })
	for _, lost := range minus(others, after.rows) {
		given := slices.ContainsFunc(r.versions, func(records people) bool {
			return slices.ContainsFunc(w.flowRows(records, r.state), func(x row) bool { return x.personOf() == lost.personOf() })
		})
		switch {
		case !w.atomic() && !w.keyed() && slices.Contains(r.edited, lost):
			// A document with a generated id is the run's, edited or not, and a repeat writes it again.
		case r.mode != core.ModeUpsert || !given:
			w.failf("rule 1: the row %v is lost, although the run gives no row with its key", lost)
		case w.keying == bySource, r.reuseIDs:
		case w.theirs[lost.personOf()] && slices.Contains(w.writtenBy(func(by *run) bool { return by == nil }), lost):
			w.failf("rule 1: the application's row %v is lost to an upsert by id_for", lost)
		}
	}
}

// judgePublishing checks that old rows give way only to what the source has held at one time.
func (w *world) judgePublishing(c *command, after target) {
	r := c.run
	have := written(after.rows)
	if r.mode != core.ModeReplace || len(minus(written(w.now.rows), have)) == 0 {
		return
	}
	versions := r.versions
	if !c.woken {
		versions = versions[len(versions)-1:]
	}
	if !slices.ContainsFunc(versions, func(records people) bool {
		return len(minus(w.flowRows(r.neverBad(records), r.state), have))+len(minus(have, w.flowRows(records, r.state))) == 0
	}) {
		w.failf("rule 4: the old rows have given way to rows that are not the source's")
	}
}

// neverBad leaves out the records that may be the run's dead letters.
func (r *run) neverBad(records people) people {
	records = maps.Clone(records)
	maps.DeleteFunc(records, func(key int64, _ person) bool {
		return slices.ContainsFunc(r.versions, func(version people) bool { return version[key].bad })
	})
	return records
}

// judgeRows checks the rows of a run that ferry has called right.
func (w *world) judgeRows(c *command, after target) {
	r := c.run
	records, _, _ := w.source.now()
	have, found, all := written(after.rows), written(r.found.rows), w.flowRows(records, r.state)
	if r.disturbed || r.mended && c.verb != "retry" {
		records = r.neverBad(records)
	}
	need := w.flowRows(records, r.state)

	// A record may be a dead letter, and named as one, if the application has written a row with its key while the run was under way.
	_, letters, _ := strings.Cut(c.process.stdout.String(), "dead letter")
	need = slices.DeleteFunc(need, func(x row) bool {
		taken := slices.ContainsFunc(r.meanwhile, func(theirs row) bool { return theirs.personOf() == x.personOf() })
		return taken && strings.Contains(letters, fmt.Sprint("key ", x.sourceKey()))
	})

	// kept has the earlier rows that must still be there.
	var kept []row
	switch {
	case r.mode == core.ModeAppend && w.keyed():
		// A record is rejected if another row has the key of one of its rows.
		taken := slices.Concat(found, w.writtenBy(func(by *run) bool { return by != r }))
		for _, x := range slices.Clone(need) {
			if slices.ContainsFunc(taken, func(other row) bool { return other.table == x.table && other.id == x.id }) {
				need = slices.DeleteFunc(need, func(sibling row) bool { return sibling.personOf() == x.personOf() })
			}
		}
		fallthrough
	case r.mode == core.ModeAppend:
		kept = found
	case r.mode == core.ModeUpsert:
		kept = slices.DeleteFunc(slices.Clone(found), func(x row) bool {
			return slices.ContainsFunc(all, func(given row) bool { return given.personOf() == x.personOf() })
		})
	}

	if !r.disturbed {
		need = slices.Concat(need, kept)
	}
	if missing := minus(need, have); len(missing) > 0 {
		w.failf("exit 0, but the target lacks %v", missing)
	}
	// Once something else has happened, only the run's own rows are its to answer for.
	extra := minus(have, slices.Concat(all, kept))
	if r.disturbed {
		own := written(slices.Concat(w.writtenBy(func(by *run) bool { return by == r }), minus(after.rows, w.now.rows)))
		own = minus(own, minus(own, have))
		// An upsert or an append into rows that were there can't tell a record that has left the source.
		extra = slices.DeleteFunc(minus(own, all), func(x row) bool { return len(found) > 0 && !ownsAllRows(r.mode) && !slices.Contains(all, x) })
	}
	if len(extra) > 0 {
		w.failf("exit 0, but the target also has %v", extra)
	}
}

// judgeKeys checks that no key or index is still put off.
func (w *world) judgeKeys(after target) {
	if w.kind.name != "postgres" || after.columns[peopleTable] == nil {
		return
	}
	want := slices.Concat(when(w.appMade, "people index"), when(w.keyed(), "people p"),
		when(w.keyed() && w.tags, "tags f", "tags p"), when(w.appMade && w.votes, "votes f"))
	if !slices.Equal(after.keys, want) {
		w.failf("rule 3: exit 0, but the target has the keys %q, want %q", after.keys, want)
	}
}

func (w *world) judgeUndo(c *command, exit int, after target) {
	r := c.run
	for _, table := range w.tables() {
		before, now := only(w.now.rows, table), only(after.rows, table)
		others := minus(only(w.writtenBy(func(by *run) bool { return by != r }), table), slices.Concat(c.meanwhile, r.summed))
		hadRows := len(only(r.found.rows, table)) > 0
		dropped := w.now.columns[table] != nil && after.columns[table] == nil
		switch {
		case len(minus(now, before)) > 0, hadRows && len(now) < len(before):
			w.failf("the undo has changed `%s`, which had rows before the run", table)
		case dropped && (r.found.columns[table] != nil || r.generation != w.generation && !c.woken):
			w.failf("the undo has dropped `%s`, which the run did not create", table)
		case !c.force && len(minus(others, now)) > 0:
			w.failf("rule 1: the undo has deleted %v, which the run did not write", minus(others, now))
		case exit != 0 || r.undone || c.force && hadRows || c.superseded:
		case len(minus(now, only(w.writtenBy(func(by *run) bool { return by != r }), table))) > 0:
			w.failf("rule 7: exit 0, but `%s` still has rows of the run", table)
		}
	}
}
