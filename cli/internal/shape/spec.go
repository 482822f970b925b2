package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// This file describes a compiled target to the sink, which plans it from that.

func (c *compiler) spec(t *target) core.TargetSpec {
	spec := core.TargetSpec{Name: t.name, Flow: c.flow.Name.Value, Mode: c.flow.Mode, Key: t.key, Exhaustive: t.exhaustive || t.keepsRest}
	if t.rows.level == c.root.level {
		spec.Source, spec.SourceConnection = c.mainSource.entity, c.flow.From[0].Connection
		first := t.to.Columns[0]
		spec.Whole = len(t.to.Columns) == 1 && first.Star != nil && len(first.Star.Except) == 0 && len(c.mainSource.declared) == 0
	}
	var bases []string
	for _, column := range t.columns {
		out := core.ColumnSpec{Name: column.name, Type: meaning.Strip(column.typ), Native: column.native, NewNames: column.allNewNames(), Nullable: column.optional, Rest: column.isRest}
		if documents := column.asDocuments; documents != nil && holdsStruct(documents.typ) {
			out.Type = meaning.Strip(documents.typ)
		} else if documents != nil { // a table would get JSON in place of plain values
			out.DocumentType = new(meaning.Strip(documents.typ))
		}
		if column.verbatim != nil && !c.isExpected(column) {
			out.DocumentType, out.DocumentSystem = new(meaning.Strip(column.verbatim.typ)), column.verbatim.system
		}
		inKey := slices.Contains(t.key, column.name)
		if out.NotNull = inKey || column.required || column.notNull && !column.optional; inKey {
			bases = append(bases, column.basis)
		}
		if spec.Source != nil {
			out.Field, out.Path, out.Encodes = column.field, column.path, column.encodes
		}
		if column.asMixed == nil && c.isExpected(column) {
			out.Native, spec.Whole = nil, false
		}
		if out.OrDefault = column.orDefault; out.OrDefault {
			out.Native, out.Field, out.Path, out.Encodes = nil, "", nil, ""
		}
		spec.Columns = append(spec.Columns, out)
	}
	spec.Indexes = t.indexes()
	spec.KeyUnique = c.identifies(t.rows.level, bases)
	if t.parent != nil {
		spec.Parent, spec.ParentKey = t.parent.name, t.parentKey()
	}
	for s := t.rows; s != nil; s = s.outer {
		spec.Filtered = spec.Filtered || s.where != nil
	}
	return spec
}

// parentKey returns the target's columns that hold its parent's key, or nil unless they hold all of it.
func (t *target) parentKey() (names []string) {
	for _, name := range t.parent.key {
		held := t.parent.column(name)
		holds := func(c *column) bool { return c.identity == held.identity }
		// Of several, one that is in the target's own key is the likeliest to be meant.
		i := slices.IndexFunc(t.columns, func(c *column) bool { return holds(c) && slices.Contains(t.key, c.name) })
		if i < 0 {
			i = slices.IndexFunc(t.columns, holds)
		}
		if i < 0 {
			return nil
		}
		names = append(names, t.columns[i].name)
	}
	return names
}

func holdsStruct(t core.Type) bool {
	return t.Kind == core.KindStruct || t.Kind == core.KindArray && holdsStruct(*t.Elem)
}

// isExpected reports whether `expect:` reads a column, or another with the same values. `expect:` can't read a table's column
// in native form, so that must be written in typed form. The columns with the same values must be too, since both ends of a
// foreign key need the same form.
func (c *compiler) isExpected(column *column) bool {
	for _, t := range c.targets {
		for _, other := range t.columns {
			if other.expected && other.identity == column.identity {
				return true
			}
		}
	}
	return false
}
