package convert

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

var (
	errNotArray    = errors.New("it is not an array")
	errArraySyntax = errors.New(`it is not an array of one dimension in the form {a,"b c",NULL}`)
)

// planArray converts element by element. Text and JSON are first split into arrays of themselves.
func planArray(from, to core.Type, mode Mode) ([]stage, bool) {
	var stages []stage
	elem := core.Type{Kind: from.Kind, Extended: from.Extended, Verbatim: from.Verbatim}
	switch from.Kind {
	case core.KindArray:
		elem = *from.Elem
	case core.KindText:
		stages = append(stages, explained(from, to, split(elem, splitLiteral)))
	case core.KindJSON:
		stages = append(stages, explained(from, to, split(elem, splitJSON)))
		if mode == Cast {
			mode = CastMixed
		}
	default:
		return nil, false
	}
	inner, ok := plan(elem, *to.Elem, mode)
	if len(inner) > 0 {
		stages = append(stages, EachElement(to, (&Conversion{inner}).Apply))
	}
	return stages, ok
}

// EachElement returns a function that maps the elements of a column of arrays, to give arrays of
// type to. An element that fails makes its array fail.
func EachElement(to core.Type, apply func(arrow.Array) (arrow.Array, []value.Failure)) func(arrow.Array) (arrow.Array, []value.Failure) {
	return func(column arrow.Array) (arrow.Array, []value.Failure) {
		list, out := column.(*array.List), core.NewBuilder(to)
		if list.Len() == 0 {
			return out.Finish(), nil
		}
		first, _ := list.ValueOffsets(0)
		_, last := list.ValueOffsets(list.Len() - 1)
		elements, pending := apply(array.NewSlice(list.ListValues(), first, last))
		var failures []value.Failure
		for row := range list.Len() {
			start, end := list.ValueOffsets(row)
			for len(pending) > 0 && pending[0].Row < int(start-first) {
				pending = pending[1:]
			}
			switch {
			case list.IsNull(row):
				out.Null()
			case len(pending) > 0 && pending[0].Row < int(end-first):
				cause := fmt.Errorf("in element %d, %w", pending[0].Row-int(start-first), pending[0].Err)
				failures = append(failures, value.Failure{Row: row, Err: cause})
				out.Null()
			default:
				for i := start; i < end; i++ {
					out.Elem().Copy(elements, int(i-first))
				}
				out.EndArray()
			}
		}
		return out.Finish(), failures
	}
}

func split(elem core.Type, splitOne func(elements *core.Builder, text []byte) error) stage {
	return func(column arrow.Array) (arrow.Array, []value.Failure) {
		in, out := value.Read(column), core.NewBuilder(core.ArrayOf(elem))
		var failures []value.Failure
		for row := range column.Len() {
			err := value.ErrNull
			if !in.IsNull(row) {
				err = splitOne(out.Elem(), in.Value(row).Bytes)
			}
			if err == nil {
				out.EndArray()
			} else if out.Null(); !errors.Is(err, value.ErrNull) {
				failures = append(failures, value.Failure{Row: row, Err: err})
			}
		}
		return out.Finish(), failures
	}
}

func splitJSON(elements *core.Builder, text []byte) error {
	switch core.JSON(text).Kind() {
	case core.JSONNull:
		return value.ErrNull
	case core.JSONArray:
		for element := range core.JSON(text).Elements() {
			elements.Bytes(element)
		}
		return nil
	default:
		return errNotArray
	}
}

func splitLiteral(elements *core.Builder, text []byte) error {
	rest, opened := bytes.CutPrefix(bytes.Trim(text, spaces), []byte("{"))
	if opened && string(bytes.TrimLeft(rest, spaces)) == "}" {
		return nil
	}
	for more := opened; more; rest, more = bytes.CutPrefix(rest, []byte(",")) {
		if rest = bytes.TrimLeft(literalElement(elements, bytes.TrimLeft(rest, spaces)), spaces); string(rest) == "}" {
			return nil
		}
	}
	return errArraySyntax
}

// literalElement appends the element that text starts with, and returns what follows; or nil if it is bad.
func literalElement(elements *core.Builder, text []byte) []byte {
	if len(text) > 0 && text[0] == '"' {
		buffer := elements.BeginBytes()
		for i := 1; i < len(text)-1; i++ {
			if text[i] == '"' {
				elements.EndBytes(buffer)
				return text[i+1:]
			}
			if text[i] == '\\' {
				i++
			}
			buffer = append(buffer, text[i])
		}
		return nil
	}
	end := bytes.IndexAny(text, `,{}"\`)
	if end <= 0 {
		return nil
	}
	if word := bytes.TrimRight(text[:end], spaces); bytes.EqualFold(word, []byte("null")) {
		elements.Null()
	} else {
		elements.Bytes(word)
	}
	return text[end:]
}

// planStruct converts member by member, between structs with the same names.
func planStruct(from, to core.Type, mode Mode) ([]stage, bool) {
	if from.Kind != core.KindStruct || !slices.EqualFunc(from.Members, to.Members, func(a, b core.Member) bool { return a.Name == b.Name }) {
		return nil, false
	}
	members, changes := make([]Conversion, len(to.Members)), false
	for i := range members {
		stages, ok := plan(from.Members[i].Type, to.Members[i].Type, mode)
		if !ok {
			return nil, false
		}
		members[i], changes = Conversion{stages}, changes || len(stages) > 0
	}
	if !changes {
		return nil, true
	}
	return []stage{func(column arrow.Array) (arrow.Array, []value.Failure) {
		return convertMembers(column.(*array.Struct), to, members)
	}}, true
}

func convertMembers(in *array.Struct, to core.Type, members []Conversion) (arrow.Array, []value.Failure) {
	columns := make([]arrow.Array, len(members))
	var failures []value.Failure
	for i, member := range members {
		var failed []value.Failure
		columns[i], failed = member.Apply(in.Field(i))
		for _, f := range failed {
			if in.IsValid(f.Row) {
				failures = append(failures, value.Failure{Row: f.Row, Err: fmt.Errorf("in `%s`, %w", to.Members[i].Name, f.Err)})
			}
		}
	}
	out := core.NewBuilder(to)
	for row := range in.Len() {
		for i, column := range columns {
			out.Member(i).Copy(column, row)
		}
		if in.IsNull(row) {
			out.Null()
		} else {
			out.EndStruct()
		}
	}
	return value.Nullify(out.Finish(), failures), firstOfEachRow(failures)
}
