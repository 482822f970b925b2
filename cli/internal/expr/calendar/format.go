package calendar

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// FromUnix returns the timestamp that is so many seconds after 1970.
func FromUnix(seconds float64) (int64, error) {
	switch micros := math.RoundToEven((seconds - core.Epoch) * Second); {
	case math.IsInf(seconds, 1):
		return core.Infinity, nil
	case math.IsInf(seconds, -1):
		return core.NegativeInfinity, nil
	case micros >= firstDay*Day && micros < endOfTimestamps*Day:
		return int64(micros), nil
	}
	return 0, ErrTimestampRange
}

// ErrFormatMismatch is text that a [Format] does not describe.
var ErrFormatMismatch = errors.New("it does not match the format")

// The parts of a timestamp that a format can give.
const (
	partYear = iota
	partMonth
	partDay
	partHour
	partMinute
	partSecond
	partMicros
	partAfternoon
	partZoneHour
	partZoneMinute
	partWeekday
	partCount
)

type formatCode struct {
	name string
	part int
}

// formatCodes has each code before those that it starts with.
var formatCodes = []formatCode{
	{"yyyy", partYear}, {"yy", partYear}, {"month", partMonth}, {"mon", partMonth}, {"mm", partMonth}, {"dd", partDay},
	{"hh24", partHour}, {"hh12", partHour}, {"hh", partHour}, {"mi", partMinute}, {"ss", partSecond},
	{"ms", partMicros}, {"us", partMicros}, {"am", partAfternoon}, {"pm", partAfternoon},
	{"tzh", partZoneHour}, {"tzm", partZoneMinute}, {"day", partWeekday}, {"dy", partWeekday},
}

// Format is a format of to_timestamp. It is stricter than PostgreSQL's: the text must have all that
// the format has, and no more.
type Format struct {
	items      []formatCode // a part of -1 marks literal text
	twelveHour bool
}

// ParseFormat reads a format such as DD/MM/YYYY HH24:MI.
func ParseFormat(format string) (*Format, error) {
	f := &Format{}
	var seen [partCount]bool
	for c := (cursor{rest: []byte(format)}); len(c.rest) > 0; {
		item := formatCode{part: -1}
		switch which := slices.IndexFunc(formatCodes, func(code formatCode) bool { return c.accept(code.name) }); {
		case which >= 0:
			if item = formatCodes[which]; seen[item.part] {
				return nil, fmt.Errorf("the format `%s` gives the part `%s` twice", value.Excerpt(format), strings.ToUpper(item.name))
			}
			seen[item.part] = true
		case c.accept(`"`):
			for _, character := range string(c.take(func(b byte) bool { return b != '"' })) {
				f.items = append(f.items, formatCode{string(character), -1})
			}
			c.accept(`"`)
			continue
		case c.at(isLetter) || c.at(isDigit):
			return nil, fmt.Errorf("the format has an unknown code at `%s`; the codes are "+
				"YYYY YY MM Mon Month DD Dy Day HH24 HH12 MI SS MS US AM TZH TZM, and other letters go in double quotes", value.Excerpt(c.rest))
		default:
			item.name, c.rest = string(c.rest[:1]), c.rest[1:]
		}
		f.items = append(f.items, item)
		f.twelveHour = f.twelveHour || item.part == partAfternoon || item.part == partHour && item.name != "hh24"
	}
	if !seen[partYear] {
		return nil, fmt.Errorf("the format `%s` has no year", value.Excerpt(format))
	}
	return f, nil
}

// Parse returns the instant that text gives. With no offset, it is in UTC.
func (f *Format) Parse(text []byte) (int64, error) {
	c := cursor{rest: text}
	parts := [partCount]int64{partMonth: 1, partDay: 1, partHour: -1, partWeekday: -1}
	zoneSign := int64(1)
	spaced := true
	for _, item := range f.items {
		spaced = len(c.take(isSpace)) > 0 || spaced
		if item.name == " " { // any run of spaces matches any other
			c.bad = c.bad || !spaced && len(c.rest) > 0
			continue
		}
		switch spaced = false; {
		case item.part == partZoneHour:
			zoneSign = cmp.Or(c.sign(), 1)
			fallthrough
		case item.part >= 0:
			parts[item.part] = c.part(item.name)
		default:
			rest, found := bytes.CutPrefix(c.rest, []byte(item.name))
			c.rest, c.bad = rest, c.bad || !found
		}
	}
	// JavaScript names the zone in parentheses after its offset, which says all that is needed.
	name := bytes.TrimSpace(c.rest)
	if f.items[len(f.items)-1].part == partZoneMinute && bytes.HasPrefix(name, []byte("(")) && bytes.HasSuffix(name, []byte(")")) {
		c.rest = nil
	}
	if !c.done() {
		return 0, ErrFormatMismatch
	}
	return f.instant(&parts, zoneSign)
}

func (f *Format) instant(parts *[partCount]int64, zoneSign int64) (int64, error) {
	hours := parts[partHour]
	if f.twelveHour && (hours == 0 || hours > 12) || hours > 23 || parts[partMinute] > 59 || parts[partSecond] > 59 ||
		parts[partZoneHour] > 15 || parts[partZoneMinute] > 59 {
		return 0, ErrNoSuchTime
	}
	if hours = max(hours, 0); f.twelveHour {
		hours = hours%12 + 12*parts[partAfternoon]
	}
	date, err := validDate(parts[partYear], parts[partMonth], parts[partDay])
	if err != nil || parts[partYear] == 0 || parts[partWeekday] >= 0 && parts[partWeekday] != int64(midnight(date).Weekday()) {
		return 0, ErrNoSuchDay
	}
	offset := zoneSign * (parts[partZoneHour]*Hour + parts[partZoneMinute]*Minute)
	return Join(date, hours*Hour+parts[partMinute]*Minute+parts[partSecond]*Second+parts[partMicros]-offset)
}

// readName reads the name of a month or a weekday, or its first three letters if short is set, and returns its number.
func readName[T interface {
	time.Month | time.Weekday
	String() string
}](c *cursor, first, last T, short bool) int64 {
	for n := first; n <= last; n++ {
		name := strings.ToLower(n.String())
		if short {
			name = name[:3]
		}
		if c.accept(name) {
			return int64(n)
		}
	}
	c.bad = true
	return 0
}

func (c *cursor) part(code string) int64 {
	switch code {
	case "yyyy":
		return c.number(4, 4)
	case "yy": // from 1970 to 2069
		return (c.number(2, 2)+30)%100 + 1970
	case "mon", "month":
		return readName(c, time.January, time.December, code == "mon")
	case "dy", "day":
		return readName(c, time.Sunday, time.Saturday, code == "dy")
	case "am", "pm":
		if c.accept("pm") {
			return 1
		}
		c.expect("am")
		return 0
	case "ms", "us":
		before, most := len(c.rest), 6
		if code == "ms" {
			most = 3
		}
		digits := c.number(1, most)
		return digits * int64(math.Pow10(6-(before-len(c.rest))))
	}
	return c.number(1, 2)
}
