package target

import (
	"context"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Chunk is how many tables one transaction deals with, since the server has room for only so many locks.
const Chunk = 100

// facts are what the database has.
type facts struct {
	database catalog.Database
	limits   limits
	found    owntables.Found
	// relations are the targets, their partitions, and the sequences that new tables may share.
	relations map[catalog.Name]*catalog.Relation
	// types are by spelling.
	types map[string]*catalog.Type
	// idle has the foreign keys that no row uses.
	idle map[keyID]bool
}

type keyID struct {
	table catalog.Name
	name  string
}

func (f *facts) canCreateIn(name string) bool {
	schema, exists := f.database.Schemas[name]
	return exists && schema.CanUse && schema.CanCreate || !exists && f.database.CanCreate
}

// gather asks the database all that the plan needs, in a few queries for every hundred tables.
func (p *planner) gather(ctx context.Context) error {
	p.relations, p.types, p.idle = map[catalog.Name]*catalog.Relation{}, map[string]*catalog.Type{}, map[keyID]bool{}
	err := p.read(ctx, func(tx *session.Tx) (err error) {
		if p.writes() {
			if p.found, err = p.own.Find(ctx, tx, owntables.Writing); err != nil {
				return err
			}
		}
		if err := p.findTargets(ctx, tx); err != nil {
			return err
		}
		if err := p.findHooks(ctx, tx); err != nil {
			return err
		}
		if err := p.findRuleFacts(ctx, tx); err != nil {
			return err
		}
		return p.findNeeds(ctx, tx)
	})
	p.expectCarried()
	readable := slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool {
		return d.existing == nil || d.expected || !d.existing.Kind.IsTable() || !d.existing.Can.UseSchema || !d.existing.Can.Select
	})
	for chunk := range slices.Chunk(readable, Chunk) {
		if err == nil {
			err = p.read(ctx, func(tx *session.Tx) error { return p.findRows(ctx, tx, chunk) }, unforced(chunk)...)
		}
	}
	if err != nil {
		return err
	}
	return p.findIdleReferrers(ctx)
}

func (p *planner) writes() bool {
	return slices.ContainsFunc(p.drafts, func(d *draft) bool { return !d.spec.ReadOnly })
}

func (p *planner) findHooks(ctx context.Context, tx *session.Tx) error {
	existing := slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool { return d.existing == nil || d.spec.ReadOnly })
	names := make([]catalog.Name, len(existing))
	for i, d := range existing {
		names[i] = d.Name
	}
	hooks, err := DescribeHooks(ctx, tx.Conn, names)
	for i := range hooks {
		existing[i].hooks = hooks[i]
	}
	if err != nil || !slices.ContainsFunc(p.drafts, (*draft).deletes) {
		return err
	}
	schemas := map[string]bool{}
	for _, d := range p.drafts {
		schemas[d.Name.Schema] = true
	}
	p.limits, err = describeLimits(ctx, tx.Conn, keys(schemas))
	return err
}

