package target

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// earlyKey is a new foreign key, or a policy that reads another table, that is added before the load.
type earlyKey struct {
	from, to *draft
	sql      string
}

func (p *planner) planForeignKeys(d *draft) {
	for _, key := range d.ForeignKeys { // inherited
		p.reference(d, key, false)
	}
	if d.existing == nil {
		p.carryForeignKeys(d)
		p.referToParent(d)
		p.referAsDeclared(d)
		return
	}
	for _, relation := range d.family {
		for _, constraint := range relation.Constraints {
			if constraint.Kind == catalog.ForeignKey {
				p.fitForeignKey(d, relation, constraint)
			}
		}
	}
}

// reference tells the engine of a foreign key to a target of the run.
func (p *planner) reference(d *draft, key ForeignKey, enforced bool) {
	to := p.draftOf(key.To.Name)
	// Orphans are no fault under a key that was NOT VALID. Replaced and synced tables still need it, to change together.
	excused := key.NotValid && !enforced && !d.changesAtOnce()
	if to == nil || excused {
		return
	}
	if enforced {
		p.waitsFor[d.spec.Flow] = append(p.waitsFor[d.spec.Flow], to.spec.Flow)
	}
	reference := registry.Reference{Columns: key.Columns, Target: to.spec.Name, TargetColumns: key.ToColumns, Enforced: enforced, MatchFull: key.MatchFull}
	if !slices.ContainsFunc(d.plan.References, func(r registry.Reference) bool {
		return r.Target == reference.Target && r.Enforced == enforced && slices.Equal(r.Columns, key.Columns) && slices.Equal(r.TargetColumns, key.ToColumns)
	}) {
		d.plan.References = append(d.plan.References, reference)
	}
}

// canLoadFirst reports whether to can be loaded before from, given the order that earlier foreign keys have forced.
func (p *planner) canLoadFirst(to, from *draft) bool {
	if to.spec.Flow == from.spec.Flow {
		return slices.Index(p.drafts, to) < slices.Index(p.drafts, from)
	}
	seen := map[string]bool{}
	for next := []string{to.spec.Flow}; len(next) > 0; next = next[1:] {
		if flow := next[0]; !seen[flow] {
			seen[flow], next = true, append(next, p.waitsFor[flow]...)
		}
	}
	return !seen[from.spec.Flow]
}

func (p *planner) fitForeignKey(d *draft, relation *catalog.Relation, constraint catalog.Constraint) {
	key := ForeignKey{
		Table: Relation{relation.Name, relation.Kind == catalog.PartitionedTable}, Name: constraint.Name, Columns: constraint.Columns,
		To: Relation{constraint.References, constraint.ToPartitioned}, ToColumns: constraint.ReferencedColumns, MatchFull: constraint.MatchFull,
		Definition: strings.TrimSuffix(constraint.Definition, " NOT VALID"), Comment: constraint.Comment, NotValid: constraint.NotValid,
		SkippedInLoad: d.SkipTriggers,
	}
	if constraint.Derived || ddl.Has(constraint.Definition, "PERIOD") { // left to the server
		if relation == d.existing && (relation.IsPartition || !constraint.Derived) {
			p.reference(d, key, true)
		}
		return
	}
	if i := slices.IndexFunc(d.ForeignKeys, func(k ForeignKey) bool { return k.Table == key.Table && k.Name == key.Name }); i >= 0 {
		key.NotValid = d.ForeignKeys[i].NotValid // as the unfinished run meant it to end
		key.Pending = true
		d.ForeignKeys = slices.Delete(d.ForeignKeys, i, i+1)
	}
	enforced := false
	switch {
	case !ddl.IsEnforced(key.Definition): // it refuses no row, and only keeps its tables from being truncated apart
		key.SkippedInLoad = false
		d.ForeignKeys = append(d.ForeignKeys, key)
		return
	case (d.spec.Followed || !d.plan.HadRows && d.spec.Mode != registry.ModeSync) && p.settings.ForeignKeys != "enforce" && relation.Can.Own && constraint.CanReference:
		key.Pending = true
		d.Prepare = append(d.Prepare, DropConstraint(relation.Name, key.Name))
	case d.spec.Mode == registry.ModeSync:
		enforced = true
	case d.spec.Mode == registry.ModeReplace:
		filled := catalog.ContainsAll(d.columnNames(), key.Columns) && (relation == d.existing || len(d.Columns) == len(relation.Columns))
		if relation != d.existing {
			key.Bound = relation.PartitionBound
		}
		enforced = constraint.CanFollow && filled && p.enforceAtStaging(d, &key)
		key.Unindexed = relation.Can.Own && Unindexed(relation, key.Columns)
	case !d.SkipTriggers:
		enforced = true
		if p.draftOf(key.To.Name) == d {
			d.warn(registry.WarnSelfReference, "", "load such rows in one partition, with a larger `partition_rows`, or retry the dead letters",
				"`%s` refers to itself by `%s`, which is enforced, so a row that comes before the one that it refers to is rejected", d.spec.Name, key.Name)
		}
	}
	if key.SkippedInLoad && !constraint.CanFollow {
		p.refuse(d, "", "grant SELECT on it", "this user may not read `%s`, to check `%s` of `%s` after skipping triggers", key.To.Name, key.Name, d.spec.Name)
	}
	p.reference(d, key, enforced || d.spec.Followed && !key.Pending)
	d.ForeignKeys = append(d.ForeignKeys, key)
}

