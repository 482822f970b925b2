package calendar

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"math/bits"
	"strings"
)

// ErrIntervalSyntax is text that is no interval.
var ErrIntervalSyntax = errors.New("it is not in the form 1 year 2 months 3 days 04:05:06 or P1Y2M3DT4H5M6S")

// lengths has the units that an interval can be counted in.
var lengths = map[Unit]Interval{
	millennium: {Months: 12_000}, century: {Months: 1200}, decade: {Months: 120}, year: {Months: 12}, month: {Months: 1},
	week: {Days: 7}, day: {Days: 1},
	hour: {Micros: Hour}, minute: {Micros: Minute}, second: {Micros: Second}, milliseconds: {Micros: 1000}, microseconds: {Micros: 1},
}

// intervalReader adds up the parts of an interval's text.
type intervalReader struct {
	cursor
	total   Interval
	seen    uint32 // a bit for each Unit
	rounded bool
	err     error
}

// ParseInterval reads an interval as PostgreSQL prints it, in words, or as an ISO 8601 duration.
// It reports whether it had to round, to a microsecond or to a month.
func ParseInterval(text []byte) (_ Interval, rounded bool, err error) {
	r := intervalReader{cursor: cursor{rest: text}}
	r.take(isSpace)
	switch sign := r.infinite(); {
	case sign != 0:
		r.total, r.seen = endless(sign > 0), 1
	case r.accept("p"):
		r.designators()
	default:
		r.words()
	}
	if !r.done() || r.seen == 0 {
		return Interval{}, false, ErrIntervalSyntax
	}
	return r.total, r.rounded, r.err
}

func (r *intervalReader) words() {
	r.accept("@")
	for !r.done() && !r.bad {
		if r.accept("ago") {
			total, err := r.total.Negate()
			r.total, r.err = total, cmp.Or(r.err, err)
			return
		}
		sign, whole := r.whole()
		var word []byte
		if bytes.HasPrefix(r.rest, []byte(":")) {
			r.clock(sign, whole)
		} else if fraction, _ := r.fraction(); r.done() {
			r.add(second, sign, whole, fraction)
		} else {
			word = r.take(isLetter)
			r.add(units[strings.ToLower(string(word))], sign, whole, fraction)
		}
		// Only a unit of one letter may run into the next number, as in 1h30m.
		r.bad = r.bad || len(r.rest) > 0 && !r.at(isSpace) && (len(word) != 1 || !r.at(isDigit))
	}
}

// whole reads a number as far as its point.
func (r *intervalReader) whole() (sign, n int64) {
	if bytes.HasPrefix(r.rest, []byte(".")) {
		return 1, 0
	}
	sign, n = cmp.Or(r.sign(), 1), r.number(1, 18)
	r.bad = r.bad || r.at(isDigit)
	return sign, n
}

func (r *intervalReader) clock(sign, hours int64) {
	micros, rounded, err := r.minutesAndSeconds()
	r.rounded, r.bad = r.rounded || rounded, r.bad || err != nil || r.seen&(1<<minute|1<<second|1<<milliseconds) != 0
	r.add(hour, sign, hours, 0)
	r.add(microseconds, sign, micros, 0)
	r.seen |= 1<<minute | 1<<second | 1<<milliseconds
}

func (r *intervalReader) designators() {
	letters, meanings := "YMWD", []Unit{year, month, week, day}
	for len(r.rest) > 0 && !r.bad {
		if r.accept("t") {
			letters, meanings = "HMS", []Unit{hour, minute, second}
		}
		sign, whole := r.whole()
		fraction, _ := r.fraction()
		fraction = float64(whole) + fraction - float64(whole) // here PostgreSQL reads both as one float
		which := -1
		if len(r.rest) > 0 {
			which, r.rest = strings.IndexByte(letters, r.rest[0]), r.rest[1:]
		}
		if r.bad = r.bad || which < 0; !r.bad {
			r.add(meanings[which], sign, whole, fraction)
		}
	}
}

// add counts so many of a unit. A fraction of years is rounded to months, and others spill downward.
func (r *intervalReader) add(unit Unit, sign, whole int64, fraction float64) {
	length, known := lengths[unit]
	r.bad = r.bad || !known || r.seen&(1<<unit) != 0
	r.seen |= 1 << unit
	if high, low := bits.Mul64(uint64(whole), uint64(length.Months+length.Days+length.Micros)); high != 0 || low > math.MaxInt64 {
		r.err = ErrIntervalRange
	}
	var spill Interval
	if length.Months > 1 {
		spill.Months = r.round(fraction*float64(length.Months), 1e-9)
	} else {
		days, rest := math.Modf(fraction * float64(length.Months*30+length.Days))
		spill = Interval{Days: int64(days), Micros: r.round(rest*Day+fraction*float64(length.Micros), 1e-3)}
	}
	for _, part := range []Interval{{whole * length.Months, whole * length.Days, whole * length.Micros}, spill} {
		total, err := r.total.Plus(Interval{sign * part.Months, sign * part.Days, sign * part.Micros})
		r.total, r.err = total, cmp.Or(r.err, err)
	}
}

// round notes a change that is more than the noise of binary fractions.
func (r *intervalReader) round(f, noise float64) int64 {
	r.rounded = r.rounded || math.Abs(f-math.Round(f)) > noise
	return int64(math.RoundToEven(f))
}
