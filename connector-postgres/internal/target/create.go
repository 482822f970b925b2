package target

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// create plans a table that does not exist.
func (p *planner) create(d *draft) {
	p.provideSchema(d, d.Name.Schema)
	if slices.Contains(p.database.Schemas[d.Name.Schema].Types, d.Name.Name) {
		p.refuse(d, "", "rename the target", "there is a type `%s`, and a table can't have the same name", d.Name)
	}
	d.renames = ddl.Renames{Columns: map[string]string{}, Objects: map[catalog.Name]catalog.Name{}, Sequences: map[catalog.Name]catalog.Name{}, Moved: map[catalog.Name]string{}}
	for _, spec := range d.spec.Columns {
		p.createColumn(d, spec)
	}
	var lines, after []string
	for i, spec := range d.spec.Columns {
		line := session.Quote(spec.Name) + " " + d.Columns[i].SQL
		if field := d.field(spec); field != nil {
			line += p.provideCollation(d, field.Collation) + p.carryDefault(d, &d.Columns[i], field, &after)
			after = append(after, commentOn("COLUMN "+d.Name.SQL()+"."+session.Quote(spec.Name), field.Comment)...)
		}
		if d.plan.Columns[i].NotNull {
			line += " NOT NULL"
		}
		lines = append(lines, "\n  "+line)
	}
	if d.source != nil {
		lines = append(lines, p.carryChecks(d, &after)...)
		after = append(after, commentOn("TABLE "+d.Name.SQL(), d.source.Comment)...)
		p.carryIndexes(d)
		d.noteLeftBehind()
	}
	d.Prepare = append(append(d.Prepare, "CREATE TABLE "+d.Name.SQL()+" ("+strings.Join(lines, ",")+"\n)"), after...)
	p.createKey(d)
}

func (p *planner) createColumn(d *draft, spec registry.ColumnSpec) {
	if field := d.field(spec); field != nil {
		if _, copied := d.renames.Columns[field.Name]; !copied || spec.Name == field.Name {
			d.renames.Columns[field.Name] = spec.Name
		}
		d.add(spec, Column{SQL: p.provideType(d, spec.Name, &field.Type), Codec: d.codecFor(spec, &field.Type)}, field.NotNull)
		return
	}
	if t := joinedType(spec); t != nil {
		d.add(spec, Column{SQL: p.provideType(d, spec.Name, t), Codec: d.codecFor(spec, t)}, false)
		return
	}
	if spec.Native != nil && spec.Native.System == wire.System {
		if t := p.types[spec.Native.Name]; t != nil && t.BuiltIn() {
			d.types[spec.Name] = t
			d.add(spec, Column{SQL: t.SQL, Codec: wire.Native(t)}, false)
			return
		}
	}
	t := storable(spec.Type)
	d.add(spec, Column{SQL: t.String(), Codec: wire.For(t)}, false)
}

// carryDefault returns the clause by which a column gets its values, and adds what must follow CREATE TABLE.
func (p *planner) carryDefault(d *draft, column *Column, field *catalog.Column, after *[]string) string {
	switch {
	case d.renames.Columns[field.Name] != column.Name: // a second copy of the field is plain
	case field.Identity != "" && field.Owns != 0: // a partition's identity column owns no sequence
		column.Fixed = field.Identity == "a"
		return p.carryIdentity(d, column.Name, field)
	case field.Generated != "":
		if p.carries(d, "the expression of the generated column `"+field.Name+"`", field.Default, field.Uses) {
			column.Generated = true
			return " GENERATED ALWAYS AS (" + d.renames.Apply(field.Default) + ") STORED"
		}
	default:
		// The sequences come even if the default doesn't, since applications draw on them too.
		*after = append(*after, p.carrySequences(d, column.Name, field)...)
		if field.Default != "" && p.carries(d, "the default of `"+field.Name+"`", field.Default, field.Uses) {
			d.warnOfLooseSequence(column.Name, field)
			return " DEFAULT " + d.renames.Apply(field.Default)
		}
	}
	return ""
}

