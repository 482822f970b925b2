package shape_test

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

func people() *data {
	return table("people", "*id integer; name text; age integer; tags text[]; doc jsonb", `
		{"id":1,"name":"Ada","age":36,"tags":["a",null],"doc":{"pets":[{"kind":"cat","legs":4},{"kind":"hen"}]}}
		{"id":2,"name":"Bo","age":70000,"tags":[],"doc":{"pets":null}}
		{"id":3,"age":1}
		{"id":4,"name":"Di","age":"old","tags":["b"],"doc":{"pets":[]}}
		{"id":5,"name":"Ed","age":5,"tags":["c"],"doc":{"pets":"none"}}`)
}

func TestStarPassesArraysThrough(t *testing.T) {
	for _, plan := range []func(*core.TargetPlan){nil, preferNative} {
		j := newJob(t, `from: db.people
			to: {people: {columns: "*"}}`, table("people", "*id integer; name text", `{"id":1,"name":"a"}`+"\n"+`{"id":2}`+"\n"+`{"id":3}`))
		j.plan = plan
		sameLines(t, j.specs(), "people(id integer! native =id, name text native =name) key[id] unique whole")
		j.each(j.open(j.env()), func(result *shape.Result) error {
			for i, column := range result.Rows[0].Columns {
				if column != result.Source.Columns[i] {
					t.Errorf("column %d was copied", i)
				}
			}
			return nil
		})
		if plan != nil {
			sameLines(t, []string{showSelections(j.program.Selections())}, "id:native name:native")
		}
	}
}

func TestTypesConvertExactlyOrReject(t *testing.T) {
	j := newJob(t, `from: db.people
		to:
		  a: {columns: {id: id, age: {expr: age, type: smallint}}}
		  b: {columns: {name: {expr: name, nullable: false}}}`, people())
	sameLines(t, j.specs(), `
		a(id integer! native =id, age smallint)
		b(name text! native =name)`)
	j.check(`
		a: 1 36
		b: "Ada"
		rejected 2 at a.age: ` + "`70000` can't be converted to `smallint`" + `…
		rejected 3 at b.name: the value is null…
		rejected 4 at a.age: …
		a: 5 5
		b: "Ed"`)
}

func TestExistingColumnsAndKeysBind(t *testing.T) {
	j := newJob(t, `from: db.people
		to: {a: {columns: {id: id, name: name}}}`, people())
	j.plan = func(plan *core.TargetPlan) { plan.Key, plan.Columns[1].Type.Length = []string{"name"}, 2 }
	j.check(`
		rejected 1 at a.name: …
		a: 2 "Bo"
		rejected 3 at a.name: the value is null…
		a: 4 "Di"
		a: 5 "Ed"`)
}

func TestWhereComesBeforeFaults(t *testing.T) {
	newJob(t, `from: db.people
		where: id < $param.least or id = 5
		to: {a: {columns: {age: age}}}`, people()).check(`
		a: 36
		filtered 2
		filtered 3
		filtered 4
		a: 5`)
	newJob(t, `from: db.people
		where: 10 / (age - 1) > 1
		to: {a: {columns: {id: id}}}`, people()).check(`
		filtered 1
		filtered 2
		rejected 3 at .: in ` + "`where`" + `…
		rejected 4 at .age: …
		a: 5`)
}

func TestTargetsFilterARecordOnlyTogether(t *testing.T) {
	newJob(t, `from: db.people
		to:
		  low: {where: id = 1, key: [name], columns: {name: name, n: 1 / (id - 2)}}
		  child: {parent: low, columns: {n: 1 / (id - 3)}}
		  tags: {unnest: tags, where: $item = 'c', columns: {id: id}}`, people()).check(`
		low: "Ada" -1
		child: 0
		filtered 4
		tags: 5`)
}

func TestUnnestInTheEngine(t *testing.T) {
	j := newJob(t, `from: [{entity: db.people, as: p}]
		to:
		  tags: {unnest: tags, key: [id, n], columns: {id: id, n: $index, tag: $item}}
		  pets: {unnest: doc.pets, columns: {id: p.id, kind: {expr: kind, type: text}, more: $rest}}`, people())
	sameLines(t, j.specs(), `
		tags(id integer! native, n bigint!, tag text) key[id n] unique
		pets(id integer! native, kind text, more jsonb)`)
	j.check(`
		tags: 1 0 "a"
		tags: 1 1 null
		pets: 1 "cat" {"legs":4}
		pets: 1 "hen" null
		tags: 4 0 "b"
		rejected 5 at pets.: in ` + "`unnest`" + `: "none" is no array`)
}

