package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// flows turns the accepted feeds into flows.
func (f *fitter) flows() (flows []flow) {
	var taken names
	written := map[*feed]*table{}
	// The flows into one table are kept together, in the order in which they were paired. So the entity that is named like the
	// table comes first, and takes the first ids.
	for _, t := range f.tables {
		for i, root := range slices.DeleteFunc(slices.Clone(t.feeds), func(fd *feed) bool { return fd != fd.source.feeds[0] }) {
			s := root.source
			next := flow{name: taken.generate(portableTable(s.listing.Target)), entity: s.entity, sharesFile: i > 0}
			for _, fd := range s.feeds {
				written[fd] = f.tableOf(fd)
				next.tables = append(next.tables, written[fd])
			}
			next.alias = s.alias
			flows = append(flows, next)
		}
	}
	for _, t := range f.tables {
		t.align(written)
	}
	for fd, t := range written {
		fd.explainGaps(t)
	}
	addReferences(flows)
	return flows
}

func (f *fitter) tableOf(fd *feed) *table {
	r := fd.rows
	t := &table{name: fd.table.name, unnest: r.unnest, recurse: r.recurse, where: r.where, key: fd.table.key, notes: fd.notes}
	if fd.parent != nil {
		t.parent = fd.parent.table.name
	}
	for _, c := range fd.table.columns {
		next := column{name: c.Name, expr: fd.structural(c)}
		switch {
		case len(fd.pairs[c]) > 0:
			next = f.pairedColumn(fd, c, t)
		case next.expr == "":
			if next.expr = fd.derived(c); next.expr == "" {
				next.expr, next.notes = fd.besideEntry(c)
			}
		}
		t.columns = append(t.columns, next)
	}
	if fd.skipsNulls() {
		t.where = r.item.expr + " is not null"
	}
	t.dedupe = fd.label != nil
	t.notes = append(t.notes, fd.rowNotes()...)
	return t
}

// skipsNulls reports whether an array has null elements, and they would go to a not-null column. Such an element holds no data,
// so it is filtered out and does not reject its record.
func (fd *feed) skipsNulls() bool {
	item := fd.rows.item
	return item != nil && item.lacking > 0 && fd.rows.name == nil && slices.ContainsFunc(fd.table.columns, func(c *existingColumn) bool {
		return c.required() && slices.Contains(fd.pairs[c], item)
	})
}

// structural returns the expression for a column that is the row's id, or that refers to its parent, its grandparent or the row
// above it in a tree. For other columns it returns "".
func (fd *feed) structural(c *existingColumn) string {
	switch {
	case c == fd.table.id() && (fd.rows.id != nil || len(fd.source.entity.Key) > 0):
		fd.identity().read = true
		return fd.table.toID(fd.identity())
	case c == fd.toParent:
		return "$parent." + reference(c.refersToColumn)
	case c == fd.toOuter():
		return "$outer." + reference(fd.table.key[0])
	case fd.holdsGrandparentsKey(c):
		return "$parent." + reference(fd.parent.toParent.Name)
	}
	return ""
}

// holdsGrandparentsKey reports whether a column repeats the parent's own foreign key, as `items.user_id` repeats
// `orders.user_id`. The name must say so too: `items.packed_by` also refers to `users`, but means another user.
func (fd *feed) holdsGrandparentsKey(c *existingColumn) bool {
	if fd.parent == nil || fd.label != nil || fd.parent.toParent == nil {
		return false
	}
	above := fd.parent.toParent
	return c.refersTo == above.refersTo && c.refersToColumn == above.refersToColumn &&
		(c.phrase.is(above.phrase) || c.refersTo.phrase.endsIn(c.phrase.bare()))
}

// derived returns an expression for a column that no field is paired with, if its name says what it should hold, as `position`
// and `created_at` do. Otherwise it returns "".
func (fd *feed) derived(c *existingColumn) string {
	r := fd.rows
	switch {
	case c == fd.contents() && r.id != nil:
		for _, name := range []string{"length", "chunkSize", "md5"} { // they only describe the bytes
			if v := r.field(name); v != nil {
				v.read = true
			}
		}
		return fd.source.gridFS(r.id.expr)
	case fd.label != nil || fd.rivals[c] != nil:
	case c.isCreation(), c.isUpdate() && c.NotNull:
		return coalesce(fd.fallback(c))
	case r.unnest != "" && r.name == nil && c.isPosition():
		return "$index"
	case r.recurse != "" && c.isInteger() && c.phrase.isOneOf("depth", "level"):
		return "$depth"
	case r.id != nil && c.isOf(core.KindText) && c.phrase.isOneOf("legacy_id", "mongo_id", "mongodb_id", "old_id", "source_id", "object_id") && c.refersTo == nil:
		return r.id.asText(r.id.expr)
	case c.isOf(core.KindJSON) && c.phrase.isOneOf("extra", "rest") && fd.source.entity.Schemaless && r.where == "" && r.name == nil && !c.required():
		for _, v := range r.unread() {
			v.read = true
		}
		return "plain_json($rest)"
	}
	return ""
}

