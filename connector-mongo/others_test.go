package mongo_test

import (
	"context"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestARepeatTakesBackOnlyItsOwnDocuments(t *testing.T) {
	f := newFixture(t)
	s := spec("c", registry.ModeInsert, "id", "id", integer, "v", text)
	s.KeyUnique = true
	l := f.prepare("r", s)
	l.mustWrite(0, l.rows(0, []any{1, "deleted since"}, []any{2, "old"}, []any{3, "old"}))
	f.run(`{"update":"c","updates":[{"q":{"_id":3},"u":{"$set":{"note":"edited"}}}]}`)
	f.run(`{"insert":"c","documents":[{"_id":4,"v":"theirs"}]}`)

	f.equal(l.write(0, l.rows(0, []any{2, "new"}, []any{3, "new"}, []any{4, "new"})), []string{"1 c [id]", "2 c [id]"})
	_, err := l.sink.(registry.Completer).Complete(l.ctx, l.Load)
	f.check(err)
	f.holds("c", `{"_id":2,"v":"new"}`, `{"_id":3,"v":"old","note":"edited"}`, `{"_id":4,"v":"theirs"}`)
	f.holds("_ferry_inserted")
}

func TestARepeatedUpsertIntoAnEmptyCollectionDropsADeletedRecord(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.mustWrite(0, l.rows(0, []any{1, "deleted since"}, []any{2, "old"}))
	l.mustWrite(0, l.rows(0, []any{2, "new"}))
	f.holds("c", `{"_id":2,"v":"new"}`)
}

func TestARepeatSparesADocumentThatAnotherPartitionGaveToo(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", spec("c", registry.ModeInsert, "id", "id", integer, "v", text))
	l.mustWrite(0, l.rows(0, []any{1, "same"}))
	f.equal(l.write(1, l.rows(0, []any{1, "same"}, []any{2, "old"})), []string{"0 c [id]"})
	l.mustWrite(1, l.rows(0, []any{3, "new"}))
	f.holds("c", `{"_id":1,"v":"same"}`, `{"_id":3,"v":"new"}`)
}

// hastyGuard allows everything, and lets something happen between the sink's look and its write.
type hastyGuard struct{ meanwhile func() }

func (hastyGuard) Check(context.Context, []byte) error { return nil }
func (hastyGuard) Note([]byte)                         {}
func (g hastyGuard) Save(context.Context) error {
	g.meanwhile()
	return nil
}

func TestAGuardedUpsertLosesNoRace(t *testing.T) {
	f := newFixture(t)
	f.run(`{"insert":"c","documents":[{"_id":1,"v":"old"},{"_id":2,"v":"old"}]}`)
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() {
		f.run(`{"update":"c","updates":[{"q":{"_id":1},"u":{"v":"theirs"}},{"q":{"_id":3},"u":{"v":"theirs"},"upsert":true}]}`)
	}}}
	f.equal(l.write(0, l.rows(0, []any{1, "new"}, []any{2, "$new"}, []any{3, "new"}, []any{4, "new"})), []string{"0 c []", "2 c []"})
	f.holds("c", `{"_id":1,"v":"theirs"}`, `{"_id":2,"v":"$new"}`, `{"_id":3,"v":"theirs"}`, `{"_id":4,"v":"new"}`)
}
