package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const dbThreeRows = `CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2), (3);`

func TestRowsThatATriggerSwallowsFailTheRun(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, dbThreeRows)
	target := dbPostgres(t, dbThreeRows+`CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER swallow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION swallow()`)
	job := dbJob{from: source.URL, to: target.URL, toOptions: "triggers: fire"}
	job.project(t, dbCopies("append", "t")...).Run("run").WantExit(7).WantOutput("discarded 3 of the rows")
}

func TestARuleCountsAsATrigger(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, dbThreeRows)
	target := dbPostgres(t, dbThreeRows+`CREATE TABLE other AS TABLE t; CREATE RULE wipe AS ON DELETE TO t DO ALSO DELETE FROM other WHERE id = OLD.id`)
	job := dbJob{from: source.URL, to: target.URL}
	job.project(t, dbCopies("replace", "t")...).Run("run").WantExit(4).WantOutput("`wipe`", "triggers: skip")
	job.toOptions = "triggers: skip"
	job.run(t, dbCopies("replace", "t")...)
	target.Want("SELECT count(*) FROM other", "3")
}

func TestAnUpsertDoesNotCascadeOutOfTheRun(t *testing.T) {
	t.Parallel()
	const users = `CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE);`
	source := dbPostgres(t, users+`INSERT INTO users VALUES (1, 'new')`)
	target := dbPostgres(t, users+`INSERT INTO users VALUES (1, 'old'); CREATE TABLE mails (email text REFERENCES users (email) ON UPDATE CASCADE); INSERT INTO mails VALUES ('old')`)
	dbJob{from: source.URL, to: target.URL}.project(t, dbCopies("upsert", "users")...).Run("run").WantExit(4).WantOutput("`mails_email_fkey` cascades")
	target.Want("TABLE mails", "old")
}

func TestAnEmptyTableThatRefersDoesNotBlockAReplace(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, dbThreeRows)
	target := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (9); CREATE TABLE votes (t int REFERENCES t ON DELETE CASCADE)`)
	done := dbJob{from: source.URL, to: target.URL}.run(t, dbCopies("replace", "t")...)
	target.Exec("INSERT INTO votes VALUES (1)")
	done.project.Run("run").WantExit(4).WantOutput("mode: sync")
	target.Want("SELECT sum(id), count(votes) FROM t LEFT JOIN votes ON votes.t = id", "6|1")
}

func TestAPublishedTableWithNoKeyIsReplacedOrRefusedAtOnce(t *testing.T) {
	t.Parallel()
	source, target := dbPostgres(t, dbThreeRows), dbPostgres(t, "CREATE PUBLICATION everything FOR ALL TABLES")
	done := dbJob{from: source.URL, to: target.URL}.run(t, dbCopies("replace", "t")...)
	done.project.Run("run").WantExit(4).WantOutput("`everything`", "REPLICA IDENTITY FULL")
	target.Exec("ALTER TABLE t REPLICA IDENTITY FULL")
	done.project.Run("run").WantExit(0)
}

// dbFreezeBehind starts a command while `t` is locked in some mode. Once it waits for that lock, it is frozen, and the lock is freed.
func dbFreezeBehind(t *testing.T, target *testkit.Postgres, mode string, project *testkit.Project, command ...string) *testkit.Process {
	t.Helper()
	release := dbHold(t, target, "LOCK TABLE t IN "+mode+" MODE")
	defer release()
	process := project.Start(command...)
	process.Await("a wait for the lock", func() bool {
		return dbRows(t, target, "pg_locks JOIN pg_database d ON d.oid = database WHERE datname = current_database() AND relation = 't'::regclass AND NOT granted") > 0
	})
	project.Freeze(process)
	return process
}

// dbOnceSilent repeats a command until the frozen process has been silent for its lease.
func dbOnceSilent(project *testkit.Project, command ...string) testkit.Result {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(300 * time.Millisecond) {
		if result := project.Run(command...); result.Exit != 4 && result.Exit != 8 || time.Now().After(deadline) {
			return result
		}
	}
}

func TestAFrozenUndoIsTakenOver(t *testing.T) {
	t.Parallel()
	source, target := dbPostgres(t, dbThreeRows), dbPostgres(t, "CREATE TABLE t (id int)")
	done := dbJob{from: source.URL, to: target.URL, runtime: "lease: 2s"}.run(t, dbCopy("t"))
	frozen := dbFreezeBehind(t, target, "ACCESS SHARE", done.project, "undo", done.id, "--yes")
	dbOnceSilent(done.project, "undo", done.id, "--yes").WantExit(0)
	target.Exec("INSERT INTO t VALUES (7)")
	frozen.Signal(syscall.SIGCONT)
	frozen.Wait()
	target.Want("TABLE t", "7")
}

func TestAFrozenReplaceIsTakenOver(t *testing.T) {
	t.Parallel()
	source, target := dbPostgres(t, dbThreeRows), dbPostgres(t, "CREATE TABLE t (id int); INSERT INTO t VALUES (0)")
	project := dbJob{from: source.URL, to: target.URL, runtime: "lease: 2s"}.project(t, dbCopies("replace", "t")...)
	frozen := dbFreezeBehind(t, target, "ROW EXCLUSIVE", project, "run")
	source.Exec("UPDATE t SET id = id * 10")
	dbOnceSilent(project, "run").WantExit(0).WantOutput("verified")
	frozen.Signal(syscall.SIGCONT)
	frozen.Wait().WantExit(8)
	target.Want("TABLE t ORDER BY id", "10", "20", "30")
}
