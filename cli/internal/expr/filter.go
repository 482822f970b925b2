package expr

import (
	"cmp"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/core"
)

// Conjuncts returns the conditions that `and` joins at the top of the expression, in order.
func (e *Expr) Conjuncts() []*Expr {
	if e.root.Form != syntax.Operator || e.root.Text != "and" {
		return []*Expr{e}
	}
	left := &Expr{source: e.source, root: e.root.Args[0], guarded: e.guarded}
	right := &Expr{source: e.source, root: e.root.Args[1], guarded: true}
	return append(left.Conjuncts(), right.Conjuncts()...)
}

// Filter returns the condition in a form that a source can apply, which keeps exactly the records for which it is true. It
// returns nil if there is no such form. A condition that has one can't fail, and reads only the fields that the filter names.
func (p *Program) Filter() *core.Filter { return p.root.whenTrue }

// filters has two filters for a condition: one that keeps the records for which it is true, and one for those where it is
// false. For the remaining records it is null. `not` needs both, since it swaps them. A nil filter means that none can be made.
type filters struct{ whenTrue, whenFalse *core.Filter }

func (f filters) negated() filters { return filters{f.whenFalse, f.whenTrue} }

func (f filters) and(other filters) filters {
	return filters{joinFilters(core.FilterAnd, f.whenTrue, other.whenTrue), joinFilters(core.FilterOr, f.whenFalse, other.whenFalse)}
}

func (f filters) or(other filters) filters { return f.negated().and(other.negated()).negated() }

// joinFilters keeps a chain of one operator flat, since servers limit nesting.
func joinFilters(op core.FilterOp, sides ...*core.Filter) *core.Filter {
	joined := &core.Filter{Op: op}
	for _, side := range sides {
		switch {
		case side == nil:
			return nil
		case side.Op == op:
			joined.Args = append(joined.Args, side.Args...)
		default:
			joined.Args = append(joined.Args, *side)
		}
	}
	return joined
}

func (t *term) filteredBy(f filters) *term {
	t.filters = f
	return t
}

// nullFilters are those of `t is null`.
func nullFilters(t *term) filters {
	if t.field == nil {
		return filters{}
	}
	return filters{&core.Filter{Op: core.FilterNull, Path: t.field}, &core.Filter{Op: core.FilterNotNull, Path: t.field}}
}

// twoValued takes the filters of a condition that is null exactly where field is, and returns those of `condition is true`.
func (f filters) twoValued(field *term) filters {
	return filters{f.whenTrue, joinFilters(core.FilterOr, f.whenFalse, nullFilters(field).whenTrue)}
}

// filterOps has the operators that hold where a comparison is true, and where it is false.
var filterOps = map[[3]bool][2]core.FilterOp{
	comparisons["="]: {core.FilterIn, core.FilterNotIn}, comparisons["<>"]: {core.FilterNotIn, core.FilterIn},
	comparisons["<"]: {core.FilterLess, core.FilterAtLeast}, comparisons[">="]: {core.FilterAtLeast, core.FilterLess},
	comparisons[">"]: {core.FilterGreater, core.FilterAtMost}, comparisons["<="]: {core.FilterAtMost, core.FilterGreater},
}

// filters returns the filters of a comparison. left and right are the pair's terms before conversion, which show whether one is
// a plain field.
func (p pair) filters(results [3]bool, left, right *term) filters {
	if left.field != nil {
		return fieldFilters(results, left, p.left.Type, p.right)
	}
	return fieldFilters([3]bool{results[2], results[1], results[0]}, right, p.right.Type, p.left)
}

// fieldFilters returns the filters of comparing a field with some constants of one kind. as is the type that the field is
// converted to for that. There are none if the conversion could change the result.
func fieldFilters(results [3]bool, field *term, as core.Type, constants ...*term) filters {
	unchanged := as.Kind == field.Kind && (field.Padded || !as.Padded) || convert.IsInteger(field.Kind) && promotes(as.Kind, numeric)
	unchanged = unchanged && (meaning.Same(as.Meaning, field.Meaning) || meaning.IsAddress(as.Meaning) && meaning.IsAddress(field.Meaning))
	if field.field == nil || !unchanged || orderingOf(as.Kind) == nil {
		return filters{}
	}
	holds := core.Filter{Op: filterOps[results][0], Path: field.field, Kind: constants[0].Kind}
	for _, c := range constants {
		if c.constant == nil || c.isNull() {
			return filters{}
		}
		holds.Values = append(holds.Values, string(core.AppendText(nil, plain(c.Kind), c.constant, 0)))
	}
	if meaning.Is(field.Meaning, core.MeaningEnum) && results[0] != results[2] {
		return labelFilters(results, field, holds.Values[0])
	}
	fails := holds
	fails.Op = filterOps[results][1]
	return filters{&holds, &fails}
}

// labelFilters turns an ordering comparison of an enum into lists of labels, which any source can test: `level > 'low'` becomes
// `level in ('mid', 'high')`.
func labelFilters(results [3]bool, field *term, label string) filters {
	labels, sides := field.Meaning.Labels, map[bool][]string{}
	at := slices.Index(labels, label)
	for i, other := range labels {
		holds := results[cmp.Compare(i, at)+1]
		sides[holds] = append(sides[holds], other)
	}
	oneOf := func(some []string) *core.Filter {
		if len(some) == 0 { // `in` needs a value
			return &core.Filter{Op: core.FilterNotIn, Path: field.field, Kind: text, Values: labels}
		}
		return &core.Filter{Op: core.FilterIn, Path: field.field, Kind: text, Values: some}
	}
	return filters{oneOf(sides[true]), oneOf(sides[false])}
}
