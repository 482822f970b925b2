package e2e

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	dbSeed          = 1
	dbValuesPerType = 12
)

// dbSpell gives equal values one spelling. The order of fields and a decimal's trailing zeros don't count,
// and nor does the difference between those types of number that are listed as alike.
func dbSpell(v bson.RawValue, alike ...bson.Type) string {
	kind, number := v.Type.String(), ""
	if slices.Contains(alike, v.Type) {
		kind = "number"
	}
	var parts []string
	switch v.Type {
	case bson.TypeInt32, bson.TypeInt64:
		number = fmt.Sprint(v.AsInt64())
	case bson.TypeDouble:
		if number = fmt.Sprint(v.Double()); number == "-0" {
			return kind + " -0"
		}
	case bson.TypeDecimal128:
		number = v.Decimal128().String()
	case bson.TypeArray, bson.TypeEmbeddedDocument:
		elements, _ := bson.Raw(v.Value).Elements()
		for _, element := range elements {
			parts = append(parts, strconv.Quote(element.Key())+": "+dbSpell(element.Value(), alike...))
		}
		slices.Sort(parts)
		return kind + " {" + strings.Join(parts, ", ") + "}"
	case bson.TypeCodeWithScope:
		code, scope := v.CodeWithScope()
		return strconv.Quote(code) + dbSpell(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: scope}, alike...)
	default:
		return fmt.Sprintf("%s %q", kind, v.Value)
	}
	if exact, ok := new(big.Rat).SetString(number); ok {
		number = exact.RatString()
	}
	return kind + " " + number
}

func dbRaw(t *testing.T, value any) bson.RawValue {
	t.Helper()
	document, err := bson.Marshal(bson.M{"v": value})
	dbMust(t, err)
	return bson.Raw(document).Lookup("v")
}

// dbOracle turns what a dbValue wants into plain BSON.
type dbOracle struct {
	db       *testkit.Postgres
	rejected bool
	alike    []bson.Type
}

func (o *dbOracle) resolve(want any) any {
	switch want := want.(type) {
	case dbRejected:
		o.rejected = true
		return nil
	case dbPrinted:
		return o.db.Text("SELECT " + string(want))
	case dbJSON:
		o.alike = []bson.Type{bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128}
		return o.resolve(want.value)
	case bson.A:
		for i := range want {
			want[i] = o.resolve(want[i])
		}
	case bson.D:
		for i := range want {
			want[i].Value = o.resolve(want[i].Value)
		}
	}
	return want
}

func dbRejectedKeys(run dbRun) map[string]string {
	causes := map[string]string{}
	for _, letter := range run.letters() {
		causes[letter.key()] = letter.Cause
	}
	return causes
}

// Each row has a value in one column only, so that a rejection hides no other value.
func TestRandomValuesOfEveryPostgresTypeAreExactOrRejected(t *testing.T) {
	t.Parallel()
	from := testkit.NewPostgres(t)
	types := dbDice{rand.New(rand.NewPCG(dbSeed, 0))}.postgresTypes(dbVersion(from))
	schema, inserts := dbUserTypes+"CREATE TABLE t (id int PRIMARY KEY", "SET LOCAL timezone = 'UTC';"
	var values []dbValue
	for column, kind := range types {
		schema += fmt.Sprintf(", c%d %s", column, kind.name)
		var rows []string
		for range dbValuesPerType {
			values = append(values, kind.value())
			rows = append(rows, fmt.Sprintf("(%d, (%s)::%s)", len(values)-1, values[len(values)-1].sql, kind.name))
		}
		inserts += fmt.Sprintf("INSERT INTO t (id, c%d) VALUES %s;", column, strings.Join(rows, ", "))
	}
	schema += ");"
	from.Exec(schema + inserts)
	const runtime = dbLetters + ", batch_rows: 5, partition_rows: 700"

	t.Run("into PostgreSQL", func(t *testing.T) {
		const columns = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass"
		for _, to := range []*testkit.Postgres{testkit.NewPostgres(t), dbPostgres(t, schema)} {
			dbJob{from: from.URL, to: to.URL, runtime: runtime}.run(t, dbCopy("t")).wantLetters()
			testkit.EqualTables(t, from, to, "t")
			testkit.EqualQueries(t, from, columns, to, columns)
		}
	})

	t.Run("into MongoDB", func(t *testing.T) {
		to := testkit.NewMongo(t)
		causes := dbRejectedKeys(dbJob{from: from.URL, to: to.URL, runtime: runtime}.run(t, dbCopy("t")))
		documents := map[int]bson.Raw{}
		for _, document := range dbDocuments(t, to, "t") {
			documents[int(document.Lookup("_id").Int32())] = document
		}
		for id, value := range values {
			column, oracle := id/dbValuesPerType, dbOracle{db: from}
			want := dbRaw(t, oracle.resolve(value.want))
			cause, rejected := causes[strconv.Itoa(id)]
			if rejected != oracle.rejected || rejected != (documents[id] == nil) {
				t.Errorf("%s %s: rejected is %v (%s), want %v", types[column].name, value.sql, rejected, cause, oracle.rejected)
			} else if got := documents[id].Lookup(fmt.Sprint("c", column)); !rejected && dbSpell(got, oracle.alike...) != dbSpell(want, oracle.alike...) {
				t.Errorf("%s %s: got %s, want %s", types[column].name, value.sql, got, want)
			}
		}
	})
}

