package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// resolve asks the scope for a name. It returns the steps that are left to follow from base, which
// is nil if the scope refused.
func (c *compiler) resolve(n, parent *syntax.Node) (base *term, steps []syntax.Step, presence bool) {
	ref := c.expr.ref(n, parent)
	ref.InKey = c.inKey
	binding, problems := c.scope.Resolve(ref)
	if base = c.bind(n, binding, problems); base == nil {
		return nil, nil, false
	}
	base.mixed = base.Kind == jsonb && (base.Extended || ref.Root == "$item")
	return base, n.Steps[len(ref.Names)-len(binding.Rest):], binding.Presence
}

func (c *compiler) aggregate(n *syntax.Node) *term {
	scope, ok := c.scope.(AggregateScope)
	if !ok {
		panic(lintAggregate(n, false))
	}
	binding, problems := scope.Aggregate(c.expr.aggregate(n))
	t := c.bind(n, binding, problems)
	if t == nil || !binding.Gathered {
		return t
	}
	return c.reduce(n, t)
}

func (c *compiler) bind(n *syntax.Node, b Binding, problems diag.List) *term {
	switch c.problems.Add(problems...); {
	case problems.HasErrors():
		return nil
	case b.Param != nil && b.Param.Kind == text:
		return literal(n, b.Param.Value)
	case b.Param != nil:
		return c.coerce(literal(n, b.Param.Value), plain(b.Param.Kind))
	case b.Presence:
		b.Type = plain(boolean)
	}
	t := &term{Type: b.Type, node: n, field: b.Field, always: b.Always, eval: func(f *frame, _ value.Rows) arrow.Array { return f.input.Columns[b.Slot] }}
	if t.Kind == boolean {
		t.filters = fieldFilters(comparisons["="], t, t.Type, c.coerce(literal(n, "true"), t.Type))
	}
	return t
}

// follow goes into arrays, structs and JSON. What isn't there is null, and so is JSON's null.
func (c *compiler) follow(n *syntax.Node, t *term, steps []syntax.Step) *term {
	for ; t != nil && len(steps) > 0; steps = steps[1:] {
		if t.Kind == jsonb {
			return c.followJSON(n, t, steps)
		}
		inner, locate := c.step(n, t, steps[0])
		t = transform(n, inner, t, func(column arrow.Array) (arrow.Array, []Failure) { return core.Take(locate(column)), nil })
		t.mixed = t.Kind == jsonb
	}
	return t
}

func (c *compiler) followJSON(n *syntax.Node, t *term, steps []syntax.Step) *term {
	extended := t.Extended
	t = c.apply(n, value.Function{Result: t.Type, Kernel: func(call *value.Call) (value.Value, error) {
		v := core.JSON(call.Args[0].Bytes)
		for _, step := range steps {
			v = stepJSON(v, step, extended)
		}
		return value.Bytes(v), value.FailIf(v.Kind() == core.JSONNull, value.ErrNull)
	}}, t)
	t.mixed = true
	return t
}

// stepJSON returns nil if there is no such part.
func stepJSON(v core.JSON, step syntax.Step, extended bool) core.JSON {
	if extended && convert.LikeTag(step.Name) {
		return v.Member("$" + step.Name)
	}
	if !step.Indexed {
		return v.Member(step.Name)
	}
	index := step.Index
	if index < 0 {
		for range v.Elements() {
			index++
		}
	}
	for element := range v.Elements() {
		if index == 0 {
			return element
		}
		index--
	}
	return nil
}

// locator returns the column that holds a part of each row, and the part's row in it, or -1.
type locator func(column arrow.Array) (arrow.Array, []int32)

// step checks a step into an array or a struct.
func (c *compiler) step(n *syntax.Node, t *term, step syntax.Step) (core.Type, locator) {
	switch {
	case step.Indexed && t.Kind == core.KindArray:
		return *t.Elem, func(column arrow.Array) (arrow.Array, []int32) {
			list := column.(*array.List)
			return list.ListValues(), locateRows(column, func(row int) int64 {
				start, end := list.ValueOffsets(row)
				at := start + int64(step.Index)
				if step.Index < 0 {
					at = end + int64(step.Index)
				}
				if at < start || at >= end {
					return -1
				}
				return at
			})
		}
	case step.Indexed:
		panic(typeError(n, "`[%d]` needs an array or JSON, but this is %s", step.Index, describe(t)))
	case t.Kind == core.KindArray:
		panic(typeError(n, "an array has no field `%s`", step.Name).Helpf("pick an element with `[0]`, or use `unnest:`"))
	case t.Kind != core.KindStruct:
		panic(typeError(n, "%s has no field `%s`", describe(t), step.Name))
	}
	var names []string
	for _, member := range t.Members {
		names = append(names, member.Name)
	}
	index := slices.Index(names, step.Name)
	if index < 0 {
		panic(syntax.Errorf(diag.ExprUnknownName, n.Span, "unknown field `%s`", step.Name).Suggest(step.Name, names))
	}
	return t.Members[index].Type, func(column arrow.Array) (arrow.Array, []int32) {
		return column.(*array.Struct).Field(index), locateRows(column, func(row int) int64 { return int64(row) })
	}
}

func locateRows(column arrow.Array, locate func(row int) int64) []int32 {
	rows := make([]int32, column.Len())
	for row := range rows {
		if rows[row] = -1; column.IsValid(row) {
			rows[row] = int32(locate(row))
		}
	}
	return rows
}

func (c *compiler) missing(n *syntax.Node) *term {
	base, steps, presence := c.resolve(n.Args[0], n)
	switch {
	case base == nil:
		return nil
	case presence:
		return c.test(n, func(call *value.Call) bool { return call.Null[0] || call.Args[0].Int == 0 }, base)
	case len(steps) == 0:
		return c.coerce(literal(n, "false"), plain(boolean))
	}
	container, last := c.follow(n, base, steps[:len(steps)-1]), steps[len(steps)-1]
	if container.Kind == jsonb {
		return c.test(n, func(call *value.Call) bool {
			return call.Null[0] || stepJSON(call.Args[0].Bytes, last, container.Extended) == nil
		}, container)
	}
	_, locate := c.step(n, container, last)
	return transform(n, plain(boolean), container, func(column arrow.Array) (arrow.Array, []Failure) {
		out := core.NewBuilder(plain(boolean))
		_, rows := locate(column)
		for _, row := range rows {
			out.Bool(row < 0)
		}
		return out.Finish(), nil
	})
}
