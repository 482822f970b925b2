package target

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const modesHelp = "set `mode: append` to add to its rows, `mode: upsert` to replace rows by key, `mode: replace` to replace them all, " +
	"or `mode: sync` to write only what differs"

// fit plans the load of a table that exists.
func (p *planner) fit(d *draft) {
	table := d.existing
	d.plan.Exists, d.OID = true, table.OID
	if !table.Kind.IsTable() {
		p.refuse(d, "", "rename the target", "`%s` exists and is not a table", d.Name)
		return
	}
	if d.plan.HadRows && d.spec.Mode == registry.ModeInsert && !d.spec.ReadOnly {
		p.refuse(d, "", modesHelp, "the table `%s` is not empty", d.spec.Name)
	}
	for _, partition := range d.family[1:] {
		if slices.ContainsFunc(p.drafts, func(other *draft) bool { return other.Name == partition.Name }) {
			p.refuse(d, "", "load either the table or its partitions", "`%s` and its partition `%s` are both targets", d.spec.Name, partition.Name)
		}
	}
	if key := table.PrimaryKey(); key != nil && len(d.plan.Key) == 0 && !slices.ContainsFunc(key.Columns, func(name string) bool { return !d.fills(name) }) {
		d.plan.Key = key.Columns
	}
	for _, spec := range d.spec.Columns {
		p.fitColumn(d, spec)
	}
	p.checkPrivileges(d)
	if d.spec.ReadOnly {
		return
	}
	p.switchOff(d)
	p.checkTriggers(d)
	p.checkUnfilled(d)
	p.findDeclaredIndexes(d)
	d.clearVanished()
	d.listConstraints()
	p.postponeIndexes(d)
}

func (d *draft) fills(column string) bool {
	return slices.ContainsFunc(d.spec.Columns, func(spec registry.ColumnSpec) bool { return spec.Name == column })
}

func (p *planner) fitColumn(d *draft, spec registry.ColumnSpec) {
	column := d.existing.Column(spec.Name)
	if column == nil {
		d.add(spec, Column{Codec: wire.For(storable(spec.Type)), Absent: true}, false)
		if spec.Rest {
			d.note("the table has no column `%s`, so a record with a field that the sample missed is rejected", spec.Name)
			return
		}
		problem := d.problem(spec.Name, "add the column to the table, or leave it out of the flow", "the table `%s` has no column `%s`", d.spec.Name, spec.Name)
		for _, candidate := range d.existing.Columns {
			problem.Candidates = append(problem.Candidates, candidate.Name)
		}
		p.problems = append(p.problems, problem)
		return
	}
	d.add(spec, Column{
		SQL: column.Type.SQL, Codec: d.codecFor(spec, &column.Type), Generated: column.Generated != "", Fixed: column.Identity == "a",
	}, column.NotNull || refusesNull(&column.Type))
	if spec.OrDefault {
		p.findDefault(d, column)
	}
	column.Type.Walk(func(t *catalog.Type) {
		if t.Extension != "" {
			d.useSchema(t.Name.Schema)
		}
	})
	if d.spec.ReadOnly {
		return
	}
	if column.Generated != "" {
		d.note("the server computes `%s`, and verification compares it with the flow's value", spec.Name)
	}
	p.fitSequences(d, spec, column)
}

// Varies reports whether the server gives each new row a value of its own in a column, such as a number or the time.
func Varies(column *catalog.Column) bool {
	return column.Identity != "" || column.Generated == "" && !catalog.IsConstant(cmp.Or(column.Default, column.Type.Default))
}