// bsonTypes has a maker of each type that holds no other.
func (d dbDice) bsonTypes() map[string]func() any {
	text := func() string { return d.text() + dbPick(d, "", "", "", "", "", "", "", "\x00") }
	id := func() bson.ObjectID { return bson.ObjectID(d.bytes(12)) }
	return map[string]func() any{
		"bool":   func() any { return d.IntN(2) == 0 },
		"int":    func() any { return int32(d.integer(32)) },
		"long":   func() any { return d.integer(64) },
		"double": func() any { return d.float() },
		"decimal": func() any {
			return dbDecimal(dbPick(d, "NaN", "-Infinity", "0.00", fmt.Sprintf("-%se%d", d.digits(34), dbPick(d, 0, -3, 30, -6176, 6111)), d.digits(34)))
		},
		"string":    func() any { return text() },
		"objectid":  func() any { return id() },
		"date":      func() any { return bson.DateTime(d.integer(dbPick(d, 42, 48, 54, 64))) },
		"bytes":     func() any { return bson.Binary{Data: d.bytes(d.IntN(9))} },
		"uuid":      func() any { return bson.Binary{Subtype: 4, Data: d.bytes(16)} },
		"binary":    func() any { return bson.Binary{Subtype: dbPick[byte](d, 1, 2, 3, 5, 0x80, 0xff), Data: d.bytes(16)} },
		"null":      func() any { return nil },
		"undefined": func() any { return bson.Undefined{} },
		"regex":     func() any { return bson.Regex{Pattern: d.text(), Options: dbPick(d, "", "i", "imsx")} },
		"pointer":   func() any { return bson.DBPointer{DB: d.text(), Pointer: id()} },
		"code":      func() any { return bson.JavaScript(text()) },
		"scoped":    func() any { return bson.CodeWithScope{Code: bson.JavaScript(d.text()), Scope: bson.M{"x": d.float()}} },
		"symbol":    func() any { return bson.Symbol(text()) },
		"timestamp": func() any { return bson.Timestamp{T: d.Uint32(), I: d.Uint32()} },
		"minkey":    func() any { return bson.MinKey{} },
		"maxkey":    func() any { return bson.MaxKey{} },
	}
}

// bsonValue is a value of any type, with documents and arrays to some depth.
func (d dbDice) bsonValue(depth int) any {
	if types := d.bsonTypes(); depth == 0 || d.IntN(3) == 0 {
		return types[dbPick(d, slices.Sorted(maps.Keys(types))...)]()
	}
	array, document := bson.A{}, bson.D{}
	for _, key := range []string{"z" + d.text(), "a.b", "", "$fee"}[:d.IntN(5)] {
		value := d.bsonValue(depth - 1)
		array, document = append(array, value), append(document, bson.E{Key: key, Value: value})
	}
	return dbPick[any](d, array, document)
}

// documents each have a number as their id, and one field: of one type, an array of one type, or mixed.
func (d dbDice) documents() (documents []bson.D) {
	add := func(name string, value any) {
		documents = append(documents, bson.D{{Key: "_id", Value: int32(len(documents))}, {Key: name, Value: value}})
	}
	types := d.bsonTypes()
	for _, name := range slices.Sorted(maps.Keys(types)) {
		for range dbValuesPerType {
			add(name, types[name]())
			add(name+"s", bson.A{types[name](), nil, types[name]()}[:d.IntN(4)])
			add("mixed", d.bsonValue(4))
		}
	}
	return documents
}

// dbStorable reports whether PostgreSQL can hold a value. A column's type is narrower than jsonb.
func dbStorable(value any, inJSON bool, version int) bool {
	unstorable := func(element any) bool { return !dbStorable(element, inJSON, version) }
	switch value := value.(type) {
	case string, bson.JavaScript, bson.Symbol:
		return !strings.Contains(fmt.Sprint(value), "\x00")
	case bson.DateTime:
		return inJSON || value >= -210_866_803_200_000 && value < 9_224_318_016_000_000
	case bson.Decimal128:
		return inJSON || version >= 14 || value.IsInf() == 0
	case bson.A:
		return !slices.ContainsFunc(value, unstorable)
	case bson.D:
		return !slices.ContainsFunc(value, func(field bson.E) bool { return unstorable(field.Value) })
	}
	return true
}

