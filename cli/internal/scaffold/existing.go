package scaffold

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/core"
)

// existingTable is a table that the target already has.
type existingTable struct {
	name    string
	phrase  phrase
	columns []*existingColumn
	key     []string
	// feeds are the places in the source that fill it, one for each flow.
	feeds []*feed
}

type existingColumn struct {
	core.Field
	phrase phrase
	// refersTo and refersToColumn are set if it has a foreign key of its own, or is taken to have one.
	refersTo       *existingTable
	refersToColumn string
	// unique means that the column by itself is a unique key, and caseless that this key may ignore case.
	unique, caseless bool
	// inUnique means that it is in some key.
	inUnique bool
	// hasDefault is set for any default, and constant only for one that the server doesn't compute, unlike now().
	hasDefault, constant bool
}

// required reports whether a flow must give the column a value.
func (c *existingColumn) required() bool { return c.NotNull && !c.hasDefault }

func (c *existingColumn) isOf(kinds ...core.Kind) bool { return slices.Contains(kinds, c.Type.Kind) }

func (c *existingColumn) isInteger() bool {
	return c.isOf(core.KindInt16, core.KindInt32, core.KindInt64)
}

func (c *existingColumn) isTime() bool {
	return c.isOf(core.KindDate, core.KindTimestamp, core.KindTimestampTZ)
}

func (t *existingTable) column(name string) *existingColumn {
	return find(t.columns, func(c *existingColumn) bool { return c.Name == name })
}

// takesMore reports whether another flow may write the table. Only one with a key can be shared.
func (t *existingTable) takesMore() bool { return len(t.feeds) == 0 || len(t.key) > 0 }

// id returns the table's surrogate key, such as `id`, or nil if its key is made of real data or of foreign keys.
func (t *existingTable) id() *existingColumn {
	if len(t.key) != 1 {
		return nil
	}
	c := t.column(t.key[0])
	if c == nil || c.refersTo != nil || !c.phrase.after(t.phrase).isOneOf("id", "uuid", "pk") {
		return nil
	}
	return c
}

// describeExisting describes the target's tables, given what discovery found of them. It leaves out generated columns.
func describeExisting(listings []core.Listing, entities []core.Entity) []*existingTable {
	tables, byName := make([]*existingTable, len(entities)), map[string]*existingTable{}
	for i, entity := range entities {
		name := listings[i].Target
		t := &existingTable{name: name, phrase: phraseOf(name[strings.LastIndex(name, ".")+1:]), key: entity.Key}
		for _, field := range entity.Fields {
			if field.Name == "*" || isBlank(field.Name) { // no flow can name it
				continue
			}
			inKey := slices.Contains(entity.Key, field.Name)
			t.columns = append(t.columns, &existingColumn{
				Field: field, phrase: phraseOf(field.Name), inUnique: inKey, unique: inKey && len(entity.Key) == 1,
			})
		}
		tables[i], byName[cmp.Or(entity.Qualified, entity.Name)] = t, t
	}
	for i, entity := range entities {
		for _, rule := range entity.Rules {
			tables[i].noteRule(rule, byName)
		}
	}
	for _, t := range tables {
		if slices.ContainsFunc(t.key, func(name string) bool { return t.column(name) == nil }) {
			t.key = nil
		}
		for _, c := range t.columns {
			if c.refersTo != nil && c.refersTo.column(c.refersToColumn) == nil {
				c.refersTo = nil
			}
		}
	}
	implyForeignKeys(tables)
	return slices.DeleteFunc(tables, func(t *existingTable) bool { return len(t.columns) == 0 || isBlank(t.name) })
}

// implyForeignKeys assumes that a column such as `user_id` refers to `users`, even with no foreign key. Many applications
// declare none.
func implyForeignKeys(tables []*existingTable) {
	byColumn := map[string][]*existingTable{}
	for _, t := range tables {
		if name := strings.Join(t.phrase, "") + "id"; t.id() != nil {
			byColumn[name] = append(byColumn[name], t)
		}
	}
	for _, t := range tables {
		for _, c := range t.columns {
			if to := byColumn[strings.Join(c.phrase, "")]; c.refersTo == nil && len(to) == 1 && to[0] != t && c.isLike(to[0].id()) {
				c.refersTo, c.refersToColumn = to[0], to[0].key[0]
			}
		}
	}
}

// isLike reports whether the column could hold another's values.
func (c *existingColumn) isLike(other *existingColumn) bool {
	return other != nil && (c.isOf(other.Type.Kind) || c.isInteger() && other.isInteger())
}

func (t *existingTable) noteRule(rule core.Rule, byName map[string]*existingTable) {
	if rule.Kind == core.GeneratedColumns {
		t.columns = slices.DeleteFunc(t.columns, func(c *existingColumn) bool { return c.Name == rule.Fills })
		return
	}
	fields := rule.Fields
	if rule.Index != nil {
		fields = nil
		for _, key := range rule.Index.Keys {
			fields = append(fields, key.Path[0])
		}
		// Link tables often have a unique index in place of a primary key.
		nullable := slices.ContainsFunc(fields, func(name string) bool { return t.column(name) == nil || !t.column(name).NotNull })
		if len(t.key) == 0 && rule.Kind == core.UniqueIndexes && len(rule.Index.Where) == 0 && !nullable {
			t.key = fields
		}
	}
	for _, name := range fields {
		switch c, alone := t.column(name), len(fields) == 1; {
		case c == nil:
		case rule.Kind == core.Defaults:
			c.hasDefault, c.constant = true, rule.Constant
		case rule.Kind == core.UniqueIndexes:
			c.inUnique, c.unique = true, c.unique || alone
			c.caseless = c.caseless || alone && (rule.Index == nil || rule.Index.Inexact)
		case rule.ForeignKey != nil && alone && len(rule.ForeignKey.Fields) == 1:
			c.refersTo, c.refersToColumn = byName[rule.ForeignKey.Entity], rule.ForeignKey.Fields[0]
		}
	}
}
