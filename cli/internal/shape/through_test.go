package shape_test

import "testing"

func TestAnAggregateReachesThroughAnotherManyJoin(t *testing.T) {
	newJob(t, `from:
		  - {entity: db.films, as: f}
		  - {entity: db.copies, as: c, join: {cardinality: many, keys: {film: f.id}}}
		  - {entity: db.loans, as: l, join: {cardinality: many, keys: {copy: c.id}}}
		to:
		  t: {columns: {id: id, loans: count(l), takings: sum(l.days * c.rate), each: {nest: c, expr: count(l)}}}
		  again: {unnest: "array[1, 2]", where: id = 1, columns: {n: $item * max(l.days)}}`,
		table("films", "*id integer", "{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n{\"id\":4}"),
		table("copies", "*id integer; film integer; rate integer", `
			{"id":1,"film":1,"rate":10}
			{"id":2,"film":1,"rate":1}
			{"id":3,"film":2,"rate":1}
			{"id":4,"film":4,"rate":2}`),
		table("loans", "*id integer; copy integer; days integer", `
			{"id":1,"copy":1,"days":2}
			{"id":2,"copy":2,"days":3}
			{"id":3,"copy":2,"days":4}
			{"id":4,"copy":4,"days":5}`)).check(`
		t: 1 3 27 [1, 2]
		again: 4
		again: 8
		t: 2 0 null [0]
		t: 3 0 null []
		t: 4 1 10 [1]`)
}
