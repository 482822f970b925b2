package profile

import (
	"bytes"
	_ "embed" // for the page
	"html/template"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

//go:embed profile.html
var pageTemplate string

// HTML returns one page for some sources, which needs no other file. The template passes users' text through `text`.
func HTML(profiles []Named, redactor *diag.Redactor) ([]byte, error) {
	references, anchors := map[*Field][]Reference{}, map[*Entity]string{}
	for _, p := range profiles {
		for field, own := range p.referencesByField() {
			references[field] = own
		}
		for _, e := range p.Entities {
			anchors[e] = "e" + strconv.Itoa(len(anchors))
		}
	}
	parsed, err := template.New("profile").Funcs(template.FuncMap{
		"text":    func(s string) string { return diag.Printable(redactor.String(s)) },
		"comma":   humanize.Comma,
		"percent": percent,
		"width": func(part, whole int64) string {
			return strconv.FormatFloat(100*float64(part)/float64(max(whole, 1)), 'f', 2, 64)
		},
		"anchor":   func(e *Entity) string { return anchors[e] },
		"fields":   func(e *Entity) []*Field { return slices.Collect(e.shown()) },
		"total":    func(f *Field) int64 { return f.Present + f.Absent },
		"strings":  func(f *Field) int64 { return f.Count(String) },
		"findings": func(f *Field) []string { return findings(f, references[f]) },
		"value":    func(c ValueCount) string { return c.label(redactor, 60) },
		"distinct": (*Field).distinct,
		"summary":  (*Entity).summary,
		"caveat":   (*Profile).caveat,
		"spread":   TypeCount.spread,
		"shape":    ShapeCount.label,
		"spelling": Reference.spelling,
	}).Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, profiles)
	return out.Bytes(), err
}
