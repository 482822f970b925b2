package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	pagesRows = 8000
	// pagesSlow makes pagesRows last four seconds, and commit some in a quarter of one.
	pagesSlow = "source_rows_per_sec: 2000, workers: 1"
	pagesKey  = "ALTER TABLE t ADD PRIMARY KEY (id)"
	// pagesIndex doesn't prove the id unique.
	pagesIndex = "CREATE INDEX ON t (id)"
)

// pagesTable makes t, whose ids have nothing to do with the order of its rows. Each page has room for a few more.
func pagesTable(rows int) string {
	return fmt.Sprintf(`CREATE TABLE t (id text NOT NULL, n int, body text) WITH (autovacuum_enabled = off, fillfactor = 95);
		INSERT INTO t SELECT md5(n::text), n, repeat(md5((31 * n)::text), 4) FROM generate_series(1, %d) n; ANALYZE t;`, rows)
}

// pagesHaveRanges reports whether a server can read ranges of pages. An older one is cut by key.
func pagesHaveRanges(db *testkit.Postgres) bool {
	return db.Text("SELECT current_setting('server_version_num')::int >= 140000") == "t"
}

// pagesVisits returns how often the mean page of the tables named t… is visited during a call.
func pagesVisits(t *testing.T, db *testkit.Postgres, call func()) float64 {
	t.Helper()
	count := func() float64 {
		// A session's counts are in once it has ended. This one's come with its next statement.
		for db.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'ferry%'") != "0" {
			time.Sleep(10 * time.Millisecond)
		}
		visits, err := strconv.ParseFloat(db.Text(`SELECT sum(heap_blks_read + heap_blks_hit) / sum(pg_relation_size(relid) / 8192)
			FROM pg_statio_user_tables WHERE schemaname = 'public' AND relname LIKE 't%'`), 64)
		dbMust(t, err)
		return visits
	}
	before := count()
	call()
	return count() - before
}

// pagesSetUp runs statements in a session of their own, and waits for it to end, so that its visits are counted by then.
func pagesSetUp(t *testing.T, db *testkit.Postgres, sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), db.URL)
	dbMust(t, err)
	_, err = conn.Exec(t.Context(), "SET application_name = 'ferry test'; "+sql)
	dbMust(t, errors.Join(err, conn.Close(t.Context())))
}

func TestPagesAreReadAboutOnceInEachPass(t *testing.T) {
	const rows = 60_000
	partitioned := fmt.Sprintf(`CREATE TABLE t (id text PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
		CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('3') WITH (autovacuum_enabled = off);
		CREATE TABLE t2 PARTITION OF t DEFAULT WITH (autovacuum_enabled = off);
		INSERT INTO t SELECT md5(n::text), n, repeat(md5((31 * n)::text), 4) FROM generate_series(1, %d) n; ANALYZE t`, rows)
	runsEach(t, map[string]string{"random key": pagesTable(rows) + pagesKey, "no index": pagesTable(rows), "partitioned": partitioned}, func(t *testing.T, setUp string) {
		source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
		pagesSetUp(t, source, setUp)
		project := dbJob{from: source.URL, to: target.URL, runtime: "batch_rows: 4096, partition_rows: 6000, " + dbSinksState}.project(t, dbCopy("t"))
		var run string
		loading := pagesVisits(t, source, func() { run = project.Run("run", "--no-verify").WantExit(0).RunID() })
		pagesSetUp(t, target, "ALTER TABLE t SET (autovacuum_enabled = off)")
		var readingBack float64
		verifying := pagesVisits(t, source, func() {
			readingBack = pagesVisits(t, target, func() { project.Run("verify", run).WantExit(0) })
		})
		t.Logf("visits to each page: %.2f to load, %.2f to count and read again, %.2f to read back", loading, verifying, readingBack)
		if pagesHaveRanges(source) && (loading < 1 || loading > 1.5 || verifying > 3 || readingBack < 1 || readingBack > 1.5 || dbRows(t, target, "_ferry.partitions") < 8) {
			t.Error("want about ten partitions, and 1 to 1.5 visits in each pass")
		}
		testkit.EqualTables(t, source, target, "t")
	})
}

