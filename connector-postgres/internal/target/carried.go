package target

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/carry"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// A carried table is made by package carry, with all its rules. It is loaded like any table made beforehand.

// expectCarried lets carried tables be planned like tables that exist. For one that the carry has yet to make, it describes the
// table as it will be during the load. For one that an earlier run made, it ignores the triggers, rules and row security that the
// sink switches off.
func (p *planner) expectCarried() {
	for _, d := range p.drafts {
		switch {
		case !d.spec.Carried || d.source == nil:
		case d.existing == nil:
			d.expected, d.existing, d.Partitioned = true, bare(d.source, carry.KeysFirst(d.spec)), d.source.Kind == catalog.PartitionedTable
			d.family, d.source.LooseSequences = []*catalog.Relation{d.existing}, nil
			// The triggers and policies don't exist during the load, but they do if dead letters are retried later.
			d.TriggersOff = p.settings.Triggers != "fire" && !d.spec.Followed && (d.Partitioned || len(d.source.Rewrites) > 0 || len(d.source.Triggers) > 0)
			d.Unforced = d.source.HasPolicies
		case d.existing.Can.Own:
			d.Unforced, d.existing.RowSecurity = d.existing.RowSecurity, false
			if d.TriggersOff = p.settings.Triggers != "fire" && !d.spec.Followed; d.TriggersOff { // a followed one's are off until cutover
				d.hooks.Triggers, d.hooks.Rules = nil, nil
			}
		}
	}
}

// bare is a table as it stands before its rows are loaded.
func bare(source *catalog.Relation, keys bool) *catalog.Relation {
	table := &catalog.Relation{
		Name: source.Name, Kind: source.Kind, HasPolicies: source.HasPolicies, Columns: slices.Clone(source.Columns), Sequences: slices.Clone(source.Sequences),
		Can: catalog.Privileges{UseSchema: true, Own: true, Select: true, Insert: true, Update: true, Delete: true},
	}
	for i := range table.Sequences {
		table.Sequences[i].CanSelect, table.Sequences[i].CanUse, table.Sequences[i].CanSet = true, true, true
	}
	for _, constraint := range source.Constraints {
		if constraint.Kind == catalog.Check || constraint.Kind != catalog.ForeignKey && keys {
			table.Constraints = append(table.Constraints, constraint)
		}
	}
	for _, index := range source.Indexes {
		if keys && index.Unique {
			table.Indexes = append(table.Indexes, index)
		}
	}
	return table
}

// omitCarriedWork removes from the plans the work that the carry does itself.
func (p *planner) omitCarriedWork() {
	if !slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.expected }) {
		return
	}
	for _, d := range p.drafts {
		for i, object := range d.Shared { // the carry makes all the source's types, and comes first
			d.Shared[i].Create = "DO " + session.Literal("BEGIN EXECUTE "+session.Literal(object.Create)+
				"; EXCEPTION WHEN duplicate_object OR duplicate_schema OR duplicate_table OR duplicate_function THEN END")
		}
		if !d.expected {
			continue
		}
		d.plan.Exists = false
		d.Sequences = slices.DeleteFunc(d.Sequences, func(position Position) bool {
			return position.Column == "" || slices.ContainsFunc(d.spec.Columns, func(c registry.ColumnSpec) bool { return c.Name == position.Column && c.Field == c.Name })
		})
		for _, key := range d.source.Constraints {
			leaves := d.spec.LeaveBehind.Covers(registry.ForeignKeys, d.Name.Schema+"."+d.Name.Name+"."+key.Name, d.Name.Schema+"."+key.Name)
			if to := p.draftOf(key.References); key.Kind == catalog.ForeignKey && to != nil && !key.NotValid && !leaves {
				d.plan.References = append(d.plan.References, registry.Reference{Columns: key.Columns, Target: to.spec.Name, TargetColumns: key.ReferencedColumns})
			}
		}
	}
}

// unforced names the tables that are read with their forced row security lifted.
func unforced(drafts []*draft) (names []catalog.Name) {
	for _, d := range drafts {
		if d.Unforced && !d.expected {
			names = append(names, d.Name)
		}
	}
	return names
}
