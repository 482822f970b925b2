package core

import (
	"bytes"
	"encoding/hex"
	"strconv"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// AppendText appends one value as PostgreSQL prints it, in UTC and the ISO date style. The value
// must not be null or opaque. JSON keeps the spelling that it has, and char(n) gets its padding back.
func AppendText(dst []byte, t Type, column arrow.Array, row int) []byte {
	switch column := column.(type) {
	case *array.Boolean:
		if column.Value(row) {
			return append(dst, 't')
		}
		return append(dst, 'f')
	case *array.Int64:
		return AppendIntText(dst, t.Kind, column.Value(row))
	case *array.Float64:
		return AppendFloatText(dst, t.Kind, column.Value(row))
	case *array.Binary:
		return AppendBinaryText(dst, t, column.Value(row))
	case *array.List:
		return appendArrayText(dst, *t.Elem, column, row)
	case *array.Struct:
		return appendStructText(dst, t, column, row)
	}
	panic("core: no column is held in an array of " + column.DataType().String())
}

// AppendIntText is [AppendText] for a value of a kind that an *array.Int64 holds.
func AppendIntText(dst []byte, kind Kind, v int64) []byte {
	switch kind {
	case KindDate, KindTimestamp, KindTimestampTZ:
		return appendMoment(dst, kind, v, ' ', "+00")
	case KindTime:
		return appendClock(dst, uint64(v))
	default:
		return strconv.AppendInt(dst, v, 10)
	}
}

// AppendBinaryText is [AppendText] for a value of a kind that an *array.Binary holds.
func AppendBinaryText(dst []byte, t Type, v []byte) []byte {
	switch t.Kind {
	case KindBytes:
		return hex.AppendEncode(append(dst, `\x`...), v)
	case KindUUID:
		dst = hex.AppendEncode(dst, v[:4])
		for i := 4; i < 10; i += 2 {
			dst = hex.AppendEncode(append(dst, '-'), v[i:i+2])
		}
		return hex.AppendEncode(append(dst, '-'), v[10:])
	case KindInterval:
		return appendInterval(dst, v)
	default:
		return appendPadding(append(dst, v...), t, v)
	}
}

func appendPadding(dst []byte, t Type, text []byte) []byte {
	if t.Padded {
		for range t.Length - utf8.RuneCount(text) {
			dst = append(dst, ' ')
		}
	}
	return dst
}

func appendArrayText(dst []byte, elem Type, column *array.List, row int) []byte {
	dst = append(dst, '{')
	elements := column.ListValues()
	first, end := column.ValueOffsets(row)
	for i := int(first); i < int(end); i++ {
		if i > int(first) {
			dst = append(dst, ',')
		}
		if elements.IsNull(i) {
			dst = append(dst, "NULL"...)
			continue
		}
		start := len(dst)
		dst = AppendText(dst, elem, elements, i)
		if text := dst[start:]; elem.Kind != KindArray && (needsQuotes(text, "{}") || bytes.EqualFold(text, []byte("null"))) {
			dst = quoteTail(dst, start, '\\')
		}
	}
	return append(dst, '}')
}

func appendStructText(dst []byte, t Type, column *array.Struct, row int) []byte {
	dst = append(dst, '(')
	for i, member := range t.Members {
		if i > 0 {
			dst = append(dst, ',')
		}
		if column.Field(i).IsNull(row) {
			continue
		}
		start := len(dst)
		if dst = AppendText(dst, member.Type, column.Field(i), row); needsQuotes(dst[start:], "()") {
			dst = quoteTail(dst, start, '"')
		}
	}
	return append(dst, ')')
}

func needsQuotes(text []byte, brackets string) bool {
	return len(text) == 0 || bytes.ContainsAny(text, "\",\\ \t\n\r\v\f") || bytes.ContainsAny(text, brackets)
}

// quoteTail puts dst[start:] in double quotes, with escape before each quote and backslashes doubled.
func quoteTail(dst []byte, start int, escape byte) []byte {
	end := len(dst)
	dst = append(dst, '"')
	for _, c := range dst[start:end] {
		switch c {
		case '"':
			dst = append(dst, escape)
		case '\\':
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	dst = append(dst, '"')
	return append(dst[:start], dst[end:]...)
}
