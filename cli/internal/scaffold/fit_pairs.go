package scaffold

import (
	"cmp"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// likeness is how strongly a column's name or foreign key suggests that it is meant for a value. Greater is stronger.
type likeness int

const (
	unlike          likeness = iota
	sameRowsByField          // the column refers to some rows, and the value holds one of their unique fields
	sameReferent             // both refer to the same rows
	sameLastName             // city and address.city
	sameWords                // firstName and name.first
	sameBareName             // author_id and author
	sameName                 // created_at and createdAt
	sameSpelling
)

// open lists the columns to pair with fields. That is all but the id and the keys to the parent and to the row above in a tree.
func (fd *feed) open() []*existingColumn {
	return slices.DeleteFunc(slices.Clone(fd.table.columns), func(c *existingColumn) bool {
		return c == fd.table.id() || c == fd.toParent || c == fd.toOuter()
	})
}

// toOuter returns the column that refers to the row one level up in a tree, or nil. Its name must say so, as
// `parent_id` and `reply_to` do, since a table may refer to itself for other reasons, as with `duplicate_of`.
func (fd *feed) toOuter() *existingColumn {
	if fd.rows.recurse == "" || len(fd.table.key) != 1 {
		return nil
	}
	return find(fd.table.columns, func(c *existingColumn) bool {
		if c.refersTo == nil {
			return c.phrase.isOneOf("parent_id")
		}
		named := c.phrase.holds(phraseOf("parent")) || c.phrase.holds(phraseOf("reply")) || fd.table.phrase.endsIn(c.phrase.bare())
		return named && c.refersTo == fd.table && c.refersToColumn == fd.table.key[0]
	})
}

// contents returns the column for a GridFS file's bytes, or nil.
func (fd *feed) contents() *existingColumn {
	if fd.source.chunks == nil || fd.parent != nil {
		return nil
	}
	return find(fd.table.columns, func(c *existingColumn) bool { return c.isOf(core.KindBytes) && fd.pairs[c] == nil })
}

func (c *existingColumn) isCreation() bool {
	return c.isTime() && c.phrase.bare().isOneOf("created", "creation", "inserted")
}

func (c *existingColumn) isUpdate() bool {
	return c.isTime() && c.phrase.bare().isOneOf("updated", "modified", "last_modified")
}

func (c *existingColumn) isPosition() bool {
	return c.isInteger() && c.refersTo == nil && c.phrase.isOneOf("position", "pos", "index", "idx", "order", "sort_order", "ordinal", "seq", "line", "line_no", "line_number")
}

// unpaired lists the open columns that have no value yet. It leaves out those that can often be derived, such as `created_at`
// and `position`.
func (fd *feed) unpaired() []*existingColumn {
	return slices.DeleteFunc(fd.open(), func(c *existingColumn) bool {
		return fd.pairs[c] != nil || c.isCreation() || c.isUpdate() || c.isPosition() || c == fd.contents()
	})
}

func (fd *feed) coverage() float64 {
	return float64(len(fd.pairs)) / float64(max(len(fd.pairs)+len(fd.unpaired()), 1))
}

func (fd *feed) isComplete() bool {
	return !slices.ContainsFunc(fd.unpaired(), (*existingColumn).required)
}

// distinctivePairs counts the columns that are paired by name, other than the creation and update times that most tables have.
func (fd *feed) distinctivePairs() (n int) {
	for c, values := range fd.pairs {
		if len(values[0].path) > 0 && !c.isCreation() && !c.isUpdate() {
			n++
		}
	}
	return n
}

// pairColumns pairs the feed's columns with values, the strongest likeness first. Each value goes to at most one column.
func (f *fitter) pairColumns(fd *feed) {
	fd.pairs, fd.rivals = map[*existingColumn][]*value{}, map[*existingColumn][]*value{}
	open, taken := fd.open(), map[*value]bool{fd.rows.id: fd.table.id() != nil}
	alike := map[*existingColumn]map[likeness][]*value{}
	for _, c := range open {
		alike[c] = map[likeness][]*value{}
		for _, v := range fd.rows.values {
			if level := f.likeness(fd, c, v); level != unlike {
				alike[c][level] = append(alike[c][level], v)
			}
		}
	}
	free := func(c *existingColumn, level likeness) []*value {
		return slices.DeleteFunc(slices.Clone(alike[c][level]), func(v *value) bool { return taken[v] })
	}
	for level := sameSpelling; level > unlike; level-- {
		for _, c := range open {
			values := free(c, level)
			if fd.pairs[c] != nil || fd.rivals[c] != nil || len(values) == 0 {
				continue
			}
			contested := level <= sameReferent && slices.ContainsFunc(open, func(other *existingColumn) bool {
				return other != c && fd.pairs[other] == nil && slices.Contains(alike[other][level], values[0])
			})
			if contested || len(values) > 1 && (level < sameBareName || !fd.areRenamed(c, values)) {
				fd.rivals[c] = values
				continue
			}
			fd.pairs[c] = values
			for _, v := range values {
				taken[v] = true
			}
		}
	}
	for _, c := range open {
		for _, v := range slices.Concat(free(c, sameName), free(c, sameBareName), free(c, sameWords)) {
			if both := append(slices.Clone(fd.pairs[c]), v); len(both) > 1 && !taken[v] && fd.areRenamed(c, both) {
				fd.pairs[c], taken[v] = both, true
			}
		}
	}
	fd.pairUnnamed(taken)
}

// areRenamed reports whether some values may be one field under several names. They must have the same types, and together
// occur in no more rows than there are.
func (fd *feed) areRenamed(c *existingColumn, values []*value) bool {
	var held int64
	for _, v := range values {
		held += fd.rows.count - v.lacking
		if !c.isTime() && c.refersTo == nil && !slices.EqualFunc(v.types(), values[0].types(), func(a, b profile.TypeCount) bool { return a.Type == b.Type }) {
			return false
		}
	}
	return held <= fd.rows.count && !c.isOf(core.KindArray)
}

// pairUnnamed finds columns for an entry's name and for an element, which have no names of their own to go by.
func (fd *feed) pairUnnamed(taken map[*value]bool) {
	for _, v := range []*value{fd.rows.name, fd.rows.item} {
		if v == nil || taken[v] || !v.isScalar() {
			continue
		}
		left := slices.DeleteFunc(fd.unpaired(), func(c *existingColumn) bool { return !c.takes(v) })
		for _, preferred := range []func(*existingColumn) bool{
			func(c *existingColumn) bool { return c.inUnique == (v == fd.rows.name || fd.rows.name == nil) },
			(*existingColumn).required,
		} {
			if find(left, preferred) != nil {
				left = slices.DeleteFunc(left, func(c *existingColumn) bool { return !preferred(c) })
			}
		}
		if len(left) == 1 {
			fd.pairs[left[0]] = []*value{v}
		}
	}
	if name := fd.rows.name; name != nil && !slices.ContainsFunc(fd.table.columns, func(c *existingColumn) bool { return slices.Contains(fd.pairs[c], name) }) {
		clear(fd.pairs) // entries mean nothing without their names
	}
}

// takes reports whether the column can hold the sort of thing that the value is.
func (c *existingColumn) takes(v *value) bool {
	switch {
	case c.isOf(core.KindJSON):
		return true
	case c.isOf(core.KindArray):
		return v.has(profile.Array) || !v.has(profile.Object)
	case c.isOf(core.KindBool):
		return v.isScalar() && !v.has(profile.Timestamp, profile.Date)
	case c.isTime():
		return v.isScalar() && !v.has(profile.Bool)
	default:
		return v.isScalar()
	}
}

func (f *fitter) likeness(fd *feed, c *existingColumn, v *value) likeness {
	if !c.takes(v) || v == fd.rows.id && fd.table.id() != nil {
		return unlike
	}
	column, name := c.phrase, v.phrase
	bare := column.after(fd.table.phrase).bare()
	switch {
	case v == fd.rows.name && column.isOneOf("key", "locale", "lang", "language", "language_code"):
		return sameName
	case v == fd.rows.item:
		if name = phraseOf(fd.rows.from.Name); column.isOneOf("value") {
			return sameBareName
		}
	case fd.source.chunks != nil && v.Name == "uploadDate" && (c.isCreation() || c.isTime() && bare.isOneOf("uploaded")),
		fd.source.chunks != nil && v.Name == "length" && bare.isOneOf("size", "byte_size"):
		return sameWords
	}
	switch {
	case slices.Equal(v.path, []string{c.Name}):
		return sameSpelling
	case column.is(name):
		return sameName
	case column.bare().is(name.bare()), bare.is(name.after(fd.source.phrase).bare()):
		return sameBareName
	case len(name) > 1 && slices.Equal(slices.Sorted(slices.Values(column)), slices.Sorted(slices.Values(name))),
		c.refersTo != nil && len(name) > 0 && c.refersTo.phrase.endsIn(name.bare()):
		return sameWords
	case len(v.path) > 1 && (bare.is(phraseOf(v.Name).bare()) || column.is(phraseOf(v.path[0], v.Name))):
		return sameLastName
	case f.refersThrough(v, c):
		return sameReferent
	}
	if referred, _ := f.referredByField(v, c); referred != nil {
		return sameRowsByField
	}
	return unlike
}

// refersThrough reports whether a value refers to an entity that fills the table that a column refers to.
func (f *fitter) refersThrough(v *value, c *existingColumn) bool {
	return c.refersTo != nil && slices.ContainsFunc(c.refersTo.feeds, func(fd *feed) bool { return fd.parent == nil && f.refers(v, fd.source) })
}

// suggestions lists the unread values whose names share a word with a column's, the nearest first.
func suggestions(c *existingColumn, values []*value) []*value {
	shared := func(v *value) (n int) {
		for _, word := range v.phrase.bare() {
			if slices.Contains(c.phrase.bare(), word) {
				n++
			}
		}
		return n
	}
	near := slices.DeleteFunc(slices.Clone(values), func(v *value) bool {
		mayBeTime := v.has(profile.Timestamp, profile.Date, profile.Int, profile.Double) || v.shaped(profile.ShapeDate) > 0
		return v.isRead() || shared(v) == 0 || c.isTime() && !mayBeTime
	})
	slices.SortStableFunc(near, func(a, b *value) int { return cmp.Compare(shared(b), shared(a)) })
	return near[:min(len(near), 3)]
}
