package rawbson_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

func marshal(t testing.TB, document any) []byte {
	t.Helper()
	data, err := bson.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func randomDecimal(random *rand.Rand) bson.Decimal128 {
	digits := fmt.Sprintf("%017d%017d", random.Int64N(1e17), random.Int64N(1e17))[random.IntN(34):]
	coefficient, _ := new(big.Int).SetString([]string{"", "-"}[random.IntN(2)]+digits, 10)
	decimal, _ := bson.ParseDecimal128FromBigInt(coefficient, []int{0, -2, random.IntN(80) - 60, random.IntN(12288) - 6176}[random.IntN(4)])
	return decimal
}

// randomValue gives every type but the small long, which relaxed Extended JSON makes an int.
func randomValue(random *rand.Rand, names []string, depth int) any {
	text := []string{"", "plain", "\"\\/\x00\n\x1f\x7f", "é😀\u2028"}[random.IntN(4)]
	scalars := []any{
		nil, true, text, int32(random.Uint32()), int64(random.Uint64() | 1<<40), random.NormFloat64(), float64(random.IntN(100)),
		math.Ldexp(random.Float64(), random.IntN(2098)-1074), 1e300, 1e18, math.Copysign(0, -1), math.Inf(-1), math.Float64frombits(0x7ff8 << 48),
		randomDecimal(random), bson.ObjectID{11: byte(random.Uint32())}, bson.DateTime(random.Uint64()), bson.DateTime(random.Int64N(3e14)),
		bson.Binary{Subtype: byte(random.IntN(6)), Data: []byte("0123456789abcdef")}, bson.Timestamp{T: random.Uint32(), I: random.Uint32()},
		bson.Regex{Pattern: `^"é`, Options: "im"}, bson.JavaScript(text), bson.Symbol(text), bson.DBPointer{DB: "a.b"},
		bson.MinKey{}, bson.MaxKey{}, bson.Undefined{},
	}
	switch choice := random.IntN(8); {
	case depth == 0 || choice > 2:
		return scalars[random.IntN(len(scalars))]
	case choice == 0:
		return bson.A{randomValue(random, names, depth-1), randomValue(random, names, depth-1)}[:random.IntN(3)]
	case choice == 1:
		return bson.CodeWithScope{Code: bson.JavaScript(text), Scope: randomDocument(random, names, depth-1)}
	}
	return randomDocument(random, names, depth-1)
}

func randomDocument(random *rand.Rand, names []string, depth int) bson.D {
	document := bson.D{}
	for _, name := range names {
		if random.IntN(2) == 0 {
			document = append(document, bson.E{Key: name, Value: randomValue(random, names, depth)})
		}
	}
	return document
}

func toJSON(t *testing.T, document []byte) []byte {
	t.Helper()
	text, err := new(rawbson.JSONWriter).Append(nil, rawbson.Doc(document))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestTheDriverReadsOurJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		document := marshal(t, randomDocument(random, []string{"", "a.b", "é\"", "z"}, 3))
		var back bson.Raw
		// The driver's NaN has another payload, so both sides go through its spelling.
		if err := bson.UnmarshalExtJSON(toJSON(t, document), false, &back); err != nil || back.String() != bson.Raw(document).String() {
			t.Fatalf("%s\ngave %s, %v", toJSON(t, document), back, err)
		}
	}
}

// respell does to JSON what jsonb does, apart from the order that it gives to keys: it loses
// their own order, exponents and negative zero.
func respell(t *testing.T, text []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if n, ok := token.(json.Number); ok && (strings.ContainsAny(string(n), "eE") || n[0] == '-' && strings.Trim(string(n), "-0.") == "") {
			t.Fatalf("jsonb would change %s", n)
		}
	}
	decoder = json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		t.Fatal(err)
	}
	sorted, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return sorted
}

func TestJSONIsReversibleAfterJSONB(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	parser := rawbson.JSONParser{Extended: true}
	for range 2000 {
		document := marshal(t, randomDocument(random, []string{"$$oid", "$date", "$oid", "$ref", "a"}, 3))
		text := respell(t, toJSON(t, document))
		if back, _, err := parser.Append(nil, text, 100); err != nil || !bytes.Equal(back, document) {
			t.Fatalf("%s\ngave %s, %v", text, bson.Raw(back), err)
		}
	}
}

func TestDecimalsAgreeWithTheDriver(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 2000 {
		decimal := randomDecimal(random)
		data := rawbson.Doc(marshal(t, bson.M{"d": decimal})).Field("d").Data
		numeric := rawbson.AppendNumeric(nil, data)
		packed, err := rawbson.AppendDecimal(nil, numeric)
		got, _ := new(big.Rat).SetString(string(numeric))
		want, _ := new(big.Rat).SetString(decimal.String())
		if err != nil || got.Cmp(want) != 0 || !bytes.Equal(rawbson.AppendNumeric(nil, packed), numeric) {
			t.Fatalf("%s gave %s, %v", decimal, numeric, err)
		}
	}
}

