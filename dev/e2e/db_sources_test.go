package e2e

import (
	"encoding/base64"
	"math/rand/v2"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// dbWantPartitions checks that the count of partitions is within bounds, and that none has too many records.
func dbWantPartitions(run dbRun, fewest, most, largest int) {
	run.t.Helper()
	var sizes []int
	for _, partition := range run.partitions() {
		sizes = append(sizes, partition.Read)
	}
	if len(sizes) < fewest || len(sizes) > most || slices.Max(sizes) > largest {
		run.t.Errorf("got partitions of %v records, want %d to %d of at most %d", sizes, fewest, most, largest)
	}
}

func TestIDsOfMixedTypesArriveOnce(t *testing.T) {
	t.Parallel()
	from, tables, documents := testkit.NewMongo(t), testkit.NewPostgres(t), testkit.NewMongo(t)
	from.Insert("t", `{"_id":null}`, `{"_id":1}`, `{"_id":2.5}`, `{"_id":{"$numberLong":"3"}}`, `{"_id":"k"}`, `{"_id":{"p":1}}`, `{"_id":{"$oid":"0000000000000000000000aa"}}`)
	for _, to := range []string{tables.URL, documents.URL} {
		dbWantPartitions(dbJob{from: from.URL, to: to, runtime: "partition_rows: 2"}.run(t, dbCopy("t")), 3, 5, 3)
	}
	tables.Want(`SELECT _id FROM t ORDER BY _id::text COLLATE "C"`, `"k"`, "1", "2.5", "3", "null", `{"$oid": "0000000000000000000000aa"}`, `{"p": 1}`)
	testkit.EqualCollections(t, from, documents, "t")
}

func TestRowsWithANullPartitionKeyArrive(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, "CREATE TABLE t (k int UNIQUE, v text); INSERT INTO t VALUES (5, 'a'), (NULL, 'b'), (9, 'c'), (NULL, 'd'); ANALYZE t")
	to := testkit.NewPostgres(t)
	dbWantPartitions(dbJob{from: from.URL, to: to.URL, runtime: "partition_rows: 1"}.run(t, dbCopy("t")), 3, 4, 2)
	testkit.EqualTables(t, from, to, "t")
}

func TestLargeRowsAndOutlyingKeysAreSplitEvenly(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE TABLE wide (id int PRIMARY KEY, v text); CREATE TABLE sparse (id bigint PRIMARY KEY);
		INSERT INTO sparse SELECT generate_series(1, 500) UNION ALL VALUES ('-9223372036854775808'::int8), (9223372036854775807)`), testkit.NewPostgres(t)
	noise := make([]byte, 750_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	from.Exec("INSERT INTO wide SELECT g, g || $1::text FROM generate_series(1, 40) g", base64.StdEncoding.EncodeToString(noise))

	dbWantPartitions(dbJob{from: from.URL, to: to.URL, runtime: "partition_rows: 5, memory_budget: 16MiB"}.run(t, dbCopy("wide")), 7, 9, 6)
	dbWantPartitions(dbJob{from: from.URL, to: to.URL, runtime: "partition_rows: 100, batch_rows: 30"}.run(t, dbCopy("sparse")), 4, 7, 130)
	testkit.EqualTables(t, from, to, "sparse")
	testkit.EqualQueries(t, from, "SELECT id, md5(v) FROM wide", to, "SELECT id, md5(v) FROM wide")
}

func TestInheritedAndPartitionedRowsArriveOnce(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE TABLE p (id int); CREATE TABLE c () INHERITS (p); INSERT INTO p VALUES (1); INSERT INTO c VALUES (2);
		CREATE TABLE whole (id int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF whole FOR VALUES IN (1);
		CREATE TABLE others PARTITION OF whole DEFAULT; INSERT INTO whole VALUES (1), (2)`), testkit.NewPostgres(t)
	job := dbJob{from: from.URL, to: to.URL}
	job.project(t, dbCopy("p")).Run("plan").WantExit(0).WantOutput("`public.c` inherits from `public.p`")
	job.project(t, dbCopies("insert", "whole", "one")...).Run("plan").WantExit(0).WantOutput("`public.one` is a partition of `public.whole`")
	job.run(t, dbCopies("insert", "p", "c", "whole")...)
	to.Want("SELECT 'p', id FROM p UNION ALL SELECT 'c', id FROM c UNION ALL SELECT 'whole', id FROM whole ORDER BY 1, 2", "c|2", "p|1", "whole|1", "whole|2")
}

