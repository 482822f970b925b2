package decimal

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// layoutForm has FM, text, the places before the point, those after it, and more text.
var layoutForm = regexp.MustCompile(`^(?i:(FM)?)((?:[$%# ]|"[^"\\]*")*)([09](?:,?[09])*)(?:\.([09]+))?((?:[$%# ]|"[^"\\]*")*)$`)

const longestLayout = 1000

var (
	errLayout = errors.New("a number's format is perhaps FM, then places such as 9,990.00; before and after them go only $, %, #, spaces and text in double quotes")
	errLong   = fmt.Errorf("a number's format has at most %d bytes", longestLayout)
	errNoSize = errors.New("`to_char` takes only finite numbers")
)

// Layout is a format of to_char for numbers.
type Layout struct {
	unpadded                        bool
	prefix, whole, fraction, suffix string
}

// ParseLayout reads a format such as FM9,990.00.
func ParseLayout(format string) (*Layout, error) {
	if len(format) > longestLayout {
		return nil, errLong
	}
	parts := layoutForm.FindStringSubmatch(format)
	if parts == nil {
		return nil, errLayout
	}
	return &Layout{parts[1] != "", strings.ReplaceAll(parts[2], `"`, ""), parts[3], parts[4], strings.ReplaceAll(parts[5], `"`, "")}, nil
}

// Append writes a number as PostgreSQL does, with # in every place if it doesn't fit.
func (l *Layout) Append(dst, n []byte) ([]byte, error) {
	if !IsFinite(n) {
		return dst, errNoSize
	}
	n, err := Round(nil, n, len(l.fraction), HalfAway)
	if err != nil {
		return dst, err
	}
	whole, fraction := split(Abs(n))
	places := len(l.whole) - strings.Count(l.whole, ",")
	if len(whole) > places {
		whole, fraction = bytes.Repeat([]byte("#"), places), bytes.Repeat([]byte("#"), len(l.fraction))
	}
	if l.unpadded {
		fraction = fraction[:max(len(bytes.TrimRight(fraction, "0")), strings.LastIndexByte(l.fraction, '0')+1)]
	}
	// A lone zero is left out before a fraction, unless a place asks for it.
	if string(whole) == "0" && len(fraction) > 0 && !strings.Contains(l.whole, "0") {
		whole = nil
	}
	var shown []byte
	for _, place := range []byte(l.whole) {
		switch {
		case place == ',' && len(shown) > 0:
			shown = append(shown, ',')
		case place == ',':
		default:
			if places--; places < len(whole) {
				shown = append(shown, whole[len(whole)-1-places])
			} else if place == '0' || len(shown) > 0 {
				shown = append(shown, '0')
			}
		}
	}
	if Sign(n) < 0 {
		shown = append([]byte("-"), shown...)
	}
	if dst = append(dst, l.prefix...); !l.unpadded {
		dst = append(dst, strings.Repeat(" ", len(l.whole)+1-len(shown))...)
	}
	if dst = append(dst, shown...); l.fraction != "" {
		dst = append(append(dst, '.'), fraction...)
	}
	return append(dst, l.suffix...), nil
}
