package target

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// origin is a schema, or something in one, of one source connection.
type origin struct {
	connection string
	name       catalog.Name
}

// shared is what the plan has decided about the things that several tables may need.
type shared struct {
	// homes has, for each source schema, where its first table lands. Its types and sequences follow.
	homes map[origin]string
	// taken has the names of relations and types in each schema, present or planned.
	taken map[string]ddl.Names
	// planned has the DDL of each object that the plan creates.
	planned     map[string]bool
	multiranges map[catalog.Name]catalog.Name
	sequences   map[origin]*placedSequence
	earlyKeys   []earlyKey
}

func newShared(drafts []*draft) shared {
	s := shared{
		homes: map[origin]string{}, taken: map[string]ddl.Names{}, planned: map[string]bool{},
		multiranges: map[catalog.Name]catalog.Name{}, sequences: map[origin]*placedSequence{},
	}
	for _, d := range slices.Backward(drafts) {
		if d.source != nil {
			schema := catalog.Name{Schema: d.source.Name.Schema}
			// A target whose rows are those of a join names no connection.
			s.homes[origin{d.spec.SourceConnection, schema}], s.homes[origin{"", schema}] = d.Name.Schema, d.Name.Schema
		}
	}
	return s
}

// place returns the name that a source's type, collation or sequence has here.
func (s *shared) place(d *draft, name catalog.Name) catalog.Name {
	if home, moved := s.homes[origin{d.spec.SourceConnection, catalog.Name{Schema: name.Schema}}]; moved && name.Schema != "pg_catalog" {
		name.Schema = home
	}
	return name
}

// names returns the names that are taken in a schema.
func (p *planner) names(schema string) ddl.Names {
	if p.taken[schema] == nil {
		taken := ddl.Names{}
		for name := range p.database.Schemas[schema].Relations {
			taken[name] = true
		}
		for _, name := range p.database.Schemas[schema].Types {
			taken[name] = true
		}
		for _, d := range p.drafts {
			taken[d.Name.Name] = taken[d.Name.Name] || d.Name.Schema == schema
		}
		p.taken[schema] = taken
	}
	return p.taken[schema]
}

// share plans the creation of an object, once. what is its kind and quoted name.
func (p *planner) share(d *draft, what, definition string) {
	if !p.planned[what] {
		p.planned[what] = true
		d.Shared = append(d.Shared, Object{Create: strings.TrimSpace("CREATE " + what + " " + definition), Drop: "DROP " + what})
	}
}

func (p *planner) shareType(d *draft, what, definition string, t *catalog.Type) {
	p.share(d, what, withComment(definition, what, t.Comment))
}

// provideSchema makes sure that something can be created in a schema.
func (p *planner) provideSchema(d *draft, schema string) {
	what := "SCHEMA " + session.Quote(schema)
	_, exists := p.database.Schemas[schema]
	switch {
	case p.planned[what]:
	case !p.canCreateIn(schema) && exists:
		p.refuse(d, "", "grant USAGE and CREATE on the schema", "this user may not create anything in the schema `%s`", schema)
	case !p.canCreateIn(schema):
		p.refuse(d, "", "create the schema, or grant CREATE on the database", "there is no schema `%s`, and this user may not create it", schema)
	case !exists:
		d.Shared = append(d.Shared, Object{Create: "CREATE SCHEMA IF NOT EXISTS " + session.Quote(schema), Drop: "DROP " + what})
	}
	p.planned[what] = true
}

// provideExtension returns the schema that an extension has or will have, or false if it can't be had.
func (p *planner) provideExtension(d *draft, name, schema string) (string, bool) {
	extension := p.database.Extensions[name]
	if extension.Schema != "" || !extension.CanInstall {
		return extension.Schema, extension.Schema != ""
	}
	if _, exists := p.database.Schemas[schema]; !exists {
		p.provideSchema(d, schema)
	}
	p.share(d, "EXTENSION "+session.Quote(name), "SCHEMA "+session.Quote(schema))
	return schema, true
}