func orders() *data {
	return collection("orders", `
		{"_id":{"$oid":"0000000000000000000000a1"},"status":"PAID","total":19.99,"customer":{"name":"Ada","email":"a@x"},"items":[{"sku":"p","qty":2,"parts":["x","y"]},{"sku":"q","qty":0,"parts":["z"]},{"sku":"r","qty":1,"parts":["w"]}]}
		{"_id":{"$oid":"0000000000000000000000a2"},"status":"new","total":5,"customer":{"name":"Bo"},"items":[],"gift":true}
		{"_id":{"$oid":"0000000000000000000000a3"},"status":"new","total":0.5,"gift":null}`)
}

const splitFlow = `from: db.orders
	to:
	  orders:
	    key: [id]
	    columns: {id: "right(_id, 2)", status: lower(status), cents: "round(total * 100)::bigint", name: customer.name}
	  items:
	    parent: orders
	    unnest: items
	    where: qty > 0
	    key: [order_id, line]
	    columns: {order_id: $parent.id, line: $index, sku: sku, qty: qty}
	  parts:
	    parent: items
	    unnest: parts
	    columns: {order_id: $parent.order_id, line: $parent.line, n: $index, part: $item, sku: sku}`

func TestSplitToAnyDepth(t *testing.T) {
	j := newJob(t, splitFlow, orders().plus(`
		{"_id":{"$oid":"0000000000000000000000a4"},"total":1,"items":"none"}
		{"_id":{"$oid":"0000000000000000000000a5"},"total":1,"items":[{"sku":"s","qty":1},{"sku":"t","qty":1.5}]}
		{"_id":{"$oid":"0000000000000000000000a6"},"total":1e30,"items":[{"sku":"s","qty":1}]}`))
	sameLines(t, j.specs(), `
		orders(id text!, status text, cents bigint, name text native) key[id]
		items(order_id text!, line bigint!, sku text native, qty integer native) key[order_id line] of orders[order_id] filtered
		parts(order_id text, line bigint!, n bigint!, part text native, sku text native) of items[order_id line] filtered`)
	sameLines(t, []string{showSelections(j.program.Selections())},
		"_id:native _id:text customer.name:text items:[parts:[:text] qty:integer sku:text] status:text total:numeric")
	j.check(`
		orders: "a1" "paid" 1999 "Ada"
		items: "a1" 0 "p" 2
		items: "a1" 2 "r" 1
		parts: "a1" 0 0 "x" "p"
		parts: "a1" 0 1 "y" "p"
		parts: "a1" 2 0 "w" "r"
		orders: "a2" "new" 500 "Bo"
		orders: "a3" "new" 50 null
		rejected {"$oid":"0000000000000000000000a4"} at items.items: it is no array
		rejected {"$oid":"0000000000000000000000a5"} at items.items: …
		rejected {"$oid":"0000000000000000000000a6"} at orders.cents: …`)
}

func TestNativeReachesChildren(t *testing.T) {
	j := newJob(t, `from: db.docs
		to:
		  a: {key: [id], columns: {id: _id}}
		  b: {parent: a, unnest: list, key: [id, n], columns: {id: $parent.id, n: $index, v: v, twice: $parent.id * 2}}`,
		collection("docs", `{"_id":1,"list":[{"v":"x"},{}]}`+"\n"+`{"_id":2}`+"\n"+`{"_id":3,"list":[{"v":"y"}]}`))
	j.plan = preferNative
	sameLines(t, j.specs(), `
		a(id integer! native =_id) key[id] unique
		b(id integer! native, n bigint!, v text native, twice integer) key[id n] unique of a[id]`)
	j.check(`
		a: <1>
		b: <1> 0 <"x"> 2
		b: <1> 1 null 2
		a: <2>
		a: <3>
		b: <3> 0 <"y"> 6`)
}

