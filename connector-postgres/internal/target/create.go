package target

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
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
	for _, spec := range d.spec.Columns {
		p.createColumn(d, spec)
	}
	var lines, after []string
	for i := range d.spec.Columns {
		lines = append(lines, "\n  "+p.columnLine(d, i, &after))
	}
	if d.source != nil {
		lines = append(lines, p.carryChecks(d, &after)...)
		after = append(after, commentOn("TABLE "+d.Name.SQL(), d.source.Comment)...)
		p.carryIndexes(d)
		d.noteLeftBehind()
	} else {
		p.carryPortableIndexes(d)
	}
	d.Prepare = append(append(d.Prepare, "CREATE TABLE "+d.Name.SQL()+" ("+strings.Join(lines, ",")+"\n)"), after...)
	p.declareIndexes(d)
	p.createKey(d)
}

func (p *planner) createColumn(d *draft, spec registry.ColumnSpec) {
	t, notNull := joinedType(spec), false
	if field := d.field(spec); field != nil {
		t, notNull = &field.Type, field.NotNull && !spec.Nullable
	}
	if t != nil {
		column := Column{SQL: p.provideType(d, spec.Name, t), Codec: d.codecFor(spec, t)}
		if p.refused[binaryKey(column.SQL)].why != "" {
			column.Codec = wire.Typed(t)
		}
		d.add(spec, column, notNull)
		return
	}
	if spec.Native != nil && spec.Native.System == wire.System {
		if t := p.types[spec.Native.Name]; t != nil && t.BuiltIn() {
			d.types[spec.Name] = t
			d.add(spec, Column{SQL: t.SQL, Codec: wire.Native(t)}, false)
			return
		}
	}
	stored := storable(spec.Type)
	d.add(spec, Column{SQL: stored.String(), Codec: wire.For(stored)}, false)
}

// columnLine returns a column's line of CREATE TABLE, and adds what must follow that.
func (p *planner) columnLine(d *draft, i int, after *[]string) string {
	spec, field := d.spec.Columns[i], d.field(d.spec.Columns[i])
	line := session.Quote(spec.Name) + " " + d.Columns[i].SQL
	if field != nil {
		line += p.carryCollation(d, field)
		*after = append(*after, commentOn("COLUMN "+d.Name.SQL()+"."+session.Quote(spec.Name), field.Comment)...)
	}
	d.bare = append(d.bare, line)
	notNull := d.carryNotNull(i)
	if field != nil && d.renames.Columns[field.Name] == spec.Name { // a second copy of the field is plain
		line += p.carryGenerated(d, i, field) + p.carryDefault(d, &d.Columns[i], field, after)
	}
	if notNull {
		line += " NOT NULL"
	}
	return line
}

func (p *planner) carryCollation(d *draft, field *catalog.Column) string {
	clause, o := p.provideCollation(d, field.Collation)
	if r := d.ruleOn(field.Name, registry.Locale); r != nil && o.why == "" {
		d.keep(*r)
	} else if r != nil {
		d.lose(*r, o)
		d.relocated[field.Name] = true
	}
	return clause
}

// carryNotNull reports whether a column refuses nulls. One that the flow changes does if it did under its name in the source.
func (d *draft) carryNotNull(i int) bool {
	spec, planned := d.spec.Columns[i], &d.plan.Columns[i]
	field := spec.Field
	if d.changed[spec.Name] && field == "" {
		field = spec.Name
	}
	switch r := d.ruleOn(field, registry.NotNulls); {
	case r == nil, spec.Nullable && !planned.NotNull:
	case r.LeftBy(d.spec.LeaveBehind) && !slices.Contains(d.plan.Key, spec.Name):
		return false
	default:
		planned.NotNull = true
		d.keep(*r)
	}
	return planned.NotNull
}

// carryGenerated returns the clause of a generated column. It is computed from the columns here, also from those that the flow changes.
func (p *planner) carryGenerated(d *draft, i int, field *catalog.Column) string {
	r := d.ruleOn(field.Name, registry.GeneratedColumns)
	if r == nil || !d.has(r.Fields) || d.changes(r.Fields) && slices.Contains(d.plan.Key, d.Columns[i].Name) || !p.carriesAnyway(d, *r) {
		return ""
	}
	clause := " GENERATED ALWAYS AS (" + d.renames.Apply(r.SQL) + ") STORED"
	p.probe(d, *r, "ALTER TABLE "+d.trialTable().SQL()+" ADD "+trialName+" "+d.Columns[i].SQL+clause)
	if d.Columns[i].Generated = true; d.changes(r.Fields) {
		d.recompute(i)
	}
	return clause
}