// carryChecks returns the lines of CREATE TABLE for the source's check constraints, and adds what must follow it.
func (p *planner) carryChecks(d *draft, after *[]string) (lines []string) {
	for _, check := range d.source.Constraints {
		if check.Kind != catalog.Check || !p.carries(d, "the constraint `"+check.Name+"`", check.Definition, check.Uses) {
			continue
		}
		name, definition := d.constraintNames.Take(check.Name, ""), d.renames.Apply(check.Definition)
		d.Constraints[name] = Constraint{Columns: d.renamed(check.Columns)}
		if check.NotValid { // the source may hold rows that break it
			attach := withComment(addConstraint(d.Name, name, definition), constraintOn(d.Name, name), check.Comment)
			d.Steps = append(d.Steps, Step{Table: d.Name, Name: name, Attach: attach})
		} else {
			lines = append(lines, "\n  CONSTRAINT "+session.Quote(name)+" "+definition)
			*after = append(*after, commentOn(constraintOn(d.Name, name), check.Comment)...)
		}
	}
	return lines
}

// renamed returns the names here of source columns, with an empty one for each that is not copied unchanged.
func (d *draft) renamed(fields []string) []string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = d.renames.Columns[field]
	}
	return names
}

// follow returns the name for a part of the source table: if it begins with the table's name, it follows a change of that.
func (d *draft) follow(name string) (stem, suffix string) {
	if rest, ok := strings.CutPrefix(name, d.source.Name.Name+"_"); ok && len(rest) < session.MaxNameBytes/2 {
		return d.Name.Name, "_" + rest
	}
	return name, ""
}

// indexName takes a name that no relation of the schema and no constraint of the table has.
func (p *planner) indexName(d *draft, stem, suffix string) string {
	name := p.names(d.Name.Schema).Take(stem, suffix, d.constraintNames)
	d.constraintNames[name] = true
	return name
}

func (p *planner) carryIndexes(d *draft) {
	for _, index := range d.source.Indexes {
		body := ddl.From(index.Definition, "USING")
		i := slices.IndexFunc(d.source.Constraints, func(c catalog.Constraint) bool { return c.Name == index.Constraint })
		what := "the index `" + index.Name + "`"
		if !p.carries(d, what, body, index.Uses) || i >= 0 && !p.carries(d, what, d.source.Constraints[i].Definition, catalog.Uses{}) {
			continue
		}
		stem, suffix := d.follow(index.Name)
		step := Step{Table: d.Name, Name: p.indexName(d, stem, suffix)}
		columns := d.renamed(index.Columns())
		if servesKey(index) {
			step.Unique = columns
		}
		step.Build = createIndex(index.Unique, step.Name, d.Name, d.renames.Apply(body))
		if i >= 0 {
			d.attach(&step, d.source.Constraints[i], index)
		}
		last := &step.Attach
		if step.Attach == "" {
			last = &step.Build
		}
		*last = withComment(*last, "INDEX "+catalog.Name{Schema: d.Name.Schema, Name: step.Name}.SQL(), index.Comment)
		d.Constraints[step.Name] = Constraint{Columns: columns}
		d.Steps = append(d.Steps, step)
	}
}

// servesKey reports whether an index refuses at once any second row with the same values in its columns.
func servesKey(index catalog.Index) bool {
	return index.Unique && !index.Partial && !index.Deferrable && index.Method == "btree" && !slices.Contains(index.Columns(), "")
}

func createIndex(unique bool, name string, table catalog.Name, body string) string {
	kind := "INDEX"
	if unique {
		kind = "UNIQUE INDEX"
	}
	return fmt.Sprintf("CREATE %s %s ON %s %s", kind, session.Quote(name), table.SQL(), body)
}

