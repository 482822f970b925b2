package sink_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/sink"
	"github.com/ferry-migrate/ferry/registry"
)

func TestOneKeyTwiceIsReportedInEveryMode(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	for _, mode := range []registry.Mode{insert, add, upsert, replace} {
		for kind, columns := range map[string]string{"absent": "", "indexed": "(id int, v text PRIMARY KEY)", "plain": "(id int, v text)"} {
			name := string(mode) + "_" + kind
			if name == "upsert_plain" {
				continue
			}
			if columns != "" {
				db.Exec("CREATE TABLE " + name + columns)
			}
			r := start(t, db, spec(name, mode, "v", "id", "v"))
			rejected(t, r.put(name, []row{{1, "7"}, {2, "7"}}), name+".v", "v")
			must(t, r.put(name, []row{{1, "7"}}))
			rejected(t, r.put(name, []row{{2, "7"}}), name+".v", "v")
			r.succeed()
			rejected(t, r.put(name, []row{{2, "7"}}), name+".v", "v")
			must(t, r.put(name, []row{{3, "8"}}))
			holds(t, db, "TABLE "+name+" ORDER BY id", "1|7 3|8")
		}
	}
}

func TestAppendRejectsKeysThatAreThere(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE indexed (id int PRIMARY KEY); CREATE TABLE plain (id int); INSERT INTO indexed VALUES (1); INSERT INTO plain VALUES (1)")
	r := start(t, db, spec("indexed", add, "", "id"), spec("plain", add, "id", "id"))
	mentions(t, r.load.Targets[0].Key, "id")
	for _, name := range []string{"indexed", "plain"} {
		rejected(t, r.put(name, []row{{2}, {1}}), name+".id", "id")
		must(t, r.put(name, []row{{2}}))
		holds(t, db, "TABLE "+name+" ORDER BY id", "1 2")
	}
	r.succeed()
}

func TestUpsertReplacesChildrenWithTheirParent(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	orders := spec("orders", upsert, "id", "id", "v")
	items := childOf(orders, "order_id", spec("items", upsert, "id", "id", "order_id"))
	notes := childOf(items, "item", spec("notes", upsert, "", "item", "v"))
	r := start(t, db, orders, items, notes)
	must(t, r.put("orders", []row{{1, "a"}, {2, "b"}, {3, "c"}}, []row{{10, 1}, {11, 1}, {20, 2}, {30, 3}, {31, 3}}, []row{{10, "x"}, {20, "y"}, {30, "z"}, {31, "w"}}))
	r.succeed()

	r = start(t, db, orders, items, notes)
	p := r.open("orders", true)
	must(t, p.write([]row{{1, "A"}, {2, "B"}}, []row{{11, 1}, {31, 1}}, []row{{11, "new"}})) // 31 moves, and order 2 now has no items
	rejected(t, p.write([]row{{4, "D"}}, []row{{11, 4}}, nil), "items.id", "id")
	must(t, p.write([]row{{4, "D"}}, []row{{40, 4}}, nil))
	must(t, p.commit())
	r.succeed()
	holds(t, db, "TABLE orders ORDER BY id", "1|A 2|B 3|c 4|D")
	holds(t, db, "TABLE items ORDER BY id", "11|1 30|3 31|1 40|4")
	holds(t, db, "TABLE notes ORDER BY item", "11|new 30|z")

	db.Exec("CREATE TABLE refunds (item int REFERENCES items ON DELETE CASCADE)")
	refused(t, r.plan(orders, items, notes), "`public.refunds` refers to them")
}

// Each round upserts random orders, careful or not, and gives up some of its attempts.
func TestRandomUpsertsMatchAModel(t *testing.T) {
	t.Parallel()
	db, random := pgtest.New(t), rand.New(rand.NewPCG(1, 2))
	orders := spec("orders", upsert, "id", "id", "round")
	items := childOf(orders, "id", spec("items", upsert, "id line", "id", "line"))
	model := map[int]string{}
	for round := range 4 {
		r, written := start(t, db, orders, items), map[int]bool{}
		for range 10 {
			id, count := random.IntN(12), random.IntN(4)
			var lines []row
			for line := range count {
				lines = append(lines, row{id, line})
			}
			p := r.open("orders", random.IntN(2) == 0)
			err := p.write([]row{{id, round}}, lines)
			if random.IntN(4) == 0 {
				p.Abort(t.Context())
				continue
			}
			if committed := p.commit(); err == nil {
				err = committed
			}
			if written[id] {
				rejected(t, err, "orders.id", "id")
				continue
			}
			must(t, err)
			written[id], model[id] = true, fmt.Sprintf("%02d|%d|%d", id, round, count)
		}
		r.succeed()
		holds(t, db, "SELECT to_char(id, 'FM00'), round, count(line) FROM orders LEFT JOIN items USING (id) GROUP BY id ORDER BY id",
			strings.Join(slices.Sorted(maps.Values(model)), " "))
	}
}

