package expr

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// comparisons gives each operator's result when the left side is less, equal and greater.
var comparisons = map[string][3]bool{
	"=": {false, true, false}, "<>": {true, false, true},
	"<": {true, false, false}, "<=": {true, true, false},
	">": {false, false, true}, ">=": {false, true, true},
}

// ordering returns -1, 0 or 1.
type ordering func(a, b value.Value) int

// orderingOf returns nil for JSON, arrays and structs.
func orderingOf(k core.Kind) ordering {
	switch k {
	case single, double: // NaN is the greatest, whereas cmp makes it the least
		return func(a, b value.Value) int { return cmp.Compare(-b.Float(), -a.Float()) }
	case numeric:
		return func(a, b value.Value) int { return decimal.Compare(a.Bytes, b.Bytes) }
	case interval:
		return func(a, b value.Value) int {
			return calendar.ReadInterval(a.Bytes).Compare(calendar.ReadInterval(b.Bytes))
		}
	case text, bytea, uuid:
		return func(a, b value.Value) int { return bytes.Compare(a.Bytes, b.Bytes) }
	case jsonb, core.KindArray, core.KindStruct, core.KindOpaque:
		return nil
	default:
		return func(a, b value.Value) int { return cmp.Compare(a.Int, b.Int) }
	}
}

// compareDate orders a date and a timestamp, even if the date is past the last timestamp.
func compareDate(day, moment value.Value) int {
	momentDay, timeOfDay := calendar.Split(moment.Int)
	return cmp.Or(cmp.Compare(day.Int, momentDay), cmp.Compare(0, timeOfDay))
}

// pair is the two sides of a comparison, converted as far as comparing them needs.
type pair struct {
	left, right *term
	ordered     bool
	// order compares the first two arguments of a call, which must be what [compiler.keys] gave and not be null.
	order func(*value.Call) int
}

func (c *compiler) keys(p pair) []*term {
	return []*term{c.sortKey(p.left, p.ordered), c.sortKey(p.right, p.ordered)}
}

func (c *compiler) pair(n *syntax.Node, left, right *term, ordered bool) pair {
	common := c.comparedAs(n, left, right, ordered)
	p := pair{left: c.operand(left, common), right: c.operand(right, common), ordered: ordered}
	order := orderingOf(common.Kind)
	switch {
	case common.Kind == core.KindArray:
		p.order = arrayOrder(orderingOf(common.Elem.Kind))
		return p
	case common.Kind == jsonb:
		order = orderingOf(bytea)
	case p.left.Kind == date && p.right.Kind != date:
		order = compareDate
	case p.left.Kind != date && p.right.Kind == date:
		order = func(a, b value.Value) int { return -compareDate(b, a) }
	}
	p.order = func(call *value.Call) int { return order(call.Args[0], call.Args[1]) }
	return p
}

// comparedAs returns the type in which two terms are compared.
func (c *compiler) comparedAs(n *syntax.Node, left, right *term, ordered bool) core.Type {
	if !left.isNull() && !right.isNull() {
		c.requireComparable(n, left, ordered)
		c.requireComparable(n, right, ordered)
	}
	common, clash := commonType([]*term{left, right})
	if clash != nil {
		wrong, other := right, left
		if left.Kind == text || left.Kind == jsonb {
			wrong, other = left, right
		}
		panic(typeError(n, "%s can't be compared with %s", describe(left), describe(right)).
			Helpf("cast one side, as in %s", c.castToMeet(wrong, other)))
	}
	c.requireOrder(n, common, ordered, left, right)
	if common = unlimited(common); meaning.IsAddress(common.Meaning) { // cidr has the operators of inet
		common.Meaning = meaning.Inet
	}
	if common.Kind == single && left.Kind != right.Kind && !left.untyped && !right.untyped {
		common.Kind = double
	}
	common.Padded = left.Padded && (right.untyped || right.Length > 0) || right.Padded && (left.untyped || left.Length > 0)
	return common
}

// requireOrder refuses terms that can't be compared in their common type.
func (c *compiler) requireOrder(n *syntax.Node, common core.Type, ordered bool, terms ...*term) {
	for _, t := range terms {
		if ordered && t.Kind == jsonb && (common.Kind == jsonb || common.Kind == text && common.Meaning == nil) {
			panic(typeError(n, "%s has no order until its type is known", describe(t)).
				Helpf("cast it, as in %s, %s or %s", c.castOf(t, numeric), c.castOf(t, timestamptz), c.castOf(t, text)))
		}
	}
	elem := common
	if common.Kind == core.KindArray {
		elem = *common.Elem
	}
	if common.Kind != jsonb && orderingOf(elem.Kind) == nil {
		panic(typeError(n, "values of `%s` can't be compared", common).Helpf("compare their parts, or their `to_jsonb`"))
	}
}

// operand converts one side of a comparison, unless its values compare as they are.
func (c *compiler) operand(t *term, common core.Type) *term {
	switch {
	case common.Kind == jsonb:
		return c.apply(t.node, convert.Normalizer{Reduce: true}.Function(common), c.coerce(t, common))
	case convert.IsInteger(t.Kind) && convert.IsInteger(common.Kind), convert.IsFloat(t.Kind), preferred(t.Kind) == timestamptz:
		return t
	}
	return c.coerce(t, common)
}

