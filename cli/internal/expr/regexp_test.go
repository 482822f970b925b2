package expr_test

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func randomRegexp(r *rand.Rand, depth int) string {
	var branches []string
	for range 1 + r.IntN(5)/3 {
		branch := pick(r, []string{"", "", "", "", "^"})
		for range 1 + r.IntN(3) {
			atom := pick(r, []string{"a", "a", "b", "b", "c", ".", "[ab]", "[^a]"})
			if depth > 0 && r.IntN(2) == 0 {
				atom = pick(r, []string{"(", "(", "(?:"}) + randomRegexp(r, depth-1-r.IntN(2)) + ")"
			}
			branch += atom + pick(r, []string{"", "", "", "", "", "", "", "", "*", "*", "+", "+", "?", "?", "{2}", "{1,2}", "*?"})
		}
		branches = append(branches, branch+pick(r, []string{"", "", "", "", "", "$"}))
	}
	return strings.Join(branches, "|")
}

// TestPatternsAgreeOrAreRefused draws patterns over three letters, so that they are often ambiguous.
func TestPatternsAgreeOrAreRefused(t *testing.T) {
	s, accepted := connect(t), 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		word := func(letters string, most int) (w string) {
			for range r.IntN(most + 1) {
				w += pick(r, strings.Split(letters, ""))
			}
			return w
		}
		texts := make([]string, 40)
		for i := range texts {
			texts[i] = word("aabbc€", 7)
		}
		rows := (&records{}).add(t, "s", "text", texts...)
		for range 60 {
			re := randomRegexp(r, r.IntN(3))
			text := pick(r, []string{
				"s like '" + word("ab€_%%", 6) + "'", "s ~ '" + re + "'", "regexp_replace(s, '" + re + `', '<\&>', 'g')`,
				"regexp_replace(s, '" + re + `', '<\1,\2,\3>', 'g')`, "regexp_replace(s, '" + re + `', '<\1,\2,\3>')`,
			})
			program, problems := rows.compile(text)
			if problems != nil {
				continue
			}
			accepted++
			params := asBytes([]string{strings.Join(texts, " ")})
			want := s.texts(s.conn.ExecParams(t.Context(), "select "+text+" from unnest(string_to_array($1, ' ')) s", params, nil, nil, nil).Read())
			for i, got := range evaluate(t, program, rows.input()) {
				if got != want[i] {
					t.Errorf("seed %d: %s of %q gives %s, and in PostgreSQL %s", seed, text, texts[i], got, want[i])
					break
				}
			}
		}
	}
	if accepted < *seeds*30 {
		t.Errorf("only %d patterns were accepted", accepted)
	}
}
