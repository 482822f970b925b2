package target

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/registry"
)

// If a flow takes all fields, and no document has some field any longer, the flow stops giving that column. An upsert or a sync
// would then leave its old values in place. So the target record says which field each column was loaded from, and such a column
// is cleared.

// fieldMap is nil unless the target has a column for every field of its documents.
func (d *draft) fieldMap() *owntables.FieldMap {
	if !d.spec.Exhaustive || d.spec.Source == nil {
		return nil
	}
	fieldMap := &owntables.FieldMap{Flow: d.spec.Flow, Source: d.spec.Source.Identity, Paths: map[string][]string{}}
	for _, column := range d.spec.Columns {
		if column.Path != nil {
			fieldMap.Paths[column.Name] = column.Path
		}
	}
	return fieldMap
}

// clearVanished has the load reset the columns of the fields that are known to be gone.
func (d *draft) clearVanished() {
	if d.FieldMap == nil || d.events()&Update == 0 || !d.plan.HadRows {
		return
	}
	for _, column := range d.existing.Columns {
		if d.fills(column.Name) || column.Generated+column.Identity != "" {
			continue
		}
		var gone, unseen bool
		for _, was := range d.fieldMaps {
			if was.Flow == d.spec.Flow && was.Paths[column.Name] != nil {
				found, certain := findField(d.spec.Source, was.Paths[column.Name])
				unseen, gone = unseen || !found, gone || !found && certain && was.Source == d.FieldMap.Source
			}
		}
		switch {
		case gone && d.spec.Mode == registry.ModeSync && slices.ContainsFunc(d.referrers(), func(key catalog.Constraint) bool { return slices.Contains(key.ReferencedColumns, column.Name) }):
			d.warn(registry.WarnOldValuesKept, "", "clear it yourself", "`%s` of `%s` keeps its old values: no document has its field any longer, but a foreign key refers to it", column.Name, d.spec.Name)
		case gone && d.spec.Mode == registry.ModeSync:
			d.Cleared = append(d.Cleared, column.Name)
			d.note("no document has the field of `%s` any longer, so it is cleared", column.Name)
		case gone:
			d.Cleared = append(d.Cleared, column.Name)
			d.note("no document has the field of `%s` any longer, so it is cleared in the rows that are replaced", column.Name)
		case unseen:
			d.warn(registry.WarnOldValuesKept, "", "name the column in the flow, infer from all documents, or use `mode: replace`",
				"`%s` of `%s` keeps its old values: an earlier run filled it from a field that was not seen this time", column.Name, d.spec.Name)
		}
	}
}

// findField looks for a path among the fields of documents. Its absence is certain if all were listed.
func findField(entity *registry.Entity, path []string) (found, certain bool) {
	fields := entity.Fields
	certain = !entity.Sampled && !slices.ContainsFunc(fields, func(f registry.Field) bool { return f.Rest })
	for _, name := range path {
		i := slices.IndexFunc(fields, func(f registry.Field) bool { return f.Name == name })
		if i < 0 {
			return false, certain
		}
		fields, certain = fields[i].Fields, !entity.Sampled && !fields[i].Open
	}
	return true, true
}
