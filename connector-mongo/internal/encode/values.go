// Package encode turns the values of Arrow columns into BSON, exactly or with an error.
package encode

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// MaxDepth is the nesting that MongoDB documents as its limit, counting the document itself.
const MaxDepth = 100

// Column encodes the values of one array. It is not safe for concurrent use.
type Column struct {
	values arrow.Array
	nulls  bool
	// omitsNull is set where BSON's null is one of the column's values, so a null needs another form.
	omitsNull bool
	encode    encoder
}

// encoder appends the bytes of a value that is not null, and returns its type.
type encoder func(dst []byte, row int) ([]byte, rawbson.Type, error)

// NewColumn returns the encoder of values that lie inside so many documents and arrays.
func NewColumn(t registry.Type, values arrow.Array, depth int) *Column {
	c := &Column{values: values, nulls: values.NullN() > 0, omitsNull: t.Kind == registry.KindJSON || t.Kind == registry.KindOpaque}
	switch values := values.(type) {
	case *array.Boolean:
		c.encode = func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			if values.Value(row) {
				return append(dst, 1), rawbson.Bool, nil
			}
			return append(dst, 0), rawbson.Bool, nil
		}
	case *array.Float64:
		c.encode = func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return rawbson.AppendDouble(dst, values.Value(row)), rawbson.Double, nil
		}
	case *array.Int64:
		c.encode = integers(t, values)
	case *array.Binary:
		c.encode = binaries(t, values, depth)
	case *array.List:
		c.encode = lists(NewColumn(*t.Elem, values.ListValues(), depth+1), values)
	case *array.Struct:
		c.encode = structs(t, values, depth)
	}
	return c
}

// Append appends the bytes of one value, and returns its type.
func (c *Column) Append(dst []byte, row int) ([]byte, rawbson.Type, error) {
	if c.nulls && c.values.IsNull(row) {
		return dst, rawbson.Null, nil
	}
	return c.encode(dst, row)
}

// AppendField appends one value as a field. A null of a JSON or native column is left out.
func (c *Column) AppendField(dst []byte, name string, row int) ([]byte, error) {
	if c.nulls && c.omitsNull && c.values.IsNull(row) {
		return dst, nil
	}
	at := len(dst)
	dst, t, err := c.Append(rawbson.AppendName(dst, rawbson.Absent, name), row)
	dst[at] = byte(t)
	return dst, err
}

func integers(t registry.Type, values *array.Int64) encoder {
	switch t.Kind {
	case registry.KindInt16, registry.KindInt32:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return rawbson.AppendInt32(dst, values.Value(row)), rawbson.Int32, nil
		}
	case registry.KindInt64:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return rawbson.AppendInt64(dst, values.Value(row)), rawbson.Int64, nil
		}
	case registry.KindTime:
		var text []byte
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			text = registry.AppendText(text[:0], t, values, row)
			return rawbson.AppendString(dst, text), rawbson.String, nil
		}
	default:
		return dates(t, values)
	}
}

func dates(t registry.Type, values *array.Int64) encoder {
	inDays := t.Kind == registry.KindDate
	return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
		n := values.Value(row)
		switch {
		case n == registry.Infinity || n == registry.NegativeInfinity:
			return dst, rawbson.Absent, fmt.Errorf("a BSON date can't be %s", registry.AppendText(nil, t, values, row))
		case inDays:
			n *= 86_400_000
		case n%1000 != 0:
			return dst, rawbson.Absent, fmt.Errorf("%s has microseconds, and a BSON date holds only milliseconds", registry.AppendText(nil, t, values, row))
		default:
			n /= 1000
		}
		return rawbson.AppendInt64(dst, n+registry.Epoch*1000), rawbson.Date, nil
	}
}

func binaries(t registry.Type, values *array.Binary, depth int) encoder {
	switch t.Kind {
	case registry.KindText:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return rawbson.AppendString(dst, values.Value(row)), rawbson.String, nil
		}
	case registry.KindBytes, registry.KindUUID:
		subtype := byte(rawbson.SubtypeGeneric)
		if t.Kind == registry.KindUUID {
			subtype = rawbson.SubtypeUUID
		}
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return rawbson.AppendBinary(dst, subtype, values.Value(row)), rawbson.Binary, nil
		}
	case registry.KindNumeric:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			dst, err := rawbson.AppendDecimal(dst, values.Value(row))
			return dst, rawbson.Decimal, err
		}
	case registry.KindInterval:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return appendInterval(dst, values.Value(row)), rawbson.Document, nil
		}
	case registry.KindJSON:
		parser := rawbson.JSONParser{Extended: t.Extended}
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			return parser.Append(dst, values.Value(row), MaxDepth-depth)
		}
	default:
		return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
			v, err := rawbson.FromNative(values.Value(row))
			return append(dst, v.Data...), v.Type, err
		}
	}
}

// appendInterval keeps the three parts, since months and days have no fixed length.
func appendInterval(dst, interval []byte) []byte {
	dst, start := rawbson.Begin(dst)
	dst = rawbson.AppendInt32(rawbson.AppendName(dst, rawbson.Int32, "months"), int64(binary.BigEndian.Uint32(interval[12:])))
	dst = rawbson.AppendInt32(rawbson.AppendName(dst, rawbson.Int32, "days"), int64(binary.BigEndian.Uint32(interval[8:])))
	dst = rawbson.AppendInt64(rawbson.AppendName(dst, rawbson.Int64, "microseconds"), int64(binary.BigEndian.Uint64(interval)))
	return rawbson.End(dst, start)
}

var errNullElement = errors.New("in a BSON array, JSON's null can't be told from a missing value")

func lists(elements *Column, values *array.List) encoder {
	return func(dst []byte, row int) ([]byte, rawbson.Type, error) {
		dst, start := rawbson.Begin(dst)
		first, end := values.ValueOffsets(row)
		for i := range int(end - first) {
			at, element := len(dst), int(first)+i
			grown, t, err := elements.Append(rawbson.AppendIndex(dst, rawbson.Absent, i), element)
			if err == nil && t == rawbson.Null && elements.values.IsValid(element) {
				err = errNullElement
			}
			if err != nil {
				return dst, rawbson.Absent, fmt.Errorf("element %d: %w", i, err)
			}
			dst, grown[at] = grown, byte(t)
		}
		return rawbson.End(dst, start), rawbson.Array, nil
	}
}

func structs(t registry.Type, values *array.Struct, depth int) encoder {
	members := make([]*Column, len(t.Members))
	for i, member := range t.Members {
		members[i] = NewColumn(member.Type, values.Field(i), depth+1)
	}
	return func(dst []byte, row int) (_ []byte, _ rawbson.Type, err error) {
		dst, start := rawbson.Begin(dst)
		for i, member := range members {
			if dst, err = member.AppendField(dst, t.Members[i].Name, row); err != nil {
				return dst, rawbson.Absent, fmt.Errorf("field `%s`: %w", t.Members[i].Name, err)
			}
		}
		return rawbson.End(dst, start), rawbson.Document, nil
	}
}