// carryDefault returns the clause by which a column gets its values, and adds what must follow CREATE TABLE.
func (p *planner) carryDefault(d *draft, column *Column, field *catalog.Column, after *[]string) string {
	r := d.ruleOn(field.Name, registry.Defaults)
	if field.Identity != "" {
		if r == nil || !p.carries(d, *r) {
			return ""
		}
		column.Fixed = field.Identity == "a"
		return p.carryIdentity(d, column.Name, field)
	}
	// The sequences come even if the default doesn't, since applications draw on them too.
	*after = append(*after, p.carrySequences(d, column.Name, field)...)
	if r == nil || !p.carries(d, *r) {
		return ""
	}
	d.warnOfLooseSequence(column.Name, field)
	clause := " DEFAULT " + d.renames.Apply(field.Default)
	if len(field.Uses.Sequences) == 0 && ddl.Has(field.Default, "(") {
		p.probe(d, *r, "ALTER TABLE "+d.trialTable().SQL()+" ALTER "+session.Quote(column.Name)+" SET"+clause)
	}
	return clause
}

// readsClock matches what gives another value on each call, among the built-in things that a check may name.
var readsClock = regexp.MustCompile(`\b(now\(|age\(|\w+_timestamp\(|current_setting\(|CURRENT_|LOCALTIME|SESSION_USER)`)

// carryChecks returns the lines of CREATE TABLE for the source's checks, and adds what must follow it.
// A check that the source's rows may break is added after the load.
func (p *planner) carryChecks(d *draft, after *[]string) (lines []string) {
	for _, r := range d.rulesOf(registry.Checks) {
		if !p.carries(d, r) {
			continue
		}
		check := r.Constraint
		name, definition := d.constraintNames.Take(check.Name, ""), d.renames.Apply(r.SQL)
		d.Constraints[name] = Constraint{Columns: d.renamed(check.Columns)}
		p.probe(d, r, addConstraint(d.trialTable(), name, strings.TrimSuffix(definition, " NOT VALID")+" NOT VALID"))
		reached := d.origin.Reach(r.Uses.Objects())
		mayChange := readsClock.MatchString(r.SQL) || slices.ContainsFunc(reached, func(object catalog.Object) bool {
			return d.origin.Function(object) != nil && !d.origin.Function(object).Immutable
		})
		attach, validate := addConstraint(d.Name, name, definition), ""
		switch {
		case check.NotValid:
		case slices.ContainsFunc(reached, isRelation):
			attach += " NOT VALID"
			d.note("%s reads other tables, so it is added NOT VALID: it holds for new rows", r.Label)
		case mayChange:
			attach += " NOT VALID"
			validate = "DO " + dollarQuoted("BEGIN ALTER TABLE "+d.Name.SQL()+" VALIDATE CONSTRAINT "+session.Quote(name)+"; EXCEPTION WHEN check_violation THEN NULL; END")
			d.note("%s may no longer hold for older rows; if so, it is left NOT VALID, and holds for new ones", r.Label)
		default:
			lines = append(lines, "\n  CONSTRAINT "+session.Quote(name)+" "+definition)
			*after = append(*after, commentOn(constraintOn(d.Name, name), check.Comment)...)
			continue
		}
		step := Step{Table: d.Name, Name: name, Attach: withComment(attach, constraintOn(d.Name, name), check.Comment), Armed: d.spec.Followed}
		if step.Armed {
			step.Validate = validate
		} else if validate != "" {
			step.Attach += "; " + validate
		}
		d.Steps = append(d.Steps, step)
	}
	return lines
}

// renamed returns the names here of source columns, with an empty one for each that is not here.
func (d *draft) renamed(fields []string) []string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = d.renames.Columns[field]
	}
	return names
}

