package expr

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

var errZoneOffset = errors.New("an offset from UTC can't have days or months")

func span(v value.Value) calendar.Interval { return calendar.ReadInterval(v.Bytes) }

// spanning makes a kernel of a function that gives an interval.
func spanning(f func(args []value.Value) (calendar.Interval, error)) value.Kernel {
	return func(c *value.Call) (value.Value, error) {
		i, err := f(c.Args)
		return c.Result(i.Append(c.Buffer()), err)
	}
}

func (t table) addTimeOperators() {
	t.addSum(date, func(day, n value.Value) (value.Value, error) {
		return value.IntResult(calendar.AddDays(day.Int, n.Int))
	}, date, integer)
	t.add("-", date, func(c *value.Call) (value.Value, error) {
		return value.IntResult(calendar.AddDays(c.Args[0].Int, -c.Args[1].Int))
	}, date, integer)
	t.add("-", integer, func(c *value.Call) (value.Value, error) {
		a, b := c.Args[0].Int, c.Args[1].Int
		return value.Int(a - b), value.FailIf(calendar.IsInfinite(a) || calendar.IsInfinite(b), calendar.ErrInfinite)
	}, date, date)
	t.addSum(timestamp, func(day, timeOfDay value.Value) (value.Value, error) {
		return value.IntResult(calendar.Join(day.Int, timeOfDay.Int))
	}, date, clock)
	t.add("-", interval, spanning(func(args []value.Value) (calendar.Interval, error) {
		return calendar.Interval{Micros: args[0].Int - args[1].Int}, nil
	}), clock, clock)

	t.addShifts(date, timestamp, func(day int64, by calendar.Interval) (int64, error) {
		start, err := calendar.Join(day, 0)
		if err != nil {
			return 0, err
		}
		return calendar.Add(start, by)
	})
	t.addSum(clock, func(start, by value.Value) (value.Value, error) {
		return value.IntResult(calendar.AddToTime(start.Int, span(by), 1))
	}, clock, interval)
	t.add("-", clock, func(c *value.Call) (value.Value, error) {
		return value.IntResult(calendar.AddToTime(c.Args[0].Int, span(c.Args[1]), -1))
	}, clock, interval)
	for _, kind := range []core.Kind{timestamp, timestamptz} {
		t.addShifts(kind, kind, calendar.Add)
		t.add("-", interval, spanning(func(args []value.Value) (calendar.Interval, error) {
			return calendar.Between(args[0].Int, args[1].Int)
		}), kind, kind)
	}
	t.addIntervalOperators()
}

// addShifts adds the operators that move a kind by an interval.
func (t table) addShifts(kind, result core.Kind, add func(int64, calendar.Interval) (int64, error)) {
	t.addSum(result, func(start, by value.Value) (value.Value, error) {
		return value.IntResult(add(start.Int, span(by)))
	}, kind, interval)
	t.add("-", result, func(c *value.Call) (value.Value, error) {
		back, err := span(c.Args[1]).Negate()
		if err != nil {
			return value.Value{}, err
		}
		return value.IntResult(add(c.Args[0].Int, back))
	}, kind, interval)
}

func (t table) addIntervalOperators() {
	type args = []value.Value
	t.add("-", interval, spanning(func(a args) (calendar.Interval, error) { return span(a[0]).Negate() }), interval)
	t.add("+", interval, spanning(func(a args) (calendar.Interval, error) { return span(a[0]).Plus(span(a[1])) }), interval, interval)
	t.add("-", interval, spanning(func(a args) (calendar.Interval, error) { return span(a[0]).Minus(span(a[1])) }), interval, interval)
	t.add("*", interval, spanning(func(a args) (calendar.Interval, error) { return span(a[0]).Times(a[1].Float()) }), interval, double)
	t.add("*", interval, spanning(func(a args) (calendar.Interval, error) { return span(a[1]).Times(a[0].Float()) }), double, interval)
	t.add("/", interval, spanning(func(a args) (calendar.Interval, error) {
		if a[1].Float() == 0 {
			return calendar.Interval{}, decimal.ErrDivideByZero
		}
		return span(a[0]).Over(a[1].Float())
	}), interval, double)
}

