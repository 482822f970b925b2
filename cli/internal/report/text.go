package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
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

// accounting is the table of some flows, with its heading. A target has a line of its own unless
// it would only repeat its flow's.
func (r *Report) accounting(flows []Flow, indent string) [][]string {
	rows := [][]string{{"flow", "partitions", "read", "written", "filtered", "rejected"}}
	if r.Following != nil {
		rows[0] = []string{"flow", "partitions", "load read", "load wrote", "load filtered", "dead letters now"}
	}
	for _, flow := range flows {
		rows = append(rows, append([]string{flow.Name, fmt.Sprintf("%d/%d", flow.Done, len(flow.Partitions))}, flow.shown().cells()...))
		for _, target := range flow.Targets {
			if flow.Sends == nil && (target.Name != flow.Name || target.Rows != flow.Written) {
				rows = append(rows, []string{indent + "→ " + target.Name, "", "", humanize.Comma(target.Rows), "", ""})
			}
		}
	}
	return rows
}

// syncing is the table of what a sync did to some flows' targets, or nil.
func syncing(flows []Flow) (rows [][]string) {
	for _, flow := range flows {
		for _, target := range flow.Targets {
			if s := target.Synced; s != nil {
				rows = append(rows, []string{target.Name, humanize.Comma(s.Inserted), humanize.Comma(s.Updated), humanize.Comma(s.Deleted), humanize.Comma(s.Unchanged)})
			}
		}
	}
	if rows == nil {
		return nil
	}
	return slices.Insert(rows, 0, []string{"synced", "inserted", "updated", "deleted", "unchanged"})
}

// WriteSynced prints what a sync would do to some targets, if there are any.
func WriteSynced(w io.Writer, targets []Target) {
	if rows := syncing([]Flow{{Targets: targets}}); rows != nil {
		_, _ = fmt.Fprintln(w)
		WriteTable(w, rows)
	}
}

func (c Counts) cells() []string {
	return []string{humanize.Comma(c.Read), humanize.Comma(c.Written), humanize.Comma(c.Filtered), humanize.Comma(c.Rejected)}
}

// urgency is higher for a flow that a reader must not miss.
func (f Flow) urgency() int {
	switch {
	case slices.ContainsFunc(f.Partitions, func(p Partition) bool { return p.Status == core.PartitionFailed }):
		return 4
	case f.Rejected > 0:
		return 3
	case f.Done < len(f.Partitions):
		return 2
	case f.Done > 0:
		return 1
	default:
		return 0
	}
}

func (r *Report) sends() bool {
	return slices.ContainsFunc(r.Flows, func(flow Flow) bool { return flow.Strategy == core.ClaimThenSend })
}

// Verdict says how the run stands. It is "verified" alone only if there is no exception.
func (r *Report) Verdict() string {
	if !r.Verified || len(r.Exceptions) == 0 {
		return r.Standing() + ": " + r.Totals()
	}
	return r.Standing()
}

// Standing is the first part of the verdict.
func (r *Report) Standing() string {
	if r.Status == journal.Loaded && !r.sends() {
		return "loaded, not verified"
	}
	standing := string(r.Status)
	if !r.Verified {
		return standing
	}
	if r.Following != nil {
		standing = string(journal.Verified)
	}
	if r.Verification != nil && !r.Verification.AsOf.IsZero() {
		standing += " as of " + r.Verification.AsOf.Format(time.RFC3339)
	}
	for i, exception := range r.Exceptions {
		separator := "; "
		if i == 0 {
			separator = ", except: "
		}
		standing += separator + exception.Text
	}
	return standing
}

// Totals is the rest of the verdict.
func (r *Report) Totals() string {
	if r.Following != nil {
		return r.followedTotals()
	}
	return fmt.Sprintf("%s read, %s, %s filtered, %s rejected, in %s",
		Plural(r.Read, "record"), r.delivery(), humanize.Comma(r.Filtered), humanize.Comma(r.Rejected), r.Took())
}

// Notes are what a reader should know besides the counts.
func (r *Report) Notes() []string {
	var notes []string
	for _, exception := range r.Exceptions {
		notes = append(notes, exception.Details...)
	}
	if r.Following != nil {
		notes = append(notes, r.Following.notes()...)
	}
	for _, change := range r.Accepted {
		notes = append(notes, "accepted with --accept-changes: "+change)
	}
	if r.Verification != nil {
		for _, check := range r.Verification.Checks {
			// No target is read back for these, so they are all the evidence that there is.
			if check.Outcome == journal.Passed && slices.Contains([]string{"receipts", "pages", "cleanup"}, check.Name) {
				notes = append(notes, check.Detail)
			}
		}
	}
	for _, flow := range r.Flows {
		if flow.PushedDown {
			notes = append(notes, PushedDownNote(flow.Name, flow.LeftOut))
		}
		if flow.Snapshots > 1 && !r.Verified && r.Following == nil {
			notes = append(notes, fmt.Sprintf("flow `%s` spans %d snapshots of its source; if that was being written to, `verify` shows what differs", flow.Name, flow.Snapshots))
		}
		for _, partition := range flow.Partitions {
			if partition.Status == core.PartitionFailed && len(partition.Attempts) > 0 {
				notes = append(notes, fmt.Sprintf("partition %d of `%s` failed: %s", partition.Index, flow.Name, partition.Attempts[len(partition.Attempts)-1].Cause))
			}
		}
	}
	return notes
}

