package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// sumKinds has the type of a sum, by that of its values, as in PostgreSQL.
var sumKinds = map[core.Kind]core.Kind{
	smallint: bigint, integer: bigint, bigint: numeric, numeric: numeric, single: single, double: double, interval: interval,
}

// reduce computes an aggregate of each row's array. Nulls are left out, and with no values all but a count is null.
func (c *compiler) reduce(n *syntax.Node, list *term) *term {
	element := &term{Type: *list.Elem, node: n.Args[0], mixed: list.Elem.Extended}
	switch n.Text {
	case "count":
		return c.apply(n, value.Function{Result: plain(bigint), Kernel: func(call *value.Call) (count value.Value, _ error) {
			eachElement(call, 0, func(int, value.Value) { count.Int++ })
			return count, nil
		}}, list)
	case "sum":
		return c.sum(n, list, element)
	case "min", "max":
		return c.extremeElement(n, list, element)
	}
	panic(syntax.Errorf(diag.ExprAggregate, n.Span, "`%s` works only in `expect:`", n.Text))
}

// eachElement visits those elements of an argument that are not null, with their positions.
func eachElement(call *value.Call, arg int, visit func(place int, v value.Value)) {
	list := call.Columns[arg].(*array.List)
	elements := value.Read(list.ListValues())
	start, end := list.ValueOffsets(call.RowOf(arg))
	for i := start; i < end; i++ {
		if !elements.IsNull(int(i)) {
			visit(int(i-start), elements.Value(int(i)))
		}
	}
}

func (c *compiler) sum(n *syntax.Node, list, element *term) *term {
	kind, ok := sumKinds[element.Kind]
	if !ok {
		panic(typeError(n, "`sum` does not take %s", describe(element)).Helpf("cast it, as in %s", c.castOf(element, numeric)))
	}
	add := overloads["+"][slices.IndexFunc(overloads["+"], func(o overload) bool { return slices.Equal(o.params, []core.Kind{kind, kind}) })].kernel
	t := c.apply(n, value.Function{Result: plain(kind), Kernel: func(call *value.Call) (total value.Value, err error) {
		pair, empty := *call, true
		pair.Args = make([]value.Value, 2)
		eachElement(call, 0, func(_ int, v value.Value) {
			if empty {
				total, empty = v, false
			} else if err == nil {
				pair.Args[0], pair.Args[1] = total, v
				total, err = add(&pair)
			}
		})
		if empty {
			return total, value.ErrNull
		}
		return total, err
	}}, c.coerce(list, core.ArrayOf(plain(kind))))
	t.sumDigits = digitsOfSum(element.Type)
	return t
}

func (c *compiler) extremeElement(n *syntax.Node, list, element *term) *term {
	c.requireComparable(n, element, true)
	c.requireOrder(n, element.Type, true, element)
	order, better := orderingOf(element.Kind), 1
	if order == nil {
		panic(typeError(n, "`%s` does not take %s", n.Text, describe(element)))
	}
	if n.Text == "min" {
		better = -1
	}
	return c.apply(n, value.Function{Result: element.Type, Kernel: func(call *value.Call) (value.Value, error) {
		var best value.Value
		at := -1
		eachElement(call, 1, func(place int, key value.Value) {
			if at < 0 || order(key, best) == better {
				at, best = place, key
			}
		})
		if at < 0 {
			return best, value.ErrNull
		}
		values := call.Columns[0].(*array.List)
		start, _ := values.ValueOffsets(call.RowOf(0))
		elements := value.Read(values.ListValues())
		return elements.Value(int(start) + at), nil
	}}, list, c.sortKey(list, true))
}
