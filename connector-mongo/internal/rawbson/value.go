// Package rawbson reads and writes BSON in place, with no reflection and no allocation for each
// value. [Iter] walks a document, [JSONWriter] and [JSONParser] go to JSON and back, and the
// Append functions build documents.
package rawbson

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
)

// System is the name under which entities and native values are known to be MongoDB's.
const System = "mongo"

// MaxSize is the size of the largest document that a server stores.
const MaxSize = 16 << 20

// Type is a BSON type byte.
type Type byte

// The BSON types, and Absent for a field that is not there.
const (
	Absent     Type = 0x00
	Double     Type = 0x01
	String     Type = 0x02
	Document   Type = 0x03
	Array      Type = 0x04
	Binary     Type = 0x05
	Undefined  Type = 0x06
	ObjectID   Type = 0x07
	Bool       Type = 0x08
	Date       Type = 0x09
	Null       Type = 0x0A
	Regex      Type = 0x0B
	DBPointer  Type = 0x0C
	Code       Type = 0x0D
	Symbol     Type = 0x0E
	ScopedCode Type = 0x0F
	Int32      Type = 0x10
	Timestamp  Type = 0x11
	Int64      Type = 0x12
	Decimal    Type = 0x13
	MaxKey     Type = 0x7F
	MinKey     Type = 0xFF
)

// The subtypes of binary data that need telling apart.
const (
	SubtypeGeneric = 0x00
	SubtypeUUID    = 0x04
	subtypeOld     = 0x02 // repeats its length before the data
)

var typeNames = [256]string{
	Absent: "missing", Double: "double", String: "string", Document: "object", Array: "array", Binary: "binData",
	Undefined: "undefined", ObjectID: "objectId", Bool: "bool", Date: "date", Null: "null", Regex: "regex",
	DBPointer: "dbPointer", Code: "javascript", Symbol: "symbol", ScopedCode: "javascriptWithScope", Int32: "int",
	Timestamp: "timestamp", Int64: "long", Decimal: "decimal", MaxKey: "maxKey", MinKey: "minKey",
}

// String is the name that MongoDB's $type operator uses.
func (t Type) String() string { return typeNames[t] }

// ErrCorrupt means that some bytes are not BSON.
var ErrCorrupt = errors.New("the value is not valid BSON")

// Value is a type and the bytes that follow the name in a document. Its accessors each suit one
// type, and trust the length, which [Iter] has checked.
type Value struct {
	Type Type
	Data []byte
}

// Doc returns a whole document as a value.
func Doc(data []byte) Value { return Value{Document, data} }

// FromNative reads the native form of a value, which is its type byte and its bytes.
func FromNative(native []byte) (Value, error) {
	if len(native) == 0 || valueSize(Type(native[0]), native[1:]) != len(native)-1 {
		return Value{}, ErrCorrupt
	}
	return Value{Type(native[0]), native[1:]}, nil
}

// AppendNative appends the native form of v.
func (v Value) AppendNative(dst []byte) []byte { return append(append(dst, byte(v.Type)), v.Data...) }

// Equal reports whether two values have the same type and bytes.
func (v Value) Equal(other Value) bool {
	return v.Type == other.Type && bytes.Equal(v.Data, other.Data)
}

// IsTrue reports whether v is the boolean true.
func (v Value) IsTrue() bool { return v.Type == Bool && v.Data[0] != 0 }

// Int returns an int, a long, or a date's milliseconds.
func (v Value) Int() int64 {
	if v.Type == Int32 {
		return int64(int32(binary.LittleEndian.Uint32(v.Data)))
	}
	return int64(binary.LittleEndian.Uint64(v.Data))
}

// Float returns a double.
func (v Value) Float() float64 { return math.Float64frombits(binary.LittleEndian.Uint64(v.Data)) }

// Text returns the bytes of a string, a symbol or code, which may not be UTF-8.
func (v Value) Text() []byte { return v.Data[4 : len(v.Data)-1] }

// Binary returns the subtype and the bytes of binary data.
func (v Value) Binary() (subtype byte, data []byte) { return v.Data[4], v.Data[5:] }

