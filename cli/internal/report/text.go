package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// NeedsLine reports whether a target gets a line of its own below its flow's. It does unless both have one name and count.
func (t Target) NeedsLine(flow string, written int64) bool {
	return t.Name != flow || t.Rows != written
}

// accounting returns the table of some flows' counts, with its heading.
func (r *Report) accounting(flows []Flow, indent string) [][]string {
	rows := [][]string{{"flow", "partitions", "read", "written", "filtered", "rejected"}}
	if r.Following != nil {
		rows[0] = []string{"flow", "partitions", "load read", "load wrote", "load filtered", "dead letters now"}
	}
	for _, flow := range flows {
		rows = append(rows, append([]string{flow.Name, fmt.Sprintf("%d/%d", flow.Done, len(flow.Partitions))}, flow.shown().cells()...))
		for _, target := range flow.Targets {
			if flow.Sends == nil && target.NeedsLine(flow.Name, flow.Written) {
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
	case slices.ContainsFunc(f.passes(), func(p Partition) bool { return p.Status == core.PartitionFailed }):
		return 4
	case f.Rejected > 0:
		return 3
	case slices.ContainsFunc(f.passes(), func(p Partition) bool { return p.Status != core.PartitionDone }):
		return 2
	case f.Done > 0:
		return 1
	default:
		return 0
	}
}

// WriteText prints the summary for a terminal. Of a long list of flows, causes or notes it shows one screenful,
// with failed flows first.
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

// ranked returns the flows in their order. If they don't fit a screen, the most urgent come first, and then the
// largest.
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
			_, _ = fmt.Fprintf(w, "    likewise: %s\n", diag.Printable(example))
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

// warnings is the table of the plan's warnings.
func (r *Report) warnings() [][]string {
	rows := [][]string{{"code", "warning", "help"}}
	for _, warning := range r.Warnings {
		rows = append(rows, []string{string(warning.Code), warning.Message, warning.Help})
	}
	return rows
}
