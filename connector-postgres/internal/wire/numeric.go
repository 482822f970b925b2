package wire

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/ferry-migrate/ferry/registry"
)

// A binary numeric is four 16-bit words (count of groups, weight, sign, scale) and then its
// groups: digits in base 10,000, of which the first is worth 10,000 to the power of the weight.
const (
	numericHeader = 8
	groupDigits   = 4
	groupBase     = 10000

	signPositive         = 0x0000
	signNegative         = 0x4000
	signNaN              = 0xC000
	signInfinity         = 0xD000
	signNegativeInfinity = 0xF000

	maxWholeDigits = 131072
	maxScale       = 16383
)

func decodeNumeric(b *registry.Builder, value []byte) error {
	if len(value) < numericHeader || len(value) != numericHeader+2*int(binary.BigEndian.Uint16(value)) {
		return errMalformed
	}
	text, ok := b.BeginBytes(), true
	switch binary.BigEndian.Uint16(value[4:]) {
	case signPositive:
		text, ok = appendDecimal(text, value)
	case signNegative:
		text, ok = appendDecimal(append(text, '-'), value)
	case signNaN:
		text = append(text, "NaN"...)
	case signInfinity:
		text = append(text, "Infinity"...)
	case signNegativeInfinity:
		text = append(text, "-Infinity"...)
	default:
		ok = false
	}
	if !ok {
		return errMalformed
	}
	b.EndBytes(text)
	return nil
}

func appendDecimal(text, value []byte) ([]byte, bool) {
	weight, scale, groups := int(int16At(value[2:])), int(binary.BigEndian.Uint16(value[6:])), value[numericHeader:]
	ok := scale <= maxScale
	group := func(i int) uint16 {
		if i < 0 || 2*i >= len(groups) {
			return 0
		}
		g := binary.BigEndian.Uint16(groups[2*i:])
		ok = ok && g < groupBase
		return g
	}
	text = strconv.AppendUint(text, uint64(group(min(weight, 0))), 10)
	for i := 1; i <= weight; i++ {
		text = appendGroup(text, group(i))
	}
	if scale > 0 {
		text = append(text, '.')
		end := len(text) + scale
		for i := weight + 1; len(text) < end; i++ {
			text = appendGroup(text, group(i))
		}
		text = text[:end]
	}
	return text, ok
}

func appendGroup(text []byte, g uint16) []byte {
	return append(text, byte('0'+g/1000), byte('0'+g/100%10), byte('0'+g/10%10), byte('0'+g%10))
}

// splitNumeric takes a typed numeric apart. The whole part has no leading zeros.
func splitNumeric(text []byte) (sign uint16, whole, fraction []byte) {
	switch string(text) {
	case "NaN":
		return signNaN, nil, nil
	case "Infinity":
		return signInfinity, nil, nil
	case "-Infinity":
		return signNegativeInfinity, nil, nil
	}
	if len(text) > 0 && text[0] == '-' {
		sign, text = signNegative, text[1:]
	}
	for len(text) > 0 && text[0] == '0' {
		text = text[1:]
	}
	if point := bytes.IndexByte(text, '.'); point >= 0 {
		return sign, text[:point], text[point+1:]
	}
	return sign, text, nil
}

// appendNumeric leaves it to the server to drop the groups of zeros at either end.
func appendNumeric(dst, text []byte) []byte {
	sign, whole, fraction := splitNumeric(text)
	wholeGroups, fractionGroups := (len(whole)+groupDigits-1)/groupDigits, (len(fraction)+groupDigits-1)/groupDigits
	weight := wholeGroups - 1
	if wholeGroups+fractionGroups == 0 {
		weight = 0 // given a NaN with a negative weight, version 13 stores a zero
	}
	for _, word := range [...]uint16{uint16(wholeGroups + fractionGroups), uint16(weight), sign, uint16(len(fraction))} {
		dst = binary.BigEndian.AppendUint16(dst, word)
	}
	dst = appendGroups(dst, whole, len(whole)-wholeGroups*groupDigits)
	return appendGroups(dst, fraction, 0)
}

// appendGroups packs digits from an index, which may be negative. Those beyond either end are zeros.
func appendGroups(dst, digits []byte, from int) []byte {
	for ; from < len(digits); from += groupDigits {
		var group uint16
		for i := from; i < from+groupDigits; i++ {
			group *= 10
			if uint(i) < uint(len(digits)) {
				group += uint16(digits[i] - '0')
			}
		}
		dst = binary.BigEndian.AppendUint16(dst, group)
	}
	return dst
}
