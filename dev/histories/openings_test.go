package histories

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// open begins a history with one of the sequences that even odds would seldom give. Their details are still drawn.
func (w *world) open() {
	oneOf(w, w.changeBeforePrepare, w.updateBeforeWriting, w.changeMidway, w.changeBeforeUndo,
		w.supersede, w.supersede, w.supersede, w.undoTheEarlier, w.abandon, w.breakOffUndo, w.changeBeforeRetry,
		w.changeUnderAnUpsert, w.changeUnderAnUpsert, w.changeBeforeRepeat, w.changeBeforeTheEnd, w.annotateMidway)()
}

// early kills a run that is stored, and has prepared nothing.
func (w *world) early() fault { return fault{call: oneOf(w, "SwapRecords", "Prepare"), nth: 1} }

func (w *world) midway() fault { return fault{call: "Commit", nth: 1 + w.below(2), after: true} }

// runIn starts a run in one of the modes, if the sink has any of them.
func (w *world) runIn(f fault, modes ...core.Mode) *run {
	c := w.newRun()
	if modes = slices.DeleteFunc(modes, func(mode core.Mode) bool { return !slices.Contains(w.modes, mode) }); len(modes) > 0 {
		c.run.mode, c.run.reuseIDs = oneOf(w, modes...), false
	}
	w.launch(c, f)
	return c.run
}

// on runs a command about a run, unless that was refused before it had an id.
func (w *world) on(r *run, verb string, force bool, f fault) {
	if r.id != "" && r.state == w.state {
		w.launch(&command{verb: verb, run: r, force: force}, f)
	}
}

func (w *world) perhapsLoad() {
	if w.oneIn(2) {
		w.runIn(fault{}, core.ModeSync)
	}
}

func (w *world) changeBeforePrepare() {
	w.perhapsLoad()
	r := w.runIn(w.early())
	if w.oneIn(3) {
		w.createTables()
	} else {
		w.otherStep()
	}
	w.on(r, "resume", false, fault{})
}

func (w *world) updateBeforeWriting() {
	w.runIn(fault{}, core.ModeSync)
	r := w.runIn(fault{call: "Begin", nth: 1}, core.ModeUpsert)
	if !w.empty() {
		w.updatePerson()
	}
	w.on(r, "resume", false, fault{})
}

func (w *world) changeBeforeUndo() {
	r := w.runIn(fault{}, core.ModeSync)
	oneOf(w, w.createTables, w.alter, w.otherStep)()
	w.on(r, "undo", false, fault{})
}

func (w *world) changeMidway() {
	r := w.runIn(w.midway())
	if people := only(w.now.rows, peopleTable); len(people) > 0 && w.oneIn(2) {
		w.updatePerson()
	} else {
		w.otherStep()
	}
	w.on(r, "resume", false, fault{})
	w.on(r, "undo", false, fault{})
}

// supersede lets a later run take the targets of an earlier one, and then resumes or undoes the earlier one.
func (w *world) supersede() {
	w.perhapsLoad()
	first := w.runIn(oneOf(w, w.early(), w.midway(), w.midway(), fault{}))
	if w.oneIn(2) {
		w.changeSource()
	}
	second := w.runIn(oneOf(w, fault{}, fault{}, fault{call: "Prepare", nth: 1, after: true}), core.ModeSync, core.ModeUpsert)
	if w.oneIn(2) {
		w.on(second, "undo", true, fault{})
	}
	w.on(first, oneOf(w, "resume", "undo"), w.oneIn(2), fault{})
}

func (w *world) undoTheEarlier() {
	first := w.runIn(fault{}, core.ModeSync)
	w.runIn(fault{}, core.ModeSync, core.ModeUpsert)
	w.on(first, "undo", false, fault{})
}

func (w *world) abandon() {
	w.perhapsLoad()
	w.changeSource()
	r := w.runIn(w.midway(), core.ModeAppend)
	if w.oneIn(2) {
		r = w.runIn(oneOf(w, w.early(), w.midway()), core.ModeSync)
	}
	w.on(r, "undo", true, fault{})
	w.runIn(fault{}, core.ModeAppend)
}

func (w *world) breakOffUndo() {
	r := w.runIn(oneOf(w, fault{}, w.midway()))
	w.on(r, "undo", w.oneIn(2), fault{call: "Undo", nth: 1, after: w.oneIn(2)})
	w.on(r, "resume", false, fault{})
}

func (w *world) changeBeforeRetry() {
	w.source.change(func(all people) { all[2] = person{tags: 1, bad: true} })
	w.tell("the record 2 goes bad")
	r := w.runIn(fault{}, core.ModeUpsert, core.ModeAppend)
	if w.changeSource(); len(only(w.now.rows, peopleTable)) > 0 && w.oneIn(2) {
		w.updatePerson()
	}
	w.on(r, "retry", false, fault{})
}

// writeAnyKey has the application update a person, or add one under a key that a run may write.
func (w *world) writeAnyKey() {
	if len(only(w.now.rows, peopleTable)) > 0 && !w.oneIn(4) {
		w.updatePerson()
	} else if w.now.columns[peopleTable] != nil {
		w.serial++
		w.insertPersonAs(fmt.Sprint("app", w.serial), true)
	}
}

// goOn wakes a run that is frozen, and resumes one that was killed.
func (w *world) goOn(r *run) {
	if w.asleep != nil {
		w.wake()
	} else {
		w.on(r, "resume", false, fault{})
	}
}

func (w *world) changeUnderAnUpsert() {
	w.perhapsLoad()
	w.changeSource()
	f := w.midway()
	f.freeze = w.oneIn(2)
	r := w.runIn(f, core.ModeUpsert)
	w.writeAnyKey()
	w.goOn(r)
	w.runIn(fault{}, core.ModeUpsert)
}

func (w *world) changeBeforeRepeat() {
	r := w.runIn(fault{call: "Commit", nth: 1 + w.below(2)}, core.ModeInsert, core.ModeReplace)
	oneOf(w, w.changeSource, w.changeSource, w.writeAnyKey)()
	w.goOn(r)
}

func (w *world) changeBeforeTheEnd() {
	r := w.runIn(fault{call: "Finish", nth: 1, freeze: w.oneIn(2)}, core.ModeInsert, core.ModeUpsert)
	w.writeAnyKey()
	w.goOn(r)
	w.changeSource()
	w.runIn(fault{}, core.ModeUpsert)
}

// annotateMidway changes a column that the flow doesn't write, in a row of a run that is stopped.
func (w *world) annotateMidway() {
	w.createTables()
	r := w.runIn(w.midway(), core.ModeInsert)
	if people := only(w.now.rows, peopleTable); len(people) > 0 {
		id := oneOf(w, people...).id
		w.apply(fmt.Sprint("sets the note of ", id), w.system.update(id, "note", "app"))
	}
	w.on(r, "resume", false, fault{})
	w.on(r, "undo", false, fault{})
}
