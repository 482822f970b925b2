package expr_test

import (
	"strings"
	"testing"
)

// Two codes side by side may spell a third that PostgreSQL knows, as ID and DD spell IDDD.
func TestAdjacentCodesOfToCharAgreeOrAreRefused(t *testing.T) {
	s := connect(t)
	codes := strings.Fields("YYYY YY IYYY IW ID IDDD Q MM DDD DD HH24 HH12 HH MI SS SSSS MS US TZH TZM Month Mon Day Dy AM PM FMDD FMIDDD")
	var formats []string
	for _, first := range codes {
		for _, second := range codes {
			formats = append(formats, first+second, strings.ToLower(first+second), strings.ToUpper(first+second))
		}
	}
	given, accepted := (&records{}).add(t, "f", "text", formats...), 0
	for _, moment := range []string{"timestamptz '2021-01-02 15:04:05.678912Z'", "timestamptz '2024-12-31 00:00:07Z'"} {
		want := strings.Split(s.value("select string_agg(to_char("+moment+", f), '|' order by i) from unnest($1::text[]) with ordinality u(f, i)", "{"+strings.Join(formats, ",")+"}"), "|")
		for i, got := range evaluate(t, given.mustCompile(t, "to_char("+moment+", f)"), given.input()) {
			if failed(got) {
				continue
			}
			if accepted++; got != want[i] {
				t.Errorf("to_char(%s, '%s') gives %q, and in PostgreSQL %q", moment, formats[i], got, want[i])
			}
		}
	}
	if accepted < len(formats) {
		t.Errorf("only %d of %d formats were accepted", accepted, 2*len(formats))
	}
}
