package scaffold

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/core"
)

const (
	// A subdocument that would give more columns than this probably has data for names, and is kept as one JSON column.
	mostColumnsOfSubdocument = 50
	// No more subdocuments are flattened once a table has this many columns. PostgreSQL limits a row to 8 kB, which holds about
	// this many ids or short texts.
	mostColumns = 300
)

// flow copies one entity.
type flow struct {
	name   string
	entity core.Entity
	// tables has parents before their children.
	tables []*table
	alias  string
	// sharesFile puts it in the file of the flow before it.
	sharesFile bool
}

// table is a target. With no columns, it takes every field as it is.
type table struct {
	name, parent, unnest string
	recurse, where       string
	dedupe               bool
	key                  []string
	// joins are those that its columns read.
	joins   []join
	columns []column
	// notes are comments that come first, and closingNotes those after the columns.
	notes, closingNotes []string
	// starExcept, if set, has "*" follow the columns, for all fields but that one.
	starExcept string
}

// column is a column of a table. One with no expr is written as a comment.
type column struct {
	name, expr, typeName string
	orDefault            bool
	// offered means that it is written as a comment, for the user to switch on.
	offered              bool
	references, onOrphan string
	notes                []string
	// link describes the table that the column refers to. addReferences later turns it into references, onOrphan and notes.
	link *link
	// reads is the value that a remodelled column holds.
	reads *value
}

// designer names and shapes the targets of a project.
type designer struct {
	// crossing means that the sink is another kind of system than the source, so a name that is valid in one may not be in the
	// other.
	crossing, normalize bool
	// carried means that the targets are made like their sources.
	carried bool
	tables  names
}

func (p *Project) design(listings []core.Listing, entities []core.Entity) []flow {
	d := p.designer()
	flows := d.name(listings, entities)
	for i := range flows {
		flows[i].tables = d.root(flows[i].name, flows[i].entity)
	}
	return flows
}

func (p *Project) designer() *designer {
	return &designer{crossing: p.Source.Type() != p.Target.Type(), normalize: p.Normalize, carried: p.Carry}
}

// name returns a flow for each entity, with its name and no tables yet.
func (d *designer) name(listings []core.Listing, entities []core.Entity) []flow {
	flows := make([]flow, len(listings))
	for i, listing := range listings {
		flows[i].entity = entities[i]
		if name := listing.Target; !isBlank(name) && (!d.crossing || name == portableTable(name) && len(name) <= maxNameBytes) {
			flows[i].name = name
			d.tables.keep(name)
		}
	}
	for i, listing := range listings {
		if flows[i].name == "" {
			flows[i].name = d.tables.generate(portableTable(listing.Target))
		}
	}
	return flows
}

// layout is where the fields of a record or an element go.
type layout struct {
	// leaves are the paths that become columns, and arrays those that become child tables.
	leaves [][]string
	arrays []array
}

type array struct {
	path   []string
	fields []core.Field
}

func isDocument(field core.Field) bool {
	return len(field.Fields) > 0 && field.Elem == nil && len(field.Seen) <= 1 && !field.Open
}

// lay divides fields into columns and, if split is set, child tables. The fields named in whole are never taken apart.
func (d *designer) lay(prefix []string, fields []core.Field, whole []string, split bool) (l layout) {
	for _, field := range fields {
		path := append(slices.Clip(prefix), field.Name)
		switch open := d.normalize && !slices.Contains(whole, field.Name); {
		case field.Rest:
			continue
		case open && split && field.Elem != nil && len(field.Seen) <= 1 && len(field.Fields) == 0 && isDocument(*field.Elem):
			l.arrays = append(l.arrays, array{path, field.Elem.Fields})
			continue
		case open && isDocument(field):
			inner := d.lay(path, field.Fields, nil, split)
			if n := len(inner.leaves); n <= mostColumnsOfSubdocument && len(l.leaves)+n+len(fields) <= mostColumns {
				l.leaves, l.arrays = append(l.leaves, inner.leaves...), append(l.arrays, inner.arrays...)
				continue
			}
		}
		l.leaves = append(l.leaves, path)
	}
	return l
}

