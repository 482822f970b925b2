package calendar

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

// Layout is a format of to_char.
type Layout []layoutItem

// layoutItem appends one part of a moment.
type layoutItem func(dst []byte, t time.Time) []byte

// layoutCode makes the item of a code. The prefix FM asks for one that is not padded.
type layoutCode func(padded bool) layoutItem

func digitsCode(width int, part func(time.Time) int) layoutCode {
	return paddedCode("%0*d", width, part)
}

func wordCode(width int, word func(time.Time) string) layoutCode {
	return paddedCode("%-*s", width, word)
}

// paddedCode prints a part of a time with a format that takes a width, such as "%0*d".
func paddedCode[T int | string](format string, width int, part func(time.Time) T) layoutCode {
	return func(padded bool) layoutItem {
		width := width
		if !padded {
			width = 0
		}
		return func(dst []byte, t time.Time) []byte { return fmt.Appendf(dst, format, width, part(t)) }
	}
}

// yearOfEra counts the years before 1 from 1 BC.
func yearOfEra(year int) int { return max(year, 1-year) }

// isoWeekday counts from 1 for Monday to 7 for Sunday.
func isoWeekday(t time.Time) int { return (int(t.Weekday())+6)%7 + 1 }

var layoutCodes = func() map[string]layoutCode {
	twelve := digitsCode(2, func(t time.Time) int { return (t.Hour()+11)%12 + 1 })
	codes := map[string]layoutCode{
		"YYYY": digitsCode(4, func(t time.Time) int { return yearOfEra(t.Year()) }),
		"YY":   digitsCode(2, func(t time.Time) int { return yearOfEra(t.Year()) % 100 }),
		"IYYY": digitsCode(4, func(t time.Time) int { year, _ := t.ISOWeek(); return yearOfEra(year) }),
		"IW":   digitsCode(2, func(t time.Time) int { _, week := t.ISOWeek(); return week }),
		"ID":   digitsCode(1, isoWeekday),
		"IDDD": digitsCode(3, func(t time.Time) int { _, week := t.ISOWeek(); return 7*(week-1) + isoWeekday(t) }),
		"Q":    digitsCode(1, func(t time.Time) int { return (int(t.Month()) + 2) / 3 }),
		"MM":   digitsCode(2, func(t time.Time) int { return int(t.Month()) }),
		"DDD":  digitsCode(3, time.Time.YearDay), "DD": digitsCode(2, time.Time.Day),
		"HH24": digitsCode(2, time.Time.Hour), "HH12": twelve, "HH": twelve,
		"MI": digitsCode(2, time.Time.Minute), "SS": digitsCode(2, time.Time.Second),
		"SSSS": digitsCode(0, func(t time.Time) int { return t.Hour()*3600 + t.Minute()*60 + t.Second() }),
		"MS":   wordCode(0, func(t time.Time) string { return t.Format(".000")[1:] }),
		"US":   wordCode(0, func(t time.Time) string { return t.Format(".000000")[1:] }),
		"TZH":  wordCode(0, func(time.Time) string { return "+00" }), "TZM": wordCode(0, func(time.Time) string { return "00" }),
	}
	codes["SSSSS"] = codes["SSSS"]
	for name, code := range maps.Clone(codes) {
		codes[strings.ToLower(name)] = code
	}
	for name, layout := range map[string]string{"Month": "January", "Mon": "Jan", "Day": "Monday", "Dy": "Mon", "AM": "PM", "PM": "PM"} {
		width := 0
		if len(layout) > 3 {
			width = len("September")
		}
		for _, recase := range []func(string) string{strings.Clone, strings.ToUpper, strings.ToLower} {
			codes[recase(name)] = wordCode(width, func(t time.Time) string { return recase(t.Format(layout)) })
		}
	}
	return codes
}()

// ParseLayout reads a format such as YYYY-MM. Unlike PostgreSQL, it takes no unknown letter for text.
func ParseLayout(format string) (layout Layout, _ error) {
	for rest := format; rest != ""; {
		code, padded := rest, true
		if strings.HasPrefix(rest, "FM") || strings.HasPrefix(rest, "fm") {
			code, padded = rest[2:], false
		}
		size := min(len(code), len("Month"))
		for size > 0 && layoutCodes[code[:size]] == nil {
			size--
		}
		if size > 0 {
			layout, rest = append(layout, layoutCodes[code[:size]](padded)), code[size:]
			continue
		}
		literal, after := rest[:1], rest[1:]
		if literal == `"` {
			literal, after, _ = strings.Cut(after, `"`)
		}
		if isLetter(rest[0]) || strings.Contains(literal, `\`) {
			known := slices.DeleteFunc(slices.Sorted(maps.Keys(layoutCodes)), func(name string) bool { return name != strings.ToUpper(name) })
			return nil, fmt.Errorf("the format has an unknown code at `%s`; the codes are %s, and other letters go in double quotes",
				value.Excerpt(rest), strings.Join(known, " "))
		}
		layout, rest = append(layout, func(dst []byte, _ time.Time) []byte { return append(dst, literal...) }), after
	}
	return layout, nil
}

// Append appends a finite timestamp.
func (l Layout) Append(dst []byte, timestamp int64) []byte {
	date, clock := Split(timestamp)
	t := midnight(date).Add(time.Duration(clock) * time.Microsecond)
	for _, item := range l {
		dst = item(dst, t)
	}
	return dst
}
