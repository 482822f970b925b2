package scaffold

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// A value such as a country's code refers to a record by a field that is unique but not the key. `references` and `id_for` take
// keys, so neither may be given such a value. A join finds the record, and so its key.

// join is a `one` join on one field. In a table with `unnest`, it is made for each element.
type join struct {
	entity, alias string
	// field is the joined entity's, and expr is what it must equal.
	field, expr string
	// offered means that it is written as a comment, for the user to switch on.
	offered bool
}

// aliasesFor hands out aliases that none of an entity's fields has, at any depth. In a child, `record.name` would mean the alias,
// and no longer an element's own subdocument `record`.
func aliasesFor(entity core.Entity, profiled *profile.Entity) *names {
	var taken names
	for _, field := range entity.Fields {
		taken.keep(field.Name)
	}
	for field := range profiled.All() {
		taken.keep(field.Name)
	}
	return &taken
}

// joinable returns the field of the records that a reference names, if a join can match on it. It must be at the top level, and
// of one plain type.
func joinable(records *rows, r *profile.Reference) *value {
	return find(records.values, func(v *value) bool { return v.Field == r.Target && len(v.path) == 1 && v.typeName() != "" })
}

// joinOn returns the join that finds the record of an entity whose field equals v.
func joinOn(entity string, field, v *value, aliases *names) join {
	j := join{entity: entity, alias: aliases.generate("by_" + snake(field.Name)), field: field.Name, expr: v.expr}
	// Other types match by value as they are. A cast to the field's type could round 11.6 to 12, or reject the record.
	switch {
	case field.typeName() == "text" && (v.typeName() != "text" || len(v.path) == 0):
		j.expr += "::text"
	case field.has(profile.Int) && v.has(profile.String):
		text, whole := v.asText(v.expr), "^(0|-?[1-9][0-9]*)$" // as in the profile, "011" is not 11
		if v.has(profile.Double, profile.Decimal) {
			whole = "^(0|-?[1-9][0-9]*)([.]0+)?$"
		}
		j.expr = fmt.Sprintf("case when %s ~ %s then %[1]s::numeric end", text, literal(whole))
	}
	return j
}

// read spells a value of the joined record.
func (j join) read(v *value) string { return reference(j.alias) + "." + v.expr }

func holdsField(v *value, r *profile.Reference) string {
	return fmt.Sprintf("`%s` holds the `%s` of `%s`, not its key", v.Path, r.ToField, r.To)
}

// offersKey reports whether a join could give the key of the table that a value refers to by another field.
func (m *remodeller) offersKey(v *value) bool {
	r := v.nonKeyReference(m.seen)
	if r == nil || r.Declared || v.has(profile.Object, profile.Array) {
		return false
	}
	to, found := m.roots[r.To]
	return found && to.records.id != nil && to.records.id.typeName() != "" && len(to.records.id.references(m.seen)) == 0 && joinable(to.records, r) != nil
}

// offerKeys comments on the columns that refer to a field other than the key. They keep their values, and the join and the column
// that would add the key are written as comments. The values may be mere copies, such as a name beside an id, so the user chooses.
func (m *remodeller) offerKeys(t *table, taken *names) {
	for i := len(t.columns) - 1; i >= 0; i-- {
		c, v := &t.columns[i], t.columns[i].reads
		if v == nil {
			continue
		}
		r := v.nonKeyReference(m.seen)
		if r == nil || r.Declared { // the source's own foreign key is carried
			continue
		}
		if !m.offersKey(v) {
			c.notes = append(c.notes, holdsField(v, r)+", so it has no `references`.")
			continue
		}
		to := m.roots[r.To]
		j := joinOn(r.To, joinable(to.records, r), v, m.aliases)
		j.offered = true
		t.joins = slices.Insert(t.joins, 0, j)
		key := column{
			name: taken.generate(portableColumn(m.spell(c.name, "id"))), expr: j.read(to.records.id), references: to.name, onOrphan: string(config.SetNull), offered: true,
			notes: []string{fmt.Sprintf("%s. For a foreign key, uncomment the next line and the join `%s`.", holdsField(v, r), j.alias)},
		}
		if r.Dangling.Count > 0 {
			key.notes[0] += fmt.Sprintf(" It is null for the %s that lead to no record.", share(r.Dangling, r.Values))
		}
		if m.numbered(to) {
			key.expr = idFor(to.name, key.expr)
		}
		t.columns = slices.Insert(t.columns, i+1, key)
	}
}
