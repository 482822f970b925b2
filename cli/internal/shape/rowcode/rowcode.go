// Package rowcode encodes single values of Arrow columns as bytes, for sorting and storing them on disk.
//
// [Append] and [Decode] keep a value exactly. [AppendOrdered] gives bytes that sort as the values do, and [AppendKey] bytes
// that are equal when the values are. Those two can't be decoded.
package rowcode

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/core"
)

const (
	tagNull = iota
	tagFalse
	tagTrue
	tagInt
	tagFloat
	tagBytes
	tagArray
	tagStruct
)

// Append appends one value, exactly, for [Decode].
func Append(dst []byte, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, tagNull)
	}
	switch column := column.(type) {
	case *array.Binary:
		return AppendBytes(append(dst, tagBytes), column.Value(row))
	case *array.Int64:
		return binary.AppendVarint(append(dst, tagInt), column.Value(row))
	case *array.Float64:
		return binary.BigEndian.AppendUint64(append(dst, tagFloat), math.Float64bits(column.Value(row)))
	case *array.Boolean:
		if column.Value(row) {
			return append(dst, tagTrue)
		}
		return append(dst, tagFalse)
	case *array.List:
		start, end := column.ValueOffsets(row)
		dst = binary.AppendUvarint(append(dst, tagArray), uint64(end-start))
		for i := start; i < end; i++ {
			dst = Append(dst, column.ListValues(), int(i))
		}
	case *array.Struct:
		dst = binary.AppendUvarint(append(dst, tagStruct), uint64(column.NumField()))
		for i := range column.NumField() {
			dst = Append(dst, column.Field(i), row)
		}
	}
	return dst
}

// Decode adds the value at the start of data to a builder of its type, and returns what follows it.
func Decode(into *core.Builder, data []byte) []byte {
	tag, data := data[0], data[1:]
	switch tag {
	case tagNull:
		into.Null()
	case tagFalse, tagTrue:
		into.Bool(tag == tagTrue)
	case tagInt:
		v, size := binary.Varint(data)
		into.Int(v)
		return data[size:]
	case tagFloat:
		into.Float(math.Float64frombits(binary.BigEndian.Uint64(data)))
		return data[8:]
	case tagBytes:
		v, rest := CutBytes(data)
		into.Bytes(v)
		return rest
	case tagArray:
		var count int
		for count, data = CutCount(data); count > 0; count-- {
			data = Decode(into.Elem(), data)
		}
		into.EndArray()
	case tagStruct:
		var count int
		count, data = CutCount(data)
		for i := range count {
			data = Decode(into.Member(i), data)
		}
		into.EndStruct()
	}
	return data
}

// AppendBytes appends v with its length, for [CutBytes].
func AppendBytes(dst, v []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}

// CutBytes splits off what [AppendBytes] wrote.
func CutBytes(data []byte) (v, rest []byte) {
	length, data := CutCount(data)
	return data[:length], data[length:]
}

// CutCount splits off an unsigned varint.
func CutCount(data []byte) (count int, rest []byte) {
	v, size := binary.Uvarint(data)
	return int(v), data[size:]
}
