package digest

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/core"
)

var (
	text    = core.Type{Kind: core.KindText}
	numeric = core.Type{Kind: core.KindNumeric}
	jsonb   = core.Type{Kind: core.KindJSON}
	double  = core.Type{Kind: core.KindFloat64}
	bigint  = core.Type{Kind: core.KindInt64}
)

func put(b *core.Builder, value any) {
	switch v := value.(type) {
	case nil:
		b.Null()
	case string:
		b.Text(v)
	case int:
		b.Int(int64(v))
	case float64:
		b.Float(v)
	case bool:
		b.Bool(v)
	case []any:
		for _, element := range v {
			put(b.Elem(), element)
		}
		b.EndArray()
	}
}

func table(types []core.Type, rows ...[]any) ([]core.Column, core.Batch) {
	columns, batch := make([]core.Column, len(types)), core.Batch{Rows: len(rows), Columns: make([]arrow.Array, len(types))}
	for i, t := range types {
		b := core.NewBuilder(t)
		for _, row := range rows {
			put(b, row[i])
		}
		columns[i].Type, batch.Columns[i] = t, b.Finish()
	}
	return columns, batch
}

func TestValuesCountAndSpellingsDoNot(t *testing.T) {
	for _, c := range []struct {
		t     core.Type
		a, b  any
		equal bool
	}{
		{text, "", nil, false},
		{text, "a", "a ", false},
		{core.Type{Kind: core.KindText, Length: 3, Padded: true}, "a", "a  ", true},
		{bigint, 0, nil, false},
		{core.Type{Kind: core.KindBool}, false, nil, false},
		{double, math.NaN(), -math.NaN(), true},
		{numeric, "1.50", "1.5", true},
		{numeric, "10.0", "10", true},
		{numeric, "10", "1", false},
		{numeric, "-0.00", "0", true},
		{jsonb, `{"a":1,"b":[2,3]}`, `{"b": [2.0, 30e-1], "\u0061": 1}`, true},
		{jsonb, `{"a":1,"b":2}`, `{"a":2,"b":1}`, false},
		{jsonb, `{"a":"b"}`, `{"b":"a"}`, false},
		{jsonb, `{"a":"a"}`, `{"b":"b"}`, false},
		{jsonb, `[1,2]`, `[2,1]`, false},
		{jsonb, `[[1],2]`, `[[1,2]]`, false},
		{jsonb, `[]`, `{}`, false},
		{jsonb, `1`, `"1"`, false},
		{jsonb, `1`, `-1`, false},
		{jsonb, `0.01`, `0.1`, false},
		{jsonb, `1e3`, `1000`, true},
		{jsonb, `9007199254740993`, `9007199254740992`, false},
		{jsonb, `null`, nil, false},
		{core.ArrayOf(text), []any{}, nil, false},
		{core.ArrayOf(text), []any{}, []any{nil}, false},
		{core.ArrayOf(text), []any{"ab", "c"}, []any{"a", "bc"}, false},
		{core.ArrayOf(numeric), []any{"1.0"}, []any{"1"}, true},
	} {
		columns, batch := table([]core.Type{c.t}, []any{c.a}, []any{c.b})
		if hashes := Rows(columns, batch); (hashes[0] == hashes[1]) != c.equal {
			t.Errorf("%s: the hashes of %v and %v: equal should be %v", c.t, c.a, c.b, c.equal)
		}
		a, b := AppendCanonical(nil, c.t, batch.Columns[0], 0), AppendCanonical(nil, c.t, batch.Columns[0], 1)
		if (string(a) == string(b)) != c.equal {
			t.Errorf("%s: the canonical forms of %v and %v: equal should be %v", c.t, c.a, c.b, c.equal)
		}
	}
}

func TestValuesStayInTheirRowAndColumn(t *testing.T) {
	seen := map[core.TargetSummary]int{}
	for i, rows := range [][][]any{
		{{"ab", "c"}, {"", nil}},
		{{"a", "bc"}, {"", nil}},
		{{"ab", "c"}, {nil, ""}},
		{{"ab", nil}, {"", "c"}},
		{{"c", "ab"}, {"", nil}},
	} {
		var summary core.TargetSummary
		columns, batch := table([]core.Type{text, text}, rows...)
		Add(&summary, columns, batch)
		if other, clash := seen[summary]; clash {
			t.Errorf("tables %d and %d have one digest", other, i)
		}
		seen[summary] = i
	}
}

func TestOrderAndSlicingDoNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rows := make([][]any, 200)
	for i := range rows {
		rows[i] = []any{i, string(rune('a' + i%26)), []any{i, nil, i % 7}[:i%4], float64(i), i%3 == 0}
		rows[i][random.IntN(5)] = nil
	}
	types := []core.Type{bigint, text, core.ArrayOf(bigint), double, {Kind: core.KindBool}}
	var whole, pieces core.TargetSummary
	columns, batch := table(types, rows...)
	Add(&whole, columns, batch)

	random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	_, batch = table(types, rows...)
	for from := 0; from < len(rows); {
		to := min(from+random.IntN(20), len(rows))
		Add(&pieces, columns, batch.Slice(from, to))
		from = to
	}
	if whole != pieces {
		t.Errorf("whole %v, in shuffled pieces %v", whole, pieces)
	}
}

// A run that an earlier release began is verified against the digests that it stored.
func TestDigestsNeverChange(t *testing.T) {
	var summary core.TargetSummary
	columns, batch := table([]core.Type{bigint, text, numeric, jsonb, core.ArrayOf(double)},
		[]any{1, "é", "1.50", `{"a":[1e2,"x",null]}`, []any{0.5, nil}}, []any{nil, nil, nil, nil, nil})
	Add(&summary, columns, batch)
	if want := [2]uint64{0x73b80e0b16cfa1f, 0x24d7e5fb800fdb86}; summary.Digest != want {
		t.Errorf("got %#v", summary.Digest)
	}
}

func FuzzJSONHash(f *testing.F) {
	f.Add([]byte(`{"a":[1.0,{"b":"\u00e9"}],"c":-0e5}`))
	f.Add([]byte(`]"`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var hasher jsonHasher
		hash := hasher.hash(text)
		respelled, err := json.MarshalIndent(json.RawMessage(text), "", " ")
		if err == nil && len(text) > 0 && hasher.hash(respelled) != hash {
			t.Errorf("%q and %q hash differently", text, respelled)
		}
	})
}
