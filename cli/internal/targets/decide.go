package targets

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Command is what a process is about to do to a target.
type Command int

// The commands. Plan is Start for a process that will write nothing.
const (
	Plan Command = iota
	Start
	Resume
	// Retake is Start for a run that has the target already, and has been planned anew.
	Retake
	Undo
)

// Want is what a command wants to do to one target, and how far its run has got there.
type Want struct {
	Command Command
	// Run is the run that the command is about, and Holder this process. Plan has neither.
	Run, Holder string
	// Binary is the command's name, for advice, and Flags are those of [History].
	Binary, Flags string
	Target        *core.TargetPlan
	// Planned is nil for a plan of format 1.
	Planned *Planned
	// Begun means that the run has tried to write the target. Atomic means that an attempt which did not commit left no rows.
	// Committed counts the rows that the run is known to have written.
	Begun, Atomic bool
	Committed     int64
	// Writes means that rows are still to be written.
	Writes bool
	// IDs is set if the target's key comes from id_for.
	IDs *IDs
	// ReuseIDs and Force are the user's --reuse-ids and --force.
	ReuseIDs, Force bool
}

// Planned is how a target stood when a run was planned. It is stored with the plan.
type Planned struct {
	Shape core.TargetShape `json:"shape,omitzero"`
	// Run is the last that had taken it.
	Run string `json:"run,omitempty"`
}

// Seen is what a sink says of a target now.
type Seen struct {
	// ShapeUnknown means that the sink is not a [core.Keeper], so the target's shape and row counts are unknown here. Such a sink compares
	// them with the plan itself, in Prepare.
	ShapeUnknown bool
	Shape        core.TargetShape
	// Rows and Staged count the rows of the target and of its staging table, if Counted. Counting stops at the number that the run has
	// committed, or at 1 if that is more.
	Counted      bool
	Rows, Staged int64
	// These are nil until a decision asks for them. Mapped sums the rows whose ids are in the run's id_for map, and Unwritten those
	// with values outside the flow's columns.
	Mapped, Unwritten *Fingerprint
	Contents          *Contents
	// Unlisted comes with Mapped. It counts the mapped rows that are not in the run's list of ferry's rows.
	Unlisted int64
}

// Evidence is something that a decision must know, and that takes reading the target.
type Evidence int

// The kinds of evidence. Counts fills Rows and Staged in [Seen], ReadBack fills Contents, and the others fill the fields of their
// names.
const (
	Enough Evidence = iota
	Counts
	Mapped
	Unwritten
	ReadBack
)

// Decision is one of three things: a refusal; a request (ShutOut or Ask), after which the caller decides again; or leave to go
// ahead, with the record to store as Next.
type Decision struct {
	Refusal *Refusal
	// ShutOut asks the caller to store Next, which changes only the holder, and then to inspect the target again. After that the
	// earlier holder can commit nothing more.
	ShutOut bool
	// Ask is evidence to add to Seen.
	Ask Evidence

	Next Record
	// Adopt adds the mapped rows, as they were seen, to the run's list of ferry's rows.
	Adopt bool
	// Undo is what an undo does to the target. It is empty if the run has left nothing there.
	Undo core.UndoAction
	// Loses describes the data that --force destroys, if any. Remains means that the run's rows stay in the target.
	Loses   string
	Remains bool
}

// Refusal says why a command may not go ahead.
type Refusal struct {
	Code          diag.Code
	Message, Help string
}

// Decide says what a command may do to a target.
func Decide(record Record, seen Seen, want Want) Decision {
	c := situation{record, seen, want}
	switch ours := record.Run == want.Run && want.Run != ""; {
	case want.Command == Undo:
		return c.undo()
	case want.Command == Retake && (ours || record.Run == ""):
		return c.start()
	case ours, c.predatesRecords():
		return c.resume()
	case want.Begun:
		return c.notOurs(diag.EndpointChanged)
	default:
		return c.start()
	}
}

// situation is the input of a decision.
type situation struct {
	record Record
	seen   Seen
	want   Want
}

func (c situation) name() string    { return c.want.Target.Spec.Name }
func (c situation) mode() core.Mode { return c.want.Target.Spec.Mode }

// predatesRecords reports whether the run began before the state store kept records for its sink.
func (c situation) predatesRecords() bool {
	return c.seen.ShapeUnknown && c.record.Turn == 0 && c.want.Begun
}

func (c situation) hasRows() bool {
	if c.seen.ShapeUnknown {
		return c.want.Target.HadRows || c.want.Begun
	}
	return c.seen.Rows > 0
}

// sameTable reports whether the record may be about the target that is there now.
func (c situation) sameTable() bool { return c.seen.ShapeUnknown || c.record.describes(c.seen.Shape) }