// follow returns the name here of one of the source table's indexes, constraints or sequences. A name that begins with the table's
// is renamed with it: users_pkey becomes people_pkey.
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
	for _, r := range d.rulesOf(registry.PrimaryKeys, registry.UniqueIndexes, registry.Indexes) {
		index, changed := *r.Physical, d.changes(r.Fields)
		if !d.has(r.Fields) || changed && !d.outlivesChange(r) || !p.carriesIndex(d, r) {
			continue
		}
		stem, suffix := d.follow(index.Name)
		step := Step{Table: d.Name, Name: p.indexName(d, stem, suffix)}
		columns, body := d.renamed(index.Columns()), d.renames.Apply(r.SQL)
		if servesKey(index) {
			step.Unique = columns
		}
		step.Build = createIndex(index.Unique, step.Name, d.Name, body)
		if changed || !isSimple(r) {
			p.probe(d, r, createIndex(index.Unique && index.Method == "btree", trialName+"_idx", d.trialTable(), body))
		}
		if r.Constraint != nil {
			d.attach(&step, *r.Constraint, index)
		}
		// Where the source no longer proves the rows unique, the index rejects those that clash as they come.
		relocated := d.relocated[r.Name] || slices.ContainsFunc(r.Fields, func(field string) bool { return d.relocated[field] })
		if index.Unique && index.Method == "btree" && (changed || relocated) {
			d.early[step.Name], d.earlyBodies = true, append(d.earlyBodies, [2]string{step.Name, body})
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

// carriesIndex is carriesAnyway for an index, whose constraint may have clauses of its own.
func (p *planner) carriesIndex(d *draft, r rules.Rule) bool {
	if r.Constraint != nil {
		r.SQL += " " + r.Constraint.Definition
	}
	return p.carriesAnyway(d, r)
}

// outlivesChange reports whether an index is kept although the flow changes its columns. Only a unique one is, and only if its
// definition has no constant that could reveal one of the original values.
func (d *draft) outlivesChange(r rules.Rule) bool {
	changed := func(names []string) int {
		return len(slices.DeleteFunc(names, func(name string) bool { return !d.changed[name] }))
	}
	onlyAsKeys := changed(ddl.Columns(r.SQL)) == changed(r.Physical.Columns())
	return r.Physical.Unique && r.Physical.Method == "btree" && (onlyAsKeys || !ddl.HasConstant(r.SQL))
}

// isSimple reports whether an index is one that every version takes.
func isSimple(r rules.Rule) bool {
	return r.Physical.Method == "btree" && !r.Physical.Partial && !ddl.Has(r.SQL, "WITH") &&
		!slices.ContainsFunc(r.Physical.Keys, func(key catalog.IndexKey) bool { return !key.Natural })
}

// stageEarlyIndexes has a staging table reject what the new table would.
func (p *planner) stageEarlyIndexes(d *draft) {
	staging := StagingName(p.settings.StateSchema, d.Name)
	for _, index := range d.earlyBodies {
		if name, body := index[0], index[1]; d.Staged && name != d.KeyIndex {
			copied := d.stagingName(staging, Constraint{Shown: name, Columns: d.Constraints[name].Columns})
			d.Prepare = append(d.Prepare, createIndex(true, copied, staging, body))
		}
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
		if ddl.Has(constraint.Definition, "WITHOUT", "OVERLAPS") {
			d.periods = append(d.periods, d.renamed(constraint.Columns))
		}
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

// noteLeftBehind names what comes only with `carry`.
func (d *draft) noteLeftBehind() {
	source := d.source
	for _, r := range d.rulesOf(registry.Triggers) {
		d.lose(r, obstacle{why: r.Obstacle})
	}
	if source.Kind == catalog.PartitionedTable {
		d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
			Kind: "partitioning_left_behind", Count: 1, One: "table is no longer partitioned", Many: "tables are no longer partitioned",
			Detail: fmt.Sprintf("`%s` is one plain table", d.spec.Name),
		})
	}
	for _, view := range source.Views {
		d.note("not carried: the view `%s`", view)
	}
	for _, left := range []struct {
		has  bool
		what string
	}{
		{source.Kind == catalog.PartitionedTable, "the partitioning"},
		{source.IsPartition, "its place in a partitioned table"},
		{source.Kind == catalog.Table && !source.IsPartition && len(source.Parents)+len(source.Descendants) > 0, "the inheritance"},
		{source.Kind == catalog.View || source.Kind == catalog.MaterializedView, "the view's query; its rows become a table"},
		{source.Tuned, "the storage parameters, tablespace and replica identity"},
		{source.HasGrants, "the grants"},
	} {
		if left.has {
			d.note("not carried: %s", left.what)
		}
	}
}
