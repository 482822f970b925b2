package targets

import (
	"cmp"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// IDs is a run's use of an id_for map in a target's key.
type IDs struct {
	// Name is the map's name in flows, and Stored its name in the state store.
	Name, Stored string
	// Empty means that the map has given no id yet.
	Empty bool
	// Knows reports whether the state store has a run.
	Knows func(run string) bool
	// Whole means that the run has every flow of the config, so all references to the map's ids are written again.
	Whole bool
	// Restarted means that the target's sequence was found below ids that ferry had reserved from it, as after TRUNCATE ... RESTART
	// IDENTITY. An application may then have used those ids.
	Restarted bool
	// Guarded means that the run lists each row that it upserts, and that the sink replaces only rows in that list.
	Guarded bool
}

// withMap returns maps with an up-to-date entry for the run's id_for map, if it has one.
func (c situation) withMap(maps []Map) []Map {
	ids := c.want.IDs
	if ids == nil {
		return maps
	}
	used := Map{Name: ids.Stored, Run: c.want.Run, Left: c.seen.Mapped}
	if i := c.mapIn(maps); i >= 0 {
		used.Left = cmp.Or(used.Left, maps[i].Left)
		maps = slices.Delete(slices.Clone(maps), i, i+1)
	}
	if !c.hasRows() || ids.Empty {
		used.Left = &Fingerprint{}
	}
	return append(slices.Clip(maps), used)
}

// mapIn finds the run's map, or gives -1.
func (c situation) mapIn(maps []Map) int {
	return slices.IndexFunc(maps, func(m Map) bool {
		return m.Name == c.want.IDs.Stored && (m.Run == c.want.Run || c.want.IDs.Knows(m.Run))
	})
}

// CheckReferred refuses a run that gives out a map's ids, if a target that it does not write was loaded with another copy of that map.
func CheckReferred(record Record, seen Seen, want Want) *Refusal {
	decision, _ := situation{record, seen, want}.mapIsHere()
	return decision.Refusal
}

// mapIsHere holds unless the target's rows got their ids from a map that this state store lacks. The same records would get other ids.
func (c situation) mapIsHere() (Decision, bool) {
	ids := c.want.IDs
	if ids == nil || !c.hasRows() || c.mode() == core.ModeReplace && ids.Whole {
		return Decision{}, true
	}
	const help = "use the work directory or state store of that run; or give every record a new id, by running all flows with `mode: replace`"
	for _, m := range c.record.Maps {
		if !ids.Knows(m.Run) {
			return refuse(diag.IDMapMissing, help, "run %s gave the rows of `%s` their ids from the map `%s`, and this state store has neither that run nor its map",
				m.Run, c.name(), m.Name), false
		}
	}
	if c.record.Format == 0 && c.record.Run != "" && !ids.Knows(c.record.Run) && !c.want.ReuseIDs {
		return refuse(diag.IDMapMissing, help+"; if that run used no `id_for`, pass --reuse-ids",
			"run %s loaded `%s`, perhaps with ids from `id_for`, and this state store doesn't have that run", c.record.Run, c.name()), false
	}
	return Decision{}, true
}

// guardsIDs reports whether the rows with the map's ids must be shown to be ferry's. If one were an application's, the run could
// overwrite it, or point a reference at it.
func (c situation) guardsIDs() bool {
	return c.want.IDs != nil && !c.want.IDs.Empty && c.hasRows() && !ownsAllRows(c.mode())
}

// left is the record's sum of the rows with the run's map's ids, or nil if that is unknown.
func (c situation) left() *Fingerprint {
	if i := c.mapIn(c.record.Maps); i >= 0 {
		return c.record.Maps[i].Left
	}
	return nil
}

// asFerryLeftThem reports whether the rows with the map's ids are just those that the record knows, or there are none.
func (c situation) asFerryLeftThem() bool {
	left := c.left()
	return c.seen.Mapped.Rows == 0 || left != nil && *left == *c.seen.Mapped
}

// mappedRowsAreOurs holds if no row that has one of the map's ids is someone else's, or was changed by someone else.
func (c situation) mappedRowsAreOurs() (Decision, bool) {
	switch {
	case !c.guardsIDs():
		return Decision{}, true
	case c.seen.Mapped == nil:
		return Decision{Ask: Mapped}, false
	case c.want.ReuseIDs || c.asFerryLeftThem():
		return Decision{}, true
	}
	help := "if those rows are ferry's and may be overwritten, pass --reuse-ids; `mode: sync` or `mode: replace` overwrites all rows"
	state := "no run of this config is known to have left them there"
	if i := c.mapIn(c.record.Maps); i >= 0 && c.record.Maps[i].Left != nil {
		state = "they are not as run " + c.record.Maps[i].Run + " left them"
	}
	if c.record.Unfinished() {
		state, help = "run "+c.record.Run+" did not finish", c.record.WayOn(c.want.Binary)+"; "+help
	}
	return refuse(diag.IDsTaken, help, "%d rows of `%s` have ids from the map `%s`, and %s", c.seen.Mapped.Rows, c.name(), c.want.IDs.Name, state), false
}

// mappedRowsAsLeft is mappedRowsAreOurs for a run that goes on.
func (c situation) mappedRowsAsLeft() (Decision, bool) {
	if !c.guardsIDs() || !c.want.Writes || c.left() == nil {
		return Decision{}, true
	}
	if c.seen.Mapped == nil {
		return Decision{Ask: Mapped}, false
	}
	if c.asFerryLeftThem() || c.overwritesNoOthers() {
		return Decision{}, true
	}
	return refuse(diag.EndpointChanged, "if those rows may be overwritten, start a new run with --reuse-ids, or with `mode: sync`",
		"the rows of `%s` that have ids from the map `%s` are not as this run left them", c.name(), c.want.IDs.Name), false
}

// overwritesNoOthers reports whether a run can go on among mapped rows that are no longer those of the record.
func (c situation) overwritesNoOthers() bool {
	if c.want.IDs.Guarded {
		return c.want.ReuseIDs || c.seen.Unlisted == 0
	}
	// With no list of what it has written, an upsert can't tell its own changes to earlier rows from someone else's.
	overwrites := c.mode() == core.ModeUpsert && c.left().Rows > 0 && !c.want.ReuseIDs
	underWay := c.record.Progress == Loading && c.want.Begun && (c.want.Committed > 0 || !c.want.Atomic)
	return underWay && !overwrites && c.addsUp(c.seen.Mapped.Rows) && !c.want.IDs.Restarted
}

// adopts reports whether to add the mapped rows, which have passed the rules, to the run's list of ferry's rows. A run with no
// guard lists only the rows that were there before it wrote any.
func (c situation) adopts() bool {
	return c.want.IDs != nil && c.seen.Mapped != nil && c.seen.Unlisted > 0 && (c.want.IDs.Guarded || c.want.Committed == 0 && (c.want.Atomic || !c.want.Begun))
}

// addsUp reports whether a count of mapped rows is possible if nobody else has written. With 10 rows before the run and 4
// committed, it is from 10 (all 4 replaced a row) to 14 (none did).
func (c situation) addsUp(rows int64) bool {
	left := c.left()
	return left != nil && rows >= max(left.Rows, c.want.Committed) && (!c.want.Atomic || rows <= left.Rows+c.want.Committed)
}
