package profile

import (
	"bytes"
	"regexp"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
)

// stringShape is the shape of one string. A date also has its format, and in `or` a second format if both fit.
type stringShape struct {
	shape      Shape
	format, or string
}

func (w *walker) shapeOf(text []byte) stringShape {
	switch {
	case len(text) == 0:
		return stringShape{shape: ShapeEmpty}
	case len(text) == 24 && isHex(text):
		return stringShape{shape: ShapeObjectID}
	case len(text) == 36 && isUUID(text):
		return stringShape{shape: ShapeUUID}
	case isInteger(text):
		return stringShape{shape: ShapeInteger}
	case isFraction(text):
		return stringShape{shape: ShapeNumber}
	case len(text) == 4 && bytes.EqualFold(text, []byte("true")), len(text) == 5 && bytes.EqualFold(text, []byte("false")):
		return stringShape{shape: ShapeBool}
	case text[0] == 'h' && (bytes.HasPrefix(text, []byte("https://")) || bytes.HasPrefix(text, []byte("http://"))) && bytes.IndexByte(text, ' ') < 0:
		return stringShape{shape: ShapeURL}
	case len(text) <= longestText && isEmail(text):
		return stringShape{shape: ShapeEmail}
	}
	return w.dates.shapeOf(text)
}

// looksLikeData reports whether a name is an id, a number, a date or an address.
func (w *walker) looksLikeData(name string) bool {
	shape := w.shapeOf([]byte(name)).shape
	return shape != "" && shape != ShapeEmpty && shape != ShapeBool
}

func isDigit(c byte) bool  { return c-'0' <= 9 }
func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }

// run counts the leading bytes of a class.
func run(text []byte, class func(byte) bool) (length int) {
	for length < len(text) && class(text[length]) {
		length++
	}
	return length
}

func isHex(text []byte) bool {
	return run(text, func(c byte) bool { return isDigit(c) || (c|0x20)-'a' < 6 }) == len(text)
}

func isUUID(t []byte) bool {
	return t[8] == '-' && t[13] == '-' && t[18] == '-' && t[23] == '-' && isHex(t[:8]) && isHex(t[9:13]) && isHex(t[14:18]) && isHex(t[19:23]) && isHex(t[24:])
}

// wholePart returns the length of the integer that text starts with, or 0. Digits with a leading zero, such as the postcode
// 01234, don't count as an integer, since a cast would change them.
func wholePart(text []byte) int {
	sign := 0
	if len(text) > 0 && text[0] == '-' {
		sign = 1
	}
	digits := run(text[sign:], isDigit)
	if digits == 0 || digits > 1 && text[sign] == '0' {
		return 0
	}
	return sign + digits
}

func isInteger(text []byte) bool { return len(text) > 0 && wholePart(text) == len(text) }

func isFraction(text []byte) bool {
	at := wholePart(text)
	return at > 0 && at+1 < len(text) && text[at] == '.' && at+1+run(text[at+1:], isDigit) == len(text)
}

func isEmail(text []byte) bool {
	at := bytes.IndexByte(text, '@')
	return at > 0 && bytes.IndexByte(text[at+1:], '.') > 0 && bytes.IndexByte(text[at+1:], '@') < 0 && bytes.IndexByte(text, ' ') < 0
}

// knownSpellings matches the formats that count as dates. The list is finite, which bounds how many shapes a field can have.
var knownSpellings = regexp.MustCompile(`^(YYYY-MM|((Dy|Day),? )?` +
	`(YYYY(-MM-|/MM/|\.MM\.)DD|DD(-MM-|/MM/|\.MM\.)YYYY|DD/MM/YY|Mon(th)? DD,? YYYY|DD( Mon(th)? |-Mon-)YYYY)` +
	`((,? |"T")HH24:MI(:SS(\.[MU]S)?)?( ?AM)?( ?("Z"|"GMT"|"UTC")?(TZH(:?TZM)?)?))?)$`)

// dateWords has the code for each word in a date, by its lower case.
var dateWords = func() map[string]string {
	words := map[string]string{"t": `"T"`, "z": `"Z"`, "gmt": `"GMT"`, "utc": `"UTC"`, "am": "AM", "pm": "AM"}
	for m := time.January; m <= time.December; m++ {
		words[strings.ToLower(m.String())] = "Month"
		words[strings.ToLower(m.String()[:3])] = "Mon"
	}
	for d := time.Sunday; d <= time.Saturday; d++ {
		words[strings.ToLower(d.String())] = "Day"
		words[strings.ToLower(d.String()[:3])] = "Dy"
	}
	return words
}()