// fits reports whether a path is a top-level field whose name can be a column's name as it is.
func (d *designer) fits(path []string) bool {
	name := path[0]
	return len(path) == 1 && (!d.crossing || name == portableColumn(name) && len(name) <= maxNameBytes)
}

// documentID is the field that a collection of documents keeps unique.
const documentID = "_id"

// hasRepeatedIDs reports whether the documents have an `_id` that is not unique, as in a time series. An ordinary collection
// would refuse the repeats, so the field must get another name there.
func hasRepeatedIDs(entity core.Entity) bool {
	return entity.Schemaless && len(entity.Key) == 0 && slices.ContainsFunc(entity.Fields, func(field core.Field) bool { return field.Name == documentID })
}

func (d *designer) root(name string, entity core.Entity) []*table {
	t := &table{name: name}
	if !d.crossing && !d.carried && hasRepeatedIDs(entity) {
		var taken names
		for _, field := range entity.Fields {
			taken.keep(field.Name)
		}
		t.columns, t.starExcept = []column{{name: taken.generate("source" + documentID), expr: documentID}}, documentID
		return []*table{t}
	}
	l := d.lay(nil, entity.Fields, entity.Key, len(entity.Key) > 0)
	if len(l.arrays) == 0 && !slices.ContainsFunc(l.leaves, func(path []string) bool { return !d.fits(path) }) {
		return []*table{t}
	}
	var taken names
	t.columns = d.columns(&taken, l.leaves)
	var inherited []column
	for _, field := range entity.Key {
		for i, path := range l.leaves {
			if key := t.columns[i].name; slices.Equal(path, []string{field}) {
				t.key = append(t.key, key)
				inherited = append(inherited, column{name: portableTable(name) + "_" + strings.TrimLeft(key, "_"), expr: key})
			}
		}
	}
	if entity.Schemaless {
		t.columns = append(t.columns, rest(&taken))
	}
	return d.withChildren(t, l.arrays, inherited)
}

// rest returns the `_extra` column. It keeps what no other column reads, such as a field that appears after the config was
// written.
func rest(taken *names) column { return column{name: taken.generate("_extra"), expr: "$rest"} }

func (d *designer) columns(taken *names, leaves [][]string) []column {
	columns := make([]column, len(leaves))
	taken.keep("*") // in a map of columns it stands for the other fields
	for i, path := range leaves {
		if columns[i].expr = reference(path...); d.fits(path) && path[0] != "*" && !isBlank(path[0]) {
			columns[i].name = path[0]
			taken.keep(path[0])
		}
	}
	for i, path := range leaves {
		if columns[i].name == "" {
			columns[i].name = taken.generate(portableColumn(strings.Join(path, "_")))
		}
	}
	return columns
}

// withChildren returns a table, followed by a child table for each array, at any depth. inherited has an entry for each column
// of the parent's key: its name is the name that a child should give it, and its expr is the name that the parent has for it.
func (d *designer) withChildren(parent *table, arrays []array, inherited []column) []*table {
	tables := []*table{parent}
	for _, a := range arrays {
		field := strings.Join(a.path, "_")
		t := &table{name: d.tables.generate(portableTable(parent.name + "_" + field)), parent: parent.name, unnest: reference(a.path...)}
		l := d.lay(nil, a.fields, nil, true)
		var taken names
		own := d.columns(&taken, l.leaves)
		for _, key := range inherited {
			t.columns = append(t.columns, column{name: taken.generate(key.name), expr: "$parent." + reference(key.expr)})
		}
		t.columns = append(t.columns, column{name: taken.generate(portableColumn(field + "_index")), expr: "$index"})
		var passedOn []column
		for _, key := range t.columns {
			t.key, passedOn = append(t.key, key.name), append(passedOn, column{name: key.name, expr: key.name})
		}
		t.columns = append(append(t.columns, own...), rest(&taken))
		tables = append(tables, d.withChildren(t, l.arrays, passedOn)...)
	}
	return tables
}
