// Package decimal does arithmetic on numerics in the form that batches hold them, which is text such as "-12.50". It has
// PostgreSQL's scales and limits. Functions append their result to dst. Only powers, and arithmetic past 128 bits, allocate.
package decimal

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"strconv"
)

// The most digits that a numeric has before and after its point.
const (
	maxWhole = 131072
	maxScale = 16383
)

const (
	nan              = "NaN"
	infinity         = "Infinity"
	negativeInfinity = "-Infinity"
)

// The failures.
var (
	ErrSyntax       = errors.New("it is not a number")
	ErrOverflow     = errors.New("the number has more digits than `numeric` holds")
	ErrDivideByZero = errors.New("division by zero")
)

// IsFinite reports whether n is neither NaN nor infinite.
func IsFinite(n []byte) bool { return n[len(n)-1] <= '9' }

// IsNaN reports whether n is NaN.
func IsNaN(n []byte) bool { return n[0] == 'N' }

// Sign returns -1, 0 or 1. NaN counts as positive.
func Sign(n []byte) int {
	for _, c := range n {
		if c > '0' {
			if n[0] == '-' {
				return -1
			}
			return 1
		}
	}
	return 0
}

// Abs returns n without its sign.
func Abs(n []byte) []byte {
	if n[0] == '-' {
		return n[1:]
	}
	return n
}

// Negate appends -n.
func Negate(dst, n []byte) []byte {
	if Sign(n) > 0 && !IsNaN(n) {
		dst = append(dst, '-')
	}
	return append(dst, Abs(n)...)
}

// Reduce returns n without zeros at the end of its fraction, so that equal numbers are equal bytes.
func Reduce(n []byte) []byte {
	if bytes.IndexByte(n, '.') >= 0 {
		n = bytes.TrimSuffix(bytes.TrimRight(n, "0"), []byte("."))
	}
	if Sign(n) == 0 {
		return Abs(n)
	}
	return n
}

// split returns the digits of a finite number before and after its point.
func split(n []byte) (whole, fraction []byte) {
	n = Abs(n)
	for i, c := range n {
		if c == '.' {
			return n[:i], n[i+1:]
		}
	}
	return n, nil
}

// magnitude returns m such that 10^(m-1) <= |n| < 10^m, for a finite n that is not zero.
func magnitude(n []byte) int {
	whole, fraction := split(n)
	if whole[0] != '0' {
		return len(whole)
	}
	return len(bytes.TrimLeft(fraction, "0")) - len(fraction)
}

// Fits reports whether a number that is rounded to the scale suits numeric(precision, scale).
func Fits(n []byte, precision, scale int) bool {
	if !IsFinite(n) {
		return IsNaN(n)
	}
	return Sign(n) == 0 || magnitude(n) <= precision-scale
}

// Compare orders two numbers. NaN equals itself, and is above all others.
func Compare(a, b []byte) int {
	rankA, rankB := rank(a), rank(b)
	if rankA != rankB || !IsFinite(a) {
		return cmp.Compare(rankA, rankB)
	}
	wholeA, fractionA := split(a)
	wholeB, fractionB := split(b)
	return rankA * cmp.Or(
		cmp.Compare(len(wholeA), len(wholeB)),
		bytes.Compare(wholeA, wholeB),
		bytes.Compare(bytes.TrimRight(fractionA, "0"), bytes.TrimRight(fractionB, "0")),
	)
}

func rank(n []byte) int {
	switch {
	case IsFinite(n):
		return Sign(n)
	case IsNaN(n):
		return 3
	}
	return 2 * Sign(n)
}

// Int64 rounds n half away from zero. It reports whether the result is in range.
func Int64(n []byte) (_ int64, ok bool) {
	whole, fraction := split(n)
	if !IsFinite(n) || len(whole) > 19 {
		return 0, false
	}
	var size uint64
	for _, c := range whole {
		size = size*10 + uint64(c-'0')
	}
	if len(fraction) > 0 && fraction[0] >= '5' {
		size++
	}
	if n[0] == '-' {
		return int64(-size), size <= 1<<63
	}
	return int64(size), size <= math.MaxInt64
}

// IsWhole reports whether n has no fraction but zeros.
func IsWhole(n []byte) bool {
	_, fraction := split(n)
	return Sign(fraction) == 0
}

