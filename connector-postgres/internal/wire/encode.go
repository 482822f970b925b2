package wire

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/ferry-migrate/ferry/registry"
)

// The data of a COPY ... BINARY is CopyHeader, any number of rows, and CopyTrailer.
const (
	CopyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	CopyTrailer = "\xff\xff"
)

const (
	nullLength = math.MaxUint32
	shortValue = 16
)

// AppendRows appends a batch, which [Check] has passed, as rows for COPY ... BINARY.
func AppendRows(dst []byte, codecs []Codec, batch registry.Batch) []byte {
	columns := make([]column, len(codecs))
	for i, codec := range codecs {
		columns[i] = newColumn(codec, batch.Columns[i])
	}
	for row := range batch.Rows {
		dst = binary.BigEndian.AppendUint16(dst, uint16(len(columns)))
		for i := range columns {
			c, at := &columns[i], len(dst)
			if c.plain && !c.isNull(row) {
				// Most values are short. Copying a fixed 16 bytes avoids two function calls, and the bytes past the
				// value's end are then cut off.
				start, size := int(c.offsets[row]), int(c.offsets[row+1]-c.offsets[row])
				if size <= shortValue && start+shortValue <= len(c.data) && at+4+shortValue <= cap(dst) {
					field, value := dst[at:at+4+shortValue], [shortValue]byte(c.data[start:start+shortValue])
					binary.BigEndian.PutUint32(field, uint32(size))
					*(*[shortValue]byte)(field[4:]) = value
					dst = dst[:at+4+size]
					continue
				}
			}
			dst = c.appendField(dst, row)
		}
	}
	return dst
}

// AppendArray appends a whole typed column, which [Check] has passed, as one binary array, and
// returns the array's type.
func AppendArray(dst []byte, t registry.Type, values arrow.Array) ([]byte, uint32) {
	codec := For(registry.ArrayOf(t))
	elems := newColumn(Codec{Type: t}, values)
	return elems.appendArray(dst, codec.ElemOID, 0, values.Len()), codec.OID
}

// column gives the loops direct access to an Arrow array's buffers. All are indexed by row.
type column struct {
	layout layout
	plain  bool   // its bytes need no encoding
	valid  []byte // nil if no row is null
	first  int    // the bit of valid that is the first row's

	bools   *array.Boolean
	ints    []int64
	floats  []float64
	offsets []int32
	data    []byte
	elem    *column
	elemOID uint32
}

func newColumn(codec Codec, values arrow.Array) column {
	c := column{layout: layoutOf(codec.Type), first: values.Data().Offset()}
	if values.Len() == 0 {
		return c
	}
	if values.NullN() > 0 {
		c.valid = values.NullBitmapBytes()
	}
	switch values := values.(type) {
	case *array.Boolean:
		c.bools = values
	case *array.Int64:
		c.ints = values.Int64Values()
	case *array.Float64:
		c.floats = values.Float64Values()
	case *array.Binary:
		c.offsets, c.plain = values.ValueOffsets(), c.layout != layoutJSONB && c.layout != layoutNumeric
		if data := values.Data().Buffers()[2]; data != nil {
			c.data = data.Bytes()
		}
		if codec.Raw == RawApart || codec.Raw == RawOnly {
			c.keepRaw(values.Len(), codec.Raw == RawOnly)
		}
	case *array.List:
		c.offsets, c.elemOID = values.Offsets()[c.first:], codec.ElemOID
		c.elem = new(newColumn(Codec{Type: *codec.Type.Elem}, values.ListValues()))
	}
	return c
}

func (c *column) isNull(row int) bool {
	return c.valid != nil && bitutil.BitIsNotSet(c.valid, c.first+row)
}

func (c *column) bytes(row int) []byte { return c.data[c.offsets[row]:c.offsets[row+1]] }

// appendField appends a value after its length.
func (c *column) appendField(dst []byte, row int) []byte {
	be := binary.BigEndian
	if c.isNull(row) {
		return be.AppendUint32(dst, nullLength)
	}
	switch c.layout {
	case layoutBool:
		if c.bools.Value(row) {
			return append(dst, 0, 0, 0, 1, 1)
		}
		return append(dst, 0, 0, 0, 1, 0)
	case layoutInt16:
		return be.AppendUint16(be.AppendUint32(dst, 2), uint16(c.ints[row]))
	case layoutInt32, layoutDate: // clamping turns the infinite dates into the server's
		return be.AppendUint64(dst, 4<<32|uint64(uint32(max(math.MinInt32, min(c.ints[row], math.MaxInt32)))))
	case layoutInt64:
		return be.AppendUint64(be.AppendUint32(dst, 8), uint64(c.ints[row]))
	case layoutFloat32:
		return be.AppendUint64(dst, 4<<32|uint64(math.Float32bits(float32(c.floats[row]))))
	case layoutFloat64:
		return be.AppendUint64(be.AppendUint32(dst, 8), math.Float64bits(c.floats[row]))
	case layoutJSONB:
		value := c.bytes(row)
		return append(append(be.AppendUint32(dst, uint32(len(value)+1)), jsonbVersion), value...)
	case layoutNumeric:
		return setLength(appendNumeric(be.AppendUint32(dst, 0), c.bytes(row)), len(dst))
	case layoutArray:
		return setLength(c.elem.appendArray(be.AppendUint32(dst, 0), c.elemOID, int(c.offsets[row]), int(c.offsets[row+1])), len(dst))
	default:
		value := c.bytes(row)
		return append(be.AppendUint32(dst, uint32(len(value))), value...)
	}
}

// setLength fills in the length of the field that begins at start and ends with dst.
func setLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

// appendArray appends some rows as the elements of an array. The server finds the nulls itself,
// and makes an empty array of one with no elements.
func (c *column) appendArray(dst []byte, oid uint32, from, to int) []byte {
	const dimensions, hasNulls, firstIndex = 1, 0, 1
	for _, word := range [...]uint32{dimensions, hasNulls, oid, uint32(to - from), firstIndex} {
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
	for row := from; row < to; row++ {
		dst = c.appendField(dst, row)
	}
	return dst
}
