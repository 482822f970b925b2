package core

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Builder collects one column. It appends to plain slices, which is several times as fast as
// Arrow's builders, and hands them to Arrow uncopied. Call Null or the one method that suits
// the column's [Kind], once for each row. It is not safe for concurrent use.
type Builder struct {
	dataType arrow.DataType
	nulls    []int32 // the rows that are null, in order
	ints     []int64 // also the booleans, and a placeholder for each struct
	floats   []float64
	ends     []int32 // Arrow's offsets: a zero, then where each binary value or list ends
	data     []byte
	children []*Builder

	rowsHint, bytesHint int
}

// NewBuilder returns an empty builder for values of type t.
func NewBuilder(t Type) *Builder { return newBuilder(t.Arrow()) }

func newBuilder(dataType arrow.DataType) *Builder {
	b := &Builder{dataType: dataType}
	if nested, ok := dataType.(arrow.NestedType); ok {
		for _, field := range nested.Fields() {
			b.children = append(b.children, newBuilder(field.Type))
		}
	}
	b.reserve()
	return b
}

// Grow makes room in an empty builder for so many rows and, if it holds binary values, bytes.
func (b *Builder) Grow(rows, bytes int) {
	if b.Len() == 0 {
		b.rowsHint, b.bytesHint = rows, bytes
		b.reserve()
	}
}

func (b *Builder) reserve() {
	switch b.dataType.ID() {
	case arrow.FLOAT64:
		b.floats = make([]float64, 0, b.rowsHint)
	case arrow.BINARY, arrow.LIST:
		b.ends = make([]int32, 1, b.rowsHint+1)
		b.data = make([]byte, 0, b.bytesHint)
	default:
		b.ints = make([]int64, 0, b.rowsHint)
	}
}

// Len is the number of rows so far.
func (b *Builder) Len() int { return len(b.ints) + len(b.floats) + max(len(b.ends)-1, 0) }

// Int appends an integer, a date, a time or a timestamp.
func (b *Builder) Int(v int64) { b.ints = append(b.ints, v) }

// Float appends a real or a double.
func (b *Builder) Float(v float64) { b.floats = append(b.floats, v) }

// Bool appends a boolean.
func (b *Builder) Bool(v bool) {
	if v {
		b.Int(1)
	} else {
		b.Int(0)
	}
}

// Bytes appends a copy of v, for any kind that an *array.Binary holds.
func (b *Builder) Bytes(v []byte) {
	// Numbers and times in a system's own form are so common that they are spared a call to copy them.
	switch len(v) {
	case 4:
		b.data = append(b.data, v[0], v[1], v[2], v[3])
	case 8:
		b.data = append(b.data, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7])
	default:
		b.data = append(b.data, v...)
	}
	b.ends = append(b.ends, int32(len(b.data)))
}

// Text is Bytes for a string.
func (b *Builder) Text(v string) { b.EndBytes(append(b.data, v...)) }

// BeginBytes lends the builder's buffer, so that a value can be encoded in place. Append the
// value to it and pass the result to EndBytes, or drop the result to append nothing.
func (b *Builder) BeginBytes() []byte { return b.data }

// EndBytes appends, as one value, what was added to the buffer from BeginBytes.
func (b *Builder) EndBytes(buffer []byte) {
	b.data = buffer
	b.ends = append(b.ends, int32(len(buffer)))
}

// Elem returns the builder of an array's elements.
func (b *Builder) Elem() *Builder { return b.children[0] }

// EndArray appends, as one array, the elements added since the last row.
func (b *Builder) EndArray() { b.ends = append(b.ends, int32(b.children[0].Len())) }

// Member returns the builder of a struct's member.
func (b *Builder) Member(i int) *Builder { return b.children[i] }

// EndStruct appends a struct, once each member has been given one value.
func (b *Builder) EndStruct() { b.Int(0) }

// Null appends a null. Elements or members given since the last row are dropped.
func (b *Builder) Null() {
	row := b.Len()
	b.nulls = append(b.nulls, int32(row))
	switch b.dataType.ID() {
	case arrow.FLOAT64:
		b.Float(0)
	case arrow.BINARY:
		b.EndBytes(b.data)
	case arrow.LIST:
		b.Elem().Truncate(int(b.ends[row]))
		b.EndArray()
	default:
		for _, member := range b.children {
			member.Truncate(row)
			member.Null()
		}
		b.Int(0)
	}
}

