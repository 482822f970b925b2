package wire_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// generator appends a random value of a type.
type generator struct {
	registry.Type
	next func(*rand.Rand, *registry.Builder)
}

func generators() []generator {
	of := func(kind registry.Kind, next func(*rand.Rand, *registry.Builder)) generator {
		return generator{registry.Type{Kind: kind}, next}
	}
	ints := func(kind registry.Kind, low, high int64, edges ...int64) generator {
		edges = append(edges, low, high, 0)
		return of(kind, func(r *rand.Rand, b *registry.Builder) {
			if r.IntN(5) == 0 {
				b.Int(edges[r.IntN(len(edges))])
			} else {
				b.Int((low + int64(r.Uint64N(uint64(high-low)))) >> r.IntN(40))
			}
		})
	}
	pick := func(r *rand.Rand, alphabet string, most int) string {
		runes, text := []rune(alphabet), make([]rune, r.IntN(most+1))
		for i := range text {
			text[i] = runes[r.IntN(len(runes))]
		}
		return string(text)
	}
	const letters, digits = "aZ \t\n\\\"',{}äあ🚢", "0000123456789"
	document := func(r *rand.Rand, b *registry.Builder) {
		text, _ := json.Marshal(pick(r, letters, 5))
		b.Text(fmt.Sprintf(`{"a": [%d, null], "b": %s}`, r.Int64(), text))
	}
	all := []generator{
		of(registry.KindBool, func(r *rand.Rand, b *registry.Builder) { b.Bool(r.IntN(2) == 0) }),
		ints(registry.KindInt16, math.MinInt16, math.MaxInt16),
		ints(registry.KindInt32, math.MinInt32, math.MaxInt32),
		ints(registry.KindInt64, math.MinInt64, math.MaxInt64),
		ints(registry.KindDate, -2451545, 2145031948, registry.Infinity, registry.NegativeInfinity),
		ints(registry.KindTime, 0, 86400e6),
		ints(registry.KindTimestamp, -211813488e9, 9223371331199999999, registry.Infinity, registry.NegativeInfinity),
		ints(registry.KindTimestampTZ, -211813488e9, 9223371331199999999, registry.Infinity, registry.NegativeInfinity),
		of(registry.KindFloat32, func(r *rand.Rand, b *registry.Builder) { b.Float(float64(math.Float32frombits(r.Uint32()))) }),
		of(registry.KindFloat64, func(r *rand.Rand, b *registry.Builder) { b.Float(math.Float64frombits(r.Uint64())) }),
		of(registry.KindNumeric, func(r *rand.Rand, b *registry.Builder) {
			fraction := strings.TrimSuffix("."+pick(r, digits, 14), ".")
			b.Text([]string{"NaN", "0" + fraction, "-0." + pick(r, "0", 12) + "5", "-7" + pick(r, digits, 40) + fraction, "1" + pick(r, digits, 9)}[r.IntN(5)])
		}),
		of(registry.KindText, func(r *rand.Rand, b *registry.Builder) { b.Text(pick(r, letters, 9)) }),
		{registry.Type{Kind: registry.KindText, Length: 9}, func(r *rand.Rand, b *registry.Builder) { b.Text(pick(r, letters, 9)) }},
		{registry.Type{Kind: registry.KindText, Length: 3, Padded: true}, func(r *rand.Rand, b *registry.Builder) { b.Text(pick(r, letters, 1) + "äz") }},
		of(registry.KindBytes, func(r *rand.Rand, b *registry.Builder) { b.Bytes(binary.AppendUvarint(nil, r.Uint64())[r.IntN(2):]) }),
		of(registry.KindUUID, func(r *rand.Rand, b *registry.Builder) {
			b.Bytes(words(r.Uint32(), r.Uint32(), r.Uint32(), r.Uint32()))
		}),
		of(registry.KindInterval, func(r *rand.Rand, b *registry.Builder) {
			b.Bytes(words(uint32(r.IntN(2000)-1000), r.Uint32(), r.Uint32(), r.Uint32()))
		}),
		of(registry.KindJSON, document),
		{registry.Type{Kind: registry.KindJSON, Verbatim: true}, document},
	}
	for _, elem := range all {
		all = append(all, generator{registry.ArrayOf(elem.Type), func(r *rand.Rand, b *registry.Builder) {
			elem.fill(r, b.Elem(), r.IntN(4))
			b.EndArray()
		}})
	}
	return all
}

func (g generator) fill(r *rand.Rand, b *registry.Builder, rows int) {
	for range rows {
		if r.IntN(8) == 0 {
			b.Null()
		} else {
			g.next(r, b)
		}
	}
}

