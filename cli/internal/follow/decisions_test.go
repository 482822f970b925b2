package follow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

func rowOf(target int, id string) rowRef {
	return rowRef{target, pipeline.Key{ID: id, Values: "of " + id}}
}

func TestWhatATraceHasAndAnotherLacks(t *testing.T) {
	a, b, otherA := rowOf(0, "a"), rowOf(0, "b"), rowOf(1, "a")
	for name, c := range map[string]struct{ has, other, want trace }{
		"nothing":                 {},
		"the same":                {has: trace{[]rowRef{a, b}, []string{"x"}}, other: trace{[]rowRef{b, a}, []string{"x"}}},
		"equal rows count":        {has: trace{rows: []rowRef{a, a, a}}, other: trace{rows: []rowRef{a}}, want: trace{rows: []rowRef{a, a}}},
		"equal values don't":      {has: trace{values: []string{"x", "y", "y"}}, other: trace{values: []string{"x"}}, want: trace{values: []string{"y"}}},
		"one key in a new target": {has: trace{rows: []rowRef{otherA}}, other: trace{rows: []rowRef{a}}, want: trace{rows: []rowRef{otherA}}},
	} {
		if got := c.has.without(c.other); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
		if got := decodeTrace([]byte(c.has.encode())); !reflect.DeepEqual(got, c.has) {
			t.Errorf("%s: %v was stored as %v", name, c.has, got)
		}
	}
}

func TestWhichRowsALinkedFlowDeletes(t *testing.T) {
	keyed, keyless := rowOf(0, "k"), rowOf(1, "h")
	for name, c := range map[string]struct {
		before, after map[string][]rowRef
		owner         string
		want          []int // by target
	}{
		"kept":                         {map[string][]rowRef{"a": {keyed}}, map[string][]rowRef{"a": {keyed}}, "a", []int{0, 0}},
		"its record is gone":           {map[string][]rowRef{"a": {keyed}}, nil, "a", []int{1, 0}},
		"another record gives it now":  {map[string][]rowRef{"a": {keyed}}, map[string][]rowRef{"b": {keyed}}, "a", []int{0, 0}},
		"a clean record has taken it":  {map[string][]rowRef{"a": {keyed}}, nil, "clean", []int{0, 0}},
		"two records may have had it":  {map[string][]rowRef{"a": {keyed}, "b": {keyed}}, nil, "", []int{1, 0}},
		"some of several equal rows":   {map[string][]rowRef{"a": {keyless, keyless, keyless}}, map[string][]rowRef{"a": {keyless}}, "", []int{0, 2}},
		"another record's equal row":   {map[string][]rowRef{"a": {keyless}}, map[string][]rowRef{"b": {keyless}}, "", []int{0, 1}},
		"equal rows of two that leave": {map[string][]rowRef{"a": {keyless}, "b": {keyless}}, nil, "", []int{0, 2}},
	} {
		p := &part{
			flow:  &flow{targets: []*target{{keyed: true}, {index: 1}}},
			asked: map[string]int32{"a": 0, "b": 1}, before: map[string]trace{}, after: map[string]trace{},
			owners: map[string]pipeline.Key{keyed.origin(): {ID: c.owner}}, deletes: make([][]pipeline.Key, 2),
		}
		for _, id := range []string{"a", "b"} {
			p.before[id], p.after[id] = trace{rows: c.before[id]}, trace{rows: c.after[id]}
		}
		if p.prepareLinked(); len(p.deletes[0]) != c.want[0] || len(p.deletes[1]) != c.want[1] {
			t.Errorf("%s: deletes %v, want counts of %v", name, p.deletes, c.want)
		}
	}
}

func TestWhichKeysStayApartInAnotherType(t *testing.T) {
	of := func(kind core.Kind) core.Type { return core.Type{Kind: kind} }
	for _, c := range []struct {
		from, to core.Type
		want     bool
	}{
		{of(core.KindInt16), of(core.KindInt64), true},
		{of(core.KindText), of(core.KindText), true},
		{of(core.KindText), core.Type{Kind: core.KindText, Padded: true}, false},
		{of(core.KindText), of(core.KindInt64), false},
		{of(core.KindJSON), of(core.KindJSON), false},
	} {
		if got := sameFamily(c.from, c.to); got != c.want {
			t.Errorf("%v to %v: got %t", c.from, c.to, got)
		}
	}
}

