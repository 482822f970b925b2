package record

import (
	"bytes"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/core"
)

// Columns is some of a target's columns, such as its key.
type Columns struct {
	all      []core.Column
	picked   []int
	renderer core.NativeRenderer
}

// Pick finds columns of a target by name. It reports false if the target's batches lack one.
func Pick(sink core.Sink, target *core.TargetPlan, names []string) (Columns, bool) {
	c := Columns{all: target.Columns}
	c.renderer, _ = sink.(core.NativeRenderer)
	for _, name := range names {
		i := slices.IndexFunc(target.Columns, func(column core.Column) bool { return column.Name == name })
		if i < 0 {
			return Columns{}, false
		}
		c.picked = append(c.picked, i)
	}
	return c, true
}

// KeyOf picks a target's key or, if it has none, all its columns.
func KeyOf(sink core.Sink, target *core.TargetPlan) (key Columns, keyed bool) {
	if key, keyed = Pick(sink, target, target.Key); keyed && len(target.Key) > 0 {
		return key, true
	}
	key, _ = Pick(sink, target, nil)
	for i := range target.Columns {
		key.picked = append(key.picked, i)
	}
	return key, false
}

// HasNull reports whether a row has a null in any of the columns.
func (c Columns) HasNull(batch core.Batch, row int) bool {
	return slices.ContainsFunc(c.picked, func(i int) bool { return batch.Columns[i].IsNull(row) })
}

// AppendCanonical appends bytes that are equal for two rows of the target when their values are.
func (c Columns) AppendCanonical(dst []byte, batch core.Batch, row int) []byte {
	for _, i := range c.picked {
		dst = digest.AppendCanonical(dst, c.all[i].Type, batch.Columns[i], row)
	}
	return dst
}

// Text spells a row's values as JSON: a single value as it is, and several as an array. This text is also used to match keys
// whose types may differ, so 1.50 is spelled as 1.5.
func (c Columns) Text(batch core.Batch, row int) string {
	return string(c.TextIn(make([]byte, 0, 64), batch, row))
}

// TextIn is like Text, but overwrites buffer and returns it.
func (c Columns) TextIn(buffer []byte, batch core.Batch, row int) []byte {
	text := buffer[:0]
	for _, i := range c.picked {
		if len(text) > 0 {
			text = append(text, ',')
		}
		start := len(text)
		text = c.appendJSON(text, c.all[i].Type, c.all[i].Native, batch.Columns[i], row)
		text = text[:start+len(withoutScale(text[start:]))]
	}
	if len(text) > longestKey {
		text = append(text[:0], clip(text, longestKey)...)
	}
	if len(c.picked) != 1 {
		text = append(slices.Insert(text, 0, '['), ']')
	}
	return text
}

// appendJSON is [core.AppendJSON] for a value that may be native, or have native parts.
func (c Columns) appendJSON(dst []byte, t core.Type, native *core.Native, values arrow.Array, row int) []byte {
	if values.IsNull(row) || t.Kind != core.KindOpaque && !convert.Holds(t, func(part core.Type) bool { return part.Kind == core.KindOpaque }) {
		return core.AppendJSON(dst, t, values, row)
	}
	separator := ""
	switch values := values.(type) {
	case *array.List:
		dst = append(dst, '[')
		for i, end := values.ValueOffsets(row); i < end; i, separator = i+1, ", " {
			dst = c.appendJSON(append(dst, separator...), *t.Elem, native, values.ListValues(), int(i))
		}
		return append(dst, ']')
	case *array.Struct:
		dst = append(dst, '{')
		for i, member := range t.Members {
			dst = append(core.AppendJSONString(append(dst, separator...), []byte(member.Name)), ": "...)
			dst, separator = c.appendJSON(dst, member.Type, native, values.Field(i), row), ", "
		}
		return append(dst, '}')
	case *array.Binary:
		if c.renderer != nil {
			return c.renderer.AppendNativeJSON(dst, native, values.Value(row))
		}
	}
	return core.AppendJSON(dst, core.Type{Kind: core.KindBytes}, values, row)
}

// withoutScale drops the zeros that end a JSON number's fraction.
func withoutScale(value core.JSON) core.JSON {
	if value.Kind() != core.JSONNumber || !bytes.ContainsRune(value, '.') || bytes.ContainsAny(value, "eE") {
		return value
	}
	return bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte("."))
}

// Of returns just these columns of a batch of the target's.
func (c Columns) Of(batch core.Batch) core.Batch {
	picked := core.Batch{Rows: batch.Rows}
	for _, i := range c.picked {
		picked.Columns = append(picked.Columns, batch.Columns[i])
	}
	return picked
}

// Alone returns the Columns that read a batch which [Columns.Of] has given.
func (c Columns) Alone() Columns {
	alone := Columns{renderer: c.renderer}
	for at, i := range c.picked {
		alone.all, alone.picked = append(alone.all, c.all[i]), append(alone.picked, at)
	}
	return alone
}

// Planned describes the columns.
func (c Columns) Planned() []core.Column { return c.Alone().all }

// Part returns the Columns that has only the ith of these.
func (c Columns) Part(i int) Columns {
	c.picked = c.picked[i : i+1]
	return c
}
