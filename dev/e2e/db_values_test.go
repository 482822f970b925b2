package e2e

import (
	"strconv"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// dbBothForms copies the table `t` natively, and through an expression on one column into `typed`.
func dbBothForms(t *testing.T, from *testkit.Postgres, column string) *testkit.Postgres {
	t.Helper()
	to := testkit.NewPostgres(t)
	expression := "coalesce(" + column + ", " + column + ")"
	dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"), dbFlow("insert", "t", "typed", "columns: {id: id, "+column+`: "`+expression+`"}`))
	testkit.EqualTables(t, from, to, "t")
	testkit.EqualQueries(t, from, "TABLE t", to, "TABLE typed")
	return to
}

func TestJSONKeepsEveryDigitAndItsNull(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, j jsonb);
		INSERT INTO t VALUES (1, '{"a":9007199254740993,"b":0.10000000000000000001}'), (2, 'null'), (3, NULL), (4, '"hi"'), (5, '[1.50, 1e3]')`)
	dbBothForms(t, from, "j").Want("SELECT id FROM typed WHERE j IS NULL", "3")

	to := testkit.NewMongo(t)
	dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
	dbWantDocuments(t, to, "t", `{"_id":1,"j":{"a":9007199254740993,"b":{"$numberDecimal":"0.10000000000000000001"}}}`,
		`{"_id":2,"j":null}`, `{"_id":3}`, `{"_id":4,"j":"hi"}`, `{"_id":5,"j":[1.5,1000]}`)
}

func TestDecimalsAreExactOrRejected(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 7e-30), (2, 1e45 + 0.5), (3, 'NaN'), (4, 2.500), (5, NULL)`)
	to := dbBothForms(t, from, "n")

	to.Exec("CREATE TABLE narrow (id int PRIMARY KEY, n numeric(8,2))")
	dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbFlow("insert", "t", "narrow", `columns: "*"`)).wantLetters("narrow 1 n", "narrow 2 n")
	to.Want("TABLE narrow ORDER BY id", "3|NaN", "4|2.50", "5|NULL")

	documents := testkit.NewMongo(t)
	dbJob{from: from.URL, to: documents.URL, runtime: dbLetters}.run(t, dbCopy("t")).wantLetters("t 2 n")
	dbWantDocuments(t, documents, "t", `{"_id":1,"n":{"$numberDecimal":"7E-30"}}`, `{"_id":3,"n":{"$numberDecimal":"NaN"}}`,
		`{"_id":4,"n":{"$numberDecimal":"2.500"}}`, `{"_id":5,"n":null}`)
}

