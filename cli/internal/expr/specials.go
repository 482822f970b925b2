package expr

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// special is a function or operator that a list of parameter types can't describe, such as `coalesce`. Its build checks the
// arguments itself.
type special struct {
	least, most int // arguments
	build       func(c *compiler, n *syntax.Node, args []*term) *term
}

var specials = func() map[string]special {
	const many = math.MaxInt
	all := map[string]special{
		"and":              {2, 2, (*compiler).andOr},
		"or":               {2, 2, (*compiler).andOr},
		"not":              {1, 1, (*compiler).not},
		"is null":          {1, 1, (*compiler).isNull},
		"is true":          {1, 1, (*compiler).isTruth},
		"is false":         {1, 1, (*compiler).isTruth},
		"is distinct from": {2, 2, (*compiler).isDistinct},
		"between":          {3, 3, (*compiler).between},
		"in":               {2, many, (*compiler).in},
		"||":               {2, 2, (*compiler).join},
		"coalesce":         {1, many, (*compiler).coalesce},
		"nullif":           {2, 2, (*compiler).nullif},
		"greatest":         {1, many, (*compiler).extreme},
		"least":            {1, many, (*compiler).extreme},
		"concat":           {1, many, (*compiler).concat},
		"concat_ws":        {2, many, (*compiler).concatWith},
		"cardinality":      {1, 1, (*compiler).cardinality},
		"array_to_string":  {2, 3, (*compiler).arrayToString},
		"to_jsonb":         {1, 1, (*compiler).toJSONB},
		"type_of":          {1, 1, (*compiler).typeOf},
		"strip_nul":        {1, 1, (*compiler).stripNUL},
		"object_id":        {1, 1, (*compiler).objectID},
		"array":            {1, many, (*compiler).arrayOf},
		"= any":            {2, 2, (*compiler).equalsAny},
		"as_array":         {1, 1, (*compiler).asArray},
		"string_to_array":  {2, 3, (*compiler).stringToArray},
		"regexp_match":     {2, 3, (*compiler).regexpMatch},
		"as_object":        {2, 2, (*compiler).asObject},
		"[]":               {2, 2, (*compiler).member},
		"entries":          {1, 1, (*compiler).entries},
		"plain_json":       {1, 1, (*compiler).plainJSON},
		"object_id_time":   {1, 1, (*compiler).objectIDTime},
		"try_timestamp":    {2, many, (*compiler).tryTimestamp},
		"gridfs":           {1, 2, (*compiler).gridfs},
		"id_for":           {2, 2, (*compiler).idFor},
		"host":             ofAddress(text, host),
		"masklen":          ofAddress(integer, maskLength),
		"family":           ofAddress(integer, family),
		"missing":          {1, 1, nil}, // its argument is not computed
	}
	for operator := range comparisons {
		all[operator] = special{2, 2, (*compiler).comparison}
	}
	for _, operator := range []string{"<<", "<<=", ">>", ">>="} {
		all[operator] = special{2, 2, (*compiler).contains}
	}
	return all
}()

// list returns an array, or a JSON array as an array of elem.
func (c *compiler) list(n *syntax.Node, t *term, elem core.Type) *term {
	switch t.Kind {
	case core.KindArray:
		return t
	case jsonb:
		return c.convert(n, t, core.ArrayOf(elem), convert.Exact)
	default:
		panic(typeError(t.node, "`%s` takes an array, but this is %s", n.Text, describe(t)))
	}
}

func (c *compiler) cardinality(n *syntax.Node, args []*term) *term {
	return c.apply(n, value.Function{Result: plain(integer), Kernel: func(call *value.Call) (value.Value, error) {
		start, end := call.Columns[0].(*array.List).ValueOffsets(call.RowOf(0))
		return value.Int(end - start), nil
	}}, c.list(n, args[0], args[0].Type))
}

func (c *compiler) toJSONB(n *syntax.Node, args []*term) *term {
	arg := args[0]
	if meaning.IsUnknown(meaning.Of(arg.Type)) { // a row or an hstore would be an object
		panic(typeError(n, "ferry does not know the JSON of %s", describe(arg)).Helpf("write %s for its text as a string", c.castToText(arg)))
	}
	result := core.Type{Kind: jsonb, Extended: convert.Holds(arg.Type, isExtended)}
	if arg.Kind != text {
		return c.convert(n, arg, result, convert.Cast)
	}
	return c.apply(n, value.Function{Result: result, Kernel: func(call *value.Call) (value.Value, error) {
		return call.Keep(core.AppendJSON(call.Buffer(), arg.Type, call.Columns[0], call.RowOf(0))), nil
	}}, arg)
}

