package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// shapeField is a field with the values that records hold in it, in the source's own spelling, and
// the constants to compare it with. With no constants, it is only tested for null.
type shapeField struct {
	name, sqlType     string
	values, constants []string
}

func shapeList(items string) []string { return strings.Split(items, "|") }

func shapePick[T any](r *rand.Rand, items []T) T { return items[r.IntN(len(items))] }

func shapeCondition(r *rand.Rand, fields []shapeField, depth int) string {
	if roll := r.IntN(10); depth > 0 && roll < 5 {
		a, b := shapeCondition(r, fields, depth-1), shapeCondition(r, fields, depth-1)
		return []string{a + " and " + b, a + " and " + b, "(" + a + " or " + b + ")", "not (" + a + " and " + b + ")", "not (" + a + " or " + b + ")"}[roll]
	}
	field := shapePick(r, fields)
	form := shapePick(r, shapeList("F is null|F is not null"))
	if field.constants != nil && r.IntN(8) > 0 {
		form = shapePick(r, shapeList("F = A|F = A|F <> A|F < A|F <= A|F > A|F >= A|A < F|A >= F|F in (A, B)|F not in (A, B)|F between A and B|"+
			"F not between A and B|F is distinct from A|F is not distinct from A|(F > A) is true|(F = A) is false|(F < A) is not true"))
		if field.name == "folded" {
			field.name += "::text" // it has no equality otherwise
		}
		return strings.NewReplacer("F", field.name, "A", shapePick(r, field.constants), "B", shapePick(r, field.constants)).Replace(form)
	}
	return strings.ReplaceAll(form, "F", field.name)
}

// shapeBothWays runs random filters over an entity with push-down and without, and compares the
// rows and the dead letters. The special conditions are mixed in with the random ones.
func shapeBothWays(f *shapeFixture, entity, key string, fields []shapeField, special []string, count int) {
	f.t.Helper()
	r := rand.New(rand.NewPCG(uint64(count), 9))
	wheres := make([]string, count)
	for i := range wheres {
		parts := []string{shapeCondition(r, fields, 2)}
		if i%4 == 0 {
			parts = slices.Insert(parts, r.IntN(2), special[i/4%len(special)])
		}
		wheres[i] = strings.Join(parts, " and ")
	}
	read, outcomes := map[bool]int{}, map[bool][]string{}
	for _, push := range []bool{true, false} {
		flows, queries := "flows:\n", []string{}
		for i, where := range wheres {
			quoted, _ := json.Marshal(where)
			flows += fmt.Sprintf("  - {name: f%d, from: %s, sink: warehouse, where: %s, to: {%t_%d: {columns: {id: %s}}}}\n", i, entity, quoted, push, i, key)
			queries = append(queries, fmt.Sprintf("SELECT %d, string_agg(id::text, ' ' ORDER BY id::text) FROM %t_%[1]d", i, push))
		}
		result := f.flows(flows).runtime(fmt.Sprintf("push_down: %t, on_error: dead_letter, max_errors: 1000, partition_rows: 70", push)).Run("run")
		report := f.Report(result.RunID())
		if !report.Verified {
			f.t.Fatalf("not verified: %v", result)
		}
		read[push], outcomes[push] = report.Read, strings.Split(f.db.Text(strings.Join(queries, " UNION ALL ")+" ORDER BY 1"), "\n")
		rejected := map[string][]string{}
		for _, letter := range testkit.JSONLines[struct {
			Flow string
			Key  json.RawMessage
		}](f.Project, "dead-letters", result.RunID()) {
			rejected[letter.Flow] = append(rejected[letter.Flow], string(letter.Key))
		}
		for i := range wheres {
			outcomes[push][i] += fmt.Sprint(" rejected ", slices.Sorted(slices.Values(rejected[fmt.Sprint("f", i)])))
		}
	}
	for i, where := range wheres {
		shapeWant(f.t, where, outcomes[true][i], outcomes[false][i])
	}
	if read[true] > read[false]*4/5 {
		f.t.Errorf("push-down read %d records, and no push-down %d", read[true], read[false])
	}
}