// IsUUID reports whether v is a UUID in the standard byte order.
func (v Value) IsUUID() bool {
	return v.Type == Binary && v.Data[4] == SubtypeUUID && len(v.Data) == 5+16
}

// FitsDouble reports whether an integer is in the range where doubles hold and print every integer.
func FitsDouble(n int64) bool { return -1<<53 <= n && n <= 1<<53 }

// Field returns a document's first field of that name.
func (v Value) Field(name string) Value {
	if v.Type == Document {
		for it := Walk(v.Data); it.Next(); {
			if string(it.Name()) == name {
				return it.Value()
			}
		}
	}
	return Value{}
}

// Iter walks the elements of a document or an array. It keeps offsets, which are cheaper to store than slices.
type Iter struct {
	body []byte // the elements, and the final zero
	// The current element has its type at start, then its name and a zero, and its value from data to end.
	start, data, end int
}

// Walk returns an iterator that stands before the first element. Where speed matters, declare it
// before the loop: a loop's own variable is copied for each turn.
func Walk(document []byte) Iter { return Iter{body: document[min(4, len(document)):]} }

// Name returns the current element's name.
func (it *Iter) Name() []byte { return it.body[it.start+1 : it.data-1] }

// Value returns the current element's value.
func (it *Iter) Value() Value { return Value{Type(it.body[it.start]), it.body[it.data:it.end]} }

// Next moves to the next element. When it returns false, see Err.
func (it *Iter) Next() bool {
	found, _ := it.NextLike(nil)
	return found
}

// NextLike is Next with a guess at the element's name, which may be nil. Documents mostly repeat
// the order of the last one, and a right guess spares both the search for the name's end and a lookup.
func (it *Iter) NextLike(guess *Key) (found, guessed bool) {
	body, start := it.body, it.end
	zero := start + 1
	switch {
	case guess == nil || zero >= len(body):
	case len(guess.Name) < 8 && zero+8 <= len(body):
		guessed = binary.LittleEndian.Uint64(body[zero:])&guess.mask == guess.head
	default:
		guessed = guess.begins(body[zero:])
	}
	if guessed {
		zero += len(guess.Name)
	} else {
		for zero < len(body) && body[zero] != 0 {
			zero++
		}
	}
	if zero >= len(body)-1 {
		return false, false
	}
	t, rest := Type(body[start]), body[zero+1:len(body)-1]
	size := int(fixedSizes[t])
	switch {
	case size > 0:
	case t == String:
		size = prefixedSize(rest, 1, 4)
	case t == Document || t == Array:
		size = prefixedSize(rest, 5, 0)
	default:
		size = valueSize(t, rest)
	}
	if size < 0 || size > len(rest) {
		return false, false
	}
	it.start, it.data, it.end = start, zero+1, zero+1+size
	return true, guessed
}

// Err returns [ErrCorrupt] if the walk stopped short of the end.
func (it *Iter) Err() error {
	if it.end != len(it.body)-1 || it.body[it.end] != 0 {
		return ErrCorrupt
	}
	return nil
}

var fixedSizes = [256]uint8{Double: 8, ObjectID: 12, Bool: 1, Date: 8, Int32: 4, Timestamp: 8, Int64: 8, Decimal: 16}

// valueSize returns the size that the value at the start of data states, or -1.
func valueSize(t Type, data []byte) int {
	switch t {
	case String, Code, Symbol:
		return prefixedSize(data, 1, 4)
	case Document, Array:
		return prefixedSize(data, 5, 0)
	case Null, Undefined, MinKey, MaxKey:
		return 0
	case Binary:
		return prefixedSize(data, 0, 5)
	case DBPointer:
		return prefixedSize(data, 1, 16)
	case ScopedCode:
		return prefixedSize(data, 14, 0)
	case Regex:
		pattern := bytes.IndexByte(data, 0)
		if flags := bytes.IndexByte(data[pattern+1:], 0); flags >= 0 {
			return pattern + flags + 2
		}
	default:
		if size := fixedSizes[t]; size > 0 {
			return int(size)
		}
	}
	return -1
}

func prefixedSize(data []byte, least, extra int) int {
	if len(data) < 4 {
		return -1
	}
	size := int(int32(binary.LittleEndian.Uint32(data)))
	if size < least {
		return -1
	}
	return size + extra
}
