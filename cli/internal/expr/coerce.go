package expr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// ladders lists PostgreSQL's implicit casts: a kind can become any that comes later in its list. The last of a list is the
// preferred type, which wins when several would do.
var ladders = [][]core.Kind{
	{smallint, integer, bigint, numeric, single, double},
	{date, timestamp, timestamptz},
	{clock, interval},
}

func ladderOf(k core.Kind) []core.Kind {
	for _, ladder := range ladders {
		if slices.Contains(ladder, k) {
			return ladder
		}
	}
	return []core.Kind{k}
}

func promotes(from, to core.Kind) bool {
	ladder := ladderOf(from)
	return slices.Index(ladder, to) >= slices.Index(ladder, from)
}

func preferred(k core.Kind) core.Kind {
	ladder := ladderOf(k)
	return ladder[len(ladder)-1]
}

// unlimited returns t without its length, precision or resolution.
func unlimited(t core.Type) core.Type {
	if t.Kind == core.KindArray {
		return core.ArrayOf(unlimited(*t.Elem))
	}
	return core.Type{Kind: t.Kind, Extended: t.Extended, Members: t.Members, Meaning: t.Meaning}
}

func typeError(n *syntax.Node, format string, args ...any) *syntax.Error {
	return syntax.Errorf(diag.ExprType, n.Span, format, args...)
}

// describe names a term's type in a message.
func describe(t *term) string {
	switch {
	case t.untyped && t.isNull():
		return "null"
	case t.untyped:
		return "a quoted literal"
	case t.mixed:
		return "a value of mixed type"
	}
	return "`" + meaning.TypeName(t.Type) + "`"
}

// castOf spells the cast of a term, for advice.
func (c *compiler) castOf(t *term, to core.Kind) string {
	source := c.expr.text(t.node)
	if t.node.Form == syntax.Operator && (source[0] != '(' || t.node.Args[0].Start == t.node.Start) {
		source = "(" + source + ")"
	}
	return fmt.Sprintf("`%s::%s`", source, to)
}

// coerce is an implicit cast, as of an integer that is added to a numeric. A mixed value is converted without loss, or fails.
func (c *compiler) coerce(t *term, to core.Type) *term {
	mode := convert.Cast
	if t.Kind == jsonb && (t.mixed || to.Kind == jsonb) {
		mode = convert.Exact
	}
	return c.convert(t.node, t, to, mode)
}

func (c *compiler) cast(n *syntax.Node, operand *term) *term {
	to, mode := n.Type, convert.Cast
	if operand.mixed {
		mode = convert.CastMixed
	}
	if operand.unrounded != nil && convert.IsInteger(to.Kind) {
		operand = operand.unrounded
	}
	to.Extended = to.Kind == jsonb && convert.Holds(operand.Type, isExtended)
	if m := meaning.Of(operand.Type); meaning.Of(to) == meaning.Citext && meaning.Is(m, core.MeaningCaseless) {
		to = meaning.With(to, m) // which knows its database's folding
	}
	if n.Form == syntax.Cast || operand.isNull() {
		return c.convert(n, operand, to, mode)
	}
	operand = c.beforeText(operand, to)
	conversion := c.conversion(n, operand, to, mode)
	return transform(n, to, operand, func(column arrow.Array) (arrow.Array, []Failure) {
		column, failures := conversion.Apply(column)
		return column, slices.DeleteFunc(failures, func(f Failure) bool { return !errors.Is(f.Err, value.ErrColumnTooLarge) })
	})
}

func isExtended(t core.Type) bool { return t.Extended }

func (c *compiler) convert(n *syntax.Node, t *term, to core.Type, mode convert.Mode) *term {
	if t.untyped && t.isNull() {
		return typedNull(n, to)
	}
	t = c.beforeText(t, to)
	conversion := c.conversion(n, t, to, mode)
	if conversion.NoOp() {
		return &term{Type: to, node: n, eval: t.eval, constant: t.constant, filters: t.filters, results: t.results, sumDigits: t.sumDigits}
	}
	converted := transform(n, to, t, conversion.Apply)
	if t.untyped && converted.failure != nil {
		panic(badConstant(t, to, converted.failure))
	}
	return converted
}

func (c *compiler) conversion(n *syntax.Node, t *term, to core.Type, mode convert.Mode) *Conversion {
	conversion, err := convert.New(t.Type, to, mode)
	if err == nil {
		return conversion
	}
	fault := typeError(n, "%v", err)
	switch {
	case meaning.Of(t.Type) != nil:
		panic(fault.Helpf("to read its text as that type, cast %s", c.castToText(t)))
	case convert.IsNumber(t.Kind) && convert.IsTimestamp(to.Kind):
		panic(fault.Helpf("for seconds since 1970, write `to_timestamp(%s)`", c.expr.text(t.node)))
	case convert.IsNumber(to.Kind) && (preferred(t.Kind) == timestamptz || t.Kind == interval):
		panic(fault.Helpf("for seconds, write `extract(epoch from %s)`", c.expr.text(t.node)))
	case convert.IsNumber(t.Kind) && to.Kind == boolean:
		panic(fault.Helpf("write `%s <> 0`", c.expr.text(t.node)))
	}
	panic(fault)
}

