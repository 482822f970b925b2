package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const dbUserTypes = `CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION cube;
	CREATE TYPE mood AS ENUM ('', 'NULL', 'a "b", {c}', 'é');
	CREATE DOMAIN even AS int CHECK (VALUE % 2 = 0); CREATE DOMAIN label AS text; CREATE DOMAIN moody AS mood; CREATE DOMAIN grid AS int[];
	CREATE TYPE part AS (s text, f float8, m mood, ts timestamptz); CREATE TYPE whole AS (p part, ps part[], n numeric);
	CREATE TYPE span AS RANGE (subtype = float8); CREATE TYPE moods AS RANGE (subtype = mood);`

// dbValue is a value in SQL, and what MongoDB must hold for it.
type dbValue struct {
	sql  string
	want any
}

type (
	// dbPrinted wants the text that the server prints for an expression.
	dbPrinted string
	// dbJSON wants a value whose numbers may have any type that is exact.
	dbJSON struct{ value any }
	// dbRejected wants a dead letter.
	dbRejected struct{}
)

// dbType makes random values of a type. Their SQL has yet to be cast to it.
type dbType struct {
	name  string
	value func() dbValue
}

// dbDice makes random values, with many at the edges.
type dbDice struct{ *rand.Rand }

func dbPick[T any](d dbDice, choices ...T) T { return choices[d.IntN(len(choices))] }

func dbQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (d dbDice) several(most int, separator string, one func() string) string {
	parts := make([]string, d.IntN(most+1))
	for i := range parts {
		parts[i] = one()
	}
	return strings.Join(parts, separator)
}