// checkUnfilled looks at the columns that the flow leaves to the table.
func (p *planner) checkUnfilled(d *draft) {
	triggersFill := d.Fires && d.spec.Mode != registry.ModeReplace && len(hookNames(d.hooks.Triggers, Insert, "O", "A")) > 0
	for i := range d.existing.Columns {
		column := &d.existing.Columns[i]
		if d.fills(column.Name) {
			continue
		}
		if d.plan.FillsUnwritten = d.plan.FillsUnwritten || Varies(column) || d.Fires; column.Identity != "" {
			continue
		}
		if (column.NotNull || refusesNull(&column.Type)) && column.Default == "" && column.Type.Default == "" && !triggersFill {
			p.refuse(d, "", "give it a value under `columns:`, or a default in the table",
				"the column `%s` of `%s` is NOT NULL with no default, and the flow gives it no value", column.Name, d.spec.Name)
		}
		for _, oid := range column.Uses.Sequences {
			if sequence := d.existing.Sequence(oid); !sequence.CanUse {
				p.refuse(d, "", "grant USAGE on the sequence", "this user may not use the sequence `%s`, which fills `%s` in `%s`", sequence.Name, column.Name, d.spec.Name)
			}
		}
	}
}

// deletes reports whether the load removes rows of the table.
func (d *draft) deletes() bool {
	return d.changesAtOnce() || d.spec.Mode == registry.ModeUpsert && d.spec.Parent != ""
}

func (p *planner) checkPrivileges(d *draft) {
	can, events := d.existing.Can, d.events()
	canInsert := can.Insert || !d.changesAtOnce() && !slices.ContainsFunc(d.existing.Columns, func(c catalog.Column) bool {
		return d.fills(c.Name) && !c.CanInsert
	})
	var lacking []string
	for privilege, lacks := range map[string]bool{
		"USAGE on its schema": !can.UseSchema, "SELECT": !can.Select, "INSERT": !canInsert && events&Insert != 0,
		"UPDATE": !can.Update && events&Update != 0, "DELETE": !can.Delete && events&Delete != 0,
	} {
		if lacks {
			lacking = append(lacking, privilege)
		}
	}
	if slices.Sort(lacking); len(lacking) > 0 {
		p.refuse(d, "", "grant what is missing, or connect as the table's owner", "to load `%s`, this user lacks %s", d.spec.Name, strings.Join(lacking, ", "))
	}
	if d.RowSecurity = d.existing.RowSecurity; d.RowSecurity && !p.settings.RowSecurity {
		p.refuse(d, "", "connect as a user who bypasses it, or set `row_security: true` on the connection to load under its policies",
			"row-level security applies to `%s`, so this user may not see or write all of its rows", d.spec.Name)
	}
}

func (d *draft) listConstraints() {
	for _, relation := range d.family {
		for _, constraint := range relation.Constraints {
			d.Constraints[constraint.Name] = Constraint{Columns: constraint.Columns}
			d.Deferred = d.Deferred || constraint.Deferrable
		}
		d.Deferred = d.Deferred || slices.ContainsFunc(relation.ReferencedBy, func(c catalog.Constraint) bool { return c.Deferrable })
		for _, index := range relation.Indexes {
			if index.Unique {
				d.Constraints[index.Name] = Constraint{Columns: index.Columns()}
			}
		}
	}
}

// postponeIndexes drops the plain indexes that can be made again just as they are.
func (p *planner) postponeIndexes(d *draft) {
	if !p.settings.DropIndexes || d.deletes() {
		return
	}
	for _, relation := range d.family {
		for _, index := range relation.Indexes {
			if index.Unique || index.Constraint != "" {
				continue
			}
			if !relation.Can.Own || relation.Kind != catalog.Table || index.Derived || index.Clustered || index.Tablespace != "" {
				d.note("the index `%s` stays in place", index.Name)
				continue
			}
			name := catalog.Name{Schema: relation.Name.Schema, Name: index.Name}.SQL()
			d.Prepare = append(d.Prepare, "DROP INDEX "+name)
			d.Steps = append(d.Steps, Step{Table: relation.Name, Name: index.Name, Build: withComment(index.Definition, "INDEX "+name, index.Comment)})
		}
	}
}
