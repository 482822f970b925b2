package expr

import (
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// CompileKey is Compile for the key of a join. That must have an equality, and may be an array or a
// document only if [Expr.IsWhole].
func (e *Expr) CompileKey(scope Scope) (*Program, diag.List) {
	c := &compiler{expr: e, scope: scope, inKey: true}
	return c.program(c.key)
}

// CompileKeys is CompileKey for an array or JSON of which each element is a key. It gives an array.
func (e *Expr) CompileKeys(scope Scope) (*Program, diag.List) {
	c := &compiler{expr: e, scope: scope, inKey: true}
	return c.program(c.elementKeys)
}

// IsAsArray reports whether the expression's outermost step is `as_array`.
func (e *Expr) IsAsArray() bool { return isCall(e.root, "as_array") }

// CompileOrder is Compile for a term of `order_by:`. Its results are sort keys, and not always the values themselves: an enum
// gives its rank. Text and bytes among them must be sorted bytewise.
func (e *Expr) CompileOrder(scope Scope) (*Program, diag.List) {
	c := &compiler{expr: e, scope: scope}
	return c.program(func(root *term) *term {
		c.requireComparable(root.node, root, true)
		return c.sortKey(root, true)
	})
}

// IsWhole reports whether the expression's outermost step is `to_jsonb` or a cast to jsonb. That is how a user says that an
// array or a document as a whole is meant as a key.
func (e *Expr) IsWhole() bool { return isWhole(e.root) }

// IsCast reports whether the expression's outermost step is a cast.
func (e *Expr) IsCast() bool { return e.root.Form == syntax.Cast }

func isWhole(n *syntax.Node) bool {
	return isCall(n, "to_jsonb") || n.Form == syntax.Cast && n.Type.Kind == jsonb
}

func (c *compiler) key(t *term) *term {
	if !isWhole(t.node) {
		t = c.oneValue(t)
	}
	c.requireComparable(t.node, t, false)
	return t
}

// idKey is like key, for id_for. Its map stores the text of each value, so a citext is refused too.
func (c *compiler) idKey(t *term) *term {
	if t = c.key(t); meaning.Is(t.Meaning, core.MeaningCaseless) {
		source := c.expr.text(t.node)
		panic(typeError(t.node, "`%s` is `citext`, and `id_for` would give each of its spellings an id of its own", source).
			Helpf("write `lower(%s)` for one id whatever the case, or %s for one for each spelling", source, c.castToText(t)))
	}
	return t
}

// beforeText stops an array or a document from becoming a key by way of a cast to text, as in `tags::text`. That text would
// silently match nothing.
func (c *compiler) beforeText(t *term, to core.Type) *term {
	if c.inKey && to.Kind == text && (t.mixed || t.Kind == core.KindArray) {
		return c.oneValue(t)
	}
	return t
}

// oneValue makes sure that a key is a single value. It is a compile error if the term is always an array or a document.
// Otherwise the rows in which it is one fail. A DBRef is replaced with its id.
func (c *compiler) oneValue(t *term) *term {
	source := value.Excerpt(c.expr.text(t.node))
	isArray := t.Kind == core.KindArray || t.always == core.JSONArray && !c.guarded
	if isArray || t.Kind == core.KindStruct || t.always == core.JSONObject && !c.guarded {
		what, advice := notOneValue(source, isArray)
		panic(syntax.Errorf(diag.ExprKey, t.node.Span, "`%s` is %s, and a key must be one value", source, what).Helpf("%s", advice))
	}
	if t.Kind != jsonb {
		return t
	}
	checked := c.apply(t.node, oneJSONValue(t.Type, source), t)
	checked.mixed = t.mixed
	return checked
}

func oneJSONValue(t core.Type, source string) value.Function {
	return value.Function{Result: t, Kernel: func(call *value.Call) (value.Value, error) {
		v := convert.Referenced(call.Args[0].Bytes, t.Extended)
		if !convert.IsContainer(v, t.Extended) {
			return value.Bytes(v), nil
		}
		what, advice := notOneValue(source, v.Kind() == core.JSONArray)
		return value.Value{}, fmt.Errorf("a key must be one value, and this is %s (%s)", what, advice)
	}}
}

func notOneValue(source string, isArray bool) (what, advice string) {
	if isArray {
		return "an array", fmt.Sprintf("to use each element, `unnest:` it, or make it the key of a `many` join; `to_jsonb(%s)` is the array as a whole", source)
	}
	return "a document", fmt.Sprintf("name a field inside it; `to_jsonb(%s)` is the document as a whole", source)
}

// elementKeys is key for each element of an array. JSON that is no array counts as one element.
func (c *compiler) elementKeys(t *term) *term {
	if t.Kind == jsonb && t.always == core.JSONObject {
		return c.key(t) // which refuses it
	}
	n := t.node
	if t.Kind == jsonb {
		t = c.list(n, c.asArray(n, []*term{t}), t.Type)
	}
	c.key(&term{Type: *t.Elem, node: n}) // for what it refuses
	if t.Elem.Kind != jsonb {
		return t
	}
	return transform(n, t.Type, t, convert.EachElement(t.Type, oneJSONValue(*t.Elem, value.Excerpt(c.expr.text(n))).MapAll))
}
