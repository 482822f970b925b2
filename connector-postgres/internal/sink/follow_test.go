package sink_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/sink"
	"github.com/ferry-migrate/ferry/registry"
)

func followed(specs ...registry.TargetSpec) []registry.TargetSpec {
	for i := range specs {
		specs[i].Followed = true
	}
	return specs
}

func inserted(name, key string, columns ...string) registry.TargetSpec {
	return spec(name, registry.ModeInsert, key, columns...)
}

// follow takes an empty load as far as its rounds.
func (r *run) follow(specs ...registry.TargetSpec) *run {
	r.t.Helper()
	r.start(followed(specs...)...)
	for range 2 {
		must(r.t, r.FinishKeys(r.t.Context(), r.load))
		must(r.t, r.Finish(r.t.Context(), r.load))
	}
	return r
}

func (r *run) arm(sources map[string]registry.Entity) {
	r.t.Helper()
	for range 2 {
		must(r.t, r.Arm(r.t.Context(), r.load, sources))
	}
}

func (r *run) disarm() {
	r.t.Helper()
	for range 2 {
		must(r.t, r.Disarm(r.t.Context(), r.load))
	}
}

const (
	shop = `CREATE TABLE team (id serial PRIMARY KEY, v text UNIQUE);
		CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE);
		CREATE TABLE log (id int);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (1); RETURN NULL; END';
		CREATE TRIGGER noted AFTER INSERT OR DELETE ON team FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TRIGGER always AFTER INSERT ON staff EXECUTE FUNCTION note(); ALTER TABLE staff ENABLE ALWAYS TRIGGER always;
		CREATE TRIGGER never AFTER INSERT ON staff EXECUTE FUNCTION note(); ALTER TABLE staff DISABLE TRIGGER never;
		CREATE RULE kept AS ON DELETE TO staff DO INSTEAD NOTHING`
	guards = `SELECT concat(conname, ':', convalidated) FROM pg_constraint WHERE contype = 'f'
		UNION ALL SELECT concat(tgname, ':', tgenabled) FROM pg_trigger WHERE NOT tgisinternal
		UNION ALL SELECT concat(rulename, ':', ev_enabled) FROM pg_rewrite WHERE rulename = 'kept' ORDER BY 1`
	guardsPostponed = "always:D kept:D never:D noted:D"
	guardsBack      = "always:A kept:O never:D noted:O staff_team_fkey:t"
)

func shopSpecs() []registry.TargetSpec {
	return []registry.TargetSpec{inserted("team", "id", "id", "v"), inserted("staff", "id", "id", "team")}
}

func TestFollowingPostponesKeysTriggersAndRulesUntilArm(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	db.Exec(shop)
	r := newRun(t, db, sink.Settings{}).follow(shopSpecs()...)
	holds(t, db, guards, guardsPostponed)
	mentions(t, r.inspect("staff", 0).Record.Owed, "foreign key Name:staff_team_fkey", "trigger Name:always", "rule Name:kept")

	must(t, r.sync(delta{put: []row{{1, "a"}, {2, "b"}}}, delta{put: []row{{10, 1}, {11, 7}, {12, 2}}}))
	must(t, r.sync(delta{put: []row{{1, "b"}, {2, "a"}, {7, "c"}}}, delta{remove: []row{{12}}}))
	r.disarm()
	r.arm(nil)
	holds(t, db, guards, strings.Replace(guardsBack, "fkey:t", "fkey:f", 1))
	holds(t, db, "SELECT last_value FROM team_id_seq", "7")

	r.disarm()
	holds(t, db, guards, guardsPostponed)
	must(t, r.sync(delta{put: []row{{9, "d"}, {1, "e"}}}))
	r.arm(nil)
	r.succeed()
	holds(t, db, guards, guardsBack)
	holds(t, db, "SELECT * FROM team LEFT JOIN staff ON team = team.id ORDER BY 1", "1|e|10|1 2|a|NULL|NULL 7|c|11|7 9|d|NULL|NULL")
	holds(t, db, "SELECT count(*), nextval('team_id_seq') FROM log", "0|10")
}

func TestUndoAndLaterRunsPutBackWhatFollowingPostponed(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	db.Exec(shop)
	r := newRun(t, db, sink.Settings{}).follow(shopSpecs()...)
	must(t, r.sync(delta{put: []row{{1, "a"}}}, delta{put: []row{{10, 5}}}))
	must(t, r.Undo(t.Context(), r.undoing()))
	holds(t, db, guards, guardsBack)
	holds(t, db, "SELECT count(*) FROM (SELECT id FROM team UNION ALL SELECT id FROM staff UNION ALL TABLE log) t", "0")

	newRun(t, db, sink.Settings{}).follow(shopSpecs()...)
	newRun(t, db, sink.Settings{}).follow(shopSpecs()...)
	holds(t, db, guards, guardsPostponed)
	later := shopSpecs()
	start(t, db, later...).succeed()
	holds(t, db, guards, guardsBack)
}

