package config

import (
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// span is a range of a source's characters.
type span struct{ start, end int }

// cursor reads a scalar as it is written.
type cursor struct {
	runes []rune
	at    int
	style yaml.Style
}

const (
	quotedStyles = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle
	blockStyles  = yaml.LiteralStyle | yaml.FoldedStyle
)

// cursorAt starts after the node's anchor and tag.
func cursorAt(source *diag.Source, raw *yaml.Node) *cursor {
	c := &cursor{source.Runes, source.Offset(raw.Line, raw.Column), raw.Style}
	for raw.Value != "" && strings.ContainsRune("&!#", c.peek(0)) {
		if c.peek(0) == '#' {
			c.skipUntil(diag.IsLineBreak)
		}
		c.skipUntil(unicode.IsSpace)
		c.skipUntil(func(r rune) bool { return !unicode.IsSpace(r) })
	}
	return c
}

func (c *cursor) peek(ahead int) rune {
	if c.at+ahead >= len(c.runes) {
		return 0
	}
	return c.runes[c.at+ahead]
}

func (c *cursor) skipUntil(stop func(rune) bool) {
	for c.at < len(c.runes) && !stop(c.runes[c.at]) {
		c.at++
	}
}

// next returns the character that the text at the cursor stands for, as far as telling white
// space from the rest needs it, and the length of that text.
func (c *cursor) next() (rune, int) {
	r, following := c.peek(0), c.peek(1)
	switch {
	case r == '\'' && following == '\'' && c.style&yaml.SingleQuotedStyle != 0:
		return r, 2
	case r != '\\' || c.style&yaml.DoubleQuotedStyle == 0:
		return r, 1
	}
	if i := strings.IndexRune("xuU", following); i >= 0 {
		size := min(2+2<<i, len(c.runes)-c.at)
		code, _ := strconv.ParseInt(string(c.runes[c.at+2:c.at+size]), 16, 32) // the parser has accepted it
		return rune(code), size
	}
	if i := strings.IndexRune("tnvfrN_LP", following); i >= 0 {
		return []rune("\t\n\v\f\r\u0085\u00a0\u2028\u2029")[i], 2
	}
	return following, 2
}

// align calls visit with each character's offset in value and its place in the source. In every
// style, folding and indentation add or drop only white space, so all else lines up one to one.
func (c *cursor) align(value string, visit func(offset int, written span)) {
	if c.style&quotedStyles != 0 {
		c.at++
	} else if c.style&blockStyles != 0 {
		c.skipUntil(diag.IsLineBreak)
	}
	for offset, want := range value {
		r, size := c.next()
		for !unicode.IsSpace(want) && unicode.IsSpace(r) {
			c.at += size
			r, size = c.next()
		}
		if unicode.IsSpace(want) && r != want {
			size = 0
		}
		written := span{min(c.at, len(c.runes)), min(c.at+size, len(c.runes))}
		visit(offset, written)
		c.at = written.end
	}
}

// extentOf returns the characters that a scalar is written with, or a collection's first one.
func extentOf(source *diag.Source, raw *yaml.Node) (start, end int) {
	c := cursorAt(source, raw)
	start = c.at
	if raw.Kind != yaml.ScalarNode {
		return start, min(start+1, len(c.runes))
	}
	c.align(raw.Value, func(int, span) {})
	if c.style&quotedStyles != 0 {
		c.at++
	}
	return start, min(c.at, len(c.runes))
}

func (n *node) extent() (start, end int) { return extentOf(n.source, n.raw) }

// locator returns [Expr.Locate] for text, which is a scalar's value or the start of it.
func (n *node) locator(text string) func(start, end int) diag.Position {
	places := sync.OnceValue(func() []span {
		places := make([]span, len(text))
		cursorAt(n.source, n.raw).align(text, func(offset int, written span) {
			_, size := utf8.DecodeRuneInString(text[offset:])
			for i := range size {
				places[offset+i] = written
			}
		})
		return places
	})
	return func(start, end int) diag.Position {
		start = max(start, 0)
		last := places()[min(max(end-1, start), len(text)-1)]
		first := span{last.end, last.end}
		if start < len(text) {
			first = places()[start]
		}
		at := n.source.Span(first.start, last.end)
		at.Path = n.path()
		return at
	}
}
