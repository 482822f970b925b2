package source_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const userTypes = `CREATE EXTENSION citext; CREATE EXTENSION hstore;
	CREATE TYPE tone AS ENUM ('lo', 'hi', 'a "b"');
	CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE >= 0);
	CREATE DOMAIN code AS varchar(3);
	CREATE DOMAIN ints AS int[];
	CREATE DOMAIN mood AS tone;
	CREATE TYPE pair AS (n float8, t tone, at timestamptz, b bytea);
	CREATE TYPE tones AS RANGE (subtype = tone);
	CREATE TABLE marker ()`

type typeCase struct {
	sql, typed, form string
	values           []string
}

func typeCases() []typeCase {
	of := func(sql, typed, form string, values ...string) typeCase { return typeCase{sql, typed, form, values} }
	same := func(sql string, values ...string) typeCase { return of(sql, sql, "binary", values...) }
	return []typeCase{
		same("boolean", "t", "f"),
		same("smallint", "-32768", "32767"),
		same("integer", "-2147483648", "2147483647"),
		same("bigint", "-9223372036854775808", "9223372036854775807"),
		same("real", "NaN", "-Infinity", "-0", "1e-45", "3.4028235e38", "0.1"),
		same("double precision", "NaN", "Infinity", "-0", "5e-324", "0.30000000000000004"),
		same("numeric", "7e-30", "1000000000000000000000000000000000000000000000.5", "NaN", "2.500", "0", "0.000", "-1e4", "9e131071", "1e-16383"),
		same("numeric(8,2)", "-999999.99", "0.01"),
		same("date", "infinity", "-infinity", "4714-11-24 BC", "5874897-12-31", "0001-01-01"),
		same("time", "00:00", "24:00", "12:34:56.000001"),
		same("time(0)", "23:59:59"),
		same("timestamp", "infinity", "-infinity", "0300-02-01 BC", "2600-01-01", "294270-01-01"),
		same("timestamptz(3)", "infinity", "2020-03-29 01:30:00.123+05:45", "4714-11-24 00:00+00 BC"),
		same("interval", "1 mon -1 day 0.000001 sec", "-178000000 years", "25 hours"),
		same("interval(2)", "1.25 sec"),
		of("interval day", "interval", "binary", "3 days"),
		same("text", "", "NULL", `\N`, "a\tb\r\n", "🚢"),
		of("varchar", "text", "binary", strings.Repeat("ü", 70000)+"END", "", "NULL", `\N`),
		same("varchar(3)", "äö ", ""),
		same("char(3)", "äöü", "a", ""),
		of("name", "text", "binary", "pg_class"),
		same("bytea", `\x`, `\x00ff`),
		same("uuid", "00010203-0405-0607-0809-0a0b0c0d0e0f"),
		same("jsonb", `{"a":9007199254740993,"b":0.10000000000000000001}`, `null`, `"hi"`),
		same("json", `{"a": 1,  "a": 2}`, `{"a":1,"a":2}`, `"\u0000"`, `null`),
		same("integer[]", "{}", "{1,NULL}", "{NULL}"),
		same("varchar(3)[]", `{"",NULL}`, `{",","\""}`),
		of("varchar[]", "text[]", "binary", `{"NULL",NULL}`),
		same("jsonb[]", `{"null"}`, `{NULL}`, `{"{\"a\": [1]}"}`),
		same("numeric[]", "{1.50,NaN}"),
		of("tone", "text", "binary", "lo", `a "b"`),
		of("mood", "text", "binary", "hi"),
		of("tone[]", "text[]", "text", "{hi,NULL}", "{}"),
		of("price", "numeric(8,2)", "binary", "1.50"),
		of("code[]", "varchar(3)[]", "text", "{abc,NULL}"),
		of("ints", "integer[]", "binary", "{1,2}"),
		of("ints[]", "text", "text", `{"{1,2}","{3}"}`),
		of("pair", "text", "text", `(0.30000000000000004,lo,"2020-01-01 00:00+02","\\x00")`, "(,,,)"),
		of("pair[]", "text[]", "text", `{"(1,hi,,)",NULL}`),
		of("tones", "text", "binary", "[lo,hi)", "empty"),
		of("tstzrange", "text", "binary", "[2020-01-01,infinity]", "(,)", "empty"),
		of("int4range[]", "text[]", "binary", `{"[1,3)",empty}`),
		of("inet", "text", "binary", "10.0.0.1", "10.0.0.1/8", "::ffff:10.0.0.1", "::1/64"),
		of("inet[]", "text[]", "binary", "{10.0.0.1,10.0.0.1/8}"),
		of("cidr", "text", "binary", "10.0.0.0/8"),
		of("macaddr", "text", "binary", "08:00:2b:01:02:03"),
		of("timetz", "text", "binary", "12:00+05:45"),
		of("money", "text", "binary", "12"),
		of("bit(3)", "text", "binary", "101"),
		of("varbit", "text", "binary", "", "1"),
		of("point", "text", "binary", "(0.1,NaN)"),
		of("box[]", "text[]", "binary", "{(1,1),(0,0);(2,2),(1,1)}"),
		of("polygon", "text", "binary", "((0,0),(1,1),(1,0))"),
		of("tsvector", "text", "binary", "", "a:1A,2 'b c'"),
		of("tsquery", "text", "text", "", "a & !b:*"),
		of("jsonpath", "text", "binary", "$.a[*] ? (@ > 1)"),
		of("pg_lsn", "text", "binary", "16/B374D848"),
		of("oid", "text", "binary", "4294967295"),
		of(`"char"`, "text", "binary", "a", ""),
		of("int2vector", "text", "text", "", "1 2"),
		of("regclass", "text", "text", "public.marker", "pg_class"),
		of("regtype[]", "text[]", "text", "{public.tone,int4}"),
		of("aclitem", "text", "text", "pg_monitor=r/pg_monitor"),
		of("xml", "text", "text", "<?xml version=\"1.0\"?>\n\n<a/>", "text <b/>"),
		of("citext", "text", "binary", "Ab", "aB"),
		of("hstore", "text", "text", "a=>1,b=>NULL", ""),
	}
}

