package mongo_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

// everyType has a value of each BSON type, spelled as the connector spells it.
var everyType = []string{
	`1.0`, `{"$numberDouble":"-0.0"}`, `"é\"\\"`, `{"a":{"b":[]}}`, `[1,"x",null]`, `{"$binary":{"base64":"AQI=","subType":"00"}}`,
	`{"$binary":{"base64":"AQI=","subType":"02"}}`, `{"$binary":{"base64":"","subType":"80"}}`, `{"$undefined":true}`,
	`{"$oid":"0000000000000000000000aa"}`, `true`, `{"$date":"2020-02-29T01:02:03.45Z"}`, `{"$date":{"$numberLong":"-1"}}`,
	`{"$regularExpression":{"pattern":"^a\\.","options":"im"}}`, `{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"0000000000000000000000aa"}}}`,
	`{"$code":"f()"}`, `{"$symbol":"s"}`, `{"$code":"f(x)","$scope":{"x":1}}`, `-7`, `{"$timestamp":{"t":4000000000,"i":2}}`,
	`9007199254740993`, `{"$numberDecimal":"1.50"}`, `{"$numberDecimal":"-1.5E+400"}`, `{"$minKey":1}`, `{"$maxKey":1}`,
}

func (f *fixture) insertEveryType(collection string) {
	for i, value := range everyType {
		f.insert(collection, fmt.Sprintf(`{"_id":%d,"v":%s}`, i, value))
	}
}

func TestEveryTypeAsJSONAndAsNative(t *testing.T) {
	f := newFixture(t)
	f.insertEveryType("c")
	entity, opaque := f.discover("c"), registry.Type{Kind: registry.KindOpaque}
	result := f.read(entity, []registry.Selection{
		typed(entity.Fields[1]), {Path: []string{"v"}, Form: registry.FormNative, Type: opaque}, {Form: registry.FormNative, Type: opaque},
	})
	for i, document := range f.stored("c") {
		value := document.Lookup("v")
		native := append([]byte{byte(value.Type)}, value.Value...)
		f.equal(result.rows[i], fmt.Sprintf("%s|%x|03%x", everyType[i], native, []byte(document)))
		f.equal(string(f.source.(registry.NativeRenderer).AppendNativeJSON(nil, nil, native)), everyType[i])
	}
}

// patched parses a document and then changes its bytes, to make what no JSON can spell.
func (f *fixture) patched(text, old, replacement string) bson.Raw {
	return bytes.ReplaceAll(f.parse(text), []byte(old), []byte(replacement))
}

func TestNULStaysAndBadUTF8IsAFault(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"s":"p\u0000q","o":{"k":["\u0000"]}}`, `{"_id":2,"s":"p\\u0000q"}`)
	f.insertRaw("c", f.patched(`{"_id":3,"s":"~"}`, "~", "\xfe"), f.patched(`{"_id":4,"o":{"k":["~"]}}`, "~", "\xfe"), f.patched(`{"_id":5,"~":1}`, "~", "\xfe"))
	result := f.reads(f.discover("c"), "1|p\x00q|"+`{"k":["\u0000"]}|∅`, `2|p\u0000q|∅|∅`, `3|✗|∅|∅`, `4|∅|✗|∅`, `5|∅|∅|✗`)
	f.contains(result.faults[0].Err.Error(), "UTF-8")
	f.equal(string(result.faults[0].Record), fmt.Sprintf(`{"$bson":"03%x"}`, []byte(f.stored("c")[2])))
}

func TestARepeatedNameIsAFault(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"a":1,"a":2}`, `{"_id":2,"o":{"k":1,"k":2}}`, `{"_id":3,"o":{"k":1},"o":{"k":2}}`, `{"_id":4,"a":1,"o":{"k":1}}`, `{"_id":5}`)
	entity := f.discover("c")
	result := f.read(entity, append(star(entity), typed(entity.Fields[2].Fields[0], "o")))
	f.equal(result.rows, []string{`1|✗|∅|∅`, `2|∅|✗|✗`, `3|∅|✗|✗`, `4|1|{"k":1}|1`, `5|∅|∅|∅`})
	f.equal(result.faults[0].Err.Error(), `the field "a" appears twice in one document`)
}