func TestHowManyRecordsACommitTakes(t *testing.T) {
	source := func(rows, rowBytes int64) plan.Source {
		return plan.Source{Entity: core.Entity{Rows: rows, RowBytes: rowBytes}}
	}
	one, many := []shape.JoinPlan{{}}, []shape.JoinPlan{{Many: true}}
	for name, c := range map[string]struct {
		sources []plan.Source
		joins   []shape.JoinPlan
		want    float64
	}{
		"small":           {[]plan.Source{source(10, 0)}, nil, commitRecords},
		"large":           {[]plan.Source{source(10, 1<<10)}, nil, commitBytes >> 10},
		"too large":       {[]plan.Source{source(10, 2*commitBytes)}, nil, 0.5},
		"one joined row":  {[]plan.Source{source(10, 1<<10), source(70, 1<<10)}, one, commitBytes >> 11},
		"many":            {[]plan.Source{source(10, 1<<10), source(70, 1<<10)}, many, commitBytes >> 13},
		"an empty driver": {[]plan.Source{source(0, 1<<10), source(70, 1<<10)}, many, commitBytes >> 11},
	} {
		if got := weightOf(c.sources, c.joins); got != 1/c.want {
			t.Errorf("%s: got %g, want %g", name, 1/got, c.want)
		}
	}
}

func TestSamplesStayFewAndKeepTheWorstLag(t *testing.T) {
	var samples []journal.LagSample
	for i := range int64(10 * mostSamples) {
		sample := journal.LagSample{Changes: i, Lag: time.Second}
		if i == 6 {
			sample.Lag = time.Hour
		}
		if samples = withSample(samples, sample); len(samples) > mostSamples || samples[len(samples)-1] != sample {
			t.Fatalf("after sample %d there are %v", i, samples)
		}
	}
	if samples[0].Lag != time.Hour || !slices.IsSortedFunc(samples, func(a, b journal.LagSample) int { return int(a.Changes - b.Changes) }) {
		t.Errorf("got %v", samples)
	}
}

func TestEachDirtyKeyComesOnceWithItsFullestValues(t *testing.T) {
	random, sorter := rand.New(rand.NewPCG(1, 2)), spill.NewSorter(t.TempDir(), 0)
	defer sorter.Close()
	want := map[string]string{}
	for batch := range 6 {
		keys := make([]pipeline.Key, 3000)
		for i := range keys {
			keys[i] = pipeline.Key{ID: fmt.Sprint(random.IntN(1 + 40*i)), Values: "abc"[:random.IntN(4)]}
			name := fmt.Sprint(batch%2, " ", keys[i].ID)
			want[name] = max(want[name], keys[i].Values)
		}
		must(t, addKeys(sorter, keys, batch%2))
	}
	table, err := sorter.Sort(t.Context())
	must(t, err)
	defer table.Close()
	got, visits := map[string]string{}, 0
	must(t, eachKey(t.Context(), table, 1, func(numbers [2]int, key pipeline.Key) error {
		got[fmt.Sprint(numbers[0], " ", key.ID)], visits = key.Values, visits+1
		return nil
	}))
	if visits != len(want) || !maps.Equal(got, want) {
		t.Errorf("%d visits gave %d keys, which are not the %d right ones", visits, len(got), len(want))
	}
}

func TestLinksAreFoundForEachPlaceOfTheirOrigin(t *testing.T) {
	l, err := openLinks(t.Context(), t.TempDir(), nil)
	must(t, err)
	defer l.close()
	l.numbers = []int{1, 2}
	must(t, l.change(t.Context(), nil, []link{
		{0, valueToRecords, "a", "1", "x"}, {0, valueToRecords, "a", "2", ""}, {0, valueToRecords, "", "3", ""},
		{1, valueToRecords, "a", "another flow's", ""}, {0, joinedToValues, "a", "another kind", ""},
	}))
	origins := slices.Concat([]string{"a"}, slices.Repeat([]string{"none"}, 59), []string{"", "a"})
	var got []string
	must(t, l.find(t.Context(), 0, valueToRecords, origins, func(i int, to, value []byte) error {
		got = append(got, fmt.Sprintf("%d %s%s", i, to, value))
		return nil
	}))
	if want := []string{"0 1x", "0 2", "60 3", "61 1x", "61 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
