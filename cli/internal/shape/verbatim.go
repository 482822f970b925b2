package shape

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/core"
)

// verbatim is the form of a nest or a subdocument in which the fields that come from documents keep their native bytes. It is
// used between two connections of one system, since no other form keeps every type: in JSON, a small BSON long becomes an int.
// Nothing is read for it until value is called.
type verbatim struct {
	typ    core.Type
	system string
	value  func() *value
}

// asMember returns the operand's verbatim form inside a document, or nil if it has none.
func (op *operand) asMember() *verbatim {
	if op.asNative != nil && op.asMixed != nil {
		return &verbatim{opaque, op.native.System, op.asNative}
	}
	return op.verbatim
}

// verbatimObject is like [table.object]. Each column that has a verbatim form takes that, and the others take their value in
// stored. It returns nil if no column has one.
func (t *table) verbatimObject(l *level, stored, checks []*value) *verbatim {
	out, forms := &verbatim{typ: t.object(l, stored, checks).typ}, make([]*verbatim, len(stored))
	for i, column := range t.columns {
		if form := column.asMember(); form != nil && (out.system == "" || out.system == form.system) {
			forms[i], out.system, out.typ.Members[i].Type = form, form.system, form.typ
		}
	}
	if out.system == "" {
		return nil
	}
	out.value = func() *value {
		members := slices.Clone(stored)
		for i, form := range forms {
			if form != nil {
				members[i] = form.value()
			}
		}
		return t.object(l, members, checks)
	}
	return out
}

// verbatimOf returns the nest's verbatim form, or nil if its elements have none. An array can't leave an element out, so a null
// and an absent field both become null in it.
func (n nest) verbatimOf(element *operand, typed *value) *verbatim {
	form := element.asMember()
	if form == nil {
		return nil
	}
	return &verbatim{core.ArrayOf(form.typ), form.system, func() *value {
		v := form.value()
		if form.typ.Kind != core.KindOpaque {
			return n.of(v)
		}
		return n.of(&value{v.typ, v.level, func(p *pass) (arrow.Array, error) {
			columns, err := p.columns([]*value{v, typed})
			if err != nil {
				return nil, err
			}
			rows := make([]int32, columns[0].Len())
			for row := range rows {
				if rows[row] = int32(row); columns[1].IsNull(row) {
					rows[row] = -1
				}
			}
			return core.Take(columns[0], rows), nil
		}})
	}}
}