// Unindexed reports whether finding the rows with some value in a foreign key's columns takes a scan of the table.
func Unindexed(table *catalog.Relation, columns []string) bool {
	return !slices.ContainsFunc(table.Indexes, func(index catalog.Index) bool {
		return !index.Partial && slices.Contains(columns, index.Keys[0].Column)
	})
}

// enforceAtStaging has a key checked as rows are staged, if what it refers to can be there by then.
func (p *planner) enforceAtStaging(d *draft, key *ForeignKey) bool {
	to := p.draftOf(key.To.Name)
	if to != nil && (!p.canLoadFirst(to, d) || to.Name != key.To.Name) {
		d.note("`%s` is checked only when the rows are published, and an orphan fails that step", key.Name)
		return false
	}
	key.AtStaging, key.ToStaged = true, to != nil && to.spec.Mode == registry.ModeReplace
	return true
}

func (p *planner) carryForeignKeys(d *draft) {
	if d.source == nil {
		p.carryPortableKeys(d)
		return
	}
	for _, r := range d.rulesOf(registry.ForeignKeys) {
		constraint := *r.Constraint
		to, toColumns := p.copyOf(d, constraint)
		parent, here := p.parentHere(d, constraint)
		if to != nil {
			parent = to.Relation
		} else if toColumns = constraint.ReferencedColumns; !here && d.has(r.Fields) && !d.changes(r.Fields) {
			d.lose(r, obstacle{"this run does not copy the key of `" + constraint.References.String() + "` unchanged", "copy that table too, in this run or before it"})
			continue
		}
		if !p.carries(d, r) {
			continue
		}
		key := newKey(d, d.constraintNames.Take(d.follow(constraint.Name)), d.renamed(constraint.Columns), parent, toColumns)
		isPeriod := ddl.Has(constraint.Definition, "PERIOD")
		if isPeriod {
			key.Definition = "FOREIGN KEY (" + withPeriod(key.Columns) + ") REFERENCES " + parent.Name.SQL() + " (" + withPeriod(toColumns) + ")"
		}
		key.Definition += d.renames.Apply(strings.TrimSuffix(ddl.ForeignKeyRules(constraint.Definition), " NOT VALID"))
		key.MatchFull, key.NotValid, key.Comment = constraint.MatchFull, constraint.NotValid, constraint.Comment
		if to != nil && !isPeriod {
			p.addKey(d, to, key)
			continue
		}
		key.Pending = true // the engine is not told of it, as it could find no orphans by equal keys in the run
		d.Constraints[key.Name], d.ForeignKeys = Constraint{Columns: key.Columns}, append(d.ForeignKeys, key)
	}
}

func withPeriod(columns []string) string {
	last := len(columns) - 1
	return session.QuoteAll(columns[:last]) + ", PERIOD " + session.Quote(columns[last])
}

