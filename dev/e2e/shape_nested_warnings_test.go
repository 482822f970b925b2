package e2e

import (
	"strings"
	"testing"
)

func TestAWarningAboutANestedValuePointsAtItAndCanBeHeeded(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: t
    from: [{entity: legacy.t}, {entity: legacy.t, as: k, join: {cardinality: many, keys: {id: id}}}]
    sink: shop
    to:
      t:
        columns:
          _id: id
          visits:
            nest: k
            columns:
              cut: date_trunc('milliseconds', seen)
              times:
                columns:
                  raw: k.seen`)
	f.db.Exec("CREATE TABLE legacy.t (id int PRIMARY KEY, seen timestamptz)")
	if result := f.Run("plan").WantExit(0).WantOutput("all.yaml:15:19", "`date_trunc('milliseconds', k.seen)`"); strings.Contains(result.Stderr, "visits.cut") {
		t.Errorf("it warns of a column that follows its advice: %v", result)
	}
}
