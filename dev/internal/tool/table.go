package tool

import (
	"strings"

	"github.com/rivo/uniseg"
)

// Table lays out a Markdown table whose columns also line up in a terminal.
func Table(header []string, rows [][]string) string {
	widths, rule := make([]int, len(header)), make([]string, len(header))
	lines := append([][]string{header, rule}, rows...)
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], uniseg.StringWidth(cell))
		}
	}
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var table strings.Builder
	for _, line := range lines {
		for i, cell := range line {
			table.WriteString("| " + cell + strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell)+1))
		}
		table.WriteString("|\n")
	}
	return table.String()
}
