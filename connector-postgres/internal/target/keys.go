package target

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// StagingName is the table, in the state schema, in which a target's new rows wait.
func StagingName(stateSchema string, table catalog.Name) catalog.Name {
	return sideTable(stateSchema, "stage", table)
}

// SeenKeysName is the table, in the state schema, that holds the keys that a run has written to a target.
func SeenKeysName(stateSchema string, table catalog.Name) catalog.Name {
	return sideTable(stateSchema, "keys", table)
}

// SideTables is a regular expression for the names of both.
const SideTables = "^sink_(stage|keys)_[0-9a-f]{20}$"

// sideTable does not depend on the run, so that a run that takes a table over clears up after the last.
func sideTable(stateSchema, kind string, table catalog.Name) catalog.Name {
	sum := sha256.Sum256([]byte(table.SQL()))
	return catalog.Name{Schema: stateSchema, Name: fmt.Sprintf("sink_%s_%x", kind, sum[:10])}
}

// uniqueOn returns the index, present or planned, that is unique over just these columns, and whether it is there for the load.
func (d *draft) uniqueOn(columns []string) (name string, inPlace bool) {
	if d.existing != nil {
		for _, index := range d.existing.Indexes {
			if servesKey(index) && sameSet(index.Columns(), columns) {
				return index.Name, true
			}
		}
	}
	for _, step := range d.Steps {
		if step.Unique != nil && sameSet(step.Unique, columns) && !inPlace {
			name, inPlace = step.Name, d.early[step.Name]
		}
	}
	return name, inPlace
}

// KeySequence returns the rising sequence that fills a table's one-column key, or nil. That is the primary key, or
// else a unique one. A table that has neither may be waiting for its indexes, so then any column will do.
func KeySequence(table *catalog.Relation) *catalog.Sequence {
	var keys []string
	for _, index := range table.Indexes {
		if columns := index.Columns(); index.Primary && len(columns) == 1 {
			keys = slices.Insert(keys, 0, columns[0])
		} else if index.Unique && len(columns) == 1 {
			keys = append(keys, columns[0])
		}
	}
	for i := 0; table.PrimaryKey() == nil && i < len(table.Columns); i++ {
		keys = append(keys, table.Columns[i].Name)
	}
	for _, name := range keys {
		column := table.Column(name)
		if column == nil || column.Default != "" && !ddl.IsNextval(column.Default) {
			continue
		}
		for i, sequence := range table.Sequences {
			draws := slices.Contains(column.Uses.Sequences, sequence.OID) || column.Default == "" && column.Owns == sequence.OID
			if draws && sequence.Increment > 0 {
				return &table.Sequences[i]
			}
		}
	}
	return nil
}

// guardKey decides how a second row with the same key is caught: by an index, a table of seen keys, or a search.
func (p *planner) guardKey(d *draft) {
	p.planSkipping(d)
	p.inherit(d)
	key, mode := d.plan.Key, d.spec.Mode
	if len(d.Columns) < len(d.spec.Columns) {
		return // it is no table
	}
	index, inPlace := d.uniqueOn(key)
	if d.existing != nil {
		d.KeyIndex = index
	}
	switch {
	case mode == registry.ModeUpsert:
		p.planUpsert(d, inPlace)
	case len(key) == 0, mode == registry.ModeSync:
	case mode == registry.ModeReplace && d.existing != nil:
		d.TracksKeys = !d.keyProven() && (!inPlace || d.early[index])
	case !inPlace && d.existing != nil:
		d.TracksKeys, d.SeekKeys = !d.keyProven(), d.plan.HadRows && mode == registry.ModeAppend
	}
	if d.SeekKeys {
		d.warn(registry.WarnKeyUnindexed, "", "create a unique index on the key", "`%s` has no unique index on %s, so each partition scans it for its keys", d.spec.Name, Listed(key))
	}
	if d.TracksKeys {
		seenKeys := SeenKeysName(p.settings.StateSchema, d.Name)
		name := seenKeys.Name + "_key"
		d.Constraints[name] = Constraint{Shown: "one record for each key", Columns: key}
		d.Prepare = append(d.Prepare,
			"CREATE TABLE "+seenKeys.SQL()+" AS SELECT "+session.QuoteAll(key)+" FROM "+d.Rows()+" WITH NO DATA",
			createIndex(true, name, seenKeys, "("+session.QuoteAll(key)+")"))
	}
}