// attach makes a step's index a constraint. The source's primary key stays one unless the flow names another key.
func (d *draft) attach(step *Step, constraint catalog.Constraint, index catalog.Index) {
	d.Deferred = d.Deferred || constraint.Deferrable
	step.Primary = index.Primary && (len(d.spec.Key) == 0 || sameSet(d.spec.Key, d.renamed(constraint.Columns)))
	kind := "UNIQUE"
	if step.Primary {
		kind = "PRIMARY KEY"
	}
	definition := strings.TrimSpace(kind + " USING INDEX " + session.Quote(step.Name) + " " + ddl.From(constraint.Definition, "DEFERRABLE"))
	if constraint.Kind == catalog.Exclusion || index.Method != "btree" {
		step.Build, definition = "", d.renames.Apply(constraint.Definition)
		if !step.Primary && index.Primary {
			definition = kind + strings.TrimPrefix(definition, "PRIMARY KEY")
		}
	}
	step.Attach = withComment(addConstraint(d.Name, step.Name, definition), constraintOn(d.Name, step.Name), constraint.Comment)
}

// createKey gives the table its primary key, unless it carries the source's.
func (p *planner) createKey(d *draft) {
	key := d.spec.Key
	if len(key) == 0 {
		return
	}
	for _, column := range d.spec.Columns {
		if t := storable(column.Type); slices.Contains(key, column.Name) && (t.Verbatim || t.Elem != nil && t.Elem.Verbatim) {
			p.refuse(d, column.Name, "cast it to `jsonb` or `text`", "the key of `%s` holds `%s`, and PostgreSQL can't compare `json`", d.spec.Name, column.Name)
		}
	}
	i := slices.IndexFunc(d.Steps, func(s Step) bool { return s.Primary })
	if i < 0 {
		name := p.indexName(d, d.Name.Name, "_pkey")
		d.Steps, i = append(d.Steps, Step{
			Table: d.Name, Name: name, Unique: key, Primary: true,
			Build:  createIndex(true, name, d.Name, "("+session.QuoteAll(key)+")"),
			Attach: addConstraint(d.Name, name, "PRIMARY KEY USING INDEX "+session.Quote(name)),
		}), len(d.Steps)
		d.Constraints[name] = Constraint{Columns: key}
	}
	d.KeyIndex = d.Steps[i].Name
	d.early[d.KeyIndex] = !d.keyProven() || d.spec.Mode == registry.ModeUpsert
}

// warnOfBehaviour gives one warning for all triggers, and one for all policies, since a schema may have them on every table.
func (p *planner) warnOfBehaviour() {
	const shown = 3
	for _, left := range []struct {
		what string
		has  func(*catalog.Relation) bool
	}{
		{"triggers", func(r *catalog.Relation) bool { return len(r.Triggers) > 0 }},
		{"row security policies", func(r *catalog.Relation) bool { return r.HasPolicies }},
	} {
		var names []string
		for _, d := range p.drafts {
			if d.existing == nil && d.source != nil && left.has(d.source) {
				names = append(names, d.spec.Name)
			}
		}
		if len(names) == 0 {
			continue
		}
		tables := Listed(names[:min(len(names), shown)])
		if len(names) > shown {
			tables += fmt.Sprintf(" and %d more", len(names)-shown)
		}
		p.named(names[0]).warn("", leftHelp, "not carried: the %s of %s", left.what, tables)
	}
}

func (d *draft) noteLeftBehind() {
	source := d.source
	for _, trigger := range source.Triggers {
		d.note("not carried: the trigger `%s`", trigger.Name)
	}
	for _, view := range source.Views {
		d.note("not carried: the view `%s`", view)
	}
	for _, left := range []struct {
		has  bool
		what string
	}{
		{source.Kind == catalog.PartitionedTable, "the partitioning, and what only the partitions have"},
		{source.IsPartition, "its place in a partitioned table"},
		{source.Kind == catalog.Table && !source.IsPartition && len(source.Parents)+len(source.Descendants) > 0, "the inheritance"},
		{source.Kind == catalog.View || source.Kind == catalog.MaterializedView, "the view's query; its rows become a table"},
		{source.HasPolicies, "the row security policies"},
		{source.HasRules, "the rules"},
		{source.Tuned, "the storage parameters, tablespace and replica identity"},
		{source.HasGrants, "the grants"},
	} {
		if left.has {
			d.note("not carried: %s", left.what)
		}
	}
}
