package target

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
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
	planned map[string]bool
	// installed has the schema of each extension that the plan installs.
	installed   map[string]string
	multiranges map[catalog.Name]catalog.Name
	sequences   map[origin]*placedSequence
	earlyKeys   []earlyKey
	// provided has the outcome for each function, and domains the fates of the rules of those that the plan creates.
	provided map[string]obstacle
	domains  map[registry.RuleID]registry.RuleFate
}

func newShared(drafts []*draft) shared {
	s := shared{
		homes: map[origin]string{}, taken: map[string]ddl.Names{}, planned: map[string]bool{},
		multiranges: map[catalog.Name]catalog.Name{}, sequences: map[origin]*placedSequence{},
		installed: map[string]string{}, provided: map[string]obstacle{}, domains: map[registry.RuleID]registry.RuleFate{},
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
	p.addShared(d, probe{key: what, sql: strings.TrimSpace("CREATE " + what + " " + definition)}, "DROP "+what)
}

// addShared is share for an object whose CREATE and DROP are given in full. An optional object is tried first, and left out if the
// server refuses it.
func (p *planner) addShared(d *draft, object probe, drop string) {
	if p.planned[object.key] {
		return
	}
	p.planned[object.key], object.kept, object.of = true, true, d
	p.script, p.needsTrial = append(p.script, object), p.needsTrial || object.optional || p.otherVersion(d)
	d.Shared = append(d.Shared, Object{Create: object.sql, Drop: drop})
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
		p.addShared(d, probe{key: what, sql: "CREATE SCHEMA IF NOT EXISTS " + session.Quote(schema)}, "DROP "+what)
	}
	p.planned[what] = true
}

// provideExtension returns the schema that an extension has or will have, or false if it can't be had.
func (p *planner) provideExtension(d *draft, name, schema string) (string, bool) {
	extension := p.database.Extensions[name]
	if extension.Schema != "" || !p.canInstall(name) {
		p.needsTrial = p.needsTrial || p.otherVersion(d)
		return extension.Schema, extension.Schema != ""
	}
	what := "EXTENSION " + session.Quote(name)
	if p.planned[what] {
		return p.installed[name], true
	}
	for _, required := range extension.Requires {
		p.provideExtension(d, required, schema)
	}
	if _, exists := p.database.Schemas[schema]; !exists && extension.Home == "" { // the server makes an extension's own
		p.provideSchema(d, schema)
	}
	p.installed[name] = cmp.Or(extension.Home, schema)
	p.share(d, what, "SCHEMA "+session.Quote(p.installed[name]))
	return p.installed[name], true
}

func (p *planner) canInstall(name string) bool {
	extension := p.database.Extensions[name]
	return extension.Schema != "" || extension.CanInstall && !slices.ContainsFunc(extension.Requires, func(required string) bool { return !p.canInstall(required) })
}

// provideCollation returns the COLLATE clause that a source's collation has here; empty if there is none.
func (p *planner) provideCollation(d *draft, collation *catalog.Collation) (clause string, _ obstacle) {
	if collation == nil {
		return "", obstacle{}
	}
	name := p.place(d, collation.Name)
	if what := "COLLATION " + name.SQL(); !slices.Contains(p.database.Collations, name) {
		if name.Schema == "pg_catalog" || p.refused[what].why != "" {
			return "", obstacle{fmt.Sprintf("this server has no collation like `%s`", name.Name), "install its locale on the server"}
		}
		p.provideSchema(d, name.Schema)
		p.addShared(d, probe{key: what, sql: "CREATE " + what + " (" + collation.Options + ")", optional: true}, "DROP "+what)
	}
	d.renames.Objects[collation.Name] = name
	return " COLLATE " + name.SQL(), obstacle{}
}

// collateType is provideCollation for a part of a type.
func (p *planner) collateType(d *draft, t *catalog.Type, collation *catalog.Collation) string {
	clause, o := p.provideCollation(d, collation)
	if o.why != "" {
		d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
			Kind: "rules_left_behind", Count: 1, One: "rule left behind", Many: "rules left behind",
			Detail: fmt.Sprintf("the type `%s` lacks its collation, as %s", t.Name.Name, o.why),
		})
	}
	return clause
}