func (p *planner) planUpsert(d *draft, indexed bool) {
	key, isChild := d.plan.Key, d.spec.Parent != ""
	switch {
	case isChild && len(d.spec.ParentKey) == 0:
		p.refuse(d, "", "map each column of the parent's key, with `$parent`",
			"`%s` does not hold the key of `%s`, so an upsert can't find the rows that a parent had before", d.spec.Name, d.spec.Parent)
	case !isChild && len(key) == 0:
		p.refuse(d, "", "name its columns with `key:`", "an upsert needs a key, and `%s` has none", d.spec.Name)
	case !isChild && !indexed:
		p.refuse(d, "", "create a unique index on those columns that is not partial or deferrable",
			"an upsert needs a unique index on the key of `%s`: %s", d.spec.Name, Listed(key))
	case len(key) == 0:
	case isChild && catalog.ContainsAll(key, d.spec.ParentKey): // the parent's old rows are gone, and no other parent's can clash
		d.TracksKeys = !indexed
	default:
		d.Merges, d.TracksKeys = indexed, !d.keyProven()
	}
	if isChild && d.existing == nil && len(d.spec.ParentKey) > 0 && !startsWith(key, d.spec.ParentKey) {
		name := p.indexName(d, d.Name.Name, "_parent_idx")
		d.Prepare = append(d.Prepare, createIndex(false, name, d.Name, "("+session.QuoteAll(d.spec.ParentKey)+")"))
	}
}

func startsWith(columns, first []string) bool {
	return len(columns) >= len(first) && sameSet(columns[:len(first)], first)
}

// stage plans the staging table of a target that is replaced. It has the target's constraints, so
// that a bad record is rejected there and does not fail the swap.
func (p *planner) stage(d *draft) {
	if d.spec.Mode != registry.ModeReplace {
		return
	}
	staging := StagingName(p.settings.StateSchema, d.Name)
	d.Staged = true
	d.Prepare = append(d.Prepare, "CREATE TABLE "+staging.SQL()+" (LIKE "+d.Name.SQL()+" INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED)")
	if d.existing == nil {
		d.stageCreated(staging)
		return
	}
	for _, column := range d.existing.Columns {
		switch {
		case column.Generated != "":
		case column.Identity != "" && !d.fills(column.Name): // numbered when it is published
			d.Prepare = append(d.Prepare, "ALTER TABLE "+staging.SQL()+" ALTER "+session.Quote(column.Name)+" DROP NOT NULL")
		default:
			d.Publish = append(d.Publish, column.Name)
		}
	}
	var bounds []string
	for _, relation := range d.family {
		d.stageConstraints(staging, relation)
		if relation.Kind != catalog.PartitionedTable {
			bounds = append(bounds, relation.PartitionBound)
		}
	}
	if !slices.Contains(bounds, "") && !d.expected { // a carry has yet to make the partitions
		name := d.stagingName(staging, Constraint{Shown: "partition bounds"})
		d.Prepare = append(d.Prepare, addConstraint(staging, name, "CHECK ("+strings.Join(append(bounds, "false"), " OR ")+")"))
	}
}

func (d *draft) stageCreated(staging catalog.Name) {
	for _, column := range d.Columns {
		if !column.Generated {
			d.Publish = append(d.Publish, column.Name)
		}
	}
	if key := d.plan.Key; len(key) > 0 {
		name := d.stagingName(staging, Constraint{Shown: d.KeyIndex, Columns: key})
		d.Prepare = append(d.Prepare, createIndex(true, name, staging, "("+session.QuoteAll(key)+")"))
	}
}

// stagingName names a staging table's copy of a constraint.
func (d *draft) stagingName(staging catalog.Name, original Constraint) string {
	name := fmt.Sprintf("%s_%d", staging.Name, len(d.Constraints))
	d.Constraints[name] = original
	return name
}

// stageConstraints copies what LIKE does not. Those of a partition hold within its bounds.
func (d *draft) stageConstraints(staging catalog.Name, relation *catalog.Relation) {
	isRoot := relation == d.existing
	for _, index := range relation.Indexes {
		if !index.Unique || index.Method != "btree" || index.Derived && !isRoot {
			continue
		}
		body := ddl.From(index.Definition, "USING")
		if !isRoot && relation.PartitionBound != "" {
			joiner := " WHERE "
			if index.Partial {
				joiner = " AND "
			}
			body += joiner + relation.PartitionBound
		}
		name := d.stagingName(staging, Constraint{Shown: index.Name, Columns: index.Columns()})
		d.Prepare = append(d.Prepare, createIndex(true, name, staging, body))
	}
	for _, constraint := range relation.Constraints {
		definition := constraint.Definition
		inherited := slices.ContainsFunc(d.existing.Constraints, func(c catalog.Constraint) bool { return c.Name == constraint.Name })
		switch {
		case isRoot && constraint.Kind == catalog.Exclusion:
		case !inherited && constraint.Kind == catalog.Check && ddl.IsEnforced(definition) && relation.PartitionBound != "":
			definition = "CHECK (NOT " + relation.PartitionBound + " OR " + rules.Check(constraint.Definition) + ")"
		default:
			continue
		}
		name := d.stagingName(staging, Constraint{Shown: constraint.Name, Columns: constraint.Columns})
		d.Prepare = append(d.Prepare, addConstraint(staging, name, definition))
	}
}
