package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

func (l *load) problems() []registry.Problem {
	l.Helper()
	problems, err := l.sink.(registry.Completer).Complete(l.ctx, l.Load)
	l.check(err)
	return problems
}

// pricedOrders has orders with a unique code, and items that can't be "bad".
func pricedOrders(f *fixture) []registry.TargetSpec {
	f.run(`{"createIndexes":"orders","indexes":[{"name":"code","key":{"code":1},"unique":true}]}`)
	f.run(`{"create":"items","validator":{"sku":{"$ne":"bad"}}}`)
	f.insert("orders", `{"_id":{"$numberLong":"1"},"code":"a","note":"kept"}`, `{"_id":2,"code":"b"}`)
	f.insert("items", `{"_id":{"order":1,"line":0},"sku":"old"}`, `{"_id":{"order":1,"line":2},"sku":"old"}`)
	return []registry.TargetSpec{spec("orders", registry.ModeUpsert, "id", "id", integer, "code", text), family(registry.ModeUpsert)[1]}
}

func TestARejectedUpsertChangesNoTarget(t *testing.T) {
	for _, code := range []string{"y", "a"} { // the second takes the code that the rejected record was to give up
		f := newFixture(t)
		l := f.prepare("r", pricedOrders(f)...)
		orders, items := f.stored("orders"), f.stored("items")
		refused := l.write(0,
			l.rows(0, []any{1, "x"}, []any{2, code}, []any{3, "z"}),
			ofRecords(l.rows(1, []any{1, 0, "new"}, []any{1, 1, "bad"}, []any{1, 3, "new"}, []any{3, 0, "new"}, []any{3, 1, "bad"}), 0, 0, 0, 2, 2))
		if code == "a" {
			f.equal(refused, []string{"0 items []", "1 orders [code]", "2 items []"})
			f.equal(f.stored("orders"), orders)
		} else {
			f.equal(refused, []string{"0 items []", "2 items []"})
			f.holds("orders", orders[0].String(), `{"_id":2,"code":"y"}`)
		}
		f.equal(f.stored("items"), items)
		f.equal(l.problems(), []registry.Problem(nil))
		f.holds("_ferry_originals")
	}
}

// interrupt stops a Write when it next checks its lease but one, which is when it has learned of a rejection.
func (l *load) interrupt(rows ...registry.Rows) {
	l.Helper()
	l.epoch++
	checks, stop := 0, errors.New("killed")
	lease := registry.Lease{PartitionID: registry.PartitionID{Run: l.Run, Flow: "flow"}, Epoch: l.epoch}
	txn, err := l.sink.Begin(l.ctx, registry.Attempt{Targets: l.Targets, Holder: l.Holder, Lease: lease, CheckLease: func(context.Context) error {
		if checks++; checks > 2 {
			return stop
		}
		return nil
	}})
	l.check(err)
	l.equal(errors.Is(txn.Write(l.ctx, rows), stop), true)
}

func TestAnUpsertThatWasKilledHalfWayIsTakenBack(t *testing.T) {
	for _, next := range []string{"r", "another"} {
		f := newFixture(t)
		specs := pricedOrders(f)
		f.run(`{"update":"orders","updates":[{"q":{"_id":1},"u":{"$set":{"large":"` + strings.Repeat("x", 9<<20) + `"}}}],"writeConcern":{"w":"majority"}}`)
		l := f.prepare("r", specs...)
		orders, items := f.stored("orders"), f.stored("items")
		rows := []registry.Rows{l.rows(0, []any{1, "x"}), ofRecords(l.rows(1, []any{1, 0, "new"}, []any{1, 1, "bad"}), 0, 0)}
		l.interrupt(rows...)
		f.equal(f.stored("orders")[0].Lookup("code").StringValue(), "x")

		if next == l.Run {
			l = l.takenOver()
		} else {
			l = f.prepare(next, specs...)
		}
		f.equal(l.write(0, rows...), []string{"0 items []"})
		f.equal([]any{f.stored("orders"), f.stored("items")}, []any{orders, items})
	}
}

func TestADocumentThatCannotBePutBackFailsVerification(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", pricedOrders(f)...)
	rows := []registry.Rows{l.rows(0, []any{1, "x"}), l.rows(1, []any{1, 0, "bad"})}
	l.interrupt(rows...)
	f.insert("orders", `{"_id":9,"code":"a"}`)
	f.equal(l.write(0, rows...), []string{"0 items []"})
	f.contains(fmt.Sprint(l.problems()), "changed documents of `orders`, such as 1")

	l.mustWrite(1, rows[0], l.rows(1, []any{1, 0, "mended"}))
	f.equal(l.problems(), []registry.Problem(nil))
}

