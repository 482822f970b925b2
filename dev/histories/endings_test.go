package histories

import "github.com/ferry-migrate/ferry/core"

// end may finish a history with a command that finds the targets' records spoiled, as after they were restored from
// a backup or written by an older release. The model doesn't follow the records, so nothing comes after it.
func (w *world) end() {
	r := w.last
	if r == nil || r.id == "" || r.state != w.state || r.undoing || len(only(w.writtenBy(func(by *run) bool { return by == r }), peopleTable)) == 0 {
		return
	}
	foundNone := len(written(r.found.rows)) == 0
	lose := func(record *core.TargetRecord) { *record = core.TargetRecord{Target: record.Target, Turn: record.Turn} }
	w.takeOne(
		step{1, func() {}},
		step{weight(foundNone, 1), func() {
			w.tell("the records are lost")
			c := &command{verb: "undo", run: r, force: true, spoil: lose}
			c.must("nothing shows that the table is the run's", 4)
			w.launch(c, fault{})
		}},
		step{weight(!foundNone, 1), func() {
			w.tell("the records are lost")
			c := &command{verb: "resume", run: r, spoil: lose}
			c.must("nothing shows that the run's rows are still there", 4, 8)
			w.launch(c, fault{})
		}},
		step{weight(r.finished && r.mode != core.ModeSync, 1), func() {
			w.tell("the records go back to before the run had prepared its targets")
			c := &command{verb: "resume", run: r, spoil: func(record *core.TargetRecord) { record.Prepared = nil }}
			c.must("nothing shows that the table is the one that the run wrote", 4, 8)
			w.launch(c, fault{})
		}},
		step{weight(w.keying == byIDFor, 1), func() {
			w.tell("the state is lost, and the records are in format 1")
			w.newState()
			c := w.newRun()
			c.run.mode, c.run.reuseIDs, c.spoil = core.ModeSync, false, func(record *core.TargetRecord) { record.Engine = nil }
			c.must("rule 2: the target may have been loaded with a map that this state store doesn't have", 4)
			w.launch(c, fault{})
		}},
	)
}
