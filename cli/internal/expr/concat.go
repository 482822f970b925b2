package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// join is `||`, which joins arrays, jsonb, bytes, or text with anything.
func (c *compiler) join(n *syntax.Node, args []*term) *term {
	both := func(test func(*term) bool) bool { return test(args[0]) && test(args[1]) }
	switch {
	case args[0].Kind == core.KindArray || args[1].Kind == core.KindArray:
		return c.joinArrays(n, args)
	case both(func(t *term) bool { return t.untyped }):
	case both(func(t *term) bool { return t.untyped || t.Kind == jsonb && !t.mixed }):
		args, _ = c.unify("the sides of `||`", args)
		return c.apply(n, value.Function{Result: unlimited(args[0].Type), Kernel: joinJSON(args[0].Extended)}, args...)
	case both(func(t *term) bool { return t.untyped || t.Kind == bytea }):
	case !both(func(t *term) bool { return t.Kind != text && !t.mixed }):
		args = []*term{c.joinable(args[0]), c.joinable(args[1])}
	}
	return c.call(n, "||", args)
}

// joinable converts one side of `||` to text. It refuses a type that ferry doesn't implement, since PostgreSQL may have another
// `||` for it, as for hstore.
func (c *compiler) joinable(t *term) *term {
	switch {
	case t.Meaning == nil, meaning.IsUnknown(t.Meaning):
		return c.scalarAs(t, text)
	case meaning.IsText(t.Meaning):
		return t
	}
	return c.coerce(t, plain(text))
}

// joinJSON merges two objects, with the right one winning. Other values are joined as arrays.
func joinJSON(extended bool) value.Kernel {
	return func(c *value.Call) (value.Value, error) {
		if convert.TypeOf(c.Args[0].Bytes, extended) == "object" && convert.TypeOf(c.Args[1].Bytes, extended) == "object" {
			return joinInside(c, core.JSONObject, "{}")
		}
		return joinInside(c, core.JSONArray, "[]")
	}
}

// joinInside builds one JSON array or object, in the given brackets, from the call's arguments. An argument of that kind adds
// its contents, and any other is added whole.
func joinInside(c *value.Call, kind core.JSONKind, brackets string) (value.Value, error) {
	joined := append(c.Buffer(), brackets[0])
	for _, arg := range c.Args {
		inside := core.JSON(arg.Bytes).Trim()
		if inside.Kind() == kind {
			inside = inside[1 : len(inside)-1]
		}
		joined = append(append(joined, inside...), ',') // the normalizer passes over spare commas
	}
	whole := c.Keep(append(joined, brackets[1]))
	return c.Result(convert.Normalizer{KeepOrder: true, KeepNumbers: true}.Append(c.Buffer(), whole.Bytes))
}

// joinArrays joins two arrays, or an array and an element. A null array counts as empty, unless both are.
func (c *compiler) joinArrays(n *syntax.Node, args []*term) *term {
	asArrays, isElement := slices.Clone(args), make([]bool, len(args))
	for i, arg := range args {
		if isElement[i] = arg.Kind != core.KindArray && !arg.untyped; isElement[i] {
			asArrays[i] = &term{Type: core.ArrayOf(arg.Type)}
		}
	}
	result, clash := commonType(asArrays)
	if clash != nil {
		panic(typeError(n, "`||` does not take %s and %s", describe(args[0]), describe(args[1])))
	}
	result = unlimited(result)
	for i, arg := range args {
		if isElement[i] {
			args[i] = c.coerce(arg, *result.Elem)
		} else {
			args[i] = c.coerce(arg, result)
		}
	}
	return derive(n, result, args, func(f *frame, rows value.Rows) arrow.Array {
		columns, out := evalAll(f, rows, args), core.NewBuilder(result)
		for row := range rows.Count {
			present := false
			for i, column := range columns {
				present = !rows.Skips(row) && !f.stop.Requested() && appendElements(out.Elem(), column, min(row, column.Len()-1), isElement[i]) || present
			}
			if present {
				out.EndArray()
				f.bound(out, result.Kind, row)
			} else {
				out.Null()
			}
		}
		return out.Finish()
	})
}

// appendElements appends a row's value to elements: the value itself if isElement, and otherwise each element of its array. It
// reports false if that array is null.
func appendElements(elements *core.Builder, column arrow.Array, row int, isElement bool) bool {
	if isElement {
		elements.Copy(column, row)
		return true
	}
	if column.IsNull(row) {
		return false
	}
	list := column.(*array.List)
	for i, end := list.ValueOffsets(row); i < end; i++ {
		elements.Copy(list.ListValues(), int(i))
	}
	return true
}

// printable turns JSON into text, and leaves other terms for [core.AppendText].
func (c *compiler) printable(args []*term) []*term {
	for i, arg := range args {
		if arg.Kind == jsonb {
			args[i] = c.coerce(arg, plain(text))
		}
	}
	return args
}

func (c *compiler) concat(n *syntax.Node, args []*term) *term {
	return c.concatWith(n, append([]*term{literal(n, "")}, args...))
}

func (c *compiler) concatWith(n *syntax.Node, args []*term) *term {
	args = append([]*term{c.textArgument(n, args[0])}, c.printable(args[1:])...)
	return inherit(c.apply(n, value.Function{Result: plain(text), TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		out := call.Buffer()
		var separator []byte
		for i := 1; i < len(args) && len(out) <= call.Room; i++ {
			if !call.Null[i] {
				out = core.AppendText(append(out, separator...), args[i].Type, call.Columns[i], call.RowOf(i))
				separator = call.Args[0].Bytes
			}
		}
		return call.Result(out, value.FailIf(call.Null[0], value.ErrNull))
	}}, args...), args)
}

func (c *compiler) textArgument(n *syntax.Node, arg *term) *term {
	if arg.Kind != text && !arg.mixed {
		panic(typeError(arg.node, "`%s` takes text here, but this is %s", n.Text, describe(arg)).
			Helpf("cast it, as in %s", c.castOf(arg, text)))
	}
	return c.scalarAs(arg, text)
}

func (c *compiler) arrayToString(n *syntax.Node, args []*term) *term {
	list := c.list(n, args[0], plain(text))
	args = append(args, null(n)) // without a third argument, nulls are left out
	return inherit(c.apply(n, value.Function{Result: plain(text), TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		if call.Null[0] || call.Null[1] {
			return value.Value{}, value.ErrNull
		}
		column, out, added := call.Columns[0].(*array.List), call.Buffer(), 0
		var separator []byte
		for i, end := column.ValueOffsets(call.RowOf(0)); i < end && added <= value.MaxGrowth; i++ {
			switch {
			case column.ListValues().IsValid(int(i)):
				out = core.AppendText(append(out, separator...), *list.Elem, column.ListValues(), int(i))
			case call.Null[2]:
				continue
			default:
				out, added = append(append(out, separator...), call.Args[2].Bytes...), added+len(call.Args[2].Bytes)
			}
			separator, added = call.Args[1].Bytes, added+len(separator)
		}
		return call.Result(out, value.FailIf(added > value.MaxGrowth, value.ErrGrowth))
	}}, list, c.textArgument(n, args[1]), c.textArgument(n, args[2])), args)
}
