package mongo_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestARepeatSparesAnotherSpellingOfItsKey(t *testing.T) {
	for _, unique := range []bool{true, false} {
		f := newFixture(t)
		f.run(`{"create":"c","collation":{"locale":"en","strength":2}}`)
		s := spec("c", registry.ModeInsert, "id", "id", text, "v", text)
		s.KeyUnique = unique
		l := f.prepare("r", s)
		l.mustWrite(0, l.rows(0, []any{"a", "same"}))
		for range 2 {
			f.equal(l.write(1, l.rows(0, []any{"A", "same"})), []string{"0 c [id]"})
			f.holds("c", `{"_id":"a","v":"same"}`)
		}
	}
}

// slowGuard allows everything, and lets something happen after it has seen a document that contains a text.
type slowGuard struct {
	text      string
	meanwhile func()
}

func (g slowGuard) Check(_ context.Context, document []byte) error {
	if g.meanwhile != nil && strings.Contains(string(document), g.text) {
		g.meanwhile()
	}
	return nil
}
func (slowGuard) Note([]byte)                {}
func (slowGuard) Save(context.Context) error { return nil }

func TestAGuardedUpsertKeepsAnOldChildThatIsEditedAfterItsCheck(t *testing.T) {
	f := newFixture(t)
	f.insert("orders", `{"_id":1}`)
	f.insert("items", `{"_id":10,"order":1,"v":"watched"}`, `{"_id":11,"order":1,"v":"old","at":{"$timestamp":{"t":1,"i":1}}}`)
	l := f.prepare("r", spec("orders", registry.ModeUpsert, "id", "id", integer),
		childOf("orders", "order", spec("items", registry.ModeUpsert, "id", "id", integer, "order", integer, "v", text)))
	l.guards = []registry.RowGuard{slowGuard{}, slowGuard{"watched", func() {
		f.run(`{"update":"items","updates":[{"q":{"_id":10},"u":{"$set":{"v":"theirs"}}}]}`)
	}}}
	l.mustWrite(0, l.rows(0, []any{1}), l.rows(1, []any{12, 1, "new"}))
	f.holds("items", `{"_id":10,"order":1,"v":"theirs"}`, `{"_id":12,"order":1,"v":"new"}`)
}

func TestAGuardedUpsertReplacesLargeDocumentsWithSmallOnes(t *testing.T) {
	f := newFixture(t)
	for i, megabytes := range []int{7, 11} {
		_, err := f.db.Collection("c").InsertOne(f.ctx, map[string]any{"_id": i, "v": strings.Repeat("x", megabytes<<20)})
		f.check(err)
	}
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{slowGuard{}}
	l.mustWrite(0, l.rows(0, []any{0, "a"}, []any{1, "b"}))
	f.holds("c", `{"_id":0,"v":"a"}`, `{"_id":1,"v":"b"}`)
}

func TestARepeatTakesBackDocumentsOfAnyContent(t *testing.T) {
	f := newFixture(t)
	f.insert("from",
		`{"_id":1,"nan":{"$numberDouble":"NaN"},"none":{"$undefined":true},"re":{"$regularExpression":{"pattern":"a","options":""}}}`,
		`{"_id":{"a":1},"$x":"$y","a.b":{"$gt":1},"":[{"$maxKey":1}],"twice":1,"twice":2}`,
		`{"_id":null,"deep":`+strings.Repeat(`{"a":`, 170)+`1`+strings.Repeat(`}`, 170)+`}`)
	f.insert("from", `{"_id":2,"large":"`+strings.Repeat("x", 16<<20-2000)+`"}`)
	f.insert("from", `{"_id":3,"largest":"`+strings.Repeat("x", 16<<20-100)+`"}`)
	l := f.prepare("r", copySpec("to", registry.ModeInsert, f.discover("from")))
	var rows [][]any
	for _, document := range f.stored("from") {
		id := document.Lookup("_id")
		rows = append(rows, []any{string(rune(id.Type)) + string(id.Value), "\x03" + string(document)})
	}
	l.mustWrite(0, l.rows(0, rows...))
	f.equal(len(f.stored("to")), len(rows))
	l.mustWrite(0, l.rows(0))
	f.equal(len(f.stored("to")), 0)
}
