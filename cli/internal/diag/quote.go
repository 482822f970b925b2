package diag

import (
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// A long line is cut to a window of this many characters, which starts a little before the carets.
const (
	windowSize = 110
	windowLead = 40
	// A longer line is not quoted, since all of it would have to be searched for secrets.
	longestQuoted = 1 << 20
)

// quotation is a source line as shown, and where the carets go beneath it.
type quotation struct {
	text           string
	indent, carets int
}

// cell is what a terminal shows for one character of the source, or for one secret.
type cell struct {
	text   string
	column int
}

type quoter struct {
	redactor *Redactor
	sources  map[string]*Source
	// The last line's cells are cached, since a file that is written on one line has all its errors there.
	line  sourceLine
	cells []cell
}

// quote returns nil if there is no line to show.
func (q *quoter) quote(at Position) *quotation {
	if line := (sourceLine{at.File, at.Line}); line != q.line {
		q.line, q.cells = line, q.cellsOf(line)
	}
	if len(q.cells) <= 1 {
		return nil
	}
	cellAt := func(column int) int {
		return max(0, sort.Search(len(q.cells), func(i int) bool { return q.cells[i].column > column })-1)
	}
	first, last := cellAt(at.Column), cellAt(at.Column+max(at.Width, 1)-1)
	start := max(0, min(first-windowLead, len(q.cells)-windowSize))
	end := min(len(q.cells), start+windowSize)
	last = min(last, end-1)
	before, marked, after := join(q.cells[start:first]), join(q.cells[first:last+1]), join(q.cells[last+1:end])
	if start > 0 {
		before = "…" + before
	}
	if end < len(q.cells)-1 {
		after += "…"
	}
	return &quotation{before + marked + after, uniseg.StringWidth(before), max(1, uniseg.StringWidth(marked))}
}

// cellsOf ends with an empty cell, for a caret that points past the line.
func (q *quoter) cellsOf(line sourceLine) []cell {
	source, ok := q.sources[line.file]
	if !ok {
		source, _ = ReadSource(line.file) // the diagnostic stands without its line
		q.sources[line.file] = source
	}
	if source == nil {
		return nil
	}
	runes := source.Line(line.line)
	if len(runes) > longestQuoted {
		return nil
	}
	text := string(runes)
	hidden := sensitive(q.redactor, text)
	if column, ok := q.redactor.concealedFrom(line); ok && column <= len(runes) {
		hidden = hide(hidden, len(text), len(string(runes[:max(column, 1)-1])), len(text))
	}
	var cells []cell
	offset := 0
	for i, r := range runes {
		switch {
		case hidden != nil && hidden[offset]:
			if offset == 0 || !hidden[offset-1] {
				cells = append(cells, cell{mask, i + 1})
			}
		case r == '\t':
			cells = append(cells, cell{"    ", i + 1})
		default:
			cells = append(cells, cell{Printable(string(r)), i + 1})
		}
		offset += utf8.RuneLen(r)
	}
	return append(cells, cell{"", len(runes) + 1})
}

func join(cells []cell) string {
	var out strings.Builder
	for _, c := range cells {
		out.WriteString(c.text)
	}
	return out.String()
}
