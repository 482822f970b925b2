package shape_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
)

func TestANewcomersExpressionGetsAdvice(t *testing.T) {
	column := func(expression string) string {
		return "from: db.people\nto: {t: {columns: {a: \"" + expression + "\"}}}"
	}
	const language = "from: [{entity: db.film, as: f}, {entity: db.language, as: l, join: {cardinality: one, keys: {id: f.language}}}]\n"
	for flow, advice := range map[string]string{
		column("if(id > 1, 1, 0)"): "`case when",
		column("date(id)"):         "`x::date`",
		column("array_agg(id)"):    "{nest: ALIAS",
		column("id_for(id)"):       "`id_for('users', _id)`",
		column("$fullName"):        "without the `$`",
		column("doc.pets[]"):       "without `[]`",
		language + "to: {t: {columns: {a: name, b: l.name}}}":                                                    "`l.name`",
		strings.Replace(language, "{id: f.language}", "{language: l.id}", 1) + "to: {t: {columns: {a: l.name}}}": "`{id: …}`",
		"from: [{entity: db.people, as: p}]\nto: {t: {columns: {a: people.name}}}":                               "alias, `p`",
		"from: db.people\nto: {t: {key: [a], dedupe: {order_by: [twice]}, columns: {a: id, twice: id * 2}}}":     "write `id * 2`",
	} {
		j := newJob(t, flow, append(cinema(), people())...)
		problems := shape.Validate(j.flow)
		if len(problems) == 0 {
			problems = j.compile()
		}
		if len(problems) == 0 || !strings.Contains(problems[0].Help, advice) {
			t.Errorf("%s\ngave %#v\nwant %q", flow, problems, advice)
		}
	}
}
