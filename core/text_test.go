package core_test

import (
	"math"
	"testing"

	"github.com/ferry-migrate/ferry/core"
)

func TestTextAndJSON(t *testing.T) {
	kind := func(k core.Kind) core.Type { return core.Type{Kind: k} }
	whole := func(v int64) func(*core.Builder) { return func(b *core.Builder) { b.Int(v) } }
	float := func(v float64) func(*core.Builder) { return func(b *core.Builder) { b.Float(v) } }
	raw := func(v string) func(*core.Builder) { return func(b *core.Builder) { b.Text(v) } }
	for _, c := range []struct {
		of         core.Type
		fill       func(*core.Builder)
		text, json string
	}{
		{kind(core.KindBool), func(b *core.Builder) { b.Bool(true) }, "t", "true"},
		{kind(core.KindInt64), whole(math.MinInt64), "-9223372036854775808", "-9223372036854775808"},
		{kind(core.KindDate), whole(-730120), "0001-12-31 BC", `"0001-12-31 BC"`},
		{kind(core.KindTime), whole(86_400_000_000), "24:00:00", `"24:00:00"`},
		{kind(core.KindTimestamp), whole(core.NegativeInfinity), "-infinity", `"-infinity"`},
		{kind(core.KindTimestampTZ), whole(-500_000), "1999-12-31 23:59:59.5+00", `"1999-12-31T23:59:59.5+00:00"`},
		{kind(core.KindFloat32), float(float64(float32(1234567))), "1.234567e+06", "1234567"},
		{kind(core.KindFloat64), float(1e23), "9.999999999999999e+22", "99999999999999990000000"},
		{kind(core.KindFloat64), float(-1.5e-5), "-1.5e-05", "-0.000015"},
		{kind(core.KindFloat64), float(math.NaN()), "NaN", `"NaN"`},
		{kind(core.KindNumeric), raw("-Infinity"), "-Infinity", `"-Infinity"`},
		{kind(core.KindText), raw("é\"\n\x00"), "é\"\n\x00", `"é\"\n\u0000"`},
		{core.Type{Kind: core.KindText, Length: 3, Padded: true}, raw("é"), "é  ", `"é  "`},
		{kind(core.KindBytes), raw("\x00\xff"), `\x00ff`, `"\\x00ff"`},
		{kind(core.KindUUID), raw("0123456789abcdef"), "30313233-3435-3637-3839-616263646566", `"30313233-3435-3637-3839-616263646566"`},
		{
			kind(core.KindInterval), raw("\x00\x00\x00\x00\x00\x00\x00\x01\xff\xff\xff\xff\x00\x00\x00\x0e"),
			"1 year 2 mons -1 days +00:00:00.000001", `"1 year 2 mons -1 days +00:00:00.000001"`,
		},
		{core.ArrayOf(kind(core.KindText)), func(b *core.Builder) {
			b.Elem().Text("null")
			b.Elem().Null()
			b.Elem().Text(`a\`)
			b.EndArray()
		}, `{"null",NULL,"a\\"}`, `["null", null, "a\\"]`},
		{core.Type{Kind: core.KindStruct, Members: []core.Member{{Name: "a", Type: kind(core.KindJSON)}, {Name: "b", Type: kind(core.KindInt16)}}}, func(b *core.Builder) {
			b.Member(0).Text(`"x"`)
			b.Member(1).Null()
			b.EndStruct()
		}, `("""x""",)`, `{"a": "x", "b": null}`},
	} {
		b := core.NewBuilder(c.of)
		b.Null()
		c.fill(b)
		column := b.Finish()
		if got := string(core.AppendText([]byte(">"), c.of, column, 1)); got != ">"+c.text {
			t.Errorf("%s: got the text %s, want %s", c.of, got, c.text)
		}
		if got := string(core.AppendJSON(core.AppendJSON(nil, c.of, column, 0), c.of, column, 1)); got != "null"+c.json {
			t.Errorf("%s: got the JSON %s, want %s", c.of, got, c.json)
		}
	}
}