// besideEntry fills a column from a second object that has the same names. If the rows are the entries of `title`, by locale,
// then the column `body` reads `body[$item.key]`.
func (fd *feed) besideEntry(c *existingColumn) (expr string, notes []string) {
	if fd.rows.name == nil || fd.parent.rows.from != nil {
		return "", nil
	}
	v := find(fd.parent.rows.values, func(v *value) bool {
		return !v.read && v.has(profile.Object) && v.outer == fd.rows.from.outer && c.phrase.is(phraseOf(v.Name))
	})
	if v == nil {
		return "", nil
	}
	v.read = true
	note := todo("an entry of `%s` is not moved unless `%s` has one of that name.", v.Path, fd.rows.from.Path)
	if others := v.otherThan(profile.Object); others > 0 {
		note += fmt.Sprintf(" Nor are the %s values that are not objects, unless `as_object` gives them a name.", v.share(others))
	}
	return fd.source.reach(v) + "[$item.key]", []string{note}
}

// gridFS spells the bytes of one of the source's files.
func (s *source) gridFS(id string) string {
	bucket := strings.TrimSuffix(s.listing.Name, ".files")
	if bucket == "fs" {
		return "gridfs(" + id + ")"
	}
	return "gridfs(" + id + ", " + literal(bucket) + ")"
}

// fallback returns expressions for when a row was made, to fill a `created_at` or `updated_at` that the source lacks. They are
// in order of preference, for `coalesce`. It returns none unless they give a time for every row.
func (fd *feed) fallback(c *existingColumn) (times []string) {
	if created := find(fd.table.columns, (*existingColumn).isCreation); c.isUpdate() && len(fd.pairs[created]) > 0 {
		v := fd.pairs[created][0]
		expr, _ := toTime(v)
		if times = append(times, expr); v.lacking == 0 {
			return times
		}
	}
	if id := fd.rows.field(documentID); id != nil && id.lacking == 0 && id.has(profile.ObjectID) && id.only(profile.ObjectID) && !c.isOf(core.KindDate) {
		return append(times, "object_id_time("+id.expr+")")
	}
	return nil
}

func coalesce(exprs []string) string {
	if len(exprs) < 2 {
		return strings.Join(exprs, "")
	}
	return "coalesce(" + strings.Join(exprs, ", ") + ")"
}

func (f *fitter) pairedColumn(fd *feed, c *existingColumn, t *table) column {
	values, next, lacking := fd.pairs[c], column{name: c.Name}, fd.rows.count
	var exprs []string
	if note := f.unreachableKey(fd, c); note != "" {
		return column{name: c.Name, notes: []string{note}}
	}
	for _, v := range values {
		expr, notes := c.convert(v)
		if to := c.refersTo; to != nil && to.id() != nil && to.id().Name == c.refersToColumn {
			expr, notes = to.toID(v), nil
		}
		if k := f.keyLookup(fd, c, v); k != nil {
			expr, notes = k.write(t)
		}
		if files := find(f.sources, func(s *source) bool { return s.chunks != nil && f.refers(v, s) }); files != nil && c.isOf(core.KindBytes) {
			expr, notes = files.gridFS(v.asKey()), nil
		}
		if c.unique && fd.label == nil {
			notes = append(notes, c.duplicates(v)...)
		}
		notes = slices.Concat(notes, c.untrimmed(v), c.untidy(v))
		exprs, next.notes, lacking = append(exprs, expr), append(next.notes, notes...), lacking-(fd.rows.count-v.lacking)
	}
	if len(values) > 1 {
		next.notes = append(next.notes, todo("%s look like one field under several names. If a record has more than one, only the first is kept.", listed(exprsOf(values))))
	}
	if first := fd.table.feeds[0]; c.unique && fd.label == nil && fd != first && len(first.pairs[c]) > 0 {
		next.notes = append(next.notes, todo("`%s` is unique, and `%s` fills it too. A value that both have rejects a record. To merge those, make the key from it and add `dedupe` in both flows.",
			c.Name, first.source.listing.Name))
	}
	if c.refersTo != nil {
		f.linkColumn(fd, c, &next)
	}
	switch {
	case !c.NotNull && lacking > 0 && c.refersTo == nil && fd.hint(c) != "":
		next.notes = append(next.notes, fmt.Sprintf("%s rows have no `%s`, and get a null.%s", share(profile.Figure{Count: lacking}, fd.rows.count), values[0].Path, fd.hint(c)))
	case !c.NotNull || lacking <= 0 || fd.label != nil || fd.skipsNulls() && values[0] == fd.rows.item || c.isOf(core.KindArray) && c.required():
	case (c.isCreation() || c.isUpdate()) && fd.fallback(c) != nil:
		exprs = append(exprs, fd.fallback(c)...)
	case c.constant:
		next.orDefault = true
		next.notes = append(next.notes, fmt.Sprintf("%s rows have no `%s`, and take the default.%s", share(profile.Figure{Count: lacking}, fd.rows.count), values[0].Path, fd.hint(c)))
	default:
		next.notes = append(next.notes, todo("`%s` takes no null, but %s rows have no `%s`, which rejects their records. Give them a value with `coalesce`, or leave them out with `where`.",
			c.Name, share(profile.Figure{Count: lacking}, fd.rows.count), values[0].Path))
	}
	next.expr = coalesce(exprs)
	return next
}