// typeNames has the results of type_of that differ from a kind's name. They are coarse, such as "number", so that the answer is
// the same whether or not discovery found the field to be mixed.
var typeNames = map[core.Kind]string{
	double: "number", text: "string", timestamptz: "date", bytea: "binary", core.KindStruct: "object",
}

func (c *compiler) typeOf(n *syntax.Node, args []*term) *term {
	arg := args[0]
	name := cmp.Or(typeNames[preferred(arg.Kind)], string(arg.Kind))
	return c.apply(n, value.Function{Result: plain(text), TakesNulls: true, Kernel: func(call *value.Call) (value.Value, error) {
		name := name
		if call.Null[0] {
			name = "null"
		} else if arg.Kind == jsonb {
			name = convert.TypeOf(call.Args[0].Bytes, arg.Extended)
		}
		return call.Keep(append(call.Buffer(), name...)), nil
	}}, arg)
}

func (c *compiler) stripNUL(n *syntax.Node, args []*term) *term {
	arg, result := args[0], unlimited(args[0].Type)
	strip := nulStripper(result)
	if strip == nil {
		panic(typeError(arg.node, "`strip_nul` takes text, JSON or an array of them, but this is %s", describe(arg)))
	}
	t := transform(n, result, arg, strip)
	t.mixed = arg.mixed
	return t
}

func nulStripper(t core.Type) func(arrow.Array) (arrow.Array, []Failure) {
	switch t.Kind {
	case text:
		return value.Function{Result: t, Kernel: appending(func(dst, s []byte) []byte {
			for part := range bytes.SplitSeq(s, []byte{0}) {
				dst = append(dst, part...)
			}
			return dst
		})}.MapAll
	case jsonb:
		normalizer := convert.Normalizer{StripNUL: true, RefuseRepeats: true, KeepOrder: true, KeepNumbers: true}
		return normalizer.Function(t).MapAll
	case core.KindArray:
		if inner := nulStripper(*t.Elem); inner != nil {
			return convert.EachElement(t, inner)
		}
	default:
	}
	return nil
}

// parseObjectID returns the 12 bytes that the first argument spells.
func parseObjectID(call *value.Call) (value.Value, error) {
	id, err := call.Result(hex.AppendDecode(call.Buffer(), call.Args[0].Bytes))
	if err != nil || len(id.Bytes) != 12 {
		return id, fmt.Errorf("`%s` is not 24 hexadecimal digits", value.Excerpt(call.Args[0].Bytes))
	}
	return id, nil
}

func (c *compiler) objectID(n *syntax.Node, args []*term) *term {
	t := c.apply(n, value.Function{Result: core.Type{Kind: jsonb, Extended: true}, Kernel: func(call *value.Call) (value.Value, error) {
		id, err := parseObjectID(call)
		if err != nil {
			return id, err
		}
		return call.Keep(append(hex.AppendEncode(append(call.Buffer(), `{"$oid":"`...), id.Bytes), `"}`...)), nil
	}}, c.textArgument(n, args[0]))
	t.mixed = true
	return t
}

func (c *compiler) idFor(n *syntax.Node, args []*term) *term {
	name, key := n.Args[0].Text, c.apply(n, convert.KeyText(args[1].Type), c.idKey(args[1]))
	return &term{Type: plain(bigint), node: n, eval: func(f *frame, rows value.Rows) arrow.Array {
		column := key.eval(f, rows)
		reader, indexes, places := value.Read(column), make(map[string]int32, rows.Count), slices.Repeat([]int32{-1}, rows.Count)
		keys := make([]string, 0, rows.Count)
		for row := range places {
			if rows.Skips(row) || reader.IsNull(row) || f.causes != nil && f.causes[row] != nil {
				continue
			}
			index, seen := indexes[string(reader.Value(row).Bytes)]
			if !seen {
				index, keys = int32(len(keys)), append(keys, string(reader.Value(row).Bytes))
				indexes[keys[index]] = index
			}
			places[row] = index
		}
		ids, given := core.NewBuilder(plain(bigint)), f.lookUp(name, keys)
		ids.Grow(len(given), 0)
		for _, id := range given {
			ids.Int(id)
		}
		for row := 0; f.input.NoteID != nil && row < len(places); row++ {
			if index := places[row]; index >= 0 {
				f.input.NoteID(row, name, keys[index], given[index])
			}
		}
		return core.Take(ids.Finish(), places)
	}}
}