func TestShapePushDownToPostgresChangesNothing(t *testing.T) {
	t.Parallel()
	texts := shapeList(`''|'a'|'a '|'A'|'B'|'b'|'é'|'z'|'it''s'|'a\b'|'$1'|''') or true --'|'😀'`)
	moments := shapeList("'2024-01-01'|'2024-01-01 00:00:00.000001'|'2023-12-31 23:00:00'|'infinity'|'-infinity'|'0044-03-15 BC'")
	anyMoment := slices.Concat(moments, shapeList("date '2024-01-01'|timestamptz '2024-01-01 01:00+02'|timestamp '2024-01-01 12:00'"))
	floats := shapeList("0.1|0|'-0'|1.5|'NaN'|'Infinity'|'-Infinity'|16777216")
	uuids := shapeList("'00000000-0000-0000-0000-000000000001'|'ffffffff-0000-0000-0000-000000000001'")
	fields := []shapeField{
		{"small", "smallint", shapeList("-1|0|1|32767"), shapeList("0|1|'1'|0.5|100000|1.0|1::float8")},
		{"big", "bigint", shapeList("0|9007199254740992|9007199254740993|-9223372036854775807"), shapeList("0|9007199254740993|9007199254740992::float8|1e30|$param.tenant")},
		{"exact", "numeric(8,2)", shapeList("0|1.5|'NaN'|-2.25"), shapeList("1.50|0|'NaN'|1.499|'Infinity'|1.5::float8")},
		{"single", "real", floats, slices.Concat(floats, shapeList("'0.1'|16777217"))},
		{"wide", "float8", floats, floats},
		{"flag", "boolean", shapeList("true|false"), shapeList("true|false")},
		{"word", "text", texts, append(texts, `E'a\x00'`, "$param.label")},
		{"folded", "text COLLATE legacy.folding", texts, texts},
		{`"Odd ""name"`, "legacy.label", texts, append(texts, "'a '::char(3)")},
		{"padded", "char(16)", texts, append(texts, "'a '::text")},
		{"tone", "legacy.tone", shapeList("'lo'|'hi'"), shapeList("'lo'|'hi'")},
		{"net", "inet", shapeList("'10.0.0.1'|'9.0.0.0/8'"), shapeList("'10.0.0.1'|'9.0.0.1/8'")},
		{"day", "date", shapeList("'2024-01-01'|'2024-01-02'|'infinity'|'0044-03-15 BC'"), shapeList("'2024-01-01'|'infinity'|timestamp '2024-01-01 12:00'|timestamptz '2024-01-02 01:00+01'")},
		{"local", "timestamp", moments, anyMoment},
		{"moment", "timestamptz", moments, anyMoment},
		{"clock", "time", shapeList("'00:00'|'24:00'|'12:00:00.5'"), shapeList("'12:00'|'24:00'")},
		{"token", "uuid", uuids, uuids},
		{"raw", "bytea", shapeList(`'\x'|'\x00ff'|'\x01'`), shapeList(`'\x00ff'|'\x00'`)},
		{"doc", "jsonb", shapeList("'null'|'{}'"), nil},
		{"grid", "int[]", shapeList("'{1}'|'{}'|'{2}'|'{{1},{2}}'"), nil},
	}
	f, r := newShapeFixture(t, ""), rand.New(rand.NewPCG(1, 2))
	var columns, rows []string
	for _, field := range fields {
		columns = append(columns, field.name+" "+field.sqlType)
	}
	for id := range 200 {
		row := fmt.Sprint(id)
		for _, field := range fields {
			row += ", " + shapePick(r, append(slices.Clip(field.values), "NULL"))
		}
		rows = append(rows, "INSERT INTO legacy.t VALUES ("+row+");")
	}
	collation, folding := "und-x-icu", "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
	if f.db.Text("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'") == "0" { // some builds have no ICU
		collation, folding = "default", "locale = 'C'"
	}
	f.db.Exec(`CREATE TYPE legacy.tone AS ENUM ('lo', 'hi'); CREATE DOMAIN legacy.label AS varchar(20) COLLATE "` + collation + `";
		CREATE COLLATION legacy.folding (` + folding + `);
		ALTER DATABASE ` + f.db.Name + ` SET TimeZone = 'Asia/Tokyo';
		CREATE TABLE legacy.t (id int PRIMARY KEY, ` + strings.Join(columns, ", ") + ");" + strings.Join(rows, ""))
	shapeBothWays(f, "legacy.t", "id", fields, shapeList("flag|not flag|10 / small > 0|flag is not false|word like 'a%'|small in (1, null)|small < big"), shapeFilterCount)
}

const shapeFilterCount = 80