func TestValuesThatJSONOrATimestampCannotHold(t *testing.T) {
	f := newFixture(t)
	const nested = `[{"f":{"$numberDouble":"NaN"},"d":{"$date":{"$numberLong":"400000000000000"}}}]`
	f.insert("c", `{"_id":1,"f":{"$numberDouble":"-Infinity"},"o":`+nested+`,"far":{"$date":{"$numberLong":"9000000000000000000"}}}`)
	for i, millis := range []int64{-210866803200001, -210866803200000, 9224318015999999, 9224318016000000} {
		f.insert("c", fmt.Sprintf(`{"_id":%d,"far":{"$date":{"$numberLong":"%d"}}}`, i+2, millis))
	}
	f.reads(f.discover("c"), `1|-Infinity|`+nested+`|✗`, `2|∅|∅|✗`, `3|∅|∅|4714-11-24 00:00:00+00 BC`, `4|∅|∅|294276-12-31 23:59:59.999+00`, `5|∅|∅|✗`)
}

func TestOnlySubtype4IsAUUID(t *testing.T) {
	f := newFixture(t)
	const standard, legacy = `{"$binary":{"base64":"AAECAwQFBgcICQoLDA0ODw==","subType":"04"}}`, `{"$binary":{"base64":"AAECAwQFBgcICQoLDA0ODw==","subType":"03"}}`
	f.insert("c", `{"_id":`+standard+`}`)
	before := f.discover("c")
	f.insert("c", `{"_id":`+legacy+`}`)
	f.reads(before, "00010203-0405-0607-0809-0a0b0c0d0e0f", "✗")
	f.reads(f.discover("c"), standard, legacy)
}

