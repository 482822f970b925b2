package profile

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// This file has the wording that the terminal and the page share.

// Named is the profile of one connection's source.
type Named struct {
	Connection  string `json:"connection"`
	Description string `json:"description"`
	*Profile
}

// percent spells a share. It gives 0% and 100% only when they are exact.
func percent(part, whole int64) string {
	switch share := 100 * float64(part) / float64(max(whole, 1)); {
	case part == 0, part == whole:
	case share < 0.1:
		return "<0.1%"
	case share > 99.9:
		return ">99.9%"
	case share < 9.95 || share > 99:
		return strconv.FormatFloat(share, 'f', 1, 64) + "%"
	}
	return strconv.Itoa(int(math.Round(100*float64(part)/float64(max(whole, 1))))) + "%"
}

// percentIfAny leaves a column blank where there is nothing to see.
func percentIfAny(part, whole int64) string {
	if part == 0 {
		return ""
	}
	return percent(part, whole)
}

// String marks an estimate with a tilde.
func (f Figure) String() string {
	if f.Estimated {
		return "~" + humanize.Comma(f.Count)
	}
	return humanize.Comma(f.Count)
}

func (e *Entity) summary() string {
	text := report.Plural(e.Records, "record")
	if e.Sampled {
		text = "the first " + text
	}
	if e.Unreadable > 0 {
		text += ", and " + humanize.Comma(e.Unreadable) + " that could not be read"
	}
	if e.Cut {
		text += "; it has more fields than can be described"
	}
	return text
}

// caveat says which figures are estimates.
func (p *Profile) caveat() string {
	for _, e := range p.Entities {
		if e.Sampled {
			return "Where only the first records were read, the figures describe those, and ~ marks an estimate."
		}
	}
	return "Every record was read, so no figure is an estimate."
}

// spread gives a type's range or lengths. Of times that span days, it gives the days.
func (c TypeCount) spread() string {
	const day = len(time.DateOnly)
	between := func(least, most string) string {
		if least == most {
			return least
		}
		return least + " to " + most
	}
	if c.Type == Timestamp && len(c.Min) > day && len(c.Max) > day && c.Min[:day] != c.Max[:day] && c.Min[day-3] == '-' && c.Max[day-3] == '-' &&
		!strings.HasSuffix(c.Min, "BC") {
		return between(c.Min[:day], c.Max[:day])
	}
	if c.Lengths == nil {
		return between(c.Min, c.Max)
	}
	unit := map[Type]string{String: "character", Binary: "byte", Array: "element"}[c.Type]
	if c.Lengths.Min == c.Lengths.Max {
		return report.Plural(c.Lengths.Max, unit)
	}
	return fmt.Sprintf("%s %ss, mean %s", between(humanize.Comma(c.Lengths.Min), humanize.Comma(c.Lengths.Max)), unit, humanize.CommafWithDigits(c.Lengths.Mean, 1))
}

func (c ShapeCount) label() string {
	switch {
	case c.Or != "":
		return c.Format + " or " + c.Or
	case c.Format != "":
		return c.Format
	}
	return string(c.Shape)
}

// label spells a common value, cut to a width. It redacts before it cuts, since the redactor would not recognize half a secret.
func (c ValueCount) label(redactor *diag.Redactor, width int) string {
	if c.Unshown {
		return "(a long " + string(c.Type) + ")"
	}
	text := diag.Printable(redactor.String(c.Value))
	if c.Type == String {
		return `"` + runewidth.Truncate(text, width, "…") + `"`
	}
	return runewidth.Truncate(text, 2*width, "…")
}

// findings are what a person should notice about a field.
func findings(f *Field, references []Reference) (found []string) {
	judged := ""
	if f.Distinct.Estimated {
		judged = " in the sample"
	}
	switch {
	case f.Uniqueness == Unique:
		found = append(found, "unique"+judged)
	case f.Uniqueness == UniqueButForCase:
		found = append(found, fmt.Sprintf("unique%s but for case: lower() merges %s", judged, humanize.Comma(f.CaseClashes)))
	case f.CaseClashes > 0:
		found = append(found, "lower() merges "+report.Plural(f.CaseClashes, "value"))
	}
	if f.WithNUL > 0 {
		found = append(found, "U+0000 in "+report.Plural(f.WithNUL, "value"))
	}
	if f.Untrimmed > 0 {
		found = append(found, "spaces around "+report.Plural(f.Untrimmed, "value"))
	}
	if f.Decimals > 0 {
		found = append(found, "up to "+report.Plural(int64(f.Decimals), "decimal"))
	}
	if f.Withheld && f.Distinct.Count > 0 {
		found = append(found, "values withheld")
	}
	if f.Map != nil {
		found = append(found, "its names are data")
	}
	if f.Tree != nil {
		found = append(found, fmt.Sprintf("a tree through `%s`, %d levels deep", f.Tree.Via, f.Tree.Depth))
	}
	if f.Cut {
		found = append(found, "holds more than can be described")
	}
	for _, r := range references {
		if r.NonKey {
			r.To += "." + r.ToField
		}
		found = append(found, "refers to "+r.To)
	}
	return found
}

func (p *Profile) referencesByField() map[*Field][]Reference {
	byField := map[*Field][]Reference{}
	for _, r := range p.References {
		byField[r.Field] = append(byField[r.Field], r)
	}
	return byField
}

// spelling says how a reference is written.
func (r Reference) spelling() string {
	var forms []string
	for _, form := range r.Forms {
		name := string(form)
		for _, c := range r.Field.Types {
			if form == FormKey && c.Type != Null && c.Type != DBRef && c.Type != Array && c.Type != Object && (c.Type != String || len(r.Forms) == 1) {
				name = string(c.Type)
				break
			}
		}
		forms = append(forms, name)
	}
	if r.Declared {
		forms = append(forms, "foreign key")
	}
	return strings.Join(forms, ", ")
}
