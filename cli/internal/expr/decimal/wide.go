package decimal

import (
	"math"
	"math/big"
	"math/bits"
	"strconv"
)

// wide is an unsigned integer of 128 bits. An overflow sticks to all that is computed from it.
type wide struct {
	high, low uint64
	overflow  bool
}

const (
	digitsPerWord = 19
	wordBase      = 1e19
)

// coefficient returns the digits of a finite number as an integer, and how many follow the point.
func coefficient(n []byte) (w wide, scale int) {
	var word uint64
	digits := 0
	for i, c := range n {
		if c == '.' {
			scale = len(n) - i - 1
		} else if c != '-' {
			if word, digits = word*10+uint64(c-'0'), digits+1; digits == digitsPerWord {
				w, word, digits = w.shift(digits).plus(wide{low: word}), 0, 0
			}
		}
	}
	if len(n) < digitsPerWord {
		return wide{low: word}, scale
	}
	return w.shift(digits).plus(wide{low: word}), scale
}

func (w wide) plus(v wide) wide {
	low, carry := bits.Add64(w.low, v.low, 0)
	high, carry := bits.Add64(w.high, v.high, carry)
	return wide{high, low, w.overflow || v.overflow || carry != 0}
}

// distance returns |w - v|, and whether w is the lesser.
func (w wide) distance(v wide) (_ wide, less bool) {
	if less = w.high < v.high || w.high == v.high && w.low < v.low; less {
		w, v = v, w
	}
	low, borrow := bits.Sub64(w.low, v.low, 0)
	return wide{w.high - v.high - borrow, low, w.overflow || v.overflow}, less
}

func (w wide) times(v wide) wide {
	if v.high != 0 {
		w, v = v, w
	}
	high, low := bits.Mul64(w.low, v.low)
	top, middle := bits.Mul64(w.high, v.low)
	high, carry := bits.Add64(high, middle, 0)
	return wide{high, low, w.overflow || v.overflow || v.high|top|carry != 0}
}

// shift multiplies by a power of ten, if that is positive.
func (w wide) shift(digits int) wide {
	for ; digits > 0 && !w.overflow; digits -= digitsPerWord {
		w = w.times(wide{low: uint64(math.Pow10(min(digits, digitsPerWord)))})
	}
	return w
}

// over divides by v, which is not zero. A divisor of more than 64 bits counts as an overflow.
func (w wide) over(v wide) (quotient, remainder wide) {
	if w.overflow || v.overflow || v.high != 0 {
		return wide{overflow: true}, wide{overflow: true}
	}
	low, rest := bits.Div64(w.high%v.low, w.low, v.low)
	return wide{high: w.high / v.low, low: low}, wide{low: rest}
}

func (w wide) appendDigits(dst []byte) []byte {
	if w.high == 0 {
		return strconv.AppendUint(dst, w.low, 10)
	}
	upper, lower := w.over(wide{low: wordBase})
	var buffer [digitsPerWord]byte
	digits := strconv.AppendUint(buffer[:0], lower.low, 10)
	return append(appendZeros(upper.appendDigits(dst), digitsPerWord-len(digits)), digits...)
}

// huge is coefficient for any size, with its sign, and shifted left by so many digits.
func huge(n []byte, shift int) *big.Int {
	whole, fraction := split(n)
	z, _ := new(big.Int).SetString(string(whole)+string(fraction)+string(appendZeros(nil, shift)), 10)
	if n[0] == '-' {
		z.Neg(z)
	}
	return z
}

func finishWide(dst []byte, w wide, negative bool, scale int) ([]byte, error) {
	return finish(w.appendDigits(dst), len(dst), negative, scale)
}

func finishHuge(dst []byte, z *big.Int, scale int) ([]byte, error) {
	negative := z.Sign() < 0
	return finish(z.Abs(z).Append(dst, 10), len(dst), negative, scale)
}