func (d dbDice) text() string {
	return d.several(5, "", func() string {
		return dbPick(d, "a", "Z", " ", "\t", "\n", "\r", `\`, `\N`, `"`, "'", ",", "{", "}", "(", "NULL", "é", "e\u0301", "字", "🚢", "\x01", "\u2028", "\ufeff", "$")
	})
}

func (d dbDice) bytes(count int) []byte {
	data := make([]byte, count)
	for i := range data {
		data[i] = dbPick(d, 0, 255, byte(d.Uint32()), byte(d.Uint32()))
	}
	return data
}

func (d dbDice) integer(bits int) int64 {
	return dbPick(d, 0, -1, math.MinInt64, math.MaxInt64, int64(d.Uint64()), int64(d.Uint64())>>d.IntN(64)) >> (64 - bits)
}

func (d dbDice) float() float64 {
	f := dbPick(d, 0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN(), math.MaxFloat64, 5e-324, 0.1, 1<<53, d.NormFloat64(), math.Float64frombits(d.Uint64()))
	if math.IsNaN(f) {
		return math.NaN()
	}
	return f
}

func (d dbDice) digits(most int) string {
	return strconv.Itoa(1+d.IntN(9)) + d.several(most-1, "", func() string { return strconv.Itoa(d.IntN(10)) })
}

// decimal returns a number, and its Decimal128 if it has one.
func (d dbDice) decimal() (string, any) {
	digits, exponent := d.digits(40), dbPick(d, 0, -2, -20, 5, -320, 400)
	significant := strings.TrimRight(digits, "0")
	sign := dbPick(d, "", "-")
	text := fmt.Sprintf("%s%se%d", sign, digits, exponent)
	if len(significant) > 34 {
		return text, dbRejected{}
	}
	return text, dbDecimal(fmt.Sprintf("%s%se%d", sign, significant, exponent+len(digits)-len(significant)))
}

func dbDecimal(text string) bson.Decimal128 {
	value, err := bson.ParseDecimal128(text)
	if err != nil {
		panic(err)
	}
	return value
}

// json returns a JSON text, and the value that it spells.
func (d dbDice) json(depth int) (string, any) {
	quote := func(text string) string {
		var out strings.Builder
		for _, r := range text {
			if r < ' ' || r == '"' || r == '\\' || r == 'é' {
				fmt.Fprintf(&out, `\u%04x`, r)
			} else {
				out.WriteRune(r)
			}
		}
		return `"` + out.String() + `"`
	}
	var parts []string
	switch d.IntN(4 + 2*min(depth, 1)) {
	case 0:
		return "true", true
	case 1:
		n := d.integer(64)
		return fmt.Sprint(n), n
	case 2:
		return d.decimal()
	case 3:
		text := d.text()
		return quote(text), text
	case 4:
		array := bson.A{nil}
		for parts = []string{"null"}; d.IntN(3) > 0; {
			text, value := d.json(depth - 1)
			parts, array = append(parts, text), append(array, value)
		}
		return "[" + strings.Join(parts, " , ") + "]", array
	}
	object := bson.D{}
	for _, key := range []string{"k" + d.text(), "$oid", "a.b", ""}[:d.IntN(5)] {
		text, value := d.json(depth - 1)
		parts, object = append(parts, quote(key)+":"+text), append(object, bson.E{Key: key, Value: value})
	}
	return "{" + strings.Join(parts, ",") + "}", object
}

// instant returns a time from 4713 BC on, in steps of so many microseconds.
func (d dbDice) instant(lastYear int, step int) dbValue {
	if d.IntN(8) == 0 {
		return dbValue{dbPick(d, "'infinity'", "'-infinity'"), dbRejected{}}
	}
	year := dbPick(d, -4712, 0, 1, 1582, 1969, 2000, 9999, 10000, lastYear, d.IntN(lastYear))
	micros := d.Int64N(86_400_000_000/int64(step)) * int64(step)
	at := time.Date(year, time.Month(1+d.IntN(12)), 1+d.IntN(28), 0, 0, 0, 0, time.UTC).Add(time.Duration(micros) * time.Microsecond)
	era := ""
	if year < 1 {
		year, era = 1-year, " BC"
	}
	value := dbValue{fmt.Sprintf("'%04d-%s%s'", year, at.Format("01-02 15:04:05.000000"), era), bson.DateTime(at.UnixMilli())}
	if micros%1000 != 0 {
		value.want = dbRejected{}
	}
	return value
}

func (d dbDice) timestamp() dbValue { return d.instant(294276, dbPick(d, 1, 1000, 1000)) }

func (d dbDice) interval() dbValue {
	months, days, seconds, micros := int32(d.integer(28)), int32(d.integer(31)), d.integer(31), d.integer(20)
	return dbValue{fmt.Sprintf("interval '%d months' + interval '%d days' + interval '%d seconds' + interval '%d microseconds'", months, days, seconds, micros),
		bson.D{{Key: "months", Value: months}, {Key: "days", Value: days}, {Key: "microseconds", Value: seconds*1_000_000 + micros}}}
}

func (d dbDice) clock() string {
	return dbPick(d, "24:00:00", "00:00:00", fmt.Sprintf("%02d:%02d:%02d.%d", d.IntN(24), d.IntN(60), d.IntN(60), d.IntN(1e6)))
}

func (d dbDice) point() string { return fmt.Sprintf("(%v,%v)", d.NormFloat64(), d.NormFloat64()*1e20) }

func (d dbDice) prefix() netip.Prefix {
	address, _ := netip.AddrFromSlice(d.bytes(dbPick(d, 4, 16)))
	return netip.PrefixFrom(address, dbPick(d, address.BitLen(), d.IntN(address.BitLen())))
}

func (d dbDice) mood() string { return dbPick(d, "", "NULL", `a "b", {c}`, "é") }

func (d dbDice) part() string {
	return fmt.Sprintf("ROW(%s, '%v', %s, %s)::part", dbPick(d, "NULL", dbQuote(d.text())), d.float(), dbQuote(d.mood()), d.timestamp().sql)
}

// span builds a range from two bounds in either order.
func (d dbDice) span(name, subtype string, bound func() string) string {
	a, b := bound()+"::"+subtype, bound()+"::"+subtype
	low, high := fmt.Sprintf("least(%s, %s)", a, b), fmt.Sprintf("greatest(%s, %s)", a, b)
	return fmt.Sprintf("%s(%s, %s, '%s')", name, dbPick(d, low, low, high, "NULL"), dbPick(d, high, high, "NULL"), dbPick(d, "[)", "[]", "()", "(]"))
}

// ownTypes are those whose values the test can tell without the server.
func (d dbDice) ownTypes() []dbType {
	of := func(value any) dbValue { return dbValue{dbQuote(fmt.Sprint(value)), value} }
	text := func() dbValue { return of(d.text()) }
	json := func() dbValue {
		text, value := d.json(3)
		return dbValue{dbQuote(text), dbJSON{value}}
	}
	return []dbType{
		{"bool", func() dbValue { return of(d.IntN(2) == 0) }},
		{"int2", func() dbValue { return of(int32(d.integer(16))) }},
		{"int4", func() dbValue { return of(int32(d.integer(32))) }},
		{"int8", func() dbValue { return of(d.integer(64)) }},
		{"even", func() dbValue { return of(int32(d.integer(31) * 2)) }},
		{"float4", func() dbValue { f := float32(d.float()); return dbValue{of(f).sql, float64(f)} }},
		{"float8", func() dbValue { return of(d.float()) }},
		{"numeric", func() dbValue { text, value := d.decimal(); return dbValue{dbQuote(text), value} }},
		{"numeric(12,3)", func() dbValue { return of(dbDecimal(dbPick(d, "NaN", "0", d.digits(12)+"e-3"))) }},
		{"text", text}, {"varchar", text}, {"varchar(30)", text}, {"name", text}, {"label", text}, {"citext", text},
		{"char(30)", func() dbValue { s := d.text(); return dbValue{dbQuote(s), strings.TrimRight(s, " ")} }},
		{"xml", func() dbValue { // the server prints the declaration anew, and stores it as it came
			return of(dbPick(d, "", "text &amp; <b/>", `<?xml version="1.0"?><a/>`, `<?xml version="1.0" encoding="UTF-8"?> <a b='é'><![CDATA[<]]></a>`))
		}},
		{"mood", func() dbValue { return of(d.mood()) }},
		{"moody", func() dbValue { return of(d.mood()) }},
		{"bytea", func() dbValue {
			b := d.bytes(d.IntN(9))
			return dbValue{fmt.Sprintf(`'\x%x'`, b), bson.Binary{Data: b}}
		}},
		{"uuid", func() dbValue {
			b := d.bytes(16)
			return dbValue{fmt.Sprintf("'%x'", b), bson.Binary{Subtype: 4, Data: b}}
		}},
		{"date", func() dbValue { return d.instant(5874897, 86_400_000_000) }},
		{"timestamp", d.timestamp}, {"timestamptz", d.timestamp},
		{"timestamptz(0)", func() dbValue { return d.instant(294276, 1_000_000) }},
		{"interval", d.interval}, {"json", json}, {"jsonb", json},
	}
}

// printedTypes are those that other systems get as text.
func (d dbDice) printedTypes(version int) (types []dbType) {
	built := func(name string, sql func() string) {
		types = append(types, dbType{name, func() dbValue { s := sql(); return dbValue{s, dbPrinted("(" + s + ")::" + name)} }})
	}
	spelled := func(name string, text func() string) { built(name, func() string { return dbQuote(text()) }) }
	points := func() string { return d.point() + "," + d.point() }
	bit := func() string { return dbPick(d, "0", "1") }
	word := func() string { return dbPick(d, "cat", "'a b'", "'it''s'", "été") }
	spelled("time", d.clock)
	spelled("timetz", func() string { return d.clock() + dbPick(d, "+00", "-15:59", "+05:45:10") })
	spelled("money", func() string { return fmt.Sprintf("%d.%02d", d.integer(50), d.IntN(100)) })
	spelled("inet", func() string { return d.prefix().String() })
	spelled("cidr", func() string { return d.prefix().Masked().String() })
	spelled("macaddr", func() string { return fmt.Sprintf("%x", d.bytes(6)) })
	spelled("macaddr8", func() string { return fmt.Sprintf("%x", d.bytes(8)) })
	spelled("bit(11)", func() string { return fmt.Sprintf("%011b", d.IntN(2048)) })
	spelled("varbit", func() string { return d.several(70, "", bit) })
	spelled("point", func() string { return fmt.Sprintf("(%v,%v)", d.float(), d.float()) })
	spelled("line", func() string { return fmt.Sprintf("{1,%v,%v}", d.NormFloat64(), d.NormFloat64()) })
	spelled("lseg", points)
	spelled("box", points)
	spelled("path", func() string { return fmt.Sprintf(dbPick(d, "[%s]", "(%s)"), points()) })
	spelled("polygon", func() string { return "(" + points() + "," + points() + ")" })
	spelled("circle", func() string { return fmt.Sprintf("<%s,%v>", d.point(), d.Float64()) })
	spelled("tsvector", func() string {
		return d.several(4, " ", func() string { return word() + dbPick(d, "", ":1A,16383", ":7") })
	})
	spelled("tsquery", func() string {
		return d.several(4, dbPick(d, " & ", " | ", " <2> "), func() string { return dbPick(d, "", "!") + word() + dbPick(d, "", ":*AB") })
	})
	spelled("jsonpath", func() string { return dbPick(d, "$", `strict $.a[*] ? (@ > 1.50)`, `$."é \" b".size()`) })
	spelled("oid", func() string { return fmt.Sprint(d.Uint32()) })
	spelled("xid8", func() string { return fmt.Sprint(d.Uint32()) })
	spelled("tid", func() string { return fmt.Sprintf("(%d,%d)", d.Uint32(), d.IntN(65536)) })
	spelled("pg_lsn", func() string { return fmt.Sprintf("%X/%X", d.Uint32(), d.Uint32()) })
	spelled("pg_snapshot", func() string { return dbPick(d, "10:20:", "10:20:12,15") })
	spelled(`"char"`, func() string { return dbPick(d, "", "a", " ", `\`) })
	spelled("regtype", func() string { return dbPick(d, "int4", "text[]", "timestamptz") })
	spelled("ltree", func() string { return d.several(4, ".", func() string { return d.digits(3) }) })
	spelled("cube", points)
	built("hstore", func() string {
		return fmt.Sprintf("hstore(%s, %s) || 'k=>NULL'", dbQuote(d.text()), dbQuote(d.text()))
	})
	built("part", d.part)
	built("whole", func() string { return fmt.Sprintf("ROW(%s, ARRAY[NULL, %s], %s.50)", d.part(), d.part(), d.digits(50)) })
	number := func() string { return fmt.Sprintf("(%d)", d.integer(30)) }
	for _, r := range []struct {
		name, multirange, subtype string
		bound                     func() string
	}{
		{"int4range", "int4multirange", "int4", number},
		{"int8range", "int8multirange", "int8", number},
		{"numrange", "nummultirange", "numeric", func() string { return d.digits(40) + ".10" }},
		{"daterange", "datemultirange", "date", func() string { return d.timestamp().sql }},
		{"tsrange", "tsmultirange", "timestamp", func() string { return d.timestamp().sql }},
		{"tstzrange", "tstzmultirange", "timestamptz", func() string { return d.timestamp().sql }},
		{"span", "span_multirange", "float8", func() string { return fmt.Sprintf("'%v'", d.float()) }},
		{"moods", "moods_multirange", "mood", func() string { return dbQuote(d.mood()) }},
	} {
		one := func() string { return d.span(r.name, r.subtype, r.bound) }
		if built(r.name, one); version >= 14 {
			built(r.multirange, func() string { return r.multirange + "(" + d.several(3, ", ", one) + ")" })
		}
	}
	return types
}

// arrayOf makes arrays with nulls, and some with two dimensions or other bounds, which BSON lacks.
func (d dbDice) arrayOf(element dbType) dbType {
	return dbType{element.name + "[]", func() dbValue {
		want := bson.A{}
		list := "ARRAY[" + d.several(3, ", ", func() string {
			value := dbPick(d, dbValue{sql: "NULL"}, element.value(), element.value())
			want = append(want, value.want)
			return "(" + value.sql + ")::" + element.name
		}) + "]::" + element.name + "[]"
		switch shape := d.IntN(8); {
		case shape == 0 && len(want) > 0:
			return dbValue{"ARRAY[" + list + ", " + list + "]", dbRejected{}}
		case shape == 1:
			return dbValue{"array_fill((" + element.value().sql + ")::" + element.name + ", '{2}', '{-1}')", dbRejected{}}
		}
		return dbValue{list, want}
	}}
}

func (d dbDice) postgresTypes(version int) []dbType {
	own := d.ownTypes()
	types := append(own, d.printedTypes(version)...)
	for _, element := range types {
		types = append(types, d.arrayOf(element))
	}
	return append(types, dbType{"grid", d.arrayOf(own[2]).value})
}
