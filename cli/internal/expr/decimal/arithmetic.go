package decimal

import (
	"math"
	"math/big"
)

// Add appends a + b, with the greater of their scales.
func Add(dst, a, b []byte) ([]byte, error) { return add(dst, a, b, 1) }

// Subtract appends a - b, with the greater of their scales.
func Subtract(dst, a, b []byte) ([]byte, error) { return add(dst, a, b, -1) }

func add(dst, a, b []byte, sign int64) ([]byte, error) {
	if !IsFinite(a) || !IsFinite(b) {
		return appendLimit(dst, standIn(a)+float64(sign)*standIn(b)), nil
	}
	x, scaleA := coefficient(a)
	y, scaleB := coefficient(b)
	x, y = x.shift(scaleB-scaleA), y.shift(scaleA-scaleB)
	result, flipped := x.plus(y), false
	if opposite(a, b) == (sign > 0) {
		result, flipped = x.distance(y)
	}
	if !result.overflow {
		return finishWide(dst, result, (a[0] == '-') != flipped, max(scaleA, scaleB))
	}
	z := huge(b, scaleA-scaleB)
	return finishHuge(dst, z.Add(huge(a, scaleB-scaleA), z.Mul(z, big.NewInt(sign))), max(scaleA, scaleB))
}

// Multiply appends a * b, with the sum of their scales.
func Multiply(dst, a, b []byte) ([]byte, error) {
	if !IsFinite(a) || !IsFinite(b) {
		return appendLimit(dst, standIn(a)*standIn(b)), nil
	}
	x, scaleA := coefficient(a)
	y, scaleB := coefficient(b)
	scale := scaleA + scaleB
	if product := x.times(y); !product.overflow && scale <= maxScale {
		return finishWide(dst, product, opposite(a, b), scale)
	}
	z := huge(a, 0)
	z.Mul(z, huge(b, 0))
	return finishHuge(dst, roundedQuotient(z, huge([]byte("1"), scale-maxScale)), min(scale, maxScale))
}

// Divide appends a / b, rounded to 16 significant digits or more, as PostgreSQL chooses.
func Divide(dst, a, b []byte) ([]byte, error) {
	if Sign(b) == 0 && !IsNaN(a) {
		return dst, ErrDivideByZero
	}
	if !IsFinite(a) || !IsFinite(b) {
		return appendLimit(dst, standIn(a)/standIn(b)), nil
	}
	x, scaleA := coefficient(a)
	y, scaleB := coefficient(b)
	scale := min(max(quotientScale(a, b), scaleA, scaleB), maxDisplayScale)
	shift := scale + scaleB - scaleA
	x, y = x.shift(shift), y.shift(-shift)
	quotient, remainder := x.over(y)
	if _, underHalf := remainder.plus(remainder).distance(y); !underHalf {
		quotient = quotient.plus(wide{low: 1})
	}
	if !quotient.overflow {
		return finishWide(dst, quotient, opposite(a, b), scale)
	}
	return finishHuge(dst, roundedQuotient(huge(a, shift), huge(b, -shift)), scale)
}

// quotientScale estimates the size of a quotient from the first groups of four digits, which are
// what PostgreSQL stores, and so what the scales of its results depend on.
func quotientScale(a, b []byte) int {
	placeA, groupA := firstGroup(a)
	placeB, groupB := firstGroup(b)
	if groupA <= groupB {
		placeA--
	}
	return 16 - 4*(placeA-placeB)
}

// firstGroup returns the first digit of n in base 10000, and its power.
func firstGroup(n []byte) (place, group int) {
	if Sign(n) == 0 {
		return 0, 0
	}
	power := magnitude(n) - 1
	wanted := power&3 + 1
	for _, c := range n {
		if wanted > 0 && (c > '0' || c == '0' && group > 0) {
			group, wanted = group*10+int(c-'0'), wanted-1
		}
	}
	return power >> 2, group * int(math.Pow10(wanted))
}

func roundedQuotient(x, y *big.Int) *big.Int {
	quotient, remainder := new(big.Int).QuoRem(x, y, new(big.Int))
	if remainder.Lsh(remainder, 1).CmpAbs(y) >= 0 {
		quotient.Add(quotient, big.NewInt(int64(x.Sign()*y.Sign())))
	}
	return quotient
}

// Modulo appends the remainder of a / b, which has the sign of a and the greater of their scales.
func Modulo(dst, a, b []byte) ([]byte, error) {
	switch {
	case Sign(b) == 0 && !IsNaN(a):
		return dst, ErrDivideByZero
	case !IsFinite(a) || IsNaN(b):
		return append(dst, nan...), nil
	case !IsFinite(b):
		return append(dst, a...), nil
	}
	x, scaleA := coefficient(a)
	y, scaleB := coefficient(b)
	if _, remainder := x.shift(scaleB - scaleA).over(y.shift(scaleA - scaleB)); !remainder.overflow {
		return finishWide(dst, remainder, a[0] == '-', max(scaleA, scaleB))
	}
	z := huge(a, scaleB-scaleA)
	return finishHuge(dst, z.Rem(z, huge(b, scaleA-scaleB)), max(scaleA, scaleB))
}

func opposite(a, b []byte) bool { return (a[0] == '-') != (b[0] == '-') }

// standIn returns the sign of n as a float, or an infinity or NaN. Where an operand is not finite, float arithmetic on these
// gives the right result.
func standIn(n []byte) float64 {
	switch {
	case IsFinite(n):
		return float64(Sign(n))
	case IsNaN(n):
		return math.NaN()
	}
	return math.Inf(Sign(n))
}

// appendLimit appends a float that is NaN, infinite or zero.
func appendLimit(dst []byte, f float64) []byte {
	switch {
	case f > 0:
		return append(dst, infinity...)
	case f < 0:
		return append(dst, negativeInfinity...)
	case f == 0:
		return append(dst, '0')
	}
	return append(dst, nan...)
}