func TestUpsertComparesKeysAsTheTargetDoes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
		CREATE TABLE t (v ext.citext PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, kept text); INSERT INTO t (v, kept) VALUES ('ann', 'k'), ('bob', 'k')`)
	target := spec("t", upsert, "v", "v", "n")
	target.KeyUnique = true // as text, but not as citext
	r := start(t, db, target)
	must(t, r.put("t", []row{{"Ann", 1}}))
	rejected(t, r.put("t", []row{{"ANN", 1}}), "t.v", "v")
	rejected(t, r.put("t", []row{{"BOB", 5}}), "t.n")
	holds(t, db, "TABLE t ORDER BY n", "Ann|1|k bob|2|k")
}

func TestReplaceShowsOldRowsOrNew(t *testing.T) {
	t.Parallel()
	admin := pgtest.New(t)
	db, reader := admin.NewOwner(), admin.NewRole()
	db.Exec(`CREATE TABLE shop (id int PRIMARY KEY, v text CHECK (v <> 'bad'), n int GENERATED ALWAYS AS IDENTITY, up int REFERENCES shop);
		CREATE TABLE sale (shop int REFERENCES shop ON DELETE CASCADE); CREATE VIEW totals AS SELECT (SELECT count(*) FROM shop) shops, count(*) FROM sale;
		INSERT INTO shop (id) SELECT generate_series(1, 9000); INSERT INTO sale SELECT id FROM shop; GRANT SELECT ON totals TO ` + reader.Role)
	shop, sale := spec("shop", replace, "id", "id", "v"), spec("sale", replace, "", "shop")
	refused(t, newRun(t, db, sink.Settings{}).plan(shop), "`public.sale` refers to them by `sale_shop_fkey`")

	r := start(t, db, sale, shop)
	mentions(t, r.load.Targets[0].References, "Enforced:true")
	rejected(t, r.put("shop", []row{{1, "bad"}}), "shop.v")
	must(t, r.put("shop", numbered(10_001, 12_000)))
	rejected(t, r.put("sale", []row{{1}}), "sale.shop")
	must(t, r.put("sale", []row{{10_001}}))
	must(t, r.prepare())

	db.Exec("CREATE TABLE late (shop int REFERENCES shop ON DELETE CASCADE); INSERT INTO late VALUES (1)")
	refused(t, r.Publish(t.Context(), r.load), "late` now refers to them")
	db.Exec("DELETE FROM late")

	var stop atomic.Bool
	var polling sync.WaitGroup
	polling.Go(func() {
		for !stop.Load() {
			if seen := reader.Text("TABLE totals"); seen != "9000|9000" && seen != "2000|1" {
				t.Errorf("a reader saw %s", seen)
			}
		}
	})
	r.succeed()
	stop.Store(true)
	polling.Wait()
	holds(t, reader, "TABLE totals", "2000|1")
	holds(t, db, "SELECT count(*) FROM pg_class WHERE relname ~ '^(sink_stage|ferry_swap)'", "0")

	must(t, r.put("sale", []row{{10_002}}))
	rejected(t, r.put("sale", []row{{1}}), "sale.shop")
	r.succeed()
	holds(t, reader, "TABLE totals", "2000|2")
}

func TestReplaceRejectsAtStagingWhatAPartitionWould(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE kinds (v text PRIMARY KEY); INSERT INTO kinds VALUES ('a'), ('z');
		CREATE TABLE t (id int, v text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t (UNIQUE (v), CHECK (v <> 'z'), FOREIGN KEY (v) REFERENCES kinds) FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (0, 'a')`)
	target := spec("t", replace, "", "id", "v")
	abandoned := start(t, db, target)
	must(t, abandoned.put("t", []row{{9, nil}}))

	r := start(t, db, target)
	rejected(t, r.put("t", []row{{20, nil}}), "t.")
	rejected(t, r.put("t", []row{{1, "a"}, {2, "a"}}), "t.v", "v")
	rejected(t, r.put("t", []row{{1, "z"}}), "t.v")
	rejected(t, r.put("t", []row{{1, "b"}}), "t.v")
	must(t, r.put("t", []row{{1, "a"}, {10, "z"}, {11, "z"}, {12, "b"}}))
	stale(t, abandoned.Publish(t.Context(), abandoned.load))
	r.succeed()
	holds(t, db, "TABLE t ORDER BY id", "1|a 10|z 11|z 12|b")
}

func TestUndo(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	db.Exec(`CREATE TABLE boss (id int PRIMARY KEY); CREATE TABLE staff (boss int REFERENCES boss); CREATE INDEX by_boss ON staff (boss);
		CREATE TABLE outside (boss int REFERENCES boss ON DELETE CASCADE)`)
	before := db.Text(definitions)
	r := newRun(t, db, sink.Settings{DropIndexes: true}).start(spec("boss", insert, "", "id"), spec("staff", insert, "", "boss"), spec("new.t", upsert, "id", "id"))
	for _, flow := range []string{"boss", "staff", "new.t"} {
		must(t, r.put(flow, []row{{1}}))
	}
	lines, err := r.PlanUndo(t.Context(), r.undoing())
	must(t, err)
	mentions(t, lines, "empty the table `public.boss`", "`by_boss`", "`staff_boss_fkey`", "drop the table `new.t`", `DROP SCHEMA "new"`)

	db.Exec("CREATE VIEW v AS TABLE new.t; INSERT INTO outside VALUES (1)")
	refused(t, r.Undo(t.Context(), r.undoing()), "`public.v` depends on `new.t`", "outside` refers to `boss`")
	db.Exec("DROP VIEW v; DELETE FROM outside")
	for range 2 {
		must(t, r.Undo(t.Context(), r.undoing()))
	}
	equal(t, db.Text(definitions), before)
	holds(t, db, "SELECT (SELECT count(*) FROM boss), count(*), to_regnamespace('new') FROM staff", "0|0|NULL")
	holds(t, db, "SELECT tablename FROM pg_tables WHERE schemaname = '_ferry' ORDER BY 1", "sink_format sink_receipts sink_records sink_reservations sink_shortfalls")

	r = start(t, db, spec("boss", insert, "", "id"))
	must(t, r.put("boss", []row{{1}}))
	start(t, db, spec("boss", add, "", "id"))
	stale(t, r.Undo(t.Context(), r.undoing()))
	holds(t, db, "TABLE boss", "1")
}
