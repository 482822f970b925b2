package scaffold

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// referredByField returns the feed of the table that a column refers to, if v holds one of its rows' unique fields. key is the
// value of those rows that the column needs, or nil if that is not one value.
func (f *fitter) referredByField(v *value, c *existingColumn) (referred *feed, key *value) {
	r := v.nonKeyReference(f.seen)
	if r == nil || c.refersTo == nil {
		return nil, nil
	}
	referred = find(c.refersTo.feeds, func(fd *feed) bool {
		return fd.label == nil && slices.ContainsFunc(fd.rows.values, func(v *value) bool { return v.Field == r.Target })
	})
	if referred == nil {
		return nil, nil
	}
	switch column := c.refersTo.column(c.refersToColumn); {
	case column == c.refersTo.id():
		return referred, referred.rows.id
	case len(referred.pairs[column]) == 1:
		return referred, referred.pairs[column][0]
	}
	return referred, nil
}

// keyLookup finds, with a join, the key for a column of an existing table whose value holds another field.
type keyLookup struct {
	from      *feed
	column    *existingColumn
	reference *profile.Reference
	// value holds the field of the joined record, and key is what the column needs of it.
	value, field, key *value
}

// keyLookup returns nil if the value needs no join, or if none can give the key.
func (f *fitter) keyLookup(fd *feed, c *existingColumn, v *value) *keyLookup {
	referred, key := f.referredByField(v, c)
	if key == nil || referred.parent != nil || key.typeName() == "" || len(key.references(f.seen)) > 0 {
		return nil
	}
	for above := fd.parent; above != nil && fd.rows.unnest == ""; above = above.parent {
		if above.rows.unnest != "" { // `per` must name the table that unnests
			return nil
		}
	}
	r := v.nonKeyReference(f.seen)
	field := joinable(referred.rows, r)
	if field == nil || field == key {
		return nil
	}
	return &keyLookup{fd, c, r, v, field, key}
}

// unreachableKey returns a TODO if a value of the column holds another field than the column needs, and no join can mend that.
// Such a column is left out, since its values could only be rejected or lead to the wrong rows.
func (f *fitter) unreachableKey(fd *feed, c *existingColumn) string {
	for _, v := range fd.pairs[c] {
		r := v.nonKeyReference(f.seen)
		if referred, key := f.referredByField(v, c); referred != nil && (key == nil || key.Field != r.Target) && f.keyLookup(fd, c, v) == nil {
			return todo("`%s` holds the `%s` of `%s`, but `%s` needs the `%s` of `%s`, so it is not filled. Make both from that field, or look the key up with a join.",
				v.Path, r.ToField, r.To, c.Name, c.refersToColumn, c.refersTo.name)
		}
	}
	return ""
}

// isForID reports whether the column refers to its table's id.
func (k *keyLookup) isForID() bool {
	return k.column.refersTo.column(k.column.refersToColumn) == k.column.refersTo.id()
}

// givesOrphans reports whether a value that matches no record becomes an orphan, to which `on_orphan` applies. Otherwise the
// column can't hold it, which rejects its record.
func (k *keyLookup) givesOrphans() bool {
	return k.column.isOf(core.KindText) || k.isForID() && k.column.refersTo.isNumbered(k.key)
}

// write adds the join to the table, and returns the column's expression. A value that matches no record must not turn into a
// null unnoticed, so it gives a text that names it and is no key.
func (k *keyLookup) write(t *table) (expr string, notes []string) {
	j := joinOn(k.reference.To, k.field, k.value, k.from.source.aliases)
	t.joins = append(t.joins, j)
	expr = fmt.Sprintf("coalesce(%s, %s || %s)", k.key.asText(j.read(k.key)), literal("no "+k.field.Name+" "), k.value.asText(k.value.expr))
	if k.isForID() {
		expr = k.column.refersTo.toID(textValue(expr))
	}
	notes = []string{fmt.Sprintf("%s, so the join `%s` looks that up.", holdsField(k.value, k.reference), j.alias)}
	if dangling := k.reference.Dangling; dangling.Count > 0 && !k.givesOrphans() {
		l := link{path: k.value.Path, values: k.reference.Values, dangling: dangling}
		notes = append(notes, todo("%s, and reject their records. Without the `coalesce`, they would be null.", l.danglers()))
	}
	return expr, notes
}
