package shape

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// subdocument makes one value of some columns, for each row of a scope.
func (c *compiler) subdocument(s *scope, written []config.Column) *operand {
	t := c.compileColumns(s, written)
	if c.problems.HasErrors() {
		return nil
	}
	var typed, stored, checks []*value
	for _, column := range t.columns {
		if column.orDefault {
			c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` is inside another column, so it has no default", column.name).WithHelp("give the value with `coalesce`"))
		}
		restore := c.inColumn(column.name)
		v := column.typed()
		typed, stored = append(typed, v), append(stored, cmp.Or(column.inDocument(), v))
		if column.required {
			checks = append(checks, c.requireValue(s, v))
		}
		restore()
	}
	if t.guard != nil {
		checks = append(checks, t.guard())
	}
	op := computed(t.object(s.level, typed, checks), fmt.Sprint(c.nextID()))
	if op.notNull, op.newNames = true, t.newNames(); !slices.Equal(typed, stored) {
		op.asDocuments = t.object(s.level, stored, checks)
	}
	op.verbatim = t.verbatimObject(s.level, stored, checks)
	return op
}

// object returns a struct value that has a member for each column, with the values in members. The values in checks are
// computed too, but only so that they can reject records.
func (t *table) object(l *level, members, checks []*value) *value {
	typ := core.Type{Kind: core.KindStruct}
	for i, column := range t.columns {
		typ.Members = append(typ.Members, core.Member{Name: column.name, Type: members[i].typ})
	}
	return &value{typ, l, func(p *pass) (arrow.Array, error) {
		columns, err := p.columns(slices.Concat(members, checks))
		if err != nil {
			return nil, err
		}
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		return structOf(typ, f.count, columns[:len(members)]), nil
	}}
}

// inDocument returns the form that the operand should have inside a MongoDB document, or nil if the typed form will do. It
// won't for an ObjectId, whose typed form is text and would be stored as a string.
func (op *operand) inDocument() *value {
	if op.asDocuments == nil && op.asMixed != nil && isObjectID(op.native) {
		return op.asMixed()
	}
	return op.asDocuments
}