const newRun = "start a new run"

func refuse(code diag.Code, help, format string, args ...any) Decision {
	return Decision{Refusal: &Refusal{Code: code, Message: fmt.Sprintf(format, args...), Help: help}}
}

// drifted is the diagnostic code for a target that has changed under the run.
func (c situation) drifted() diag.Code {
	if c.want.Command == Resume {
		return diag.EndpointChanged
	}
	return diag.TargetRefused
}

func (c situation) notOurs(code diag.Code) Decision {
	if c.record.Run == "" {
		return refuse(code, newRun, "the database has no record that this run prepared `%s`", c.name())
	}
	return refuse(code, "go on with that run, or "+newRun, "`%s` was taken over by run %s", c.name(), c.record.Run)
}

// shutOut replaces the record's holder, and changes nothing else.
func (c situation) shutOut() Decision {
	next := c.record
	next.Holder = c.want.Holder
	return Decision{ShutOut: true, Next: next}
}

// start decides on a run that has not taken the target yet.
func (c situation) start() Decision {
	if !c.seen.Counted {
		return Decision{Ask: Counts}
	}
	for _, rule := range []func() (Decision, bool){c.asPlanned, c.doublesNoRows, c.losesNoStep, c.mapIsHere, c.mappedRowsAreOurs} {
		if decision, holds := rule(); !holds {
			return decision
		}
	}
	// An unfinished run may be alive, and may commit after we have looked.
	if c.want.Command != Plan && c.record.Unfinished() && c.record.Holder != c.want.Holder {
		return c.shutOut()
	}
	next := Record{TargetRecord: core.TargetRecord{
		Target: c.record.Target, Turn: c.record.Turn, Sink: c.record.Sink, Run: c.want.Run, Holder: c.want.Holder, Owed: c.want.Target.Owes,
	}}
	next.History = c.history()
	next.Unwritten = &Fingerprint{} // the run has written no row yet
	if c.want.Target.Exists && c.sameTable() {
		next.Creator = c.record.Creator
	}
	if c.hasRows() {
		next.Maps, next.Abandoned = c.record.Maps, c.record.Abandoned
		if c.record.Unfinished() && c.sameTable() && c.record.Run != c.want.Run {
			next.Abandoned = c.record.Run
		}
	}
	next.Maps = c.withMap(next.Maps)
	return Decision{Next: next, Adopt: c.adopts()}
}

func (c situation) history() History {
	history := History{Format: Format, Flow: c.want.Target.Spec.Flow, Mode: c.mode(), Flags: c.want.Flags, Progress: Loading, Found: c.seen.Shape}
	if !c.want.Target.Exists {
		history.Creator = c.want.Run
	}
	return history
}

// asPlanned holds if nothing that the plan counted on has changed.
func (c situation) asPlanned() (Decision, bool) {
	planned, target, exists := c.want.Planned, c.want.Target, c.seen.Shape.Identity != ""
	// A sink with no transactions may have died between creating the target and recording that.
	justCreated := !c.want.Atomic && c.record.Run == c.want.Run && !target.Exists && exists
	switch code := c.drifted(); {
	case c.want.Command == Plan:
	case planned != nil && !slices.Contains([]string{planned.Run, c.want.Run, ""}, c.record.Run):
		return refuse(code, "let that run finish, or "+newRun, "run %s has taken `%s` since this one was planned", c.record.Run, c.name()), false
	case c.seen.ShapeUnknown:
	case !justCreated && !c.seen.Shape.Holds(c.plannedShape()):
		return refuse(code, newRun, "%s since this run was planned", c.changeFrom(c.plannedShape(), "created, dropped or made anew")), false
	case !target.HadRows && c.seen.Rows > 0:
		return refuse(code, newRun, "`%s` was empty when this run was planned, and now has rows", c.name()), false
	}
	return Decision{}, true
}

// plannedShape is the target as the plan saw it. A plan of format 1 says only whether it existed.
func (c situation) plannedShape() core.TargetShape {
	switch {
	case c.want.Planned != nil:
		return c.want.Planned.Shape
	case c.want.Target.Exists:
		return core.TargetShape{Identity: cmp.Or(c.seen.Shape.Identity, "gone")}
	default:
		return core.TargetShape{}
	}
}

// changeFrom says how the target differs from an earlier shape. replaced is the wording for another table of its name.
func (c situation) changeFrom(earlier core.TargetShape, replaced string) string {
	if c.seen.Shape.Identity != earlier.Identity {
		return fmt.Sprintf("`%s` was %s", c.name(), replaced)
	}
	return fmt.Sprintf("a column of `%s` was dropped, renamed or given another type", c.name())
}