func TestInfiniteAndDistantTimesAreExactOrRejected(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, ts timestamp);
		INSERT INTO t VALUES (1, 'infinity'), (2, '-infinity'), (3, '0300-02-01 BC'), (4, '2600-01-01'), (5, '294270-01-01')`)
	dbBothForms(t, from, "ts")

	to := testkit.NewMongo(t)
	ruled := dbFlow("insert", "t", "ruled", `key: [id], columns: {id: id, ts: "nullif(nullif(ts, 'infinity'), '-infinity')"}`)
	dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbCopy("t"), ruled).wantLetters("t 1 ts", "t 2 ts")
	far := from.Text("SELECT (ts::date - date '1970-01-01') * 86400000::int8 FROM t WHERE id = 5")
	finite := []string{`{"_id":3,"ts":{"$date":{"$numberLong":"-71600025600000"}}}`, `{"_id":4,"ts":{"$date":"2600-01-01T00:00:00Z"}}`,
		`{"_id":5,"ts":{"$date":{"$numberLong":"` + far + `"}}}`}
	dbWantDocuments(t, to, "t", finite...)
	dbWantDocuments(t, to, "ruled", append([]string{`{"_id":1,"ts":null}`, `{"_id":2,"ts":null}`}, finite...)...)
}

func TestArraysKeepTheirShapeUnderOtherOIDs(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TYPE tone AS ENUM ('lo', 'hi'); CREATE TABLE t (a int[], e tone[]);"
	from := dbPostgres(t, schema+`INSERT INTO t VALUES ('{{1,2},{3,NULL}}', '{hi,NULL}'), ('[0:1]={7,8}', '{}'), (NULL, NULL), ('{}', '[3:3]={lo}'), ('{NULL}', '{{lo},{hi}}')`)
	for _, to := range []*testkit.Postgres{testkit.NewPostgres(t), dbPostgres(t, schema)} {
		dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
		testkit.EqualTables(t, from, to, "t")
		to.Want("SELECT DISTINCT pg_typeof(e) FROM t", "tone[]")
	}
}

func TestLongTextIsNeverCut(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, v varchar);
		INSERT INTO t VALUES (1, repeat('ü', 70000) || 'END'), (2, ''), (3, NULL), (4, 'NULL'), (5, '\N'), (6, 'four   ')`)
	to := dbBothForms(t, from, "v")

	to.Exec("CREATE TABLE short (id int PRIMARY KEY, v varchar(4))")
	flow := dbFlow("insert", "t", "short", `columns: "*"`)
	dbJob{from: from.URL, to: to.URL}.project(t, flow).Run("run").WantExit(6).WantOutput("`short.v`")
	to.Want("TABLE short")
	// The server itself would drop the spaces of the last value.
	dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, flow).wantLetters("short 1 v", "short 6 v")
}

func TestTextCrossesEncodingsExactlyOrIsRejected(t *testing.T) {
	t.Parallel()
	admin := testkit.NewPostgres(t)
	// A scratch database gives its name to one of another encoding.
	encoded := func(encoding, rows string) *testkit.Postgres {
		db := testkit.NewPostgres(t)
		admin.Exec("DROP DATABASE " + db.Name)
		admin.Exec("CREATE DATABASE " + db.Name + " TEMPLATE template0 LOCALE 'C' ENCODING " + encoding)
		db.Exec("CREATE TABLE t (id int PRIMARY KEY, v text);" + rows)
		return db
	}
	const bytes = "SELECT string_agg(id || ':' || encode(convert_to(v, getdatabaseencoding()), 'hex'), ' ' ORDER BY id) FROM t"
	from := encoded("SQL_ASCII", `INSERT INTO t VALUES (1, E'\xe9'), (2, E'\xc3\xa9'), (3, E'\xe5\xad\x97'), (4, 'a'), (5, '')`)
	for encoding, want := range map[string]struct {
		bytes   string
		letters []string
	}{
		"SQL_ASCII": {"1:e9 2:c3a9 3:e5ad97 4:61 5:", nil},
		"UTF8":      {"2:c3a9 3:e5ad97 4:61 5:", []string{"t 1 v"}},
		"LATIN1":    {"2:e9 4:61 5:", []string{"t 1 v", "t 3 v"}},
	} {
		to := encoded(encoding, "")
		dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", " + dbSinksState}.run(t, dbCopy("t")).wantLetters(want.letters...)
		to.Want(bytes, want.bytes)
	}

	const pairs = "CREATE EXTENSION hstore; CREATE TABLE h AS SELECT hstore('city', convert_from('\\x5ac3bc72696368', 'UTF8')) AS v"
	for source, target := range map[string]string{"LATIN1": "UTF8", "UTF8": "LATIN1"} {
		to := encoded(target, "")
		dbJob{from: encoded(source, pairs).URL, to: to.URL}.run(t, dbCopy("h"))
		to.Want("SELECT encode(convert_to(v->'city', 'UTF8'), 'hex') FROM h", "5ac3bc72696368")
	}
}

