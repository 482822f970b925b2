package e2e

import (
	"strconv"
	"testing"
)

func TestASerialDefaultThatTheSourceAlsoGivesRejectsARecord(t *testing.T) {
	type scene struct{ mode, before string }
	const old = "INSERT INTO t VALUES (9, 9)"
	runsEach(t, map[string]scene{"insert": {"insert", ""}, "upsert": {"upsert", old}, "replace": {"replace", old}, "sync": {"sync", old}}, func(t *testing.T, s scene) {
		f := newShapeFixture(t, `flows: [{name: t, from: legacy.t, sink: warehouse, to: {t: {key: [id], columns: {id: id, n: {expr: n, or_default: true}}}}}]`).
			runtime("on_error: dead_letter")
		f.db.Exec(`CREATE TABLE legacy.t (id int PRIMARY KEY, n int UNIQUE); INSERT INTO legacy.t VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 4), (6, NULL);
			CREATE TABLE t (id int PRIMARY KEY, n serial UNIQUE);` + s.before)
		result := f.Run("run", "--mode", s.mode).WantExit(0).WantOutput("t_n_key")
		missing, _ := strconv.Atoi(f.db.Text("SELECT count(*) FROM legacy.t WHERE id NOT IN (SELECT id FROM public.t)"))
		result.WantOutput("verified, except: " + strconv.Itoa(missing) + " record")
		f.db.Want("SELECT count(*) FROM legacy.t given JOIN public.t stored USING (id) WHERE given.n <> stored.n", "0")
	})
}
