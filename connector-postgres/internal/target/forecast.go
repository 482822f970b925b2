package target

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/registry"
)

// forecast tells a dry run which unique indexes it can check, and which other constraints it can't. It must come before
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
				untried("the check `%s`", constraint.Name)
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

func nullsEqual(index string) bool { return ddl.Has(index, "NULLS", "NOT", "DISTINCT") }

// comparesLoosely reports whether different texts may be equal in a column, as in one of type citext.
func comparesLoosely(column *catalog.Column) bool {
	return column.Nondeterministic || column.Type.Underlying().Extension != ""
}
