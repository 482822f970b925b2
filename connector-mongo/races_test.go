package mongo_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

// slightEdits are pairs of values that the server's equality, its hash or a collation takes for the same.
var slightEdits = [][2]string{
	{`"resume"`, `"Resume"`},
	{`"resume"`, `"résumé"`},
	{`"a"`, `{"$symbol":"a"}`},
	{`1`, `{"$numberLong":"1"}`},
	{`{"$numberLong":"1"}`, `1.0`},
	{`[{"$numberLong":"1"},1.0]`, `[1.0,{"$numberLong":"1"}]`},
	{`{"$numberLong":"9007199254740992"}`, `{"$numberLong":"9007199254740993"}`},
	{`0.0`, `{"$numberDouble":"-0.0"}`},
	{`0.0`, `{"$numberDouble":"NaN"}`},
	{`0.0`, `5e-324`},
	{`5e-324`, `1e-323`},
	{`0.1`, `0.10000000000000002`},
	{`0.25`, `0.5`},
	{`1.7976931348623155e308`, `1.7976931348623157e308`},
	{`1.7976931348623157e308`, `{"$numberDouble":"Infinity"}`},
	{`{"$numberDecimal":"1.0"}`, `{"$numberDecimal":"1.00"}`},
	{`{"$numberDecimal":"1.1"}`, `{"$numberDecimal":"1.2"}`},
	{`{"a":1,"b":1}`, `{"b":1,"a":1}`},
	{`{"$a.b":1}`, `{"$a.b":1.0}`},
	{`{"a":1,"a":1}`, `{"a":1,"a":2}`},
	{`[[],{},[2],{"a":[3]},{"a":[4,1]}]`, `[[],{},[2],{"a":[3]},{"a":[4,1.0]}]`},
	{strings.Repeat(`{"a":[`, 80) + `1` + strings.Repeat(`]}`, 80), strings.Repeat(`{"a":[`, 80) + `1.0` + strings.Repeat(`]}`, 80)},
}

// rewrite replaces a document as an application would. It deletes it first, since an update may skip an equal value.
func (f *fixture) rewrite(collection string, document bson.Raw) {
	f.Helper()
	_, err := f.db.Collection(collection).DeleteOne(f.ctx, bson.M{"_id": document.Lookup("_id")})
	f.check(err)
	f.insertRaw(collection, document)
}

const anyCaseOrAccent = `"collation":{"locale":"en","strength":1}`

func TestAGuardedUpsertSeesTheSlightestEdit(t *testing.T) {
	f := newFixture(t)
	f.run(`{"create":"c",` + anyCaseOrAccent + `}`)
	var rows [][]any
	var edited, replaced, refused []string
	for i, edit := range slightEdits {
		f.insert("c", fmt.Sprintf(`{"_id":"e%02d","v":%s}`, i, edit[0]), fmt.Sprintf(`{"_id":"u%02d","v":%s}`, i, edit[0]))
		rows = append(rows, []any{fmt.Sprintf("e%02d", i), "new"}, []any{fmt.Sprintf("u%02d", i), "new"})
		edited = append(edited, fmt.Sprintf(`{"_id":"e%02d","v":%s}`, i, edit[1]))
		replaced = append(replaced, fmt.Sprintf(`{"_id":"u%02d","v":"new"}`, i))
		refused = append(refused, fmt.Sprint(2*i, " c []"))
	}
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", text, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() {
		for _, document := range edited {
			f.rewrite("c", f.parse(document))
		}
	}}}
	f.run(`{"profile":2}`)
	f.equal(l.write(0, l.rows(0, rows...)), refused)
	f.run(`{"profile":0}`)
	f.holds("c", slices.Concat(edited, replaced)...)
	scans, err := f.db.Collection("system.profile").CountDocuments(f.ctx, bson.M{"ns": f.db.Name() + ".c", "planSummary": "COLLSCAN"})
	f.check(err)
	f.equal(scans, int64(0))
}

