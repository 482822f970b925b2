package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
)

// differences is the table of the columns in which rows differ from their source.
func (r *Report) differences() [][]string {
	const keysEach = 10
	rows := [][]string{{"target", "column", "rows", "first keys"}}
	for i := 0; r.Verification != nil && i < len(r.Verification.Checks); i++ {
		check := r.Verification.Checks[i]
		for _, finding := range check.Findings {
			for _, column := range finding.Columns {
				rows = append(rows, []string{check.Target, column.Kind, humanize.Comma(column.Count), strings.Join(first(column.Keys, keysEach), ", ")})
			}
		}
	}
	return rows
}

// Explain is a check's detail with its findings, each with at most so many keys.
func Explain(check journal.Check, keys int) string {
	text := check.Detail
	for i, finding := range check.Findings {
		separator := "; "
		if i == 0 {
			separator = ": "
		}
		text += fmt.Sprintf("%s%s %s (%s)", separator, humanize.Comma(finding.Count), finding.Kind, Keys(first(finding.Keys, keys), finding.Count)) + inColumns(finding.Columns)
	}
	return text
}

// inColumns says in which columns some rows differ, and of several, which rows in each.
func inColumns(columns []journal.Finding) string {
	const mostColumns, keysEach = 12, 3
	if len(columns) == 0 {
		return ""
	}
	var parts []string
	for _, column := range first(columns, mostColumns) {
		if parts = append(parts, "`"+column.Kind+"`"); len(columns) > 1 {
			parts[len(parts)-1] += fmt.Sprintf(" (%s: %s)", Plural(column.Count, "row"), Keys(first(column.Keys, keysEach), column.Count))
		}
	}
	if len(columns) > mostColumns {
		parts = append(parts, Plural(int64(len(columns)-mostColumns), "more column"))
	}
	return " in " + strings.Join(parts, ", ")
}

// WriteComparison prints a line for each target that was compared, and the verdict.
func WriteComparison(w io.Writer, found *journal.Verification) {
	rows, differing := [][]string{{"target", "missing", "extra", "different"}}, int64(0)
	compared := slices.DeleteFunc(slices.Clone(found.Checks), func(check journal.Check) bool { return check.Name != journal.RowsCheck || check.Target == "" })
	for _, check := range compared {
		counts := map[string]int64{}
		for _, finding := range check.Findings {
			counts[finding.Kind] = finding.Count
		}
		if check.Outcome != journal.Passed {
			differing++
		} else if len(compared) > screenful {
			continue
		}
		rows = append(rows, []string{check.Target, humanize.Comma(counts["missing"]), humanize.Comma(counts["extra"]), humanize.Comma(counts["different"] + counts["clashing"])})
	}
	if len(rows) > 1 {
		WriteTable(w, rows)
		_, _ = fmt.Fprintln(w)
	}
	switch targets := Plural(int64(len(compared)), "target"); {
	case found.Passed():
		_, _ = fmt.Fprintf(w, "no differences: %s compared\n", targets)
	case differing > 0:
		_, _ = fmt.Fprintf(w, "differences in %s of %s\n", humanize.Comma(differing), targets)
	case slices.ContainsFunc(found.Checks, func(check journal.Check) bool {
		return check.Name == journal.RecordsCheck && check.Outcome == journal.Broken
	}):
		_, _ = fmt.Fprintf(w, "the rows of %s match, but the source also has records that can't be loaded\n", targets)
	default:
		_, _ = fmt.Fprintln(w, "the comparison failed")
	}
}
