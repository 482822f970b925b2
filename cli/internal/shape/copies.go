package shape

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/core"
)

// Origin is a top-level field of one of a flow's sources.
type Origin struct {
	// Source is an index into the flow's From.
	Source int
	Field  string
}

// Copy says that a column of a target gets a source field's values unchanged, though perhaps in another type.
type Copy struct {
	Origin
	// Column is dotted if it is inside a nest.
	Target, Column string
	At             diag.Position
}

// Copies lists where the flow's sources' fields go as they are: into columns, nests and `$rest`.
func (m *Mapping) Copies() []Copy { return m.copies }

// originOf returns the Origin of a path in a relation, or nil unless that is a top-level field of an entity.
func (c *compiler) originOf(r *relation, path []string) *Origin {
	for i := range c.entities {
		if r.entity == &c.entities[i] && !r.isElement && len(path) == 1 {
			return &Origin{i, path[0]}
		}
	}
	return nil
}

// castOrigin returns the Origin of an expression that only casts a field without loss, such as id::bigint. Otherwise it returns
// nil.
func (c *compiler) castOrigin(s *scope, e *expr.Expr) *Origin {
	root, err := syntax.Parse(e.Text())
	if err != nil || root.Form != syntax.Cast || root.Args[0].Form != syntax.Name || e.Refs()[0].Indexed {
		return nil
	}
	from := c.resolve(s, e.Refs()[0])
	if from.operand == nil || len(from.rest) > 0 || !castKeepsApart(from.typ, root.Type) {
		return nil
	}
	return from.origin
}

func (c *compiler) noteCopies(columns []*column) {
	for _, column := range columns {
		if column.operand != nil && column.origin != nil {
			restore := c.inColumn(column.name)
			c.copied = append(c.copied, Copy{*column.origin, c.site.target, c.site.column, column.at})
			restore()
		}
	}
}

// restColumn is a column that holds the `$rest` of a record or a joined row, which is every field that is not in read. The set
// read is complete only once all the columns are compiled.
type restColumn struct {
	site
	of   *relation
	read *paths
	at   diag.Position
}

func (c *compiler) allCopies() []Copy {
	copies := c.copied
	for _, rest := range c.rests {
		read := rest.read.wholeFields()
		for _, field := range rest.of.doc.Fields {
			if origin := c.originOf(rest.of, []string{field.Name}); origin != nil && !slices.Contains(read, field.Name) {
				copies = append(copies, Copy{*origin, rest.target, rest.column, rest.at})
			}
		}
	}
	return copies
}

// leftToTarget returns nulls for a generated column that the target computes again. The source's value is not read, since it
// may reveal a column that the flow masks.
func (c *compiler) leftToTarget(t *target, column *column, planned core.Column) *value {
	if column.expected {
		c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` computes `%s` from columns that the flow changes, so `expect:` can't read it", t.name, column.name).
			WithHelp("compute the column in the flow, or leave it out of `expect:`"))
	}
	v := nulls(t.rows.level, planned.Type)
	column.operand = computed(v, fmt.Sprint(c.nextID())) // it no longer counts as a copy of its field
	return v
}

func nulls(l *level, t core.Type) *value {
	return &value{t, l, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		out := core.NewBuilder(t)
		for range f.count {
			out.Null()
		}
		return out.Finish(), nil
	}}
}

// CopiedFields names the main source's top-level fields whose values reach the sink's database anyway: some column copies them
// unchanged, or gives them to id_for, whose map stores them. Such fields need no masking in the state.
func (p *Program) CopiedFields() (names []string) {
	bases := map[string]bool{}
	for _, t := range p.targets {
		for _, column := range t.columns {
			bases[column.basis] = true
		}
	}
	record := p.targets[0].rows.level
	for record.parent != nil {
		record = record.parent
	}
	for _, field := range p.mainSource.entity.Fields {
		if bases[p.mainSource.identify(record, []string{field.Name})] {
			names = append(names, field.Name)
		}
	}
	return names
}
