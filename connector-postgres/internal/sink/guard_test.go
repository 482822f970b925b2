package sink_test

import (
	"context"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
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

// lateGuard allows everything, and lets something happen once the sink has written its first row.
type lateGuard struct {
	meanwhile func()
	saved     bool
}

func (*lateGuard) Check(context.Context, []byte) error { return nil }
func (g *lateGuard) Note([]byte)                       { g.meanwhile() }
func (g *lateGuard) Save(context.Context) error {
	g.saved = true
	return nil
}

func TestAnotherSessionsChildIsNeverListedAsFerrys(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	orders := spec("orders", upsert, "id", "id", "v")
	items := childOf(orders, "order_id", spec("items", upsert, "", "id", "order_id"))
	r := start(t, db, orders, items)
	must(t, r.put("orders", []row{{1, "old"}}, []row{{10, 1}}))
	r.succeed()

	r = start(t, db, orders, items)
	attempt, ofItems := r.attempt("orders", 0), &lateGuard{meanwhile: func() {}}
	attempt.Guards = []registry.RowGuard{&lateGuard{meanwhile: func() { db.Exec("INSERT INTO items VALUES (11, 1)") }}, ofItems}
	p, err := r.begin(attempt)
	must(t, err)
	must(t, p.write([]row{{1, "new"}}, []row{{12, 1}}))
	equal(t, registry.KindOf(p.commit()), registry.Transient)
	equal(t, ofItems.saved, false)
	holds(t, db, "TABLE items ORDER BY id", "10|1 11|1")
}
