package pgdump

import (
	"slices"
	"strings"
)

// Token is a word, a quoted name, a string constant, a comment or one other sign.
type Token struct {
	Text string
	// Start is its place in the text. Depth counts the brackets around it; a bracket is outside itself.
	Start, Depth int
}

// End is the place after the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Name returns the name that the token spells.
func (t Token) Name() string {
	if len(t.Text) > 1 && t.Text[0] == '"' {
		return strings.ReplaceAll(t.Text[1:len(t.Text)-1], `""`, `"`)
	}
	return t.Text
}

// Tokens are those of a statement as pg_dump prints it: keywords are in capitals, and a name is in lower case or quoted.
type Tokens []Token

// Scan splits SQL into tokens.
func Scan(sql string) (tokens Tokens) {
	s := scanner{text: sql}
	tokens = make(Tokens, 0, min(len(sql)/4, 64))
	for token, ok := s.next(); ok; token, ok = s.next() {
		tokens = append(tokens, token)
	}
	return tokens
}

// At returns a token, or an empty one beyond the ends.
func (t Tokens) At(i int) Token {
	if i < 0 || i >= len(t) {
		return Token{}
	}
	return t[i]
}

// Index returns where some keywords first stand in a row, outside any brackets that the first token is not in, or -1.
func (t Tokens) Index(keywords ...string) int {
	for i := range t {
		if t[i].Depth == t[0].Depth && t[i:].Begins(keywords...) {
			return i
		}
	}
	return -1
}

// Begins reports whether the first tokens are these keywords.
func (t Tokens) Begins(keywords ...string) bool {
	return len(t) >= len(keywords) && slices.EqualFunc(t[:len(keywords)], keywords, func(token Token, keyword string) bool { return token.Text == keyword })
}

type scanner struct {
	text      string
	at, depth int
}

func (s *scanner) next() (Token, bool) {
	rest := strings.TrimLeft(s.text[s.at:], " \t\r\n")
	if rest == "" {
		return Token{}, false
	}
	token := Token{Text: rest[:tokenLength(rest)], Start: len(s.text) - len(rest), Depth: s.depth}
	switch token.Text {
	case "(", "[":
		s.depth++
	case ")", "]":
		s.depth--
		token.Depth--
	}
	s.at = token.End()
	return token, true
}

// tokenLength measures the first token. One that is never closed takes all the text.
func tokenLength(text string) int {
	switch first := text[0]; {
	case first == '\\', strings.HasPrefix(text, "--"): // a command of psql's, or a comment
		if end := strings.IndexAny(text, "\r\n"); end >= 0 {
			return end
		}
		return len(text)
	case first == '\'', first == '"':
		return quotedLength(text, false)
	case strings.HasPrefix(text, "E'"):
		return 1 + quotedLength(text[1:], true)
	case first == '$':
		return dollarLength(text)
	case isWordByte(first):
		length := 1
		for length < len(text) && (isWordByte(text[length]) || text[length] == '$') {
			length++
		}
		return length
	}
	return 1
}

func isWordByte(b byte) bool {
	return b == '_' || b >= 0x80 || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
}

func quotedLength(text string, escapes bool) int {
	for i, quote := 1, text[0]; i < len(text); i++ {
		switch {
		case escapes && text[i] == '\\', text[i] == quote && i+1 < len(text) && text[i+1] == quote:
			i++
		case text[i] == quote:
			return i + 1
		}
	}
	return len(text)
}

func dollarLength(text string) int {
	end := 1
	for end < len(text) && isWordByte(text[end]) {
		end++
	}
	if end == len(text) || text[end] != '$' || '0' <= text[1] && text[1] <= '9' {
		return end // a parameter
	}
	tag := text[:end+1]
	if body := strings.Index(text[len(tag):], tag); body >= 0 {
		return 2*len(tag) + body
	}
	return len(text)
}