func TestStarDropsNothingSilently(t *testing.T) {
	const seen, unseen = `{"_id":1,"a":1,"secret":"s","list":[{"x":1}]}`, `
		{"_id":2,"a":2,"refund":9,"secret":"s"}
		{"_id":3,"list":[{"x":2,"y":3}]}
		{"_id":4,"list":[7]}`
	const flow = `from: db.docs
		to:
		  docs: {columns: {"*": {except: [secret, list]}, a: a + 1}}
		  list: {parent: docs, unnest: list, columns: {doc: $parent._id, "*": {}}}`
	newJob(t, flow, collection("docs", seen).plus(unseen)).check(`
		docs: 1 2
		list: 1 1
		rejected 2 at docs.: ` + "`*`" + ` has no column for {"refund":9}…
		rejected 3 at list.: ` + "`*`" + ` has no column for {"y":3}…
		rejected 4 at list.: ` + "`*`" + ` has no column for 7…`)
	j := newJob(t, flow, collection("docs", seen).sampled().plus(unseen))
	sameLines(t, j.specs(), `
		docs(_id integer! native =_id, _extra jsonb native rest, a integer) key[_id] unique
		list(doc integer native, x integer native, _extra jsonb rest) of docs[doc]`)
	j.check(`
		docs: 1 null 2
		list: 1 1 null
		docs: 2 {"refund":9} 3
		docs: 3 null null
		list: 3 2 {"y":3}
		docs: 4 null null
		list: 4 null 7`)
}

func TestWholeRecords(t *testing.T) {
	j := newJob(t, `from: db.docs
		where: a > 0
		to: {docs: {columns: "*"}}`, collection("docs", `{"_id":1,"a":1,"b":1}`).plus(`{"_id":2,"a":2,"b":"x","new":1}`+"\n"+`{"_id":3}`))
	j.plan = preferWhole
	j.check(`
		docs: <1> <{"_id":1,"a":1,"b":1}>
		docs: <2> <{"_id":2,"a":2,"b":"x","new":1}>
		filtered 3`)
	sameLines(t, []string{showSelections(j.program.Selections())}, ":native _id:native a:integer")
}

func TestRestIsWhatNoColumnReads(t *testing.T) {
	j := newJob(t, `from: db.orders
		to:
		  orders: {where: total > 0, columns: {more: $rest, id: "right(_id, 1)", name: customer.name, plain: missing(gift)}}
		  items: {parent: orders, unnest: items, where: qty = 2, columns: {sku: sku, more: $rest}}`, orders())
	j.check(`
		orders: {"status":"PAID","total":19.99,"customer":{"email":"a@x"}} "1" "Ada" true
		items: "p" {"qty":2,"parts":["x","y"]}
		orders: {"status":"new","total":5,"gift":true} "2" "Bo" false
		orders: {"status":"new","total":0.5,"gift":null} "3" null false`)
	newJob(t, `from: db.people
		where: id = 1
		to: {a: {columns: {more: $rest, id: id, pets: doc.pets is null, first: "tags[0]"}}}`, people()).check(`
		a: {"name":"Ada","age":36,"tags":["a", null]} 1 false "a"
		filtered 2
		filtered 3
		filtered 4
		filtered 5`)
}

func TestSampledFieldsConvertByTheirOwnType(t *testing.T) {
	newJob(t, `from: db.docs
		to: {a: {columns: {wide: {expr: n, type: bigint}, cast: "q::int", late: late}}}`,
		collection("docs", `{"_id":1,"n":1,"q":3}`).sampled().plus(`{"_id":2,"n":5000000000,"q":"3","late":[1]}`+"\n"+`{"_id":3,"n":1.5}`)).check(`
		a: 1 3 null
		a: 5000000000 3 [1]
		rejected 3 at a.wide: …`)
}

func TestRowKeysNeverChange(t *testing.T) {
	const flow = `from: db.docs
		to:
		  a: {key: [k], columns: {k: $key}}
		  b: {parent: a, unnest: list, key: [k], columns: {k: $key, up: $parent.k}}`
	const first = `{"_id":1,"list":["x","x"]}`
	const want = `
		a: "a70e382b-215a-5dbf-b8df-f91e1474e7a7"
		b: "6197141e-ae29-57f7-a739-9c56ceb89467" "a70e382b-215a-5dbf-b8df-f91e1474e7a7"
		b: "f2fd2303-6f26-5625-ab9a-2562f69ad2e4" "a70e382b-215a-5dbf-b8df-f91e1474e7a7"`
	j := newJob(t, flow, collection("docs", first))
	sameLines(t, j.specs(), `
		a(k uuid!) key[k] unique
		b(k uuid!, up uuid!) key[k] unique of a[up]`)
	j.check(want)
	// Another record changes the type that `_id` is found to have.
	newJob(t, flow, collection("docs", first+"\n"+`{"_id":"1"}`)).check(want + `
		a: …`)
}