func TestNamesAreLiteral(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"shipTo":1,"ship_to":2,"ship":{"to":3},"ship.to":4,"$fee":5,"":6,"xmin":7}`)
	entity := f.discover("c")
	f.equal(schema(entity.Fields), "_id integer, shipTo integer, ship_to integer, ship jsonb, ship.to integer, $fee integer,  integer, xmin integer")
	f.equal(f.read(entity, append(star(entity), typed(entity.Fields[3].Fields[0], "ship"))).rows, []string{`1|1|2|{"to":3}|4|5|6|7|3`})
}

func TestPathsElementsPresenceAndRest(t *testing.T) {
	f := newFixture(t)
	f.insert("c",
		`{"_id":1,"customer":{"name":"Ann","vip":true},"items":[{"qty":2,"parts":[1,2]},{"qty":null,"x":1},7]}`,
		`{"_id":2,"customer":{"name":null},"items":[]}`,
		`{"_id":3,"customer":"Bo","items":null}`,
		`{"_id":4,"customer":[{"name":"Cy"}],"items":{"qty":1}}`,
		`{"_id":5,"items":[{"qty":1},{"parts":"none"}]}`,
		`{"_id":6,"items":[{"qty":9}]}`)
	entity := f.discover("c")
	name, qty := entity.Fields[1].Fields[0], entity.Fields[2].Elem.Fields[0]
	f.equal(schema([]registry.Field{name, qty}), "name text, qty integer")

	elements := func(name string, each ...registry.Selection) registry.Selection {
		element := registry.Type{Kind: registry.KindStruct}
		for i, selection := range each {
			element.Members = append(element.Members, registry.Member{Name: fmt.Sprint(i), Type: selection.Type})
		}
		return registry.Selection{Path: []string{name}, Form: registry.FormElements, Type: registry.ArrayOf(element), Each: each}
	}
	result := f.read(entity, []registry.Selection{
		typed(name, "customer"),
		{Path: []string{"customer", "name"}, Form: registry.FormPresence, Type: registry.Type{Kind: registry.KindBool}},
		{Path: []string{"customer"}, Form: registry.FormRest, Type: extendedJSON, Except: []string{"name"}},
		elements("items", typed(qty), elements("parts", registry.Selection{Type: qty.Type}),
			registry.Selection{Form: registry.FormRest, Type: extendedJSON, Except: []string{"qty", "parts"}}),
	})
	f.equal(result.rows, []string{
		`Ann|t|{"vip":true}|[{"0": 2, "1": [{"0": 1}, {"0": 2}], "2": null}, {"0": null, "1": null, "2": {"x":1}}, {"0": null, "1": null, "2": null}]`,
		`∅|t|∅|[]`, `∅|f|∅|∅`, `∅|f|∅|✗`, `∅|f|∅|✗`, `∅|f|∅|[{"0": 9, "1": null, "2": null}]`,
	})
	f.equal(result.faults[1].Err.Error(), "element 1: field `parts`: the string \"none\" is not an array")
}

// cursors returns the ids of the cursors that are open in the fixture's database.
func (f *fixture) cursors() (ids []int64) {
	f.Helper()
	cursor, err := f.db.Client().Database("admin").Aggregate(f.ctx, []bson.M{
		{"$currentOp": bson.M{"idleCursors": true}}, {"$match": bson.M{"ns": f.db.Name() + ".c", "cursor.cursorId": bson.M{"$exists": true}}},
	})
	f.check(err)
	for cursor.Next(f.ctx) {
		ids = append(ids, cursor.Current.Lookup("cursor", "cursorId").Int64())
	}
	return ids
}

func TestAKilledCursorIsTransientAndNeverTheEnd(t *testing.T) {
	f := newFixture(t)
	f.insert("c", series(300, `{"_id":%d}`)...)
	entity := f.discover("c")
	request := registry.ReadRequest{Entity: entity, Selections: star(entity), Limits: registry.BatchLimits{Rows: 10, Bytes: 1 << 20}}
	batches := 0
	err := f.source.Read(f.ctx, request, func(registry.Batch) error {
		if batches++; batches < 2 {
			return nil
		}
		if ids := f.cursors(); ids != nil {
			return f.db.RunCommand(f.ctx, bson.D{{Key: "killCursors", Value: "c"}, {Key: "cursors", Value: ids}}).Err()
		}
		return nil
	})
	if registry.KindOf(err) != registry.Transient {
		t.Fatalf("after %d batches, got %v", batches, err)
	}
	f.equal(f.read(entity, star(entity)).rows, series(300, "%d"))
}

func TestAReadStopsWhenToldTo(t *testing.T) {
	f := newFixture(t)
	f.insert("c", series(300, `{"_id":%d}`)...)
	entity := f.discover("c")
	request := registry.ReadRequest{Entity: entity, Selections: star(entity), Limits: smallBatches}
	enough := errors.New("enough")
	f.equal(f.source.Read(f.ctx, request, func(registry.Batch) error { return enough }), enough)

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	batches := 0
	err := f.source.Read(ctx, request, func(registry.Batch) error { batches++; cancel(); return nil })
	f.equal([]any{err, batches}, []any{context.Canceled, 1})
}

func TestLookup(t *testing.T) {
	f := newFixture(t)
	f.insert("c", series(9, `{"_id":{"$oid":"00000000000000000000000%[1]d"},"shop":"s","n":%[1]d,"some":%[1]d,"loose":1,"o":{}}`)...)
	f.run(`{"createIndexes":"c","indexes":[{"name":"a","key":{"shop":1,"n":-1,"loose":1}},{"name":"o","key":{"o":1}},` +
		`{"name":"b","key":{"some":1},"partialFilterExpression":{"some":{"$gt":3}}}]}`)
	entity, lookup := f.discover("c"), f.source.(registry.KeyLookup)
	for _, fields := range [][]string{{"n"}, {"some"}, {"o"}, {"shop", "loose"}, {"unknown"}} {
		f.equal(lookup.CanLookup(entity, fields), false)
	}
	for _, c := range []struct {
		fields []string
		keys   registry.Batch
	}{
		{[]string{"_id"}, batchOf([]registry.Type{text}, []any{"000000000000000000000002"}, []any{"nonsense"}, []any{"000000000000000000000007"})},
		{[]string{"n", "shop"}, batchOf([]registry.Type{integer, text}, []any{2, "s"}, []any{3, "t"}, []any{7, "s"}, []any{7, "$ne"})},
	} {
		f.equal(lookup.CanLookup(entity, c.fields), true)
		result := &table{types: []registry.Type{integer}}
		read := registry.ReadRequest{Entity: entity, Selections: []registry.Selection{typed(entity.Fields[2])}, Limits: smallBatches}
		f.check(lookup.Lookup(f.ctx, registry.LookupRequest{ReadRequest: read, Fields: c.fields, Keys: c.keys}, result.add))
		f.equal(slices.Sorted(slices.Values(result.rows)), []string{"2", "7"})
	}
}
