package calendar

import (
	"errors"
	"math"
	"strconv"

	"github.com/ferry-migrate/ferry/core"
)

// The failures of reading text.
var (
	ErrMomentSyntax = errors.New("it is not in the form 2024-12-31 or 2024-12-31 23:59:59.5+01:00")
	ErrTimeSyntax   = errors.New("it is not in the form 23:59 or 23:59:59.5")
	ErrNoSuchDay    = errors.New("there is no such day")
	ErrNoSuchTime   = errors.New("there is no such time of day")
)

// Moment is a date, and perhaps a time and an offset, as some text gives them.
type Moment struct {
	Date int64
	// Clock is the time of day, and Offset how far that is ahead of UTC, both in microseconds.
	Clock, Offset int64
	// Rounded says that the text had digits finer than a microsecond.
	Rounded bool
}

// cursor reads text from the left.
type cursor struct {
	rest []byte
	bad  bool
}

// accept consumes word, which is in lower case, if it comes next in any case.
func (c *cursor) accept(word string) bool {
	if len(c.rest) < len(word) {
		return false
	}
	for i := range len(word) {
		if got := c.rest[i]; got != word[i] && (!isLetter(got) || got|0x20 != word[i]) {
			return false
		}
	}
	c.rest = c.rest[len(word):]
	return true
}

func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isDigit(c byte) bool  { return c-'0' <= 9 }
func isSpace(c byte) bool  { return c == ' ' || c-'\t' < 5 }

func (c *cursor) at(class func(byte) bool) bool { return len(c.rest) > 0 && class(c.rest[0]) }

func (c *cursor) take(class func(byte) bool) []byte {
	start := c.rest
	for c.at(class) {
		c.rest = c.rest[1:]
	}
	return start[:len(start)-len(c.rest)]
}

func (c *cursor) expect(word string) { c.bad = !c.accept(word) || c.bad }

// number consumes up to most digits. Fewer than least is bad.
func (c *cursor) number(least, most int) (n int64) {
	for ; most > 0 && c.at(isDigit); least, most = least-1, most-1 {
		n, c.rest = n*10+int64(c.rest[0]-'0'), c.rest[1:]
	}
	c.bad = c.bad || least > 0
	return n
}

// sign consumes a sign, and returns -1 or 1; or 0 if there is none.
func (c *cursor) sign() int64 {
	switch {
	case c.accept("-"):
		return -1
	case c.accept("+"):
		return 1
	}
	return 0
}

// fraction consumes a point and the digits after it, if they come next.
func (c *cursor) fraction() (_ float64, digits []byte) {
	start := c.rest
	if !c.accept(".") {
		return 0, nil
	}
	digits = c.take(isDigit)
	f, err := strconv.ParseFloat(string(start[:1+len(digits)]), 64)
	c.bad = c.bad || err != nil
	return f, digits
}

// done reports whether all the text was read, and was good.
func (c *cursor) done() bool {
	c.take(isSpace)
	return !c.bad && len(c.rest) == 0
}

// infinite consumes either infinity, and returns its sign; or else 0.
func (c *cursor) infinite() int {
	switch {
	case c.accept("-infinity"):
		return -1
	case c.accept("infinity"), c.accept("+infinity"):
		return 1
	}
	return 0
}

// ParseMoment reads a date in ISO 8601's order, perhaps with a time, an offset and BC.
func ParseMoment(text []byte) (Moment, error) {
	c := cursor{rest: text}
	c.take(isSpace)
	var m Moment
	var err error
	switch sign := c.infinite(); {
	case sign > 0:
		m.Date = core.Infinity
	case sign < 0:
		m.Date = core.NegativeInfinity
	case c.accept("epoch"):
		m.Date = -core.Epoch / 86_400
	default:
		m, err = c.moment()
	}
	if !c.done() {
		return m, ErrMomentSyntax
	}
	return m, err
}

func (c *cursor) moment() (m Moment, err error) {
	before := len(c.rest)
	year := c.number(4, 8)
	var month, day int64
	if before-len(c.rest) == 8 {
		year, month, day = year/10_000, year/100%100, year%100
	} else {
		separator := "-"
		if !c.accept(separator) {
			separator = "/"
			c.expect(separator)
		}
		month = c.number(1, 2)
		c.expect(separator)
		day = c.number(1, 2)
	}
	if c.accept("t") || len(c.take(isSpace)) > 0 && c.at(isDigit) {
		m, err = c.time()
	}
	c.take(isSpace)
	if year == 0 {
		return m, ErrNoSuchDay
	}
	if !c.accept("ad") && c.accept("bc") {
		year = 1 - year
	}
	if err == nil {
		m.Date, err = validDate(year, month, day)
	}
	return m, err
}

func validDate(year, month, day int64) (int64, error) {
	if month < 1 || month > 12 || day < 1 || day > 28 && int(day) > daysIn(int(year), int(month)) {
		return 0, ErrNoSuchDay
	}
	return dateOf(int(year), int(month), int(day)), nil
}

// ParseTime reads a time of day, perhaps with an offset.
func ParseTime(text []byte) (Moment, error) {
	c := cursor{rest: text}
	c.take(isSpace)
	m, err := c.time()
	if !c.done() {
		return m, ErrTimeSyntax
	}
	return m, err
}

func (c *cursor) time() (m Moment, err error) {
	hour := c.number(1, 2)
	m.Clock, m.Rounded, err = c.minutesAndSeconds()
	c.take(isSpace)
	if afternoon := c.accept("pm"); afternoon || c.accept("am") {
		if hour > 12 {
			err = ErrNoSuchTime
		}
		if hour %= 12; afternoon {
			hour += 12
		}
	}
	if m.Clock += hour * Hour; m.Clock > Day {
		err = ErrNoSuchTime
	}
	m.Offset = c.offset()
	return m, err
}

// minutesAndSeconds reads what follows the hours. A leap second runs into the next minute.
func (c *cursor) minutesAndSeconds() (micros int64, rounded bool, err error) {
	c.expect(":")
	minutes := c.number(1, 2)
	if c.accept(":") {
		micros = c.number(1, 2) * Second
		fraction, digits := c.fraction()
		for _, digit := range digits[min(6, len(digits)):] {
			rounded = rounded || digit != '0'
		}
		micros += int64(math.RoundToEven(fraction * Second))
	}
	if minutes > 59 || micros >= Minute+Second {
		err = ErrNoSuchTime
	}
	return minutes*Minute + micros, rounded, err
}

// offset reads Z, UTC, +01, +0100, +01:00 or +01:00:30, if one comes next.
func (c *cursor) offset() int64 {
	c.take(isSpace)
	if c.accept("z") || c.accept("utc") || c.accept("gmt") {
		return 0
	}
	sign := c.sign()
	if sign == 0 {
		return 0
	}
	before := len(c.rest)
	hours, minutes, seconds := c.number(1, 4), int64(0), int64(0)
	if before-len(c.rest) > 2 {
		hours, minutes = hours/100, hours%100
	} else if c.accept(":") {
		if minutes = c.number(2, 2); c.accept(":") {
			seconds = c.number(2, 2)
		}
	}
	c.bad = c.bad || hours > 15 || minutes > 59 || seconds > 59
	return sign * (hours*Hour + minutes*Minute + seconds*Second)
}
