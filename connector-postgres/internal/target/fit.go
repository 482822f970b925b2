package target

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const modesHelp = "set `mode: append` to add to its rows, `mode: upsert` to replace rows by key, or `mode: replace` to replace them all"

// fit plans the load of a table that exists.
func (p *planner) fit(d *draft) {
	table := d.existing
	d.plan.Exists, d.OID, d.PriorRun = true, table.OID, d.prior.Run
	d.plan.Unloaded = d.prior.OID != d.OID
	if !isTable(table) {
		p.refuse(d, "", "rename the target", "`%s` exists and is not a table", d.Name)
		return
	}
	if d.plan.HadRows && d.spec.Mode == registry.ModeInsert {
		help := modesHelp
		if !d.plan.Unloaded {
			help = "an earlier run loaded it: see `status`, and `resume` that run if it did not finish, or `undo` it; otherwise " + help
		}
		p.refuse(d, "", help, "the table `%s` is not empty", d.spec.Name)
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
	p.checkUnfilled(d)
	d.clearVanished()
	p.checkPrivileges(d)
	p.checkTriggers(d)
	d.listConstraints()
	p.setIndexesAside(d)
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
	d.Shape = append(d.Shape, books.ShapeOf(column))
	d.add(spec, Column{
		SQL: column.Type.SQL, Codec: d.codecFor(spec, &column.Type), Generated: column.Generated != "", Fixed: column.Identity == "a",
	}, column.NotNull || refusesNull(&column.Type))
	column.Type.Walk(func(t *catalog.Type) {
		if t.Extension != "" {
			d.useSchema(t.Name.Schema)
		}
	})
	if column.Generated != "" {
		d.note("the server computes `%s`, and verification compares it with the flow's value", spec.Name)
	}
	p.fitSequences(d, spec, column)
}

// checkUnfilled looks at the columns that the flow leaves to the table.
func (p *planner) checkUnfilled(d *draft) {
	triggersFill := p.settings.Triggers == "fire" && d.spec.Mode != registry.ModeReplace &&
		slices.ContainsFunc(d.existing.Triggers, func(t catalog.Trigger) bool { return t.OnInsert })
	for i := range d.existing.Columns {
		column := &d.existing.Columns[i]
		if d.fills(column.Name) || column.Identity != "" {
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
	return d.spec.Mode == registry.ModeReplace || d.spec.Mode == registry.ModeUpsert && d.spec.Parent != ""
}

func (p *planner) checkPrivileges(d *draft) {
	can := d.existing.Can
	canInsert := can.Insert || d.spec.Mode != registry.ModeReplace && !slices.ContainsFunc(d.existing.Columns, func(c catalog.Column) bool {
		return d.fills(c.Name) && !c.CanInsert
	})
	var lacking []string
	for privilege, lacks := range map[string]bool{
		"USAGE on its schema": !can.UseSchema, "SELECT": !can.Select, "INSERT": !canInsert,
		"UPDATE": !can.Update && d.spec.Mode == registry.ModeUpsert, "DELETE": !can.Delete && d.deletes(),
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

// triggers names those that the load would fire, of the ones that are enabled in one of these ways.
func (d *draft) triggers(enabled ...string) (names []string) {
	for _, relation := range d.family {
		for _, t := range relation.Triggers {
			fires := t.OnInsert || t.OnUpdate && d.spec.Mode == registry.ModeUpsert || t.OnDelete && d.deletes()
			if fires && slices.Contains(enabled, t.Enabled) && !slices.Contains(names, t.Name) {
				names = append(names, t.Name)
			}
		}
	}
	return names
}

func (p *planner) checkTriggers(d *draft) {
	firing := d.triggers("O", "A")
	switch {
	case len(firing) == 0:
	case p.settings.Triggers == "fire":
		d.Deferred = true // a constraint trigger may be
		d.note("the load fires %s", Listed(firing))
	case p.settings.Triggers != "skip":
		help := "set `triggers: fire` or `triggers: skip` on the connection"
		for _, key := range d.existing.Constraints {
			if key.References == d.Name {
				help += "; either way `" + key.Name + "`, by which the table refers to itself, is checked"
			}
		}
		p.refuse(d, "", help, "loading `%s` would fire its triggers: %s", d.spec.Name, Listed(firing))
	case !p.database.CanSkipTriggers:
		p.refuse(d, "", "connect as a superuser, grant SET on `session_replication_role`, or set `triggers: fire`",
			"this user may not skip the triggers of `%s`", d.spec.Name)
	default:
		d.note("the load skips %s", Listed(firing))
	}
}

// skipsTriggers reports whether a target's transactions run in replica mode. That holds for all that
// share one: the targets of a flow, and those that are replaced.
func (p *planner) skipsTriggers(d *draft) bool {
	return p.settings.Triggers == "skip" && slices.ContainsFunc(p.drafts, func(other *draft) bool {
		together := other.spec.Flow == d.spec.Flow || other.spec.Mode == registry.ModeReplace && d.spec.Mode == registry.ModeReplace
		return together && len(other.triggers("O", "A")) > 0
	})
}

func (p *planner) planSkipping(d *draft) {
	if d.SkipTriggers = p.skipsTriggers(d); !d.SkipTriggers || d.existing == nil {
		return
	}
	if always := d.triggers("A", "R"); len(always) > 0 {
		p.refuse(d, "", "disable them for the load, or set `triggers: fire`", "triggers of `%s` fire in replica mode too, so they can't be skipped: %s", d.spec.Name, Listed(always))
	}
	for _, index := range d.existing.Indexes {
		if index.Deferrable && index.Unique {
			d.Unchecked = append(d.Unchecked, index.Columns())
		} else if index.Deferrable {
			p.refuse(d, "", "set `triggers: fire`", "skipping the triggers of `%s` would also skip its deferrable constraint `%s`", d.spec.Name, index.Name)
		}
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

// setIndexesAside drops the plain indexes that can be made again just as they are.
func (p *planner) setIndexesAside(d *draft) {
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

// leftOver returns what an earlier run has yet to build or restore on the table.
func (d *draft) leftOver() (later Later) {
	if d.existing != nil && d.prior.OID == d.OID && json.Unmarshal(d.prior.Pending, &later) != nil {
		return Later{}
	}
	later.Steps = slices.DeleteFunc(later.Steps, func(step Step) bool {
		i := slices.IndexFunc(d.family, func(r *catalog.Relation) bool { return r.Name == step.Table })
		return i < 0 || step.Primary && d.existing.PrimaryKey() != nil ||
			slices.ContainsFunc(d.family[i].Constraints, func(c catalog.Constraint) bool { return c.Name == step.Name }) ||
			slices.ContainsFunc(d.family[i].Indexes, func(index catalog.Index) bool { return index.Name == step.Name })
	})
	return later
}

// inherit takes on what an unfinished run left undone, which would otherwise be lost with it.
func (d *draft) inherit() {
	later := d.leftOver()
	if len(later.Steps)+len(later.ForeignKeys) == 0 {
		return
	}
	d.note("run %s did not finish, so this one builds the keys and indexes that it left out", d.prior.Run)
	for _, step := range later.Steps {
		d.Constraints[step.Name] = Constraint{Columns: step.Unique}
		mayWait := step.Unique == nil || d.keyProven() && sameSet(step.Unique, d.plan.Key) && d.spec.Mode != registry.ModeUpsert
		d.early[step.Name] = !mayWait && !d.plan.HadRows
	}
	d.Steps, d.ForeignKeys = append(d.Steps, later.Steps...), append(d.ForeignKeys, later.ForeignKeys...)
}