// provideCollation returns the COLLATE clause that a source's collation has here; empty if there is none.
func (p *planner) provideCollation(d *draft, collation *catalog.Collation) string {
	if collation == nil {
		return ""
	}
	name := p.place(d, collation.Name)
	if !slices.Contains(p.database.Collations, name) {
		if name.Schema == "pg_catalog" {
			d.warn("", "install its locale on the server if the order of texts matters",
				"this server has no collation `%s`, so `%s` gets the default one", name.Name, d.spec.Name)
			return ""
		}
		p.provideSchema(d, name.Schema)
		p.share(d, "COLLATION "+name.SQL(), "("+collation.Options+")")
	}
	d.renames.Objects[collation.Name] = name
	return " COLLATE " + name.SQL()
}

// provideType makes sure of a source's type and all that it is made of, and returns its spelling here.
func (p *planner) provideType(d *draft, column string, whole *catalog.Type) string {
	whole.Walk(func(t *catalog.Type) {
		if _, done := d.renames.Objects[t.Name]; done || t.Kind == catalog.Array {
			return
		}
		name, fault := p.placeType(d, t)
		if d.renames.Objects[t.Name] = name; fault != "" {
			p.refuse(d, column, "create the type or the table beforehand, or give the column another type with a cast",
				"the column `%s` of `%s` needs the type `%s`, %s", column, d.spec.Name, name, fault)
		}
	})
	return d.renames.Apply(whole.SQL)
}

func (p *planner) placeType(d *draft, t *catalog.Type) (name catalog.Name, fault string) {
	if t.BuiltIn() {
		if p.types[t.Name.SQL()] == nil {
			fault = "which this server's version lacks"
		}
		return t.Name, fault
	}
	if t.Extension != "" {
		schema, ok := p.provideExtension(d, t.Extension, t.Name.Schema)
		if !ok {
			return t.Name, fmt.Sprintf("of the extension `%s`, which this user can't install here", t.Extension)
		}
		d.useSchema(schema)
		return catalog.Name{Schema: schema, Name: t.Name.Name}, ""
	}
	name = p.place(d, t.Name)
	switch present := p.types[name.SQL()]; {
	case present != nil && present.Kind == t.Kind && holds(present, t):
		return name, ""
	case present != nil || p.names(name.Schema)[name.Name]:
		return name, "but something else has that name here"
	}
	p.types[name.SQL()], p.names(name.Schema)[name.Name] = t, true
	p.provideSchema(d, name.Schema)
	return name, p.createType(d, name, t)
}

func (p *planner) createType(d *draft, name catalog.Name, t *catalog.Type) (fault string) {
	var parts []string
	switch t.Kind {
	case catalog.Enum:
		for _, label := range t.Labels {
			parts = append(parts, session.Literal(label))
		}
		p.shareType(d, "TYPE "+name.SQL(), "AS ENUM ("+strings.Join(parts, ", ")+")", t)
	case catalog.Composite:
		for _, member := range t.Members {
			parts = append(parts, session.Quote(member.Name)+" "+d.renames.Apply(member.Type.SQL)+p.provideCollation(d, member.Collation))
		}
		p.shareType(d, "TYPE "+name.SQL(), "AS ("+strings.Join(parts, ", ")+")", t)
	case catalog.Domain:
		p.shareType(d, "DOMAIN "+name.SQL(), p.domain(d, name, t), t)
	case catalog.Range:
		return p.createRange(d, name, t)
	case catalog.Multirange: // made with its range
	default:
		return "which is written in C"
	}
	return ""
}

func (p *planner) createRange(d *draft, name catalog.Name, t *catalog.Type) (fault string) {
	parts := append([]string{"subtype = " + d.renames.Apply(t.Elem.SQL)}, t.RangeOptions...)
	if collate := p.provideCollation(d, t.Collation); collate != "" {
		parts = append(parts, "collation = "+strings.TrimPrefix(collate, " COLLATE "))
	}
	if lacking := p.lacks(d, strings.Join(parts, ", "), t.Uses); lacking != "" {
		return "which needs " + lacking
	}
	if multirange, named := p.multiranges[name]; named {
		parts = append(parts, "multirange_type_name = "+multirange.SQL())
	}
	p.shareType(d, "TYPE "+name.SQL(), "AS RANGE ("+strings.Join(parts, ", ")+")", t)
	return ""
}

