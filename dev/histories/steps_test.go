package histories

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"pgregory.net/rapid"

	"github.com/ferry-migrate/ferry/core"
)

// evenly draws from 0 to 1023 with even odds. rapid's own ranges favour their ends.
var evenly = rapid.Custom(func(t *rapid.T) (n int) {
	for range 10 {
		if n *= 2; rapid.Bool().Draw(t, "bit") {
			n++
		}
	}
	return n
})

// below draws a number from 0 up to n. A history shrinks towards 0.
func (w *world) below(n int) int { return evenly.Draw(w.t, "n") * n / 1024 }

func (w *world) oneIn(n int) bool { return w.below(n) == n-1 }

func oneOf[T any](w *world, values ...T) T { return values[w.below(len(values))] }

type step struct {
	weight int
	take   func()
}

func weight(condition bool, n int) int {
	if condition {
		return n
	}
	return 0
}

func (w *world) takeOne(steps ...step) {
	total := 0
	for _, s := range steps {
		total += s.weight
	}
	n := w.below(total)
	for _, s := range steps {
		if n -= s.weight; n < 0 {
			s.take()
			return
		}
	}
}

// ferryStep runs a command, or wakes one. It favours what a user would try next.
func (w *world) ferryStep() {
	known := slices.DeleteFunc(slices.Clone(w.runs), func(r *run) bool { return r.id == "" || r.state != w.state })
	var r *run
	if len(known) > 0 {
		if r = known[len(known)-1]; w.oneIn(3) {
			r = oneOf(w, known...)
		}
	}
	on := func(verb string) func() {
		return func() {
			c := &command{verb: verb, run: r, force: verb == "undo" && w.oneIn(3)}
			w.launch(c, w.drawFault(c, 5))
		}
	}
	open := r != nil && !r.finished && !r.undone
	w.takeOne(
		step{8, w.startRun},
		step{weight(w.asleep != nil, 6), w.wake},
		step{weight(r != nil, 1) + weight(open, 11), on("resume")},
		step{weight(r != nil, 1) + weight(r != nil && !r.undone, 5), on("undo")},
		step{weight(r != nil && r.loaded, 1) + weight(r != nil && r.finished && r.mended, 12), on("retry")},
		step{weight(r != nil && r.loaded && !r.undoing, 2), on("verify")},
		step{weight(len(w.runs) > 0, 2), func() {
			w.launch(&command{verb: oneOf(w, "compare", "compare", "compare", "plan", "dry run")}, fault{})
		}},
	)
}

func (w *world) startRun() {
	c := w.newRun()
	w.launch(c, w.drawFault(c, 2))
}

func (w *world) newRun() *command {
	modes := w.modes
	if !w.oneIn(10) { // these would only be refused
		modes = slices.DeleteFunc(slices.Clone(modes), func(mode core.Mode) bool {
			return mode == core.ModeInsert && !w.empty() || mode == core.ModeUpsert && !w.keyed()
		})
	}
	// The modes that keep earlier rows have the most rules.
	modes = slices.Concat(modes, slices.DeleteFunc(slices.Clone(modes), func(mode core.Mode) bool { return mode == core.ModeInsert || ownsAllRows(mode) }))
	records, identity, _ := w.source.now()
	r := &run{mode: oneOf(w, modes...), state: w.state, found: w.now, columns: w.now.columns, generation: w.generation, sourceIdentity: identity, versions: []people{records}}
	r.reuseIDs = r.mode == core.ModeUpsert && w.keying == byIDFor && !w.empty() && w.oneIn(5)
	return &command{verb: "run", run: r, forgets: w.kind.name == "postgres" && w.last != nil && !w.last.finished && w.oneIn(6)}
}

// drawFault gives one command in so many a fault. If the command never makes the call, it runs to its end.
func (w *world) drawFault(c *command, odds int) fault {
	// The state file can't be put back under a frozen process that has it open.
	if !c.writes() || w.asleep != nil && w.backend == "file" || !w.oneIn(odds) {
		return fault{}
	}
	points := []fault{{call: "SwapRecords", nth: 1}, {call: "SwapRecords", nth: 2}, {call: "Undo", nth: 1}, {call: "Undo", nth: 1}, {call: anyCall, nth: 1 + w.below(8)}}
	if c.loads() {
		nth := 1 + w.below(3)
		points = []fault{
			{call: "Commit", nth: 1}, {call: "Commit", nth: 2}, {call: "Commit", nth: nth}, {call: "Begin", nth: nth}, {call: "Write", nth: nth},
			{call: "Read", nth: nth}, {call: "SwapRecords", nth: 1}, {call: "Prepare", nth: 1},
			{call: oneOf(w, "Finish", "Publish", "Complete", "Count", "PartitionTarget"), nth: 1}, {call: anyCall, nth: 1 + w.below(45)},
		}
	}
	f := oneOf(w, points...)
	f.after, f.freeze = w.oneIn(2), w.asleep == nil && w.oneIn(3)
	return f
}