func TestViewsAndTimeSeriesAreSources(t *testing.T) {
	t.Parallel()
	tables := dbPostgres(t, `CREATE TABLE t AS SELECT generate_series(1, 9) id; CREATE VIEW odd AS SELECT id, id * 1.5 more FROM t WHERE id % 2 = 1;
		CREATE MATERIALIZED VIEW kept AS TABLE t; CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA; DELETE FROM t WHERE id = 2`)
	to := testkit.NewPostgres(t)
	job := dbJob{from: tables.URL, to: to.URL}
	job.project(t, dbCopy("unfilled")).Run("run").WantExit(4).WantOutput("REFRESH MATERIALIZED VIEW")
	job.run(t, dbCopies("insert", "odd", "kept")...)
	testkit.EqualTables(t, tables, to, "odd", "kept")

	from, documents := testkit.NewMongo(t), testkit.NewMongo(t)
	from.Insert("orders", dbNumbered(3, `{"_id":%d,"items":["a","b"]}`)...)
	dbCommand(t, from, `{"create":"items","viewOn":"orders","pipeline":[{"$unwind":"$items"}]}`)
	dbCommand(t, from, `{"create":"later","viewOn":"orders","pipeline":[{"$match":{"_id":{"$gt":1}}}]}`)
	dbCommand(t, from, `{"create":"readings","timeseries":{"timeField":"at","metaField":"probe"}}`)
	from.Insert("readings", dbNumbered(7, `{"at":{"$date":"2020-01-0%dT00:00:00Z"},"probe":"p","value":%[1]d}`)...)
	dbJob{from: from.URL, to: to.URL, runtime: "partition_rows: 2"}.run(t, dbCopies("insert", "items", "later", "readings")...)
	to.Want("SELECT string_agg(_id || items, ' ' ORDER BY _id, items) FROM items", "1a 1b 2a 2b 3a 3b")
	to.Want("TABLE later ORDER BY 1", "2|{a,b}", "3|{a,b}")
	to.Want("SELECT count(*) FROM readings WHERE extract(day FROM at) = value AND probe = 'p'", "7")
	job = dbJob{from: from.URL, to: documents.URL}
	job.project(t, dbCopy("readings")).Run("plan").WantExit(0).WantOutput("becomes a plain collection")
	job.run(t, dbCopies("insert", "later", "readings")...)
	testkit.EqualCollections(t, from, documents, "later")
	// A time series keeps no order of fields.
	spelled := func(db *testkit.Mongo) (texts []string) {
		for _, document := range dbDocuments(t, db, "readings") {
			texts = append(texts, dbSpell(dbRaw(t, document)))
		}
		return texts
	}
	if want, got := spelled(from), spelled(documents); !slices.Equal(got, want) {
		t.Errorf("got the readings %s, want %s", got, want)
	}
}

func TestRowSecurityRefusesThePlanOnEitherSide(t *testing.T) {
	t.Parallel()
	reader := dbNewRole(t)
	const guard = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (id = 1); GRANT SELECT, INSERT ON t TO PUBLIC"
	from, to := dbPostgres(t, "CREATE TABLE t AS SELECT generate_series(1, 3) id;"+guard), testkit.NewPostgres(t)
	job := dbJob{from: reader.url(t, from), to: to.URL}
	job.project(t, dbCopy("t")).Run("run").WantExit(4).WantOutput("row-level security", "row_security: true")
	to.Want("SELECT to_regclass('t')", "NULL")
	job.fromOptions = "row_security: true"
	job.run(t, dbCopy("t"))
	to.Want("TABLE t", "1")

	to = dbPostgres(t, "CREATE TABLE t (id int);"+guard)
	to.Exec("GRANT CREATE ON DATABASE " + to.Name + " TO PUBLIC")
	job = dbJob{from: from.URL, to: reader.url(t, to), runtime: dbLetters}
	job.project(t, dbCopy("t")).Run("run").WantExit(4).WantOutput("row-level security", "row_security: true")
	job.toOptions = "row_security: true"
	if letters := job.run(t, dbCopy("t")).letters(); len(letters) != 2 {
		t.Errorf("want a dead letter for each row that the policy refuses, got %s", letters)
	}
	to.Want("TABLE t", "1")
}

func TestARolesTimeoutsAndALostConnectionDoNotStopARun(t *testing.T) {
	t.Parallel()
	loader := dbNewRole(t)
	from := loader.owns(t, "CREATE VIEW slow AS SELECT id FROM pg_sleep(1), generate_series(1, 5) id")
	to := loader.owns(t, "CREATE TABLE slow (id int CHECK (id > 1 OR pg_sleep(0.3) IS NOT NULL))")
	from.Exec("ALTER ROLE " + string(loader) + " SET idle_in_transaction_session_timeout = '200ms'; ALTER ROLE " + string(loader) + " SET statement_timeout = '200ms'")
	project := dbJob{from: loader.url(t, from), to: loader.url(t, to), runtime: dbSinksState}.project(t, dbCopy("slow"))
	process := project.Start("run")
	run := dbRun{t, project, process.RunID()}
	process.Await("the read of the rows", func() bool {
		return from.Text(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'PgSleep' AND query NOT ILIKE '%count(%'`) != ""
	})
	process.Wait().WantExit(0)
	to.Want("TABLE slow ORDER BY id", "1", "2", "3", "4", "5")
	if attempts := run.partitions()[0].Attempts; len(attempts) < 2 {
		t.Errorf("want a second attempt, got %s", attempts)
	}
}

func TestAKilledCursorIsNotTheEndOfTheData(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("t", dbNumbered(300, `{"_id":%d}`)...)
	project := dbJob{from: from.URL, to: to.URL, runtime: "batch_rows: 10, source_rows_per_sec: 150"}.project(t, dbCopy("t"))
	process := project.Start("run")
	run := dbRun{t, project, process.RunID()}
	process.Await("a cursor past its second batch", func() bool {
		cursors, err := from.Database.Client().Database("admin").Aggregate(t.Context(), bson.A{
			bson.M{"$currentOp": bson.M{"idleCursors": true}},
			bson.M{"$match": bson.M{"type": "idleCursor", "ns": from.Name + ".t", "cursor.nBatchesReturned": bson.M{"$gte": 2}}},
		})
		dbMust(t, err)
		defer cursors.Close(t.Context())
		if dbRows(t, to, "t") < 0 || !cursors.Next(t.Context()) {
			return false
		}
		kill := bson.D{{Key: "killCursors", Value: "t"}, {Key: "cursors", Value: bson.A{cursors.Current.Lookup("cursor", "cursorId")}}}
		dbMust(t, from.Database.RunCommand(t.Context(), kill).Err())
		return true
	})
	process.Wait().WantExit(0)
	to.Want("SELECT count(*), count(DISTINCT _id) FROM t", "300|300")
	if attempts := run.partitions()[0].Attempts; len(attempts) < 2 {
		t.Errorf("want a second attempt, got %s", attempts)
	}
}