func TestLimitsAndRepeatsInLargeDocuments(t *testing.T) {
	var wide bson.D
	for i := range 500 {
		wide = append(wide, bson.E{Key: fmt.Sprint("k", i), Value: bson.M{"k0": i}})
	}
	toJSON(t, marshal(t, wide))
	deep := rawbson.Value{Type: rawbson.Null}
	for range 201 {
		deep = rawbson.Wrap("a", deep)
	}
	for want, document := range map[string][]byte{"twice": marshal(t, append(wide, wide[3])), "nested over 200": deep.Data} {
		if _, err := new(rawbson.JSONWriter).Append(nil, rawbson.Doc(document)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAWriterInUseSpellsAsANewOneDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	pool := []string{"", "a", "ab", "$oid", "seven77", "eight888", "eight8889", "q\"", "é", "\xff", strings.Repeat("n", 200)}
	repeats := 0
	for range 20 {
		var used rawbson.JSONWriter
		for range 500 {
			names := make([]string, random.IntN(6))
			for i := range names {
				names[i] = pool[random.IntN(1+random.IntN(len(pool)))]
			}
			document := rawbson.Doc(marshal(t, randomDocument(random, names, 3)))
			want, wantErr := new(rawbson.JSONWriter).Append(nil, document)
			got, err := used.Append(nil, document)
			if fmt.Sprint(err) != fmt.Sprint(wantErr) || err == nil && !bytes.Equal(got, want) {
				t.Fatalf("got %s, %v; want %s, %v", got, err, want, wantErr)
			}
			if strings.Contains(fmt.Sprint(err), "twice") {
				repeats++
			}
		}
	}
	if repeats == 0 {
		t.Error("no document repeated a name")
	}
}

func TestEachByteOfATextIsEscapedOrRefusedWhereverItStands(t *testing.T) {
	for b := range 256 {
		for at := range 18 {
			text := []byte(strings.Repeat("x", 18))
			text[at] = byte(b)
			spelled, err := new(rawbson.JSONWriter).Append(nil, rawbson.Doc(marshal(t, bson.M{"v": string(text)})).Field("v"))
			var back string
			if utf8.Valid(text) != (err == nil) || err == nil && (json.Unmarshal(spelled, &back) != nil || back != string(text)) {
				t.Fatalf("%q gave %s, %v", text, spelled, err)
			}
		}
	}
}

func TestDifferentValuesAreShownDifferently(t *testing.T) {
	seen := map[string]bool{}
	for _, value := range []any{int32(1), int64(1), 1.0, "1", math.NaN(), math.Float64frombits(0x7ff8 << 48), "\xfe", "\xff", bson.M{"$bson": "0202000000fe00"}} {
		text := string(rawbson.AppendAnyJSON(nil, rawbson.Doc(marshal(t, bson.M{"v": value})).Field("v")))
		if seen[text] || !json.Valid([]byte(text)) {
			t.Errorf("%#v gave %s", value, text)
		}
		seen[text] = true
	}
}

func FuzzWalk(f *testing.F) {
	random := rand.New(rand.NewPCG(4, 4))
	for range 40 {
		f.Add(marshal(f, randomDocument(random, []string{"$oid", "a", "b"}, 2)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if shown := rawbson.AppendAnyJSON(nil, rawbson.Doc(data)); !json.Valid(shown) || !utf8.Valid(shown) {
			t.Fatalf("shown as %q", shown)
		}
		var writer rawbson.JSONWriter
		text, err := writer.Append(nil, rawbson.Doc(data))
		for range 2 { // to learn the names, and to use them
			if again, againErr := writer.Append(nil, rawbson.Doc(data)); (err == nil) != (againErr == nil) || err == nil && !bytes.Equal(again, text) {
				t.Fatalf("first %s, %v; then %s, %v", text, err, again, againErr)
			}
		}
		if err != nil {
			return
		}
		back, _, err := (&rawbson.JSONParser{Extended: true}).Append(nil, text, 200)
		if err != nil || !bytes.Equal(toJSON(t, back), text) {
			t.Fatalf("%s gave %x, %v", text, back, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0,1.50,1e400,12345678901234567890,"\ud83d\ude00",null,true]}`, `{"$code":"f","$scope":{"$$oid":1}}`, `{"$date":"2020-01-01T00:00:00Z"}`,
		`[{"$binary":{"subType":"2","base64":"AQ=="}},{"$timestamp":{"i":1,"t":2}},{"$numberDecimal":"-0E-7000"},{"$minKey":1}]`, `0.1e-5`,
	} {
		f.Add([]byte(seed), true)
		f.Add([]byte(seed), false)
	}
	f.Fuzz(func(t *testing.T, text []byte, extended bool) {
		parser, writer := rawbson.JSONParser{Extended: extended}, rawbson.JSONWriter{Dialect: rawbson.Typed}
		data, kind, err := parser.Append(nil, text, 100)
		if err != nil || !json.Valid(text) || !utf8.Valid(text) {
			return
		}
		value := rawbson.Value{Type: kind, Data: data}
		if !extended {
			writer.Dialect = rawbson.Plain
		}
		back, err := writer.Append(nil, value)
		if err != nil || bson.Raw(rawbson.Wrap("v", value).Data).Validate() != nil {
			t.Fatalf("%s gave %x, %v", text, data, err)
		}
		if !extended && !sameValue(text, back) {
			t.Fatalf("%s came back as %s", text, back)
		}
	})
}

// sameValue compares two JSON texts token by token, and their numbers by value.
func sameValue(a, b []byte) bool {
	left, right := json.NewDecoder(bytes.NewReader(a)), json.NewDecoder(bytes.NewReader(b))
	left.UseNumber()
	right.UseNumber()
	for {
		x, xErr := left.Token()
		y, yErr := right.Token()
		if xErr != nil || yErr != nil {
			return xErr != nil && yErr != nil
		}
		if _, isNumber := x.(json.Number); isNumber {
			m, ok := new(big.Rat).SetString(fmt.Sprint(x))
			if n, _ := new(big.Rat).SetString(fmt.Sprint(y)); ok && m.Cmp(n) != 0 {
				return false
			}
		} else if x != y {
			return false
		}
	}
}
