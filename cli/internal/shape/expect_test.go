package shape_test

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// outcomes feeds the collector as if the sink had refused the record with that key.
func (j *job) outcomes(refuse string, tamper bool) (out []string) {
	transformer := j.open(j.env())
	collector := transformer.Collect()
	defer collector.Close()
	j.each(transformer, func(result *shape.Result) error {
		var refused []int32
		for record := range result.Source.Rows {
			if string(j.program.AppendKey(nil, result.Source, record)) == refuse {
				refused = append(refused, int32(record))
			}
		}
		for target, rows := range result.Rows {
			var kept []int32
			for row, record := range rows.Records {
				if (refused == nil || refused[0] != record) && !(tamper && row == 1) {
					kept = append(kept, int32(row))
				}
			}
			if collector.NeedsTarget(target) {
				must(j.t, collector.AddTarget(j.t.Context(), target, rows.Take(kept)))
			}
		}
		return collector.AddSource(j.t.Context(), result, refused)
	})
	outcomes, err := collector.Outcomes(j.t.Context())
	must(j.t, err)
	for _, o := range outcomes {
		out = append(out, fmt.Sprintf("%s %t: %s", o.Name, o.Passed, o.Detail))
	}
	return out
}

func TestExpectations(t *testing.T) {
	j := newJob(t, `from: db.t
		where: id <> 6
		to:
		  a: {columns: {id: id, big: big, f: f, name: name}}
		  b: {unnest: list, columns: {v: $item}}
		expect:
		  exact: sum(a.big) = source.sum(big) and sum(a.f) = 0.6
		  rows: count(a) = source.count(*) and count(b) > $param.least and count(a.name) = 3
		  range: min(a.name) = 'B' and max(b.v * 2) = 20 and count_distinct(b.v) = 3
		  none: min(nullif(a.id, a.id)) > 0
		  broken: source.sum(1 / (id - 1)) >= 0 or source.count(*) = 4`,
		table("t", "*id integer; big bigint; f double precision; name text; list numeric[]", `
			{"id":1,"big":9223372036854775807,"f":0.1,"name":"a","list":[1.0,10]}
			{"id":2,"big":9223372036854775807,"f":0.2,"name":"B","list":[1.00,null]}
			{"id":3,"big":-4,"f":0.3,"name":"c","list":[-9.5]}
			{"id":4}
			{"id":5,"big":1,"name":"A"}
			{"id":6,"big":1}
			{"id":7,"big":1,"f":"x"}`))
	j.plan = preferNative
	sameLines(t, j.outcomes("5", false), `
		exact true: sum(a.big) = 18446744073709551610, source.sum(big) = 18446744073709551610, sum(a.f) = 0.6
		rows true: count(a) = 4, source.count(*) = 4, count(b) = 5, count(a.name) = 3
		range true: min(a.name) = "B", max(b.v * 2) = 20, count_distinct(b.v) = 3
		none false: min(nullif(a.id, a.id)) = null
		broken false: source.sum(1 / (id - 1)) can't be computed: division by zero…`)
	sameLines(t, j.outcomes("5", true)[:2], "exact false: …\nrows false: …")
	if got := j.mapping.ExpectationCount(); got != 5 {
		t.Errorf("got %+v", got)
	}
}

func TestExpectationsOverAJoin(t *testing.T) {
	j := newJob(t, cinemaFrom+`to: {roles: {unnest: r, columns: {pay: pay}}}
		expect:
		  all: count(*) = source.count(r) and sum(roles.pay) = source.sum(r.pay)`, cinema()...)
	sameLines(t, j.outcomes("4", false), "all true: count(*) = 4, source.count(r) = 4, sum(roles.pay) = 20.5, source.sum(r.pay) = 20.5")
}

func TestExpectationsLeaveDocumentsAsTheyAre(t *testing.T) {
	j := newJob(t, `from: db.orders
		to: {t: {columns: "*"}}
		expect:
		  e: sum(t.total) = 25.49 and count(t.gift) = 1 and right(max(t._id), 2) = 'a3' and count_distinct(t.customer.name) = 2`, orders())
	for _, j.plan = range []func(*core.TargetPlan){nil, preferNative, preferWhole} {
		sameLines(t, j.outcomes("", false), "e true: …")
	}
	if !j.plans[0].Whole || j.plans[0].Columns[0].Native == nil {
		t.Errorf("the plan is %+v", j.plans[0])
	}
}
