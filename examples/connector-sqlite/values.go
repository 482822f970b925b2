package sqlite

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/registry"
)

// kindOf follows SQLite's rules for a column's affinity. It returns no kind for a column that
// may well hold numbers or text, such as one declared DATETIME, DECIMAL or nothing.
func kindOf(declared string) registry.Kind {
	has := func(part string) bool { return strings.Contains(fold(declared), part) }
	switch {
	case has("int"):
		return registry.KindInt64
	case has("char"), has("clob"), has("text"):
		return registry.KindText
	case has("blob"):
		return registry.KindBytes
	case has("real"), has("floa"), has("doub"):
		return registry.KindFloat64
	case has("bool"):
		return registry.KindBool
	}
	return ""
}

// storage returns the type in which the sink takes values of t, and the column to hold them.
// The engine does the converting, so SQLite's few types serve for every kind.
func storage(t registry.Type) (stored registry.Type, declared string) {
	switch t.Kind {
	case registry.KindBool:
		return t, "BOOLEAN"
	case registry.KindInt16, registry.KindInt32, registry.KindInt64:
		return t, "INTEGER"
	case registry.KindFloat32, registry.KindFloat64:
		return t, "REAL"
	case registry.KindBytes:
		return t, "BLOB"
	case registry.KindText, registry.KindJSON:
		return t, "TEXT"
	case registry.KindArray, registry.KindStruct:
		return registry.Type{Kind: registry.KindJSON}, "TEXT"
	default:
		return registry.Type{Kind: registry.KindText}, "TEXT"
	}
}

// decode appends a value from SQLite exactly, or fails: any column there can hold any value.
// It returns about how many bytes the value took.
func decode(b *registry.Builder, kind registry.Kind, value any) (int, error) {
	switch v := value.(type) {
	case nil:
		b.Null()
		return 0, nil
	case int64:
		return 8, decodeInteger(b, kind, v)
	case float64:
		return 8, decodeReal(b, kind, v)
	case string:
		if !utf8.ValidString(v) {
			return 0, fmt.Errorf("the text %.40q is not valid UTF-8", v)
		}
		if kind != registry.KindText && kind != registry.KindJSON {
			return 0, fmt.Errorf("the text %.40q is in a column of %s", v, kind)
		}
		b.Text(v)
		return len(v), nil
	case []byte:
		if kind == registry.KindBytes {
			b.Bytes(v)
			return len(v), nil
		}
	}
	return 0, fmt.Errorf("a blob is in a column of %s", kind)
}

func decodeInteger(b *registry.Builder, kind registry.Kind, v int64) error {
	switch {
	case kind == registry.KindInt64, kind == registry.KindInt32, kind == registry.KindInt16:
		b.Int(v)
	case kind == registry.KindBool && (v == 0 || v == 1):
		b.Bool(v == 1)
	case kind == registry.KindNumeric:
		b.EndBytes(strconv.AppendInt(b.BeginBytes(), v, 10))
	case (kind == registry.KindFloat64 || kind == registry.KindFloat32) && float64(v) < math.MaxInt64 && int64(float64(v)) == v:
		b.Float(float64(v))
	default:
		return fmt.Errorf("the integer %d is in a column of %s", v, kind)
	}
	return nil
}

func decodeReal(b *registry.Builder, kind registry.Kind, v float64) error {
	switch {
	case kind == registry.KindFloat64, kind == registry.KindFloat32:
		b.Float(v)
	case kind == registry.KindNumeric && !math.IsInf(v, 0):
		b.EndBytes(strconv.AppendFloat(b.BeginBytes(), v, 'f', -1, 64))
	default:
		return fmt.Errorf("the real %v is in a column of %s", v, kind)
	}
	return nil
}

// encode returns a value of a type from storage as the driver takes it.
func encode(kind registry.Kind, values arrow.Array, row int) any {
	if values.IsNull(row) {
		return nil
	}
	switch values := values.(type) {
	case *array.Boolean:
		return values.Value(row)
	case *array.Int64:
		return values.Value(row)
	case *array.Float64:
		return values.Value(row)
	}
	value := values.(*array.Binary).Value(row)
	if kind == registry.KindBytes {
		return append([]byte{}, value...) // nil would be null
	}
	return string(value)
}

// numberLike matches the text that a column of numeric affinity turns into a number.
var numberLike = regexp.MustCompile(`^[\s\v]*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[\s\v]*($|\x00)`)

// altered says how SQLite would change a value as it stored it, or nil if it would not.
func altered(values arrow.Array, row int, numericAffinity bool) error {
	switch values := values.(type) {
	case *array.Float64:
		if v := values.Value(row); math.IsNaN(v) {
			return errors.New("SQLite would store NaN as null")
		} else if v == 0 && math.Signbit(v) {
			return errors.New("SQLite would store -0 as 0")
		}
	case *array.Binary:
		if v := values.Value(row); numericAffinity && numberLike.Match(v) {
			return fmt.Errorf("SQLite would store the text %.40q as a number", v)
		}
	}
	return nil
}