// findIdleReferrers looks for the foreign keys to replaced tables, from outside the run, that no row uses.
func (p *planner) findIdleReferrers(ctx context.Context) error {
	var outside []catalog.Constraint
	for _, d := range p.drafts {
		if d.spec.Mode == registry.ModeReplace && !d.spec.ReadOnly {
			outside = append(outside, slices.DeleteFunc(d.referrers(), func(key catalog.Constraint) bool { return p.draftOf(key.Table) != nil })...)
		}
	}
	for chunk := range slices.Chunk(outside, Chunk) {
		if err := p.read(ctx, func(tx *session.Tx) error { return p.findIdle(ctx, tx, chunk) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) findIdle(ctx context.Context, tx *session.Tx, referrers []catalog.Constraint) error {
	names := make([]catalog.Name, len(referrers))
	for i, key := range referrers {
		names[i] = key.Table
	}
	tables, err := catalog.Describe(ctx, tx.Conn, names)
	for i, table := range tables {
		if table == nil || !ShowsAll(table) {
			continue
		}
		results, err := session.Exec(ctx, tx, "SELECT 1 FROM "+table.Name.SQL()+" WHERE num_nulls("+session.QuoteAll(referrers[i].Columns)+") = 0 LIMIT 1")
		if err != nil {
			return err
		}
		p.idle[keyID{table.Name, referrers[i].Name}] = len(results[0].Rows) == 0
	}
	return err
}

// ShowsAll reports whether the user can read every row of a table.
func ShowsAll(table *catalog.Relation) bool {
	return table.Can.UseSchema && table.Can.Select && !table.RowSecurity
}

func (p *planner) read(ctx context.Context, work func(*session.Tx) error, unforced ...catalog.Name) error {
	return p.own.DB.InTx(ctx, session.Mode{Unforced: unforced, ReadOnly: true, RowSecurity: true, UserPath: true, Settings: [][2]string{{"application_name", owntables.Reader}}}, work)
}

func (p *planner) describe(ctx context.Context, tx *session.Tx, names []catalog.Name) error {
	if len(names) == 0 {
		return nil
	}
	relations, err := catalog.Describe(ctx, tx.Conn, names)
	for i, relation := range relations {
		p.relations[names[i]] = relation
	}
	return err
}

func (p *planner) findTargets(ctx context.Context, tx *session.Tx) error {
	var names, partitions []catalog.Name
	for _, d := range p.drafts {
		names = append(names, d.Name)
		if d.source != nil {
			for _, sequence := range slices.Concat(d.source.Sequences, d.source.LooseSequences) {
				names = append(names, p.place(d, sequence.Name))
			}
		}
	}
	if err := p.describe(ctx, tx, names); err != nil {
		return err
	}
	for _, d := range p.drafts {
		d.existing = p.relations[d.Name]
		partitions = append(partitions, d.existing.PartitionNames()...)
	}
	if err := p.describe(ctx, tx, partitions); err != nil {
		return err
	}
	for _, d := range p.drafts {
		for _, name := range append([]catalog.Name{d.Name}, d.existing.PartitionNames()...) {
			if relation := p.relations[name]; relation != nil {
				d.family = append(d.family, relation)
			}
		}
		d.Partitioned = d.existing != nil && d.existing.Kind == catalog.PartitionedTable
	}
	return nil
}

func (p *planner) findRows(ctx context.Context, tx *session.Tx, drafts []*draft) error {
	var names []catalog.Name
	var queries []string
	for _, d := range drafts {
		names, queries = append(names, d.Name), append(queries, "SELECT 1 FROM "+d.Rows()+" LIMIT 1")
	}
	if p.found.Detail() != 0 {
		queries = append(queries, p.own.StatusSQL(names, p.found.Detail()))
	}
	results, err := session.Exec(ctx, tx, queries...)
	if err != nil {
		return err
	}
	for i, d := range drafts {
		d.plan.HadRows = len(results[i].Rows) > 0
	}
	if p.found.Detail() == 0 {
		return nil
	}
	statuses, err := p.own.ReadStatus(names, results[len(drafts)])
	if err != nil {
		return err
	}
	for _, d := range drafts {
		// A table that has taken the name since has none of the values that earlier runs filled in.
		state := statuses[d.Name].State()
		if prepared := state.Record.Prepared; prepared == nil || prepared.Identity == state.Identity {
			if d.fieldMaps, err = statuses[d.Name].FieldMaps(); err != nil {
				return err
			}
		}
	}
	return nil
}

// needs are what the tables to create refer to.
type needs struct {
	schemas, extensions, objects, types map[string]bool
	collations                          map[catalog.Name]bool
}

func (p *planner) findNeeds(ctx context.Context, tx *session.Tx) (err error) {
	n := needs{
		schemas: map[string]bool{p.settings.StateSchema: true}, extensions: map[string]bool{}, objects: map[string]bool{},
		types: map[string]bool{}, collations: map[catalog.Name]bool{},
	}
	for _, d := range p.drafts {
		if d.existing == nil && !d.spec.Carried {
			p.addNeeds(n, d)
		}
		for _, table := range d.origin.ExtensionTables {
			n.extensions[table.Extension] = true
		}
		for i := 0; d.source != nil && i < len(d.source.LooseSequences); i++ {
			n.schemas[p.place(d, d.source.LooseSequences[i].Name).Schema] = true
		}
	}
	p.database, err = catalog.DescribeDatabase(ctx, tx.Conn, catalog.Wanted{
		Schemas: keys(n.schemas), Extensions: keys(n.extensions), Objects: keys(n.objects), Collations: keys(n.collations),
	})
	if err != nil || len(n.types) == 0 {
		return err
	}
	spellings := keys(n.types)
	types, err := catalog.DescribeTypes(ctx, tx.Conn, spellings)
	for i, t := range types {
		p.types[spellings[i]] = t
	}
	return err
}

func keys[K comparable](set map[K]bool) []K { return slices.Collect(maps.Keys(set)) }

func (p *planner) addNeeds(n needs, d *draft) {
	n.schemas[d.Name.Schema] = true
	for _, column := range d.spec.Columns {
		if column.Native == nil || column.Native.System != wire.System || d.field(column) != nil {
			continue
		}
		if t := joinedType(column); t != nil {
			t.Walk(func(part *catalog.Type) { p.needType(n, d, part) })
		} else {
			n.types[column.Native.Name] = true
		}
	}
	if d.source == nil {
		return
	}
	for i := range d.source.Columns {
		column := &d.source.Columns[i]
		p.needCollation(n, d, column.Collation)
		column.Type.Walk(func(t *catalog.Type) { p.needType(n, d, t) })
	}
	p.addRuleNeeds(n, d)
	for _, sequence := range d.source.Sequences {
		n.schemas[p.place(d, sequence.Name).Schema] = true
	}
}

func (p *planner) needType(n needs, d *draft, t *catalog.Type) {
	name := p.place(d, t.Name)
	switch {
	case t.Kind == catalog.Array:
	case t.BuiltIn():
		n.types[t.Name.SQL()] = true
	case t.Extension != "":
		n.extensions[t.Extension], n.schemas[t.Name.Schema] = true, true
	default:
		n.types[name.SQL()], n.schemas[name.Schema] = true, true
		if t.Kind == catalog.Multirange {
			p.multiranges[p.place(d, t.Elem.Name)] = name
		}
		p.needCollation(n, d, t.Collation)
		for _, object := range t.Objects() {
			n.addObject(object)
		}
		for _, member := range t.Members {
			p.needCollation(n, d, member.Collation)
		}
	}
}

func (p *planner) needCollation(n needs, d *draft, collation *catalog.Collation) {
	if collation != nil {
		name := p.place(d, collation.Name)
		n.collations[name], n.schemas[name.Schema] = true, true
	}
}
