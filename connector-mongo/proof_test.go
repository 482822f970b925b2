package mongo_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestProofDoubtsEveryKindOfWrite(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.insert("other", `{"_id": 1, "a": 5}`)
	for command, want := range map[string]registry.Proof{
		`{"find": "c"}`: {Count: 2, Unchanged: true},
		`{"insert": "other", "documents": [{"_id": 9}]}`:                                              {Count: 2, Unchanged: true},
		`{"insert": "c", "documents": [{"_id": 3}]}`:                                                  {Count: 3},
		`{"update": "c", "updates": [{"q": {"_id": 1}, "u": {"$inc": {"a": 1}}}]}`:                    {Count: 2},
		`{"update": "c", "updates": [{"q": {"_id": 1}, "u": {"b": "replaced"}}]}`:                     {Count: 2},
		`{"findAndModify": "c", "query": {"_id": 1}, "update": {"$set": {"a": 7}}}`:                   {Count: 2},
		`{"delete": "c", "deletes": [{"q": {}, "limit": 0}]}`:                                         {Count: 0},
		`{"aggregate": "other", "pipeline": [{"$match": {"_id": 1}}, {"$merge": "c"}], "cursor": {}}`: {Count: 2},
	} {
		f.check(f.db.Collection("c").Drop(f.ctx))
		f.insert("c", `{"_id": 1, "a": 1}`, `{"_id": 2, "a": 1}`)
		entities, prover := []registry.Entity{f.discover("other"), f.discover("c")}, f.source.(registry.Prover)
		marks, err := prover.Mark(f.ctx, entities)
		f.check(err)
		f.read(entities[1], star(entities[1]))
		f.run(command)
		proof, err := prover.Prove(f.ctx, entities[1], marks[1])
		f.check(err)
		f.equal(fmt.Sprint(command, proof), fmt.Sprint(command, want))
	}
}

func TestViewsAndTimeSeriesAreOnlyCounted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run(`{"create": "series", "timeseries": {"timeField": "at"}}`)
	f.insert("series", `{"at": {"$date": "2020-01-01T00:00:00Z"}}`)
	f.run(`{"create": "view", "viewOn": "series", "pipeline": []}`)
	entities, prover := []registry.Entity{f.discover("series"), f.discover("view")}, f.source.(registry.Prover)
	marks, err := prover.Mark(f.ctx, entities)
	f.check(err)
	for i, entity := range entities {
		proof, err := prover.Prove(f.ctx, entity, marks[i])
		f.check(err)
		f.equal([]any{len(marks[i]), proof}, []any{0, registry.Proof{Count: 1}})
	}
}

func TestEveryReadRefusesWhatIsNotTheOneDiscovered(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.insert("c", `{"_id": 1}`)
	f.insert("d", `{"_id": 1}`)
	f.run(`{"create": "inner", "viewOn": "c", "pipeline": []}`)
	f.run(`{"create": "outer", "viewOn": "inner", "pipeline": []}`)
	f.run(`{"create": "edited", "viewOn": "d", "pipeline": []}`)
	f.run(`{"create": "dropped", "viewOn": "d", "pipeline": []}`)
	entities := []registry.Entity{f.discover("c"), f.discover("outer"), f.discover("edited"), f.discover("dropped")}
	prover := f.source.(registry.Prover)
	marks, err := prover.Mark(f.ctx, entities)
	f.check(err)

	f.run(`{"aggregate": "d", "pipeline": [{"$out": "c"}], "cursor": {}}`)
	f.run(`{"collMod": "edited", "viewOn": "d", "pipeline": [{"$set": {"a": 1}}]}`)
	f.run(`{"drop": "dropped"}`)
	unwanted := func(registry.Batch) error { return fmt.Errorf("documents were read") }
	for i, want := range []string{"`c` was dropped or replaced", "the collection under it", "another definition", "`dropped` was dropped"} {
		_, err := f.source.(registry.Counter).Count(f.ctx, entities[i])
		f.refusal(err, want)
		_, err = prover.Prove(f.ctx, entities[i], marks[i])
		f.refusal(err, want)
		request := registry.ReadRequest{Entity: entities[i], Selections: star(entities[i]), Limits: smallBatches}
		f.refusal(f.source.Read(f.ctx, request, unwanted), want)
		if i == 0 {
			keys := batchOf([]registry.Type{entities[i].Fields[0].Type}, []any{1})
			f.refusal(f.source.(registry.KeyLookup).Lookup(f.ctx, registry.LookupRequest{ReadRequest: request, Fields: []string{"_id"}, Keys: keys}, unwanted), want)
		}
	}
}

func TestAViewOverlapsAllThatItReads(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.insert("a", `{"_id": 1}`)
	f.run(`{"create": "inner", "viewOn": "a", "pipeline": [{"$unionWith": "b"}]}`)
	f.run(`{"create": "outer", "viewOn": "inner", "pipeline": [
		{"$lookup": {"from": "c", "as": "x", "pipeline": [{"$unionWith": {"coll": "d"}}]}},
		{"$facet": {"y": [{"$graphLookup": {"from": "e", "startWith": 1, "connectFromField": "p", "connectToField": "_id", "as": "z"}}]}}]}`)
	var want []string
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		address, err := f.source.Locate(f.ctx, name)
		f.check(err)
		want = append(want, address)
	}
	f.equal(slices.Sorted(slices.Values(f.discover("outer").Overlaps)), want)
	f.equal(len(f.discover("a").Overlaps), 0)
}