// Copy appends one row of an array of the builder's own type.
func (b *Builder) Copy(from arrow.Array, row int) {
	if from.IsNull(row) {
		b.Null()
		return
	}
	switch from := from.(type) {
	case *array.Binary:
		b.Bytes(from.Value(row))
	case *array.Int64:
		b.Int(from.Value(row))
	case *array.Float64:
		b.Float(from.Value(row))
	case *array.Boolean:
		b.Bool(from.Value(row))
	case *array.List:
		start, end := from.ValueOffsets(row)
		for i := start; i < end; i++ {
			b.Elem().Copy(from.ListValues(), int(i))
		}
		b.EndArray()
	case *array.Struct:
		for i, member := range b.children {
			member.Copy(from.Field(i), row)
		}
		b.EndStruct()
	}
}

// Truncate drops all but the first rows, and any unfinished array or struct.
func (b *Builder) Truncate(rows int) {
	for len(b.nulls) > 0 && int(b.nulls[len(b.nulls)-1]) >= rows {
		b.nulls = b.nulls[:len(b.nulls)-1]
	}
	switch b.dataType.ID() {
	case arrow.FLOAT64:
		b.floats = b.floats[:rows]
	case arrow.BINARY:
		b.ends, b.data = b.ends[:rows+1], b.data[:b.ends[rows]]
	case arrow.LIST:
		b.ends = b.ends[:rows+1]
		b.Elem().Truncate(int(b.ends[rows]))
	default:
		b.ints = b.ints[:rows]
		for _, member := range b.children {
			member.Truncate(rows)
		}
	}
}

// room is the buffers of a column, and of the columns nested in it.
type room struct {
	ints     []int64
	floats   []float64
	ends     []int32
	data     []byte
	children []room
}

func (b *Builder) room() room {
	r := room{ints: b.ints, floats: b.floats, ends: b.ends, data: b.data}
	for _, child := range b.children {
		r.children = append(r.children, child.room())
	}
	return r
}

// reuse gives an empty builder the buffers of one of its earlier columns.
func (b *Builder) reuse(r room) {
	b.ints, b.floats, b.ends, b.data = r.ints[:0], r.floats[:0], r.ends[:min(len(r.ends), 1)], r.data[:0]
	for i, child := range b.children {
		child.reuse(r.children[i])
	}
}

// regrow gives an empty builder new buffers, as large as its last column needed.
func (b *Builder) regrow() {
	b.reserve()
	for _, child := range b.children {
		child.regrow()
	}
}

// Finish returns the column and leaves the builder empty.
func (b *Builder) Finish() arrow.Array {
	rows := b.Len()
	buffers := []*memory.Buffer{b.validity(rows)}
	switch b.dataType.ID() {
	case arrow.BOOL:
		bits := make([]byte, bitutil.BytesForBits(int64(rows)))
		for row, v := range b.ints {
			bitutil.SetBitTo(bits, row, v != 0)
		}
		buffers = append(buffers, memory.NewBufferBytes(bits))
	case arrow.INT64:
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(b.ints)))
	case arrow.FLOAT64:
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(b.floats)))
	case arrow.BINARY:
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(b.ends)), memory.NewBufferBytes(b.data))
	case arrow.LIST:
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(b.ends)))
	default:
	}
	children := make([]arrow.ArrayData, len(b.children))
	for i, child := range b.children {
		children[i] = child.Finish().Data()
	}
	column := array.MakeFromData(array.NewData(b.dataType, rows, buffers, children, len(b.nulls), 0))

	lastBytes := len(b.data)
	*b = Builder{dataType: b.dataType, children: b.children, nulls: b.nulls[:0]}
	b.reserve()
	b.rowsHint, b.bytesHint = rows+rows/16, lastBytes+lastBytes/16
	return column
}

func (b *Builder) validity(rows int) *memory.Buffer {
	if len(b.nulls) == 0 {
		return nil
	}
	bits := make([]byte, bitutil.BytesForBits(int64(rows)))
	bitutil.SetBitsTo(bits, 0, int64(rows), true)
	for _, row := range b.nulls {
		bitutil.ClearBit(bits, int(row))
	}
	return memory.NewBufferBytes(bits)
}