// pagesJob copies t from PostgreSQL to a table or a collection.
type pagesJob struct {
	*testkit.Project
	t       *testing.T
	source  *testkit.Postgres
	table   *testkit.Postgres
	mongo   *testkit.Mongo
	runtime string
}

func newPagesJob(t *testing.T, setUp, sink, flow string) *pagesJob {
	return pagesJobOn(t, testkit.NewPostgres(t), setUp, sink, flow)
}

func pagesJobOn(t *testing.T, source *testkit.Postgres, setUp, sink, flow string) *pagesJob {
	if source.Exec(pagesTable(pagesRows) + setUp); !pagesHaveRanges(source) {
		source.Exec(pagesIndex) // or it might be one partition
	}
	j := &pagesJob{t: t, source: source, runtime: "partition_rows: 500, batch_rows: 100, "}
	job := dbJob{from: j.source.URL}
	if sink == "mongo" {
		j.mongo = testkit.NewMongo(t)
		job.to = j.mongo.URL
	} else {
		j.table = testkit.NewPostgres(t)
		job.to, j.runtime = j.table.URL, j.runtime+map[string]string{"ledger": dbSinksState, "receipts": "state: {backend: file}"}[sink]+", "
	}
	j.Project = job.project(t, flow)
	j.pace("")
	return j
}

func (j *pagesJob) pace(more string) {
	j.Write(map[string]string{"runtime.yaml": "runtime: {" + j.runtime + more + "}\n"})
}

// loaded counts the rows that have arrived, staged ones included.
func (j *pagesJob) loaded() (rows int) {
	if j.mongo != nil {
		names, err := j.mongo.Database.ListCollectionNames(j.t.Context(), bson.M{"name": bson.M{"$regex": "^(t$|_ferry_staging)"}})
		dbMust(j.t, err)
		for _, name := range names {
			rows += len(dbDocuments(j.t, j.mongo, name))
		}
		return rows
	}
	for name := range strings.FieldsSeq(j.table.Text("SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname ~ '^(t$|sink_stage)'")) {
		rows += dbRows(j.t, j.table, name)
	}
	return rows
}

// startSlowly returns a run that has loaded a few partitions. Later processes are not throttled.
func (j *pagesJob) startSlowly(args ...string) *testkit.Process {
	j.pace(pagesSlow)
	process := j.Start(append([]string{"run"}, args...)...)
	process.RunID()
	process.Await("some partitions", func() bool { return j.loaded() > 1200 })
	j.pace("")
	return process
}

func (j *pagesJob) kill(args ...string) string {
	run := j.startSlowly(args...).Kill().WantExit(-1).RunID()
	if j.loaded() >= pagesRows {
		j.t.Fatal("the run had loaded everything before it was killed")
	}
	return run
}

func (j *pagesJob) wantCopy() {
	j.t.Helper()
	if j.mongo == nil {
		testkit.EqualQueries(j.t, j.source, "SELECT id, n, body FROM t", j.table, "SELECT id, n, body FROM t")
		return
	}
	var got []string
	for _, document := range dbDocuments(j.t, j.mongo, "t") {
		got = append(got, fmt.Sprint(document.Lookup("n").Int32(), "|", document.Lookup("body").StringValue()))
	}
	want := strings.Fields(j.source.Text("SELECT n, body FROM t"))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		j.t.Errorf("the %d documents are not the %d rows", len(got), len(want))
	}
}

