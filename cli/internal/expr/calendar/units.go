package calendar

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Unit is a length of time, or a field of a timestamp.
type Unit int

// The lengths come first, from the shortest.
const (
	microseconds Unit = iota + 1
	milliseconds
	second
	minute
	hour
	day
	week
	month
	quarter
	year
	decade
	century
	millennium
	epoch
	dayOfWeek
	isoDayOfWeek
	dayOfYear
	isoYear
	julian
	timezone
)

var units = func() map[string]Unit {
	byName := map[string]Unit{}
	for unit, names := range map[Unit]string{
		microseconds: "microseconds microsecond us usec usecs", milliseconds: "milliseconds millisecond ms msec msecs",
		second: "second seconds s sec secs", minute: "minute minutes m min mins", hour: "hour hours h hr hrs",
		day: "day days d", week: "week weeks w", month: "month months mon mons", quarter: "quarter qtr",
		year: "year years y yr yrs", decade: "decade decades", century: "century centuries", millennium: "millennium millennia",
		epoch: "epoch", dayOfWeek: "dow", isoDayOfWeek: "isodow", dayOfYear: "doy", isoYear: "isoyear", julian: "julian",
		timezone: "timezone timezone_hour timezone_minute",
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = unit
		}
	}
	return byName
}()

// TruncationUnit returns the unit of that name, if date_trunc can cut the kind to it.
func TruncationUnit(name string, kind core.Kind) (Unit, error) {
	return findUnit(name, kind, func(u Unit) bool { return u <= millennium && (u != week || kind != core.KindInterval) })
}

// Field returns the unit of that name, if extract can take it from the kind.
func Field(name string, kind core.Kind) (Unit, error) {
	return findUnit(name, kind, func(u Unit) bool {
		switch kind {
		case core.KindDate:
			return u >= day && u != timezone
		case core.KindTime:
			return u <= hour || u == epoch
		case core.KindInterval:
			return u <= epoch
		default:
			return u != timezone || kind == core.KindTimestampTZ
		}
	})
}

func findUnit(name string, kind core.Kind, suits func(Unit) bool) (Unit, error) {
	unit, known := units[strings.ToLower(name)]
	switch {
	case !known:
		return 0, fmt.Errorf("unknown unit `%s`; use one such as year, month, day, hour, second or milliseconds", value.Excerpt(name))
	case !suits(unit):
		return 0, fmt.Errorf("the unit `%s` does not apply to `%s` here", name, kind)
	}
	return unit, nil
}

// Truncate returns the start of the unit that a timestamp is in.
func Truncate(timestamp int64, unit Unit) (int64, error) {
	if IsInfinite(timestamp) {
		return timestamp, nil
	}
	date, clock := Split(timestamp)
	if unit < day {
		return timestamp - clock%lengths[unit].Micros, nil
	}
	y, m, _ := midnight(date).Date()
	switch years := lengths[unit].Months / 12; unit {
	case day:
	case week:
		date -= dateField(date, isoDayOfWeek) - 1
	case month:
		date = dateOf(y, int(m), 1)
	case quarter:
		date = dateOf(y, int(m-1)/3*3+1, 1)
	case year, decade:
		_, excess := floorDiv(int64(y), years)
		date = dateOf(y-int(excess), 1, 1)
	default: // a century starts in a year that ends in 1
		_, excess := floorDiv(int64(y-1), years)
		date = dateOf(y-int(excess), 1, 1)
	}
	return Join(date, 0)
}

// Truncate is the function [Truncate] by the zone's clocks.
func (z Zone) Truncate(instant int64, unit Unit) (int64, error) {
	local, err := z.Local(instant)
	if err != nil || IsInfinite(instant) {
		return local, err
	}
	start, err := Truncate(local, unit)
	if err != nil || unit < day {
		return instant - (local - start), err
	}
	return z.Instant(start)
}

// Truncate drops the parts of an interval that are finer than the unit.
func (i Interval) Truncate(unit Unit) Interval {
	switch {
	case i.IsInfinite():
		return i
	case unit < day:
		return Interval{i.Months, i.Days, i.Micros - i.Micros%lengths[unit].Micros}
	case unit == day:
		return Interval{Months: i.Months, Days: i.Days}
	case unit == quarter:
		return Interval{Months: i.Months - i.Months%3}
	}
	return Interval{Months: i.Months - i.Months%lengths[unit].Months}
}

// grows reports whether a field has no bound, so that it is infinite for an infinite value.
func (u Unit) grows() bool {
	return slices.Contains([]Unit{year, decade, century, millennium, epoch, isoYear, julian}, u)
}