func TestShapePushDownToMongoChangesNothing(t *testing.T) {
	t.Parallel()
	const oid, nan = `{"$oid": "0000000000000000000000a`, `{"$numberDouble": "NaN"}`
	words := shapeList(`""|"a"|"A"|"B"|"é"|"$n"|"a\u0000b"|"😀"|"\uffee"`)
	wordConstants := shapeList(`''|'a'|'B'|'$n'|'😀'|'{"$ne": 1}'|E'a\x00b'`)
	fields := []shapeField{
		{name: "n", values: shapeList("-1|0|1|2"), constants: shapeList("0|1|'1'|0.5|1.0|10000000000|1::float8")},
		{name: "big", values: shapeList("1|9007199254740992|9007199254740993"), constants: shapeList("1|9007199254740993|1e40|$param.tenant")},
		{name: "wide", values: shapeList(`0.1|1|-0.0|` + nan + `|{"$numberDouble": "Infinity"}`), constants: shapeList("0.1|0|1|'NaN'|'Infinity'")},
		{name: "exact", values: shapeList(`{"$numberDecimal": "0.10"}|2|{"$numberDecimal": "NaN"}`), constants: shapeList("0.1|2|'NaN'|'-Infinity'")},
		{name: "blend", values: shapeList(`{"$numberDecimal": "0.1"}|0.1|2`), constants: shapeList("0.1|2")},
		{name: "word", values: words, constants: wordConstants},
		{name: "flag", values: shapeList("true|false"), constants: shapeList("true|false")},
		{name: "owner", values: shapeList(oid + `1"}|` + oid + `2"}`), constants: shapeList("'0000000000000000000000a1'|'0000000000000000000000a2'|'0000000000000000000000A1'|'1'")},
		{name: "moment", values: shapeList(`{"$date": "2024-01-01T00:00:00Z"}|{"$date": "2024-01-01T00:00:00.001Z"}|{"$date": {"$numberLong": "-1"}}|{"$date": {"$numberLong": "9223372036854775000"}}`),
			constants: shapeList("'2024-01-01'|date '2024-01-01'|'2024-01-01 02:00:00.001+02'|'2024-01-01 00:00:00.0005'|'infinity'")},
		{name: "any", values: shapeList(`1|"a"|[null]|[]|{}|{"$undefined": true}`)},
	}
	inner := shapeField{name: "in_doc.k", constants: shapeList("1|2")}
	containers := shapeList(`{"k": 1}|{"k": 2}|{"k": null}|{}|[{"k": 1}]|[{"j": 1}]|[]|7`)
	misfits := shapeList(`"1"|1.5|[1, "a"]|[]|[null]|{"k": 1}|{"$symbol": "a"}|{"$numberLong": "9007199254740995"}|{"$minKey": 1}`)
	const sample = 40

	for _, variant := range []string{"scanned", "sampled", "collated"} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			f, r := newShapeFixture(t, ""), rand.New(rand.NewPCG(3, 4))
			var documents []string
			for id := range 200 {
				document := fmt.Sprintf(`{"_id": %d, "in_doc": %s`, id, containers[id%len(containers)])
				for _, field := range fields {
					value := shapePick(r, append(slices.Clip(field.values), "null", "absent"))
					if variant == "sampled" && id >= sample && r.IntN(30) == 0 {
						value = shapePick(r, misfits)
					}
					if value != "absent" {
						document += fmt.Sprintf(`, "%s": %s`, field.name, value)
					}
				}
				documents = append(documents, document+"}")
			}
			count, among := shapeFilterCount, append(slices.Clip(fields), inner, inner)
			switch variant {
			case "sampled":
				f.infer(fmt.Sprint(sample))
			case "collated":
				count, among = 16, []shapeField{fields[0], fields[5]}
				dbMust(t, f.shop.Database.CreateCollection(t.Context(), "t", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 3})))
			default:
				documents = append(documents, `{"_id": {"$maxKey": 1}, "n": 1}`)
			}
			f.shop.Insert("t", documents...)
			_, err := f.shop.Database.Collection("t").Indexes().CreateMany(t.Context(), []mongo.IndexModel{{Keys: bson.M{"n": 1}}, {Keys: bson.M{"word": 1}}})
			dbMust(t, err)
			shapeBothWays(f, "shop.t", "_id", among, shapeList("flag|not flag|10 / n > 0|flag is not false|missing(word)|any = 1"), count)
		})
	}
}

const shapeTenant = `
flows:
  - name: events
    from: legacy.events
    sink: warehouse
    where: tenant = $param.tenant and id % 3 <> 0
    to:
      events: {columns: "*"}
`

func newShapeTenants(t *testing.T, flows string) *shapeFixture {
	t.Helper()
	f := newShapeFixture(t, flows)
	f.db.Exec(`CREATE TABLE legacy.events AS SELECT g id, g % 100 tenant, g * 1.25 amount, date '2024-01-01' + g AS day FROM generate_series(1, 30000) g;
		ALTER TABLE legacy.events ADD PRIMARY KEY (id); CREATE INDEX ON legacy.events (tenant); ANALYZE legacy.events`)
	return f
}

