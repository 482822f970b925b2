package decimal

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/cockroachdb/apd/v3"
)

// The failures of powers.
var (
	ErrZeroToNegative = errors.New("zero has no negative power")
	ErrComplex        = errors.New("a negative number has no fractional power")
	ErrPowerRange     = errors.New("the power is out of range")
)

const (
	// maxDisplayScale is the most decimals that a quotient or a power has.
	maxDisplayScale = 1000
	// maxRootDigits bounds a power with a fractional exponent, which apd can't get right at any size.
	maxRootDigits = 200
	guardDigits   = 20
)

// Power appends a ^ b, rounded to 16 significant digits or more, as PostgreSQL chooses.
func Power(dst, a, b []byte) ([]byte, error) {
	switch {
	case Sign(a) == 0 && Sign(b) < 0:
		return dst, ErrZeroToNegative
	case Sign(a) < 0 && !IsWhole(b):
		return dst, ErrComplex
	case !IsFinite(a) || !IsFinite(b):
		limit := math.Pow(baseStandIn(a), exponentStandIn(b))
		if limit == 1 {
			return append(dst, '1'), nil
		}
		return appendLimit(dst, limit), nil
	}
	n, fits := Int64(b)
	whole := fits && IsWhole(b) && n == int64(int32(n))
	if Sign(a) == 0 && !whole {
		return Round(dst, []byte("0"), 16, HalfAway)
	}
	size := powerSize(a, b, whole)
	switch {
	case size > apd.MaxExponent:
		return dst, ErrPowerRange
	case size+1 < -maxDisplayScale:
		return Round(dst, []byte("0"), maxDisplayScale, HalfAway)
	}
	_, fractionA := split(a)
	_, fractionB := split(b)
	scale := min(max(16-int(size), len(fractionA), len(fractionB)), maxDisplayScale)
	precision := max(int(size)+scale, 0)
	if !whole && precision > maxRootDigits {
		return dst, ErrPowerRange
	}
	digits, err := raise(a, b, precision+guardDigits)
	if err != nil {
		return dst, err
	}
	return Round(dst, digits, scale, HalfAway)
}

// powerSize estimates the common logarithm of |a| ^ b. For a fractional b, PostgreSQL works with
// nine digits of the natural logarithm, and the scale of a result such as 100 ^ 0.5 shows it.
func powerSize(a, b []byte, whole bool) float64 {
	if Sign(a) == 0 || Compare(Abs(a), []byte("1")) == 0 {
		return 0
	}
	power := magnitude(a) - 1
	logarithm := math.Log10(toFloat(Abs(a), -power)) + float64(power)
	if math.Abs(logarithm) < 0.01 {
		excess, _ := Subtract(nil, Abs(a), []byte("1"))
		logarithm = math.Log1p(toFloat(excess, 0)) / math.Ln10
	}
	if !whole && math.Abs(logarithm) >= 0.01 {
		unit := math.Pow10(8 - int(math.Log10(math.Abs(logarithm*math.Ln10))))
		return math.Round(math.Round(logarithm*math.Ln10*unit)*toFloat(b, 0)) / unit / math.Ln10
	}
	if size := logarithm * toFloat(b, 0); !math.IsNaN(size) {
		return size
	}
	return math.Inf(1)
}

func toFloat(n []byte, shift int) float64 {
	f, _ := strconv.ParseFloat(string(n)+"e"+strconv.Itoa(shift), 64) // it saturates
	return f
}

// raise returns a ^ b to so many significant digits.
func raise(a, b []byte, digits int) ([]byte, error) {
	var base, exponent, result apd.Decimal
	_, _, errA := base.SetString(string(a))
	_, _, errB := exponent.SetString(string(b))
	if Sign(b) == 0 {
		return []byte("1"), nil
	}
	whole, _ := split(b) // each of its digits magnifies the errors of rounding tenfold
	_, err := apd.BaseContext.WithPrecision(uint32(digits+len(whole))).Pow(&result, &base, &exponent)
	if errA != nil || errB != nil || err != nil {
		return nil, ErrPowerRange
	}
	return result.Append(nil, 'f'), nil
}

// baseStandIn returns a float that is on the same side of -1, 0 and 1 as n.
func baseStandIn(n []byte) float64 {
	return math.Ldexp(standIn(n), Compare(Abs(n), []byte("1")))
}

// exponentStandIn returns a float that has the sign of n, and is odd if that is.
func exponentStandIn(n []byte) float64 {
	if whole, _ := split(n); bytes.ContainsAny(whole[len(whole)-1:], "13579") {
		return standIn(n)
	}
	return 2 * standIn(n)
}

// FloatPower returns the double nearest to a ^ b, which math.Pow can miss by several steps.
func FloatPower(a, b float64) (float64, error) {
	rough := math.Pow(a, b)
	switch {
	case a == 0 && b < 0:
		return 0, ErrZeroToNegative
	case a < 0 && b != math.Trunc(b) && !math.IsNaN(b):
		return 0, ErrComplex
	case a == 0 || math.IsNaN(a+b) || math.IsInf(a, 0) || math.IsInf(b, 0):
		return rough, nil
	case rough == 0 || math.IsInf(rough, 0):
		return 0, ErrPowerRange
	case a == math.Trunc(a) && b == math.Trunc(b) && b >= 0 && math.Abs(rough) < 1<<53:
		return rough, nil
	}
	const decimals = 50
	exponent, _ := Parse(nil, strconv.AppendFloat(nil, b, 'e', decimals, 64))
	digits, err := raise(strconv.AppendFloat(nil, a, 'e', decimals, 64), Reduce(exponent), 17+guardDigits)
	if err != nil {
		return 0, err
	}
	return toFloat(digits, 0), nil
}
