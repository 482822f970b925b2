package expr

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

func meant(m *core.Meaning) core.Type { return core.Type{Kind: text, Meaning: m} }

// castToText spells the cast that makes plain text of a term, or of its elements.
func (c *compiler) castToText(t *term) string {
	if t.Kind == core.KindArray {
		return c.castOf(t, text+"[]")
	}
	return c.castOf(t, text)
}

// requireComparable refuses a term of a type whose equality, or order, ferry doesn't know.
func (c *compiler) requireComparable(n *syntax.Node, t *term, ordered bool) {
	lacks := "equality"
	switch m := meaning.Of(t.Type); {
	case meaning.HasOrder(m), !ordered && meaning.HasEquality(m):
		return
	case ordered:
		lacks = "order"
	}
	panic(typeError(n, "`%s` is %s, whose %s ferry does not implement", c.expr.text(t.node), describe(t), lacks).
		Helpf("write %s to compare its text, byte for byte", c.castToText(t)))
}

// requireText refuses a term such as an enum or an inet, which is held as text but is not text to SQL.
func (c *compiler) requireText(t *term) {
	if meaning.IsText(t.Meaning) {
		return
	}
	err := typeError(t.node, "`%s` is %s, not text", c.expr.text(t.node), describe(t))
	if meaning.IsAddress(t.Meaning) {
		panic(err.Helpf("write `host(%s)` for the address, or %s for it with its mask", c.expr.text(t.node), c.castToText(t)))
	}
	panic(err.Helpf("cast it, as in %s", c.castToText(t)))
}

// castToMeet returns a cast to suggest for two terms whose types clash. It normally casts the first. If one is an enum or the
// like, it casts that to text, or casts text to inet.
func (c *compiler) castToMeet(a, b *term) string {
	if meaning.Of(a.Type) == nil && meaning.Of(b.Type) == nil {
		return c.castOf(a, b.Kind)
	}
	if meaning.IsText(meaning.Of(a.Type)) && meaning.Of(b.Type) != nil {
		a, b = b, a
	}
	if meaning.IsAddress(a.Meaning) && b.Kind == text && meaning.IsText(b.Meaning) {
		return c.castOf(b, "inet")
	}
	return c.castToText(a)
}

// sortKey returns a term whose bytes compare as the values of t do in SQL. That differs from t only for enums, citext and
// addresses.
func (c *compiler) sortKey(t *term, ordered bool) *term {
	if m := meaning.Of(t.Type); m == nil || !ordered && m.Kind == core.MeaningEnum { // equal labels are equal text
		return t
	}
	conversion, keys := convert.Keys(t.Type)
	return transform(t.node, keys, t, conversion.Apply)
}

// badConstant explains why a quoted literal is no value of a type.
func badConstant(t *term, to core.Type, cause error) *syntax.Error {
	err := syntax.Errorf(diag.ExprConstant, t.node.Span, "%v", cause)
	if errors.Is(cause, meaning.ErrNoLabel) {
		labels := meaning.Of(to).Labels
		return err.Helpf("its labels are %s", value.Excerpt(strings.Join(labels, ", "))).Suggest(value.Excerpt(t.value().Bytes), labels)
	}
	return err
}

// inherit passes an argument's collation on to a function's text result. If ferry can't order or compare the argument, it can't
// do so for `lower` of it either.
func inherit(result *term, args []*term) *term {
	for _, arg := range args {
		if m := meaning.Of(arg.Type); result.Kind == text && meaning.IsText(m) && !meaning.HasOrder(m) {
			heir := *result
			heir.Meaning, _ = meaning.Common(result.Meaning, m)
			result = &heir
		}
	}
	return result
}

// searches lists the functions that look for one text in another. PostgreSQL's citext has versions of them that ignore case.
// Each number is how many leading arguments must be citext or quoted literals for that version to be chosen, and 0 if there is
// none.
var searches = map[string]int{
	"like": 1, "~": 1, "strpos": 2, "split_part": 2, "regexp_replace": 2, "replace": 3,
	"ilike": 0, "~*": 0, "starts_with": 0,
}

