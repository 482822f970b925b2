package target

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// field returns the source's column that a column copies unchanged, or nil.
func (d *draft) field(spec registry.ColumnSpec) *catalog.Column {
	if d.source == nil || spec.Field == "" {
		return nil
	}
	return d.source.Column(spec.Field)
}

// joinedType returns the user-defined type of a column that comes unchanged from a joined table, or nil.
// A join with no match gives null, so a domain that may refuse one gives way to its base type.
func joinedType(spec registry.ColumnSpec) *catalog.Type {
	whole := wire.UserType(spec.Native)
	for t := whole; t != nil && t.Kind == catalog.Domain; t = t.Elem {
		if t.NotNull || slices.ContainsFunc(t.Checks, func(check catalog.Constraint) bool { return ddl.Has(check.Definition, "NOT", "NULL") }) {
			whole = t.Elem
		}
	}
	return whole
}

// add appends a column to both the table and the plan.
func (d *draft) add(spec registry.ColumnSpec, column Column, notNull bool) {
	column.Name = spec.Name
	if field := d.field(spec); field != nil && field.Type.Underlying().OID == pgtype.OIDOID && !d.spec.Carried {
		d.warn(registry.WarnLargeObjectsLeft, spec.Name, "`carry` brings them", "not carried to `%s`: the large objects that `%s` may refer to", d.spec.Name, spec.Name)
		d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
			Kind: "large_objects_left_behind", Count: 1, One: "column's large objects left behind", Many: "columns' large objects left behind",
			Detail: fmt.Sprintf("`%s` in `%s` may refer to large objects, which were not copied", spec.Name, d.spec.Name),
		})
	}
	planned := registry.Column{Name: spec.Name, Type: column.Codec.Type, Declared: column.SQL, NotNull: notNull || spec.NotNull || slices.Contains(d.plan.Key, spec.Name)}
	if planned.Type.Kind == registry.KindOpaque {
		planned.Native, column.Typed = spec.Native, wire.Typed(d.types[spec.Name])
	}
	planned.Labels = labelsOf(d.types[spec.Name])
	d.Columns, d.plan.Columns = append(d.Columns, column), append(d.plan.Columns, planned)
}

// labelsOf returns the labels of an enum, also under domains and in an array. t may be nil.
func labelsOf(t *catalog.Type) []string {
	if t == nil || t.Encoding != "" { // in another encoding than UTF-8, only the server can compare a text with them
		return nil
	}
	if t = t.Underlying(); t.Kind == catalog.Array {
		t = t.Elem.Underlying()
	}
	return t.Labels
}

// codecFor returns how a column travels into a column of type t.
func (d *draft) codecFor(spec registry.ColumnSpec, t *catalog.Type) wire.Codec {
	d.types[spec.Name] = t
	native := wire.Native(t)
	if spec.Native != nil && spec.Native.System == wire.System {
		from := wire.UserType(spec.Native)
		if field := d.field(spec); field != nil {
			from = &field.Type
		}
		if from == nil && wire.SameForm(spec.Native, wire.Describe(t)) || from != nil && holds(t, from) && native.Text == wire.Native(from).Text {
			return native
		}
	}
	codec := wire.Typed(t)
	codec.Type = wire.MarkExtended(codec.Type, wire.IsExtended(spec.Type))
	return codec
}

// storable returns the type of the column that is created for values of type t.
func storable(t registry.Type) registry.Type {
	nested := t.Kind == registry.KindArray && (t.Elem.Kind == registry.KindStruct || t.Elem.Kind == registry.KindArray)
	if nested || t.Kind == registry.KindStruct {
		return registry.Type{Kind: registry.KindJSON, Extended: wire.IsExtended(t)}
	}
	return t
}

func refusesNull(t *catalog.Type) bool {
	return t.Kind == catalog.Domain && (t.NotNull || refusesNull(t.Elem))
}

func (d *draft) columnNames() []string {
	names := make([]string, 0, len(d.Columns))
	for _, column := range d.Columns {
		if !column.Absent {
			names = append(names, column.Name)
		}
	}
	return names
}

// keyProven reports whether a key that is unique in the source is sure to be unique here. A conversion or a collation could make
// two keys equal.
func (d *draft) keyProven() bool {
	if !d.spec.KeyUnique || len(d.spec.Key) == 0 {
		return false
	}
	if d.existing == nil {
		return true
	}
	for i, spec := range d.spec.Columns {
		column := d.existing.Column(spec.Name)
		if column == nil || !slices.Contains(d.spec.Key, spec.Name) {
			continue
		}
		codec := d.Columns[i].Codec
		asItWas := codec.Type.Kind == registry.KindOpaque ||
			codec.Type.Kind == spec.Type.Kind && codec.Carrier == "" && codec.Type.Padded == spec.Type.Padded
		if !asItWas || column.Nondeterministic {
			return false
		}
	}
	return true
}
