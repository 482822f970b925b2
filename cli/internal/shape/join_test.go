package shape_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

func cinema() []*data {
	return []*data{
		table("film", "*id integer; title text; language smallint; formats text[]", `
			{"id":1,"title":"One","language":1,"formats":["dvd","vhs"]}
			{"id":2,"title":"Two","language":9}
			{"id":3,"title":"Three"}
			{"id":4,"title":"Four","language":1,"formats":["dvd"]}`),
		table("language", "*id bigint; name text", `{"id":1,"name":"English"}`+"\n"+`{"name":"None"}`),
		table("role", "*film integer; *actor integer; pay numeric", `
			{"film":1,"actor":12,"pay":5}
			{"film":1,"actor":10,"pay":10.5}
			{"film":1,"actor":11}
			{"film":1,"actor":13,"pay":5.0}
			{"film":4,"actor":10,"pay":0}
			{"film":8,"actor":10}`),
		table("actor", "*id integer; name text", `{"id":10,"name":"Ada"}`+"\n"+`{"id":11,"name":"Bo"}`+"\n"+`{"id":12,"name":"Cy"}`),
		table("award", "actor integer; prize text", `{"actor":10,"prize":"silver"}`+"\n"+`{"actor":10,"prize":"bronze"}`+"\n"+`{"actor":99,"prize":"none"}`),
	}
}

const cinemaFrom = `from:
	  - {entity: db.film, as: f}
	  - {entity: db.language, as: l, join: {cardinality: one, keys: {id: language}}}
	  - {entity: db.role, as: r, join: {cardinality: many, keys: {film: f.id}}}
	  - {entity: db.actor, as: a, join: {cardinality: one, keys: {id: r.actor}}}
	  - {entity: db.award, as: w, join: {cardinality: many, keys: {actor: a.id}}}
	`

func TestNestsInNests(t *testing.T) {
	newJob(t, cinemaFrom+`to:
		  films:
		    columns:
		      id: id
		      language: l.name
		      cast:
		        nest: r
		        where: pay is distinct from 0
		        order_by: [pay desc nulls last]
		        columns: {name: a.name, film: title, won: {nest: w, order_by: [prize desc], columns: {prize: prize}}}`, cinema()...).check(`
		films: 1 "English" [{"name": "Ada", "film": "One", "won": [{"prize": "silver"}, {"prize": "bronze"}]}, {"name": "Cy", "film": "One", "won": []}, {"name": null, "film": "One", "won": []}, {"name": "Bo", "film": "One", "won": []}]
		films: 2 null []
		films: 3 null []
		films: 4 "English" []`)
}

func TestUnnestOfJoins(t *testing.T) {
	j := newJob(t, cinemaFrom+`where: l.name = 'English'
		to:
		  films: {key: [id], columns: {id: id}}
		  roles: {parent: films, unnest: r, where: actor < 12, columns: {"*": {}, n: $index, name: a.name}}
		  awards: {parent: roles, unnest: w, columns: {row: $item}}
		  formats: {unnest: formats, where: id = 4 or $index = 1, columns: {format: $item}}
		  copies: {parent: formats, unnest: r, where: actor = 10, columns: {format: $parent.format, name: a.name, won: {nest: w, columns: {n: $index}}}}`, cinema()...)
	if got := j.specs()[1]; got != "roles(film integer! native, actor integer! native, pay numeric native, n bigint!, name text native) key[film actor] unique of films[] filtered" {
		t.Error(got)
	}
	const awards = `
		awards: {"actor": 10, "prize": "bronze"}
		awards: {"actor": 10, "prize": "silver"}`
	j.check(`
		films: 1
		roles: 1 10 10.5 0 "Ada"
		roles: 1 11 null 1 "Bo"` + awards + `
		formats: "vhs"
		copies: "vhs" "Ada" [{"n": 0}, {"n": 1}]
		filtered 2
		filtered 3
		films: 4
		roles: 4 10 0 0 "Ada"` + awards + `
		formats: "dvd"
		copies: "dvd" "Ada" [{"n": 0}, {"n": 1}]`)
}

