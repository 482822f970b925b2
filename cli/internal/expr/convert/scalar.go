package convert

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// step converts one value. A nil step leaves it as it is.
type step func(c *value.Call, v value.Value) (value.Value, error)

// keep is the step for a value that doesn't change, but must be copied into another type of Arrow array, as from boolean to
// integer.
func keep(_ *value.Call, v value.Value) (value.Value, error) { return v, nil }

func (s step) then(next step) step {
	if s == nil {
		return next
	}
	if next == nil {
		return s
	}
	return func(c *value.Call, v value.Value) (value.Value, error) {
		v, err := s(c, v)
		if err != nil {
			return v, err
		}
		return next(c, v)
	}
}

func (s step) function(result core.Type) value.Function {
	return value.Function{Result: result, Kernel: func(c *value.Call) (value.Value, error) { return s(c, c.Args[0]) }}
}

var (
	errRange     = errors.New("it is out of range")
	errRounded   = errors.New("it would be rounded")
	errTimeOfDay = errors.New("it has a time of day")
)

// scalar plans the conversion to a type that is no array or struct.
func scalar(from, to core.Type, mode Mode) (step, bool) {
	if from.Meaning != nil || to.Meaning != nil {
		return changeMeaning(from, to, mode)
	}
	change, ok := changeKind(from, to, mode)
	if from.Kind != to.Kind {
		from = core.Type{}
	}
	return change.then(limit(from, to, mode == Exact)), ok
}

func changeKind(from, to core.Type, mode Mode) (step, bool) {
	exact := mode == Exact
	switch {
	case to.Kind == core.KindJSON:
		return toJSON(from, to, exact), true
	case from.Kind == to.Kind:
		return nil, true
	case from.Kind == core.KindJSON && (to.Kind != core.KindText || mode != Cast):
		return fromJSON(from, to.Kind, mode), true
	case to.Kind == core.KindText:
		return toText(from), true
	case from.Kind == core.KindText:
		return fromText(to.Kind, exact), true
	case IsNumber(from.Kind) && IsNumber(to.Kind):
		return betweenNumbers(from.Kind, to.Kind, exact), true
	case from.Kind == core.KindBool:
		return keep, to.Kind == core.KindInt32 || exact && IsInteger(to.Kind)
	case to.Kind == core.KindBool:
		return integerToBool(exact), from.Kind == core.KindInt32 || exact && IsInteger(from.Kind)
	}
	return betweenTimes(from.Kind, to.Kind, exact)
}

func integerToBool(exact bool) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		if exact && v.Int != 0 && v.Int != 1 {
			return v, errors.New("it is neither 0 nor 1")
		}
		return value.Bool(v.Int != 0), nil
	}
}

// IsTimestamp reports whether the kind is timestamp or timestamptz, which in UTC hold the same values.
func IsTimestamp(k core.Kind) bool { return k == core.KindTimestamp || k == core.KindTimestampTZ }

func betweenTimes(from, to core.Kind, exact bool) (step, bool) {
	switch {
	case IsTimestamp(from) && IsTimestamp(to):
		return nil, true
	case from == core.KindDate && IsTimestamp(to):
		return func(_ *value.Call, v value.Value) (value.Value, error) {
			return value.IntResult(calendar.Join(v.Int, 0))
		}, true
	case IsTimestamp(from) && to == core.KindDate:
		return func(_ *value.Call, v value.Value) (value.Value, error) {
			date, clock := calendar.Split(v.Int)
			return value.Int(date), value.FailIf(exact && clock != 0, errTimeOfDay)
		}, true
	case IsTimestamp(from) && to == core.KindTime:
		return func(_ *value.Call, v value.Value) (value.Value, error) {
			_, clock := calendar.Split(v.Int)
			return value.Int(clock), value.FailIf(calendar.IsInfinite(v.Int), value.ErrNull)
		}, !exact
	case from == core.KindTime && to == core.KindInterval:
		return func(c *value.Call, v value.Value) (value.Value, error) {
			return c.Keep(calendar.Interval{Micros: v.Int}.Append(c.Buffer())), nil
		}, true
	case from == core.KindInterval && to == core.KindTime:
		return func(_ *value.Call, v value.Value) (value.Value, error) {
			i := calendar.ReadInterval(v.Bytes)
			if !exact {
				return value.IntResult(calendar.AddToTime(0, i, 1))
			}
			return value.Int(i.Micros), value.FailIf(i.Months != 0 || i.Days != 0 || i.Micros < 0 || i.Micros > calendar.Day, errRange)
		}, true
	}
	return nil, false
}

// limit returns the step that applies the length, precision or resolution of to. It is nil if every value of from is already
// within them.
func limit(from, to core.Type, exact bool) step {
	switch {
	case to.Kind == core.KindText:
		var cut step
		if to.Length > 0 && (from.Length == 0 || from.Length > to.Length) {
			cut = limitLength(to.Length, exact)
		}
		if to.Padded && (cut != nil || !from.Padded) {
			return cut.then(unpad)
		}
		return cut
	case to.Precision > 0 && (from.Precision == 0 || from.Precision > to.Precision || from.Scale != to.Scale):
		return limitDigits(to.Precision, to.Scale, exact)
	case to.Resolution > max(from.Resolution, 1):
		return limitResolution(to.Kind, to.Resolution, exact)
	}
	return nil
}

func unpad(_ *value.Call, v value.Value) (value.Value, error) {
	return value.Bytes(bytes.TrimRight(v.Bytes, " ")), nil
}

func limitLength(length int, exact bool) step {
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		if len(v.Bytes) <= length {
			return v, nil
		}
		end := value.CharOffset(v.Bytes, length)
		if exact && end < len(v.Bytes) {
			return v, fmt.Errorf("it has %d characters", utf8.RuneCount(v.Bytes))
		}
		return value.Bytes(v.Bytes[:end]), nil
	}
}

func limitDigits(precision, scale int, exact bool) step {
	return func(c *value.Call, v value.Value) (value.Value, error) {
		rounded, err := c.Result(decimal.Round(c.Buffer(), v.Bytes, scale, decimal.HalfAway))
		if err != nil || !decimal.Fits(rounded.Bytes, precision, scale) {
			return v, errRange
		}
		return rounded, value.FailIf(exact && decimal.Compare(rounded.Bytes, v.Bytes) != 0, errRounded)
	}
}

func limitResolution(kind core.Kind, resolution int64, exact bool) step {
	round := func(micros int64) (int64, error) {
		rounded, ok := calendar.RoundMicros(micros, resolution)
		if !ok {
			return 0, errRange
		}
		return rounded, value.FailIf(exact && rounded != micros, errRounded)
	}
	return func(c *value.Call, v value.Value) (_ value.Value, err error) {
		if kind != core.KindInterval {
			if calendar.IsInfinite(v.Int) {
				return v, nil
			}
			return value.IntResult(round(v.Int))
		}
		i := calendar.ReadInterval(v.Bytes)
		if !i.IsInfinite() {
			i.Micros, err = round(i.Micros)
		}
		return c.Result(i.Append(c.Buffer()), err)
	}
}
