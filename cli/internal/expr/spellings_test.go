package expr_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
)

func TestMapsAndNamedSpellings(t *testing.T) {
	const dates = `try_timestamp(m, 'iso', 'unix_ms', 'JavaScript')`
	for _, c := range [][3]string{
		{`"tea"`, "as_object(m, 'en')", `{"en": "tea"}`},
		{`{"fr": "thé"}`, "as_object(m, 'en')", `{"fr": "thé"}`},
		{null, "as_object(m, 'en')", `{}`},
		{`{"$oid": "65f1c0de0000000000000001"}`, "as_object(m, '$oid')['$' || 'oid']::text", "65f1c0de0000000000000001"},
		{`"7"`, "as_object(m::text, 'a')", `{"a": "7"}`},
		{`{"k": "fr", "fr": {"a": [1, 2]}}`, "m[m.k].a[-1]::int", "2"},
		{`{"k": "fr", "fr": null}`, "m[m.k]", null},
		{`{"k": "de"}`, "m[m.k]", null},
		{`{"a": {"b": "c"}, "c": "x"}`, "upper(m[m.a['b']])", "X"},
		{`[1]`, "m[cardinality(m)]", "error: an index into an array is a constant"},
		{`"a"`, "(m::text)[m]", "error: takes a document"},
		{`"2024-03-01T11:00:00.5+01:00"`, dates, "2024-03-01 10:00:00.5+00"},
		{`"2024-03-01"`, dates, "2024-03-01 00:00:00+00"},
		{`{"$numberLong": "1709287200123"}`, dates, "2024-03-01 10:00:00.123+00"},
		{`1.709287200123e12`, dates, "2024-03-01 10:00:00.123+00"},
		{`"-1"`, dates, "1969-12-31 23:59:59.999+00"},
		{`"Fri Mar 01 2024 11:00:00 GMT+0100 (CET)"`, dates, "2024-03-01 10:00:00+00"},
		{`1709287200.25`, "try_timestamp(m::numeric, 'unix')", "2024-03-01 10:00:00.25+00"},
		{`"infinity"`, dates, null},
		{`"epoch"`, dates, null},
		{`"NaN"`, dates, null},
		{`""`, dates, null},
		{`1e300`, dates, null},
		{`-9e15`, dates, null},
		{`1`, "to_char(1, '999PR')", "error: a number's format is"},
		{`1`, "to_char(1, 'L9G999D99')", "error: a number's format is"},
		{`1`, "to_char(1.5::float8, '9.9')", "error: ::numeric"},
		{`"NaN"`, "to_char(m::numeric, '999')", "error: only finite"},
	} {
		if got := outcome(t, (&records{}).add(t, "m", "mixed", c[0]), c[1]); !matches(got, c[2]) {
			t.Errorf("%s of %s gives %s, want %s", c[1], c[0], got, c[2])
		}
	}
}

func TestToCharOfNumbersAgreesWithPostgreSQL(t *testing.T) {
	s, r := connect(t), rand.New(rand.NewPCG(1, 2))
	numbers := strings.Fields("0 1 -1 7 10 -42 100 999 1000 12345 -1234567 2000000000 0.5 -0.5 0.05 -0.004 0.995 9.995 -99.5 1234.5 100.10 0.000 1.23456")
	places := func(separators ...string) (text string) {
		for i := range 1 + r.IntN(6) {
			if i > 0 {
				text += pick(r, separators)
			}
			text += pick(r, []string{"9", "9", "0"})
		}
		return text
	}
	for range 400 {
		format := pick(r, []string{"", "FM", "fm"}) + pick(r, []string{"", "", "$", "# ", `"INV-"`}) + places("", "", ",") +
			pick(r, []string{"", "." + places("")}) + pick(r, []string{"", "", "%", ` "kg"`})
		for _, kind := range []string{"numeric", "integer"} {
			values := numbers
			if kind == "integer" {
				values = numbers[:12]
			}
			given := (&records{}).add(t, "n", kind, values...)
			got := strings.Join(evaluate(t, given.mustCompile(t, "to_char(n, '"+format+"')"), given.input()), "|")
			want := s.value("select string_agg(to_char(n, $1), '|' order by i) from unnest($2::"+kind+"[]) with ordinality u(n, i)", format, "{"+strings.Join(values, ",")+"}")
			if got != want {
				t.Fatalf("%s as %s:\n got %s\nwant %s", kind, format, got, want)
			}
		}
	}
}

func FuzzNumberFormatsAndSpellings(f *testing.F) {
	f.Add(`FM"n"9,990.09%`, "-1234.5")
	f.Add("unix_ms", "1e3")
	f.Add("iso", "2024-03-01T10:00Z")
	f.Fuzz(func(t *testing.T, format, text string) {
		if spelling, err := calendar.ParseSpelling(format); err == nil {
			_, _ = spelling([]byte(text))
		}
		layout, layoutErr := decimal.ParseLayout(format)
		if n, err := decimal.Parse(nil, []byte(text)); err == nil && layoutErr == nil {
			if out, _ := layout.Append(nil, n); len(out) > len(format)+1 {
				t.Errorf("%s as %q gives %q", text, format, out)
			}
		}
	})
}
