package targets

import (
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Contents is what reading a target back has shown, in the columns that the run wrote.
type Contents struct {
	Rows int64
	// AllOurs means that every row is one that the run wrote. If not, Change says what differs.
	AllOurs bool
	Change  string
}

const forceHelp = "`undo --force` takes it back all the same, and first shows how many rows that loses"

// undo decides how to take the run out of the target.
func (c situation) undo() Decision {
	ours := c.record.Run == c.want.Run || c.predatesRecords()
	switch {
	case !ours && !c.want.Begun:
		return Decision{}
	case !ours:
		return c.undoTakenOver()
	case c.record.Holder != c.want.Holder && !c.seen.ShapeUnknown:
		return c.shutOut() // first, since a frozen holder's locks would keep us from reading
	case !c.seen.Counted:
		return Decision{Ask: Counts}
	case c.seen.ShapeUnknown:
	case c.record.Prepared == nil:
		return c.undoing("")
	case c.seen.Shape.Identity == "" && !c.want.Target.Exists:
		return c.undoing(core.UndoDrop) // its types and staged rows may be left
	case !c.sameTable() && (c.want.Force || c.seen.Shape.Identity == ""):
		return c.undoing("") // the run's rows went with the table
	case !c.sameTable():
		return refuse(diag.UndoRefused, "`undo --force` leaves it alone, and takes back the rest", "`%s` was dropped or made anew since this run prepared it", c.name())
	}
	switch target := c.want.Target; {
	case target.Exists && c.wroteNothing():
		return c.undoing(core.UndoKeep)
	case target.HadRows:
		return c.leaveRows(c.undoing(core.UndoKeep))
	default:
		return c.removeRows("")
	}
}

// wroteNothing reports whether none of the run's rows can be in the target itself.
func (c situation) wroteNothing() bool {
	if c.mode() == core.ModeReplace && !c.seen.ShapeUnknown {
		return !c.record.Published
	}
	return !c.want.Begun || c.want.Atomic && c.want.Committed == 0 && !ownsAllRows(c.mode())
}

// undoTakenOver decides on a target whose record is no longer the run's.
func (c situation) undoTakenOver() Decision {
	switch {
	case !c.seen.Counted:
		return Decision{Ask: Counts}
	case c.record.Undone == c.want.Run, c.record.Run == "" && !c.seen.ShapeUnknown && c.seen.Rows == 0:
		return Decision{}
	case c.want.Target.HadRows:
		return c.leaveRows(Decision{})
	case c.record.Run == "":
		return refuse(diag.UndoRefused, "clear the table yourself, if nothing in it is needed", "the database has no record that this run prepared `%s`", c.name())
	case c.record.Unfinished() || len(c.record.Owed) > 0:
		return refuse(diag.UndoRefused, c.record.WayOn(c.want.Binary), "run %s has written to `%s` since, and has not finished", c.record.Run, c.name())
	case !c.sameTable() && (c.want.Force || c.seen.Shape.Identity == ""):
		return Decision{} // the run's rows went with the table
	default:
		return c.removeRows("has been written to since, by run " + c.record.Run)
	}
}

// leaveRows handles a target in which the run's rows can't be told from older ones. It refuses, or under --force leaves the target
// as it is.
func (c situation) leaveRows(forced Decision) Decision {
	if !c.want.Force {
		return refuse(diag.UndoRefused, "restore it from a backup; `undo --force` leaves it as it is, and takes back the rest",
			"`%s` had rows before the run, so the run's own can't be told from those, and would stay", c.name())
	}
	forced.Remains = true
	return forced
}

// removeRows drops or empties the target, if that loses only the run's rows or --force is given. change describes a change by
// someone else that is known already, if any.
func (c situation) removeRows(change string) Decision {
	contents := c.seen.Contents
	if contents == nil {
		return Decision{Ask: ReadBack}
	}
	switch left := c.record.Unwritten; {
	case change != "":
	case !c.want.Target.Exists && !c.seen.ShapeUnknown && len(c.seen.Shape.Columns) > len(c.record.Prepared.Columns):
		change = "has gained a column since the run"
	case contents.Rows == 0:
	case !contents.AllOurs:
		change = contents.Change
	case c.seen.Unwritten == nil:
		return Decision{Ask: Unwritten}
	case left != nil && *left != *c.seen.Unwritten || left == nil && c.seen.Unwritten.Rows > 0:
		change = c.unwrittenChange()
	}
	if change != "" && !c.want.Force {
		return refuse(diag.UndoRefused, forceHelp, "`%s` %s", c.name(), change)
	}
	decision := c.undoing(core.UndoEmpty)
	if decision.Next.Creator == c.want.Run {
		decision.Undo = core.UndoDrop
	}
	if change != "" {
		decision.Loses = fmt.Sprintf("`%s` %s; all of its %d rows will be lost", c.name(), change, contents.Rows)
	}
	return decision
}

// unwrittenChange explains values outside the flow's columns that are not those which the run summed.
func (c situation) unwrittenChange() string {
	if c.want.Target.FillsUnwritten && (c.record.Unwritten == nil || c.record.Progress == Loading) {
		return "has values that the server gave to columns which the run did not write, and the run stopped before it could sum them, so they may have changed"
	}
	return "has changed since the run: it holds values that the run did not write"
}

func (c situation) undoing(action core.UndoAction) Decision {
	next := c.record
	if next.Format == 0 {
		next.History = c.history()
	}
	if next.Unfinished() && action == core.UndoKeep && !c.wroteNothing() {
		next.Abandoned = c.want.Run
	}
	next.Run, next.Holder, next.Flags, next.Progress = c.want.Run, c.want.Holder, c.want.Flags, Undoing
	return Decision{Next: next, Undo: action}
}

// Undone returns the record that an undo leaves, once the sink has carried the decision out.
func Undone(record Record, decision Decision, now core.TargetShape) Record {
	next := Record{TargetRecord: core.TargetRecord{Target: record.Target, Turn: record.Turn, Sink: record.Sink}}
	next.History = History{Format: Format, Found: now}
	if record.describes(now) {
		next.Creator = record.Creator
	}
	if !decision.Remains {
		next.Undone = record.Run
	}
	switch decision.Undo {
	case "":
		next.Owed = record.OwedOn(now) // those that the run had inherited
		fallthrough
	case core.UndoKeep:
		next.Maps, next.Abandoned = record.Maps, record.Abandoned
	}
	return next
}
