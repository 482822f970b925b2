package report

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
)

// unreadRows is the table of the fields that no flow reads, with its heading and up to so many fields in a row.
func unreadRows(all []plan.Unread, most int) [][]string {
	rows := [][]string{{"source", "fields"}}
	for _, unread := range all {
		named := first(unread.Fields, most)
		text := strings.Join(named, ", ")
		if more := unread.More + len(unread.Fields) - len(named); more > 0 {
			text += " and " + humanize.Comma(int64(more)) + " more"
		}
		rows = append(rows, []string{unread.From, text})
	}
	return rows
}

// WriteUnread lists the fields that no flow reads.
func WriteUnread(w io.Writer, all []plan.Unread) { writeUnread(w, all, math.MaxInt) }

func writeUnread(w io.Writer, all []plan.Unread, most int) {
	if len(all) == 0 {
		return
	}
	rows := unreadRows(first(all, most), most)[1:]
	for _, row := range rows {
		row[0] = "  " + row[0]
	}
	_, _ = fmt.Fprintln(w, "\nfields that no flow reads")
	if WriteTable(w, rows); len(all) > most {
		_, _ = fmt.Fprintf(w, "  … and those of %s\n", Plural(int64(len(all)-most), "more source"))
	}
}
