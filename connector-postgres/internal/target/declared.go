package target

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// This file sees to what a flow declares: `unique`, `indexes` and `or_default`.

// declareIndexes gives a new table the flow's indexes, less those that it gets anyway.
func (p *planner) declareIndexes(d *draft) {
	for _, index := range d.spec.Indexes {
		served := func(unique []string) bool {
			return sameSet(unique, index.Columns) && index.Unique || !index.Unique && startsWith(unique, index.Columns)
		}
		if served(d.spec.Key) || slices.ContainsFunc(d.Steps, func(step Step) bool { return served(step.Unique) }) {
			continue
		}
		ix := portableIndex{Index: &registry.Index{}, unique: index.Unique}
		for _, name := range index.Columns {
			t := storable(d.spec.Columns[slices.IndexFunc(d.spec.Columns, func(c registry.ColumnSpec) bool { return c.Name == name })].Type)
			if t.Verbatim || t.Elem != nil && t.Elem.Verbatim {
				p.refuse(d, name, "cast it to `jsonb` or `text`", "an index of `%s` holds `%s`, and PostgreSQL can't compare `json`", d.spec.Name, name)
			} else if (t.Kind == registry.KindJSON || t.Kind == registry.KindArray) && !index.Unique && len(index.Columns) > 1 {
				p.refuse(d, name, "give it an index of its own", "`%s` is `%s`, which can't share an index with other columns", name, t)
			}
			ix.parts = append(ix.parts, indexPart{column: name, sql: session.Quote(name), kind: t.Kind})
		}
		body, roomy := ix.bodies(p.database.Version)
		step := Step{Table: d.Name, Name: p.indexName(d, d.Name.Name+"_"+strings.Join(index.Columns, "_"), indexSuffix(index.Unique))}
		if step.Build = createIndex(index.Unique, step.Name, d.Name, body); index.Unique {
			step.Unique, d.early[step.Name], d.earlyBodies = index.Columns, true, append(d.earlyBodies, [2]string{step.Name, body})
		} else if roomy != "" {
			step.Build = p.orElse(d, false, step.Name, body, roomy)
		}
		d.Constraints[step.Name] = Constraint{Columns: index.Columns}
		d.Steps = append(d.Steps, step)
	}
}

func indexSuffix(unique bool) string {
	if unique {
		return "_key"
	}
	return "_idx"
}

// findDeclaredIndexes refuses a table that exists and would let through what `unique` forbids.
func (p *planner) findDeclaredIndexes(d *draft) {
	for _, index := range d.spec.Indexes {
		switch {
		case slices.ContainsFunc(d.existing.Indexes, func(has catalog.Index) bool {
			if index.Unique {
				return has.Unique && !has.Partial && catalog.ContainsAll(index.Columns, has.Columns())
			}
			return startsWith(has.Columns(), index.Columns)
		}):
		case index.Unique:
			p.refuse(d, "", "add the index to the table, or leave it out of `unique`", "the table `%s` exists, and has no unique index on %s", d.spec.Name, Listed(index.Columns))
		default:
			d.note("the table exists, so no index on %s is added", Listed(index.Columns))
		}
	}
}

// findDefault gives the column that was just added the default that `or_default` asks for.
func (p *planner) findDefault(d *draft, column *catalog.Column) {
	definition := column.Default
	if definition == "" {
		definition = column.Type.Default
	}
	planned := &d.plan.Columns[len(d.plan.Columns)-1]
	switch {
	case strings.HasPrefix(definition, "ARRAY[]::"):
		planned.Default = new("{}")
	case column.Generated != "":
		p.refuse(d, column.Name, "leave the column out", "`%s` is a generated column, which has no default for `or_default`", column.Name)
	case Varies(column), crossesZones(definition, &column.Type):
		p.leaveDefaultToServer(d, column, definition)
	case strings.HasPrefix(definition, "'"):
		planned.Default = new(strings.ReplaceAll(definition[1:strings.LastIndex(definition, "'")], "''", "'"))
	case definition != "":
		planned.Default = &definition
	}
}

// crossesZones reports whether the server converts a literal default by the session's time zone. For example, a column that was
// altered from timestamp to timestamptz keeps its default '2020-01-02 00:00:00'::timestamp without time zone.
func crossesZones(definition string, t *catalog.Type) bool {
	isZoned := func(sql string) bool { return strings.HasSuffix(strings.TrimRight(sql, "[]"), " with time zone") }
	literalType := ddl.From(definition, "::")
	return literalType != "" && !strings.Contains(literalType, ".") && isZoned(literalType) != isZoned(t.Underlying().SQL)
}

// leaveDefaultToServer has the nulls of the column that was just added filled as their rows are stored.
func (p *planner) leaveDefaultToServer(d *draft, column *catalog.Column, definition string) {
	const why = "the server computes the default of `%s`, so "
	switch {
	case len(d.plan.Key) == 0 || slices.Contains(d.plan.Key, column.Name):
		p.refuse(d, column.Name, "give the target a `key:` without that column, or give the value with `coalesce`", why+"its rows need another key to be verified by", column.Name)
	case refusesNull(&column.Type):
		p.refuse(d, column.Name, "give the value with `coalesce`", why+"a null must reach the server, and the column's domain takes none", column.Name)
	}
	for _, sequence := range sequencesOf(d.existing, column) {
		if !sequence.CanUse && !d.spec.ReadOnly {
			p.refuse(d, column.Name, "grant USAGE on the sequence", "this user may not use the sequence `%s`, which gives the default of `%s`", sequence.Name, column.Name)
		}
		if column.Identity != "" {
			definition = "nextval(" + session.Literal(sequence.Name.SQL()) + ")"
		}
	}
	last := len(d.Columns) - 1
	d.Columns[last].Default = "(" + definition + ")::" + column.Type.SQL
	d.plan.Columns[last].ServerDefault, d.plan.FillsUnwritten = true, true
	d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
		Kind: "server_defaults_not_verified", Count: 1, One: "column's computed defaults not verified", Many: "columns' computed defaults not verified",
		Detail: fmt.Sprintf("where the source has null, `%s` in `%s` has a value that the server computed, which is not verified", column.Name, d.spec.Name),
	})
}