// parentHere finds a table outside the run that a source's foreign key can refer to, as when that was copied first.
func (p *planner) parentHere(d *draft, constraint catalog.Constraint) (Relation, bool) {
	name := p.place(d, constraint.References)
	parent := p.relations[name]
	if parent == nil || !parent.Kind.IsTable() || !parent.Can.Own || p.draftOf(name) != nil {
		return Relation{}, false
	}
	for i, column := range constraint.ReferencedColumns {
		theirs, ours := parent.Column(column), &d.source.Column(constraint.Columns[i]).Type
		if theirs == nil || !joinable(&theirs.Type, ours) && theirs.Type.SQL != ours.SQL {
			return Relation{}, false
		}
	}
	hasKey := slices.ContainsFunc(parent.Indexes, func(index catalog.Index) bool {
		return servesKey(index) && sameSet(index.Columns(), constraint.ReferencedColumns)
	})
	isPartitioned := parent.Kind == catalog.PartitionedTable
	return Relation{name, isPartitioned}, hasKey && (isPartitioned || parent.Size.HeapBytes > 0 || d.spec.Source.Rows == 0)
}

// copyOf finds the target that copies what a source's foreign key refers to, and its names for those columns.
func (p *planner) copyOf(d *draft, constraint catalog.Constraint) (best *draft, columns []string) {
	for _, to := range p.drafts {
		if to.source == nil || to.source.Name != constraint.References || to.spec.SourceConnection != d.spec.SourceConnection {
			continue
		}
		names := to.copiesOf(constraint.ReferencedColumns)
		index, _ := to.uniqueOn(names)
		hasKey := index != ""
		if ddl.Has(constraint.Definition, "PERIOD") {
			hasKey = slices.ContainsFunc(to.periods, func(key []string) bool { return slices.Equal(key, names) })
		}
		if !hasKey || to.changes(constraint.ReferencedColumns) || to.existing != nil && !to.existing.Can.Own {
			continue
		}
		if best == nil || to == d || best != d && best.spec.Filtered && !to.spec.Filtered {
			best, columns = to, names
		}
	}
	return best, columns
}

// copiesOf names the columns that hold these fields, in types that compare with the source's; nil if one has none.
func (d *draft) copiesOf(fields []string) (names []string) {
	for _, field := range fields {
		i := slices.IndexFunc(d.spec.Columns, func(spec registry.ColumnSpec) bool {
			t := d.types[spec.Name]
			return spec.Field == field && t != nil && (d.existing == nil || joinable(t, &d.field(spec).Type))
		})
		if i < 0 {
			return nil
		}
		names = append(names, d.spec.Columns[i].Name)
	}
	return names
}

func joinable(a, b *catalog.Type) bool {
	first, second := wire.Typed(a), wire.Typed(b)
	return first.OID != 0 && second.OID != 0 && sameFamily(first.Type.Kind, second.Type.Kind)
}

// sameFamily reports whether a foreign key can join two kinds.
func sameFamily(a, b registry.Kind) bool {
	integers := []registry.Kind{registry.KindInt16, registry.KindInt32, registry.KindInt64}
	return a == b || slices.Contains(integers, a) && slices.Contains(integers, b)
}

// referToParent gives a new child table its foreign key.
func (p *planner) referToParent(d *draft) {
	parent := p.named(d.spec.Parent)
	if parent == nil || len(d.spec.ParentKey) == 0 || len(parent.Columns) < len(parent.spec.Columns) {
		return
	}
	if !d.canJoin(d.spec.ParentKey, parent, parent.spec.Key) {
		d.note("no foreign key to `%s` is made: that takes a unique index on its key, columns of like types, and owning it", parent.spec.Name)
		return
	}
	name := d.constraintNames.Take(d.Name.Name+"_"+strings.Join(d.spec.ParentKey, "_"), "_fkey")
	p.addKey(d, parent, newKey(d, name, d.spec.ParentKey, parent.Relation, parent.spec.Key))
}

// canJoin reports whether a new foreign key can lead from some columns to those of another target.
func (d *draft) canJoin(columns []string, to *draft, toColumns []string) bool {
	index, _ := to.uniqueOn(toColumns)
	joins := index != "" && (to.existing == nil || to.existing.Can.Own)
	for i, name := range columns {
		kind, special := d.kindOf(name)
		toKind, toSpecial := to.kindOf(toColumns[i])
		joins = joins && sameFamily(kind, toKind) && special == toSpecial
	}
	return joins
}