// otherStep changes something behind ferry's back.
func (w *world) otherStep() {
	exists, people := w.now.columns[peopleTable] != nil, only(w.now.rows, peopleTable)
	w.serial++
	value := fmt.Sprint("app", w.serial)
	somebody := func() int64 { return oneOf(w, people...).id }
	addTo := func(table string) func() {
		return func() {
			r := row{table: table, id: int64(1000 + w.serial), person: somebody(), name: value}
			w.apply(fmt.Sprint("inserts ", r), w.system.insert(r))
		}
	}
	w.takeOne(
		step{8, w.changeSource},
		step{weight(exists, 6), func() { w.insertPerson(value) }},
		step{weight(len(people) > 0, 6), w.updatePerson},
		step{weight(len(people) > 0, 2), func() {
			id := somebody()
			w.apply(fmt.Sprint("deletes ", id), w.system.remove(id))
		}},
		step{weight(len(people) > 0, 4), func() {
			restart := w.oneIn(2)
			w.idsChosen = w.idsChosen || restart
			if w.apply(fmt.Sprint("empties the tables, restarting ids: ", restart), w.system.truncate(restart)); w.oneIn(2) {
				w.insertPerson(value)
			}
		}},
		step{weight(len(people) > 0 && w.now.columns[tagsTable] != nil, 2), addTo(tagsTable)},
		step{weight(len(people) > 0 && w.now.columns[votesTable] != nil, 3), addTo(votesTable)},
		step{weight(exists && w.kind.name != "mongo", 3), w.alter},
		step{3, w.createTables},
		step{weight(len(w.runs) > 0 && (w.asleep == nil || w.backend == "file"), 3), func() {
			w.tell("the state is lost")
			w.newState()
		}},
	)
}

func (w *world) alter() {
	if w.now.columns[peopleTable] != nil {
		w.apply("adds or retypes a column", w.system.alter())
	}
}

func (w *world) updatePerson() {
	w.serial++
	id, column := oneOf(w, only(w.now.rows, peopleTable)...).id, "name"
	if (w.appMade || w.kind.name == "mongo") && w.oneIn(2) {
		column = "note"
	}
	w.apply(fmt.Sprintf("sets the %s of %d", column, id), w.system.update(id, column, fmt.Sprint("app", w.serial)))
}

func (w *world) createTables() {
	err := w.system.create(w.layout)
	if err == nil {
		w.generation, w.appMade, w.mapTouched, w.idsChosen = w.generation+1, true, true, len(w.runs) > 0
	}
	w.apply("makes the tables anew", err)
}

// insertPerson lets the system choose the id, or takes one that a record may have too.
func (w *world) insertPerson(name string) { w.insertPersonAs(name, w.keying != byIDFor || w.oneIn(5)) }

func (w *world) insertPersonAs(name string, choosesID bool) {
	r := row{table: peopleTable, name: name}
	if choosesID {
		r.id, w.idsChosen = int64(1+w.below(lastKey+2)), true
		if w.keyed() && slices.ContainsFunc(only(w.now.rows, peopleTable), func(other row) bool { return other.id == r.id }) {
			r.id = int64(100 + w.serial)
		}
	}
	err := w.system.insert(r)
	if errors.Is(err, errDuplicate) && w.idsChosen {
		err = errBlocked
	} else if errors.Is(err, errDuplicate) {
		w.failf("rule 2: the sequence gave the application an id that a run has used")
	}
	w.apply(fmt.Sprint("inserts ", r), err)
}

// apply tells the model of something that the application has done.
func (w *world) apply(what string, err error) {
	if errors.Is(err, errBlocked) {
		w.tell("the application %s, but is blocked", what)
		return
	}
	w.check(err)
	after, mapped := w.look(), w.mappedIDs()
	w.tell("the application %s\n    leaving %v", what, after.rows)
	added := minus(after.rows, w.now.rows)
	for _, r := range only(slices.Concat(added, minus(w.now.rows, after.rows)), peopleTable, tagsTable) {
		w.mapTouched = w.mapTouched || slices.Contains(mapped, r.personOf())
	}
	for _, r := range only(added, peopleTable, tagsTable) {
		w.theirs[r.personOf()] = true
	}
	for _, r := range w.runs {
		if r.underWay && !r.finished {
			own := slices.Concat(r.edited, w.writtenBy(func(by *run) bool { return by == r }))
			r.meanwhile, r.edited = append(r.meanwhile, added...), append(r.edited, when(len(minus(own, after.rows)) > len(minus(own, w.now.rows)), added...)...)
		}
	}
	if w.asleep != nil {
		w.asleep.meanwhile = append(w.asleep.meanwhile, added...)
	}
	w.disturb(nil)
	w.advance(after, nil)
}

func (w *world) changeSource() {
	records, _, _ := w.source.now()
	w.serial++
	key := int64(1 + w.below(lastKey))
	mends := false
	for _, k := range slices.Sorted(maps.Keys(records)) {
		if records[k].bad && !w.oneIn(4) {
			key, mends = k, true
		}
	}
	w.source.change(func(all people) {
		p, there := all[key]
		switch n := w.below(10); {
		case mends:
			p.bad = false
			all[key] = p
		case n == 9:
			w.source.identity++
		case n == 8:
			maps.DeleteFunc(all, func(k int64, _ person) bool { return k >= key })
		case n >= 6 && there:
			delete(all, key)
		default:
			all[key] = person{version: w.serial, tags: w.below(3), bad: n == 5}
		}
	})
	records, identity, _ := w.source.now()
	w.tell("the source becomes %v, with the identity %d", records, identity)
	for _, r := range w.runs {
		r.versions, r.mended = append(r.versions, records), r.mended || mends
	}
	if !mends {
		w.disturb(nil)
	} else if w.asleep != nil {
		w.asleep.disturbed = true
	}
}