func TestFollowingAPartitionedTable(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	db.Exec(`CREATE TABLE team (id int PRIMARY KEY); CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES team) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF staff FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF staff FOR VALUES FROM (10) TO (20);
		CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
		CREATE TRIGGER fails AFTER INSERT ON staff FOR EACH ROW EXECUTE FUNCTION fail()`)
	const triggers = "SELECT DISTINCT tgenabled::text FROM pg_trigger WHERE tgname = 'fails'"
	r := newRun(t, db, sink.Settings{}).follow(inserted("team", "id", "id"), inserted("staff", "id", "id", "team"))
	holds(t, db, triggers, "D")
	must(t, r.sync(delta{put: []row{{1}}}, delta{put: []row{{1, 1}, {11, 1}}}))
	refusedRows(t, r.sync(delta{}, delta{put: []row{{2, 1}, {25, 1}}}), "staff. 25")
	r.arm(nil)
	holds(t, db, triggers, "O")
	if db.Rows("SELECT current_setting('server_version_num')::int < 180000")[0] == "t" {
		mentions(t, r.load.Targets[1].Notes, "`staff_team_fkey` is added only after the application may move")
		holds(t, db, "SELECT count(*) FROM pg_constraint WHERE contype = 'f'", "0")
	}
	r.succeed()
	holds(t, db, constraints("staff"), "staff_pkey staff_team_fkey")
}

func TestRoundsNeverCascadeThroughKeysThatStay(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE team (id int PRIMARY KEY, v text UNIQUE); CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE)`)
	r := newRun(t, db, sink.Settings{ForeignKeys: "enforce"}).follow(shopSpecs()...)
	equal(t, r.load.Targets[1].References[0].Enforced, true)
	must(t, r.sync(delta{put: []row{{1, "a"}, {2, "b"}, {3, "c"}}}, delta{put: []row{{10, 1}, {11, 2}}}))
	must(t, r.sync(delta{put: []row{{1, "b"}, {2, "a"}}}))
	refusedRows(t, r.sync(delta{remove: []row{{1}}}), "staff.team 10")
	refusedRows(t, r.sync(delta{}, delta{put: []row{{12, 4}}}), "staff.team 12")
	holds(t, db, "TABLE staff ORDER BY 1", "10|1 11|2")

	// A key that is newer than the plan counts too.
	db.Exec(`CREATE TABLE votes (staff int REFERENCES staff ON DELETE CASCADE); INSERT INTO votes VALUES (10)`)
	must(t, r.sync(delta{}, delta{put: []row{{10, 3}}}))
	refused(t, r.sync(delta{}, delta{remove: []row{{10}}}), "`public.votes` refers to them")
	holds(t, db, "SELECT * FROM votes, staff WHERE id = staff", "10|10|3")
}

func TestFinishKeysLeavesOtherUniqueIndexesForFinish(t *testing.T) {
	t.Parallel()
	from, db := pgtest.New(t), pgtest.New(t).NewOwner()
	from.Exec(`CREATE TABLE t (id serial PRIMARY KEY, v text UNIQUE); CREATE SEQUENCE loose`)
	specs := followed(copies(t, from, "t")...)
	for i := range specs[0].Columns {
		specs[0].Columns[i].Native = nil
	}
	r := start(t, db, specs...)
	must(t, r.put("t", []row{{1, "old"}, {2, "a"}, {1, "new"}, {3, "a"}}))
	must(t, r.FinishKeys(t.Context(), r.load))
	holds(t, db, "SELECT indexname FROM pg_indexes WHERE tablename = 't'", "t_pkey")
	must(t, r.sync(delta{put: []row{{1, "new"}, {2, "b"}}}))
	must(t, r.Finish(t.Context(), r.load))
	holds(t, db, constraints("t"), "t_pkey t_v_key")
	holds(t, db, "TABLE t ORDER BY 1", "1|new 2|b 3|a")

	from.Exec("SELECT setval('t_id_seq', 500), setval('loose', 70)")
	r.arm(map[string]registry.Entity{"t": *copies(t, from, "t")[0].Source})
	holds(t, db, "SELECT nextval('t_id_seq'), nextval('loose')", "501|71")
}

func TestSetsOfChangesRunSideBySideAndNeedNoTemporaryTable(t *testing.T) {
	t.Parallel()
	db, ctx := pgtest.New(t), t.Context()
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text, loud text GENERATED ALWAYS AS (upper(v)) STORED);
		CREATE TABLE more (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text, own serial)`)
	r := newRun(t, db, sink.Settings{}).follow(inserted("t", "id", "id", "v"), inserted("more", "id", "id", "v"))
	must(t, r.sync(delta{}, delta{put: []row{{1, "a"}}}))
	must(t, r.sync(delta{}, delta{put: []row{{1, "b"}, {2, nil}}, remove: []row{{3}}}))
	holds(t, db, "TABLE more ORDER BY 1", "1|b|1 2|NULL|2")
	var open []registry.ChangeTxn
	for id := range 3 {
		txn, err := r.BeginChanges(ctx, r.load)
		must(t, err)
		defer txn.Abort(ctx)
		must(t, txn.Put(ctx, 0, batchOf(r.load.Targets[0], []row{{id, "x"}})))
		open = append(open, txn)
	}
	must(t, open[1].Commit(ctx))
	must(t, open[0].Commit(ctx))
	holds(t, db, "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'pg_temp%'", "0")

	next := r.resumed()
	if err := open[2].Commit(ctx); err == nil {
		t.Error("a process that lost the run committed a change")
	}
	_, err := r.BeginChanges(ctx, r.load)
	stale(t, err)
	stale(t, r.Arm(ctx, r.load, nil))
	stale(t, r.Disarm(ctx, r.load))
	must(t, next.sync(delta{remove: []row{{0}}}))
	holds(t, db, "TABLE t", "1|x|X")
	refusedRows(t, next.sync(delta{}, delta{put: []row{{1, "c"}, {1, "d"}}}), "more.id 1")
	must(t, next.sync(delta{}, delta{put: []row{{1, "e"}}, remove: []row{{1}, {2}}}))
	holds(t, db, "TABLE more", "1|e|1")
}