// dbTagged is SQL that spells x, of a column's type, in canonical Extended JSON for the driver to read.
func dbTagged(field string) (sql string, typed bool) {
	binary := func(bytes, subtype string) string {
		return "jsonb_build_object('$binary', jsonb_build_object('base64', encode(" + bytes + ", 'base64'), 'subType', '" + subtype + "'))"
	}
	sql, typed = map[string]string{
		"bool": "to_jsonb(x AND true)", "string": "to_jsonb(x || '')",
		"int":      "jsonb_build_object('$numberInt', x::text)",
		"long":     "jsonb_build_object('$numberLong', x::text)",
		"double":   "jsonb_build_object('$numberDouble', x::text)",
		"decimal":  "jsonb_build_object('$numberDecimal', x::text)",
		"objectid": "jsonb_build_object('$oid', x)",
		"bytes":    binary("x", "00"), "uuid": binary("uuid_send(x)", "04"),
		"date": `jsonb_build_object('$date', jsonb_build_object('$numberLong',
			(('x' || encode(timestamptz_send(x), 'hex'))::bit(64)::int8 / 1000 + 946684800000)::text))`,
	}[field]
	return sql, typed
}

// dbFieldSQL reads a field's column as Extended JSON.
func dbFieldSQL(field string) (sql string, typed bool) {
	if sql, typed := dbTagged(field); typed {
		return fmt.Sprintf(`(SELECT %s FROM (SELECT "%s") one(x))`, sql, field), true
	}
	if sql, typed := dbTagged(strings.TrimSuffix(field, "s")); typed {
		return fmt.Sprintf(`CASE WHEN "%s" IS NOT NULL THEN to_jsonb(array(SELECT CASE WHEN x IS NOT NULL THEN %s END FROM unnest("%[1]s") x)) END`, field, sql), true
	}
	return `to_jsonb("` + field + `")`, false
}

func TestRandomValuesOfEveryBSONTypeAreExactOrRejected(t *testing.T) {
	t.Parallel()
	dice, from := dbDice{rand.New(rand.NewPCG(dbSeed, 1))}, testkit.NewMongo(t)
	documents := dice.documents()
	_, err := from.Database.Collection("t").InsertMany(t.Context(), documents)
	dbMust(t, err)
	const runtime = dbLetters + ", batch_rows: 10, partition_rows: 300"

	t.Run("into MongoDB", func(t *testing.T) {
		for _, document := range documents {
			// The server refuses an id that it has already, and those of some types.
			_, _ = from.Database.Collection("ids").InsertOne(t.Context(), bson.D{{Key: "_id", Value: document[1].Value}, {Key: "n", Value: math.Pi}})
		}
		if count := len(dbDocuments(t, from, "ids")); count < 100 {
			t.Fatalf("only %d ids were taken", count)
		}
		to := testkit.NewMongo(t)
		byField := dbFlow("insert", "t", "fields", `columns: {_id: _id, mixed: mixed, "*": {except: [_id]}}`)
		dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", batch_rows: 10, partition_rows: 60"}.run(t, dbCopy("t"), dbCopy("ids"), byField).wantLetters()
		testkit.EqualCollections(t, from, to, "t", "ids")
		if want, got := dbDocuments(t, from, "t"), dbDocuments(t, to, "fields"); !slices.EqualFunc(want, got, slices.Equal) {
			t.Error("documents that were copied field by field differ")
		}
	})

	t.Run("into PostgreSQL", func(t *testing.T) {
		to := testkit.NewPostgres(t)
		causes, version := dbRejectedKeys(dbJob{from: from.URL, to: to.URL, runtime: runtime}.run(t, dbCopy("t"))), dbVersion(to)
		for id, document := range documents {
			field, want := document[1].Key, dbRaw(t, document[1].Value)
			sql, typed := dbFieldSQL(field)
			text := to.Text("SELECT jsonb_build_object('v', "+sql+") FROM t WHERE _id = $1", id)
			cause, rejected := causes[strconv.Itoa(id)]
			if rejected == dbStorable(document[1].Value, !typed, version) || rejected != (text == "") {
				t.Errorf("%s %s: rejected is %v (%s), and the row has %s", field, want, rejected, cause, text)
			} else if !rejected {
				var got bson.Raw
				dbMust(t, bson.UnmarshalExtJSON([]byte(text), false, &got))
				if dbSpell(got.Lookup("v"), bson.TypeInt32, bson.TypeInt64) != dbSpell(want, bson.TypeInt32, bson.TypeInt64) {
					t.Errorf("%s: got %s, want %s", field, text, want)
				}
			}
		}
	})
}