func TestAnOldDocumentIsPutBackPastTheValidator(t *testing.T) {
	f := newFixture(t)
	specs := pricedOrders(f)
	f.run(`{"collMod":"orders","validator":{"note":{"$exists":false}}}`)
	l := f.prepare("r", specs...)
	before := f.stored("orders")
	f.equal(l.write(0, l.rows(0, []any{1, "x"}), l.rows(1, []any{1, 0, "bad"})), []string{"0 items []"})
	f.equal(f.stored("orders"), before)
}

func TestAnUpsertRejectsAKeyThatAnotherPartitionGave(t *testing.T) {
	f := newFixture(t)
	f.run(`{"create":"c","collation":{"locale":"en","strength":2},"validator":{"v":{"$ne":"bad"}}}`)
	f.insert("c", `{"_id":"k","v":"old"}`)
	s := spec("c", registry.ModeUpsert, "id", "id", text, "v", text)
	l := f.prepare("r", s)
	for range 2 {
		f.equal(l.write(0, l.rows(0, []any{"k", "first"}, []any{"m", "bad"})), []string{"1 c []"})
		l = l.takenOver()
		f.equal(l.write(1, l.rows(0, []any{"k", "second"}, []any{"K", "third"}, []any{"k", "first"})), []string{"0 c [id]", "1 c [id]", "2 c [id]"})
	}
	f.equal(l.write(2, l.rows(0, []any{"k", "retried"}, []any{"m", "mended"})), []string{"0 c [id]"})
	f.holds("c", `{"_id":"k","v":"first"}`, `{"_id":"m","v":"mended"}`)

	l.mustWrite(0, l.rows(0, []any{"n", "moved"})) // the record has another key by now
	l.mustWrite(3, l.rows(0, []any{"k", "second"}))
	l = f.prepare("r2", s)
	l.mustWrite(5, l.rows(0, []any{"k", "next run"}))
	f.equal(len(f.named("_ferry_keys")), 1)
}

func TestAnUpsertWritesAnyNamesThatAnInsertDoes(t *testing.T) {
	shapes := []string{`"$price":%d`, `"a":{"$price":%d}`, `"a":{"$id":%d}`, `"a":{"$ref":"x","n":%d}`, `"$id":%d`, `"$ref":"x","$id":%d`, `"a.b":%d`, `"a":[{"$db":%d}]`, `"":%d`, `"$v":2,"diff":%d`, `"$price":1,"$price":%d`, `"$sortKey":%d`, `"$pt":%d`}
	f := newFixture(t)
	for i, shape := range shapes {
		f.insert("to", fmt.Sprintf(`{"_id":%d,`+shape+`}`, i, 1))
		f.insert("from", fmt.Sprintf(`{"_id":%d,`+shape+`}`, i, 2), fmt.Sprintf(`{"_id":%d,`+shape+`}`, 100+i, 2))
	}
	entity := f.discover("from")
	f.prepare("r", copySpec("to", registry.ModeUpsert, entity)).copyFrom(entity)
	f.equal(f.stored("to"), f.stored("from"))
}

func TestAnUpsertOverLargeDocumentsGoesInParts(t *testing.T) {
	f := newFixture(t)
	specs := pricedOrders(f)
	var orders, items [][]any
	want := []string{f.stored("orders")[0].String(), f.stored("orders")[1].String()}
	for id := 3; id <= 7; id++ {
		large, err := bson.Marshal(bson.D{{Key: "_id", Value: id}, {Key: "code", Value: id}, {Key: "large", Value: make([]byte, 7<<20)}})
		f.check(err)
		f.insertRaw("orders", large)
		orders, items = append(orders, []any{id, fmt.Sprint(id)}), append(items, []any{id, 0, "new"})
		want = append(want, fmt.Sprintf(`{"_id":%[1]d,"code":"%[1]d"}`, id))
	}
	items[4][2] = "bad"
	l := f.prepare("r", specs...)
	f.equal(l.write(0, l.rows(0, orders...), l.rows(1, items...)), []string{"4 items []"})
	f.equal(len(f.stored("orders")[6]) > 7<<20, true)
	f.run(`{"delete":"orders","deletes":[{"q":{"_id":7},"limit":1}]}`)
	f.holds("orders", want[:6]...)
	f.equal(len(f.stored("items")), 6)
}
