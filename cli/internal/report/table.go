package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

var figure = regexp.MustCompile(`^[~<>]?[\d,/]*(\.\d)?%?$`)

// WriteTable prints rows of cells in columns, with numbers to the right. Cells are users' text, and stay text.
func WriteTable(w io.Writer, rows [][]string) {
	// One long name must not push every other row off the screen. It ends its line, and its row goes on below.
	const widest, gap = 40, "  "
	var widths []int
	var text []bool
	for r, cells := range rows {
		for i, cell := range cells {
			if i == len(widths) {
				widths, text = append(widths, 0), append(text, i == 0)
			}
			if width := runewidth.StringWidth(diag.Printable(cell)); width <= widest && (i < len(cells)-1 || len(cells) == len(rows[0])) {
				widths[i] = max(widths[i], width)
			}
			text[i] = text[i] || (r > 0 || len(rows) == 1) && len(cells) == len(rows[0]) && !figure.MatchString(cell)
		}
	}
	for _, cells := range rows {
		var line strings.Builder
		end := 0
		for i, cell := range cells {
			cell, end = diag.Printable(cell), end+widths[i]+len(gap)
			if text[i] {
				line.WriteString(runewidth.FillRight(cell, widths[i]) + gap)
			} else {
				line.WriteString(runewidth.FillLeft(cell, widths[i]) + gap)
			}
			if runewidth.StringWidth(cell) > widest && strings.Join(cells[i+1:], "") != "" {
				_, _ = fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
				line.Reset()
				line.WriteString(strings.Repeat(" ", end))
			}
		}
		_, _ = fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// Plural is a count with its noun: "1 record", "2,000 records".
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// LinePrinter returns a Printf for w that ends the line, and escapes control characters.
func LinePrinter(w io.Writer) func(format string, args ...any) {
	return func(format string, args ...any) { _, _ = fmt.Fprintln(w, diag.Printable(fmt.Sprintf(format, args...))) }
}
