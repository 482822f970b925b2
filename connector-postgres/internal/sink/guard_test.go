package sink_test

import (
	"context"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/sink"
	"github.com/ferry-migrate/ferry/registry"
)

// hastyGuard allows everything, and lets something happen between the sink's look and its write.
type hastyGuard struct{ meanwhile func() }

func (g hastyGuard) Check(context.Context, []byte) error {
	g.meanwhile()
	return nil
}
func (hastyGuard) Note([]byte)                {}
func (hastyGuard) Save(context.Context) error { return nil }

func TestAGuardedUpsertLosesNoRace(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		target        int
		insert        string
		orders, items string
	}{
		"a row with a new key": {0, "INSERT INTO orders VALUES (2, 'theirs')", "1|old 2|theirs", "10|1"},
		"another child":        {1, "INSERT INTO items VALUES (11, 1)", "1|old", "10|1 11|1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			orders := spec("orders", upsert, "id", "id", "v")
			items := childOf(orders, "order_id", spec("items", upsert, "id", "id", "order_id"))
			r := start(t, db, orders, items)
			must(t, r.put("orders", []row{{1, "old"}}, []row{{10, 1}}))
			r.succeed()

			r = start(t, db, orders, items)
			attempt := r.attempt("orders", 0)
			attempt.Guards = []registry.RowGuard{hastyGuard{func() {}}, hastyGuard{func() {}}}
			attempt.Guards[test.target] = hastyGuard{func() { db.Exec(test.insert) }}
			p, err := r.begin(attempt)
			must(t, err)
			must(t, p.write([]row{{1, "new"}, {2, "new"}}, nil))
			equal(t, registry.KindOf(p.commit()), registry.Transient)
			holds(t, db, "TABLE orders ORDER BY id", test.orders)
			holds(t, db, "TABLE items ORDER BY id", test.items)
		})
	}
}

// lateGuard allows everything, counts the rows that it is told of, and lets something happen at each.
type lateGuard struct {
	meanwhile func()
	noted     int
}

func (*lateGuard) Check(context.Context, []byte) error { return nil }
func (*lateGuard) Save(context.Context) error          { return nil }
func (g *lateGuard) Note([]byte) {
	if g.noted++; g.meanwhile != nil {
		g.meanwhile()
	}
}

func TestAGuardIsToldOfJustTheRowsThatAnUpsertWrote(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		before, meanwhile string
		careful           bool
		items             string
		noted             int
	}{
		"another session adds a child": {meanwhile: "INSERT INTO items VALUES (11, 1)", items: "11|1 12|1", noted: 1},
		"a trigger skips an update": {
			before: "CREATE TRIGGER skips BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
			items:  "12|1", noted: 1,
		},
		"a trigger adds a child": {
			before: `CREATE FUNCTION adds() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO items VALUES (13, NEW.id); RETURN NULL; END';
				CREATE TRIGGER adds AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION adds()`,
			careful: true, items: "12|1 13|1", noted: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			orders := spec("orders", upsert, "id", "id", "v")
			items := childOf(orders, "order_id", spec("items", upsert, "", "id", "order_id"))
			r := start(t, db, orders, items)
			must(t, r.put("orders", []row{{1, "same"}}, []row{{10, 1}}))
			r.succeed()
			db.Exec(test.before + ";SELECT")

			r = newRun(t, db, sink.Settings{Triggers: "fire"}).start(orders, items)
			attempt, ofOrders, ofItems := r.attempt("orders", 0), &lateGuard{meanwhile: func() { db.Exec(test.meanwhile + ";SELECT") }}, &lateGuard{}
			attempt.Guards, attempt.Careful = []registry.RowGuard{ofOrders, ofItems}, test.careful
			p, err := r.begin(attempt)
			must(t, err)
			must(t, p.write([]row{{1, "same"}}, []row{{12, 1}}))
			must(t, p.commit())
			equal(t, [2]int{ofOrders.noted, ofItems.noted}, [2]int{1, test.noted})
			holds(t, db, "TABLE items ORDER BY id", test.items)
		})
	}
}
