package e2e

import (
	"strings"
	"testing"
)

func TestADryRunTriesATablesChecks(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: shop.t, sink: warehouse, to: {u: {columns: {id: _id}},
  t: {columns: {id: _id, place: place, "Mood": mood, n: {expr: n, or_default: true}}}}}]`)
	f.runtime("on_error: dead_letter")
	f.db.Exec(`CREATE TYPE mood AS ENUM ('low', 'high');
		CREATE TABLE t (id int PRIMARY KEY, place int CONSTRAINT positive CHECK (place > 0), "Mood" mood, n int DEFAULT length(now()::text) CONSTRAINT defaulted CHECK (n IS NOT NULL),
			CONSTRAINT pair CHECK ("Mood" < 'high' OR 100 / (place - 7) > 0)) PARTITION BY HASH (id);
		CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		CREATE TABLE u (id int CONSTRAINT whole CHECK (id > 0 AND u.* IS DISTINCT FROM NULL))`)
	f.shop.Insert("t", `{"_id": 1, "place": 8, "mood": "high", "n": 2}`, `{"_id": 2, "place": 0, "mood": "low"}`, `{"_id": 3, "place": 1, "mood": "high"}`,
		`{"_id": 4, "place": 7, "mood": "high"}`, `{"_id": 5, "place": 8, "mood": "odd"}`, `{"_id": 6}`)
	dry := dryPredicts(t, f.Project).WantExit(0).WantOutput(`"rejected":4`, "constraint `positive`", "constraint `pair`", "division by zero", "the check `defaulted`", "the check `whole`")
	if strings.Contains(dry.Stdout, "the check `positive`") {
		t.Errorf("a check that was tried is listed as not tried: %v", dry)
	}
	f.db.Want("SELECT string_agg(id::text, ',' ORDER BY id) FROM t", "1,6")
}

func TestADryRunListsACheckThatWritesAsNotTried(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: shop.t, sink: warehouse, to: {t: {columns: {id: _id, a: n, b: n}}}}]`)
	f.runtime("on_error: dead_letter")
	f.db.Exec(`CREATE SEQUENCE q; CREATE FUNCTION counts(int) RETURNS bool LANGUAGE sql AS $$SELECT nextval('q') > 0$$; CREATE DOMAIN counted AS int CHECK (counts(VALUE));
		CREATE TABLE t (id int PRIMARY KEY CONSTRAINT small CHECK (id < 2), a counted, b int CONSTRAINT casts CHECK (b::counted > 0) CONSTRAINT draws CHECK (nextval('q'::text) > -b))`)
	f.shop.Insert("t", `{"_id": 1, "n": 1}`, `{"_id": 2, "n": 1}`)
	dryPredicts(t, f.Project).WantExit(0).WantOutput(`"rejected":1`, "in `t`, the check `casts`", "in `t`, the check `draws`", "in `t`, the checks of the column `a`")
}
