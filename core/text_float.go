package core

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
)

// AppendFloatText is [AppendText] for a real or a double.
func AppendFloatText(dst []byte, kind Kind, v float64) []byte {
	switch {
	case math.IsNaN(v):
		return append(dst, "NaN"...)
	case math.IsInf(v, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(v, -1):
		return append(dst, "-Infinity"...)
	}
	bits, least, most := 64, 1e-4, 1e15
	if kind == KindFloat32 {
		bits, least, most = 32, float64(float32(1e-4)), 1e6
	}
	if size := math.Abs(v); size == 0 || size >= least && size < most {
		return strconv.AppendFloat(dst, v, 'f', -1, bits)
	}
	return appendScientific(dst, v, bits)
}

// appendScientific appends the shortest digits that read back as v without relying on how a tie
// is broken. So PostgreSQL prints 9.999999999999999e+22 where strconv prints 1e+23.
func appendScientific(dst []byte, v float64, bits int) []byte {
	start := len(dst)
	dst = strconv.AppendFloat(dst, v, 'e', -1, bits)
	// Outside these bounds, a number halfway between two floats has too many digits to be chosen.
	if size := math.Abs(v); size < 1<<24 || bits == 64 && size < 1<<53 || size > 1e41 {
		return dst
	}
	for decimals := 0; !strictlyNearest(string(dst[start:]), v, bits); decimals++ {
		dst = strconv.AppendFloat(dst[:start], v, 'e', decimals, bits)
	}
	return dst
}

// strictlyNearest reports whether the whole number in text is nearer to v than to any other float.
func strictlyNearest(text string, v float64, bits int) bool {
	number, _ := new(big.Rat).SetString(text)
	for _, nudge := range []int64{-1, 1} {
		nudged := new(big.Rat).Add(number, big.NewRat(nudge, 4))
		nearest, _ := nudged.Float64()
		if bits == 32 {
			single, _ := nudged.Float32()
			nearest = float64(single)
		}
		if nearest != v {
			return false
		}
	}
	return true
}

// appendPlainFloat appends the digits of a finite float's text, with no exponent or negative zero.
func appendPlainFloat(dst []byte, kind Kind, v float64) []byte {
	if v == 0 {
		return append(dst, '0')
	}
	if v < 0 {
		dst = append(dst, '-')
	}
	var buffer [32]byte
	digits, suffix, scientific := bytes.Cut(AppendFloatText(buffer[:0], kind, math.Abs(v)), []byte("e"))
	if !scientific {
		return append(dst, digits...)
	}
	exponent, _ := strconv.Atoi(string(suffix))
	if len(digits) > 1 {
		digits = append(digits[:1], digits[2:]...)
	}
	if exponent < 0 {
		return append(appendZeros(append(dst, "0."...), -exponent-1), digits...)
	}
	if whole := exponent + 1; whole < len(digits) {
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...)
	}
	return appendZeros(append(dst, digits...), exponent+1-len(digits))
}

func appendZeros(dst []byte, count int) []byte {
	for range count {
		dst = append(dst, '0')
	}
	return dst
}
