package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestAClashOnAUniqueIndexIsNoReplay(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewMongo(t)
	from.Insert("t", append(dbNumbered(200, `{"_id":%d,"sku":"s%[1]d"}`), `{"_id":0,"sku":"s1"}`)...)
	dbCommand(t, to, `{"createIndexes":"t","indexes":[{"key":{"sku":1},"name":"sku","unique":true}]}`)
	project := dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", batch_rows: 10, source_rows_per_sec: 100"}.project(t, dbCopy("t"))
	process := project.Start("run")
	run := dbRun{t, project, process.RunID()}
	process.Await("a part of the partition", func() bool { return len(dbDocuments(t, to, "t")) > 10 })
	process.Kill()

	project.Write(map[string]string{"runtime.yaml": "runtime: {" + dbLetters + "}"})
	project.Run("resume", run.id).WantExit(0)
	run.wantLetters("t 0 sku")
	dbCommand(t, from, `{"delete":"t","deletes":[{"q":{"_id":0},"limit":1}]}`)
	testkit.EqualCollections(t, from, to, "t")
}

func TestAResumeRemovesALateWriteToAKeylessCollection(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, "CREATE TABLE t AS SELECT generate_series(1, 200) n"), testkit.NewMongo(t)
	project := dbJob{from: from.URL, to: to.URL, runtime: "batch_rows: 10, source_rows_per_sec: 100"}.project(t, dbCopy("t"))
	process := project.Start("run")
	process.Await("a part of the partition", func() bool { return len(dbDocuments(t, to, "t")) > 0 })
	id, late := process.Kill().RunID(), dbDocuments(t, to, "t")
	project.Write(map[string]string{"runtime.yaml": "runtime: {}"})
	project.Run("resume", id).WantExit(0)

	_, err := to.Database.Collection("t").InsertMany(t.Context(), late)
	dbMust(t, err)
	project.Run("verify", id).WantExit(7)
	project.Run("resume", id).WantExit(0)
	if count := len(dbDocuments(t, to, "t")); count != 200 {
		t.Errorf("got %d documents, want 200", count)
	}
}

func TestUndoSparesACollectionThatHasGainedAField(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"), testkit.NewMongo(t)
	run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
	dbCommand(t, to, `{"update":"t","updates":[{"q":{"_id":2},"u":{"$set":{"note":"mine"}}}]}`)
	run.project.Run("undo", run.id, "--yes").WantOutput("holds values that the run did not write")
	dbWantDocuments(t, to, "t", `{"_id":1,"v":"a"}`, `{"_id":2,"v":"b","note":"mine"}`)
	dbCommand(t, to, `{"update":"t","updates":[{"q":{"_id":2},"u":{"$unset":{"note":1}}}]}`)
	run.project.Run("undo", run.id, "--yes").WantExit(0)
	dbWantDocuments(t, to, "t")
}

func TestTriggersNeedAChoiceAndSkippedKeysAreChecked(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t, seen date);
		CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.seen = current_date; RETURN new; END';
		CREATE TRIGGER stamped BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp()`
	const guards = "SELECT tgenabled, convalidated FROM pg_trigger, pg_constraint WHERE tgname = 'stamped' AND conname = 't_boss_fkey'"
	from := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, boss int, seen date);
		INSERT INTO t SELECT g, nullif(g + 1, 9), '2001-01-01' FROM generate_series(1, 8) g`)
	to := dbPostgres(t, schema)
	job := dbJob{from: from.URL, to: to.URL, runtime: "partition_rows: 1, workers: 1, source_rows_per_sec: 4"}
	job.project(t, dbCopy("t")).Run("run").WantExit(4).WantOutput("`stamped`", "`t_boss_fkey`", "triggers: fire", "triggers: skip")

	job.toOptions = "triggers: skip"
	project := job.project(t, dbCopy("t"))
	process := project.Start("run")
	process.Await("a partition", func() bool { return dbRows(t, to, "t") > 0 })
	id := process.Kill().RunID()
	to.Want("SELECT tgenabled FROM pg_trigger WHERE tgname = 'stamped'", "O")
	project.Write(map[string]string{"runtime.yaml": "runtime: {}"})
	project.Run("resume", id).WantExit(0)
	testkit.EqualTables(t, from, to, "t")
	to.Want(guards, "O|t")

	from.Exec("DELETE FROM t; INSERT INTO t VALUES (20, 99, '2001-01-01')")
	job.runtime = ""
	job.project(t, dbCopies("append", "t")...).Run("run").WantExit(7).WantOutput("`t_boss_fkey`", "99")

	job.to, job.toOptions = dbPostgres(t, schema).URL, "triggers: fire"
	from.Exec("UPDATE t SET boss = NULL")
	job.project(t, dbCopy("t")).Run("run").WantExit(7)
}