// doublesNoRows holds unless an append could add again what an unfinished run has added.
func (c situation) doublesNoRows() (Decision, bool) {
	switch {
	case c.mode() != core.ModeAppend || !c.hasRows() || !c.sameTable():
	case c.record.Unfinished():
		state, help := "did not finish", c.record.WayOn(c.want.Binary)
		if c.record.Progress == "" {
			state, help = "is not in this state store, and may not have finished", help+fmt.Sprintf("; if it did finish, `%s clean` forgets it", c.want.Binary)
		}
		return refuse(diag.RunUnfinished, help, "run %s has written to `%s` and %s, so an append could add its rows again", c.record.Run, c.name(), state), false
	case c.record.Abandoned != "":
		return refuse(diag.RunUnfinished, "load it with `mode: sync` or `mode: replace`, or empty it",
			"run %s has left rows in `%s` and never finished, so an append could add them again", c.record.Abandoned, c.name()), false
	}
	return Decision{}, true
}

// losesNoStep holds if this run will build every index and constraint that the last run postponed and still owes.
func (c situation) losesNoStep() (Decision, bool) {
	for _, owed := range c.record.OwedOn(c.seen.Shape) {
		if !slices.ContainsFunc(c.want.Target.Owes, func(step core.Step) bool { return step.Kind == owed.Kind && step.Name == owed.Name }) {
			return refuse(diag.RunUnfinished, c.record.WayOn(c.want.Binary),
				"run %s still owes `%s` %s, which this run would not add", c.record.Run, c.name(), DescribeStep(owed)), false
		}
	}
	return Decision{}, true
}

// resume decides on a run that has taken the target before.
func (c situation) resume() Decision {
	switch {
	case c.record.Progress == Undoing:
		return refuse(diag.RunUndone, c.record.WayOn(c.want.Binary), "an undo of this run has begun on `%s`", c.name())
	case c.record.Holder != c.want.Holder && !c.seen.ShapeUnknown:
		return c.shutOut() // first, since a frozen holder's locks would keep us from counting
	case !c.seen.Counted:
		return Decision{Ask: Counts}
	}
	for _, rule := range []func() (Decision, bool){c.asLeft, c.mappedRowsAsLeft} {
		if decision, holds := rule(); !holds {
			return decision
		}
	}
	next := c.record
	next.Run, next.Holder = c.want.Run, c.want.Holder
	if next.Format == 0 {
		next.History = c.history()
		next.Maps = c.withMap(nil)
	}
	if c.want.Writes {
		next.Progress = Loading
	}
	decision := c.keepUnwritten(next)
	decision.Adopt = c.adopts()
	return decision
}

// asLeft holds if the target is the one that the run prepared, and still has what the run committed.
func (c situation) asLeft() (Decision, bool) {
	rows, prepared := c.seen.Rows, c.record.Prepared
	if c.mode() == core.ModeReplace && !c.record.Published {
		rows = c.seen.Staged
	}
	switch code := c.drifted(); {
	case c.seen.ShapeUnknown:
	case prepared == nil && c.want.Committed == 0:
		return c.asPlanned()
	case prepared == nil:
		return refuse(code, newRun, "the database has no record that this run prepared `%s`", c.name()), false
	case !c.seen.Shape.Holds(*prepared):
		return refuse(code, newRun, "%s since this run prepared it", c.changeFrom(*prepared, "dropped or made anew")), false
	case rows < c.want.Committed:
		return refuse(code, newRun, "this run has committed %d rows to `%s`, which now has %d", c.want.Committed, c.name(), rows), false
	}
	return Decision{}, true
}

// keepUnwritten checks, before a run writes more, that the values outside its columns are as it left them. If not, it sets the
// record's sum of them to unknown. Otherwise the sum taken at the end would pass off an application's changes as the run's own.
func (c situation) keepUnwritten(next Record) Decision {
	if !c.want.Writes || next.Unwritten == nil || !SumsUnwritten(c.want.Target) {
		return Decision{Next: next}
	}
	if c.seen.Unwritten == nil {
		return Decision{Ask: Unwritten}
	}
	if *c.seen.Unwritten != *next.Unwritten {
		next.Unwritten = nil
	}
	return Decision{Next: next}
}

// SumsUnwritten reports whether a run must sum what its rows hold outside the flow's columns, so that an undo can tell if that has changed.
func SumsUnwritten(target *core.TargetPlan) bool { return target.FillsUnwritten && !target.HadRows }

// ownsAllRows reports whether a mode asks to change or delete rows whoever wrote them.
func ownsAllRows(mode core.Mode) bool { return mode == core.ModeReplace || mode == core.ModeSync }