// linkColumn sets the link of a column that has a foreign key, with how many of its values dangle. It adds a TODO if the values
// don't seem to be the keys that the column needs.
func (f *fitter) linkColumn(fd *feed, c *existingColumn, next *column) {
	to, values := c.refersTo, fd.pairs[c]
	if len(to.feeds) == 0 {
		next.notes = append(next.notes, todo("this refers to `%s`, which no flow fills. It must already have rows with these keys.", to.name))
		return
	}
	l := &link{to: to.name, path: values[0].Path, nullable: !c.NotNull && !slices.Contains(fd.table.key, c.Name), child: fd.parent != nil}
	byField := false
	for _, v := range values {
		if referred, _ := f.referredByField(v, c); referred != nil {
			if k := f.keyLookup(fd, c, v); k == nil || k.givesOrphans() {
				l.measure(v.allReferences(f.seen), func(string) bool { return true })
			}
			byField = true
		}
		l.measure(v.references(f.seen), func(entity string) bool {
			return slices.ContainsFunc(to.feeds, func(other *feed) bool { return other.parent == nil && other.source.listing.Name == entity })
		})
	}
	first := to.feeds[0]
	holdsKey := to.id() != nil && to.id().Name == c.refersToColumn || slices.Contains(first.pairs[to.column(c.refersToColumn)], first.rows.id)
	switch {
	case byField:
	case l.values > 0 && !holdsKey:
		next.notes = append(next.notes, todo("`%s` holds keys of `%s`, but this column needs its `%s`. Look that up with a join.", l.path, first.source.listing.Name, c.refersToColumn))
	case l.values == 0 && holdsKey && first.parent == nil && first.label == nil && values[0].otherThan() > 0 && !values[0].only(profile.Int):
		next.notes = append(next.notes, todo("`%s` was not found to hold keys of `%s`. If it holds another of its fields, look the key up with a join.", l.path, first.source.listing.Name))
	}
	if slices.Equal(to.key, []string{c.refersToColumn}) && to.column(c.refersToColumn).Type.Meaning == nil {
		next.link = l
	}
}

// align makes the flows into one table agree, as the plan requires. The first flow must name every column that any of them
// fills, and all must give a column the same type. It also writes `null` for a column that must be named but has no field, such
// as a part of the key.
func (t *existingTable) align(written map[*feed]*table) {
	for i, c := range t.columns {
		filled := slices.ContainsFunc(t.feeds, func(fd *feed) bool { return written[fd].columns[i].expr != "" })
		isKey := slices.Contains(t.key, c.Name) && (filled || c != t.id() || !c.hasDefault || len(t.feeds) > 1)
		for n, fd := range t.feeds {
			referred := slices.ContainsFunc(fd.source.feeds, func(child *feed) bool {
				return child.parent == fd && child.toParent != nil && child.toParent.refersToColumn == c.Name
			})
			switch column := &written[fd].columns[i]; {
			case column.expr != "":
			case isKey, referred, filled && n == 0, i == 0 && len(fd.pairs) == 0:
				column.expr, column.orDefault = null, c.constant
			case c == t.id():
				written[fd].key, written[fd].dedupe = nil, false
			}
		}
		if len(t.feeds) > 1 && (t.mayDifferInType(c) || written[t.feeds[0]].columns[i].expr == null) {
			for _, fd := range t.feeds {
				written[fd].columns[i].typeName = c.Type.String()
			}
		}
	}
}

// mayDifferInType reports whether flows could give a column different types, which those that share a table must not.
func (t *existingTable) mayDifferInType(c *existingColumn) bool {
	return slices.ContainsFunc(t.feeds, func(fd *feed) bool {
		values := fd.pairs[c]
		if c == t.id() {
			values = []*value{fd.identity()}
		}
		return slices.ContainsFunc(values, func(v *value) bool {
			switch {
			case c.isTime():
				return !fd.source.entity.Schemaless
			case c == t.id() || c.refersTo != nil:
				return v.has(profile.Int)
			}
			return !c.isOf(core.KindText, core.KindBool) || v.typeName() != string(c.Type.Kind) || !fd.source.entity.Schemaless
		})
	})
}

const null = "null"