// provideType makes sure of a source's type and all that it is made of, and returns its spelling here.
func (p *planner) provideType(d *draft, column string, whole *catalog.Type) string {
	if name, fault := p.placeWhole(d, whole); fault != "" {
		p.refuse(d, column, "create the type or the table beforehand, or give the column another type with a cast",
			"the column `%s` of `%s` needs the type `%s`, %s", column, d.spec.Name, name, fault)
	}
	return d.renames.Apply(whole.SQL)
}

// placeWhole returns the first part of a type that can't be had, if there is one, and why.
func (p *planner) placeWhole(d *draft, whole *catalog.Type) (failed catalog.Name, fault string) {
	whole.Walk(func(t *catalog.Type) {
		if _, done := d.renames.Objects[t.Name]; done || t.Kind == catalog.Array || fault != "" {
			return
		}
		d.renames.Objects[t.Name] = p.place(d, t.Name) // a domain's check may call a function that names the domain
		if failed, fault = p.placeType(d, t); fault != "" {
			delete(d.renames.Objects, t.Name)
		} else {
			d.renames.Objects[t.Name] = failed
		}
	})
	return failed, fault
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
		p.compareDomains(d, present, t)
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
			parts = append(parts, session.Quote(member.Name)+" "+d.renames.Apply(member.Type.SQL)+p.collateType(d, t, member.Collation))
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
	if collate := p.collateType(d, t, t.Collation); collate != "" {
		parts = append(parts, "collation = "+strings.TrimPrefix(collate, " COLLATE "))
	}
	if o := p.lacks(d, strings.Join(parts, ", "), t.Uses); o.why != "" {
		return "but " + o.why
	}
	if multirange, named := p.multiranges[name]; named {
		parts = append(parts, "multirange_type_name = "+multirange.SQL())
	}
	p.shareType(d, "TYPE "+name.SQL(), "AS RANGE ("+strings.Join(parts, ", ")+")", t)
	return ""
}

func (p *planner) domain(d *draft, name catalog.Name, t *catalog.Type) string {
	renames := ddl.Renames{Objects: d.renames.Objects, Moved: d.renames.Moved}
	base := "AS " + renames.Apply(t.Elem.SQL) + p.collateType(d, t, t.Collation)
	definition := base
	for _, r := range rules.OfDomain(t) {
		if i := slices.IndexFunc(d.rules, func(own rules.Rule) bool { return own.RuleID == r.RuleID }); i >= 0 {
			r = d.rules[i] // this one knows its functions and its column
		}
		if p.carriesAnyway(d, r) {
			clause := " NOT NULL"
			if r.Kind == registry.Defaults {
				clause = " DEFAULT " + renames.Apply(r.SQL)
			}
			if r.Kind == registry.Checks {
				clause = " CONSTRAINT " + session.Quote(r.Constraint.Name) + " " + renames.Apply(r.SQL)
			}
			definition += clause
			trial := catalog.Name{Schema: name.Schema, Name: trialName}
			p.script = append(p.script, probe{key: d.trialKey(r), sql: "CREATE DOMAIN " + trial.SQL() + " " + base + clause})
		}
		p.domains[r.RuleID] = d.plan.Rules[r.RuleID]
	}
	return definition
}

// compareDomains records the fates of the rules of a domain that is here already, or planned for another target.
func (p *planner) compareDomains(d *draft, present, t *catalog.Type) {
	for _, r := range rules.OfDomain(t) {
		fate, planned := p.domains[r.RuleID]
		switch {
		case planned:
			d.plan.Rules[r.RuleID] = fate
		case slices.ContainsFunc(rules.OfDomain(present), func(other rules.Rule) bool { return other.Kind == r.Kind && ddl.Alike(r.SQL, other.SQL) }):
			d.keep(r)
		default:
			d.lose(r, obstacle{"the domain is here already, without it", "add it to the domain"})
		}
	}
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
		return catalog.ContainsAll(to.Labels, from.Labels)
	case catalog.Composite:
		return slices.EqualFunc(to.Members, from.Members, func(a, b catalog.Member) bool { return a.Name == b.Name && holds(&a.Type, &b.Type) })
	case catalog.Array:
		return holds(to.Elem, from.Elem)
	default: // only a built-in range is canonicalised
		return (to.OID == from.OID || !to.BuiltIn()) && to.BuiltIn() == from.BuiltIn() && holds(to.Elem, from.Elem)
	}
}
