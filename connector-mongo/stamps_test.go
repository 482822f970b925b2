package mongo_test

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

var stampSeed = flag.Uint64("stamp-seed", 1, "the seed of the documents that guarded writes are tried on")

// oddValues makes random values of every type, and edits them.
type oddValues struct{ *rand.Rand }

func oneOf[T any](r oddValues, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r oddValues) name() string {
	return oneOf(r, "a", "A", "b", "", ".", "a.b", "$", "$a", "$literal", "$id", "$ref", "$sortKey", "$pt", "$recordId", "0", "k", "v", "é")
}

// repeatedName is {a: true, a: false}.
var repeatedName = bson.Raw("\x0d\x00\x00\x00\x08a\x00\x01\x08a\x00\x00\x00")

func (r oddValues) scalar() any {
	small := r.IntN(3)
	return oneOf[any](r, int32(small), int64(small), float64(small), r.Int64(), r.Float64(), int64(math.MinInt64),
		math.Float64frombits(r.Uint64()&^(1<<52)), math.Ldexp(1, r.IntN(2098)-1074), math.Float64frombits(r.Uint64N(1<<52)),
		oneOf(r, math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), math.MaxFloat64, 0x1p63),
		bson.NewDecimal128(r.Uint64()&^(1<<61|1<<48), r.Uint64()), bson.NewDecimal128(0x3040<<48, uint64(small)), bson.NewDecimal128(0x7c<<56, 0),
		r.name(), "nul\x00", bson.Symbol(r.name()), bson.JavaScript(r.name()), bson.CodeWithScope{Code: "f", Scope: bson.D{{Key: "a", Value: r.name()}}},
		small == 0, nil, bson.Undefined{}, bson.MinKey{}, bson.MaxKey{}, bson.DateTime(small), bson.Timestamp{I: uint32(small) + 1},
		bson.ObjectID{byte(small)}, bson.Binary{Subtype: oneOf[byte](r, 0, 0x80), Data: make([]byte, small)},
		bson.Regex{Pattern: r.name(), Options: oneOf(r, "", "i")}, bson.DBPointer{DB: r.name()}, bson.D{}, bson.A{}, repeatedName)
}

func (r oddValues) value(depth int) any {
	switch kind := r.IntN(4); {
	case depth == 0 || kind < 2:
		return r.scalar()
	case kind == 2:
		return r.fields(depth - 1)
	}
	array := make(bson.A, 1+r.IntN(5))
	for i := range array {
		array[i] = r.value(depth - 1)
	}
	return array
}

func (r oddValues) fields(depth int) (d bson.D) {
	for range 1 + r.IntN(5) {
		d = append(d, bson.E{Key: r.newName(d), Value: r.value(depth)})
	}
	return d
}

func (r oddValues) newName(d bson.D) string {
	for {
		if name := r.name(); !slices.ContainsFunc(d, func(e bson.E) bool { return e.Key == name }) {
			return name
		}
	}
}

// edit returns a copy of a value with one small change, which may happen to be none.
func (r oddValues) edit(value any) any {
	switch v := value.(type) {
	case bson.D:
		if len(v) == 0 {
			return bson.A{}
		}
		v, at := slices.Clone(v), r.IntN(len(v))
		if r.IntN(8) == 0 {
			v[at].Key = r.newName(v)
			return v
		}
		return editList(r, v, at, bson.E{Key: v[at].Key, Value: r.edit(v[at].Value)})
	case bson.A:
		if len(v) > 0 {
			at := r.IntN(len(v))
			return editList(r, slices.Clone(v), at, r.edit(v[at]))
		}
	case float64:
		if !math.IsNaN(v) {
			return oneOf(r, math.Nextafter(v, math.Inf(1)), math.Nextafter(v, 0), -v, v*2)
		}
	case bson.Decimal128:
		if high, low := v.GetBytes(); !v.IsNaN() {
			return oneOf(r, bson.NewDecimal128(high, low^1), bson.NewDecimal128(high^1<<49, low), bson.NewDecimal128(high^1<<63, low))
		}
	case int32:
		return oneOf[any](r, int64(v), float64(v), v+1)
	case int64:
		return oneOf[any](r, float64(v), v^1)
	case string:
		return oneOf[any](r, bson.Symbol(v), bson.JavaScript(v), v+" ")
	}
	return r.scalar()
}

// editList moves or removes an element, or puts its edited form in its place.
func editList[L ~[]E, E any](r oddValues, list L, at int, edited E) L {
	switch r.IntN(12) {
	case 0:
		list[0], list[at] = list[at], list[0]
	case 1:
		return slices.Delete(list, at, at+1)
	default:
		list[at] = edited
	}
	return list
}

