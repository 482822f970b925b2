package mongo_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func kind(k registry.Kind) registry.Type { return registry.Type{Kind: k} }

func interval(months, days int32, micros int64) string {
	data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(micros)), uint32(days))
	return string(binary.BigEndian.AppendUint32(data, uint32(months)))
}

var (
	plainJSON = kind(registry.KindJSON)
	line      = registry.Type{Kind: registry.KindStruct, Members: []registry.Member{{Name: "sku", Type: text}, {Name: "j", Type: plainJSON}}}
)

func TestValuesBecomeBSON(t *testing.T) {
	f := newFixture(t)
	for i, c := range []struct {
		t     registry.Type
		value any
		want  string
	}{
		{kind(registry.KindInt16), -3, `-3`},
		{kind(registry.KindInt64), 3, `{"$numberLong":"3"}`},
		{kind(registry.KindFloat32), 0.5, `0.5`},
		{kind(registry.KindNumeric), "2.500", `{"$numberDecimal":"2.500"}`},
		{kind(registry.KindNumeric), "0." + strings.Repeat("0", 29) + "7", `{"$numberDecimal":"7E-30"}`},
		{kind(registry.KindNumeric), "1" + strings.Repeat("0", 45), `{"$numberDecimal":"1.000000000000000000000000000000000E+45"}`},
		{kind(registry.KindNumeric), "NaN", `{"$numberDecimal":"NaN"}`},
		{text, "$a\x00", `"$a\u0000"`},
		{text, nil, `null`},
		{kind(registry.KindBytes), "\x01\x02", `{"$binary":{"base64":"AQI=","subType":"00"}}`},
		{kind(registry.KindUUID), strings.Repeat("\x11", 16), `{"$uuid":"11111111-1111-1111-1111-111111111111"}`},
		{kind(registry.KindDate), -1, `{"$date":"1999-12-31T00:00:00Z"}`},
		{kind(registry.KindTimestamp), -1000, `{"$date":"1999-12-31T23:59:59.999Z"}`},
		{kind(registry.KindTime), 3_600_000_001, `"01:00:00.000001"`},
		{kind(registry.KindTime), 86_400_000_000, `"24:00:00"`},
		{kind(registry.KindInterval), interval(-1, 2, 3), `{"months":-1,"days":2,"microseconds":{"$numberLong":"3"}}`},
		{plainJSON, `{"a":9007199254740993,"b":0.10000000000000000001,"c":[1,0.1,null]}`, `{"a":9007199254740993,"b":{"$numberDecimal":"0.10000000000000000001"},"c":[1,0.1,null]}`},
		{plainJSON, `null`, `null`},
		{extendedJSON, `{"$oid":"0000000000000000000000aa"}`, `{"$oid":"0000000000000000000000aa"}`},
		{registry.ArrayOf(integer), []any{1, nil}, `[1,null]`},
		{registry.ArrayOf(line), []any{[]any{"a", "null"}, []any{nil, nil}, nil}, `[{"sku":"a","j":null},{"sku":null},null]`},
	} {
		l := f.prepare("r", spec(fmt.Sprint("c", i), registry.ModeInsert, "id", "id", integer, "v", c.t))
		rows := l.rows(0, []any{1, c.value})
		l.mustWrite(0, rows)
		f.holds(fmt.Sprint("c", i), `{"_id":1,"v":`+c.want+`}`)
		l.readsBack(rows.Batch)
	}
}

func (l *load) readsBack(batch registry.Batch) {
	l.Helper()
	written := &table{types: l.types(0)}
	l.check(written.add(batch))
	got := l.readBack(0)
	l.equal(len(got), len(written.rows))
	for i, row := range got {
		l.equal(row, written.rows[i])
	}
}

func TestTagsInPlainJSONStayDocuments(t *testing.T) {
	f := newFixture(t)
	l := f.prepare("r", spec("c", registry.ModeInsert, "id", "id", integer, "v", plainJSON))
	rows := l.rows(0, []any{1, `{"$oid":"0000000000000000000000aa"}`}, []any{2, nil})
	l.mustWrite(0, rows)
	f.equal(f.stored("c")[0].Lookup("v", "$oid").StringValue(), "0000000000000000000000aa")
	l.readsBack(rows.Batch)
	f.reads(f.discover("c"), `1|{"$$oid":"0000000000000000000000aa"}`, `2|∅`)
}