// arrayOrder compares element by element, with null the greatest, and then by length.
func arrayOrder(order ordering) func(*value.Call) int {
	return func(call *value.Call) int {
		left, right := call.Columns[0].(*array.List), call.Columns[1].(*array.List)
		a, b := value.Read(left.ListValues()), value.Read(right.ListValues())
		i, endA := left.ValueOffsets(call.RowOf(0))
		j, endB := right.ValueOffsets(call.RowOf(1))
		for ; i < endA && j < endB; i, j = i+1, j+1 {
			nullA, nullB := a.IsNull(int(i)), b.IsNull(int(j))
			result := cmp.Compare(value.Bool(nullA).Int, value.Bool(nullB).Int)
			if !nullA && !nullB {
				result = order(a.Value(int(i)), b.Value(int(j)))
			}
			if result != 0 {
				return result
			}
		}
		return cmp.Compare(endA-i, endB-j)
	}
}

func (c *compiler) comparison(n *syntax.Node, args []*term) *term {
	return c.compare(n, n.Text, args[0], args[1])
}

func (c *compiler) compare(n *syntax.Node, operator string, left, right *term) *term {
	results := comparisons[operator]
	p := c.pair(n, left, right, results[0] != results[2])
	return c.decide(n, results, p).filteredBy(p.filters(results, left, right))
}

func (c *compiler) decide(n *syntax.Node, results [3]bool, p pair) *term {
	if p.left.Arrow().ID() == arrow.INT64 && (p.left.Kind == date) == (p.right.Kind == date) {
		return derive(n, plain(boolean), []*term{p.left, p.right}, func(f *frame, rows value.Rows) arrow.Array {
			return value.CompareInts(rows.Count, p.left.eval(f, rows), p.right.eval(f, rows), results)
		})
	}
	kernel := func(call *value.Call) (value.Value, error) { return value.Bool(results[p.order(call)+1]), nil }
	return c.apply(n, value.Function{Result: plain(boolean), Kernel: kernel}, c.keys(p)...)
}

func (c *compiler) isDistinct(n *syntax.Node, args []*term) *term {
	p := c.pair(n, args[0], args[1], false)
	return c.test(n, func(call *value.Call) bool {
		return call.Null[0] != call.Null[1] || !call.Null[0] && p.order(call) != 0
	}, c.keys(p)...).filteredBy(p.filters(comparisons["="], args[0], args[1]).twoValued(args[0]).negated())
}

func (c *compiler) between(n *syntax.Node, args []*term) *term {
	subject := share(args[0])
	return connect(n, false, c.compare(n, ">=", subject, args[1]), c.compare(n, "<=", subject, args[2]))
}

// in compiles `x in (...)`. If the list has several constants that share a type with x, those are sorted once and searched. The
// other items are compared one by one.
func (c *compiler) in(n *syntax.Node, args []*term) *term {
	subject := share(args[0])
	constants, others := []*term{subject}, []*term(nil)
	for _, item := range args[1:] {
		if item.constant != nil {
			constants = append(constants, item)
		} else {
			others = append(others, item)
		}
	}
	var found *term
	if common, clash := commonType(constants); len(constants) > 2 && clash == nil && orderingOf(common.Kind) != nil {
		c.requireComparable(n, subject, false)
		common = core.Type{Kind: common.Kind, Padded: subject.Padded, Meaning: common.Meaning}
		found = c.search(n, common, subject, constants[1:])
	} else {
		others = args[1:]
	}
	for _, item := range others {
		if equal := c.compare(item.node, "=", subject, item); found == nil {
			found = equal
		} else {
			found = connect(n, true, found, equal)
		}
	}
	whole := *found
	whole.node = n
	return &whole
}

func (c *compiler) search(n *syntax.Node, common core.Type, subject *term, constants []*term) *term {
	var sorted []value.Value
	hasNull := false
	for i := range constants {
		constants[i] = c.coerce(constants[i], common)
		switch item := constants[i]; {
		case item.failure != nil:
			panic(syntax.Errorf(diag.ExprConstant, item.node.Span, "%v", item.failure))
		case item.isNull():
			hasNull = true
		default:
			sorted = append(sorted, c.sortKey(item, false).value())
		}
	}
	order := orderingOf(common.Kind)
	slices.SortFunc(sorted, order)
	return c.apply(n, value.Function{Result: plain(boolean), Kernel: func(call *value.Call) (value.Value, error) {
		_, found := slices.BinarySearchFunc(sorted, call.Args[0], order)
		return value.Bool(found), value.FailIf(!found && hasNull, value.ErrNull)
	}}, c.sortKey(c.coerce(subject, common), false)).filteredBy(fieldFilters(comparisons["="], subject, common, constants...))
}

func (c *compiler) nullif(n *syntax.Node, args []*term) *term {
	result := share(args[0])
	p := c.pair(n, result, args[1], false)
	if result.Kind != jsonb && (result.untyped || result.Kind != p.left.Kind || !meaning.Same(result.Meaning, p.left.Meaning)) {
		p.left = share(p.left)
		result = p.left
	}
	t := firstOf(n, []*term{c.decide(n, comparisons["="], p)}, []*term{typedNull(n, result.Type), result})
	t.mixed = result.mixed
	return t
}

// extreme is `greatest` and `least`, which pass over nulls.
func (c *compiler) extreme(n *syntax.Node, args []*term) *term {
	for _, arg := range args {
		c.requireComparable(n, arg, true)
	}
	unified, _ := c.unify("the arguments of `"+n.Text+"`", args)
	c.requireOrder(n, unified[0].Type, true, args...)
	beaten := -1
	if n.Text == "least" {
		beaten = 1
	}
	best := unified[0]
	for _, next := range unified[1:] {
		left, right := share(best), share(next)
		p := c.pair(n, left, right, true)
		loses := c.test(n, func(call *value.Call) bool { return call.Null[0] || !call.Null[1] && p.order(call) == beaten }, c.keys(p)...)
		best = firstOf(n, []*term{loses}, []*term{right, left})
	}
	return best
}
