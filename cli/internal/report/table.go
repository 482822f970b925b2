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
	// One long name must not push every other row off the screen.
	const widest = 40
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
		shown := make([]string, len(cells))
		for i, cell := range cells {
			if text[i] {
				shown[i] = runewidth.FillRight(diag.Printable(cell), widths[i])
			} else {
				shown[i] = runewidth.FillLeft(diag.Printable(cell), widths[i])
			}
		}
		_, _ = fmt.Fprintln(w, strings.TrimRight(strings.Join(shown, "  "), " "))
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