func TestValuesThatBSONCannotHoldAreFaults(t *testing.T) {
	f := newFixture(t)
	deep := func(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }
	for _, c := range []struct {
		t         registry.Type
		good, bad any
		want      string
	}{
		{kind(registry.KindNumeric), strings.Repeat("9", 34), "1" + strings.Repeat("0", 45) + ".5", "34 digits"},
		{kind(registry.KindTimestampTZ), 1000, 1001, "microseconds"},
		{kind(registry.KindTimestamp), 0, registry.Infinity, "can't be infinity"},
		{kind(registry.KindDate), 0, registry.NegativeInfinity, "can't be -infinity"},
		{registry.ArrayOf(kind(registry.KindTimestamp)), []any{0}, []any{0, 1}, "element 1"},
		{text, strings.Repeat("x", 16<<20-22), strings.Repeat("x", 16<<20-21), "16 MB"},
		{plainJSON, `{"k":"\u0000"}`, `{"k\u0000":1}`, "NUL"},
		{plainJSON, `{"a":{"a":1}}`, `{"a":1,"\u0061":2}`, "twice"},
		{plainJSON, `"\ud83d\ude00"`, `"\ud83d"`, "surrogate"},
		{plainJSON, deep(99), deep(100), "nested"},
		{plainJSON, `1e6000`, `1e7000`, "Decimal128"},
		{extendedJSON, `{"$$oid":"x"}`, `{"$oid":"x"}`, "malformed"},
		{registry.ArrayOf(plainJSON), []any{nil}, []any{"null"}, "null"},
	} {
		l := f.prepare("r"+c.want, spec("c", registry.ModeUpsert, "id", "id", integer, "v", c.t))
		rows := l.rows(0, []any{1, c.good}, []any{2, c.bad})
		faults := f.sink.(registry.RowChecker).CheckRows(&l.Targets[0], rows.Batch)
		f.equal([]int{len(faults), faults[0].Row}, []int{1, 1})
		f.contains(faults[0].Err.Error(), c.want)
		f.equal(l.write(0, rows), []string{"1 c []"})
		f.equal(len(f.stored("c")), 1)
	}

	l := f.prepare("r", spec("ids", registry.ModeInsert, "id", "id", plainJSON))
	f.equal(l.write(0, l.rows(0, []any{`[1]`}, []any{`{"$gt":1}`}, []any{`null`})), []string{"0 ids []", "1 ids []"})
	f.holds("ids", `{"_id":null}`)
}

func randomValue(random *rand.Rand, t registry.Type) any {
	if random.IntN(8) == 0 {
		return nil
	}
	bytes := func(count int) string {
		data := make([]byte, count)
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		return string(data)
	}
	switch t.Kind {
	case registry.KindBool:
		return random.IntN(2) == 0
	case registry.KindInt16:
		return int(int16(random.Uint32()))
	case registry.KindInt32, registry.KindDate:
		return int(int32(random.Uint32()))
	case registry.KindInt64:
		return int(random.Uint64())
	case registry.KindTime:
		return random.IntN(86_400_000_001)
	case registry.KindTimestamp, registry.KindTimestampTZ:
		return (random.IntN(9_223_371_331_200_000+211_813_488_000_000) - 211_813_488_000_000) * 1000
	case registry.KindFloat32:
		return float64(math.Float32frombits(random.Uint32()))
	case registry.KindFloat64:
		return math.Float64frombits(random.Uint64())
	case registry.KindNumeric:
		return fmt.Sprintf("%d.%016d", random.Int64N(2e17)-1e17, random.Int64N(1e16))
	case registry.KindText:
		return strings.ToValidUTF8(bytes(random.IntN(20)), "é")
	case registry.KindBytes:
		return bytes(random.IntN(20))
	case registry.KindUUID, registry.KindInterval:
		return bytes(16)
	case registry.KindJSON:
		return []string{`null`, `{"$date":1}`, `[1.5,{"":"\""}]`, fmt.Sprint(random.Uint64()), fmt.Sprintf("%d.5", random.Int64())}[random.IntN(5)]
	}
	values := []any{}
	for _, member := range t.Members {
		values = append(values, randomValue(random, member.Type))
	}
	for t.Elem != nil && random.IntN(3) > 0 {
		values = append(values, randomValue(random, *t.Elem))
	}
	return values
}

func TestRandomValuesReadBackAsWritten(t *testing.T) {
	f := newFixture(t)
	random := rand.New(rand.NewPCG(3, 4))
	columns := []any{"id", integer, "json", plainJSON, "line", line, "lines", registry.ArrayOf(line)}
	for _, k := range []registry.Kind{
		registry.KindBool, registry.KindInt16, registry.KindInt32, registry.KindInt64, registry.KindDate, registry.KindTime, registry.KindTimestamp,
		registry.KindTimestampTZ, registry.KindFloat32, registry.KindFloat64, registry.KindNumeric, registry.KindText, registry.KindBytes,
		registry.KindUUID, registry.KindInterval,
	} {
		columns = append(columns, string(k), kind(k), string(k)+".list", registry.ArrayOf(kind(k)))
	}
	l := f.prepare("r", spec("c", registry.ModeInsert, "id", columns...))
	rows := make([][]any, 300)
	for i := range rows {
		rows[i] = []any{i}
		for _, t := range l.types(0)[1:] {
			rows[i] = append(rows[i], randomValue(random, t))
		}
	}
	batch := batchOf(l.types(0), rows...)
	for part := range 3 {
		l.mustWrite(part, numbered(batch.Slice(100*part, 100*part+100)))
	}
	l.readsBack(batch)
}
