package convert

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// IsInteger reports whether the kind is smallint, integer or bigint.
func IsInteger(k core.Kind) bool {
	return k == core.KindInt16 || k == core.KindInt32 || k == core.KindInt64
}

// IsFloat reports whether the kind is real or double precision.
func IsFloat(k core.Kind) bool { return k == core.KindFloat32 || k == core.KindFloat64 }

// IsNumber reports whether the kind is an integer, a float or numeric.
func IsNumber(k core.Kind) bool { return IsInteger(k) || IsFloat(k) || k == core.KindNumeric }

// Bits returns the width of an integer or a float.
func Bits(k core.Kind) int {
	switch k {
	case core.KindInt16:
		return 16
	case core.KindInt32, core.KindFloat32:
		return 32
	default:
		return 64
	}
}

// FitsBits reports whether n fits a signed integer of that width.
func FitsBits(n int64, bits int) bool { return n>>(bits-1) == n>>63 }

var errFraction = errors.New("it has a fraction")

func betweenNumbers(from, to core.Kind, exact bool) step {
	bits := Bits(to)
	switch {
	case IsInteger(from) && IsInteger(to), IsFloat(from) && IsFloat(to):
		if Bits(from) <= bits {
			return nil
		}
		if IsFloat(to) {
			return doubleToReal(exact)
		}
		return func(_ *value.Call, v value.Value) (value.Value, error) {
			return v, value.FailIf(!FitsBits(v.Int, bits), errRange)
		}
	case IsInteger(from) && IsFloat(to):
		return integerToFloat(bits, exact)
	case IsInteger(from):
		return toText(core.Type{Kind: from})
	case IsFloat(from) && IsInteger(to):
		return floatToInteger(bits, exact)
	case IsFloat(from):
		return floatToNumeric(Bits(from), exact)
	case IsInteger(to):
		return numericToInteger(bits, exact)
	case exact:
		return numericToFloatExactly(bits)
	}
	return parseFloat(bits)
}

func doubleToReal(exact bool) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		double := v.Float()
		single := float64(float32(double))
		if math.IsInf(single, 0) != math.IsInf(double, 0) || (single == 0) != (double == 0) {
			return v, errRange
		}
		return value.Float(single), value.FailIf(exact && single != double && !math.IsNaN(double), errRounded)
	}
}

func integerToFloat(bits int, exact bool) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		f := float64(v.Int)
		if bits == 32 {
			f = float64(float32(v.Int))
		}
		return value.Float(f), value.FailIf(exact && (f >= 1<<63 || int64(f) != v.Int), errRounded)
	}
}

func floatToInteger(bits int, exact bool) step {
	bound := math.Ldexp(1, bits-1)
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		whole := math.RoundToEven(v.Float())
		if whole >= -bound && whole < bound {
			return value.Int(int64(whole)), value.FailIf(exact && whole != v.Float(), errFraction)
		}
		return v, errRange
	}
}

// floatToNumeric converts a float. An exact conversion gives a whole float's true value, and for any other the shortest decimal
// that reads back as that float. A cast keeps 15 significant digits, or 6 for a real, as PostgreSQL's does.
func floatToNumeric(bits int, exact bool) step {
	digits := -1
	if !exact && bits == 32 {
		digits = 6
	} else if !exact {
		digits = 15
	}
	return func(c *value.Call, v value.Value) (value.Value, error) {
		var text [32]byte
		if f := v.Float(); exact && f == math.Trunc(f) {
			return c.Result(decimal.Parse(c.Buffer(), strconv.AppendFloat(text[:0], f, 'f', 0, bits)))
		}
		return c.Result(decimal.Parse(c.Buffer(), strconv.AppendFloat(text[:0], v.Float(), 'g', digits, bits)))
	}
}

func numericToInteger(bits int, exact bool) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		n, ok := decimal.Int64(v.Bytes)
		if !ok || !FitsBits(n, bits) {
			return v, errRange
		}
		return value.Int(n), value.FailIf(exact && !decimal.IsWhole(v.Bytes), errFraction)
	}
}

// numericToFloatExactly takes a number that is a float's shortest decimal, such as 0.1, or its
// true value, such as 2 to the 60th.
func numericToFloatExactly(bits int) step {
	parse := parseFloat(bits)
	return func(c *value.Call, v value.Value) (value.Value, error) {
		f, err := parse(c, v)
		if err != nil || !decimal.IsFinite(v.Bytes) {
			return f, err
		}
		for _, decimals := range []int{-1, 1074} { // no float has more
			if decimal.Compare(strconv.AppendFloat(c.Buffer(), f.Float(), 'f', decimals, bits), v.Bytes) == 0 {
				return f, nil
			}
		}
		return v, errRounded
	}
}

func parseFloat(bits int) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		f, err := strconv.ParseFloat(string(v.Bytes), bits)
		if errors.Is(err, strconv.ErrSyntax) || bytes.ContainsAny(v.Bytes, "xX_") {
			return v, decimal.ErrSyntax
		}
		if f == 0 {
			digits := bytes.TrimLeft(v.Bytes, "+-0.")
			err = value.FailIf(len(digits) > 0 && digits[0]|0x20 != 'e', errRange)
		}
		return value.Float(f), value.FailIf(err != nil, errRange)
	}
}

func parseInteger(bits int) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		n, err := strconv.ParseInt(string(v.Bytes), 10, bits)
		if errors.Is(err, strconv.ErrRange) {
			return v, errRange
		}
		return value.Int(n), value.FailIf(err != nil, errNotInteger)
	}
}

var errNotInteger = errors.New("it is not a whole number")

func parseNumeric(c *value.Call, v value.Value) (value.Value, error) {
	return c.Result(decimal.Parse(c.Buffer(), v.Bytes))
}
