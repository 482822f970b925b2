package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// WriteTable prints rows of cells in columns. Cells are users' text, and stay text.
func WriteTable(w io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		shown := make([]string, len(cells))
		for i, cell := range cells {
			shown[i] = diag.Printable(cell)
		}
		_, _ = fmt.Fprintln(table, strings.Join(shown, "\t"))
	}
	_ = table.Flush()
}

// Plural is a count with its noun: "1 record", "2,000 records".
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// accounting is the table of flows, with its heading.
func (r *Report) accounting() [][]string {
	rows := [][]string{{"flow", "partitions", "read", "written", "filtered", "rejected", "rows"}}
	for _, flow := range r.Flows {
		var targets []string
		for _, target := range flow.Targets {
			targets = append(targets, target.Name+" "+humanize.Comma(target.Rows))
		}
		rows = append(rows, []string{
			flow.Name, fmt.Sprintf("%d/%d", flow.Done, len(flow.Partitions)),
			humanize.Comma(flow.Read), humanize.Comma(flow.Written), humanize.Comma(flow.Filtered), humanize.Comma(flow.Rejected),
			strings.Join(targets, ", "),
		})
	}
	return rows
}

// Verdict says in one line how the run stands.
func (r *Report) Verdict() string {
	status := string(r.Status)
	if r.Status == journal.Loaded {
		status = "loaded, not verified"
	}
	return fmt.Sprintf("%s: %s read, %s written, %s filtered, %s rejected, in %s",
		status, Plural(r.Read, "record"), humanize.Comma(r.Written), humanize.Comma(r.Filtered), humanize.Comma(r.Rejected), r.Took())
}

// Notes are what a reader should know besides the counts.
func (r *Report) Notes() []string {
	var notes []string
	for _, change := range r.Accepted {
		notes = append(notes, "accepted with --accept-changes: "+change)
	}
	for _, flow := range r.Flows {
		if flow.Snapshots > 1 {
			notes = append(notes, fmt.Sprintf("flow `%s` spans %d snapshots of its source; if that was being written to, `verify` shows what differs", flow.Name, flow.Snapshots))
		}
		for _, alias := range slices.Sorted(maps.Keys(flow.Unmatched)) {
			if rows := flow.Unmatched[alias]; rows > 0 {
				notes = append(notes, fmt.Sprintf("flow `%s` left behind %s of `%s` that no record matched", flow.Name, Plural(rows, "row"), alias))
			}
		}
		for _, partition := range flow.Partitions {
			if partition.Status == core.PartitionFailed && len(partition.Attempts) > 0 {
				notes = append(notes, fmt.Sprintf("partition %d of `%s` failed: %s", partition.Index, flow.Name, partition.Attempts[len(partition.Attempts)-1].Cause))
			}
		}
	}
	return notes
}

// WriteText prints the summary for a terminal.
func (r *Report) WriteText(w io.Writer) {
	WriteTable(w, r.accounting())
	if len(r.DeadLetters) > 0 {
		_, _ = fmt.Fprintf(w, "\n%s:\n", Plural(r.Rejected, "dead letter"))
		WriteCauses(w, r.DeadLetters)
	}
	_, _ = fmt.Fprintln(w)
	for _, note := range r.Notes() {
		_, _ = fmt.Fprintln(w, "note:", diag.Printable(note))
	}
	_, _ = fmt.Fprintln(w, r.Verdict())
}

// WriteCauses prints rejections by cause.
func WriteCauses(w io.Writer, groups []record.Group) {
	for _, group := range groups {
		_, _ = fmt.Fprintf(w, "  %s in flow `%s`: %s\n    %s\n", Plural(group.Count, "record"), diag.Printable(group.Flow),
			diag.Printable(record.Place(group.Target, group.Column)+group.Cause), diag.Printable(Keys(group.Keys, group.Count)))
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

// Explain is a check's detail with its findings, each with at most so many keys.
func Explain(check journal.Check, keys int) string {
	text := check.Detail
	for i, finding := range check.Findings {
		separator := "; "
		if i == 0 {
			separator = ": "
		}
		text += fmt.Sprintf("%s%s %s (%s)", separator, humanize.Comma(finding.Count), finding.Kind, Keys(finding.Keys[:min(keys, len(finding.Keys))], finding.Count))
	}
	return text
}