func TestNothingIsDestroyedToMakeRoom(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, "CREATE TABLE shop (id int PRIMARY KEY); CREATE TABLE sale (shop int REFERENCES shop); INSERT INTO shop VALUES (1), (2); INSERT INTO sale VALUES (2)")
	to := dbPostgres(t, `CREATE TABLE shop (id int PRIMARY KEY); CREATE TABLE sale (shop int REFERENCES shop ON DELETE CASCADE);
		INSERT INTO shop VALUES (1); INSERT INTO sale VALUES (1); CREATE VIEW shops AS TABLE shop; GRANT SELECT ON shop TO PUBLIC`)
	const contents = "SELECT array(TABLE shops ORDER BY 1), array(TABLE sale), has_table_privilege('public', 'shop', 'SELECT')"
	job := dbJob{from: from.URL, to: to.URL}
	job.project(t, dbCopy("shop")).Run("run").WantExit(4).WantOutput("not empty", "mode: replace")
	job.project(t, dbCopies("replace", "shop")...).Run("run").WantExit(4).WantOutput("`public.sale` refers to them")
	to.Want(contents, "{1}|{1}|t")
	job.run(t, dbCopies("upsert", "shop")...)
	to.Want(contents, "{1,2}|{1}|t")
	job.run(t, dbCopies("replace", "shop", "sale")...)
	to.Want(contents, "{1,2}|{2}|t")
}