func TestEachRowKeepsItsOwnValueAcrossBatches(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, "CREATE TABLE t AS SELECT g id, timestamp '2020-05-01' + g * interval '1 day' ts FROM generate_series(1, 5) g"), testkit.NewPostgres(t)
	dbJob{from: from.URL, to: to.URL}.run(t, dbFlow("insert", "t", "t", `columns: {id: id, day: "ts::date", zoned: "ts::timestamptz"}`))
	testkit.EqualQueries(t, from, "SELECT id, ts::date, ts::timestamptz FROM t", to, "TABLE t")
}

func TestAnInfiniteIntervalArrivesOnlyWhereThereAreSuch(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewPostgres(t), testkit.NewPostgres(t)
	// Before version 17, these are the bytes that later mean infinity.
	longest := "2147483647 months 2147483647 days 9223372036854.775807 seconds"
	if dbVersion(from) >= 17 {
		longest = "infinity"
	} else if dbVersion(from) < 15 {
		longest = "2147483647 months 2147483647 days 2000000000 hours"
	}
	from.Exec("CREATE TABLE t (id int PRIMARY KEY, i interval); INSERT INTO t SELECT g, g * interval '1 day' FROM generate_series(1, 5) g")
	from.Exec("INSERT INTO t VALUES (6, $1::text::interval)", longest)
	run := dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbCopy("t"))
	if version := dbVersion(to); version == 15 || version == 16 {
		run.wantLetters("t 6 i")
		from.Exec("DELETE FROM t WHERE id = 6")
	}
	testkit.EqualTables(t, from, to, "t")
}

func dbVersion(db *testkit.Postgres) int {
	number, _ := strconv.Atoi(db.Text("SHOW server_version_num"))
	return number / 10000
}

func TestNULAndBadUTF8AreRejected(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("t", `{"_id":1,"s":"p\u0000q","o":{"k":["\u0000"]}}`, `{"_id":2,"s":"p\\u0000q","o":{"k":["\\u0000"]}}`, `{"_id":4,"s":"r","o":{"k":["\u0000"]}}`, `{"_id":5,"s":"é"}`)
	_, err := from.Database.Collection("t").InsertOne(t.Context(), bson.D{{Key: "_id", Value: 3}, {Key: "s", Value: "a\xfeb"}})
	dbMust(t, err)
	stripped := dbFlow("insert", "t", "stripped", `columns: {id: _id, s: "strip_nul(s)"}`)
	dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbCopy("t"), stripped).wantLetters("stripped 3 s", "t 1 s", "t 3 s", "t 4 o")
	to.Want("SELECT _id, s, o -> 'k' ->> 0 FROM t ORDER BY 1", `2|p\u0000q|\u0000`, "5|é|NULL")
	to.Want("TABLE stripped ORDER BY id", "1|pq", `2|p\u0000q`, "4|r", "5|é")
}

func TestValuesThatJSONLacksAreTaggedOrRejected(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	const odd = `"f":{"$numberDouble":"-Infinity"},"o":[{"f":{"$numberDouble":"NaN"},"d":{"$date":{"$numberLong":"400000000000000"}}}]`
	from.Insert("t", `{"_id":1,`+odd+`,"far":{"$date":{"$numberLong":"9000000000000000000"}}}`, `{"_id":2}`, `{"_id":3}`, `{"_id":4}`, `{"_id":5,`+odd+`}`)
	dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbCopy("t")).wantLetters("t 1 far")
	to.Want("SELECT pg_typeof(f), f, o, pg_typeof(far) FROM t WHERE _id = 5",
		`double precision|-Infinity|[{"d": {"$date": {"$numberLong": "400000000000000"}}, "f": {"$numberDouble": "NaN"}}]|timestamp with time zone`)
}

