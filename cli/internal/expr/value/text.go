package value

import (
	"errors"
	"unicode"
	"unicode/utf8"
)

// MaxGrowth is how many bytes one call of a function such as lpad or replace may add to a text.
const MaxGrowth = 16 << 20

// ErrGrowth fails a call that would add more than [MaxGrowth].
var ErrGrowth = errors.New("the text would grow by more than 16 MiB")

// Excerpt returns text for a message: all of it if it is short, or else its start.
func Excerpt[S string | []byte](text S) string {
	end := 60
	if len(text) <= end {
		return string(text)
	}
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return string(text[:end]) + "…"
}

// CharOffset returns how many bytes the first characters of text take; all, if it has too few.
func CharOffset(text []byte, characters int) int {
	for i, c := range text {
		if utf8.RuneStart(c) {
			if characters--; characters < 0 {
				return i
			}
		}
	}
	return len(text)
}

// AppendLower appends text with each character in lower case, by Unicode's one-to-one mapping.
func AppendLower(dst, text []byte) []byte { return appendRecased(dst, text, 'A', unicode.LowerCase) }

// AppendUpper is [AppendLower] for upper case.
func AppendUpper(dst, text []byte) []byte { return appendRecased(dst, text, 'a', unicode.UpperCase) }

func appendRecased(dst, text []byte, firstToChange byte, to int) []byte {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c-firstToChange < 26:
			dst = append(dst, c^0x20)
		case c < utf8.RuneSelf:
			dst = append(dst, c)
		default:
			r, size := utf8.DecodeRune(text[i:])
			dst, i = utf8.AppendRune(dst, unicode.To(to, r)), i+size-1
		}
	}
	return dst
}