func (t table) addTimeFunctions() {
	for _, kind := range []core.Kind{date, clock, timestamp, timestamptz, interval} {
		t.addPrepared("extract", numeric, []int{0}, extractor(kind), text, kind)
	}
	for _, kind := range []core.Kind{timestamp, timestamptz, interval} {
		t.addPrepared("date_trunc", kind, []int{0}, truncator(kind), text, kind)
	}
	t.addPrepared("date_trunc", timestamptz, []int{0, 2}, func(settings []string) (value.Kernel, error) {
		unit, unitErr := calendar.TruncationUnit(settings[0], timestamptz)
		zone, zoneErr := calendar.LoadZone(settings[1])
		return func(c *value.Call) (value.Value, error) { return value.IntResult(zone.Truncate(c.Args[1].Int, unit)) }, cmp.Or(unitErr, zoneErr)
	}, text, timestamptz, text)

	t.addZoneChange(timestamptz, timestamp, calendar.Zone.Local, 1)
	t.addZoneChange(timestamp, timestamptz, calendar.Zone.Instant, -1)

	for _, kind := range []core.Kind{timestamp, timestamptz} {
		t.addPrepared("to_char", text, []int{1}, printer, kind, text)
	}
	t.addPrepared("to_char", text, []int{1}, numberPrinter, numeric, text)
	t.add("to_timestamp", timestamptz, func(c *value.Call) (value.Value, error) {
		return value.IntResult(calendar.FromUnix(c.Args[0].Float()))
	}, double)
	t.addPrepared("to_timestamp", timestamptz, []int{1}, func(settings []string) (value.Kernel, error) {
		format, err := calendar.ParseFormat(settings[0])
		return func(c *value.Call) (value.Value, error) {
			instant, err := format.Parse(c.Args[0].Bytes)
			if err != nil {
				err = fmt.Errorf("`%s` is no timestamp: %w", value.Excerpt(c.Args[0].Bytes), err)
			}
			return value.Int(instant), err
		}, err
	}, text, text)
}

func printer(settings []string) (value.Kernel, error) {
	layout, err := calendar.ParseLayout(settings[0])
	return func(c *value.Call) (value.Value, error) {
		if calendar.IsInfinite(c.Args[0].Int) || settings[0] == "" {
			return value.Value{}, value.ErrNull
		}
		return c.Keep(layout.Append(c.Buffer(), c.Args[0].Int)), nil
	}, err
}

func extractor(kind core.Kind) func([]string) (value.Kernel, error) {
	return func(settings []string) (value.Kernel, error) {
		unit, err := calendar.Field(settings[0], kind)
		return func(c *value.Call) (value.Value, error) {
			if kind == interval {
				return c.Result(span(c.Args[1]).Extract(c.Buffer(), unit))
			}
			return c.Result(calendar.Extract(c.Buffer(), kind, c.Args[1].Int, unit))
		}, err
	}
}

func truncator(kind core.Kind) func([]string) (value.Kernel, error) {
	return func(settings []string) (value.Kernel, error) {
		unit, err := calendar.TruncationUnit(settings[0], kind)
		return func(c *value.Call) (value.Value, error) {
			if kind == interval {
				return c.Keep(span(c.Args[1]).Truncate(unit).Append(c.Buffer())), nil
			}
			return value.IntResult(calendar.Truncate(c.Args[1].Int, unit))
		}, err
	}
}

// addZoneChange adds two overloads of `at time zone`: for a zone's name, and for an offset as an interval. sign says whether
// the offset is added or subtracted.
func (t table) addZoneChange(from, to core.Kind, change func(calendar.Zone, int64) (int64, error), sign int64) {
	t.addPrepared("at time zone", to, []int{1}, func(settings []string) (value.Kernel, error) {
		zone, err := calendar.LoadZone(settings[0])
		return func(c *value.Call) (value.Value, error) { return value.IntResult(change(zone, c.Args[0].Int)) }, err
	}, from, text)
	t.add("at time zone", to, func(c *value.Call) (value.Value, error) {
		offset := span(c.Args[1])
		if (offset.Months != 0 || offset.Days != 0) && !calendar.IsInfinite(c.Args[0].Int) {
			return value.Value{}, errZoneOffset
		}
		return value.IntResult(calendar.Shift(c.Args[0].Int, sign*(offset.Micros/calendar.Second*calendar.Second)))
	}, from, interval)
}