const (
	// pagesShuffle moves rows from the first pages to the last and back, and changes no value.
	pagesShuffle = `UPDATE t SET n = n WHERE n <= 600; COMMIT; SELECT count(*) FROM t; UPDATE t SET n = n WHERE n > 7000`
	pagesRewrite = `CREATE INDEX by_body ON t (body); CLUSTER t USING by_body; DROP INDEX by_body`
	// pagesEdit changes rows on both sides of where the load stopped.
	pagesEdit = `UPDATE t SET body = 'new' WHERE n % 9 = 0; DELETE FROM t WHERE n % 100 = 1; INSERT INTO t VALUES ('0', 0, 'first'), ('g', -1, 'last')`
)

func TestPagesResumeGivesEachRowOnceWhateverHasMoved(t *testing.T) {
	type scene struct{ key, sink, mode, change string }
	runsEach(t, map[string]scene{
		"nothing":                 {pagesKey, "ledger", "insert", ""},
		"moves":                   {pagesKey, "ledger", "insert", pagesShuffle},
		"edits, receipts":         {pagesKey, "receipts", "insert", pagesEdit},
		"rewrite, receipts":       {pagesKey, "receipts", "insert", pagesRewrite},
		"edits, no key":           {"", "ledger", "insert", pagesEdit},
		"vacuum full, no key":     {"DELETE FROM t WHERE n < 50", "ledger", "insert", "VACUUM FULL t"},
		"edits, upsert":           {pagesKey, "ledger", "upsert", pagesEdit},
		"edits, replace":          {pagesKey, "ledger", "replace", pagesEdit},
		"rewrite, replace, index": {pagesIndex, "receipts", "replace", pagesRewrite},
		"moves, append":           {pagesKey, "receipts", "append", pagesShuffle},
		"edits, mongo":            {pagesKey, "mongo", "insert", pagesEdit},
		"moves, mongo":            {pagesKey, "mongo", "insert", pagesShuffle},
		"edits, mongo, no key":    {"", "mongo", "insert", pagesEdit},
		"rewrite, mongo":          {pagesKey, "mongo", "insert", pagesRewrite},
		"rewrite, mongo, upsert":  {pagesKey, "mongo", "upsert", pagesRewrite},
		"edits, mongo, replace":   {pagesIndex, "mongo", "replace", pagesEdit},
	}, func(t *testing.T, s scene) {
		definition := `columns: "*"`
		if s.key == pagesKey || s.key == pagesIndex {
			definition += ", key: [id]"
		}
		j := newPagesJob(t, s.key, s.sink, dbFlow(s.mode, "t", "t", definition))
		if !pagesHaveRanges(j.source) && s.change == pagesEdit { // ranges of a key keep the rows that they have loaded
			s.change = pagesShuffle
		}
		run := j.kill()
		if s.change != "" {
			j.source.Exec(s.change)
		}
		j.Run("resume", run).WantExit(0).WantOutput("verified")
		j.wantCopy()
		if report, rows := j.Report(run), dbRows(t, j.source, "t"); report.Read != rows || report.Written != rows {
			t.Errorf("read %d and wrote %d of %d records", report.Read, report.Written, rows)
		}
	})
}

func TestPagesSurviveTheLossOfTheirSnapshot(t *testing.T) {
	t.Parallel()
	j := newPagesJob(t, pagesKey, "ledger", dbCopy("t"))
	process := j.startSlowly()
	j.source.Exec(pagesShuffle)
	j.source.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'ferry%'")
	process.Await("more partitions", func() bool { return j.loaded() > 2500 })
	j.source.Exec("UPDATE t SET n = n WHERE n % 7 = 0")
	j.Run("resume", process.Kill().RunID()).WantExit(0).WantOutput("verified")
	j.wantCopy()
}

func TestPagesSyncDeletesNoRowOfTheApplication(t *testing.T) {
	runsEach(t, map[string]string{"key": pagesKey, "no key": ""}, func(t *testing.T, key string) {
		j := newPagesJob(t, key, "ledger", dbCopy("t"))
		run := j.kill("--no-verify")
		j.table.Exec("INSERT INTO t VALUES ('theirs', 0, '')")
		j.source.Exec(pagesShuffle)
		result := j.Run("resume", "--no-verify", run)
		j.table.Want("DELETE FROM t WHERE id = 'theirs' RETURNING n", "0")
		if key == "" && pagesHaveRanges(j.source) {
			result.WantExit(8).WantOutput("can't tell which of its rows are the run's", "--mode sync")
			result = j.Run("resume", "--no-verify", run)
		}
		result.WantExit(0)
		j.wantCopy()
	})
}