// Each type goes to another database, where user types have other OIDs, in both forms.
func TestEveryTypeSurvivesBothForms(t *testing.T) {
	t.Parallel()
	from, to := pgtest.New(t), pgtest.New(t)
	from.Exec(userTypes)
	to.Exec(userTypes)
	from.Exec(`ALTER DATABASE ` + from.Name + ` SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE ` + from.Name + ` SET DateStyle = 'SQL, DMY';
		ALTER DATABASE ` + from.Name + ` SET extra_float_digits = -3; ALTER DATABASE ` + from.Name + ` SET bytea_output = escape`)
	src, dst := open(from), open(to)
	for i, c := range typeCases() {
		name := fmt.Sprintf("t%d", i)
		create := fmt.Sprintf("CREATE TABLE %s (id int, v %s)", name, c.sql)
		from.Exec(create)
		to.Exec(create)
		values := []string{"(0, NULL)"}
		for id := range 2*len(c.values) + 2 {
			values = append(values, fmt.Sprintf("(%d, %s)", id+1, session.Literal(c.values[id%len(c.values)])))
		}
		from.Exec("INSERT INTO " + name + " VALUES " + strings.Join(values, ", "))

		t.Run(c.sql, func(t *testing.T) {
			entity, target := discover(t, src, name), discover(t, dst, name)
			field := entity.Fields[1]
			if field.Type.String() != c.typed || !bytes.Contains(field.Native.Detail, []byte(`"form":"`+c.form+`"`)) {
				t.Errorf("typed as %s with native form %s, want %s and %s", field.Type, field.Native.Detail, c.typed, c.form)
			}
			if !wire.SameForm(field.Native, target.Fields[1].Native) {
				t.Errorf("native forms differ: %+v and %+v", field.Native, target.Fields[1].Native)
			}
			for _, form := range []registry.Form{registry.FormTyped, registry.FormNative} {
				batches := readBatches(t, src, request(entity, form))
				load(t, to, target, form, batches)
				dump := "SELECT id, v, v::text FROM " + name
				sameRows(t, to.Rows(dump), from.Rows(dump))
				sameRows(t, readRows(t, dst, request(target, form)), pgtest.Spell(request(entity, form).Selections, batches...))
				if form == registry.FormNative {
					checkRendering(t, src, field.Native, batches)
				}
			}
		})
	}
}

// load replaces a table's rows with the batches', through a table of the codecs' carrier types.
func load(t *testing.T, db *pgtest.Database, target registry.Entity, form registry.Form, batches []registry.Batch) {
	t.Helper()
	var relation catalog.Relation
	must(t, json.Unmarshal(target.Detail, &relation))
	var codecs []wire.Codec
	var carriers, casts []string
	for _, column := range relation.Columns {
		codec := wire.Typed(&column.Type)
		if form == registry.FormNative {
			codec = wire.Native(&column.Type)
		}
		carrier := column.Type.SQL
		if codec.Carrier != "" {
			carrier = codec.Carrier
		}
		codecs, carriers, casts = append(codecs, codec), append(carriers, column.Name+" "+carrier), append(casts, column.Name+"::"+column.Type.SQL)
	}
	data := []byte(wire.CopyHeader)
	for _, batch := range batches {
		if faults := append(wire.Check(codecs, batch), batch.Faults...); len(faults) > 0 {
			t.Fatalf("faults: %+v", faults)
		}
		data = wire.AppendRows(data, codecs, batch)
	}
	db.Exec("DROP TABLE IF EXISTS carrier; CREATE TEMP TABLE carrier (" + strings.Join(carriers, ", ") + ")")
	_, err := db.Conn.PgConn().CopyFrom(t.Context(), bytes.NewReader(append(data, wire.CopyTrailer...)), "COPY carrier FROM STDIN BINARY")
	must(t, err)
	db.Exec("DELETE FROM " + target.Name + "; INSERT INTO " + target.Name + " SELECT " + strings.Join(casts, ", ") + " FROM carrier")
}

