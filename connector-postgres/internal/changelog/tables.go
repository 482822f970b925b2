package changelog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// table is one of a log's entities, as it was discovered.
type table struct {
	*catalog.Relation
	entity registry.Entity
	// entries are the indexes of the log's entries for this table. wanted are those among them that ask for its
	// changes.
	entries, wanted []int
	// selected are the columns that any of them selects.
	selected []*catalog.Column
	// types are the enums and composite types that its columns are made of.
	types map[uint32]*catalog.Type
}

// tablesOf returns a log's entities, each once, and what to survey of them.
func (f *Follower) tablesOf(name logName, log registry.Log) ([]*table, scope, error) {
	var tables []*table
	byOID := make(map[uint32]*table, len(log.Entries))
	asked, types := scope{Name: name, List: log.WholeSchema}, map[uint32]*catalog.Type{}
	for i, entry := range log.Entries {
		relation, err := f.settings.Relations.Of(entry.Entity.Detail)
		if err != nil {
			return nil, asked, fmt.Errorf("`%s` was not discovered in PostgreSQL: %w", entry.Entity.Name, err)
		}
		t := byOID[relation.OID]
		if t == nil {
			t = &table{Relation: relation, entity: entry.Entity, types: alterableTypes(relation)}
			byOID[relation.OID], tables, asked.Tables = t, append(tables, t), append(asked.Tables, relation.OID)
			maps.Copy(types, t.types)
		}
		if t.entries = append(t.entries, i); len(entry.Selections) > 0 {
			t.wanted = append(t.wanted, i)
		}
		for _, selection := range entry.Selections {
			column, err := t.Selected(selection)
			if err != nil {
				return nil, asked, err
			}
			t.selected = append(t.selected, column)
		}
	}
	asked.discovered, asked.Types = tables, slices.Sorted(maps.Keys(types))
	return tables, asked, nil
}

func alterableTypes(relation *catalog.Relation) (types map[uint32]*catalog.Type) {
	for i := range relation.Columns {
		relation.Columns[i].Type.Walk(func(part *catalog.Type) {
			if part.Kind == catalog.Enum || part.Kind == catalog.Composite {
				if types == nil {
					types = map[uint32]*catalog.Type{}
				}
				types[part.OID] = part
			}
		})
	}
	return types
}

func (t *table) keyed() bool { return len(t.entity.Key) > 0 }

// coverage says how far the log of a server of some version can show the table's changes.
func (t *table) coverage(facts *tableFacts, version int) registry.Coverage {
	if reason := t.whyNotLogged(facts); reason != "" {
		return registry.Coverage{Level: registry.NotLogged, Reason: reason}
	}
	for _, leaf := range facts.Leaves {
		identity := leaf.identity(facts, version)
		switch mend := "`ALTER TABLE " + leaf.Name.SQL() + " REPLICA IDENTITY FULL`"; {
		case t.keyed() && !catalog.ContainsAll(identity, t.entity.Key) && leaf.Full:
			return registry.Coverage{Level: registry.NotLogged, Reason: fmt.Sprintf("the replica identity of `%s` holds a generated column", leaf.Name)}
		case t.keyed() && !catalog.ContainsAll(identity, t.entity.Key):
			return registry.Coverage{Level: registry.NotLogged, Reason: fmt.Sprintf("the replica identity of `%s` lacks its key; %s would add it", leaf.Name, mend)}
		case !t.keyed() && (!leaf.Full || identity == nil):
			return registry.Coverage{Level: registry.ByInserts, Reason: fmt.Sprintf("`%s` has no key, so the log shows only its inserts; after %s it would show the rest", leaf.Name, mend)}
		}
	}
	if t.keyed() {
		return registry.Coverage{Level: registry.ByKey}
	}
	return registry.Coverage{Level: registry.ByRows}
}

var unloggedKinds = map[catalog.RelationKind]string{
	catalog.View: "a view", catalog.MaterializedView: "a materialized view", catalog.ForeignTable: "a foreign table",
}