// versions returns documents with the ids from 0 up, and an edit of every other one. The first two are as deep as the server allows.
func (r oddValues) versions(f *fixture, count int) (documents []bson.Raw, edits map[int]bson.Raw) {
	const deepest = 180
	edits = map[int]bson.Raw{}
	for id := range count {
		encode := func(fields any) bson.Raw {
			for level := 2; id < 2 && level < deepest-1; level++ {
				fields = bson.D{{Key: "a", Value: fields}}
			}
			encoded, err := bson.Marshal(append(bson.D{{Key: "_id", Value: id}, {Key: "of", Value: 1}}, fields.(bson.D)...))
			f.check(err)
			return encoded
		}
		fields := r.fields(min(id/2, 3))
		documents = append(documents, encode(fields))
		for id%2 == 1 && edits[id] == nil {
			if edited := encode(r.edit(fields)); !bytes.Equal(edited, documents[id]) {
				edits[id] = edited
			}
		}
	}
	return documents, edits
}

func TestCheckedWritesTellAnyDocumentFromItsEdits(t *testing.T) {
	const count = 200
	// start fills a child collection. meanwhile makes the edits.
	start := func(t *testing.T) (l *load, documents []bson.Raw, edits map[int]bson.Raw, meanwhile func()) {
		f := newFixture(t)
		documents, edits = oddValues{rand.New(rand.NewPCG(*stampSeed, 0))}.versions(f, count)
		f.run(`{"create":"items",` + anyCaseOrAccent + `}`)
		f.insert("orders", `{"_id":1}`)
		f.insertRaw("items", documents...)
		l = f.prepare("r", spec("orders", registry.ModeUpsert, "id", "id", integer),
			childOf("orders", "of", spec("items", registry.ModeUpsert, "id", "id", integer, "of", integer)))
		return l, documents, edits, func() {
			for _, edited := range edits {
				f.rewrite("items", edited)
			}
		}
	}
	// undone repeats the partition with no records, which must put back each document that was not edited.
	undone := func(l *load, documents []bson.Raw, edits map[int]bson.Raw) {
		l.guards = nil
		l.mustWrite(0, l.rows(0), l.rows(1))
		stored := l.stored("items")
		l.equal(len(stored), count)
		for id, want := range documents {
			if edits[id] != nil {
				want = edits[id]
			}
			if !bytes.Equal(stored[id], want) {
				l.Errorf("got %v, want %v", stored[id], want)
			}
		}
	}

	t.Run("replace", func(t *testing.T) {
		l, documents, edits, meanwhile := start(t)
		var orders, items [][]any
		var refused []string
		for id := range count {
			orders, items = append(orders, []any{id + 2}), append(items, []any{id, id + 2})
			if edits[id] != nil {
				refused = append(refused, fmt.Sprint(id, " items []"))
			}
		}
		l.guards = []registry.RowGuard{slowGuard{}, hastyGuard{meanwhile}}
		l.equal(l.write(0, l.rows(0, orders...), l.rows(1, items...)), refused)
		undone(l, documents, edits)
	})
	t.Run("delete", func(t *testing.T) {
		l, documents, edits, meanwhile := start(t)
		l.insert("items", `{"_id":"watched","of":1}`)
		l.guards = []registry.RowGuard{slowGuard{}, slowGuard{"watched", meanwhile}}
		l.mustWrite(0, l.rows(0, []any{1}), l.rows(1))
		l.equal(len(l.stored("items")), len(edits))
		l.mustWrite(0, l.rows(0), l.rows(1))
		l.run(`{"delete":"items","deletes":[{"q":{"_id":"watched"},"limit":1}]}`)
		undone(l, documents, edits)
	})
}

func TestAnUpsertRejectsADocumentThatNoPipelineCanWrite(t *testing.T) {
	f := newFixture(t)
	f.insert("to", `{"_id":1}`)
	f.insert("from", `{"_id":1,"$sortKey":1,"$sortKey":2}`)
	entity := f.discover("from")
	l := f.prepare("r", copySpec("to", registry.ModeUpsert, entity))
	selections := []registry.Selection{{Path: []string{"_id"}}, {}}
	for i := range selections {
		selections[i].Type, selections[i].Form = l.Targets[0].Columns[i].Type, registry.FormNative
	}
	f.check(l.source.Read(l.ctx, registry.ReadRequest{Entity: entity, Selections: selections, Limits: smallBatches}, func(batch registry.Batch) error {
		f.equal(l.write(0, numbered(batch)), []string{"0 to []"})
		return nil
	}))
	f.holds("to", `{"_id":1}`)
}

// A command is sent again if its permit runs out half way, and then meets the documents that it has written.
func TestACheckedWriteThatHasLandedAlreadyIsNoLostRace(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"v":"old"}`)
	l := f.prepare("r", spec("c", registry.ModeUpsert, "id", "id", integer, "v", text))
	l.guards = []registry.RowGuard{hastyGuard{func() {
		f.rewrite("c", f.parse(`{"_id":1,"v":"new"}`))
		f.insert("c", `{"_id":2,"v":"new"}`)
	}}}
	l.mustWrite(0, l.rows(0, []any{1, "new"}, []any{2, "new"}))
}