func checkRendering(t *testing.T, src *source.Source, native *registry.Native, batches []registry.Batch) {
	t.Helper()
	seen := map[string]string{}
	for _, batch := range batches {
		for row := range batch.Rows {
			if batch.Columns[1].IsNull(row) {
				continue
			}
			value := batch.Columns[1].(*array.Binary).Value(row)
			shown := src.AppendNativeJSON(nil, native, value)
			if other, ok := seen[string(shown)]; !json.Valid(shown) || ok && other != string(value) {
				t.Errorf("%x is shown as %s, which is no JSON or also shows %x", value, shown, other)
			}
			seen[string(shown)] = string(value)
		}
	}
}

func TestTypedValuesAreSpelledAsTheServerDoes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t AS SELECT g id, timestamp '2020-05-01' + g * interval '1 day' ts, g / 8.0 n, ARRAY[g, NULL] a,
		('10.0.0.' || g)::inet ip, int4range(g, 9) r, 'x'::char(4) c FROM generate_series(1, 7) g`)
	src := open(db)
	sameRows(t, readRows(t, src, request(discover(t, src, "t"), registry.FormTyped, "id", "ts", "n", "a", "ip", "r")), db.Rows("SELECT id, ts, n, a, ip, r FROM t"))

	entity := discover(t, src, "t")
	both := request(entity, registry.FormTyped, "id", "ip")
	both.Selections = append(both.Selections, request(entity, registry.FormNative, "id", "ip").Selections...)
	sameRows(t, readRows(t, src, both), db.Rows("SELECT id, ip, encode(int4send(id), 'hex'), encode(inet_send(ip), 'hex') FROM t"))

	if rows := readRows(t, src, registry.ReadRequest{Entity: entity, Limits: both.Limits}); len(rows) != 7 {
		t.Errorf("with no columns, read %d rows", len(rows))
	}
	batch := readBatches(t, src, request(entity, registry.FormNative))[0]
	for i, want := range []string{`1`, `"2020-05-02T00:00:00"`, `0.12500000000000000000`, `[1,null]`, `"10.0.0.1"`} {
		got := src.AppendNativeJSON(nil, entity.Fields[i].Native, batch.Columns[i].(*array.Binary).Value(0))
		if strings.ReplaceAll(string(got), " ", "") != want {
			t.Errorf("%s is shown as %s, want %s", entity.Fields[i].Name, got, want)
		}
	}
}

func TestArraysOfOtherShapesAreNativeOnly(t *testing.T) {
	t.Parallel()
	from, to := pgtest.New(t), pgtest.New(t)
	const schema = "CREATE TYPE tone AS ENUM ('lo', 'hi'); CREATE TABLE t (id int, a int[], e tone[])"
	from.Exec(schema)
	to.Exec(schema)
	from.Exec(`INSERT INTO t VALUES (1, '{{1,2},{3,NULL}}', '{hi,NULL}'), (2, '[0:1]={7,8}', '{}'), (3, NULL, NULL),
		(4, '{NULL,2}', '{{lo},{hi}}'), (5, '{}', '[5:5]={lo}');
		UPDATE t SET a[1] = 1 WHERE id = 4`) // this array keeps its bitmap of nulls
	src, dst := open(from), open(to)
	entity, target := discover(t, src, "t"), discover(t, dst, "t")
	sameRows(t, readRows(t, src, request(entity, registry.FormTyped)),
		[]string{"1|FAULT|{hi,NULL}", "2|FAULT|{}", "3|NULL|NULL", "4|{1,2}|FAULT", "5|{}|FAULT"})

	native := request(entity, registry.FormNative)
	load(t, to, target, registry.FormNative, readBatches(t, src, native))
	sameRows(t, to.Rows("TABLE t"), from.Rows("TABLE t"))
	sameRows(t, readRows(t, dst, request(target, registry.FormNative)), readRows(t, src, native))
}

func TestOtherServerEncodings(t *testing.T) {
	t.Parallel()
	for encoding, want := range map[string]string{"LATIN1": "þ", "SQL_ASCII": "FAULT"} {
		db := pgtest.NewEncoded(t, encoding)
		db.Exec(`CREATE TABLE t (v text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('b'), (E'\xfe')`)
		src := open(db)
		rows, _ := readPartitions(t, src, discover(t, src, "t"), registry.PartitionGoal{Rows: 1, Bytes: 1 << 20})
		sameRows(t, rows, []string{"a", "b", want})
	}
}
