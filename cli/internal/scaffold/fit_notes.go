package scaffold

import (
	"fmt"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
)

// rowNotes returns comments on the rows that the feed's `unnest:` or the table's unique keys would reject or change.
func (fd *feed) rowNotes() (notes []string) {
	r, t := fd.rows, fd.table
	if fd.label != nil {
		notes = append(notes, fmt.Sprintf("One row for each different value of `%s`.", r.id.Path))
		if len(fd.source.entity.Key) == 0 {
			notes = append(notes, todo("the plan is refused until `%s` has a key, which `dedupe` needs.", fd.source.listing.Name))
		}
		if clashes := r.id.caseClashes(); clashes != "" {
			notes = append(notes, todo("%s. %s. To merge them, write `lower(%s)` here and in what refers to them.", clashes, fd.label.fateOfCases(), r.id.expr))
		}
		return notes
	}
	switch {
	case r.name != nil && !r.from.only(profile.Object):
		notes = append(notes, todo("%s values of `%s` are not objects, and reject their records. `as_object(%s, 'NAME')` would give each a name.",
			r.from.share(r.from.otherThan(profile.Object)), r.from.Path, r.from.expr))
	case r.unnest == "" && r.from != nil && !r.from.only(profile.Object):
		notes = append(notes, todo("%s values of `%s` are not objects. They give a row with no fields, and are not moved.", r.from.share(r.from.otherThan(profile.Object)), r.from.Path))
	case r.item != nil && r.item.single != nil:
		note := fmt.Sprintf("%s values of `%s` are not arrays, and give one row each.", r.from.share(r.from.otherThan(profile.Array)), r.from.Path)
		if r.from.Count(profile.String) > r.from.shaped(profile.ShapeObjectID, profile.ShapeUUID) {
			note = todo("%s If they are lists in a text, split them with `string_to_array`.", note)
		}
		notes = append(notes, note)
	}
	if r.recurse != "" && fd.toOuter() == nil {
		notes = append(notes, todo("`%s` is a tree, and no column says which row is under which. `$outer.KEY` would.", r.from.Path))
	}
	var clashing []string
	for _, c := range t.columns {
		if c.inUnique && !c.unique {
			if clashing = append(clashing, c.Name); len(fd.pairs[c]) == 0 && c != fd.toParent || len(fd.pairs[c]) > 0 && (fd.pairs[c][0] == r.name || fd.pairs[c][0].Uniqueness != "") {
				return notes // that column tells the rows apart
			}
		}
	}
	switch {
	case len(clashing) == 0:
	case t.id() == nil:
		notes = append(notes, todo("two rows with the same %s reject a record. To make one row of them, add `dedupe: true`, or `dedupe: {order_by: [...]}` if they differ.", listed(clashing)))
	default:
		notes = append(notes, todo("two rows with the same %s reject a record. To make one row of them, make `%s` from those and add `dedupe`.", listed(clashing), t.id().Name))
	}
	return notes
}

// hint suggests the fields that an unpaired column might be meant for. It returns a sentence with a space before it, or "".
func (fd *feed) hint(c *existingColumn) string {
	near := fd.rivals[c]
	if len(near) == 0 {
		near = suggestions(c, fd.rows.values)
	}
	if len(near) == 0 {
		return ""
	}
	return " Should it read `" + strings.Join(exprsOf(near), "` or `") + "`?"
}

// explainGaps comments on the columns and the fields that were not paired.
func (fd *feed) explainGaps(t *table) {
	for i, c := range fd.table.columns {
		column := &t.columns[i]
		if column.expr != "" && column.expr != null || len(fd.pairs[c]) > 0 {
			continue
		}
		hint := fd.hint(c)
		switch {
		case c.required() || c.NotNull && column.expr == null && !c.constant:
			column.notes = append(column.notes, todo("no field was found for `%s` (%s), which needs a value.%s", c.Name, c.Type, hint))
		case c.hasDefault && (column.expr == "" || c.constant):
			column.notes = append(column.notes, fmt.Sprintf("No field was found for `%s`, so it takes its default.%s", c.Name, hint))
		default:
			column.notes = append(column.notes, fmt.Sprintf("No field was found for `%s`, so it is null.%s", c.Name, hint))
		}
	}
	if fd.rows.from != nil || fd.parent == nil && fd.label == nil {
		t.closingNotes = unreadNote(fd.rows)
	}
	if fd.parent == nil && fd.label == nil && fd.source.hasUnlisted {
		t.closingNotes = append(t.closingNotes, todo("the records may have fields that were not listed, and those are not moved. `$rest` reads them."))
	}
}
