package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// Style says how the tables that Remodel designs are named and keyed.
type Style struct {
	SnakeNames bool
	// IntegerIDs replaces keys that are not integers, and the references to them, with ids from `id_for`.
	IntegerIDs bool
}

// remodeller splits documents into tables as designer does. It works from a profile, so it also handles references, maps and
// trees.
type remodeller struct {
	*designer
	Style
	seen *profile.Profile
	// roots has each entity's table, by the entity's name.
	roots map[string]root
	// aliases names the joins of the flow at hand.
	aliases *names
}

type root struct {
	name    string
	records *rows
}

// Remodel designs tables for a source from its profile. Every field is kept.
func (p *Project) Remodel(listings []core.Listing, entities []core.Entity, seen *profile.Profile, style Style) {
	p.designed = remodel(p.designer(), listings, entities, seen, style)
}

func remodel(d *designer, listings []core.Listing, entities []core.Entity, seen *profile.Profile, style Style) []flow {
	m := &remodeller{designer: d, Style: style, seen: seen, roots: map[string]root{}}
	flows := m.name(m.renamed(listings), entities)
	for i, f := range flows {
		m.roots[listings[i].Name] = root{f.name, recordsOf(f.entity, seen.Entities[i])}
	}
	for i, f := range flows {
		m.aliases = aliasesFor(f.entity, seen.Entities[i])
		flows[i].tables = m.rootTables(m.roots[listings[i].Name], f.entity)
	}
	addReferences(flows)
	return flows
}

// renamed gives the listings their targets' names. A name that is already in the style keeps it.
func (m *remodeller) renamed(listings []core.Listing) []core.Listing {
	if !m.SnakeNames {
		return listings
	}
	listings = slices.Clone(listings)
	var taken names
	styled := make([]string, len(listings))
	for i, listing := range listings {
		parts := []string{listing.Target}
		if listing.Qualified != "" && !m.crossing {
			parts = strings.SplitN(listing.Target, ".", 2) // a schema stays one
		}
		for n, part := range parts {
			parts[n] = nonBlank(snake(part), "table_")
		}
		if styled[i] = strings.Join(parts, "."); styled[i] == listing.Target {
			taken.keep(styled[i])
		}
	}
	for i := range listings {
		if styled[i] != listings[i].Target {
			listings[i].Target = taken.generate(styled[i])
		}
	}
	return listings
}

// spell joins the parts of a name that is made up.
func (m *remodeller) spell(parts ...string) string {
	if name := strings.Join(parts, "_"); !m.SnakeNames {
		return name
	}
	return snake(strings.Join(parts, " "))
}

// numbered reports whether an entity's key is replaced with an id from its own `id_for` map. A key that is itself a reference
// is not, since it takes the ids of the entity that it refers to.
func (m *remodeller) numbered(r root) bool {
	id := r.records.id
	return m.IntegerIDs && id != nil && (!id.only(profile.Int) || id.otherThan() == 0 && id.Name == documentID) && id.isScalar() &&
		len(id.references(m.seen)) == 0
}

// parts is where the values of some rows go: into columns, or into child tables.
type parts struct {
	leaves   []*value
	children []*rows
}

// split divides the values directly inside outer into columns and child tables. Subdocuments are flattened only if open is set,
// and there are child tables only if keyed is too.
func (m *remodeller) split(r *rows, outer *value, open, keyed bool) (p parts) {
	for _, v := range r.values {
		if v.outer != outer || len(v.path) == 0 {
			continue
		}
		switch open := open && v != r.id && !v.Cut; {
		case open && keyed && v.Map != nil && v.only(profile.Object):
			p.children = append(p.children, entriesOf(v))
			continue
		case open && keyed && v.Elements != nil:
			if elements := elementsOf(v); v.only(profile.Array) && elements.item.isDocument() || m.referent(elements.item) != nil || m.offersKey(elements.item) {
				p.children = append(p.children, elements)
				continue
			}
		case open && v.isDocument():
			inner := m.split(r, v, open, keyed)
			if n := len(inner.leaves); n <= mostColumnsOfSubdocument && len(p.leaves)+n <= mostColumns {
				p.leaves, p.children = append(p.leaves, inner.leaves...), append(p.children, inner.children...)
				continue
			}
		}
		p.leaves = append(p.leaves, v)
	}
	return p
}

func (v *value) isDocument() bool { return len(v.Fields) > 0 && v.only(profile.Object) && !v.Cut }

// referent returns the one table that a value refers to, if a foreign key could hold between them.
func (m *remodeller) referent(v *value) *root {
	references := v.references(m.seen)
	if len(references) != 1 || v.has(profile.Object, profile.Array) {
		return nil
	}
	to, found := m.roots[references[0].To]
	if !found || to.records.id == nil || to.records.id.Name != references[0].ToField || !m.numbered(to) && to.records.id.typeName() == "" {
		return nil
	}
	return &to
}

var typeNames = map[profile.Type]string{
	profile.String: "text", profile.ObjectID: "text", profile.Int: "bigint", profile.Double: "double precision", profile.Decimal: "numeric",
	profile.Bool: "boolean", profile.Timestamp: "timestamptz", profile.UUID: "uuid",
}

// typeName is empty unless all the values have one plain type.
func (v *value) typeName() string {
	if types := v.types(); len(types) > 0 && v.only(types[0].Type) {
		return typeNames[types[0].Type]
	}
	return ""
}

