package pattern

import (
	"bytes"
	"errors"
	"io"
	"math"
	"regexp"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

// One search takes linear time, but it may read to the end of the text before it settles on a short match. Searching again
// after each match can then take quadratic time. So the characters that are read are counted, and limited.
const (
	// quickSteps is how much work is done by regexp's fast functions, which can't be counted or stopped. Beyond it, the text is
	// fed through a reader.
	quickSteps = 1 << 24
	// Beyond that, the searches of a text may read it maxReadings times, and spareReads characters more.
	maxReadings = 8
	spareReads  = 1 << 22
)

var errRereads = errors.New("the pattern reads far ahead from each match, which takes too long on a text of this length")

// Regexp is a compiled regular expression.
type Regexp struct {
	re *regexp.Regexp
	// states is about the most steps that a character can take.
	states int
}

// Match reports whether the pattern is found in text. After a stop, its answer means nothing.
func (r Regexp) Match(text []byte, stop *value.Stop) bool {
	if len(text)*r.states <= quickSteps {
		return r.re.Match(text)
	}
	return r.re.MatchReader(&reader{rest: text, left: math.MaxInt, stop: stop})
}

// reader ends early after a stop, or when it has read all that it may.
type reader struct {
	rest []byte
	left int
	stop *value.Stop
}

func (r *reader) ReadRune() (rune, int, error) {
	if r.left--; len(r.rest) == 0 || r.left < 0 || r.stop.Requested() {
		return 0, 0, io.EOF
	}
	c, size := utf8.DecodeRune(r.rest)
	r.rest = r.rest[size:]
	return c, size, nil
}

// search finds one match after another in a text.
type search struct {
	// first is the pattern, and later the same for a place that is not the text's start.
	first, later Regexp
	text         []byte
	steps        int
	reader
}

func newSearch(first, later Regexp, text []byte, stop *value.Stop) search {
	return search{first: first, later: later, text: text, reader: reader{left: maxReadings*len(text) + spareReads, stop: stop}}
}

// from returns the places of the first match that starts at or after an offset, and of its groups; or nil.
func (s *search) from(offset int) (match []int, err error) {
	r := s.later
	if offset == 0 {
		r = s.first
	}
	if s.steps += (len(s.text) - offset) * r.states; s.steps <= quickSteps {
		match = r.re.FindSubmatchIndex(s.text[offset:])
	} else {
		if prefix, _ := r.re.LiteralPrefix(); offset > 0 && prefix != "" {
			skipped := bytes.Index(s.text[offset:], []byte(prefix))
			if skipped < 0 {
				return nil, nil
			}
			offset += skipped
		}
		counted := s.reader // a copy, so that a search which stays quick allocates none
		counted.rest = s.text[offset:]
		match = r.re.FindReaderSubmatchIndex(&counted)
		s.left = counted.left
	}
	for i := range match {
		if match[i] >= 0 {
			match[i] += offset
		}
	}
	return match, value.FailIf(s.left < 0, errRereads)
}
