package target

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// lacks plans to create whatever a definition needs. It returns the obstacle if something can't be had.
func (p *planner) lacks(d *draft, definition string, uses catalog.Uses) obstacle {
	for _, oid := range uses.Sequences {
		if d.source == nil || d.source.Sequence(oid) == nil || d.renames.Sequences[d.source.Sequence(oid).Name] == (catalog.Name{}) {
			return needing("a sequence")
		}
	}
	if version := ddl.OldestVersion(definition); p.database.Version < version {
		return obstacle{why: needing("PostgreSQL %d", version).why}
	}
	for _, object := range uses.Objects() {
		if o := p.provide(d, object); o.why != "" {
			return o
		}
	}
	return obstacle{}
}

func (p *planner) provide(d *draft, object catalog.Object) obstacle {
	lacking := needing("the %s `%s`", object.Kind, object.Identity)
	name, _ := ddl.Member(object.Identity)
	_, placed := d.renames.Objects[name]
	switch function, t := d.origin.Function(object), d.origin.Type(object); {
	case placed && (object.Kind == "type" || object.Kind == "collation"):
	case object.Extension != "":
		schema, ok := p.provideExtension(d, object.Extension, cmp.Or(object.Schema, d.Name.Schema))
		if !ok {
			return needing("the extension `%s`, which this user can't install here", object.Extension)
		}
		if name.Name != "" && schema != name.Schema {
			d.renames.Moved[name] = schema
			d.useSchema(schema)
		}
	case function != nil:
		return p.provideFunction(d, function)
	case t != nil:
		if name, fault := p.placeWhole(d, t); fault != "" {
			return needing("the type `%s`, %s", name, fault)
		}
	case isRelation(object):
		if !p.willHave(d, name) {
			return lacking
		}
	// An operator over a type that has moved is another operator.
	case !slices.Contains(p.database.Objects, object.Identity) || (ddl.Renames{Objects: d.renames.Objects}).Apply(object.Identity) != object.Identity:
		return lacking
	}
	return obstacle{}
}

func isRelation(object catalog.Object) bool {
	return slices.Contains([]string{"table", "view", "materialized view", "foreign table", "sequence"}, object.Kind)
}

// willHave reports whether a relation of the source's will be here under its own name.
func (p *planner) willHave(d *draft, name catalog.Name) bool {
	_, exists := p.database.Schemas[name.Schema].Relations[name.Name]
	return exists || slices.ContainsFunc(p.drafts, func(other *draft) bool {
		return other.Name == name || other.source != nil && p.place(d, name) == name &&
			slices.ContainsFunc(slices.Concat(other.source.Sequences, other.source.LooseSequences), func(s catalog.Sequence) bool { return s.Name == name })
	})
}

// provideFunction creates a function under its own name, since the bodies of others may call it by that.
func (p *planner) provideFunction(d *draft, f *catalog.Function) obstacle {
	key := d.spec.SourceConnection + " function " + f.Identity
	o, decided := p.provided[key]
	if !decided {
		p.provided[key] = obstacle{} // functions may call each other
		o = p.createFunction(d, f)
		p.provided[key] = o
	}
	return o
}

func (p *planner) createFunction(d *draft, f *catalog.Function) obstacle {
	cannot := func(why string) obstacle { return needing("the function `%s`, and %s", f.Identity, why) }
	if o := p.lacks(d, "", f.Uses); o.why != "" {
		return cannot(strings.Replace(o.why, "it", "that", 1))
	}
	renames := ddl.Renames{Objects: d.renames.Objects}
	identity := f.Name.SQL() + renames.Apply(ddl.From(f.Identity, "("))
	what := "FUNCTION " + identity
	if i := slices.IndexFunc(p.functions, func(g *catalog.Function) bool { return ddl.Unquoted(g.Identity) == ddl.Unquoted(identity) }); i >= 0 {
		if p.functions[i].Body != f.Body && !f.Compiled {
			return obstacle{cannot("the one here has another body").why, "make the two functions the same"}
		}
		return obstacle{}
	}
	switch {
	case f.AsOwner:
		return cannot("that is SECURITY DEFINER, so a copy would run with this user's rights")
	case !p.canCreateIn(f.Name.Schema):
		return cannot("this user may not create anything in its schema")
	case p.refused[what].why != "":
		return cannot(p.refused[what].why)
	}
	path, o := p.provideMentions(d, f)
	if o.why != "" {
		return cannot(strings.Replace(o.why, "it", "that", 1))
	}
	// The body is left as it is. Checking it would take the tables that it reads, and the source's search path.
	header, rest, _ := strings.Cut(strings.TrimPrefix(f.Definition, "CREATE OR REPLACE "), "\n LANGUAGE ")
	sql := "SET LOCAL check_function_bodies = off; CREATE FUNCTION " + f.Name.SQL() + renames.Apply(ddl.From(header, "(")) + "\n LANGUAGE " + strings.TrimSpace(rest)
	if f.Immutable && !f.OwnPath && len(path) > 0 && d.origin.Version < 17 && p.database.Version >= 17 {
		// From version 17 on, indexes are built with no user's schema on the search path.
		sql += "\n; ALTER " + what + " SET search_path = " + session.QuoteAll(path)
	}
	p.provideSchema(d, f.Name.Schema)
	p.addShared(d, probe{key: what, sql: withComment(sql, what, f.Comment), optional: true}, "DROP FUNCTION IF EXISTS "+identity)
	return obstacle{}
}

// provideMentions provides what a function's body names, and returns the schemas that those are in.
func (p *planner) provideMentions(d *draft, f *catalog.Function) (schemas []string, _ obstacle) {
	for _, object := range f.Mentions {
		name, _ := ddl.Member(object.Identity)
		if other := d.origin.Function(object); other != nil && d.spec.LeaveBehind.Covers(registry.Functions, other.Name.String()) {
			return nil, needing("the function `%s`, which is left behind", other.Name)
		}
		if object.Kind != "type" || !slices.Contains(p.database.Objects, object.Identity) {
			if o := p.provide(d, object); o.why != "" {
				return nil, o
			}
			if placed, isType := d.renames.Objects[name]; isType && placed != name || d.renames.Moved[name] != "" {
				return nil, needing("the %s `%s` in the schema `%s`", object.Kind, name.Name, name.Schema)
			}
		}
		if !slices.Contains(schemas, name.Schema) {
			schemas = append(schemas, name.Schema)
		}
	}
	return schemas, obstacle{}
}