// column spells a value, and has no name yet.
func (m *remodeller) column(v *value, child bool) column {
	c, references, to := column{expr: v.expr, reads: v}, v.references(m.seen), m.referent(v)
	renumbered := slices.ContainsFunc(references, func(r profile.Reference) bool {
		return m.numbered(m.roots[r.To]) && m.roots[r.To].records.id.Name == r.ToField
	})
	switch {
	case len(references) == 0, references[0].Declared && !renumbered: // the source's own foreign key is carried
		return c
	case to == nil:
		var entities []string
		for _, r := range references {
			entities = append(entities, r.To)
		}
		note := fmt.Sprintf("`%s` refers to %s, but no one foreign key can say so. It keeps the source's values.", v.Path, listed(entities))
		if renumbered {
			note = todo("%s Those are not the new ids. Add a column with `id_for` for each table, or look them up with `ferry ids`.", note)
		}
		c.notes = []string{note}
		return c
	}
	c.link = &link{to: to.name, path: v.Path, nullable: true, child: child}
	c.link.measure(references, func(string) bool { return true })
	switch key := to.records.id; {
	case m.numbered(*to):
		c.expr = idFor(to.name, v.expr)
	case v.typeName() != key.typeName() || len(v.path) == 0:
		c.expr, c.typeName = v.asKey(), key.typeName()
	}
	return c
}

// columns makes a named column for each leaf. The names that stay as they are go first, so that a made-up name never takes one
// of them.
func (m *remodeller) columns(taken *names, r *rows, leaves []*value) []column {
	columns, wanted := make([]column, len(leaves)), make([]string, len(leaves))
	taken.keep("*")
	for i, v := range leaves {
		columns[i], wanted[i] = m.column(v, r.from != nil), m.spell(v.path...)
		if m.SnakeNames && columns[i].link != nil && v != r.id && !v.phrase.endsIn(phrase{"id"}) {
			wanted[i] = m.spell(append(slices.Clone(v.path), "id")...)
		}
		if v.expr == documentID && (!m.crossing || r.field("id") != nil) {
			wanted[i] = documentID
		}
		if name := wanted[i]; m.fits(v.path) && name == v.Name && name != "*" && !isBlank(name) {
			columns[i].name = name
			taken.keep(name)
		}
	}
	for _, first := range []bool{true, false} {
		for i, v := range leaves {
			if columns[i].name == "" && (v == r.id) == first {
				columns[i].name = taken.generate(portableColumn(wanted[i]))
			}
		}
	}
	return columns
}

func (m *remodeller) rootTables(r root, entity core.Entity) []*table {
	t := &table{name: r.name}
	p := m.split(r.records, nil, entity.Schemaless, len(entity.Key) > 0)
	if len(p.leaves) == 0 || !m.crossing && hasRepeatedIDs(entity) {
		return m.root(r.name, entity)
	}
	var taken names
	t.columns = m.columns(&taken, r.records, p.leaves)
	var inherited []column
	for _, field := range entity.Key {
		i := slices.Index(p.leaves, r.records.field(field))
		if i < 0 {
			return m.root(r.name, entity)
		}
		c := &t.columns[i]
		if m.numbered(r) {
			c.expr = idFor(r.name, c.expr)
		}
		if c.link != nil {
			c.link.nullable = false
		}
		t.key, inherited = append(t.key, c.name), append(inherited, column{name: m.spell(portableTable(r.name), strings.TrimLeft(c.name, "_")), expr: c.name})
	}
	if entity.Schemaless {
		t.columns = append(t.columns, rest(&taken))
	}
	m.offerKeys(t, &taken)
	return append([]*table{t}, m.childTables(t, p.children, inherited)...)
}

// childTables returns a table for each of children, and those below it. inherited is as in [designer.withChildren].
func (m *remodeller) childTables(parent *table, children []*rows, inherited []column) (tables []*table) {
	for _, r := range children {
		field := strings.Join(r.from.path, "_")
		t := &table{name: m.tables.generate(portableTable(m.spell(parent.name, nonBlank(field, "values")))), parent: parent.name, unnest: r.unnest, recurse: r.recurse}
		var taken names
		var p parts
		if r.name == nil && r.item.isDocument() {
			p = m.split(r, r.item, true, true)
		}
		own := m.columns(&taken, r, p.leaves)
		named := func(c column, parts ...string) column {
			c.name = taken.generate(portableColumn(m.spell(parts...)))
			return c
		}
		for _, key := range inherited {
			t.columns = append(t.columns, named(column{expr: "$parent." + reference(key.expr)}, key.name))
		}
		if r.name != nil {
			name := named(m.column(r.name, true), field, "key")
			if name.link != nil {
				name.link.nullable = false
			}
			t.columns = append(t.columns, name)
		} else {
			t.columns = append(t.columns, named(column{expr: "$index"}, field, "index"))
		}
		var passedOn []column
		for _, key := range t.columns {
			t.key, passedOn = append(t.key, key.name), append(passedOn, column{name: key.name, expr: key.name})
		}
		if r.recurse != "" { // a position tells apart only the rows that are under the same one
			id := named(column{expr: "$key"}, "node", "id")
			if m.IntegerIDs {
				id.expr = idFor(t.name, "$key")
			}
			outer := named(column{expr: "$outer." + reference(id.name), link: &link{to: t.name, nullable: true, values: r.count}}, "parent", "node", "id")
			t.columns = slices.Concat([]column{id}, t.columns, []column{outer, named(column{expr: "$depth"}, "depth")})
			t.key, passedOn = []string{id.name}, []column{{name: m.spell(field, id.name), expr: id.name}}
		}
		switch item := m.column(r.item, true); {
		case r.name == nil && r.item.isDocument():
			t.columns = append(append(t.columns, own...), rest(&taken))
		case item.link != nil:
			t.columns = append(t.columns, named(item, field, "id"))
		default:
			item.typeName = r.item.typeName()
			t.columns = append(t.columns, named(item, "value"))
		}
		m.offerKeys(t, &taken)
		tables = append(append(tables, t), m.childTables(t, p.children, passedOn)...)
	}
	return tables
}