func TestAFieldOfSeveralTypesIsKeptOrRejected(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("t", `{"_id":1,"tag":["x"],"qty":3}`, `{"_id":2,"tag":"y","qty":"n/a"}`, `{"_id":3,"tag":null,"qty":3.5}`, `{"_id":4}`, `{"_id":5,"qty":4.0}`)
	job := dbJob{from: from.URL, to: to.URL, runtime: dbLetters}
	job.project(t, dbCopy("t")).Run("plan").WantExit(0).WantOutput("qty", "double", "string", "array")
	job.run(t, dbCopy("t"), dbFlow("insert", "t", "whole", "columns: {id: _id, qty: {expr: qty, type: integer}}")).wantLetters("whole 2 qty", "whole 3 qty")
	to.Want("SELECT _id, tag, qty FROM t ORDER BY 1", `1|["x"]|3`, `2|"y"|"n/a"`, "3|NULL|3.5", "4|NULL|NULL", "5|NULL|4.0")
	to.Want("TABLE whole ORDER BY id", "1|3", "4|NULL", "5|4")
}

func TestAFieldThatTheSampleMissedIsKept(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("t", append(dbNumbered(200, `{"_id":%d,"a":1}`), `{"_id":201,"a":1,"refund":9}`)...)
	run := dbJob{from: from.URL, to: to.URL, fromOptions: "infer: 50", runtime: "batch_rows: 50"}.run(t,
		dbCopy("t"), dbFlow("insert", "t", "without", `columns: {"*": {except: [_extra]}}`))
	to.Want("TABLE t ORDER BY _extra, _id LIMIT 2", `201|1|{"refund": 9}`, "1|1|NULL")
	to.Want("TABLE without ORDER BY _id DESC LIMIT 1", "201|1")

	// A later sample would see the field, but the run keeps the mapping that it began with.
	dbCommand(t, from, `{"update":"t","updates":[{"q":{"_id":1},"u":{"$set":{"refund":2}}}]}`)
	to.Exec(`UPDATE t SET _extra = '{"refund": 2}' WHERE _id = 1`)
	run.project.Run("verify", run.id).WantExit(0)
}

func TestOnlySubtypeFourIsAUUID(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	id := func(subtype string) string {
		return `{"_id":{"$binary":{"base64":"AAECAwQFBgcICQoLDA0ODw==","subType":"` + subtype + `"}}}`
	}
	from.Insert("modern", id("04"))
	from.Insert("legacy", id("03"))
	from.Insert("both", id("00"), id("03"), id("04"), id("05"), id("80"))
	dbJob{from: from.URL, to: to.URL}.run(t, dbCopies("insert", "modern", "legacy", "both")...)
	to.Want("SELECT _id, pg_typeof(_id) FROM modern", "00010203-0405-0607-0809-0a0b0c0d0e0f|uuid")
	to.Want("TABLE legacy", `{"$binary": {"base64": "AAECAwQFBgcICQoLDA0ODw==", "subType": "03"}}`)
	to.Want(`SELECT _id #>> '{$binary,subType}' FROM "both" ORDER BY 1`, "00", "03", "04", "05", "80")
}

func TestLookalikeFieldNamesStayApart(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("t", dbNumbered(5, `{"_id":%d,"shipTo":1,"ship_to":2,"ship":{"to":3},"ship.to":4,"$fee":5,"":6,"xmin":7}`)...)
	job := dbJob{from: from.URL, to: to.URL}
	job.project(t, dbCopy("t")).Run("run").WantExit(4).WantOutput("is empty", "`xmin` is that of a system column")
	to.Want("SELECT to_regclass('t')", "NULL")

	job.run(t, dbFlow("insert", "t", "t", `columns: {a: shipTo, b: ship_to, c: ship.to, d: '"ship.to"', e: '"$fee"', g: xmin, rest: $rest}`),
		dbFlow("insert", "t", "most", `columns: {"*": {except: ["", xmin]}}`))
	to.Want(`SELECT DISTINCT "shipTo", ship_to, ship, "ship.to", "$fee" FROM most`, `1|2|{"to": 3}|4|5`)
	to.Want("SELECT DISTINCT a, b, c, d, e, rest -> '', g FROM t", "1|2|3|4|5|6|7")
}
