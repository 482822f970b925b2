package shape

import (
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// Aggregate implements [expr.AggregateScope] for a column's aggregate, such as `sum(r.pay)`. It gathers the argument's values
// over the rows of the `many` join into an array, which the expression then reduces.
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
