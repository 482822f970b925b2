package shape

import (
	"bytes"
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
	// owner is the level that gets an array for each of its rows. It is the parent of rows' level, except for an aggregate that
	// reaches through several `many` joins.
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
	op.verbatim, op.program = n.verbatimOf(element, typed), element.program
	return op
}

// of returns the value that gathers element into an array for each row of the owner.
func (n nest) of(element *value) *value {
	n.element = element
	return &value{core.ArrayOf(element.typ), n.owner, n.compute}
}

func (c *compiler) orderNest(n *nest, terms []*config.Expr) {
	defer c.in("in `order_by`")()
	defer n.rows.target.pauseStoring()()
	for _, term := range terms {
		e, order, _ := expr.ParseOrder(term)
		v := c.evaluate(n.rows, e.CompileOrder)
		if v != nil && !rowcode.Sortable(v.typ) {
			c.report(diag.New(diag.BadNest, e.At(), "`%s` is `%s`, which rows can't be ordered by", e.Text(), v.typ).
				WithHelp("cast it to the type that it should sort as, such as `::text` or `::numeric`"))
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

// noNulls starts the buffers of an Arrow array that has no nulls, and so no validity bitmap.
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
