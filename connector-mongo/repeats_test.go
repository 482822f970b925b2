package mongo_test

import (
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