// dateReader finds a date's spelling. It guesses a format from the text, and has to_timestamp's own parser confirm it.
type dateReader struct {
	guess    []byte
	readings map[string][]reading
}

type reading struct {
	name   string
	format *calendar.Format
}

func (d *dateReader) shapeOf(text []byte) (l stringShape) {
	const shortest, longest = 6, 100
	if len(text) < shortest || len(text) > longest || !mayStartDate(text) || !d.guessFormat(text) {
		return l
	}
	for _, r := range d.readingsOfGuess() {
		if _, err := r.format.Parse(text); err == nil && l.shape == "" {
			l = stringShape{shape: ShapeDate, format: r.name}
		} else if err == nil {
			l.or = r.name
		}
	}
	return l
}

// mayStartDate is a quick test that rules out most text before a format is guessed.
func mayStartDate(text []byte) bool {
	switch string([]byte{text[0] | 0x20, text[1] | 0x20, text[2] | 0x20}) {
	case "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec", "mon", "tue", "wed", "thu", "fri", "sat", "sun":
		return true
	}
	digits := run(text[:5], isDigit)
	return 0 < digits && digits < 5 && !isLetter(text[digits])
}

// readingsOfGuess returns the guessed format and, if there is one, its alternative: MM/DD for DD/MM, or Month for Mon.
func (d *dateReader) readingsOfGuess() []reading {
	const mostKept = 1000
	readings, known := d.readings[string(d.guess)]
	if known {
		return readings
	}
	if d.readings == nil || len(d.readings) == mostKept {
		d.readings = map[string][]reading{}
	}
	if name := string(d.guess); knownSpellings.MatchString(name) {
		if strings.Contains(name, "AM") {
			name = strings.Replace(name, "HH24", "HH12", 1)
		}
		other := strings.NewReplacer("DD/MM", "MM/DD", "DD-MM", "MM-DD", "Mon ", "Month ").Replace(name) // May is both short and in full
		for i, name := range []string{name, other} {
			if format, err := calendar.ParseFormat(name); err == nil && (i == 0 || name != readings[0].name) {
				readings = append(readings, reading{name, format})
			} else {
				break
			}
		}
	}
	d.readings[string(d.guess)] = readings
	return readings
}

// guessFormat puts a code in place of each word and number. It takes the day to come before the month.
func (d *dateReader) guessFormat(text []byte) bool {
	d.guess = d.guess[:0]
	var state dateParts
	for len(text) > 0 {
		code, length := "", 1
		switch c := text[0]; {
		case isLetter(c):
			length = run(text, isLetter)
			code = wordCode(text[:length])
			state.month = state.month || strings.HasPrefix(code, "Mon")
		case isDigit(c):
			length = run(text, isDigit)
			code = state.numberCode(length, d.guess, text[length:])
		case (c == '+' || c == '-') && state.clock > 0:
			state.zone, text = true, text[1:]
			continue
		case c == '(' && state.zone: // JavaScript adds the zone's name
			d.guess = bytes.TrimRight(d.guess, " ")
			return true
		case strings.IndexByte(" -/.,:", c) >= 0 && len(d.guess) > 0:
			d.guess, text = append(d.guess, c), text[1:]
			continue
		}
		if code == "" {
			return false
		}
		d.guess, text = append(d.guess, code...), text[length:]
	}
	return state.year && state.month
}

func wordCode(word []byte) string {
	var lower [len("september")]byte
	if len(word) > len(lower) {
		return ""
	}
	for i, c := range word {
		lower[i] = c | 0x20
	}
	return dateWords[string(lower[:len(word)])]
}

// dateParts says which parts of a date have come so far. clock counts those of the time.
type dateParts struct {
	year, month, day, zone bool
	clock                  int
}

func (p *dateParts) numberCode(digits int, before, after []byte) string {
	switch {
	case p.zone && digits == 4:
		return "TZHTZM"
	case p.zone && bytes.HasSuffix(before, []byte(":")):
		return "TZM"
	case p.zone:
		return "TZH"
	case p.clock == 3 && digits <= 3:
		return "MS"
	case p.clock == 3:
		return "US"
	case p.clock > 0 || len(after) > 0 && after[0] == ':':
		p.clock++
		return [...]string{"HH24", "MI", "SS"}[p.clock-1]
	case digits == 4 && !p.year:
		p.year = true
		return "YYYY"
	case digits > 2:
		return ""
	case !p.month && (p.year || p.day):
		p.month = true
		return "MM"
	case !p.day:
		p.day = true
		return "DD"
	default:
		p.year = true
		return "YY"
	}
}
