// Package calendar does PostgreSQL's arithmetic on dates, times, timestamps and intervals.
// A date is days, and a timestamp microseconds, from [core.Epoch]; either may be infinite.
package calendar

import (
	"errors"
	"time"

	"github.com/ferry-migrate/ferry/core"
)

// Lengths of time, in microseconds.
const (
	Second = 1_000_000
	Minute = 60 * Second
	Hour   = 60 * Minute
	Day    = 24 * Hour
)

// The range of dates, and of timestamps, in days. Both start on 24 November 4714 BC.
const (
	firstDay        = -2_451_545
	endOfDates      = 2_145_031_949
	endOfTimestamps = 106_751_983
)

// The failures of arithmetic.
var (
	ErrDateRange      = errors.New("the date is out of range")
	ErrTimestampRange = errors.New("the timestamp is out of range")
	ErrIntervalRange  = errors.New("the interval is out of range")
	ErrInfinite       = errors.New("the value is infinite")
)

// IsInfinite reports whether a date or timestamp is one of the infinities.
func IsInfinite(v int64) bool { return v == core.Infinity || v == core.NegativeInfinity }

func floorDiv(a, b int64) (quotient, remainder int64) {
	if quotient, remainder = a/b, a%b; remainder < 0 {
		return quotient - 1, remainder + b
	}
	return quotient, remainder
}

// Split returns the date of a timestamp, and its time of day.
func Split(timestamp int64) (date, clock int64) {
	if IsInfinite(timestamp) {
		return timestamp, 0
	}
	return floorDiv(timestamp, Day)
}

// Join returns the timestamp that is so many microseconds after the start of a date.
func Join(date, micros int64) (int64, error) {
	if IsInfinite(date) {
		return date, nil
	}
	days, clock := floorDiv(micros, Day)
	if date += days; date < firstDay || date >= endOfTimestamps {
		return 0, ErrTimestampRange
	}
	return date*Day + clock, nil
}

// Shift adds microseconds to a timestamp.
func Shift(timestamp, micros int64) (int64, error) {
	if IsInfinite(timestamp) {
		return timestamp, nil
	}
	date, clock := Split(timestamp)
	days, rest := floorDiv(micros, Day)
	return Join(date+days, clock+rest)
}

// AddDays adds to a date.
func AddDays(date, days int64) (int64, error) {
	if IsInfinite(date) {
		return date, nil
	}
	if date += days; date < firstDay || date >= endOfDates {
		return 0, ErrDateRange
	}
	return date, nil
}

// midnight returns the start of a finite date. Its year 0 is 1 BC.
func midnight(date int64) time.Time { return time.Unix(core.Epoch+date*86_400, 0).UTC() }

// dateOf is the inverse of midnight. Months and days that are out of range carry over.
func dateOf(year, month, day int) int64 {
	return (time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Unix() - core.Epoch) / 86_400
}

func daysIn(year, month int) int { return int(dateOf(year, month+1, 1) - dateOf(year, month, 1)) }

// Add adds an interval to a timestamp: its months, which stop at a month's last day, then its
// days, then its time. Each step must stay in range.
func Add(timestamp int64, span Interval) (_ int64, err error) {
	if span.IsInfinite() {
		if IsInfinite(timestamp) && timestamp != span.Micros {
			return 0, ErrTimestampRange
		}
		return span.Micros, nil
	}
	if IsInfinite(timestamp) {
		return timestamp, nil
	}
	date, clock := Split(timestamp)
	if span.Months != 0 {
		year, month, day := midnight(date).Date()
		target := int(month) + int(span.Months)
		date = dateOf(year, target, min(day, daysIn(year, target)))
		if _, err = Join(date, clock); err != nil {
			return 0, err
		}
	}
	if timestamp, err = Join(date+span.Days, clock); err != nil {
		return 0, err
	}
	return Shift(timestamp, span.Micros)
}

// Between returns a - b, in days and time.
func Between(a, b int64) (Interval, error) {
	micros := a - b
	switch {
	case IsInfinite(a) && a == b:
		return Interval{}, ErrIntervalRange
	case IsInfinite(a) || IsInfinite(b):
		return endless(a > b), nil
	case (micros < 0) != (a < b):
		return Interval{}, ErrIntervalRange
	}
	return Interval{Days: micros / Day, Micros: micros % Day}, nil
}

// AddToTime adds an interval, times sign, to a time of day, which wraps around.
func AddToTime(clock int64, span Interval, sign int64) (int64, error) {
	if span.IsInfinite() {
		return 0, ErrInfinite
	}
	_, clock = floorDiv(clock+span.Micros%Day*sign, Day)
	return clock, nil
}

// RoundMicros rounds half away from zero to a multiple of step. It reports whether that is in range.
func RoundMicros(micros, step int64) (_ int64, ok bool) {
	rest := micros % step
	rounded := micros - rest + 2*rest/step*step
	return rounded, (rounded < 0) == (micros < 0) || rounded == 0
}