func (c *compiler) condition(t *term) *term {
	if t.Kind != boolean && !t.untyped && !t.mixed {
		panic(typeError(t.node, "a condition must be `boolean`, but this is %s", describe(t)).
			Helpf("compare it with something, or test it with `is not null`"))
	}
	return c.coerce(t, plain(boolean))
}

// commonType returns the type that all the terms can take, as the branches of a `case` must.
// If there is none, it returns two that clash.
func commonType(terms []*term) (_ core.Type, clash []*term) {
	var first, mixed *term
	var common core.Type
	quoted := false
	for _, t := range terms {
		switch {
		case t.untyped:
			quoted = quoted || !t.isNull()
		case t.mixed:
			if mixed == nil || t.Extended {
				mixed = t
			}
		case first == nil:
			first, common = t, t.Type
		default:
			var ok bool
			if common, ok = wider(common, t.Type); !ok {
				return common, []*term{first, t}
			}
		}
	}
	switch {
	case first == nil && (mixed == nil || quoted):
		return plain(text), nil
	case first == nil:
		return unlimited(mixed.Type), nil
	case mixed != nil && common.Kind == core.KindStruct:
		return common, []*term{first, mixed}
	case mixed != nil:
		return meetMixed(common, mixed), nil
	case slices.ContainsFunc(terms, func(t *term) bool { return t.untyped }):
		return unlimited(common), nil
	}
	return common, nil
}

func wider(a, b core.Type) (_ core.Type, ok bool) {
	switch {
	case a.Kind == core.KindArray && b.Kind == core.KindArray:
		elem, ok := wider(*a.Elem, *b.Elem)
		return core.ArrayOf(elem), ok
	case a.Meaning != nil || b.Meaning != nil:
		common, meet := meaning.Common(a.Meaning, b.Meaning)
		t, ok := wider(meaning.Strip(a), meaning.Strip(b))
		return meaning.With(t, common), ok && meet
	case a.Equal(b):
		return a, true
	case a.Kind == core.KindStruct:
		return a, false
	case promotes(a.Kind, b.Kind):
		return core.Type{Kind: b.Kind, Extended: a.Extended || b.Extended}, true
	}
	return plain(a.Kind), promotes(b.Kind, a.Kind)
}

// meetMixed returns the type in which a mixed value is compared or coalesced with a value of type t. It is wider than t where
// that avoids a rejection: numeric for an integer, so that 2.5 fits, and timestamptz for a date.
func meetMixed(t core.Type, mixed *term) core.Type {
	switch {
	case t.Kind == jsonb:
		return core.Type{Kind: jsonb, Extended: t.Extended || mixed.Extended}
	case convert.IsInteger(t.Kind):
		return plain(numeric)
	case meaning.Is(meaning.Of(t), core.MeaningCaseless): // as it would meet a field that has only strings
		return meaning.Strip(t)
	case t.Kind == single, t.Kind == date:
		return plain(preferred(t.Kind))
	}
	return unlimited(t)
}

// unify converts the terms to their common type. It reports whether that is still mixed.
func (c *compiler) unify(what string, terms []*term) (_ []*term, mixed bool) {
	common, clash := commonType(terms)
	if clash != nil {
		panic(typeError(clash[1].node, "%s must have one type, but these are %s and %s", what, describe(clash[0]), describe(clash[1])).
			Helpf("cast one of them, as in %s", c.castToMeet(clash[1], clash[0])))
	}
	unified := make([]*term, len(terms))
	for i, t := range terms {
		unified[i], mixed = c.coerce(t, common), mixed || t.mixed && common.Kind == jsonb
	}
	return unified, mixed
}

// scalarAs converts a function's argument, as coerce does. The difference is that a document or an array fails where text is
// wanted, and does not become its JSON.
func (c *compiler) scalarAs(t *term, kind core.Kind) *term {
	if c.requireText(t); !t.mixed || kind != text {
		return c.coerce(t, plain(kind))
	}
	scalar := c.apply(t.node, value.Function{Result: t.Type, Kernel: func(call *value.Call) (value.Value, error) {
		v := call.Args[0]
		if name := convert.TypeOf(v.Bytes, t.Extended); name == "object" || name == "array" {
			return v, fmt.Errorf("`%s` is an %s, not text", value.Excerpt(v.Bytes), name)
		}
		return v, nil
	}}, t)
	return c.convert(t.node, scalar, plain(text), convert.Exact)
}