func TestBadMatchesReject(t *testing.T) {
	mainSource := table("d", "*id integer", `{"id":1}`+"\n"+`{"id":2}`+"\n"+`{"id":3}`+"\n"+`{"id":4}`)
	joined := table("j", "k integer; v integer; keep boolean", `
		{"k":1,"v":1,"keep":true}
		{"k":2,"v":1,"keep":true}
		{"k":2,"v":1,"keep":true}
		{"k":3,"v":"x","keep":true}
		{"k":4,"v":"x","keep":false}
		{"k":5,"v":"x"}`)
	const one = `from: [{entity: db.d}, {entity: db.j, as: j, join: {cardinality: one, keys: {k: id}}}]
		to: {t: {columns: {v: j.v}}}
		`
	newJob(t, one+"where: j.keep", mainSource, joined).check(`
		t: 1
		rejected 2 at .: in the join ` + "`j`: more than one row has `k` = 2" + `
		rejected 3 at t.v: in the join ` + "`j`: field `v`" + `…
		filtered 4`)
	newJob(t, one+"where: id = 1", mainSource, joined).check("t: 1\nfiltered 2\nfiltered 3\nfiltered 4")
	newJob(t, `from: [{entity: db.d}, {entity: db.j, as: j, join: {cardinality: many, keys: {k: id}}}]
		to: {t: {columns: {all: {nest: j, columns: {v: v}}}}}`, mainSource, joined).check(`
		t: [{"v": 1}]
		t: [{"v": 1}, {"v": 1}]
		rejected 3 at t.all.v: …
		rejected 4 at t.all.v: …`)
}

func TestKeysMatchAcrossTypes(t *testing.T) {
	const id, oid = `"0a0b0c0d-0000-4000-8000-00000000000f"`, `{"$oid":"0000000000000000000000a1"}`
	for _, c := range []struct{ valueType, fieldType, values, fields, want string }{
		{"bigint", "integer", "7 5000000000 null", "7 null", "0 null null"},
		{"integer", "numeric", "7 8", "7.00 8.5", "0 null"},
		{"numeric", "integer", "7.0 7.5", "7 8", "0 null"},
		{"double precision", "numeric(4,2)", "0.1 0.125", "0.10 0.13", "0 null"},
		{"text", "varchar(2)", `"ab" "abc" ""`, `"ab" ""`, "0 null 1"},
		{"text", "uuid", id + ` "n/a"`, id, "0 null"},
		{"uuid", "text", id, `"n/a" ` + strings.ToUpper(id), "1"},
		{"integer", "mixed", "7 8 9", `"7" 7.0 {"$numberDecimal":"8"} "9"`, "1 2 null"},
		{"mixed", "integer", `7 "7" 7.5 {"$numberLong":"8"}`, "7 8", "0 null null 1"},
		{"mixed", "text", oid + ` 7 "7"`, `"0000000000000000000000a1" "7"`, "0 null 1"},
		{"mixed", "mixed", oid + ` 7 "7" {"a":1,"b":2} true`, `"0000000000000000000000a1" {"$numberDecimal":"7.0"} "7" {"b":2,"a":1} "true"`, "0 1 2 3 null"},
	} {
		entity := func(name, typeName, values string) *data {
			var records string
			for i, v := range strings.Fields(values) {
				records += fmt.Sprintf(`{"_id":%d,"k":%s}`+"\n", i, v)
			}
			if typeName == "mixed" {
				return collection(name, records)
			}
			return table(name, "*_id integer; k "+typeName, records)
		}
		key := "k"
		if c.valueType == "mixed" && c.fieldType == "mixed" {
			key = "to_jsonb(k)" // documents match too
		}
		t.Run(c.valueType+" to "+c.fieldType, func(t *testing.T) {
			newJob(t, `from: [{entity: db.d}, {entity: db.j, as: j, join: {cardinality: one, keys: {k: `+key+`}}}]
				to: {t: {columns: {match: j._id}}}`, entity("d", c.valueType, c.values), entity("j", c.fieldType, c.fields)).
				check("t: " + strings.ReplaceAll(c.want, " ", "\nt: "))
		})
	}
}

