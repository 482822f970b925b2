package rowcode

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/core"
)

// Order is a direction in which to sort.
type Order struct{ Descending, NullsFirst bool }

// Sortable reports whether [AppendOrdered] gives a type the order that PostgreSQL does.
// The others get an order that is fixed, but means nothing.
func Sortable(t core.Type) bool {
	if t.Kind == core.KindArray {
		return Sortable(*t.Elem)
	}
	return t.Kind != core.KindJSON && t.Kind != core.KindOpaque && t.Kind != core.KindStruct
}

// AppendKey appends bytes that are equal exactly when the values are equal in SQL. For example, the intervals '1 day' and '24
// hours' are.
func AppendKey(dst []byte, t core.Type, column arrow.Array, row int) []byte {
	if t.Kind == core.KindInterval || t.Kind == core.KindArray && t.Elem.Kind == core.KindInterval {
		return AppendOrdered(dst, t, column, row, Order{})
	}
	return digest.AppendCanonical(dst, t, column, row)
}

// AppendOrdered appends bytes that sort as the values do, with text sorted bytewise. No encoding is a prefix of another, so
// several can be joined to sort by several columns.
func AppendOrdered(dst []byte, t core.Type, column arrow.Array, row int, order Order) []byte {
	switch {
	case !column.IsNull(row):
	case order.NullsFirst:
		return append(dst, 1)
	default:
		return append(dst, 3)
	}
	dst = append(dst, 2)
	start := len(dst)
	switch column := column.(type) {
	case *array.Int64:
		dst = appendInt(dst, column.Value(row))
	case *array.Float64:
		dst = appendFloat(dst, column.Value(row))
	case *array.Binary:
		dst = appendBinary(dst, t.Kind, column.Value(row))
	case *array.List:
		first, end := column.ValueOffsets(row)
		for i := first; i < end; i++ {
			dst = AppendOrdered(dst, *t.Elem, column.ListValues(), int(i), Order{})
		}
		dst = append(dst, 0)
	default:
		dst = Append(dst, column, row)
	}
	if order.Descending {
		invert(dst[start:])
	}
	return dst
}

func invert(b []byte) {
	for i := range b {
		b[i] = ^b[i]
	}
}

func appendInt(dst []byte, v int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(v)^1<<63)
}

func appendFloat(dst []byte, v float64) []byte {
	switch {
	case math.IsNaN(v):
		return appendInt(dst, math.MaxInt64)
	case v < 0:
		return appendInt(dst, -int64(math.Float64bits(-v)))
	default:
		return appendInt(dst, int64(math.Float64bits(math.Abs(v))))
	}
}

func appendBinary(dst []byte, kind core.Kind, v []byte) []byte {
	switch kind {
	case core.KindNumeric:
		return appendNumeric(dst, v)
	case core.KindInterval:
		return appendInterval(dst, v)
	case core.KindJSON:
		// A key of numbers or strings keeps its order when it is read as mixed.
		json := core.JSON(v).Trim()
		if dst = append(dst, byte(json.Kind())); json.Kind() == core.JSONNumber {
			return appendNumeric(dst, json)
		}
		v = bytes.TrimSuffix(json, []byte(`"`))
	default:
	}
	for {
		before, after, found := bytes.Cut(v, []byte{0})
		if dst = append(dst, before...); !found {
			return append(dst, 0, 0)
		}
		dst, v = append(dst, 0, 1), after
	}
}

// appendInterval counts a month as 30 days and a day as 24 hours, as PostgreSQL's comparisons do.
func appendInterval(dst, v []byte) []byte {
	const day = 86_400_000_000
	micros := int64(binary.BigEndian.Uint64(v))
	days := int64(int32(binary.BigEndian.Uint32(v[8:]))) + 30*int64(int32(binary.BigEndian.Uint32(v[12:]))) + micros/day
	if micros %= day; micros < 0 {
		days, micros = days-1, micros+day
	}
	return appendInt(appendInt(dst, days), micros)
}

// appendNumeric writes a byte for the number's class, such as negative or NaN. For a finite number, the count of its digits
// before the point follows, and then its digits without leading and trailing zeros.
func appendNumeric(dst, v []byte) []byte {
	const minusInfinity, negative, positive, infinity, nan = 0, 1, 2, 3, 4
	switch string(v) {
	case "-Infinity":
		return append(dst, minusInfinity)
	case "Infinity":
		return append(dst, infinity)
	case "NaN":
		return append(dst, nan)
	}
	v, minus := bytes.CutPrefix(v, []byte("-"))
	whole, fraction, _ := bytes.Cut(v, []byte("."))
	whole, fraction = bytes.TrimLeft(whole, "0"), bytes.TrimRight(fraction, "0")
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(append(dst, positive), uint32(len(whole)))
	dst = append(append(append(dst, whole...), fraction...), 0)
	if minus && len(whole)+len(fraction) > 0 {
		dst[start] = negative
		invert(dst[start+1:])
	}
	return dst
}
