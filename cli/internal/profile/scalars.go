package profile

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/core"
)

// scalar is a value that is no object or array. Its text is valid until the next batch.
type scalar struct {
	kind    kind
	ordered bool
	order   order
	text    []byte
}

func (w *walker) add(n *node, s scalar) {
	switch s.kind {
	case kindNull:
		n.stats(kindNull).count++
	case kindString:
		if w.addString(n, s.text, 1); bytes.IndexByte(s.text, 0) >= 0 { // JSON escapes it, so no simple string has one
			n.withNUL++
		}
	default:
		stats := n.stats(s.kind)
		if stats.add(1, int64(len(s.text))); s.ordered {
			stats.widen(s.order, s.text)
		}
		if s.kind == kindDouble || s.kind == kindDecimal {
			n.decimals = max(n.decimals, decimalsOf(s.text))
		}
		w.note(n, value{hash: xxh3.Hash(s.text), kind: s.kind}, s.text, 1)
	}
}

// addString counts a string so many times, and returns its shape, which is empty for ordinary text.
func (w *walker) addString(n *node, text []byte, count int64) Shape {
	v, characters := w.identify(text)
	n.stats(kindString).add(count, int64(characters))
	l := w.shapeOf(text)
	if l.shape != "" {
		n.addShape(l, count)
	} else if text[0] == '0' && run(text, isDigit) == len(text) {
		n.padded += count
	}
	if l.shape == ShapeNumber {
		n.decimals = max(n.decimals, decimalsOf(text))
	} else if len(text) > 0 && (text[0] == ' ' || text[len(text)-1] == ' ') {
		n.untrimmed += count
	}
	w.note(n, v, text, count)
	return l.shape
}

// decimalsOf counts the digits that a number needs after its point: 1 for 2.50, and 8 for 1.5e-7.
func decimalsOf(number []byte) int {
	exponent := 0
	if at := bytes.IndexAny(number, "eE"); at >= 0 {
		exponent, _ = strconv.Atoi(string(number[at+1:]))
		number = number[:at]
	}
	if point := bytes.IndexByte(number, '.'); point >= 0 {
		exponent -= len(number) - point - 1
	}
	for _, c := range slices.Backward(number) {
		if c == '0' {
			exponent++
		} else if isDigit(c) {
			return max(-exponent, 0)
		}
	}
	return 0 // zero, NaN or an infinity
}

// identify hashes a string, and counts its characters. The hash is of the string in lower case, and the variant tells its cases
// apart.
func (w *walker) identify(text []byte) (_ value, characters int) {
	if isLowerASCII(text) {
		return value{hash: xxh3.Hash(text), kind: kindString}, len(text)
	}
	folded := w.folded[:0]
	for at := 0; at < len(text); characters++ {
		if c := text[at]; c < utf8.RuneSelf {
			if c-'A' < 26 {
				c += 'a' - 'A'
			}
			folded, at = append(folded, c), at+1
		} else {
			r, size := utf8.DecodeRune(text[at:])
			folded, at = utf8.AppendRune(folded, unicode.ToLower(r)), at+size
		}
	}
	w.folded = folded
	hash := xxh3.Hash(folded)
	return value{hash: hash, variant: uint32(hash ^ xxh3.Hash(text)), kind: kindString}, characters //nolint:gosec // any 32 bits will do
}

// isLowerASCII reports whether text is ASCII with no capital letter. It tests eight bytes at a time.
func isLowerASCII(text []byte) bool {
	const ones = 0x0101010101010101
	for ; len(text) >= 8; text = text[8:] {
		// The first sum sets the high bit of a byte from A up, and the second of one above Z.
		word := binary.LittleEndian.Uint64(text)
		if (word|(word+(0x80-'A')*ones)&^(word+(0x7f-'Z')*ones))&(0x80*ones) != 0 {
			return false
		}
	}
	for _, c := range text {
		if c >= utf8.RuneSelf || c-'A' < 26 {
			return false
		}
	}
	return true
}

// binary reads the body of a $binary.
func (w *walker) binary(body core.JSON) scalar {
	encoded := w.unquote(body.Member("base64"))
	start := len(w.texts)
	w.texts, _ = base64.StdEncoding.AppendDecode(w.texts, encoded)
	data := w.texts[start:]
	if len(data) != 16 || string(body.Member("subType")) != `"04"` {
		return scalar{kind: kindBinary, text: data}
	}
	start = len(w.texts)
	w.texts = core.AppendBinaryText(w.texts, core.Type{Kind: core.KindUUID}, data)
	return scalar{kind: kindUUID, text: w.texts[start:]}
}

var kindOfColumn = map[core.Kind]kind{
	core.KindInt16: kindInt, core.KindInt32: kindInt, core.KindInt64: kindInt,
	core.KindDate: kindDate, core.KindTime: kindTime, core.KindTimestamp: kindTimestamp, core.KindTimestampTZ: kindTimestamp,
	core.KindFloat32: kindDouble, core.KindFloat64: kindDouble, core.KindUUID: kindUUID, core.KindInterval: kindInterval,
}

// cell adds one value of a typed column.
func (w *walker) cell(n *node, t *core.Type, column arrow.Array, row, depth int) {
	if column.IsNull(row) {
		w.add(n, scalar{kind: kindNull})
		return
	}
	start := len(w.texts)
	switch column := column.(type) {
	case *array.Boolean:
		w.texts = strconv.AppendBool(w.texts, column.Value(row))
		w.add(n, scalar{kind: kindBool, text: w.texts[start:]})
	case *array.Int64:
		w.texts = core.AppendIntText(w.texts, t.Kind, column.Value(row))
		w.add(n, integer(kindOfColumn[t.Kind], column.Value(row), w.texts[start:]))
	case *array.Float64:
		w.texts = core.AppendFloatText(w.texts, t.Kind, column.Value(row))
		w.add(n, number(kindDouble, w.texts[start:]))
	case *array.Binary:
		w.bytesCell(n, t, column.Value(row), depth)
	case *array.List:
		first, end := column.ValueOffsets(row)
		n.stats(kindArray).add(1, end-first)
		for i := first; i < end && w.elementsOf(n, depth) != nil; i++ {
			w.cell(n.elements, t.Elem, column.ListValues(), int(i), depth+1)
		}
	default:
		w.texts, w.extended = core.AppendJSON(w.texts, *t, column, row), false
		w.walk(n, w.texts[start:], depth)
	}
}

func (w *walker) bytesCell(n *node, t *core.Type, data []byte, depth int) {
	switch t.Kind {
	case core.KindJSON:
		w.extended = t.Extended
		w.walk(n, data, depth)
	case core.KindText:
		w.addString(n, data, 1)
	case core.KindNumeric:
		w.add(n, number(kindDecimal, data))
	case core.KindBytes, core.KindOpaque:
		w.add(n, scalar{kind: kindBinary, text: data})
	default:
		start := len(w.texts)
		w.texts = core.AppendBinaryText(w.texts, *t, data)
		w.add(n, scalar{kind: kindOfColumn[t.Kind], text: w.texts[start:]})
	}
}
