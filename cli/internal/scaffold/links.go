package scaffold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
)

// link is a column's reference to another target.
type link struct {
	to string
	// path names the source's field. values counts its references, and is 0 if the profile found none.
	path     string
	values   int64
	dangling profile.Figure
	nullable bool
	// child means that the column is in a child target, so rejecting an orphan would lose more than its own row.
	child bool
}

// measure adds references that the profile found. Those to an entity that doesn't fill the target all dangle.
func (l *link) measure(references []profile.Reference, fills func(entity string) bool) {
	for _, r := range references {
		if !fills(r.To) {
			r.Dangling.Count = r.Values
		}
		l.values, l.dangling.Count = l.values+r.Values, l.dangling.Count+r.Dangling.Count
		l.dangling.Estimated = l.dangling.Estimated || r.Dangling.Estimated
	}
}

// addReferences writes `references` for each link. A circle of references needs `set_null` on one of its links. That
// loses values, so the user must choose it, and a link that would close a circle usually gets only a comment.
func addReferences(flows []flow) {
	type linked struct {
		from string
		*column
	}
	var all []linked
	needs := map[string][]string{}
	for _, f := range flows {
		for _, t := range f.tables {
			needs[t.name] = append(needs[t.name], t.parent)
			for i, c := range t.columns {
				if c.link != nil {
					all = append(all, linked{t.name, &t.columns[i]})
				}
			}
		}
	}
	rank := map[bool]int{true: 1} // those that take no null come first, since they can't be a part of a circle
	slices.SortStableFunc(all, func(a, b linked) int { return cmp.Compare(rank[a.link.nullable], rank[b.link.nullable]) })
	for _, c := range all {
		switch {
		case leadsTo(needs, c.link.to, c.from, map[string]bool{}):
			c.closeCircle(c.from)
		default:
			needs[c.from] = append(needs[c.from], c.link.to)
			c.refer()
		}
	}
}

func leadsTo(needs map[string][]string, from, to string, seen map[string]bool) bool {
	if from == to || seen[from] {
		return from == to
	}
	seen[from] = true
	return slices.ContainsFunc(needs[from], func(next string) bool { return leadsTo(needs, next, to, seen) })
}

func (l *link) danglers() string {
	return fmt.Sprintf("%s references in `%s` lead to no record", share(l.dangling, l.values), l.path)
}

func (c *column) refer() {
	l := c.link
	if c.references = l.to; l.dangling.Count == 0 {
		return
	}
	choices := "`skip_row` would leave their rows out"
	if l.nullable {
		choices = "`set_null` would write a null, and `skip_row` leave their rows out"
	}
	whole := ""
	if l.child {
		whole = "whole "
	}
	c.onOrphan, c.notes = string(config.RejectRecord), append(c.notes, todo("%s, and reject their %srecords. %s.", l.danglers(), whole, choices))
}

func (c *column) closeCircle(from string) {
	l := c.link
	setNull := fmt.Sprintf("`references: %s, on_orphan: set_null`", l.to)
	switch {
	case l.dangling.Count > 0 && l.nullable:
		c.notes = append(c.notes, todo("%s, so a foreign key would not hold. In a circle they can't be rejected. %s would write a null for them.", l.danglers(), setNull))
	case l.dangling.Count > 0:
		c.notes = append(c.notes, todo("%s, so a foreign key would not hold. In a circle they can't be rejected. Mend them in the source.", l.danglers()))
	case l.to == from && l.nullable && l.values > 0:
		c.references, c.onOrphan = l.to, string(config.SetNull)
		c.notes = append(c.notes, "None of these references dangles. `set_null` is the only policy for a reference to the same table.")
	default:
		c.notes = append(c.notes, fmt.Sprintf("This refers to `%s`, and closes a circle, so it has no `references`.", l.to))
	}
}
