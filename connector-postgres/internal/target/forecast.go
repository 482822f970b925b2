package target

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/registry"
)

// forecast tells a dry run which unique indexes and checks it can try, and which other constraints it can't. It must come before
// moveEarlySteps. A new table's other rules are the source's, which the rows already meet.
func (p *planner) forecast(d *draft) {
	f := &registry.Forecast{}
	untried := func(format string, args ...any) {
		if thing := fmt.Sprintf(format, args...); !slices.Contains(f.Untried, thing) {
			f.Untried = append(f.Untried, thing)
		}
	}
	for _, step := range d.Steps {
		if step.Unique != nil {
			f.Uniques = append(f.Uniques, registry.Unique{Name: step.Name, Columns: step.Unique, NullsEqual: nullsEqual(step.Build), Late: !d.early[step.Name]})
		} else if d.early[step.Name] {
			untried("the unique index `%s`", step.Name)
		}
	}
	for _, relation := range d.family {
		for _, index := range relation.Indexes {
			if !index.Unique || index.Derived && relation != d.existing {
				continue
			}
			plain := !index.Partial && relation == d.existing && !slices.ContainsFunc(index.Columns(), func(name string) bool { return !d.fills(name) })
			if plain {
				f.Uniques = append(f.Uniques, registry.Unique{Name: index.Name, Columns: index.Columns(), NullsEqual: nullsEqual(index.Definition)})
			}
			switch {
			case !plain:
				untried("the unique index `%s`", index.Name)
			case slices.ContainsFunc(index.Columns(), func(name string) bool { return comparesLoosely(relation.Column(name)) }):
				untried("whether `%s` takes values for equal that are spelled differently", index.Name)
			}
		}
		for _, constraint := range relation.Constraints {
			switch {
			case constraint.Kind == catalog.Check:
				if !d.triesCheck(relation, constraint) {
					untried("the check `%s`", constraint.Name)
				}
			case constraint.Kind == catalog.Exclusion:
				untried("the exclusion constraint `%s`", constraint.Name)
			case constraint.Kind == catalog.ForeignKey && p.draftOf(constraint.References) == nil:
				untried("the foreign key `%s`", constraint.Name)
			}
		}
		for _, constraint := range relation.ReferencedBy {
			if d.deletes() && d.plan.HadRows && p.draftOf(constraint.Table) == nil {
				untried("whether `%s` refers to a row that would go", constraint.Table)
			}
		}
	}
	if d.existing != nil {
		for i, column := range d.Columns {
			if t := d.types[column.Name]; t != nil && t.Kind == catalog.Domain && d.plan.Columns[i].Type.Kind == registry.KindOpaque {
				untried("the checks of the domain `%s`", t.Name)
			}
		}
		if d.existing.Kind == catalog.PartitionedTable {
			untried("whether each row has a partition")
		}
	}
	if d.Fires {
		untried("its triggers and rules")
	}
	if d.RowSecurity {
		untried("its row security policies")
	}
	d.plan.Forecast = f
}

// triesCheck adds a check to the table's Checks if the flow's rows alone decide it. It reports whether a dry run will try it.
func (d *draft) triesCheck(relation *catalog.Relation, constraint catalog.Constraint) bool {
	if relation != d.existing { // a partition has a copy of each of its table's checks
		return slices.ContainsFunc(d.Checks, func(check Check) bool { return check.Name == constraint.Name })
	}
	// A trigger may correct a row, a sync may leave alone one that breaks a NOT VALID check, and a user's function may write.
	if d.Fires || constraint.NotValid || len(constraint.Uses.Others)+len(constraint.Uses.Sequences) > 0 {
		return false
	}
	if readsWholeRow := ddl.Has(constraint.Definition, ".", "*"); readsWholeRow || len(constraint.Columns) == 0 {
		return false
	}
	check := Check{Name: constraint.Name, Condition: rules.Check(constraint.Definition)}
	for _, name := range constraint.Columns {
		i := slices.IndexFunc(d.Columns, func(column Column) bool { return column.Name == name })
		if i < 0 {
			return false
		}
		column := d.Columns[i]
		if kind := column.Codec.Type.Kind; kind == registry.KindOpaque || kind == registry.KindArray ||
			column.Generated || column.Absent || column.Default != "" || relation.Column(name).Collation != nil {
			return false
		}
		check.Columns = append(check.Columns, i)
	}
	d.Checks = append(d.Checks, check)
	return true
}

func nullsEqual(index string) bool { return ddl.Has(index, "NULLS", "NOT", "DISTINCT") }

// comparesLoosely reports whether different texts may be equal in a column, as in one of type citext.
func comparesLoosely(column *catalog.Column) bool {
	return column.Nondeterministic || column.Type.Underlying().Extension != ""
}