// searching returns the name and the arguments to call: those given, or those of a version that ignores case if the arguments
// are citext.
func (c *compiler) searching(n *syntax.Node, name string, args []*term) (string, []*term) {
	deciding, isSearch := searches[name]
	if !isSearch {
		return name, args
	}
	for _, arg := range args {
		if meaning.IsText(arg.Meaning) {
			c.requireComparable(n, arg, false)
		}
	}
	if deciding == 1 && args[0].untyped && len(args) == 2 {
		deciding = 2
	}
	var citext *core.Meaning
	for _, arg := range args[:deciding] {
		if meaning.Is(arg.Meaning, core.MeaningCaseless) {
			citext = arg.Meaning
		} else if !arg.untyped {
			return name, args
		}
	}
	if citext == nil {
		return name, args
	}
	return c.ignoringCase(n, name, slices.Clone(args), citext.Folding)
}

// ignoringCase does as the functions of PostgreSQL's citext do.
func (c *compiler) ignoringCase(n *syntax.Node, name string, args []*term, folding core.Folding) (string, []*term) {
	switch name {
	case "~":
		return "~*", args
	case "replace", "split_part":
		return name + " of citext", args
	case "regexp_replace":
		args = append(args, literal(n, ""))[:4]
		args[3] = c.call(n, "||", []*term{c.textArgument(n, args[3]), literal(n, "i")})
		return name, args
	}
	if len(args) == 3 { // folding a pattern could make an escape of a letter
		return "ilike", args
	}
	fold := appending(func(dst, s []byte) []byte { return meaning.AppendFolded(dst, s, folding) })
	for i, arg := range args {
		args[i] = c.apply(arg.node, value.Function{Result: plain(text), Kernel: fold}, c.textArgument(n, arg))
	}
	return name, args
}

// address converts the argument of a function that takes an inet.
func (c *compiler) address(n *syntax.Node, arg *term) *term {
	if meaning.IsAddress(arg.Meaning) {
		return arg
	}
	if !arg.untyped && !arg.mixed {
		panic(typeError(arg.node, "`%s` takes `inet`, but this is %s", n.Text, describe(arg)).Helpf("cast it, as in %s", c.castOf(arg, "inet")))
	}
	return c.coerce(arg, meant(meaning.Inet))
}

// ofAddress makes a function of one inet.
func ofAddress(result core.Kind, compute func(*value.Call, netip.Prefix) value.Value) special {
	return special{1, 1, func(c *compiler, n *syntax.Node, args []*term) *term {
		return c.apply(n, value.Function{Result: plain(result), Kernel: func(call *value.Call) (value.Value, error) {
			p, err := meaning.ParseAddress(call.Args[0].Bytes)
			return compute(call, p), err
		}}, c.address(n, args[0]))
	}}
}

func host(call *value.Call, p netip.Prefix) value.Value {
	return call.Keep(meaning.AppendHost(call.Buffer(), p))
}

func maskLength(_ *value.Call, p netip.Prefix) value.Value { return value.Int(int64(p.Bits())) }

func family(_ *value.Call, p netip.Prefix) value.Value {
	return value.Int(4 + 2*int64(count(p.Addr().Is6())))
}

// contains is `<<`, `<<=`, `>>` and `>>=`.
func (c *compiler) contains(n *syntax.Node, args []*term) *term {
	inside, orEqual := count(n.Text[0] == '>'), strings.HasSuffix(n.Text, "=")
	return c.apply(n, value.Function{Result: plain(boolean), Kernel: func(call *value.Call) (value.Value, error) {
		inner, innerErr := meaning.ParseAddress(call.Args[inside].Bytes)
		outer, outerErr := meaning.ParseAddress(call.Args[1-inside].Bytes)
		narrower := inner.Bits() > outer.Bits() || orEqual && inner.Bits() == outer.Bits()
		return value.Bool(narrower && outer.Contains(inner.Addr())), errors.Join(innerErr, outerErr)
	}}, c.address(n, args[0]), c.address(n, args[1]))
}