func TestAGuardedDeletionSeesTheSlightestEdit(t *testing.T) {
	f := newFixture(t)
	f.run(`{"create":"items",` + anyCaseOrAccent + `}`)
	f.insert("orders", `{"_id":1}`)
	var edited []string
	for i, edit := range slightEdits {
		f.insert("items", fmt.Sprintf(`{"_id":%d,"order":1,"v":%s}`, i, edit[0]), fmt.Sprintf(`{"_id":%d,"order":1,"v":%s}`, 100+i, edit[0]))
		edited = append(edited, fmt.Sprintf(`{"_id":%d,"order":1,"v":%s}`, i, edit[1]))
	}
	f.insert("items", `{"_id":200,"order":1,"v":"watched"}`)
	l := f.prepare("r", spec("orders", registry.ModeUpsert, "id", "id", integer),
		childOf("orders", "order", spec("items", registry.ModeUpsert, "id", "id", integer, "order", integer)))
	l.guards = []registry.RowGuard{slowGuard{}, slowGuard{"watched", func() {
		for _, document := range edited {
			f.rewrite("items", f.parse(document))
		}
	}}}
	l.mustWrite(0, l.rows(0, []any{1}), l.rows(1))
	f.holds("items", edited...)
}

func TestAGuardedUpsertLosesNoRaceForTheLargestDocuments(t *testing.T) {
	f := newFixture(t)
	old, fresh := strings.Repeat("o", 16<<20-100), strings.Repeat("n", 16<<20-100)
	for id := range 2 {
		_, err := f.db.Collection("c").InsertOne(f.ctx, bson.D{{Key: "_id", Value: id}, {Key: "v", Value: old}})
		f.check(err)
	}
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() { f.run(`{"update":"c","updates":[{"q":{"_id":0},"u":{"$set":{"theirs":1}}}]}`) }}}
	f.equal(l.write(0, l.rows(0, []any{0, fresh}, []any{1, fresh})), []string{"0 c []"})
	stored := f.stored("c")
	f.equal([]any{stored[0].Lookup("v").StringValue() == old, stored[0].Lookup("theirs").Int32(), stored[1].Lookup("v").StringValue() == fresh}, []any{true, int32(1), true})
}

func TestAGuardedUpsertTellsAnEmptyDocumentFromNone(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1}`, `{"_id":2,"v":"old"}`)
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() {
		f.run(`{"delete":"c","deletes":[{"q":{},"limit":0}]}`)
		f.insert("c", `{"_id":3}`)
	}}}
	f.equal(l.write(0, l.rows(0, []any{1, "new"}, []any{2, "new"}, []any{3, "new"})), []string{"0 c []", "1 c []", "2 c []"})
	f.holds("c", `{"_id":3}`)
}

func TestAGuardedUpsertFindsTheFailuresAmongManyDocuments(t *testing.T) {
	const count, edited, invalid = 700, 100, 300
	f := newFixture(t)
	f.run(`{"create":"c","validator":{"v":{"$ne":"bad"}}}`)
	f.insert("c", series(count, `{"_id":%d,"v":"old","at":[{"x":0.5}]}`)...)
	var rows [][]any
	for i := range count {
		rows = append(rows, []any{i + 1, fmt.Sprint(i + 1)})
	}
	rows[invalid-1][1] = "bad"
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() { f.rewrite("c", f.parse(`{"_id":100,"v":"old","at":[{"x":0.25}]}`)) }}}
	f.equal(l.write(0, l.rows(0, rows...)), []string{"99 c []", "299 c []"})
	want := series(count, `{"_id":%[1]d,"v":"%[1]d"}`)
	want[edited-1], want[invalid-1] = `{"_id":100,"v":"old","at":[{"x":0.25}]}`, `{"_id":300,"v":"old","at":[{"x":0.5}]}`
	f.holds("c", want...)
}

func TestAGuardedSyncFailsOnADocumentThatIsEditedAsItIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"v":"watched","n":1}`)
	l := f.prepare("r", spec("c", registry.ModeSync, "id", "id", integer))
	edited := `{"_id":1,"v":"watched","n":1.0}`
	l.Guards = []registry.RowGuard{slowGuard{"watched", func() { f.rewrite("c", f.parse(edited)) }}}
	txn, err := l.sink.(registry.Changer).BeginChanges(l.ctx, l.Load)
	f.check(err)
	f.check(txn.Delete(l.ctx, 0, batchOf(l.types(0), []any{1})))
	f.contains(fmt.Sprint(txn.Commit(l.ctx)), "someone else changed the document 1")
	f.holds("c", edited)
}