func TestASampleDoesNotHideAMatch(t *testing.T) {
	newJob(t, `from: [{entity: db.d}, {entity: db.j, as: j, join: {cardinality: one, keys: {_id: k}}}]
		to: {t: {columns: {v: j.v}}}`,
		table("d", "*id integer; k numeric", `{"id":1,"k":1}`+"\n"+`{"id":2,"k":2.5}`+"\n"+`{"id":3}`),
		collection("j", `{"_id":1,"v":"a"}`).sampled().plus(`{"_id":2.5,"v":"b"}`)).check(`
		t: "a"
		rejected 2 at .: in the join ` + "`j`: `_id` = 2.5 does not fit `integer`" + `…
		t: null`)
}

func TestMatchesFollowTheKeyWhateverASampleSaw(t *testing.T) {
	const records = `{"_id":10,"d":1}` + "\n" + `{"_id":9,"d":1}` + "\n" + `{"_id":-1,"d":1}`
	for _, joined := range []*data{collection("j", records), collection("j", records).sampled()} {
		newJob(t, `from: [{entity: db.d}, {entity: db.j, as: j, join: {cardinality: many, keys: {d: id}}}]
			to: {t: {unnest: j, columns: {n: $index, id: _id}}}`, table("d", "*id integer", `{"id":1}`), joined).check("t: 0 -1\nt: 1 9\nt: 2 10")
	}
}

func TestMatchedRowsAreCountedOnce(t *testing.T) {
	j := newJob(t, cinemaFrom+`to: {films: {columns: {cast: {nest: r, columns: {won: {nest: w, columns: "*"}}}}}}`, cinema()...)
	for _, c := range []struct {
		refused string
		want    string
	}{{"", "5 map[w:2]"}, {"1", "1 map[w:2]"}, {"14", "0 map[w:0]"}} {
		transformer := j.open(j.env())
		collector := transformer.Collect()
		var roles int64
		j.each(transformer, func(result *shape.Result) error {
			var refused []int32
			for record := range result.Source.Rows {
				if strings.Contains(c.refused, string(j.program.AppendKey(nil, result.Source, record))) {
					refused = append(refused, int32(record))
				}
			}
			if refused == nil && result.Joined["r"] != result.JoinedWithout(nil)["r"] {
				t.Errorf("Joined is %v", result.Joined)
			}
			roles += result.JoinedWithout(refused)["r"]
			return collector.AddSource(t.Context(), result, refused)
		})
		matched, err := collector.Matched(t.Context())
		must(t, err)
		collector.Close()
		if got := fmt.Sprint(roles, matched); got != c.want || !collector.NeedsSource() {
			t.Errorf("without the films %q: got %s, want %s", c.refused, got, c.want)
		}
	}
	if plans := j.program.Joins(); !plans[1].Counted || plans[3].Counted || !plans[1].Staged || plans[1].Reason != "no index serves `film`" {
		t.Errorf("the joins are %+v", plans)
	}
}

func TestJoinErrorsKeepTheirKind(t *testing.T) {
	j := newJob(t, cinemaFrom+`to: {films: {columns: {language: l.name}}}`, cinema()...)
	lost := core.Classify(core.Transient, errors.New("the connection was lost"))
	env := j.env()
	env.Scan = func(context.Context, string, core.Entity, []core.Selection, func(core.Batch) error) error {
		return lost
	}
	env.Lookup = func(context.Context, string, core.LookupRequest, func(core.Batch) error) error { return lost }
	j.specs()
	_, staging := j.program.Open(t.Context(), env)
	j.indexed = true
	transformer := j.open(env)
	lookup := j.tables[0].read(j.tables[0].records, j.program.Selections(), 2, func(batch core.Batch) error {
		return transformer.Apply(t.Context(), batch, func(*shape.Result) error { return nil })
	})
	if core.KindOf(staging) != core.Transient || core.KindOf(lookup) != core.Transient {
		t.Errorf("staging gave %v, and a lookup %v", staging, lookup)
	}
}

