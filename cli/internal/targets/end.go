package targets

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Ending is how a process left a target.
type Ending struct {
	// Finished means that the run has given its verdict. StepsDone means that the sink has built all that it owed on this target.
	Finished, StepsDone bool
	// Verified means that the target was read back, and Mismatched that its rows were wrong.
	Verified, Mismatched bool
	// Unwritten and Mapped were summed after the load. Each is nil if it wasn't.
	Unwritten, Mapped *Fingerprint
	// Unlisted counts the mapped rows that are not in the run's list of ferry's rows, if Listed says that it keeps one.
	Unlisted int64
	Listed   bool
	// HasOthersValues means that someone else has put values outside the flow's columns, in rows that the run wrote.
	HasOthersValues bool
}

// End returns the record that a process leaves behind. want has the rows that the run has committed by now.
func End(record Record, want Want, ending Ending) Record {
	c := situation{record: record, want: want}
	if ending.Unwritten != nil && record.Unwritten != nil {
		record.Unwritten = ending.Unwritten
	}
	if ending.StepsDone {
		record.Owed = nil
	}
	if c.vouchesFor(ending) {
		if i := c.mapIn(record.Maps); i >= 0 {
			record.Maps = slices.Clone(record.Maps)
			record.Maps[i].Left = ending.Mapped
		}
	}
	if ending.Finished {
		record.Progress, record.Abandoned = Finished, ""
		record.Maps = slices.DeleteFunc(slices.Clone(record.Maps), func(m Map) bool { return m.Run != record.Run && ownsAllRows(record.Mode) })
	}
	return record
}

// vouchesFor reports whether the rows that ending.Mapped sums are all known to be ferry's. Only then may the next run overwrite
// them without --reuse-ids.
func (c situation) vouchesFor(ending Ending) bool {
	switch {
	case ending.Mapped == nil:
		return false
	case ending.Listed && ending.Unlisted == 0:
		return true
	case !ending.Finished, ending.Mismatched, ending.HasOthersValues, c.want.IDs.Restarted:
		return false
	case ownsAllRows(c.mode()):
		return true
	case c.want.IDs.Guarded: // the run has listed every row that it wrote, so the unlisted ones are someone else's
		return false
	case ending.Listed && c.mode() != core.ModeUpsert: // the unlisted rows must be the run's own, which verification has read
		return ending.Unlisted == c.want.Committed
	default:
		return ending.Verified || c.addsUp(ending.Mapped.Rows)
	}
}

// Forget decides whether `clean` may remove a record, and says what is lost with it.
func Forget(record Record, seen Seen, binary string) (_ *Refusal, losses []string) {
	if owed := record.OwedOn(seen.Shape); len(owed) > 0 {
		help := "run its flow again, which adds it"
		if record.Run != "" {
			help = record.WayOn(binary)
		}
		return refuse(diag.CleanRefused, help, "run %s still owes `%s` %s", cmp.Or(record.Run, record.Undone), record.Target, DescribeStep(owed[0])).Refusal, nil
	}
	if record.Format > 0 && record.Unfinished() {
		losses = append(losses, fmt.Sprintf("forget that run %s has not finished `%s`, so that it can't be resumed", record.Run, record.Target))
	}
	for _, m := range record.Maps {
		losses = append(losses, fmt.Sprintf("forget that `%s` has ids from the map `%s`", record.Target, m.Name))
	}
	return nil, losses
}
