package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// describe reads the catalog again, since a foreign key may have been added after the plan was made. The lock prevents further
// ones.
func (c *changes) describe(ctx context.Context) error {
	var tables []table
	for _, t := range c.changed() {
		tables = append(tables, t.table)
	}
	if err := c.exec(ctx, "LOCK TABLE "+rowsOf(tables)+" IN ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	return c.tentatively(ctx, func() error {
		known := described{}
		if err := c.describeFamilies(ctx, known); err != nil {
			return err
		}
		return c.describeLinks(ctx, known)
	})
}

// described has tables by name. Each comes with the target that it belongs to, if it is a target or a partition of one.
type described map[catalog.Name]end

func (c *changes) describeMore(ctx context.Context, known described, names []catalog.Name) error {
	names = slices.DeleteFunc(names, func(name catalog.Name) bool { return known[name].relation != nil })
	if len(names) == 0 {
		return nil
	}
	relations, err := catalog.Describe(ctx, c.Conn, names)
	for i, relation := range relations {
		if relation == nil {
			return registry.Classify(registry.Transient, fmt.Errorf("the table `%s` was dropped just now", names[i]))
		}
		known[names[i]] = end{known[names[i]].change, relation}
	}
	return err
}

func (c *changes) describeFamilies(ctx context.Context, known described) error {
	var roots, partitions []catalog.Name
	for _, t := range c.targets {
		if known[t.Name] = (end{change: t}); t.puts != nil || t.Partitioned {
			roots = append(roots, t.Name)
		}
	}
	if err := c.describeMore(ctx, known, roots); err != nil {
		return err
	}
	for _, t := range c.targets {
		for _, name := range known[t.Name].relation.PartitionNames() {
			if known[name] = (end{change: t}); t.puts != nil {
				partitions = append(partitions, name)
			}
		}
	}
	err := c.describeMore(ctx, known, partitions)
	for _, t := range c.changed() {
		for _, name := range append([]catalog.Name{t.Name}, known[t.Name].relation.PartitionNames()...) {
			t.family = append(t.family, known[name].relation)
		}
	}
	return err
}

func (c *changes) describeLinks(ctx context.Context, known described) error {
	var keys []catalog.Constraint
	var names []catalog.Name
	seen := map[[3]string]bool{}
	for _, t := range c.changed() {
		for _, key := range slices.Concat(target.Referrers(t.family), ownKeys(t.family)) {
			// A key over a period has no action, and is left to the server.
			if id := [3]string{key.Table.SQL(), key.References.SQL(), key.Name}; !seen[id] && !ddl.Has(key.Definition, "PERIOD") {
				seen[id], keys, names = true, append(keys, key), append(names, key.Table, key.References)
			}
		}
	}
	err := c.describeMore(ctx, known, names)
	for _, key := range keys {
		c.links = append(c.links, link{Constraint: key, from: known[key.Table], to: known[key.References]})
	}
	return err
}

func ownKeys(family []*catalog.Relation) (keys []catalog.Constraint) {
	for _, relation := range family {
		for _, key := range relation.Constraints {
			if key.Kind == catalog.ForeignKey && ddl.IsEnforced(key.Definition) && (!key.Derived || relation == family[0] && relation.IsPartition) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