// randomShop returns orders and their lines, and the rows that a nested loop makes of them.
func randomShop(random *rand.Rand, size int) (orders, lines *data, want []string) {
	type line struct{ id, batch, rank int }
	all := make([]line, 4*size)
	orders, lines = table("orders", "*id integer; batch bigint", ""), table("lines", "*id integer; batch integer; rank integer; pad text", "")
	for i := range all {
		all[i] = line{i - size, random.IntN(1 + random.IntN(size)), random.IntN(4) - 1}
		lines.plus(fmt.Sprintf(`{"id":%d,"batch":%d,"rank":%d,"pad":%q}`, all[i].id, all[i].batch, all[i].rank, strings.Repeat("p", random.IntN(200))))
	}
	slices.SortStableFunc(all, func(a, b line) int { return b.rank - a.rank })
	for id := range size {
		batch, nest := random.IntN(size), []string{}
		orders.plus(fmt.Sprintf(`{"id":%d,"batch":%d}`, id, batch))
		for _, l := range all {
			if l.batch == batch && l.rank != 0 {
				nest = append(nest, fmt.Sprintf(`{"id": %d, "of": %d}`, l.id, id))
			}
		}
		if id%7 == 3 {
			want = append(want, fmt.Sprint("filtered ", id))
		} else {
			want = append(want, fmt.Sprintf("docs: %d [%s]", id, strings.Join(nest, ", ")))
		}
	}
	return orders, lines, want
}

const shopFlow = `from: [{entity: db.orders, as: o}, {entity: db.lines, as: l, join: {cardinality: many, keys: {batch: batch}}}]
	where: id % 7 <> 3
	to: {docs: {columns: {id: id, lines: {nest: l, where: rank <> 0 and pad is not null, order_by: [rank desc], columns: {id: id, of: o.id}}}}}`

func TestAnyMethodAndSizeGivesTheSameRows(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 10 {
		orders, lines, want := randomShop(random, 1+random.IntN(40))
		j := newJob(t, shopFlow, orders, lines)
		for _, j.indexed = range []bool{true, false} {
			j.limits = core.BatchLimits{Rows: 1 + random.IntN(40), Bytes: 1 << random.IntN(18)}
			sameLines(t, j.run(), strings.Join(want, "\n"))
			if j.program.Joins()[0].Staged == j.indexed {
				t.Fatalf("the join is %+v", j.program.Joins())
			}
		}
	}
}

func TestFanOutIsCutAndApplyIsConcurrent(t *testing.T) {
	orders, lines, want := randomShop(rand.New(rand.NewPCG(1, 1)), 300)
	j := newJob(t, shopFlow, orders, lines)
	j.limits = core.BatchLimits{Rows: 300, Bytes: 16 << 10}
	transformer := j.open(j.env())
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			var got []string
			results := 0
			j.each(transformer, func(result *shape.Result) error {
				// A line takes over 100 bytes on average.
				if results++; result.Source.Rows > 1 && result.Joined["l"] > 160 {
					t.Errorf("a result holds %d lines", result.Joined["l"])
				}
				got = append(got, j.show(result)...)
				return nil
			})
			if !slices.Equal(got, want) || results > 100 {
				t.Errorf("the rows differ, or %d results are too many", results)
			}
		})
	}
	workers.Wait()
}

func TestARecordThatGrowsTooLargeIsRejected(t *testing.T) {
	large := fmt.Sprintf(`{"id":2,"text":%q,"list":[%s1]}`, strings.Repeat("x", 1<<20), strings.Repeat("1,", 600))
	j := newJob(t, `from: db.t
		to: {a: {unnest: list, columns: {text: text}}}`, table("t", "*id integer; text text; list integer[]", `{"id":1,"text":"a","list":[1]}`+"\n"+large+"\n"+`{"id":3,"list":[1]}`))
	sameLines(t, j.run(), `
		a: "a"
		rejected 2 at .: with its files and its joined and repeated values, the record takes more than 512 MiB
		a: null`)
}
