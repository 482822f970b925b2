package shape

import (
	"encoding/hex"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/core"
)

// naming spells the key and the contents of a record as JSON, for messages and dead letters.
type naming struct {
	renderer core.NativeRenderer // nil if the source has none
	key      []*pick
	record   []member
}

// member is one field of a record or an element, as naming shows it.
type member struct {
	*pick
	name  []byte
	inner []member // of each element
}

// newNaming adds the main source's key to what is read, so that any record can be named. It picks a form whose reading can't
// fail, if there is one.
func newNaming(mainSource *relation, source core.Source) naming {
	var n naming
	n.renderer, _ = source.(core.NativeRenderer)
	for _, name := range mainSource.entity.Key {
		field, _ := fieldOf(mainSource.doc, name)
		selection := typedForm([]string{name}, field)
		if field.Native != nil && n.renderer != nil {
			selection = nativeForm([]string{name}, field.Native)
		} else if mainSource.entity.Schemaless {
			selection = mixedForm([]string{name}, field)
		}
		n.key = append(n.key, mainSource.choose(selection, "", site{}))
	}
	n.record = n.members(mainSource)
	return n
}

// members lists the paths that are read of a relation. If one is read in several forms, it takes the form that shows the most.
func (n *naming) members(r *relation) (members []member) {
	for _, p := range r.picks {
		if p.Form == core.FormPresence {
			continue
		}
		m := member{pick: p, name: core.AppendJSONString(nil, []byte(dotted(p.Path)))}
		if p.Form == core.FormRest {
			m.name = []byte(`"$rest"`)
		} else if p.elements != nil {
			m.inner = n.members(p.elements)
		}
		i := slices.IndexFunc(members, func(other member) bool { return slices.Equal(other.name, m.name) })
		if i < 0 {
			members = append(members, m)
		} else if n.rank(p) > n.rank(members[i].pick) {
			members[i] = m
		}
	}
	// If the record or element is read whole, that shows all the other members too.
	if i := slices.IndexFunc(members, member.isWhole); i >= 0 {
		return members[i : i+1]
	}
	return members
}

func (m member) isWhole() bool { return len(m.Path) == 0 && m.Form != core.FormRest }

func (n *naming) rank(p *pick) int {
	switch {
	case p.Form == core.FormNative && n.renderer != nil:
		return 3
	case p.Type.Kind == core.KindJSON:
		return 2
	case p.Form == core.FormTyped:
		return 1
	default:
		return 0
	}
}

// AppendKey appends a record's key as JSON: its value, an array if it has several parts, or the
// whole record if there is no key.
func (n *naming) AppendKey(dst []byte, source core.Batch, row int) []byte {
	switch len(n.key) {
	case 0:
		return n.AppendRecord(dst, source, row)
	case 1:
		return n.appendValue(dst, member{pick: n.key[0]}, source.Columns[n.key[0].index], row)
	}
	separator := byte('[')
	for _, part := range n.key {
		dst, separator = n.appendValue(append(dst, separator), member{pick: part}, source.Columns[part.index], row), ','
	}
	return append(dst, ']')
}

// AppendRecord appends all that was read of a record, as a JSON object.
func (n *naming) AppendRecord(dst []byte, source core.Batch, row int) []byte {
	return n.appendMembers(dst, n.record, func(i int) arrow.Array { return source.Columns[i] }, row)
}

func (n *naming) appendMembers(dst []byte, members []member, column func(int) arrow.Array, row int) []byte {
	if len(members) == 1 && members[0].isWhole() {
		return n.appendValue(dst, members[0], column(members[0].index), row)
	}
	dst = append(dst, '{')
	start := len(dst)
	for _, m := range members {
		if m.Form == core.FormRest && column(m.index).IsNull(row) {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = n.appendValue(append(append(dst, m.name...), ':'), m, column(m.index), row)
	}
	return append(dst, '}')
}

func (n *naming) appendValue(dst []byte, m member, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "null"...)
	}
	if list, ok := column.(*array.List); ok && m.elements != nil {
		elements, _ := list.ListValues().(*array.Struct)
		dst = append(dst, '[')
		start, end := list.ValueOffsets(row)
		for i := start; i < end; i++ {
			if i > start {
				dst = append(dst, ',')
			}
			dst = n.appendMembers(dst, m.inner, elements.Field, int(i))
		}
		return append(dst, ']')
	}
	switch native, _ := column.(*array.Binary); {
	case m.Type.Kind != core.KindOpaque:
		return core.AppendJSON(dst, m.Type, column, row)
	case n.renderer != nil:
		return n.renderer.AppendNativeJSON(dst, m.Native, native.Value(row))
	default:
		return append(hex.AppendEncode(append(dst, '"'), native.Value(row)), '"')
	}
}
