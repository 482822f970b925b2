package expr

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// readMixed lists the functions whose arguments are read as mixed, whatever type discovery found. They then see each value of a
// document's field with its own type, as a cast does.
var readMixed = []string{"type_of", "entries", "as_array", "as_object", "plain_json", "object_id_time", "try_timestamp", "gridfs"}

func (c *compiler) entries(n *syntax.Node, args []*term) *term {
	arg := args[0]
	if arg.Kind != jsonb {
		panic(typeError(arg.node, "`entries` takes a document or JSON, but this is %s", describe(arg)))
	}
	entry := core.Type{Kind: core.KindStruct, Members: []core.Member{{Name: "key", Type: plain(text)}, {Name: "value", Type: arg.Type}}}
	return c.gather(n, entry, func(call *value.Call, elements *core.Builder) error {
		object := core.JSON(call.Args[0].Bytes)
		if call.Null[0] || object.Kind() == core.JSONNull {
			return value.ErrNull
		}
		if convert.TypeOf(object, arg.Extended) != "object" {
			return fmt.Errorf("`%s` is no object", value.Excerpt([]byte(object)))
		}
		before := elements.Len()
		for key, member := range object.Members() {
			name, err := convert.Unquote(call, key)
			if err != nil {
				elements.Truncate(before)
				return err
			}
			if arg.Extended && convert.LikeTag(string(name.Bytes)) {
				name.Bytes = name.Bytes[1:]
			}
			if elements.Member(0).Bytes(name.Bytes); member.Kind() == core.JSONNull {
				elements.Member(1).Null()
			} else {
				elements.Member(1).Bytes(member)
			}
			elements.EndStruct()
		}
		return nil
	}, arg)
}

// asObject compiles `as_object`. It is for a field that has changed from a single value to a map, such as a title that is now
// kept by locale.
func (c *compiler) asObject(n *syntax.Node, args []*term) *term {
	arg, name := args[0], c.setting(n, args[1])
	if arg.Kind != jsonb {
		arg = c.toJSONB(n, args)
	}
	if arg.Extended && convert.LikeTag(name) {
		name = "$" + name
	}
	opening := append(core.AppendJSONString([]byte("{"), []byte(name)), ": "...)
	t := c.apply(n, value.Function{Result: arg.Type, TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		v := core.JSON(call.Args[0].Bytes)
		switch {
		case call.Null[0], v.Kind() == core.JSONNull:
			return value.Bytes([]byte("{}")), nil
		case convert.TypeOf(v, arg.Extended) == "object":
			return call.Args[0], nil
		}
		return call.Keep(append(append(append(call.Buffer(), opening...), v...), '}')), nil
	}}, arg)
	t.mixed = arg.mixed
	return t
}

// member is `x[name]`, where the name is computed.
func (c *compiler) member(n *syntax.Node, args []*term) *term {
	object, name := args[0], args[1]
	if object.Kind != jsonb || name.Kind != text && !name.mixed {
		panic(typeError(n, "a computed `[...]` takes a document or JSON and a field's name, but these are %s and %s", describe(object), describe(name)).
			Helpf("an index into an array is a constant, such as `[0]`"))
	}
	t := c.apply(n, value.Function{Result: object.Type, Kernel: func(call *value.Call) (value.Value, error) {
		v := stepJSON(call.Args[0].Bytes, syntax.Step{Name: string(call.Args[1].Bytes)}, object.Extended)
		return value.Bytes(v), value.FailIf(v.Kind() == core.JSONNull, value.ErrNull)
	}}, object, c.textArgument(n, name))
	t.mixed = true
	return t
}

func (c *compiler) plainJSON(n *syntax.Node, args []*term) *term {
	arg := c.toJSONB(n, args)
	if !arg.Extended {
		return arg
	}
	return c.apply(n, value.Function{Result: plain(jsonb), Kernel: convert.DropTags}, arg)
}

func (c *compiler) objectIDTime(n *syntax.Node, args []*term) *term {
	return c.apply(n, value.Function{Result: plain(timestamptz), Kernel: func(call *value.Call) (value.Value, error) {
		id, err := parseObjectID(call)
		if err != nil {
			return id, err
		}
		return value.IntResult(calendar.FromUnix(float64(binary.BigEndian.Uint32(id.Bytes))))
	}}, c.textArgument(n, args[0]))
}

// tryTimestamp compiles `try_timestamp`. A mixed value that is already a date is kept. For any other, the formats are tried on
// its text.
func (c *compiler) tryTimestamp(n *syntax.Node, args []*term) *term {
	var formats []calendar.Spelling
	for _, arg := range args[1:] {
		format, err := calendar.ParseSpelling(c.setting(n, arg))
		if err != nil {
			panic(syntax.Errorf(diag.ExprConstant, arg.node.Span, "%v", err))
		}
		formats = append(formats, format)
	}
	parse := value.Function{Result: plain(timestamptz), Kernel: func(call *value.Call) (value.Value, error) {
		for _, format := range formats {
			if instant, err := format(call.Args[0].Bytes); err == nil {
				return value.Int(instant), nil
			}
		}
		return value.Value{}, value.ErrNull
	}}
	if !args[0].mixed {
		arg := args[0]
		if slices.Contains(ladderOf(numeric), arg.Kind) {
			arg = c.cast(&syntax.Node{Form: syntax.Cast, Span: n.Span, Type: plain(text)}, arg)
		}
		return c.apply(n, parse, c.textArgument(n, arg))
	}
	arg := share(args[0])
	isDate := c.test(n, func(call *value.Call) bool {
		return !call.Null[0] && convert.TypeOf(call.Args[0].Bytes, arg.Extended) == "date"
	}, arg)
	asText := c.cast(&syntax.Node{Form: syntax.TryCast, Span: n.Span, Type: plain(text)}, arg)
	return firstOf(n, []*term{isDate}, []*term{c.coerce(arg, plain(timestamptz)), c.apply(n, parse, asText)})
}
