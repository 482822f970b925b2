package diag

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable makes text safe for a terminal. Control characters, newlines and tabs among them,
// marks that reorder text, and bytes that are not UTF-8 become visible escapes, such as \x1b.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isControl) {
		return s
	}
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if isControl(r) || r == utf8.RuneError {
			out.WriteString(unquoted(s[:size]))
		} else {
			out.WriteRune(r)
		}
		s = s[size:]
	}
	return out.String()
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || IsLineBreak(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Bidi_Control, r)
}

// PrintableJSON makes valid JSON safe for a terminal, and changes no value. It escapes the control
// characters that JSON allows in a string as they are, such as U+009B, which starts a terminal's command.
func PrintableJSON(valid []byte) []byte {
	unescaped := func(r rune) bool { return r >= unicode.MaxASCII && isControl(r) }
	var out []byte
	for {
		at := bytes.IndexFunc(valid, unescaped)
		if at < 0 {
			return append(out, valid...)
		}
		r, size := utf8.DecodeRune(valid[at:])
		out, valid = fmt.Appendf(append(out, valid[:at]...), `\u%04x`, r), valid[at+size:]
	}
}

// JSONLine encodes a value as one line that is safe for a terminal. It does not escape <, > and &.
func JSONLine(value any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return PrintableJSON(line.Bytes()), err
}
