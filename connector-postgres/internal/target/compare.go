package target

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/registry"
)

// compareRules finds which of its source's rules a table made beforehand has.
func (d *draft) compareRules() {
	d.plan.RowSecurity = d.existing.HasPolicies
	if len(d.Columns) < len(d.spec.Columns) {
		return // it is no table
	}
	theirs := rules.Table{Relation: d.existing, Needs: catalog.Needs{Partitions: d.family[1:]}}.Rules()
	for _, r := range d.rules {
		columns := d.renamed(r.Fields)
		switch {
		case slices.ContainsFunc(columns, func(name string) bool { return d.existing.Column(name) == nil }):
		case d.source == nil && r.Index != nil:
			if d.hasPortableIndex(r, theirs) {
				d.keepPortable(r)
			}
		case d.hasRule(r, columns, theirs):
			d.keep(r)
		}
		if _, decided := d.plan.Rules[r.RuleID]; !decided {
			d.compareKeyRule(r)
		}
	}
	d.findRecomputed()
}

// compareKeyRule judges a rule that the table may have on its own key, in place of the source's columns.
func (d *draft) compareKeyRule(r rules.Rule) {
	key := d.plan.Key
	switch r.Kind {
	case registry.PrimaryKeys, registry.UniqueIndexes:
		// The engine would count the key as keeping this rule. But with no index, nothing keeps it unique after the load.
		if len(key) > 0 && !d.hasPlainIndex(true, key) {
			d.lose(r, obstacle{why: "the target was made without it"})
		}
	case registry.Defaults:
		numbered := func(spec registry.ColumnSpec) bool {
			column := d.existing.Column(spec.Name)
			return spec.Encodes == r.Fields[0] && column != nil && (column.Identity != "" || ddl.IsNextval(column.Default))
		}
		if r.Domain == nil && counts(r) && slices.ContainsFunc(d.spec.Columns, numbered) {
			d.keep(r)
		}
	default:
	}
}

// counts reports whether a default numbers its rows, as an identity or a serial does.
func counts(r rules.Rule) bool { return r.SQL == "" || ddl.IsNextval(r.SQL) }

// findRecomputed finds the columns that both tables generate, from others that the flow changes or drops.
func (d *draft) findRecomputed() {
	for i, spec := range d.spec.Columns[:len(d.Columns)] {
		if r := d.ruleOn(spec.Field, registry.GeneratedColumns); r != nil && d.Columns[i].Generated &&
			(!d.has(r.Fields) || d.changes(r.Fields)) && !slices.Contains(d.plan.Key, spec.Name) {
			d.recompute(i)
		}
	}
}

func (d *draft) hasRule(r rules.Rule, columns []string, theirs []rules.Rule) bool {
	sql := d.renames.Apply(r.SQL)
	like := func(alike func(rules.Rule) bool) bool {
		return slices.ContainsFunc(theirs, func(other rules.Rule) bool { return other.Kind == r.Kind && alike(other) })
	}
	onColumn := func(other rules.Rule) bool { return slices.Equal(other.Fields[:1], columns[:1]) }
	switch r.Kind {
	case registry.NotNulls:
		column := d.existing.Column(columns[0])
		return column.NotNull || refusesNull(&column.Type)
	case registry.Defaults:
		return like(func(other rules.Rule) bool {
			return (onColumn(other) || r.Domain != nil) && (ddl.Alike(sql, other.SQL) || counts(r) && counts(other))
		})
	case registry.GeneratedColumns:
		return like(func(other rules.Rule) bool { return onColumn(other) && ddl.Alike(sql, other.SQL) })
	case registry.Locale:
		return like(func(other rules.Rule) bool {
			return onColumn(other) && r.Column != nil && other.Column.Collation.Name.Name == r.Column.Collation.Name.Name
		})
	case registry.Checks:
		return r.SQL != "" && like(func(other rules.Rule) bool { return ddl.Alike(rules.Check(sql), rules.Check(other.SQL)) }) || d.isOwed(r)
	case registry.ForeignKeys:
		return like(func(other rules.Rule) bool { return slices.Equal(other.Fields, columns) }) ||
			slices.ContainsFunc(d.ForeignKeys, func(key ForeignKey) bool { return slices.Equal(key.Columns, columns) })
	case registry.Policies:
		return like(func(other rules.Rule) bool {
			a, b := r.Policy, other.Policy
			return a == nil && b == nil || a != nil && b != nil && a.Command == b.Command && a.Restrictive == b.Restrictive && ddl.Alike(sql, other.SQL)
		})
	case registry.Triggers:
		return like(func(other rules.Rule) bool { return other.Label == r.Label })
	case registry.RowSecurity:
		return d.existing.HasPolicies
	default:
		if r.Physical == nil {
			return false
		}
		plain := r.Physical.Method == "btree" && !r.Physical.Partial
		return hasIndex(theirs, r.Kind != registry.Indexes, sql) || plain && d.hasPlainIndex(r.Physical.Unique, d.renamed(r.Physical.Columns())) || d.isOwed(r)
	}
}

// isOwed reports whether an unfinished run has yet to build a rule, which this one then does.
func (d *draft) isOwed(r rules.Rule) bool {
	var name string
	switch {
	case r.Physical != nil:
		name = r.Physical.Name
	case r.Constraint != nil:
		name = r.Constraint.Name
	default:
		return false
	}
	stem, suffix := d.follow(name)
	return slices.ContainsFunc(d.Steps, func(step Step) bool { return step.Name == name || step.Name == stem+suffix })
}

func hasIndex(theirs []rules.Rule, enforcing bool, body string) bool {
	return slices.ContainsFunc(theirs, func(other rules.Rule) bool {
		return other.Physical != nil && (!enforcing || other.Kind != registry.Indexes) && ddl.Alike(body, other.SQL)
	})
}

// hasPlainIndex reports whether the table has an index that does all that one over these columns would.
func (d *draft) hasPlainIndex(unique bool, columns []string) bool {
	if slices.Contains(columns, "") {
		return false
	}
	owed, _ := d.uniqueOn(columns)
	return owed != "" || slices.ContainsFunc(d.existing.Indexes, func(index catalog.Index) bool {
		return !index.Partial && (unique && index.Unique && catalog.ContainsAll(columns, index.Columns()) || !unique && startsWith(index.Columns(), columns))
	})
}

func (d *draft) hasPortableIndex(r rules.Rule, theirs []rules.Rule) bool {
	ix, ok := d.translate(r)
	if !ok {
		return false
	}
	for _, version := range []int{14, 15} { // with and without NULLS NOT DISTINCT
		if body, roomy := ix.bodies(version); hasIndex(theirs, ix.unique, body) || roomy != "" && hasIndex(theirs, ix.unique, roomy) {
			return true
		}
	}
	return d.hasPlainIndex(ix.unique, ix.columns())
}