// kindOf returns a column's kind, and the name of its type if that has no kind of its own.
func (d *draft) kindOf(column string) (kind registry.Kind, special string) {
	t := d.types[column]
	if t == nil {
		i := slices.IndexFunc(d.spec.Columns, func(spec registry.ColumnSpec) bool { return spec.Name == column })
		return storable(d.spec.Columns[i].Type).Kind, ""
	}
	codec := wire.Typed(t)
	if codec.OID == 0 {
		special = t.Underlying().Name.Name
	}
	return codec.Type.Kind, special
}

func newKey(d *draft, name string, columns []string, to Relation, toColumns []string) ForeignKey {
	return ForeignKey{
		Table: d.Relation, Name: name, Columns: columns, To: to, ToColumns: toColumns, SkippedInLoad: d.SkipTriggers,
		Definition: "FOREIGN KEY (" + session.QuoteAll(columns) + ") REFERENCES " + to.Name.SQL() + " (" + session.QuoteAll(toColumns) + ")",
	}
}

// addKey plans a new foreign key: after the load, unless it is to be enforced and can be.
func (p *planner) addKey(d, to *draft, key ForeignKey) {
	d.Constraints[key.Name] = Constraint{Columns: key.Columns}
	d.Deferred = d.Deferred || ddl.Has(key.Definition, "DEFERRABLE")
	enforced := p.settings.ForeignKeys == "enforce" && !key.NotValid && !d.SkipTriggers && p.canLoadFirst(to, d)
	switch {
	case enforced && d.spec.Mode == registry.ModeReplace:
		key.Pending = p.enforceAtStaging(d, &key)
	case enforced && to.spec.Mode != registry.ModeReplace:
		index, _ := to.uniqueOn(key.ToColumns)
		to.early[index] = true
		p.earlyKeys = append(p.earlyKeys, earlyKey{d, to, key.Add(false)})
	default:
		key.Pending, enforced = true, false
	}
	p.reference(d, key, enforced)
	d.ForeignKeys = append(d.ForeignKeys, key)
}

// placeEarlyKeys adds each with whichever of its two tables is prepared last.
func (p *planner) placeEarlyKeys() {
	for _, key := range p.earlyKeys {
		last := p.drafts[max(slices.Index(p.drafts, key.from), slices.Index(p.drafts, key.to))]
		last.Prepare = append(last.Prepare, key.sql)
		key.from.needsOrder, key.to.needsOrder = true, true
	}
}

// Referrers returns the enforced foreign keys to a table and its partitions, without the server's copies of them. family starts with the table.
func Referrers(family []*catalog.Relation) (keys []catalog.Constraint) {
	for _, relation := range family {
		for _, key := range relation.ReferencedBy {
			if ddl.IsEnforced(key.Definition) && (!key.Derived || relation == family[0] && relation.IsPartition) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (d *draft) referrers() []catalog.Constraint { return Referrers(d.family) }

// checkReferrers refuses to delete rows that another table's rows may depend on. A sync looks at each row that it deletes.
func (p *planner) checkReferrers(d *draft) {
	if !d.deletes() || d.spec.Mode == registry.ModeSync {
		return
	}
	for _, key := range d.referrers() {
		if from := p.draftOf(key.Table); from != nil && from.makesWayFor(d, key) || d.spec.Mode == registry.ModeReplace && p.idle[keyID{key.Table, key.Name}] {
			continue
		}
		help := "use `mode: sync`, which keeps the rows that stay, or replace that table in the same run"
		if d.spec.Mode == registry.ModeUpsert {
			help = "use `mode: sync`, which keeps the rows that stay, or load this target in a flow of its own"
		}
		p.refuse(d, "", help, "the rows of `%s` can't be replaced, as `%s` refers to them by `%s`", d.spec.Name, key.Table, key.Name)
	}
}

// makesWayFor reports whether the rows of to can be deleted despite d's foreign key, because by then that key is dropped or d's
// rows are deleted too.
func (d *draft) makesWayFor(to *draft, key catalog.Constraint) bool {
	if slices.Contains(d.Prepare, DropConstraint(key.Table, key.Name)) {
		return true
	}
	if to.spec.Mode == registry.ModeReplace {
		return d.spec.Mode == registry.ModeReplace
	}
	return d.spec.Parent == to.spec.Name && sameSet(d.spec.ParentKey, key.Columns)
}