func TestRoundsAndReadBackKeysMatchAModel(t *testing.T) {
	t.Parallel()
	for name, definition := range map[string]string{
		"plain":     "vk text, n int, v text UNIQUE, PRIMARY KEY (vk, n)",
		"enum":      "vk letter, n int, v text UNIQUE, PRIMARY KEY (vk, n)",
		"unwritten": "vk varchar(1), n int, v text UNIQUE, own serial, PRIMARY KEY (vk, n)",
		"no index":  "vk char(2), n int, v text UNIQUE",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, random := pgtest.New(t), rand.New(rand.NewPCG(1, uint64(len(name))))
			db.Exec("CREATE TYPE letter AS ENUM ('a', 'b', 'c'); CREATE TABLE t (" + definition + ")")
			r := newRun(t, db, sink.Settings{}).follow(inserted("t", "vk n", "vk", "n", "v"))
			model := map[[2]any]string{}
			for range 12 {
				var d delta
				var keys []row
				values := random.Perm(9)
				for i, value := range values {
					key := [2]any{string(rune('a' + i/3)), i % 3}
					if keys = append(keys, key[:]); random.IntN(3) == 0 {
						delete(model, key)
						d.remove = append(d.remove, key[:])
					} else if v := fmt.Sprint(value); model[key] != v {
						model[key], d.put = v, append(d.put, row{key[0], key[1], v})
					}
				}
				must(t, r.sync(d))
				want := slices.Sorted(maps.Values(model))
				holds(t, db, "SELECT v FROM t ORDER BY 1", strings.Join(want, " "))

				plan, asked, got := r.load.Targets[0], keys[:random.IntN(9)], 0
				keyPlan := registry.TargetPlan{Columns: plan.Columns[:2]}
				must(t, r.ReadBackKeys(t.Context(), plan, batchOf(keyPlan, asked), registry.BatchLimits{Rows: 4, Bytes: 1 << 20}, func(batch registry.Batch) error {
					got += batch.Rows
					return nil
				}))
				equal(t, got, len(slices.DeleteFunc(asked, func(key row) bool { return model[[2]any(key)] == "" })))
			}
		})
	}
}

func TestARoundNamesTheRowsThatItRefuses(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE DEFERRABLE CHECK (v <> 'bad')); CREATE TABLE bag (id int, v text)`)
	r := newRun(t, db, sink.Settings{}).follow(inserted("t", "id", "id", "v"), inserted("bag", "", "id", "v"))
	must(t, r.sync(delta{put: []row{{1, "a"}, {2, "b"}}}, delta{put: []row{{1, nil}, {1, nil}}}))
	refusedRows(t, r.sync(delta{put: []row{{2, "bad"}, {4, "d"}}}), "t.v 2")
	refusedRows(t, r.sync(delta{put: []row{{3, "a"}}, remove: []row{{2}}}), "t.v 3")
	refusedRows(t, r.sync(delta{put: []row{{5, "e"}, {5, "f"}}}), "t.id 5")
	must(t, r.sync(delta{}, delta{put: []row{{2, "x"}}, remove: []row{{1, nil}}}))
	holds(t, db, "TABLE t ORDER BY 1", "1|a 2|b")
	holds(t, db, "TABLE bag ORDER BY 1", "1|NULL 2|x")
}

func TestChecksThatOlderRowsMayBreakWaitForArm(t *testing.T) {
	t.Parallel()
	from, db := pgtest.New(t), pgtest.New(t)
	from.Exec(`CREATE TABLE t (id int PRIMARY KEY, CONSTRAINT past CHECK (id < extract(year FROM now())));
		ALTER TABLE t ADD CONSTRAINT newer CHECK (id > 5) NOT VALID`)
	specs := copies(t, from, "t")
	specs[0].Columns[0].Native = nil
	r := newRun(t, db, sink.Settings{}).follow(specs...)
	const checks = "SELECT conname, convalidated FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'c' ORDER BY 1"
	must(t, r.sync(delta{put: []row{{1}}}))
	r.arm(nil)
	holds(t, db, checks, "newer|f past|f")
	r.disarm()
	holds(t, db, checks, "")
	r.arm(nil)
	r.succeed()
	holds(t, db, checks, "newer|f past|t")
}
