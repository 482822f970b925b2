package core

import (
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// AppendJSON appends one value, which must not be opaque, as PostgreSQL's to_jsonb gives it.
// A null is null, a struct is an object, and JSON keeps the spelling that it has.
func AppendJSON(dst []byte, t Type, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "null"...)
	}
	switch column := column.(type) {
	case *array.Boolean:
		return strconv.AppendBool(dst, column.Value(row))
	case *array.Int64:
		switch t.Kind {
		case KindInt16, KindInt32, KindInt64:
			return strconv.AppendInt(dst, column.Value(row), 10)
		case KindTimestamp, KindTimestampTZ:
			return append(appendMoment(append(dst, '"'), t.Kind, column.Value(row), 'T', "+00:00"), '"')
		default:
		}
	case *array.Float64:
		if v := column.Value(row); !math.IsNaN(v) && !math.IsInf(v, 0) {
			return appendPlainFloat(dst, t.Kind, v)
		}
	case *array.Binary:
		switch v := column.Value(row); {
		case t.Kind == KindJSON, t.Kind == KindNumeric && v[len(v)-1] <= '9':
			return append(dst, v...)
		case t.Kind == KindText:
			return append(appendPadding(appendEscaped(append(dst, '"'), v), t, v), '"')
		case t.Kind == KindBytes:
			dst = append(dst, `"\`...)
			return append(AppendBinaryText(dst, t, v), '"')
		}
	case *array.List:
		return appendArrayJSON(dst, *t.Elem, column, row)
	case *array.Struct:
		return appendStructJSON(dst, t, column, row)
	}
	return append(AppendText(append(dst, '"'), t, column, row), '"')
}

func appendArrayJSON(dst []byte, elem Type, column *array.List, row int) []byte {
	dst = append(dst, '[')
	first, end := column.ValueOffsets(row)
	for i := first; i < end; i++ {
		if i > first {
			dst = append(dst, ", "...)
		}
		dst = AppendJSON(dst, elem, column.ListValues(), int(i))
	}
	return append(dst, ']')
}

func appendStructJSON(dst []byte, t Type, column *array.Struct, row int) []byte {
	dst = append(dst, '{')
	for i, member := range t.Members {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst = append(appendEscaped(append(dst, '"'), member.Name), `": `...)
		dst = AppendJSON(dst, member.Type, column.Field(i), row)
	}
	return append(dst, '}')
}

// AppendJSONString appends valid UTF-8 as a JSON string, escaping only what JSON demands.
func AppendJSONString(dst, s []byte) []byte {
	return append(appendEscaped(append(dst, '"'), s), '"')
}

func appendEscaped[S string | []byte](dst []byte, s S) []byte {
	const hexDigits = "0123456789abcdef"
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, start = append(dst, s[start:i]...), i+1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\b', '\t', '\n', '\f', '\r':
			dst = append(dst, '\\', "btn fr"[c-'\b'])
		default:
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return append(dst, s[start:]...)
}