func TestPagesDeadLettersAreFoundWhereverTheyHaveMoved(t *testing.T) {
	type scene struct {
		key    string
		killed bool
	}
	runsEach(t, map[string]scene{"key": {pagesKey, false}, "no key": {"", false}, "after a sync": {pagesKey, true}}, func(t *testing.T, s scene) {
		j := newPagesJob(t, s.key, "ledger", dbFlow("insert", "t", "t", `columns: {id: id, n: n, body: body}`))
		j.table.Exec("CREATE TABLE t (id text PRIMARY KEY, n int CONSTRAINT picky CHECK (n % 1000 <> 7), body text)")
		j.runtime += runsLetters + ", "
		if j.pace(""); s.killed {
			run := j.kill("--id", "pages")
			j.source.Exec(pagesShuffle)
			j.Run("resume", run).WantExit(0)
		}
		run := j.Run("run", "--id", "pages").WantExit(0).RunID()
		j.source.Exec(pagesRewrite)
		for _, left := range []int{4, 0} {
			j.table.Exec(fmt.Sprintf("ALTER TABLE t DROP CONSTRAINT picky, ADD CONSTRAINT picky CHECK (n %% 1000 <> 7 OR n > %d)", 1000*left))
			j.Run("retry", "--dead-letters", run).WantExit(0)
			if report := j.Report(run); report.Read != pagesRows || report.Rejected != left {
				t.Errorf("read %d records and rejected %d, want %d rejected", report.Read, report.Rejected, left)
			}
		}
		j.wantCopy()
	})
}

func TestPagesFollowedLoadCatchesUpAfterAKill(t *testing.T) {
	type scene struct{ sink, change string }
	runsEach(t, map[string]scene{"edits": {"ledger", pagesEdit}, "rewrite, mongo": {"mongo", pagesRewrite}}, func(t *testing.T, s scene) {
		j := newPagesJob(t, pagesKey, s.sink, dbFlow("insert", "t", "t", `key: [id], columns: "*"`))
		run := j.kill("--follow")
		j.source.Exec(s.change)
		j.Run("resume", "--once", run).WantExit(0)
		j.wantCopy()
	})
}

func TestPagesLeaveIDsInTheOrderOfTheKey(t *testing.T) {
	t.Parallel()
	j := newPagesJob(t, pagesKey, "ledger", dbFlow("insert", "t", "t", `key: [id], columns: {id: "id_for('t', id)", old: id}`))
	j.Run("run").WantExit(0)
	j.table.Want(`SELECT count(*) FROM (SELECT id, rank() OVER (ORDER BY old COLLATE "C") FROM t) ranked WHERE id = rank`, fmt.Sprint(pagesRows))
}

func TestPagesResumeAgainAfterAKillWhileFetchingWhatHasMoved(t *testing.T) {
	runsEach(t, map[string]string{"insert": "insert", "replace": "replace"}, func(t *testing.T, mode string) {
		j := newPagesJob(t, pagesKey, "ledger", dbFlow(mode, "t", "t", `columns: "*"`))
		run := j.kill()
		j.source.Exec(pagesRewrite)
		j.pace(pagesSlow)
		process := j.Start("resume", run)
		process.Await("its second go", func() bool {
			return !pagesHaveRanges(j.source) || dbRows(t, j.table, "_ferry.partitions WHERE encode(plan, 'escape') ~ 'syncs|restages'") > 0
		})
		process.Kill().WantExit(-1)
		j.pace("")
		j.source.Exec(pagesShuffle)
		j.Run("resume", run).WantExit(0).WantOutput("verified")
		j.wantCopy()
	})
}
