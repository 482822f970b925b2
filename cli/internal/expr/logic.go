package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

// test makes a term that is true or false, whether or not its arguments are null.
func (c *compiler) test(n *syntax.Node, holds func(*value.Call) bool, args ...*term) *term {
	kernel := func(call *value.Call) (value.Value, error) { return value.Bool(holds(call)), nil }
	return c.apply(n, value.Function{Result: plain(boolean), Kernel: kernel, TakesNulls: true}, args...)
}

func (c *compiler) isNull(n *syntax.Node, args []*term) *term {
	return c.test(n, func(call *value.Call) bool { return call.Null[0] }, args[0]).filteredBy(nullFilters(args[0]))
}

// isTruth is `is true` and `is false`.
func (c *compiler) isTruth(n *syntax.Node, args []*term) *term {
	wanted, f := int64(1), args[0].filters
	if n.Text == "is false" {
		wanted, f = 0, f.negated()
	}
	t := c.test(n, func(call *value.Call) bool { return !call.Null[0] && call.Args[0].Int == wanted }, c.condition(args[0]))
	return t.filteredBy(f.twoValued(args[0]))
}

func (c *compiler) not(n *syntax.Node, args []*term) *term {
	kernel := func(call *value.Call) (value.Value, error) { return value.Int(1 - call.Args[0].Int), nil }
	return c.apply(n, value.Function{Result: plain(boolean), Kernel: kernel}, c.condition(args[0])).filteredBy(args[0].negated())
}

func (c *compiler) andOr(n *syntax.Node, args []*term) *term {
	return connect(n, n.Text == "or", c.condition(args[0]), c.condition(args[1]))
}

// connect makes `left or right` if decisive is true, and `left and right` if it is false. It computes the right side only for
// the rows that the left does not decide.
func connect(n *syntax.Node, decisive bool, left, right *term) *term {
	decided := value.Bool(decisive)
	function := value.Function{Result: plain(boolean), TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		if !call.Null[0] && call.Args[0].Int == decided.Int || !call.Null[1] && call.Args[1].Int == decided.Int {
			return decided, nil
		}
		return value.Bool(!decisive), value.FailIf(call.Null[0] || call.Null[1], value.ErrNull)
	}}
	combined := left.and(right.filters)
	if decisive {
		combined = left.or(right.filters)
	}
	return derive(n, plain(boolean), []*term{left, right}, func(f *frame, rows value.Rows) arrow.Array {
		first := left.eval(f, rows)
		_, open := partition(rows, first, func(v value.Value) bool { return v.Int == decided.Int })
		if open.None() {
			return first
		}
		column, _ := function.Map(rows, first, right.eval(f, open))
		return column
	}).filteredBy(combined)
}

// partition splits rows into those whose value passes the test, and those where it fails or is null.
func partition(rows value.Rows, column arrow.Array, test func(value.Value) bool) (passed, others value.Rows) {
	passed = value.Rows{Count: rows.Count, Skip: make([]bool, rows.Count)}
	others = value.Rows{Count: rows.Count, Skip: make([]bool, rows.Count)}
	reader := value.Read(column)
	for row := range rows.Count {
		skipped := rows.Skips(row)
		passes := !skipped && !reader.IsNull(row) && test(reader.Value(row))
		passed.Skip[row], others.Skip[row] = !passes, passes || skipped
	}
	return passed, others
}

// choice is `case`, in either form.
func (c *compiler) choice(n *syntax.Node, args []*term) *term {
	condition := c.condition
	if n.Form == syntax.Switch {
		subject := share(args[0])
		args, condition = args[1:], func(t *term) *term { return c.compare(t.node, "=", subject, t) }
	}
	var conditions, results []*term
	for ; len(args) > 1; args = args[2:] {
		conditions, results = append(conditions, condition(args[0])), append(results, args[1])
	}
	results, mixed := c.unify("the results of `case`", append(results, args[0]))
	t := firstOf(n, conditions, results)
	t.mixed, t.results = mixed, results
	return t
}

func (c *compiler) coalesce(n *syntax.Node, args []*term) *term {
	results, mixed := c.unify("the arguments of `coalesce`", args)
	t := firstOf(n, nil, results)
	t.mixed, t.results = mixed, results
	return t
}

// firstOf implements `case` and, with no conditions, `coalesce`. Each row gets the first result whose condition is true, or
// that is not null, and otherwise the last result. A term is computed only for the rows that reach it.
func firstOf(n *syntax.Node, conditions, results []*term) *term {
	t := results[0].Type
	return derive(n, t, slices.Concat(conditions, results), func(f *frame, rows value.Rows) arrow.Array {
		columns, picks := make([]arrow.Array, len(results)), make([]int32, rows.Count)
		for i, open := 0, rows; i == 0 || !open.None(); i++ {
			taken := open
			switch {
			case i == len(results)-1:
				columns[i], open = results[i].eval(f, open), value.Rows{}
			case conditions == nil:
				columns[i] = results[i].eval(f, open)
				taken, open = partition(open, columns[i], func(value.Value) bool { return true })
			default:
				taken, open = partition(open, conditions[i].eval(f, open), func(v value.Value) bool { return v.Int != 0 })
				if !taken.None() {
					columns[i] = results[i].eval(f, taken)
				}
			}
			if i == 0 && open.None() && columns[0] != nil {
				return columns[0]
			}
			for row := range picks {
				if !taken.Skips(row) {
					picks[row] = int32(i)
				}
			}
		}
		return f.merge(t, rows, columns, picks)
	})
}
