package expr

import (
	"fmt"
	"math"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

func (t table) addNumbers() {
	for _, kind := range ladderOf(numeric) {
		t.add("+", kind, func(c *value.Call) (value.Value, error) { return c.Args[0], nil }, kind)
	}
	t.addIntegers(smallint)
	t.addIntegers(integer)
	t.addIntegers(bigint)
	t.addFloats()
	t.addNumerics()
	t.addRounding("round", decimal.HalfAway, math.RoundToEven)
	t.addRounding("trunc", decimal.TowardZero, math.Trunc)
	t.addRounding("ceil", decimal.Ceiling, math.Ceil)
	t.addRounding("floor", decimal.Floor, math.Floor)
	t["ceiling"] = t["ceil"]
}

func outOfRange(kind core.Kind) error { return fmt.Errorf("the result is out of range for `%s`", kind) }

func (t table) addIntegers(kind core.Kind) {
	bits, overflow := convert.Bits(kind), outOfRange(kind)
	checked := func(result int64, wrapped bool) (value.Value, error) {
		return value.Int(result), value.FailIf(wrapped || !convert.FitsBits(result, bits), overflow)
	}
	t.add("+", kind, func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Int, c.Args[1].Int
		return checked(a+b, (a+b < a) != (b < 0))
	}, kind, kind)
	t.add("-", kind, func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Int, c.Args[1].Int
		return checked(a-b, (a-b > a) != (b < 0))
	}, kind, kind)
	t.add("*", kind, func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Int, c.Args[1].Int
		small := convert.FitsBits(a, 32) && convert.FitsBits(b, 32)
		return checked(a*b, !small && b != 0 && (a*b/b != a || a == math.MinInt64 && b == -1))
	}, kind, kind)
	t.add("/", kind, func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Int, c.Args[1].Int
		if b == 0 {
			return value.Value{}, decimal.ErrDivideByZero
		}
		return checked(a/b, a == math.MinInt64 && b == -1)
	}, kind, kind)
	t.add("%", kind, func(c *value.Call) (value.Value, error) {
		if c.Args[1].Int == 0 {
			return value.Value{}, decimal.ErrDivideByZero
		}
		return value.Int(c.Args[0].Int % c.Args[1].Int), nil
	}, kind, kind)
	t.add("-", kind, func(c *value.Call) (value.Value, error) {
		return checked(-c.Args[0].Int, c.Args[0].Int == math.MinInt64)
	}, kind)
	t.add("abs", kind, func(c *value.Call) (value.Value, error) {
		return checked(max(c.Args[0].Int, -c.Args[0].Int), c.Args[0].Int == math.MinInt64)
	}, kind)
}

func (t table) addFloats() {
	for _, operator := range []string{"+", "-", "*", "/"} {
		t.add(operator, single, floatOperator(operator[0], single), single, single)
		kernel := floatOperator(operator[0], double)
		t.add(operator, double, kernel, double, double)
		t.add(operator, double, kernel, single, double)
		t.add(operator, double, kernel, double, single)
	}
	t.add("^", double, func(c *value.Call) (value.Value, error) {
		power, err := decimal.FloatPower(c.Args[0].Float(), c.Args[1].Float())
		return value.Float(power), err
	}, double, double)
	for _, kind := range []core.Kind{single, double} {
		t.add("-", kind, floatFunction(func(f float64) float64 { return -f }), kind)
		t.add("abs", kind, floatFunction(math.Abs), kind)
	}
}

func floatFunction(f func(float64) float64) value.Kernel {
	return func(c *value.Call) (value.Value, error) { return value.Float(f(c.Args[0].Float())), nil }
}

// floatOperator fails a result that becomes infinite, or a product or quotient that vanishes.
func floatOperator(operator byte, kind core.Kind) value.Kernel {
	overflow, narrow := outOfRange(kind), kind == single
	return func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Float(), c.Args[1].Float()
		var result float64
		mayVanish := true
		switch operator {
		case '+':
			result = a + b
		case '-':
			result = a - b
		case '*':
			result, mayVanish = a*b, a == 0 || b == 0
		default:
			if b == 0 && !math.IsNaN(a) {
				return value.Value{}, decimal.ErrDivideByZero
			}
			result, mayVanish = a/b, a == 0 || math.IsInf(b, 0)
		}
		if narrow {
			result = float64(float32(result))
		}
		escaped := math.IsInf(result, 0) && !math.IsInf(a, 0) && !math.IsInf(b, 0)
		return value.Float(result), value.FailIf(escaped || result == 0 && !mayVanish, overflow)
	}
}

func (t table) addNumerics() {
	for operator, f := range map[string]func(dst, a, b []byte) ([]byte, error){
		"+": decimal.Add, "-": decimal.Subtract, "*": decimal.Multiply, "/": decimal.Divide, "%": decimal.Modulo, "^": decimal.Power,
	} {
		t.add(operator, numeric, func(c *value.Call) (value.Value, error) {
			return c.Result(f(c.Buffer(), c.Args[0].Bytes, c.Args[1].Bytes))
		}, numeric, numeric)
	}
	t.add("-", numeric, appending(decimal.Negate), numeric)
	t.add("abs", numeric, func(c *value.Call) (value.Value, error) { return value.Bytes(decimal.Abs(c.Args[0].Bytes)), nil }, numeric)
}

func numberPrinter(settings []string) (value.Kernel, error) {
	layout, err := decimal.ParseLayout(settings[0])
	return func(c *value.Call) (value.Value, error) { return c.Result(layout.Append(c.Buffer(), c.Args[0].Bytes)) }, err
}

// appending makes a kernel of a function from bytes to bytes.
func appending(f func(dst, arg []byte) []byte) value.Kernel {
	return func(c *value.Call) (value.Value, error) { return c.Keep(f(c.Buffer(), c.Args[0].Bytes)), nil }
}

func (t table) addRounding(name string, rounding decimal.Rounding, float func(float64) float64) {
	t.add(name, double, floatFunction(float), double)
	t.add(name, numeric, func(c *value.Call) (value.Value, error) {
		return c.Result(decimal.Round(c.Buffer(), c.Args[0].Bytes, 0, rounding))
	}, numeric)
	if name == "round" || name == "trunc" {
		t.add(name, numeric, func(c *value.Call) (value.Value, error) {
			return c.Result(decimal.Round(c.Buffer(), c.Args[0].Bytes, int(c.Args[1].Int), rounding))
		}, numeric, integer)
	}
}