func TestAFiltersOrphansFailTheRunOrAreRejected(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TABLE shop (id int PRIMARY KEY); CREATE TABLE sale (id int PRIMARY KEY, shop int REFERENCES shop);
		INSERT INTO shop VALUES (1), (2); INSERT INTO sale VALUES (10, 1), (20, 2)`)
	flows := []string{dbFlow("insert", "shop", "shop", `columns: "*", where: id = 1`), dbCopy("sale")}
	const valid = "SELECT convalidated FROM pg_constraint WHERE conname = 'sale_shop_fkey'"

	to := testkit.NewPostgres(t)
	project := dbJob{from: from.URL, to: to.URL}.project(t, flows...)
	run := project.Run("run").WantExit(7).WantOutput("may get orphans", "`sale_shop_fkey` is left NOT VALID", "(2)", "next: ferry resume").RunID()
	to.Want(valid, "f")
	from.Exec("UPDATE sale SET shop = 1")
	to.Exec("UPDATE sale SET shop = 1")
	project.Run("verify", run).WantExit(7).WantOutput("`sale_shop_fkey` of `sale` has no orphans now, but is still NOT VALID")
	project.Run("resume", run).WantExit(0)
	to.Want(valid, "t")
	from.Exec("UPDATE sale SET shop = 2 WHERE id = 20")

	to = testkit.NewPostgres(t)
	dbJob{from: from.URL, to: to.URL, toOptions: "foreign_keys: enforce", runtime: dbLetters}.run(t, flows...).wantLetters("sale 20 shop")
	to.Want(valid, "t")
}

func TestAJoinedColumnKeepsItsUserDefinedType(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, `CREATE TYPE tone AS ENUM ('lo', 'hi'); CREATE TYPE pair AS (t tone, n int); CREATE EXTENSION citext;
		CREATE DOMAIN small AS int CHECK (VALUE < 10); CREATE DOMAIN sure AS small NOT NULL;
		CREATE TABLE a AS SELECT generate_series(1, 5) id;
		CREATE TABLE b (id int PRIMARY KEY, t tone, ts tone[], p pair, c citext, s sure, r int4range);
		INSERT INTO b SELECT g, 'hi', '[0:1]={lo,NULL}', '(lo,1)', 'Ab', g, '[1,3)' FROM generate_series(1, 4) g`)
	to := testkit.NewPostgres(t)
	const joined = "from: [{entity: src.a}, {entity: src.b, as: b, join: {cardinality: %s, keys: {id: id}}}], sink: dst"
	dbJob{from: from.URL, to: to.URL, toOptions: "schema: copied"}.run(t,
		"{name: one, "+fmt.Sprintf(joined, "one")+", to: {one: {columns: {id: id, t: b.t, ts: b.ts, p: b.p, c: b.c, s: b.s, r: b.r}}}}",
		"{name: many, "+fmt.Sprintf(joined, "many")+`, to: {many: {unnest: b, columns: "*"}}}`)
	testkit.EqualQueries(t, from, "SELECT * FROM a LEFT JOIN b USING (id)", to, "TABLE copied.one")
	testkit.EqualQueries(t, from, "TABLE b", to, "TABLE copied.many")
	for _, table := range []string{"one", "many"} {
		to.Want("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'copied."+table+"'::regclass AND attnum > 1 ORDER BY attnum",
			"copied.tone", "copied.tone[]", "copied.pair", "citext", "copied.small", "int4range")
	}
}

func TestEachModeDoesWhatItSays(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE t (id int PRIMARY KEY, v text);"
	from := dbPostgres(t, table+"INSERT INTO t SELECT g, 'new' FROM generate_series(2, 7) g")
	const rows = "SELECT string_agg(id || left(v, 1), ' ' ORDER BY id) FROM t"
	for _, state := range []string{"", dbSinksState} {
		to := dbPostgres(t, table)
		job := dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", partition_rows: 5, " + state}
		job.run(t, dbCopy("t"))
		testkit.EqualTables(t, from, to, "t")
		for _, c := range []struct {
			mode, rows string
			letters    []string
		}{
			{"append", "1o 2o 3n 4n 5n 6n 7n", []string{"t 2 id"}},
			{"upsert", "1o 2n 3n 4n 5n 6n 7n", nil},
			{"replace", "2n 3n 4n 5n 6n 7n", nil},
		} {
			to.Exec("DELETE FROM t; INSERT INTO t VALUES (1, 'old'), (2, 'old')")
			job.run(t, dbCopies(c.mode, "t")...).wantLetters(c.letters...)
			to.Want(rows, c.rows)
		}
	}

	to := testkit.NewMongo(t)
	to.Insert("t", `{"_id":1,"v":"old"}`, `{"_id":2,"v":"old","more":true}`)
	job, fresh := dbJob{from: from.URL, to: to.URL}, dbNumbered(7, `{"_id":%d,"v":"new"}`)[1:]
	job.project(t, dbCopy("t")).Run("run").WantExit(4).WantOutput("not empty")
	job.project(t, dbCopies("append", "t")...).Run("run").WantExit(4).WantOutput("append")
	job.run(t, dbCopies("upsert", "t")...)
	dbWantDocuments(t, to, "t", append([]string{`{"_id":1,"v":"old"}`}, fresh...)...)
	job.run(t, dbCopies("replace", "t")...)
	dbWantDocuments(t, to, "t", fresh...)
}

// dbWatch reads a target over and over during a replace, and returns each thing that it saw in turn.
func dbWatch(t *testing.T, job dbJob, flows []string, read func() string) (seen []string) {
	t.Helper()
	job.runtime = "partition_rows: 100, batch_rows: 25, source_rows_per_sec: 1000"
	seen = append(seen, read())
	process := job.project(t, flows...).Start("run")
	ended := false
	process.Await("its end", func() bool {
		select {
		case <-process.Exited():
			ended = true
		default:
		}
		seen = append(seen, read())
		return ended
	})
	process.Wait().WantExit(0)
	return slices.Compact(seen)
}

func TestAReaderSeesOnlyOldRowsOrNewDuringAReplace(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (id int PRIMARY KEY REFERENCES a, v text);
		INSERT INTO a SELECT g, '%s' FROM generate_series(1, %d) g; INSERT INTO b TABLE a`
	from, tables, documents := dbPostgres(t, fmt.Sprintf(schema, "new", 600)), dbPostgres(t, fmt.Sprintf(schema, "old", 250)), testkit.NewMongo(t)
	seen := dbWatch(t, dbJob{from: from.URL, to: tables.URL}, dbCopies("replace", "a", "b"), func() string {
		return tables.Text("SELECT v, count(*) / 2.0::float8 FROM (TABLE a UNION ALL TABLE b) u GROUP BY v")
	})
	if want := []string{"old|250", "new|600"}; !slices.Equal(seen, want) {
		t.Errorf("in PostgreSQL the reader saw %q, want %q", seen, want)
	}

	documents.Insert("a", dbNumbered(250, `{"_id":%d,"v":"old"}`)...)
	seen = dbWatch(t, dbJob{from: from.URL, to: documents.URL}, dbCopies("replace", "a"), func() string { return dbTally(t.Context(), documents, "a") })
	// The server may end a query that the rename overtakes; it gives no rows then.
	seen = slices.Compact(slices.DeleteFunc(seen, func(s string) bool { return strings.HasPrefix(s, "(QueryPlanKilled)") }))
	if want := []string{"[{old 250}]", "[{new 600}]"}; !slices.Equal(seen, want) {
		t.Errorf("in MongoDB the reader saw %q, want %q", seen, want)
	}
}

// dbTally counts the documents with each value of `v`, or spells the error.
func dbTally(ctx context.Context, db *testkit.Mongo, collection string) string {
	var groups []struct {
		Value string `bson:"_id"`
		Count int    `bson:"count"`
	}
	cursor, err := db.Database.Collection(collection).Aggregate(ctx, bson.A{bson.M{"$sortByCount": "$v"}})
	if err == nil {
		err = cursor.All(ctx, &groups)
	}
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(groups)
}