func (t *table) whyNotLogged(facts *tableFacts) string {
	for _, leaf := range facts.Leaves {
		if kind := unloggedKinds[leaf.Kind]; kind != "" {
			return fmt.Sprintf("`%s` is %s", leaf.Name, kind)
		} else if !leaf.Logged {
			return fmt.Sprintf("`%s` is not logged", leaf.Name)
		}
	}
	if facts.RowSecurity {
		return "row-level security can show or hide a row that has not changed"
	}
	for _, column := range facts.Columns {
		selected := slices.ContainsFunc(t.selected, func(c *catalog.Column) bool { return c.Name == column.Name })
		if column.Generated && (selected || slices.Contains(t.entity.Key, column.Name)) {
			return fmt.Sprintf("the log leaves out the generated column `%s`", column.Name)
		}
	}
	for _, column := range t.selected {
		if column.Type.Underlying().OID == pgtype.XMLOID {
			return fmt.Sprintf("the log rewrites the declarations in the XML column `%s`", column.Name)
		}
	}
	return ""
}

// identity returns the columns that the log gives of an updated or deleted row. It returns nil if publishing the
// table's updates would make them fail: when there are no such columns or, from version 18 on, when one is generated.
func (l leaf) identity(facts *tableFacts, version int) []string {
	var names []string
	for _, column := range facts.Columns {
		if l.Full || slices.Contains(l.Identity, column.Name) {
			if column.Generated && version >= 18 {
				return nil
			}
			names = append(names, column.Name)
		}
	}
	return names
}

// changes lists how the table's definition differs from the one that was discovered.
func (t *table) changes(s *survey) (problems registry.Refusal) {
	add := func(column, help, format string, args ...any) {
		problems = append(problems, registry.Problem{Subject: t.entity.Name, Column: column, Message: fmt.Sprintf(format, args...), Help: help})
	}
	facts := s.Tables[t.OID]
	if facts == nil || facts.Name != t.Name {
		add("", "", "`%s` was dropped or renamed", t.Name)
		return problems
	}
	known := 0
	for _, now := range facts.Columns {
		was := t.Column(now.Name)
		if was == nil {
			add(now.Name, now.added.help(t.Name, now.Name), "`%s` has a new column, `%s`", t.Name, now.Name)
			continue
		}
		if known++; was.Type.OID != now.Type || was.Type.Mod != now.Mod {
			add(now.Name, onTarget("ALTER TABLE "+t.Name.SQL()+" ALTER COLUMN "+session.Quote(now.Name)+" TYPE "+now.SQL),
				"in `%s`, the type of the column `%s` has changed from %s to %s", t.Name, now.Name, was.Type.SQL, now.SQL)
		}
	}
	for _, was := range t.Columns {
		if known < len(t.Columns) && !slices.ContainsFunc(facts.Columns, func(now columnFacts) bool { return now.Name == was.Name }) {
			add(was.Name, "", "in `%s`, the column `%s` was dropped or renamed", t.Name, was.Name)
		}
	}
	if t.keyed() && !catalog.ContainsAll(t.entity.Key, facts.Key) || t.keyed() && len(facts.Key) == 0 {
		add("", "", "the primary key of `%s` was dropped or changed", t.Name)
	}
	for _, oid := range slices.Sorted(maps.Keys(t.types)) {
		was, now := t.types[oid], s.Types[oid].Parts
		if parts := partsOf(was); !slices.Equal(parts, now) {
			add("", newLabelHelp(was, now), "the type `%s`, which `%s` uses, has changed", was.Name, t.Name)
		}
	}
	return problems
}

// partsOf is [typeFacts].Parts for a type as it was discovered.
func partsOf(t *catalog.Type) []string {
	parts := slices.Clip(t.Labels)
	for _, member := range t.Members {
		parts = append(parts, fmt.Sprint(member.Name, " ", member.Type.OID, " ", member.Type.Mod))
	}
	return parts
}

func newLabelHelp(was *catalog.Type, labels []string) string {
	at := slices.IndexFunc(labels, func(label string) bool { return !slices.Contains(was.Labels, label) })
	if was.Kind != catalog.Enum || at < 0 || len(labels) != len(was.Labels)+1 || !catalog.ContainsAll(labels, was.Labels) {
		return ""
	}
	statement := "ALTER TYPE " + was.Name.SQL() + " ADD VALUE " + catalog.Literal(labels[at])
	if at+1 < len(labels) {
		statement += " BEFORE " + catalog.Literal(labels[at+1])
	}
	return onTarget(statement)
}