// Parse appends the number that text spells, with or without a sign, a point or an exponent.
func Parse(dst, text []byte) ([]byte, error) {
	negative := len(text) > 0 && text[0] == '-'
	rest := text
	if negative || len(text) > 0 && text[0] == '+' {
		rest = text[1:]
	}
	whole, rest := leadingDigits(rest)
	var fraction []byte
	if len(rest) > 0 && rest[0] == '.' {
		fraction, rest = leadingDigits(rest[1:])
	}
	if len(whole)+len(fraction) == 0 {
		return parseWord(dst, text)
	}
	scale := len(fraction)
	if len(rest) > 0 {
		exponent, err := strconv.ParseInt(string(rest[1:]), 10, 30)
		if rest[0]|0x20 != 'e' || errors.Is(err, strconv.ErrSyntax) {
			return dst, ErrSyntax
		}
		scale -= int(exponent) // one that is out of range is clamped, and then overflows
	}
	start := len(dst)
	dst = append(append(dst, whole...), fraction...)
	if scale < 0 {
		if Sign(dst[start:]) != 0 {
			dst = appendZeros(dst, min(-scale, maxWhole))
		}
		scale = 0
	}
	return finish(dst, start, negative, scale)
}

func parseWord(dst, text []byte) ([]byte, error) {
	switch string(bytes.ToLower(text)) {
	case "nan":
		return append(dst, nan...), nil
	case "inf", "+inf", "infinity", "+infinity":
		return append(dst, infinity...), nil
	case "-inf", "-infinity":
		return append(dst, negativeInfinity...), nil
	}
	return dst, ErrSyntax
}

func leadingDigits(text []byte) (digits, rest []byte) {
	end := 0
	for end < len(text) && text[end]-'0' <= 9 {
		end++
	}
	return text[:end], text[end:]
}

func appendZeros(dst []byte, count int) []byte {
	for range count {
		dst = append(dst, '0')
	}
	return dst
}

// finish turns the digits in dst[start:], of which the last scale are the fraction, into a number.
func finish(dst []byte, start int, negative bool, scale int) ([]byte, error) {
	first := start
	for first < len(dst) && dst[first] == '0' {
		first++
	}
	end := len(dst)
	whole := max(end-first-scale, 0)
	if whole > maxWhole || scale > maxScale {
		return dst[:start], ErrOverflow
	}
	if first == start && whole > 0 && !negative {
		return insertPoint(dst, scale), nil
	}
	// The number is built after the digits, and then moved over them.
	if negative && first < end {
		dst = append(dst, '-')
	}
	if dst = append(dst, dst[first:first+whole]...); whole == 0 {
		dst = append(dst, '0')
	}
	if fraction := dst[first+whole : end]; scale > 0 {
		dst = append(appendZeros(append(dst, '.'), scale-len(fraction)), fraction...)
	}
	return append(dst[:start], dst[end:]...), nil
}

// insertPoint puts a point before the last digits, if there are to be any.
func insertPoint(dst []byte, digits int) []byte {
	if digits > 0 {
		dst = append(dst, '.')
		for i := len(dst) - 1; digits > 0; i, digits = i-1, digits-1 {
			dst[i-1], dst[i] = '.', dst[i-1]
		}
	}
	return dst
}

// Rounding is a way to drop digits.
type Rounding int

// The roundings.
const (
	HalfAway Rounding = iota
	TowardZero
	Ceiling
	Floor
)

// goesUp reports whether dropping these digits adds one to the digits before them.
func (r Rounding) goesUp(dropped []byte, negative bool) bool {
	if r == HalfAway {
		return len(dropped) > 0 && dropped[0] >= '5'
	}
	return (r == Ceiling && !negative || r == Floor && negative) && Sign(dropped) != 0
}

// Round appends n with scale digits after its point. A negative scale rounds to tens, hundreds and so on.
func Round(dst, n []byte, scale int, rounding Rounding) ([]byte, error) {
	if !IsFinite(n) {
		return append(dst, n...), nil
	}
	scale = min(max(scale, -maxWhole-1), maxScale)
	whole, fraction := split(n)
	start, negative := len(dst), n[0] == '-'
	if scale == 0 && whole[0] != '0' && !rounding.goesUp(fraction, negative) {
		return append(dst, n[:len(n)-len(Abs(n))+len(whole)]...), nil
	}
	// The first zero takes a carry. The others stand for the digits above a small number.
	dst = appendZeros(dst, 1+max(-scale-len(whole), 0))
	dst = appendZeros(append(append(dst, whole...), fraction...), scale-len(fraction))
	kept := len(dst) - max(len(fraction)-scale, 0)
	if rounding.goesUp(dst[kept:], negative) {
		last := kept - 1
		for ; dst[last] == '9'; last-- {
			dst[last] = '0'
		}
		dst[last]++
	}
	return finish(appendZeros(dst[:kept], -scale), start, negative, max(scale, 0))
}
