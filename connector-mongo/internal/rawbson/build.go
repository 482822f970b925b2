package rawbson

import (
	"encoding/binary"
	"math"
	"strconv"
)

// Begin starts a document or an array. Append its elements, then pass start to [End].
func Begin(dst []byte) (_ []byte, start int) { return append(dst, 0, 0, 0, 0), len(dst) }

// End closes the document or array that began at start.
func End(dst []byte, start int) []byte {
	dst = append(dst, 0)
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// AppendName starts an element. The name must hold no NUL.
func AppendName[S string | []byte](dst []byte, t Type, name S) []byte {
	return append(append(append(dst, byte(t)), name...), 0)
}

// AppendIndex starts an element of an array.
func AppendIndex(dst []byte, t Type, index int) []byte {
	return append(strconv.AppendInt(append(dst, byte(t)), int64(index), 10), 0)
}

// AppendField appends a whole element.
func AppendField[S string | []byte](dst []byte, name S, v Value) []byte {
	return append(AppendName(dst, v.Type, name), v.Data...)
}

// AppendArray appends an array of values.
func AppendArray(dst []byte, values []Value) []byte {
	dst, start := Begin(dst)
	for i, v := range values {
		dst = append(AppendIndex(dst, v.Type, i), v.Data...)
	}
	return End(dst, start)
}

// Without returns a copy of a document that lacks the fields of one name.
func Without(document []byte, name string) []byte {
	rest, start := Begin(make([]byte, 0, len(document)))
	for it := Walk(document); it.Next(); {
		if string(it.Name()) != name {
			rest = AppendField(rest, it.Name(), it.Value())
		}
	}
	return End(rest, start)
}

// Wrap returns a document with one field.
func Wrap(name string, v Value) Value { return Doc(End(AppendField(make([]byte, 4), name, v), 0)) }

// ArrayOf returns an array of values.
func ArrayOf(values ...Value) Value { return Value{Array, AppendArray(nil, values)} }

// StringOf returns a string as a value.
func StringOf(text string) Value { return Value{String, AppendString(nil, []byte(text))} }

// AppendInt32 appends an int.
func AppendInt32(dst []byte, n int64) []byte { return binary.LittleEndian.AppendUint32(dst, uint32(n)) }

// AppendInt64 appends a long or a date.
func AppendInt64(dst []byte, n int64) []byte { return binary.LittleEndian.AppendUint64(dst, uint64(n)) }

// AppendDouble appends a double.
func AppendDouble(dst []byte, f float64) []byte {
	return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f))
}

// AppendString appends a string, a symbol or code.
func AppendString(dst, text []byte) []byte {
	return append(append(AppendInt32(dst, int64(len(text)+1)), text...), 0)
}

// AppendBinary appends binary data.
func AppendBinary(dst []byte, subtype byte, data []byte) []byte {
	return append(append(AppendInt32(dst, int64(len(data))), subtype), data...)
}
