package profile

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

const (
	// mostFieldLines is how many of an entity's fields are printed without -v.
	mostFieldLines = 200
	// factsWidth leaves room for the other columns on a screen of 120.
	factsWidth = 68
	valueWidth = 24
)

// WriteText prints each entity's fields, and then the references. Unless all is set, it shortens very long lists.
func (p Named) WriteText(w io.Writer, redactor *diag.Redactor, all bool) {
	line := func(format string, args ...any) { _, _ = fmt.Fprintln(w, diag.Printable(fmt.Sprintf(format, args...))) }
	line("%s (%s)", p.Connection, p.Description)
	references := p.referencesByField()
	for _, e := range p.Entities {
		line("")
		if line("%s: %s", e.Name, e.summary()); e.Records == 0 {
			continue
		}
		fields, shown := slices.Collect(e.shown()), 0
		rows := [][]string{{"  field", "absent", "null", "distinct", "values"}}
		for ; shown < len(fields) && (all || shown < mostFieldLines); shown++ {
			rows = append(rows, fields[shown].rows(redactor, references[fields[shown]], all)...)
		}
		if report.WriteTable(w, rows); shown < len(fields) {
			line("  … and %s, which -v lists", report.Plural(int64(len(fields)-shown), "more field"))
		}
	}
	line("")
	if len(p.References) > 0 {
		rows := [][]string{{"reference", "to", "written as", "values", "dangling", "share"}}
		for _, r := range p.References {
			rows = append(rows, []string{r.Entity + "." + r.Path, r.To + "." + r.ToField, r.spelling(), humanize.Comma(r.Values), r.Dangling.String(), percent(r.Dangling.Count, r.Values)})
		}
		report.WriteTable(w, rows)
	} else {
		line("No references were found.")
	}
	line("")
	line("%s", p.caveat())
}

// rows returns a field's lines in the table: one with its figures, and more if its description needs them. Unless all is set,
// it shows only the commonest values that make up a notable share.
func (f *Field) rows(redactor *diag.Redactor, references []Reference, all bool) (rows [][]string) {
	var types, shapes, commonest []string
	for _, c := range f.Types {
		if c.Type == Null {
			continue
		}
		text := string(c.Type)
		if c.Count != f.Present-f.Count(Null) {
			text += " " + percent(c.Count, f.Present+f.Absent)
		}
		if spread := c.spread(); spread != "" {
			text += " (" + spread + ")"
		}
		types = append(types, text)
	}
	for _, c := range f.Shapes {
		shapes = append(shapes, c.label()+" "+percent(c.Count, f.Count(String)))
	}
	for _, c := range f.Commonest {
		if all || 50*c.Count >= f.Present && (len(references) == 0 || 5*c.Count >= f.Present) {
			commonest = append(commonest, c.label(redactor, valueWidth)+" "+percent(c.Count, f.Present+f.Absent))
		}
	}
	lines := slices.Concat(wrap("", slices.Concat(types, findings(f, references)), "; "), wrap("shapes: ", shapes, ", "), wrap("commonest: ", commonest, ", "))
	if len(lines) == 0 {
		lines = []string{""}
	}
	figures := []string{"  " + f.Path, percentIfAny(f.Absent, f.Present+f.Absent), percentIfAny(f.Count(Null), f.Present+f.Absent), f.distinct()}
	for _, line := range lines {
		rows, figures = append(rows, append(figures, line)), make([]string, 4)
	}
	return rows
}

// distinct is blank for a field with no scalars.
func (f *Field) distinct() string {
	if f.Distinct.Count == 0 {
		return ""
	}
	return f.Distinct.String()
}

// wrap joins items into lines, and breaks only between them.
func wrap(heading string, items []string, separator string) (lines []string) {
	for i, item := range items {
		switch last := len(lines) - 1; {
		case i == 0:
			lines = append(lines, heading+item)
		case runewidth.StringWidth(lines[last]+separator+item) <= factsWidth:
			lines[last] += separator + item
		default:
			lines[last] += strings.TrimSpace(separator)
			lines = append(lines, "  "+item)
		}
	}
	return lines
}
