package carry

import (
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
)

func TestOnlyAnEnforcedValidConstraintIsValidatedAfterCutover(t *testing.T) {
	const add = "ALTER TABLE public.t ADD CONSTRAINT c CHECK ((n > 0))"
	for _, c := range []struct{ clause, wantClause, wantValidate string }{
		{"", " NOT VALID", "ALTER TABLE public.t VALIDATE CONSTRAINT c"},
		{" NOT VALID", " NOT VALID", ""},
		{" NOT ENFORCED", " NOT ENFORCED", ""},
	} {
		d := &draft{work: work{Scripts: []script{{SQL: []string{add + c.clause}}}, Cutover: &cutover{}}}
		new(planner).splitConstraint(d, &item{Entry: pgdump.Entry{Type: "CHECK CONSTRAINT", Statements: []string{add + c.clause}}})
		if got := d.Scripts[0].SQL[0]; got != add+c.wantClause || d.Cutover.Validate != c.wantValidate {
			t.Errorf("%q gives %q, and then %q", c.clause, got, d.Cutover.Validate)
		}
	}
}
