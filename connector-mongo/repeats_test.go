package mongo_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestARecordThatARepeatRejectsAddsNoDocument(t *testing.T) {
	for _, filled := range [][]string{{"orders"}, {"items"}, {"orders", "items"}} {
		f := newFixture(t)
		f.run(`{"create":"items","validator":{"v":{"$ne":"bad"}}}`)
		want := map[string][]string{"orders": {`{"_id":2}`}, "items": {`{"_id":20,"order":2,"v":"good"}`}}
		for _, name := range filled {
			f.insert(name, `{"_id":99}`)
			want[name] = append(want[name], `{"_id":99}`)
		}
		l := f.prepare("r", spec("orders", registry.ModeUpsert, "id", "id", integer),
			childOf("orders", "order", spec("items", registry.ModeUpsert, "id", "id", integer, "order", integer, "v", text)))
		orders := l.rows(0, []any{1}, []any{2})
		l.mustWrite(0, orders, l.rows(1, []any{10, 1, "good"}, []any{20, 2, "good"}))
		f.equal(l.write(0, orders, l.rows(1, []any{10, 1, "bad"}, []any{20, 2, "good"})), []string{"0 items []"})
		f.holds("orders", want["orders"]...)
		f.holds("items", want["items"]...)
	}
}

func TestARepeatedUpsertTakesBackOnlyWhatItAdded(t *testing.T) {
	for _, guards := range [][]registry.RowGuard{nil, {slowGuard{}}} {
		f := newFixture(t)
		f.run(`{"create":"c","validator":{"v":{"$ne":"bad"}}}`)
		f.insert("c", `{"_id":{"$numberLong":"1"},"v":"same"}`, `{"_id":2,"v":"same"}`)
		l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
		l.guards = guards
		l.mustWrite(0, l.rows(0, []any{1, "same"}, []any{2, "same"}, []any{3, "added"}))
		f.equal(l.write(0, l.rows(0, []any{1, "bad"}, []any{2, "bad"}, []any{3, "bad"})), []string{"0 c []", "1 c []", "2 c []"})
		f.equal(len(f.stored("c")), 2)
		f.equal(f.stored("c")[1].String(), f.parse(`{"_id":2,"v":"same"}`).String())
	}
}

// shop has orders, their items and the items' parts. Each has a unique code, which can't be "bad".
func shop(f *fixture) []registry.TargetSpec {
	for _, name := range []string{"orders", "items", "parts"} {
		f.run(`{"create":"` + name + `","validator":{"code":{"$ne":"bad"}}}`)
		f.run(`{"createIndexes":"` + name + `","indexes":[{"name":"code","key":{"code":1},"unique":true}]}`)
	}
	f.insert("orders", `{"_id":1,"code":"a"}`, `{"_id":2,"code":"b"}`)
	f.insert("items", `{"_id":10,"of":1,"code":"c"}`, `{"_id":11,"of":1,"code":"d"}`)
	f.insert("parts", `{"_id":110,"of":11,"code":"e"}`)
	child := func(name, parent string) registry.TargetSpec {
		return childOf(parent, "of", spec(name, registry.ModeUpsert, "id", "id", integer, "of", integer, "code", text))
	}
	return []registry.TargetSpec{spec("orders", registry.ModeUpsert, "id", "id", integer, "code", text), child("items", "orders"), child("parts", "items")}
}

// order gives one record of a shop, with items that have no parts.
func (l *load) order(id int, code string, items ...[]any) []registry.Rows {
	return []registry.Rows{l.rows(0, []any{id, code}), ofRecords(l.rows(1, items...), make([]int32, len(items))...), l.rows(2)}
}

func (f *fixture) shopDocuments() []any {
	return []any{f.stored("orders"), f.stored("items"), f.stored("parts")}
}

func TestARecordThatARepeatRejectsGetsItsOldDocumentsBack(t *testing.T) {
	for _, guards := range [][]registry.RowGuard{nil, {slowGuard{}, slowGuard{}, slowGuard{}}} {
		f := newFixture(t)
		l := f.prepare("r", shop(f)...)
		l.guards = guards
		before := f.shopDocuments()
		for range 2 { // the second batch takes the code and the item that the first gave up
			txn := l.begin(0)
			f.check(txn.Write(l.ctx, l.order(1, "x", []any{10, 1, "y"}, []any{12, 1, "z"})))
			f.check(txn.Write(l.ctx, l.order(2, "a", []any{11, 2, "c"})))
			f.check(txn.Commit(l.ctx, registry.WriteSummary{}))
			f.holds("parts")
		}
		txn := l.begin(0)
		f.contains(fmt.Sprintf("%T", txn.Write(l.ctx, l.order(1, "x", []any{10, 1, "bad"}))), "Refused")
		f.check(txn.Commit(l.ctx, registry.WriteSummary{}))
		f.equal(f.shopDocuments(), before)
		f.equal(l.problems(), []registry.Problem(nil))
	}
}

func TestADeletedChildThatCannotComeBackMattersOnlyWhileItsRecordIsRejected(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", shop(f)...)
	l.mustWrite(0, l.order(1, "a", []any{10, 1, "c"})...)
	l.mustWrite(1, l.order(2, "b", []any{20, 2, "d"})...) // with the code of the deleted item
	f.equal(l.write(0, l.order(1, "bad")...), []string{"0 orders []"})
	f.contains(fmt.Sprint(l.problems()), "changed documents of `items`, such as 11")

	l.mustWrite(2, l.order(1, "a", []any{10, 1, "c"})...)
	f.equal(l.problems(), []registry.Problem(nil))
	f.holds("parts")
}

func TestARepeatLeavesTheKeyOfARefusedRecordToThePartitionThatTookIt(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", shop(f)...)
	f.equal(l.write(0, l.order(2, "x", []any{20, 2, "bad"})...), []string{"0 items []"})
	l.mustWrite(1, l.order(2, "x")...)
	l.mustWrite(0, l.order(3, "y")...)
	f.holds("orders", `{"_id":1,"code":"a"}`, `{"_id":2,"code":"x"}`, `{"_id":3,"code":"y"}`)
}

func TestOriginalsLastOnlyAsLongAsTheirPartitionMayBeRepeated(t *testing.T) {
	f := newFixture(t)
	specs := shop(f)
	l := f.prepare("r", specs...)
	txn := l.begin(0)
	f.check(txn.Write(l.ctx, l.order(2, "x")))
	f.check(txn.Commit(l.ctx, registry.WriteSummary{}))
	f.check(txn.(interface{ Tidy(context.Context) error }).Tidy(l.ctx))
	f.holds("_ferry_originals")

	l.mustWrite(1, l.order(1, "y")...)
	written := f.shopDocuments()
	f.prepare("another", specs...)
	f.equal(f.shopDocuments(), written)
	f.holds("_ferry_originals")
}

func TestAChildThatItsOldParentPrunesMeanwhileStillMoves(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", shop(f)...)
	other := *l
	l.guards = []registry.RowGuard{slowGuard{}, hastyGuard{func() { other.mustWrite(0, l.order(1, "a")...) }}, nil}
	l.mustWrite(1, l.order(2, "b", []any{10, 2, "c"})...)
	f.holds("items", `{"_id":10,"of":2,"code":"c"}`)
}
