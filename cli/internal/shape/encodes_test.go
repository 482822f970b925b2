package shape_test

import "testing"

func TestOnlyALosslessSpellingEncodesItsField(t *testing.T) {
	source := table("t", "*a integer; b text; n numeric; j jsonb; list integer[]", "")
	for column, want := range map[string]string{
		`"id_for('m', a)"`:                      "a",
		`"id_for('m', j)"`:                      "j",
		`"id_for('m', a::text)::integer"`:       "a",
		`"id_for('m', 'user ' || a || '!')"`:    "a",
		`"j::text"`:                             "j",
		`{expr: "id_for('m', j)", type: int}`:   "j",
		`{expr: a, type: text}`:                 "a",
		`"id_for('m', lower(b))"`:               "",
		`"id_for('m', b::varchar(3))"`:          "",
		`"id_for('m', b::integer)"`:             "",
		`"id_for('m', n::bigint)"`:              "",
		`"id_for('m', a || b)"`:                 "",
		`"id_for('m', a) % 10"`:                 "",
		`"id_for('m', j.part)"`:                 "",
		`"id_for('m', list[1])"`:                "",
		`"b || null"`:                           "",
		`"b::citext"`:                           "",
		`{expr: b, type: integer}`:              "",
		`{expr: "id_for('m', a)", type: float}`: "",
	} {
		j := newJob(t, "from: db.t\nto: {x: {key: [x], columns: {x: "+column+"}}}", source)
		j.specs()
		if got := j.mapping.Targets()[0].Columns[0].Encodes; got != want {
			t.Errorf("%s encodes %q, want %q", column, got, want)
		}
	}
}
