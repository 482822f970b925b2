package scaffold

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// pairChildren finds the arrays and objects that fill tables with a foreign key to a table that is filled.
// The best pair is made first, so that a table with several foreign keys gets the right parent.
func (f *fitter) pairChildren() {
	type candidate struct {
		*feed
		score float64
	}
	var candidates []candidate
	tried := map[*feed]bool{}
	for {
		for _, t := range f.tables {
			for _, c := range t.columns {
				if c.refersTo == nil || c.refersTo == t {
					continue
				}
				for _, parent := range c.refersTo.feeds {
					if tried[parent] || !t.takesChildOf(parent, c) {
						continue
					}
					for _, r := range childRows(parent.rows, c) {
						fd := f.newFeed(parent.source, t, r, parent, c)
						if score := f.childScore(fd); score > 0 {
							candidates = append(candidates, candidate{fd, score})
						}
					}
				}
			}
		}
		for _, s := range f.sources {
			for _, fd := range s.feeds {
				tried[fd] = true
			}
		}
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
			return !c.table.takesChildOf(c.parent, c.toParent) || c.rows.from != nil && slices.ContainsFunc(c.source.feeds, func(fd *feed) bool { return fd.rows.from == c.rows.from })
		})
		if len(candidates) == 0 {
			return
		}
		best := candidates[0]
		for _, c := range candidates {
			if c.score > best.score {
				best = c
			}
		}
		if i := slices.IndexFunc(candidates, func(c candidate) bool {
			return c.score == best.score && c.table == best.table && c.parent == best.parent && c.toParent != best.toParent
		}); i >= 0 {
			best.notes = append(best.notes, todo("the names don't say which way this link points. If it is the other way, swap `%s` and `%s`.", best.toParent.Name, candidates[i].toParent.Name))
		}
		best.accept()
	}
}

// takesChildOf reports whether the table is free, or is already the same child in other flows.
func (t *existingTable) takesChildOf(parent *feed, toParent *existingColumn) bool {
	return t.takesMore() && !slices.ContainsFunc(t.feeds, func(fd *feed) bool { return fd.source == parent.source || fd.toParent != toParent })
}

// childRows lists the ways to get a child's rows from its parent's.
func childRows(parent *rows, toParent *existingColumn) (all []*rows) {
	for _, v := range parent.values {
		if v.Elements != nil {
			all = append(all, elementsOf(v))
			continue
		}
		if len(v.Fields) > 0 && len(v.path) > 0 {
			all = append(all, subdocumentOf(v))
		}
		if !toParent.unique && len(v.path) > 0 && (v.Map != nil || len(v.Fields) > 0) {
			all = append(all, entriesOf(v))
		}
	}
	if toParent.unique { // one record, spread over two tables
		all = append(all, &rows{count: parent.count, values: slices.DeleteFunc(slices.Clone(parent.values), func(v *value) bool { return v.read || v == parent.id })})
	}
	return all
}

// childScore ranks a candidate feed for a child table. It is 0 unless the table is named like the field, or most of its columns
// are paired.
func (f *fitter) childScore(fd *feed) float64 {
	coverage := fd.coverage()
	if len(fd.pairs) == 0 {
		return 0
	}
	score := coverage
	if from := fd.rows.from; from != nil {
		name, owner := phraseOf(from.Name).bare(), fd.parent.table.phrase
		if fd.table.phrase.endsIn(name) || name.is(fd.table.phrase.after(owner)) {
			score += 2
		} else if fd.table.phrase.holds(name) {
			score++
		}
		for c, values := range fd.pairs {
			if values[0] == fd.rows.item && (c.phrase.bare().is(name) || c.refersTo != nil && c.refersTo.phrase.endsIn(name)) {
				score += 2
			} else if values[0] == fd.rows.item && f.refersThrough(values[0], c) {
				score += 0.5
			}
		}
	}
	if score < coverage+1 && (!fd.isComplete() || coverage < 0.5 || score == coverage && fd.distinctivePairs() == 0) {
		return 0
	}
	return score
}

// implyReferences handles a column with no foreign key whose values the profile found to be references. It treats the column as
// referring to that entity's table, so that the values are turned into that table's ids.
func (f *fitter) implyReferences() {
	for _, s := range f.sources {
		for _, fd := range s.feeds {
			for c, values := range fd.pairs {
				to := find(f.sources, func(to *source) bool { return len(to.feeds) > 0 && f.refers(values[0], to) })
				if to != nil && c.refersTo == nil && c != fd.table.id() && c.isLike(to.feeds[0].table.id()) {
					c.refersTo, c.refersToColumn = to.feeds[0].table, to.feeds[0].table.key[0]
				}
			}
		}
	}
}

// pairLookups fills lookup tables. If `post_tags.tag_id` refers to `tags`, and the source has the tags' names in that place,
// then `tags` gets a row for each different name.
func (f *fitter) pairLookups() {
	for _, s := range f.sources {
		for _, fd := range s.feeds {
			for _, c := range fd.table.columns {
				t := c.refersTo
				if t == nil || len(t.key) == 0 || len(fd.pairs[c]) != 1 || slices.ContainsFunc(t.feeds, func(other *feed) bool { return other.label == nil || other.source == s }) {
					continue
				}
				v, label := fd.pairs[c][0], t.label()
				if label == nil || !v.has(profile.String) || !v.only(profile.String, profile.Int) || v.shaped(profile.ShapeObjectID, profile.ShapeUUID) > 0 || len(v.references(f.seen)) > 0 {
					continue
				}
				r := &rows{unnest: fd.rows.unnest, recurse: fd.rows.recurse, count: v.Present, id: v}
				if v.lacking > 0 || fd.rows.where != "" {
					r.where = v.expr + " is not null"
				}
				lookup := &feed{source: s, table: t, rows: r, parent: fd.parent, label: label, pairs: map[*existingColumn][]*value{label: {v}}}
				lookup.accept()
			}
		}
	}
}

// label returns the column that names a row for people, or nil.
func (t *existingTable) label() *existingColumn {
	texts := slices.DeleteFunc(slices.Clone(t.columns), func(c *existingColumn) bool { return !c.isOf(core.KindText) || c == t.id() || c.refersTo != nil })
	if named := find(texts, func(c *existingColumn) bool { return c.phrase.after(t.phrase).isOneOf("name", "label", "title") }); named != nil {
		return named
	}
	return find(texts, func(c *existingColumn) bool { return c.unique || len(texts) == 1 })
}
