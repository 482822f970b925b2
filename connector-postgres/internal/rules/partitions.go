package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/registry"
)

// ofPartitions lists the rules that partitions have and their table doesn't, in the form that one plain table needs. A rule that
// every partition has applies to all rows. Any other is limited to its partition's bounds. So is every unique key, since it holds
// only within one partition.
func (t Table) ofPartitions() (all []Rule) {
	type found struct {
		Rule
		in *catalog.Relation
	}
	var own []found
	leaves, sharing := 0, map[string]int{}
	byName := map[catalog.Name]*catalog.Relation{}
	for _, partition := range t.Partitions {
		byName[partition.Name] = partition
	}
	for _, partition := range t.Partitions {
		parent := t.Relation
		if len(partition.Parents) > 0 {
			parent = cmp.Or(byName[partition.Parents[0]], parent)
		}
		isLeaf := partition.Kind != catalog.PartitionedTable
		if isLeaf {
			leaves++
		}
		for _, r := range onlyIn(partition, parent) {
			if own = append(own, found{r, partition}); isLeaf {
				sharing[r.SQL]++
			}
		}
	}
	listed := map[string]bool{}
	for _, r := range own {
		// An index that enforces nothing serves the partition's rows just as well if it has the others too.
		whole := r.Kind == registry.Indexes || r.Physical == nil && sharing[r.SQL] == leaves
		switch {
		case !whole:
			all = append(all, t.bounded(r.Rule, r.in))
		case !listed[r.SQL]:
			all, listed[r.SQL] = append(all, r.Rule), true
		}
	}
	return all
}

// onlyIn lists a partition's rules, less those that it has from its parent.
func onlyIn(partition, parent *catalog.Relation) []Rule {
	own := slices.DeleteFunc(ofConstraints(partition), func(r Rule) bool {
		if r.Physical == nil {
			return r.Constraint.Derived || r.Constraint.Inherited
		}
		// The parent's index is not listed while it is invalid, as it is until every partition has its part.
		return r.Physical.Derived && slices.ContainsFunc(parent.Indexes, func(index catalog.Index) bool {
			return index.Unique == r.Physical.Unique && slices.Equal(index.Columns(), r.Physical.Columns())
		})
	})
	for _, column := range partition.Columns {
		if inParent := parent.Column(column.Name); column.NotNull && inParent != nil && !inParent.NotNull {
			r := newRule(registry.Checks, partition.Name, column.Name+".not_null", "the NOT NULL of `%s` in `%s`", column.Name, partition.Name)
			r.SQL, r.Uses.Columns = notNullCheck(column.Name), []string{column.Name}
			r.Constraint = &catalog.Constraint{Name: partition.Name.Name + "_" + column.Name + "_check", Kind: catalog.Check, Columns: r.Uses.Columns}
			own = append(own, r)
		}
	}
	return own
}

// bounded limits a partition's rule to its rows.
func (t Table) bounded(r Rule, partition *catalog.Relation) Rule {
	bound := partition.PartitionBound
	if r.Physical != nil {
		index := *r.Physical
		index.Primary, index.Partial = false, index.Partial || bound != ""
		r.Kind, r.Physical = registry.UniqueIndexes, &index
	}
	if bound == "" { // the default partition, with none beside it
		return r
	}
	r.Bounded = true
	keys := slices.DeleteFunc(ddl.Columns(bound), func(name string) bool { return t.Column(name) == nil })
	r.Uses.Columns = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Uses.Columns, keys))))
	switch {
	case ddl.Has(bound, "satisfies_hash_partition"):
		r.Obstacle = "it holds only in the hash partition `" + partition.Name.String() + "`"
	case r.Kind == registry.ForeignKeys || r.Physical != nil && r.Physical.Deferrable:
		r.Obstacle = "it holds only in the partition `" + partition.Name.String() + "`"
	case r.Kind == registry.Checks:
		check := Check(r.SQL)
		r.SQL = "CHECK ((NOT " + bound + " OR " + check + "))" + strings.ReplaceAll(r.SQL[len("CHECK ")+len(check):], " NO INHERIT", "")
	case r.Physical.Unique:
		r.SQL, r.Constraint = within(r.SQL, bound), nil
	default:
		exclusion := *r.Constraint
		exclusion.Definition = within(exclusion.Definition, bound)
		r.SQL, r.Constraint = within(r.SQL, bound), &exclusion
	}
	return r
}

// within adds to the predicate of an index or an exclusion constraint.
func within(definition, bound string) string {
	if predicate := strings.TrimPrefix(ddl.From(definition, "WHERE"), "WHERE "); predicate != "" {
		bound = predicate + " AND " + bound
	}
	return ddl.Before(definition, "WHERE") + " WHERE (" + bound + ")"
}
