package diag

import (
	"fmt"
	"html"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// spelling is a secret, as a list of the ways to write each of its characters. For example, @ may be %40 or \u0040.
// Encoders disagree on which characters they escape, so any mix of the ways is a match.
type spelling []*character

type character struct {
	raw     string
	escapes []string // these match in either case
}

// escapeStarts holds the first byte of every escape.
const escapeStarts = "%\\+'\"&\xef"

func spell(secret string) spelling {
	var s spelling
	known := map[string]*character{}
	for secret != "" {
		_, size := utf8.DecodeRuneInString(secret)
		raw := secret[:size]
		if known[raw] == nil {
			known[raw] = &character{raw, escapesOf(raw)}
		}
		s, secret = append(s, known[raw]), secret[size:]
	}
	return s
}

func escapesOf(raw string) []string {
	r, _ := utf8.DecodeRuneInString(raw)
	var percent, hex, units string
	for _, b := range []byte(raw) {
		percent += fmt.Sprintf("%%%02x", b)
		hex += fmt.Sprintf(`\x%02x`, b)
	}
	for _, unit := range utf16.Encode([]rune{r}) {
		units += fmt.Sprintf(`\u%04x`, unit)
	}
	escapes := []string{
		percent, strings.ReplaceAll(percent, "%", "%25"), hex, units, string(r),
		fmt.Sprintf(`\U%08x`, r), fmt.Sprintf(`\x%02x`, r), fmt.Sprintf("&#%d;", r), html.EscapeString(raw), unquoted(raw),
	}
	escapes = append(escapes, map[rune][]string{
		' ': {"+", `\ `, "%2b"}, '\'': {"''", `\'`}, '"': {`""`, "&quot;"}, '/': {`\/`},
		0: {`\0`}, 0x1b: {`\e`}, 0x85: {`\N`}, 0xa0: {`\_`}, 0x2028: {`\L`}, 0x2029: {`\P`},
	}[r]...)
	escapes = slices.DeleteFunc(escapes, func(escape string) bool { return escape == raw })
	for _, escape := range escapes {
		escapes = append(escapes, unquoted(escape)) // a quoted message is often quoted again
	}
	slices.Sort(escapes)
	return slices.Compact(escapes)
}

// unquoted is Go's quoting without the quotes around it.
func unquoted(s string) string {
	quoted := strconv.Quote(s)
	return quoted[1 : len(quoted)-1]
}

// matches yields the range of each occurrence in text.
func (s spelling) matches(text string) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for start := 0; start+len(s) <= len(text); start++ {
			if text[start] != s[0].raw[0] && strings.IndexByte(escapeStarts, text[start]) < 0 {
				continue
			}
			if end := s.longestAt(text, start); end > start && !yield(start, end) {
				return
			}
		}
	}
}

// longestAt returns the end of the longest match that begins at start, or start if there is none. It tracks all
// possible matches at once, since `%` and `\` may be either plain characters or the start of an escape.
func (s spelling) longestAt(text string, start int) int {
	ends, next := append(make([]int, 0, 8), start), make([]int, 0, 8)
	for _, c := range s {
		for _, at := range ends {
			next = c.appendEnds(next, text, at)
		}
		if len(next) == 0 {
			return start
		}
		slices.Sort(next)
		ends, next = slices.Compact(next), ends[:0]
	}
	return ends[len(ends)-1]
}

func (c *character) appendEnds(ends []int, text string, at int) []int {
	if strings.HasPrefix(text[at:], c.raw) {
		ends = append(ends, at+len(c.raw))
	}
	for _, escape := range c.escapes {
		if end := at + len(escape); end <= len(text) && text[at] == escape[0] && strings.EqualFold(text[at:end], escape) {
			ends = append(ends, end)
		}
	}
	return ends
}