func words(values ...uint32) (data []byte) {
	for _, value := range values {
		data = binary.BigEndian.AppendUint32(data, value)
	}
	return data
}

func spell(t registry.Type, column arrow.Array, row int) string {
	if column.IsNull(row) {
		return "NULL"
	}
	return string(registry.AppendText(nil, t, column, row))
}

// Random values are written in slices of a batch. The server must print each as ferry does, and send it back the same.
func TestEveryKindAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const rows = 300
	for i, g := range generators() {
		builder, codecs := registry.NewBuilder(g.Type), []wire.Codec{wire.For(g.Type)}
		g.fill(rand.New(rand.NewPCG(1, uint64(i))), builder, rows)
		batch := registry.Batch{Rows: rows, Columns: []arrow.Array{builder.Finish()}}
		data := []byte(wire.CopyHeader)
		for from := 0; from < rows; from += 75 {
			if faults := wire.Check(codecs, batch.Slice(from, from+75)); len(faults) > 0 {
				t.Fatalf("%s: %v", g.Type, faults)
			}
			data = wire.AppendRows(data, codecs, batch.Slice(from, from+75))
		}
		db.Exec("DROP TABLE IF EXISTS t; CREATE TEMP TABLE t (id serial, v " + g.String() + ")")
		conn := db.Conn.PgConn()
		if _, err := conn.CopyFrom(t.Context(), bytes.NewReader(append(data, wire.CopyTrailer...)), "COPY t (v) FROM STDIN BINARY"); err != nil {
			t.Fatalf("%s: %v", g.Type, err)
		}
		printed, decoder := db.Rows("SELECT v FROM t ORDER BY id"), wire.NewDecoder(codecs[0])
		sent := conn.ExecParams(t.Context(), "SELECT v FROM t ORDER BY id", nil, nil, nil, []int16{1}).Read()
		for _, row := range sent.Rows {
			if err := decoder.Decode(builder, row[0]); err != nil {
				t.Fatalf("%s: %v", g.Type, err)
			}
		}
		decoded := builder.Finish()
		for row := range rows {
			if want, got := spell(g.Type, batch.Columns[0], row), spell(g.Type, decoded, row); printed[row] != want || got != want {
				t.Fatalf("%s: wrote %q, which the server prints as %q and sends as %q", g.Type, want, printed[row], got)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	kind := func(kind registry.Kind) wire.Codec { return wire.For(registry.Type{Kind: kind}) }
	interval := func(fields int32) wire.Codec {
		return wire.Codec{Type: registry.Type{Kind: registry.KindInterval}, IntervalFields: fields}
	}
	span := func(micros, days, months uint32) string { return string(words(0, micros, days, months)) }
	for _, c := range []struct {
		codec     wire.Codec
		good, bad []any
	}{
		{kind(registry.KindText), []any{`p\u0000q`}, []any{"p\x00q"}},
		{kind(registry.KindJSON), []any{`"p\\u0000q"`, `"\ud83d\udea2\n"`, `"\ufffd"`},
			[]any{`{"k":["\u0000"]}`, `"\\\u0000"`, `"\ud83d"`, `"\udea2"`, `"\ud83d\u0041"`}},
		{wire.For(registry.Type{Kind: registry.KindJSON, Verbatim: true}), []any{`"\u0000"`}, nil},
		{kind(registry.KindNumeric), []any{"-Infinity", strings.Repeat("9", 131072) + "." + strings.Repeat("9", 16383)},
			[]any{strings.Repeat("9", 131073), "0." + strings.Repeat("9", 16384), "1e5"}},
		{kind(registry.KindInt16), []any{int64(32767)}, []any{int64(32768)}},
		{kind(registry.KindTime), []any{int64(86400e6)}, []any{int64(-1), int64(registry.Infinity)}},
		{kind(registry.KindDate), []any{int64(registry.Infinity)}, []any{int64(-2451546), int64(2145031949), int64(math.MaxInt32)}},
		{kind(registry.KindTimestamp), []any{int64(registry.NegativeInfinity)}, []any{int64(-211813488e9 - 1), int64(9223371331200000000)}},
		{interval(0), []any{span(1, 1, 1)}, []any{string(words(math.MaxInt32, math.MaxUint32, math.MaxInt32, math.MaxInt32))}},
		{interval(1 << 3), []any{span(0, 1, 1)}, []any{span(1, 1, 0)}},
		{interval(1 << 2), []any{span(0, 0, 24)}, []any{span(0, 0, 13), span(0, 1, 0)}},
	} {
		list := c.codec
		list.Type = registry.ArrayOf(c.codec.Type)
		scalars, lists := registry.NewBuilder(c.codec.Type), registry.NewBuilder(list.Type)
		var want []string
		for row, value := range append(c.good, c.bad...) {
			for _, b := range []*registry.Builder{scalars, lists.Elem()} {
				if text, ok := value.(string); ok {
					b.Text(text)
				} else {
					b.Int(value.(int64))
				}
			}
			lists.Elem().Null()
			lists.EndArray()
			if row >= len(c.good) {
				want = append(want, fmt.Sprint(row, 0), fmt.Sprint(row, 1))
			}
		}
		var got []string
		batch := registry.Batch{Rows: scalars.Len(), Columns: []arrow.Array{scalars.Finish(), lists.Finish()}}
		for _, fault := range wire.Check([]wire.Codec{c.codec, list}, batch) {
			got = append(got, fmt.Sprint(fault.Row, fault.Column))
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s has faults at %q, want %q", c.codec.Type, got, want)
		}
	}
}

func TestInfiniteIntervalsAreNativeAndNeedANewServer(t *testing.T) {
	t.Parallel()
	interval := &catalog.Type{OID: pgtype.IntervalOID, Kind: catalog.Base, Mod: -1, Binary: true}
	infinite := words(1<<31, 0, 1<<31, 1<<31)
	typed := wire.NewDecoder(wire.Typed(interval))
	if typed.Decode(registry.NewBuilder(wire.Typed(interval).Type), infinite) == nil {
		t.Error("it has a typed form")
	}
	native := wire.Native(interval)
	builder := registry.NewBuilder(native.Type)
	builder.Bytes(words(1<<31, 0, 1<<31, 0))
	builder.Bytes(infinite)
	batch := registry.Batch{Rows: 2, Columns: []arrow.Array{builder.Finish()}}
	for version, want := range map[int]int{16: 1, 17: 0} {
		if faults := wire.Check([]wire.Codec{native.Into(version)}, batch); len(faults) != want {
			t.Errorf("version %d gives the faults %v", version, faults)
		}
	}
}

func TestEncodingAllocatesForTheBatchAlone(t *testing.T) {
	var codecs []wire.Codec
	batch := registry.Batch{Rows: 2000}
	for _, g := range generators() {
		builder := registry.NewBuilder(g.Type)
		g.fill(rand.New(rand.NewPCG(1, 2)), builder, batch.Rows)
		codecs, batch.Columns = append(codecs, wire.For(g.Type)), append(batch.Columns, builder.Finish())
	}
	var data []byte
	allocations := testing.AllocsPerRun(2, func() {
		wire.Check(codecs, batch)
		data = wire.AppendRows(data[:0], codecs, batch)
	})
	if allocations > float64(5*len(codecs)) {
		t.Errorf("%v allocations for %d columns", allocations, len(codecs))
	}
}

// Whatever decodes must encode to bytes that decode to the same value, and anything can be shown.
func FuzzDecode(f *testing.F) {
	all := generators()
	encode := func(t registry.Type, column arrow.Array) []byte {
		const rowHeader = 6
		return wire.AppendRows(nil, []wire.Codec{wire.For(t)}, registry.Batch{Rows: 1, Columns: []arrow.Array{column}})[rowHeader:]
	}
	for i, g := range all {
		builder := registry.NewBuilder(g.Type)
		g.next(rand.New(rand.NewPCG(3, 4)), builder)
		f.Add(uint8(i), encode(g.Type, builder.Finish()))
	}
	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		typed := all[int(which)%len(all)].Type
		opaque := wire.Codec{Type: registry.Type{Kind: registry.KindOpaque}, ElemOID: 25}
		raw, kept := wire.NewDecoder(opaque), registry.NewBuilder(opaque.Type)
		if err := raw.Decode(kept, value); err != nil || kept.Len() != 1 {
			t.Fatalf("the native form gave %d values, %v", kept.Len(), err)
		}
		if shown := (wire.Renderer{}).AppendNativeJSON(nil, &registry.Native{Detail: []byte(`{"oid":869}`)}, value); !json.Valid(shown) {
			t.Fatalf("shown as %s", shown)
		}
		decoder, builder := wire.NewDecoder(wire.For(typed)), registry.NewBuilder(typed)
		if value == nil || decoder.Decode(builder, value) != nil {
			return
		}
		first := builder.Finish()
		if len(wire.Check([]wire.Codec{wire.For(typed)}, registry.Batch{Rows: 1, Columns: []arrow.Array{first}})) > 0 {
			return
		}
		once := encode(typed, first)
		if err := decoder.Decode(builder, once); err != nil {
			t.Fatalf("%s: %x was encoded as %x: %v", typed, value, once, err)
		}
		if twice := encode(typed, builder.Finish()); !bytes.Equal(once, twice) {
			t.Fatalf("%s: %x became %x", typed, once, twice)
		}
	})
}
