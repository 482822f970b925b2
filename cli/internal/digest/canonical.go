package digest

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/core"
)

// AppendCanonical appends bytes that are equal exactly when two values of one type are equal as keys, so 1.50 is 1.5 and -0 is
// 0. No encoding is a prefix of another, so those of several columns can be joined. Null has an encoding of its own, and JSON
// is represented by a 128-bit hash. The bytes do not sort as the values do.
func AppendCanonical(dst []byte, t core.Type, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, 0)
	}
	dst = append(dst, 1)
	switch column := column.(type) {
	case *array.Int64:
		return binary.BigEndian.AppendUint64(dst, uint64(column.Value(row)))
	case *array.Float64:
		if column.Value(row) == 0 {
			return binary.BigEndian.AppendUint64(dst, 0)
		}
		return binary.BigEndian.AppendUint64(dst, floatBits(column.Value(row)))
	case *array.Boolean:
		if column.Value(row) {
			return append(dst, 1)
		}
		return append(dst, 0)
	case *array.Binary:
		return appendCanonicalBytes(dst, t, column.Value(row))
	case *array.List:
		start, end := column.ValueOffsets(row)
		dst = binary.AppendUvarint(dst, uint64(end-start))
		for i := start; i < end; i++ {
			dst = AppendCanonical(dst, *t.Elem, column.ListValues(), int(i))
		}
	case *array.Struct:
		for i, member := range t.Members {
			dst = AppendCanonical(dst, member.Type, column.Field(i), row)
		}
	}
	return dst
}

func appendCanonicalBytes(dst []byte, t core.Type, value []byte) []byte {
	if t.Kind == core.KindJSON {
		var hasher jsonHasher
		dst = binary.BigEndian.AppendUint64(dst, hasher.hash(value))
		hasher.seed = 1
		return binary.BigEndian.AppendUint64(dst, hasher.hash(value))
	}
	value = withoutPadding(t, value)
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}
