package rowcode

import (
	"bytes"
	"cmp"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// ascending has, for each type, JSON values in PostgreSQL's order. `=` stands between equal ones.
var ascending = map[string]string{
	"boolean":          `false < true < null`,
	"bigint":           `-9223372036854775808 < -1 < 0 < 1 < 256 < 9223372036854775807 < null`,
	"double precision": `"-Infinity" < -2.5 < -1e-300 < "-0" = 0 < 1e-300 < 1 < "Infinity" < "NaN" < null`,
	"numeric":          `"-Infinity" < -100 < -9.51 < -9.5 = -9.50 < -9 < -0.01 < 0 = 0.00 < 0.001 < 0.01 < 1 = 1.0 < 1.01 < 10 < 1e40 < "Infinity" < "NaN" < null`,
	"text":             `"" < "\u0000" < "\u0000\u0000" < "\u0001" < "B" < "a" < "a\u0000" < "ab" < "é" < null`,
	"interval":         `"-25 hours" < "-1 day" = "-24 hours" < "-1 second" < "0" < "1 day -1 second" < "1 month" = "30 days" < "721 hours" < null`,
	"text[]":           `[] < [""] < ["a"] < ["a","a"] < ["a",null] < ["b"] < [null] < null`,
}

func parse(t *testing.T, typeName, values string) (typ core.Type, column arrow.Array, ranks []int) {
	t.Helper()
	typ, _ = expr.ParseType(config.Name{Value: typeName})
	json := core.Type{Kind: core.KindJSON}
	texts := core.NewBuilder(json)
	for rank, group := range strings.Split(values, " < ") {
		for text := range strings.SplitSeq(group, " = ") {
			texts.Text(text)
			ranks = append(ranks, rank)
		}
	}
	fit, err := expr.Fit(json, typ)
	if err != nil {
		t.Fatal(err)
	}
	column, failures := fit.Apply(texts.Finish())
	if failures != nil {
		t.Fatal(failures)
	}
	return typ, column, ranks
}

func TestOrder(t *testing.T) {
	for typeName, values := range ascending {
		typ, column, ranks := parse(t, typeName, values)
		for sign, order := range map[int]Order{1: {}, -1: {Descending: true, NullsFirst: true}} {
			for a := range ranks {
				for b := range ranks {
					x, y := AppendOrdered(nil, typ, column, a, order), AppendOrdered(nil, typ, column, b, order)
					if bytes.Compare(x, y) != sign*cmp.Compare(ranks[a], ranks[b]) || len(x) < len(y) && bytes.HasPrefix(y, x) {
						t.Errorf("%s, %+v: values %d and %d give %x and %x", typeName, order, a, b, x, y)
					}
				}
			}
		}
	}
}

func TestRoundTrip(t *testing.T) {
	for typeName, values := range ascending {
		member, column, _ := parse(t, typeName, values)
		typ := core.Type{Kind: core.KindStruct, Members: []core.Member{{Name: "m", Type: member}}}
		structs := core.NewBuilder(typ)
		for row := range column.Len() {
			structs.Member(0).Copy(column, row)
			structs.EndStruct()
		}
		structs.Null()
		original := array.NewSlice(structs.Finish(), 1, int64(column.Len())+1)
		var data []byte
		for row := range original.Len() {
			data = Append(data, original, row)
		}
		for len(data) > 0 {
			data = Decode(structs, data)
		}
		decoded := structs.Finish()
		for row := range original.Len() {
			if got, want := core.AppendJSON(nil, typ, decoded, row), core.AppendJSON(nil, typ, original, row); !bytes.Equal(got, want) {
				t.Errorf("%s: got %s, want %s", typeName, got, want)
			}
		}
	}
}
