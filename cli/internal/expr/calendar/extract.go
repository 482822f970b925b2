package calendar

import (
	"cmp"
	"strconv"

	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Extract appends a field of a date, time or timestamp, as a numeric. A field that an infinite
// value doesn't have is [value.ErrNull].
func Extract(dst []byte, kind core.Kind, v int64, unit Unit) ([]byte, error) {
	date, clock := Split(v)
	switch {
	case IsInfinite(v):
		return appendInfinite(dst, v, unit.grows())
	case kind == core.KindTime && unit == epoch:
		return appendSeconds(dst, 0, v)
	case kind == core.KindTime:
		return appendClockField(dst, v, unit)
	case kind == core.KindDate:
		return strconv.AppendInt(dst, dateField(v, unit), 10), nil
	case unit == epoch:
		return appendSeconds(dst, dateField(date, epoch), clock)
	case unit == julian:
		fraction, _ := decimal.Divide(nil, strconv.AppendInt(nil, clock, 10), strconv.AppendInt(nil, Day, 10))
		return decimal.Add(dst, strconv.AppendInt(nil, dateField(date, julian), 10), fraction)
	case unit < day:
		return appendClockField(dst, clock, unit)
	}
	return strconv.AppendInt(dst, dateField(date, unit), 10), nil
}

func dateField(date int64, unit Unit) int64 {
	t := midnight(date)
	switch unit {
	case day:
		return int64(t.Day())
	case week:
		_, w := t.ISOWeek()
		return int64(w)
	case month:
		return int64(t.Month())
	case quarter:
		return int64(t.Month()+2) / 3
	case decade:
		decades, _ := floorDiv(int64(t.Year()), 10)
		return decades
	case year, century, millennium:
		return ordinal(t.Year(), lengths[unit].Months/12)
	case isoYear:
		y, _ := t.ISOWeek()
		return ordinal(y, 1)
	case epoch:
		return t.Unix()
	case dayOfWeek:
		return int64(t.Weekday())
	case isoDayOfWeek:
		return cmp.Or(int64(t.Weekday()), 7)
	case dayOfYear:
		return int64(t.YearDay())
	case julian:
		return date - firstDay
	default: // the zone is UTC
		return 0
	}
}

// ordinal numbers the periods of so many years from 1 AD forward and from 1 BC backward, with no zero.
func ordinal(y int, years int64) int64 {
	periods, _ := floorDiv(int64(y-1), years)
	if periods >= 0 {
		periods++
	}
	return periods
}

// Extract is the function [Extract] for an interval.
func (i Interval) Extract(dst []byte, unit Unit) ([]byte, error) {
	var n int64
	switch {
	case i.IsInfinite():
		return appendInfinite(dst, i.Micros, unit.grows() || unit == hour || unit == day)
	case unit == epoch: // a year has 365.25 days, and a month 30
		return appendSeconds(dst, i.Months/12*31_557_600+(i.Months%12*30+i.Days)*86_400, i.Micros)
	case unit < day:
		return appendClockField(dst, i.Micros, unit)
	case unit == day, unit == week:
		n = i.Days / lengths[unit].Days
	case unit == month:
		n = i.Months % 12
	case unit == quarter && i.Months < 0:
		n = i.Months%12/3 - 1
	case unit == quarter:
		n = i.Months%12/3 + 1
	default:
		n = i.Months / lengths[unit].Months
	}
	return strconv.AppendInt(dst, n, 10), nil
}

func appendClockField(dst []byte, micros int64, unit Unit) ([]byte, error) {
	switch unit {
	case hour:
		return appendScaled(dst, micros/Hour, "")
	case minute:
		return appendScaled(dst, micros/Minute%60, "")
	case second:
		return appendScaled(dst, micros%Minute, "e-6")
	case milliseconds:
		return appendScaled(dst, micros%Minute, "e-3")
	default:
		return appendScaled(dst, micros%Minute, "")
	}
}

func appendScaled(dst []byte, n int64, exponent string) ([]byte, error) {
	var text [32]byte
	return decimal.Parse(dst, append(strconv.AppendInt(text[:0], n, 10), exponent...))
}

func appendSeconds(dst []byte, seconds, micros int64) ([]byte, error) {
	var whole, rest [64]byte
	fraction, _ := appendScaled(rest[:0], micros, "e-6")
	return decimal.Add(dst, strconv.AppendInt(whole[:0], seconds, 10), fraction)
}

func appendInfinite(dst []byte, sign int64, grows bool) ([]byte, error) {
	if !grows {
		return dst, value.ErrNull
	}
	if sign < 0 {
		dst = append(dst, '-')
	}
	return append(dst, "Infinity"...), nil
}