func (p *planner) domain(d *draft, name catalog.Name, t *catalog.Type) string {
	renames := ddl.Renames{Objects: d.renames.Objects, Moved: d.renames.Moved}
	definition := "AS " + renames.Apply(t.Elem.SQL) + p.provideCollation(d, t.Collation)
	if t.Default != "" && p.carries(d, "the default of the domain `"+name.Name+"`", t.Default, t.Uses) {
		definition += " DEFAULT " + renames.Apply(t.Default)
	}
	if t.NotNull {
		definition += " NOT NULL"
	}
	for _, check := range t.Checks {
		what := fmt.Sprintf("the constraint `%s` of the domain `%s`", check.Name, name.Name)
		if check.NotValid {
			d.warnLeft("%s, which is NOT VALID", what)
		} else if p.carries(d, what, check.Definition, check.Uses) {
			definition += " CONSTRAINT " + session.Quote(check.Name) + " " + renames.Apply(check.Definition)
		}
	}
	return definition
}

// carries reports whether a definition can be had here, and says so if not.
func (p *planner) carries(d *draft, what, definition string, uses catalog.Uses) bool {
	for _, column := range uses.Columns {
		if _, copied := d.renames.Columns[column]; !copied { // the flow says so, which needs no warning
			d.note("not carried: %s, which needs the column `%s` unchanged", what, column)
			return false
		}
	}
	lacking := p.lacks(d, definition, uses)
	if lacking != "" {
		d.warnLeft("%s, which needs %s", what, lacking)
	}
	return lacking == ""
}

// lacks names the first thing that a definition needs and can't have here.
func (p *planner) lacks(d *draft, definition string, uses catalog.Uses) string {
	for _, oid := range uses.Sequences {
		if d.source == nil || d.source.Sequence(oid) == nil || d.renames.Sequences[d.source.Sequence(oid).Name] == (catalog.Name{}) {
			return "a sequence"
		}
	}
	if ddl.Has(definition, ".", "*") {
		return "the whole row"
	}
	if version := ddl.OldestVersion(definition); p.database.Version < version {
		return fmt.Sprint("PostgreSQL ", version)
	}
	for _, function := range ddl.BuiltInCalls(definition) {
		if slices.Contains(p.database.Lacking, function) {
			return "the function `" + function + "` of another version of PostgreSQL"
		}
	}
	for _, object := range slices.Concat(uses.Types, uses.Others) {
		if !p.provides(d, object) {
			return "the " + object.Kind + " `" + object.Identity + "`"
		}
	}
	return ""
}

func (p *planner) provides(d *draft, object catalog.Object) bool {
	if name, ok := ddl.Qualified(object.Identity); ok && (object.Kind == "type" || object.Kind == "collation") {
		if _, placed := d.renames.Objects[name]; placed {
			return true
		}
	}
	if object.Extension != "" {
		schema, ok := p.provideExtension(d, object.Extension, cmp.Or(object.Schema, d.Name.Schema))
		if name, named := ddl.Member(object.Identity); ok && named && schema != name.Schema {
			d.renames.Moved[name] = schema
			d.useSchema(schema)
		}
		return ok
	}
	// A function of a type that has moved is another function.
	return slices.Contains(p.database.Objects, object.Identity) && ddl.Renames{Objects: d.renames.Objects}.Apply(object.Identity) == object.Identity
}

func (d *draft) useSchema(schema string) {
	if !slices.Contains(d.Schemas, schema) {
		d.Schemas = append(d.Schemas, schema)
	}
}

// holds reports whether each value of one type is, in the same bytes or text, the same value of another.
// The server still checks a domain's constraints.
func holds(to, from *catalog.Type) bool {
	to, from = to.Underlying(), from.Underlying()
	if to.Kind != from.Kind || to.Mod != from.Mod || to.Extension != from.Extension {
		return false
	}
	switch to.Kind {
	case catalog.Base:
		return to.Name.Name == from.Name.Name && to.BuiltIn() == from.BuiltIn()
	case catalog.Enum:
		return containsAll(to.Labels, from.Labels)
	case catalog.Composite:
		return slices.EqualFunc(to.Members, from.Members, func(a, b catalog.Member) bool { return a.Name == b.Name && holds(&a.Type, &b.Type) })
	case catalog.Array:
		return holds(to.Elem, from.Elem)
	default: // only a built-in range is canonicalised
		return (to.OID == from.OID || !to.BuiltIn()) && to.BuiltIn() == from.BuiltIn() && holds(to.Elem, from.Elem)
	}
}
