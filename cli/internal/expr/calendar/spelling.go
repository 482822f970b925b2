package calendar

import (
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/core"
)

// Spelling parses text that is written in one way, such as ISO 8601 or Unix seconds, and returns its timestamp.
type Spelling func(text []byte) (int64, error)

// JavaScriptFormat is the [Format] of what JavaScript's Date.toString gives.
const JavaScriptFormat = `Dy Mon DD YYYY HH24:MI:SS "GMT"TZHTZM`

// ParseSpelling reads a [Format], or the name of a common spelling.
func ParseSpelling(name string) (Spelling, error) {
	switch strings.ToLower(name) {
	case "iso":
		return parseISO, nil
	case "unix":
		return sinceUnix("1000000"), nil
	case "unix_ms":
		return sinceUnix("1000"), nil
	case "javascript":
		name = JavaScriptFormat
	}
	format, err := ParseFormat(name)
	return format.Parse, err
}

// parseISO is a cast without the words, such as `epoch`, that a cast also takes.
func parseISO(text []byte) (int64, error) {
	c := cursor{rest: text}
	c.take(isSpace)
	m, err := c.moment()
	if err != nil || !c.done() {
		return 0, ErrFormatMismatch
	}
	return Join(m.Date, m.Clock-m.Offset)
}

// sinceUnix reads a count of units since 1970. It uses decimals, since a double can't hold every microsecond.
func sinceUnix(microsPerUnit string) Spelling {
	return func(text []byte) (int64, error) {
		n, err := decimal.Parse(nil, text)
		if err == nil {
			n, err = decimal.Multiply(nil, n, []byte(microsPerUnit))
		}
		if err == nil {
			n, err = decimal.Round(nil, n, 0, decimal.HalfAway)
		}
		if err != nil || !decimal.IsFinite(n) {
			return 0, ErrFormatMismatch
		}
		micros, fits := decimal.Int64(n)
		if !fits {
			return 0, ErrTimestampRange
		}
		return Join(micros/Day-core.Epoch/86_400, micros%Day)
	}
}
