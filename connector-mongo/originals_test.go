package mongo_test

import (
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// withParts adds parts to an order.
func (l *load) withParts(order []registry.Rows, parts ...[]any) []registry.Rows {
	order[2] = ofRecords(l.rows(2, parts...), make([]int32, len(parts))...)
	return order
}

func TestARepeatKeepsADocumentThatWasPrunedAndThenAddedAgain(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", shop(f)...)
	before := f.shopDocuments()
	txn := l.begin(0) // the item 11 moves to the other order, and takes its part along
	f.check(txn.Write(l.ctx, l.order(1, "a", []any{10, 1, "c"})))
	f.check(txn.Write(l.ctx, l.withParts(l.order(2, "b", []any{11, 2, "d"}), []any{110, 11, "e"})))
	f.equal(l.write(0, l.order(1, "bad")...), []string{"0 orders []"})
	f.equal(f.shopDocuments(), before)
}

func TestAnotherRunBringsNoPrunedChildBack(t *testing.T) {
	f := newFixture(t)
	specs := shop(f)
	l := f.prepare("r", specs...)
	txn := l.begin(0)
	var stopAtPrune func()
	stopAtPrune = func() {
		if l.beforeCheck = stopAtPrune; len(f.stored("_ferry_originals")) > 0 {
			l.beforeCheck = nil
			l.takenOver()
		}
	}
	l.beforeCheck = stopAtPrune
	if err := txn.Write(l.ctx, l.withParts(l.order(1, "a", []any{11, 1, "d"}), []any{110, 11, "e"})); err == nil {
		t.Fatal("the attempt was not stopped")
	}
	f.run(`{"delete":"items","deletes":[{"q":{"_id":10},"limit":1}]}`)
	f.prepare("another", specs...)
	f.holds("items", `{"_id":11,"of":1,"code":"d"}`)
}

func TestANoteOutlastsAnAttemptThatIsTakenBack(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", shop(f)...)
	l.mustWrite(0, l.order(1, "x")...)
	l.mustWrite(1, l.order(2, "a")...) // so the first order can't get its code back
	l.mustWrite(0, l.order(1, "x")...)
	f.equal(l.write(0, l.order(1, "bad")...), []string{"0 orders []"})
	f.equal(len(l.problems()), 1)

	l.mustWrite(2, l.order(1, "x")...) // a retry, which is repeated too
	f.equal(l.write(2, l.order(1, "bad")...), []string{"0 orders []"})
	f.equal(len(l.problems()), 1)

	l.mustWrite(2, l.order(1, "x")...)
	f.equal(len(l.problems()), 0)
	f.holds("_ferry_originals")
}
