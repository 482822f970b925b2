package report

import (
	"io"
	"slices"
	"strings"
)

// splitNotes returns the target's notes and, if it loses several rules, takes out those that are about one.
func (t PlannedTarget) splitNotes() (others []string, grouped bool) {
	if len(t.lost) < 2 {
		return t.Notes, false
	}
	aboutRule := map[string]bool{}
	for _, rule := range t.lost {
		aboutRule[rule.Note()] = true
	}
	return slices.DeleteFunc(slices.Clone(t.Notes), func(note string) bool { return aboutRule[note] }), true
}

// briefNotes returns the target's notes, with one for all the rules that it loses.
func (t PlannedTarget) briefNotes() []string {
	notes, grouped := t.splitNotes()
	if !grouped {
		return notes
	}
	labels := make([]string, len(t.lost))
	for i, rule := range t.lost {
		labels[i] = rule.Label
	}
	return append(notes, "not carried: "+strings.Join(labels, ", "))
}

// writeNotes prints the target's notes. The rules that it loses share one, which has a line for each reason.
func (t PlannedTarget) writeNotes(w io.Writer) {
	line := LinePrinter(w)
	notes, grouped := t.splitNotes()
	for _, note := range notes {
		line("    note: %s", note)
	}
	if !grouped {
		return
	}
	line("    note: %s are not carried, for these reasons", Plural(int64(len(t.lost)), "rule"))
	var reasons []string
	labels := map[string][]string{}
	for _, rule := range t.lost {
		if labels[rule.Why] = append(labels[rule.Why], rule.Label); len(labels[rule.Why]) == 1 {
			reasons = append(reasons, rule.Why)
		}
	}
	for _, why := range reasons {
		line("      %s: %s", why, strings.Join(labels[why], ", "))
	}
}
