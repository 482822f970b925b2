package expr

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/pattern"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// arrayKernel appends the elements of one row's array. It is called for null arguments too, and
// appends nothing if it returns an error.
type arrayKernel func(call *value.Call, elements *core.Builder) error

// gather is like apply, for a function whose result is an array.
func (c *compiler) gather(n *syntax.Node, elem core.Type, kernel arrayKernel, args ...*term) *term {
	result, source := core.ArrayOf(elem), value.Excerpt(c.expr.text(n))
	return derive(n, result, args, func(f *frame, rows value.Rows) arrow.Array {
		call, out := value.NewCall(evalAll(f, rows, args)), core.NewBuilder(result)
		call.Stop = &f.stop
		for row := range rows.Count {
			err := value.ErrNull
			if !rows.Skips(row) && !f.stop.Requested() {
				call.Load(row)
				err = kernel(call, out.Elem())
			}
			if err == nil {
				out.EndArray()
				f.bound(out, result.Kind, row)
			} else if out.Null(); !errors.Is(err, value.ErrNull) {
				f.fail(row, fmt.Errorf("%w, in `%s`", err, source))
			}
		}
		return out.Finish()
	})
}

// arrayOf is `array[...]`.
func (c *compiler) arrayOf(n *syntax.Node, args []*term) *term {
	args, _ = c.unify("the elements of an array", args)
	if args[0].Kind == core.KindArray {
		panic(typeError(n, "an array can't hold arrays").Helpf("join them with `||`"))
	}
	return c.gather(n, args[0].Type, func(call *value.Call, elements *core.Builder) error {
		for i, column := range call.Columns {
			elements.Copy(column, call.RowOf(i))
		}
		return nil
	}, args...)
}

// asArray compiles `as_array`. For JSON it gives a JSON array and not an Arrow array, so that each element keeps its own type.
func (c *compiler) asArray(n *syntax.Node, args []*term) *term {
	arg := args[0]
	if arg.Kind == jsonb {
		t := c.apply(n, value.Function{Result: arg.Type, TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
			out := append(call.Buffer(), '[')
			switch kind := core.JSON(call.Args[0].Bytes).Kind(); {
			case call.Null[0], kind == core.JSONNull:
			case kind == core.JSONArray:
				return call.Args[0], nil
			default:
				out = append(out, call.Args[0].Bytes...)
			}
			return call.Keep(append(out, ']')), nil
		}}, arg)
		t.mixed = arg.mixed
		return t
	}
	elem, isElement := arg.Type, arg.Kind != core.KindArray
	if !isElement {
		elem = *arg.Elem
	}
	return c.gather(n, elem, func(call *value.Call, elements *core.Builder) error {
		if !call.Null[0] {
			appendElements(elements, call.Columns[0], call.RowOf(0), isElement)
		}
		return nil
	}, arg)
}

func (c *compiler) stringToArray(n *syntax.Node, args []*term) *term {
	args = append(args, null(n))
	return c.gather(n, plain(text), func(call *value.Call, elements *core.Builder) error {
		s, separator := call.Args[0].Bytes, call.Args[1].Bytes
		if call.Null[0] || len(s) == 0 {
			return value.FailIf(call.Null[0], value.ErrNull)
		}
		parts := bytes.SplitSeq(s, separator)
		if call.Null[1] {
			parts = bytes.SplitSeq(s, nil) // into characters
		} else if len(separator) == 0 {
			parts = slices.Values([][]byte{s})
		}
		for part := range parts {
			if !call.Null[2] && bytes.Equal(part, call.Args[2].Bytes) {
				elements.Null()
			} else {
				elements.Bytes(part)
			}
		}
		return nil
	}, c.textArgument(n, args[0]), c.textArgument(n, args[1]), c.textArgument(n, args[2]))
}

// setting returns an argument that must be constant text.
func (c *compiler) setting(n *syntax.Node, arg *term) string {
	if arg = c.textArgument(n, arg); arg.constant == nil || arg.isNull() {
		panic(syntax.Errorf(diag.ExprArguments, arg.node.Span, "`%s` takes a constant here", n.Text).Helpf("write it in single quotes, or as a `$param`"))
	}
	return string(arg.value().Bytes)
}

func (c *compiler) regexpMatch(n *syntax.Node, args []*term) *term {
	c.requireComparable(n, args[0], false)
	flags := c.setting(n, append(args, literal(n, ""))[2])
	if meaning.Is(args[0].Meaning, core.MeaningCaseless) && (args[1].untyped || meaning.Is(args[1].Meaning, core.MeaningCaseless)) {
		flags += "i"
	}
	matcher, err := pattern.NewMatcher(c.setting(n, args[1]), flags)
	if err != nil {
		panic(syntax.Errorf(diag.ExprConstant, syntax.Span{Start: args[1].node.Start, End: args[len(args)-1].node.End}, "%v", err))
	}
	return c.gather(n, plain(text), func(call *value.Call, elements *core.Builder) error {
		if call.Null[0] {
			return value.ErrNull
		}
		groups, err := matcher.Groups(call.Args[0].Bytes, call.Stop)
		for group := range slices.Chunk(groups, 2) {
			if group[0] < 0 {
				elements.Null()
			} else {
				elements.Bytes(call.Args[0].Bytes[group[0]:group[1]])
			}
		}
		return err
	}, c.textArgument(n, args[0]))
}

// equalsAny is `= any(array)`: true if an element is equal, and otherwise null if a comparison is.
func (c *compiler) equalsAny(n *syntax.Node, args []*term) *term {
	subject, list := args[0], args[1]
	if list.untyped {
		list = c.coerce(list, core.ArrayOf(unlimited(subject.Type)))
	}
	list = c.list(n, list, list.Type)
	element := &term{Type: *list.Elem, node: list.node, mixed: list.Elem.Kind == jsonb && (list.Elem.Extended || args[1].Kind == jsonb)}
	common := c.comparedAs(n, subject, element, false)
	if common.Kind == core.KindArray {
		panic(typeError(subject.node, "`= any` looks for one value, but this is %s", describe(subject)))
	}
	subject, order := c.coerce(subject, common), orderingOf(common.Kind)
	if element.mixed {
		list = c.convert(n, list, core.ArrayOf(common), convert.Exact)
	} else {
		list = c.coerce(list, core.ArrayOf(common))
	}
	if common.Kind == jsonb {
		normalize := convert.Normalizer{Reduce: true}.Function(common)
		subject, order = c.apply(n, normalize, subject), orderingOf(bytea)
		list = transform(n, list.Type, list, convert.EachElement(list.Type, normalize.MapAll))
	}
	return c.apply(n, value.Function{Result: plain(boolean), TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		if call.Null[1] {
			return value.Value{}, value.ErrNull
		}
		column := call.Columns[1].(*array.List)
		elements, unknown := value.Read(column.ListValues()), false
		for i, end := column.ValueOffsets(call.RowOf(1)); i < end; i++ {
			if call.Null[0] || elements.IsNull(int(i)) {
				unknown = true
			} else if order(call.Args[0], elements.Value(int(i))) == 0 {
				return value.Bool(true), nil
			}
		}
		return value.Bool(false), value.FailIf(unknown, value.ErrNull)
	}}, c.sortKey(subject, false), c.sortKey(list, false))
}