func TestShapePushDownBoundsThePartitionsAndSaysSo(t *testing.T) {
	t.Parallel()
	f := newShapeTenants(t, shapeTenant).runtime("partition_rows: 1000")
	f.Run("plan").WantExit(0).WantOutput("where, in the source: tenant = $param.tenant", "where, in ferry: id % 3 <> 0")
	run := f.Run("run", "--param", "tenant=7").WantExit(0).WantOutput("which left out an estimated").RunID()
	f.wantCounts(run, 300, 200, 100, 0)
	shapeWant(t, "partitions", fmt.Sprint(len(f.Report(run).Flows[0].Partitions)), "1")
	testkit.EqualQueries(t, f.db, "SELECT * FROM legacy.events WHERE tenant = 7 AND id % 3 <> 0", f.db, "TABLE events")

	f.db.Exec("UPDATE legacy.events SET amount = 0 WHERE tenant = 8")
	f.Run("verify", run).WantExit(0)
	f.db.Exec("UPDATE legacy.events SET tenant = 7 WHERE id = 8")
	f.Run("verify", run).WantExit(7)
}

func TestShapePushDownUsesAMongoIndex(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, strings.NewReplacer("legacy.", "shop.", "id %", "_id %").Replace(shapeTenant)).runtime("partition_rows: 100")
	var events []string
	for i := range 2000 {
		events = append(events, fmt.Sprintf(`{"_id": %d, "tenant": %d}`, i, i%100))
	}
	f.shop.Insert("events", events...)
	_, err := f.shop.Database.Collection("events").Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"tenant": 1}})
	dbMust(t, err)
	dbMust(t, f.shop.Database.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
	f.wantCounts(f.Run("run").WantExit(0).RunID(), 20, 14, 6, 0)
	if examined := shapeProfiled(f, "events", "docsExamined"); examined > 2200 {
		t.Errorf("the server examined %d documents, where inference needs 2101", examined)
	}
}

func TestShapePushedFilterHoldsOnResume(t *testing.T) {
	t.Parallel()
	f := newShapeTenants(t, shapeTenant)
	run := f.runtime("partition_rows: 20, workers: 1, source_rows_per_sec: 60").kill("events", "run", "--param", "tenant=7")
	f.runtime("push_down: false")
	for _, wider := range []string{"tenant in (7, 8)", "tenant = 8", "true"} {
		f.flows(strings.Replace(shapeTenant, "tenant = $param.tenant", wider, 1))
		f.Run("resume", run, "--accept-changes").WantExit(8).WantOutput("would not be read")
	}
	f.flows(strings.Replace(shapeTenant, "tenant = $param.tenant", "id > 0 and 7::bigint = tenant", 1))
	f.Run("resume", run, "--accept-changes").WantExit(0)
	f.wantCounts(run, 300, 200, 100, 0)
	testkit.EqualQueries(t, f.db, "SELECT * FROM legacy.events WHERE tenant = 7 AND id % 3 <> 0", f.db, "TABLE events")
}

func TestShapePushedAggregatesEqualTheEngines(t *testing.T) {
	t.Parallel()
	const expect = `    expect:
      shown: source.count(*) + source.count(day) + source.sum(amount) + source.sum(id) < 0 or source.min(day) > source.max(day)
`
	for _, c := range []struct{ where, totals string }{
		{"tenant = 7", `source.count(*) = 300, source.count(day) = 300, source.sum(amount) = 5608875.00, source.sum(id) = 4487100, source.min(day) = "2024-01-08"`},
		{"id < 0", "source.count(*) = 0, source.count(day) = 0, source.sum(amount) = 0, source.sum(id) = 0, source.min(day) = null"},
		{"id < 5 and id % 2 = 0", "source.count(*) = 2, source.count(day) = 2, source.sum(amount) = 7.50, source.sum(id) = 6,"},
	} {
		flows := strings.Replace(shapeTenant, "tenant = $param.tenant and id % 3 <> 0", c.where, 1) + expect
		f := newShapeTenants(t, flows)
		for _, push := range []string{"true", "false"} {
			f.flows(strings.Replace(flows, "events: {", "events_"+push+": {", 1) + "    runtime: {push_down: " + push + "}\n")
			f.Run("run").WantExit(7).WantOutput(c.totals)
		}
	}
}

func TestShapePushedCountSparesTheSecondRead(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `
flows:
  - {name: t, from: shop.t, sink: warehouse, where: n > 1, to: {t: {columns: {n: n}}}, expect: {all: "source.count(*) = count(t)"}}
`)
	f.shop.Insert("t", `{"n": 1}`, `{"n": 2}`, `{"n": 3}`)
	dbMust(t, f.shop.Database.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
	f.Run("run").WantExit(0)
	reads, err := f.shop.Database.Collection("system.profile").CountDocuments(t.Context(), bson.M{"command.find": "t", "command.filter": bson.M{"$exists": true}})
	dbMust(t, err)
	shapeWant(t, "reads", fmt.Sprint(reads), "1")
}