// PushedDownNote explains why a flow reads fewer records than its source has.
func PushedDownNote(flow string, leftOut *int64) string {
	others := "the other records"
	if leftOut != nil {
		others = "an estimated " + Plural(*leftOut, "record")
	}
	return fmt.Sprintf("flow `%s` had its source apply `where:`, which left out %s, not counted as read or filtered", flow, others)
}

// WriteText prints the summary for a terminal. Of many flows, causes and notes it shows the weightiest.
func (r *Report) WriteText(w io.Writer) { r.write(w, screenful, "") }

// WriteEnding is WriteText for the end of a run, with the path of its page, if it has one.
func (r *Report) WriteEnding(w io.Writer, page string) { r.write(w, screenful, page) }

// WriteAll is WriteText with nothing left out.
func (r *Report) WriteAll(w io.Writer) { r.write(w, math.MaxInt, "") }

// write ends with the verdict.
func (r *Report) write(w io.Writer, most int, page string) {
	more := func(n int, what string) {
		if n > most {
			_, _ = fmt.Fprintf(w, "… and %s, which `status %s -v` lists\n", Plural(int64(n-most), "more "+what), r.Run)
		}
	}
	flows := r.ranked()
	WriteTable(w, r.accounting(first(flows, most), "  "))
	more(len(flows), "flow")
	if rows := syncing(first(flows, most)); rows != nil {
		_, _ = fmt.Fprintln(w)
		WriteTable(w, rows)
	}
	writeUnread(w, r.Unread, most)
	if len(r.DeadLetters) > 0 {
		_, _ = fmt.Fprintf(w, "\n%s:\n", Plural(r.Rejected, "dead letter"))
		WriteCauses(w, first(r.DeadLetters, most))
		more(len(r.DeadLetters), "cause")
	}
	if r.Following != nil && !r.Status.TakenBack() {
		_, _ = fmt.Fprintln(w)
		r.Following.write(w, most)
	}
	_, _ = fmt.Fprintln(w)
	notes := r.Notes()
	for _, note := range first(notes, most) {
		_, _ = fmt.Fprintln(w, "note:", diag.Printable(note))
	}
	more(len(notes), "note")
	if page != "" {
		_, _ = fmt.Fprintln(w, "report:", diag.Printable(page))
	}
	if r.Verified && len(r.Exceptions) > 0 {
		_, _ = fmt.Fprintln(w, r.Totals())
	}
	_, _ = fmt.Fprintln(w, diag.Printable(r.Verdict()))
}

// screenful is how many lines of one list a reader takes in at a glance.
const screenful = 20

// ranked gives the flows in their order or, if they are many, with the weightiest first.
func (r *Report) ranked() []Flow {
	flows := slices.Clone(r.Flows)
	if len(flows) > screenful {
		slices.SortStableFunc(flows, func(a, b Flow) int { return cmp.Or(b.urgency()-a.urgency(), cmp.Compare(b.Read, a.Read)) })
	}
	return flows
}

func first[T any](all []T, most int) []T { return all[:min(len(all), most)] }

// WriteCauses prints rejections by cause.
func WriteCauses(w io.Writer, groups []record.Group) {
	for _, group := range groups {
		_, _ = fmt.Fprintf(w, "  %s in flow `%s`: %s\n", Plural(group.Count, "record"), diag.Printable(group.Flow),
			diag.Printable(record.Place(group.Target, group.Column)+group.Cause))
		for _, example := range group.Examples {
			_, _ = fmt.Fprintf(w, "    or: %s\n", diag.Printable(example))
		}
		_, _ = fmt.Fprintf(w, "    %s\n", diag.Printable(Keys(group.Keys, group.Count)))
	}
}

// Keys lists the first keys of so many.
func Keys(keys []string, of int64) string {
	list := "keys " + strings.Join(keys, ", ")
	if of == 1 {
		list = "key " + strings.Join(keys, ", ")
	}
	if int64(len(keys)) < of {
		list += ", …"
	}
	return list
}

// endpoints is the table of the connections that the run read and wrote, sources first.
func (r *Report) endpoints() [][]string {
	rows := [][]string{{"role", "connection", "type", "leads to"}}
	for _, role := range []string{"source", "target"} {
		for _, c := range r.Connections {
			if slices.Contains(c.Roles, role) {
				rows = append(rows, []string{role, c.Name, c.Type, c.Description})
			}
		}
	}
	return rows
}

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

// warnings is the table of the plan's warnings.
func (r *Report) warnings() [][]string {
	rows := [][]string{{"code", "warning", "help"}}
	for _, warning := range r.Warnings {
		rows = append(rows, []string{string(warning.Code), warning.Message, warning.Help})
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
	default:
		_, _ = fmt.Fprintln(w, "the comparison failed")
	}
}
