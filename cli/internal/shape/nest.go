package shape

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// nest gathers the rows of a `many` join into an array for each row around them.
type nest struct {
	rows *scope
	// owner is the level around rows that has the arrays. It is further up than their parent only for an aggregate.
	owner   *level
	element *value
	terms   []*value
	orders  []rowcode.Order
}

func (c *compiler) nest(s *scope, written *config.Nest) *operand {
	i := aliasIndex(c.flow, written.Alias.Value)
	if i <= 0 || !c.flow.From[i].Join.Many {
		c.report(diag.New(diag.BadNest, written.Alias.At, "`%s` is no `many` join, so it has no rows to nest", written.Alias.Value))
		return nil
	}
	l := c.joinedLevel(s, c.joins[i-1], written.Alias.At)
	if l == nil {
		return nil
	}
	n := &nest{rows: c.filterRows(s.below(l), written.Where), owner: s.level}
	c.orderNest(n, written.OrderBy)
	var element *operand
	if written.Expr != nil {
		element = c.operand(n.rows, parsed(written.Expr))
	} else {
		element = c.subdocument(n.rows, written.Columns)
	}
	if c.problems.HasErrors() {
		return nil
	}
	typed := element.typed()
	op := computed(n.of(typed), fmt.Sprint(c.nextID()))
	op.notNull, op.newNames, op.origin, op.ofDocument = true, element.newNames, element.origin, element.asMixed != nil || element.ofDocument
	if stored := element.inDocument(); stored != nil {
		op.asDocuments = n.of(stored)
	}
	op.verbatim = n.verbatimOf(element, typed)
	return op
}

// of returns the nest that has these elements.
func (n nest) of(element *value) *value {
	n.element = element
	return &value{core.ArrayOf(element.typ), n.owner, n.compute}
}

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

// object returns the struct whose members are these values of the columns. checks are computed only for what they reject.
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

// inDocument is the operand as a part of a stored document, or nil if that is its typed form.
// The typed form of an ObjectId is text, which would be stored as a string.
func (op *operand) inDocument() *value {
	if op.asDocuments == nil && op.asMixed != nil && isObjectID(op.native) {
		return op.asMixed()
	}
	return op.asDocuments
}

// Aggregate gathers the values of an aggregate's argument over the rows of a `many` join.
func (b *slots) Aggregate(call expr.Aggregate) (expr.Binding, diag.List) {
	c := b.c
	rows := c.rowsBelow(b.s, c.joins[aggregatedJoin(c.flow, call)-1], call.At)
	if rows == nil {
		return expr.Binding{}, c.failure()
	}
	defer b.s.target.pauseStoring()()
	n, arg := nest{rows: rows, owner: b.s.level}, call.Arg
	if call.Func == "count" && manyJoin(c.flow, arg) != anElement {
		arg = everyRowCounts()
	}
	v := c.evaluate(n.rows, arg.Compile)
	if v == nil {
		return expr.Binding{}, c.failure()
	}
	b.inputs = append(b.inputs, n.of(v))
	return expr.Binding{Slot: len(b.inputs) - 1, Type: core.ArrayOf(v.typ), Gathered: true}, nil
}

// rowsBelow returns the rows of a `many` join below a scope, through any `many` joins that lie between.
func (c *compiler) rowsBelow(s *scope, j *joined, at diag.Position) *scope {
	if through := j.home.join; through != nil && s.level.around(through) == nil {
		if s = c.rowsBelow(s, through, at); s == nil {
			return nil
		}
	}
	l := c.joinedLevel(s, j, at)
	if l == nil {
		return nil
	}
	return s.below(l)
}

func (c *compiler) orderNest(n *nest, terms []*config.Expr) {
	defer c.in("in `order_by`")()
	defer n.rows.target.pauseStoring()()
	for _, term := range terms {
		e, order, _ := expr.ParseOrder(term)
		v := c.evaluate(n.rows, e.CompileOrder)
		if v != nil && !rowcode.Sortable(v.typ) {
			c.report(diag.New(diag.BadNest, e.At(), "`%s` is `%s`, which rows can't be ordered by", e.Text(), v.typ).
				WithHelp("cast it to the type that it should sort as"))
		}
		n.terms, n.orders = append(n.terms, v), append(n.orders, rowcode.Order(order))
	}
}

func (n *nest) compute(p *pass) (arrow.Array, error) {
	terms, err := p.columns(n.terms)
	if err != nil {
		return nil, err
	}
	elements, err := p.column(n.element)
	if err != nil {
		return nil, err
	}
	rows, err := p.rows(n.rows)
	if err != nil {
		return nil, err
	}
	kept, owners, up := rows.kept(), p.frames[n.owner].count, rows.up
	for l := n.rows.level.parent; l != n.owner; l = l.parent {
		up = compose(p.frames[l].up, up)
	}
	offsets := make([]int32, owners+1)
	for _, row := range kept {
		offsets[up[row]+1]++
	}
	for owner := range owners {
		offsets[owner+1] += offsets[owner]
	}
	n.sort(kept, offsets, terms)

	if len(kept) < rows.count || !slices.IsSorted(kept) {
		elements = core.Take(elements, kept)
	}
	buffers := append(noNulls(), memory.NewBufferBytes(arrow.GetBytes(offsets)))
	children := []arrow.ArrayData{elements.Data()}
	return array.MakeFromData(array.NewData(core.ArrayOf(n.element.typ).Arrow(), owners, buffers, children, 0, 0)), nil
}

// noNulls is the first buffer of an array, its validity, where every row is valid.
func noNulls() []*memory.Buffer { return []*memory.Buffer{nil} }

// sort orders the rows of each owner. Ties stay in the join's order, which is fixed.
func (n *nest) sort(kept, offsets []int32, terms []arrow.Array) {
	if len(terms) == 0 {
		return
	}
	var keys []byte
	ends := make([]int, terms[0].Len()+1)
	for row := range terms[0].Len() {
		for i, term := range terms {
			keys = rowcode.AppendOrdered(keys, n.terms[i].typ, term, row, n.orders[i])
		}
		ends[row+1] = len(keys)
	}
	compare := func(a, b int32) int { return bytes.Compare(keys[ends[a]:ends[a+1]], keys[ends[b]:ends[b+1]]) }
	for owner := range len(offsets) - 1 {
		slices.SortStableFunc(kept[offsets[owner]:offsets[owner+1]], compare)
	}
}