func TestKeysAreProvenUnique(t *testing.T) {
	source := table("t", "*a integer; *b text; c integer; list integer[]", "")
	for target, unique := range map[string]bool{
		`{key: [x, y], columns: {x: a, y: b}}`:                                  true,
		`{key: [x, y, z], columns: {x: a, y: b, z: c + 1}}`:                     true,
		`{key: [x, y], columns: {x: {expr: a, type: bigint}, y: b}}`:            true,
		`{key: [x, y], columns: {x: a, y: "id_for('m', b)"}}`:                   true,
		`{columns: {x: a, "*": {except: [a]}}}`:                                 true,
		`{unnest: list, key: [a, b, n], columns: {a: a, b: b, n: $index}}`:      true,
		`{key: [x], columns: {x: a}}`:                                           false,
		`{key: [x, y], columns: {x: a, y: lower(b)}}`:                           false,
		`{key: [x, y], columns: {x: a, y: {expr: b, type: integer}}}`:           false,
		`{key: [x, y], columns: {x: a, y: "id_for('m', lower(b))"}}`:            false,
		`{columns: {b: lower(b), "*": {}}}`:                                     false,
		`{unnest: list, key: [a, b], columns: {a: a, b: b}}`:                    false,
		`{unnest: list, key: [a, b, item], columns: {a: a, b: b, item: $item}}`: false,
	} {
		j := newJob(t, "from: db.t\nto: {x: "+target+"}", source)
		if j.specs(); j.mapping.Targets()[0].KeyUnique != unique || j.mapping.Targets()[0].Key == nil {
			t.Errorf("%s gives %s", target, j.specs())
		}
	}
}

func TestOneValueGetsOneID(t *testing.T) {
	j := newJob(t, `from: db.docs
		where: _id <> 4
		to: {a: {columns: {typed: "id_for('m', typed)", any: "id_for('m', mix)", n: "id_for('m', n)"}}}`, collection("docs", `
		{"_id":1,"typed":{"$oid":"0000000000000000000000a1"},"mix":{"$oid":"0000000000000000000000a1"},"n":7.00}
		{"_id":2,"mix":7,"n":7}
		{"_id":3,"mix":{"$numberDecimal":"7.0"}}
		{"_id":4,"mix":"filtered"}`))
	sameLines(t, j.run(), `
		a: 101 101 102
		a: null 102 102
		a: null 102 null
		filtered 4`)
	if j.ids["m/0000000000000000000000a1"] != 101 || j.ids["m/7"] != 102 || len(j.ids) != 2 {
		t.Errorf("the map is %v", j.ids)
	}
	sameLines(t, j.mapping.IDMaps(), "m")
}

func TestRecordsAreNamed(t *testing.T) {
	show := func(j *job) (out []string) {
		j.each(j.open(j.env()), func(r *shape.Result) error {
			out = append(out, string(j.program.AppendKey(nil, r.Source, 0)), string(j.program.AppendRecord(nil, r.Source, 0)))
			return nil
		})
		return out[:2]
	}
	const flow, record = "from: db.t\nto: {x: {columns: {c: c}}}", `{"a":1,"b":"x","c":true}`
	sameLines(t, show(newJob(t, flow, table("t", "*a integer; *b text; c boolean", record))), `[1,"x"]`+"\n"+`{"c":true,"a":1,"b":"x"}`)
	sameLines(t, show(newJob(t, flow, table("t", "c boolean", record))), `{"c":true}`+"\n"+`{"c":true}`)
	sameLines(t, show(newJob(t, splitFlow, orders())), `
		{"$oid":"0000000000000000000000a1"}
		{"_id":{"$oid":"0000000000000000000000a1"},"status":"PAID","total":19.99,"items":[{"qty":2,"parts":["x","y"],"sku":"p"},{"qty":0,"parts":["z"],"sku":"q"},{"qty":1,"parts":["w"],"sku":"r"}],"customer.name":"Ada"}`)
}

func TestSplitAllocatesForEachBatch(t *testing.T) {
	source := orders()
	for len(source.records) < 3000 {
		source.records = append(source.records, source.records...)
	}
	j := newJob(t, splitFlow, source)
	transformer := j.open(j.env())
	must(t, source.read(source.records, j.program.Selections(), len(source.records), func(batch core.Batch) error {
		rows := 0
		allocations := testing.AllocsPerRun(3, func() {
			must(t, transformer.Apply(t.Context(), batch, func(result *shape.Result) error {
				rows = result.Rows[1].Columns[1].(*array.Int64).Len()
				return nil
			}))
		})
		if rows != batch.Rows/3*2 || allocations > 700 {
			t.Errorf("%d records gave %d items in %.0f allocations", batch.Rows, rows, allocations)
		}
		return nil
	}))
}
