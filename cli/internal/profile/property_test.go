package profile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/core"
)

// randomValue writes JSON with few enough names that no object is taken for a map or a tree.
func randomValue(r *rand.Rand, depth int) string {
	switch choice := r.IntN(8); {
	case choice == 0 && 0 < depth && depth < 3:
		return "[" + strings.Join(repeat(r.IntN(3), func(int) string { return randomValue(r, depth+1) }), " , ") + "]"
	case choice == 1 && depth < 3 || depth == 0:
		return "{" + strings.Join(repeat(r.IntN(4), func(i int) string { return fmt.Sprintf(`"level%d_%d": %s`, depth, i, randomValue(r, depth+1)) }), ",") + "}"
	case choice == 2:
		return []string{"null", "true", "false"}[r.IntN(3)]
	case choice <= 4:
		return fmt.Sprint(r.IntN(1+r.IntN(2000)) - 3)
	}
	return fmt.Sprintf(`"%s%d"`, []string{"a", "A", `\u0061`, "É", "é", ""}[r.IntN(6)], r.IntN(1+r.IntN(50)))
}

// model counts the values at each path as their JSON, the plain way.
type model map[string]map[string]int64

func (m model) add(path string, v any) {
	if m[path] == nil {
		m[path] = map[string]int64{}
	}
	switch v := v.(type) {
	case map[string]any:
		m[path]["{}"]++
		for name, inner := range v {
			m.add(strings.TrimPrefix(path+"."+name, "."), inner)
		}
	case []any:
		m[path]["[]"]++
		for _, inner := range v {
			m.add(path+"[]", inner)
		}
	default:
		m[path][asJSON(v)]++
	}
}

func TestFiguresEqualThoseCountedApart(t *testing.T) {
	for seed := range uint64(10) {
		r := rand.New(rand.NewPCG(seed, 1))
		records, m := repeat(1+r.IntN(3000), func(int) string { return randomValue(r, 0) }), model{}
		for _, record := range records {
			var v any
			if err := json.Unmarshal([]byte(record), &v); err != nil {
				t.Fatal(err)
			}
			m.add("", v)
		}
		source := &documents{collections: map[string][]string{"c": records}, partitions: r.IntN(4)}
		fields := slices.Collect(source.take(t, Request{Memory: 1, Limits: core.BatchLimits{Rows: 1 + r.IntN(2000), Bytes: 1 << 20}}).Entities[0].All())
		want(t, "fields", len(fields), len(m)-1)
		for _, f := range fields {
			values, what := maps.Clone(m[f.Path]), fmt.Sprintf("seed %d, %s", seed, f.Path)
			want(t, what+", nulls, objects and arrays", fmt.Sprint(f.Count(Null), f.Count(Object), f.Count(Array)), fmt.Sprint(values["null"], values["{}"], values["[]"]))
			maps.DeleteFunc(values, func(text string, _ int64) bool { return text == "null" || text == "{}" || text == "[]" })
			var scalars int64
			folded := map[string]bool{}
			for text, count := range values {
				scalars, folded[strings.ToLower(text)] = scalars+count, true
			}
			want(t, what+", distinct and clashes", fmt.Sprint(f.Distinct.Count, f.CaseClashes), fmt.Sprint(len(values), len(values)-len(folded)))
			counts := slices.SortedFunc(maps.Values(values), func(a, b int64) int { return cmp.Compare(b, a) })
			counts = slices.DeleteFunc(counts[:min(len(counts), 5)], func(count int64) bool { return count < 2 || 200*count <= scalars })
			want(t, what+", common values", len(f.Commonest), len(counts))
			for i, c := range f.Commonest {
				if c.Type == String {
					c.Value = asJSON(c.Value)
				}
				want(t, what+", "+c.Value, fmt.Sprint(c.Count, c.Count), fmt.Sprint(values[c.Value], counts[i]))
			}
		}
	}
}

func TestTheOrderOfReadingChangesNothing(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	collections := blog()
	collections["mess"] = repeat(2000, func(i int) string {
		return fmt.Sprintf(`{"_id":%d,"v":%s,"many":{"n%d":%s},"nested":{"n%d":{"m%d":1}},"ids":{%s:[1]},"k%d":"01/%02d/2020"}`,
			i, randomValue(r, 0), r.IntN(300), randomValue(r, 2), r.IntN(3), r.IntN(260), hex(1, r.IntN(18)), r.IntN(255), 1+r.IntN(13))
	})
	first := asJSON(takeOf(t, collections))
	for round := range 8 {
		for _, records := range collections {
			r.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		}
		source := &documents{collections: collections, partitions: r.IntN(7)}
		again := source.take(t, Request{Workers: 1 + r.IntN(4), Memory: 1 << r.IntN(24), Limits: core.BatchLimits{Rows: 1 + r.IntN(500), Bytes: 1 << 20}})
		want(t, fmt.Sprintf("round %d gives the same", round), asJSON(again) == first, true)
	}
}

func TestWalkingAllocatesNothingForAValue(t *testing.T) {
	record := `{"_id":` + oid(1, 1) + `,"s":"Zoë\n","d":"31/12/2024","n":1.5,"t":{"$date":"2020-01-01T00:00:00.5Z"},"m":{"$numberDecimal":"1.10"},` +
		`"a":[{"x":1},{"$ref":"c","$id":` + oid(1, 1) + `}],"b":{"$binary":{"base64":"AAEC","subType":"00"}}}`
	w, root := &walker{profiler: &profiler{}, room: mostNodes, extended: true}, &node{}
	document := core.JSON(record)
	want(t, "allocations", testing.AllocsPerRun(100, func() { w.walk(root, document, 0); w.texts = w.texts[:0] }), 0)
}

func FuzzWalk(f *testing.F) {
	for _, seed := range []string{`{"$oid":1}`, `{"$ref":"c","$id":{"$":[]}}`, `{"$date":{}}`, `[{"":"1/2/3 4:5:6.7.8+9"},{"$binary":2}]`, `"Tue Mar 05 2024 1:00 (x"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !json.Valid([]byte(text)) {
			return
		}
		e := takeOf(t, map[string][]string{"c": {`{"v":` + text + `,"after":1}`}}).Entities[0]
		want(t, "values", fmt.Sprint(fieldAt(t, e, "v").Present, fieldAt(t, e, "after").Present), "1 1")
	})
}
