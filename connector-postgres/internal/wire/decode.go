package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/registry"
)

var (
	errMalformed        = errors.New("the server sent a value that is not in its type's binary form")
	errNotUTF8          = errors.New("the text is not valid UTF-8")
	errInfiniteInterval = errors.New("an infinite interval can only be copied unchanged into PostgreSQL")
)

// Decoder reads the values of one column.
type Decoder struct {
	layout layout
	size   int
	elem   *Decoder
	// encoded is the codec, if the database's encoding bears on its values.
	encoded *Codec
}

// NewDecoder returns the decoder of what a query gives for a column with that codec.
func NewDecoder(codec Codec) Decoder {
	d := Decoder{layout: layoutOf(codec.Type)}
	d.size = d.layout.size()
	if codec.Spelling != nil || codec.Encoding != "" {
		d.encoded = &codec
	}
	if d.layout == layoutArray {
		d.elem = new(NewDecoder(Codec{Type: *codec.Type.Elem}))
	} else if codec.ElemOID != 0 {
		d.layout = layoutRawArray
	}
	return d
}

// Decode appends a value, which is null if nil. After an error, truncate the builder or give it a null.
func (d *Decoder) Decode(b *registry.Builder, value []byte) error {
	switch {
	case value == nil:
		b.Null()
	case d.encoded != nil:
		return d.decodeEncoded(b, value)
	case d.layout == layoutRaw:
		b.Bytes(value)
	default:
		return d.decode(b, value)
	}
	return nil
}

func (d *Decoder) decodeEncoded(b *registry.Builder, value []byte) error {
	if d.encoded.Encoding == "" || !isRaw(value) {
		return d.decode(b, d.encoded.Spelling.respell(value, d.encoded.Text))
	}
	if d.encoded.Type.Kind != registry.KindOpaque {
		return errUndefinedByte
	}
	b.Bytes(value)
	return nil
}

func (d *Decoder) decode(b *registry.Builder, value []byte) error {
	if d.size != 0 && len(value) != d.size {
		return errMalformed
	}
	switch d.layout {
	case layoutBool:
		b.Bool(value[0] != 0)
	case layoutInt16:
		b.Int(int64(int16At(value)))
	case layoutInt32:
		b.Int(int64(int32At(value)))
	case layoutInt64:
		b.Int(int64At(value))
	case layoutDate:
		b.Int(widenDate(int32At(value)))
	case layoutFloat32:
		b.Float(float64(math.Float32frombits(binary.BigEndian.Uint32(value))))
	case layoutFloat64:
		b.Float(math.Float64frombits(binary.BigEndian.Uint64(value)))
	case layoutText:
		return decodeText(b, value)
	case layoutPadded:
		return decodeText(b, bytes.TrimRight(value, " "))
	case layoutJSONB:
		if len(value) < 2 || value[0] != jsonbVersion {
			return errMalformed
		}
		return decodeText(b, value[1:])
	case layoutNumeric:
		return decodeNumeric(b, value)
	case layoutInterval:
		if holdsInfiniteInterval(value) {
			return errInfiniteInterval
		}
		b.Bytes(value)
	case layoutArray:
		return d.decodeArray(b, value)
	case layoutRawArray:
		copyArray(b, value)
	case layoutRaw, layoutUUID:
		b.Bytes(value)
	}
	return nil
}

func int16At(b []byte) int16 { return int16(binary.BigEndian.Uint16(b)) }
func int32At(b []byte) int32 { return int32(binary.BigEndian.Uint32(b)) }
func int64At(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

func widenDate(days int32) int64 {
	switch days {
	case math.MaxInt32:
		return registry.Infinity
	case math.MinInt32:
		return registry.NegativeInfinity
	}
	return int64(days)
}

// holdsInfiniteInterval searches an interval, or an array or range of them, for the bytes of an infinite one. A length
// stands between any two intervals, so the end of one and the start of the next can't match.
func holdsInfiniteInterval(value []byte) bool {
	const (
		greatest = "\x7f\xff\xff\xff\xff\xff\xff\xff" + "\x7f\xff\xff\xff" + "\x7f\xff\xff\xff"
		least    = "\x80\x00\x00\x00\x00\x00\x00\x00" + "\x80\x00\x00\x00" + "\x80\x00\x00\x00"
	)
	return bytes.Contains(value, []byte(greatest)) || bytes.Contains(value, []byte(least))
}

func decodeText(b *registry.Builder, value []byte) error {
	if !utf8.Valid(value) {
		return errNotUTF8
	}
	b.Bytes(value)
	return nil
}

func (d *Decoder) decodeArray(b *registry.Builder, value []byte) error {
	if len(value) < arrayHeader {
		return errMalformed
	}
	dimensions, rest, count := int32At(value), value[arrayHeader:], int32(0)
	switch {
	case dimensions > 1:
		return fmt.Errorf("an array of %d dimensions can only be copied unchanged into PostgreSQL", dimensions)
	case dimensions < 0 || dimensions == 1 && len(rest) < 8:
		return errMalformed
	case dimensions == 1:
		if first := int32At(rest[4:]); first != 1 {
			return fmt.Errorf("an array whose first index is %d can only be copied unchanged into PostgreSQL", first)
		}
		count, rest = int32At(rest), rest[8:]
	}
	for range count {
		elem, after, ok := cutElement(rest)
		if !ok {
			return errMalformed
		}
		if err := d.elem.Decode(b.Elem(), elem); err != nil {
			return err
		}
		rest = after
	}
	if count < 0 || len(rest) > 0 {
		return errMalformed
	}
	b.EndArray()
	return nil
}

func cutElement(elements []byte) (elem, rest []byte, ok bool) {
	if len(elements) < 4 {
		return nil, nil, false
	}
	size, rest := int(int32At(elements)), elements[4:]
	if size < 0 || size > len(rest) {
		return nil, rest, size == -1
	}
	return rest[:size], rest[size:], true
}

// copyArray keeps an array's bytes but for the flag that says that it has nulls. The server leaves
// that set once the last null is overwritten, and a copy would then not read back the same.
func copyArray(b *registry.Builder, value []byte) {
	const flagEnd = 8
	buffer := append(b.BeginBytes(), value...)
	if len(value) >= arrayHeader && value[flagEnd-1] == 1 && !hasNull(value) {
		buffer[len(buffer)-len(value)+flagEnd-1] = 0
	}
	b.EndBytes(buffer)
}

func hasNull(array []byte) bool {
	start := arrayHeader + 8*int64(binary.BigEndian.Uint32(array))
	for rest := array[min(start, int64(len(array))):]; len(rest) > 0; {
		var elem []byte
		if elem, rest, _ = cutElement(rest); elem == nil {
			return true
		}
	}
	return false
}
