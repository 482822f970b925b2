package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestPagesOfAStandbyBehindAPoolerOutliveItsRestart(t *testing.T) {
	t.Parallel()
	primary, err := servers.StartPostgres(t.Context(), servers.PostgresOptions{})
	dbMust(t, err)
	dbCloseAtEnd(t, primary)
	// The child's rows have the same places as the parent's, and are not to be read with them.
	j := pagesJobOn(t, testkit.NewPostgresOn(t, primary.URL), pagesKey+"; CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES ('child', 0, '')", "ledger", dbCopy("t"))
	standby, err := primary.Standby(t.Context())
	dbMust(t, err)
	dbCloseAtEnd(t, standby)
	pooler, err := servers.StartPgBouncer(t.Context(), standby.URL, map[string]string{"server_round_robin": "1", "server_login_retry": "0"})
	dbMust(t, err)
	dbCloseAtEnd(t, pooler)
	j.Setenv("SRC", dbEditURL(t, j.source.URL, func(u *url.URL) { u.Host = pooler.Address() }))

	run := j.kill()
	dbMust(t, standby.Stop())
	dbMust(t, standby.Restart(t.Context()))
	j.source.Exec(pagesShuffle)
	j.Run("resume", run).WantExit(0)
	testkit.EqualQueries(t, j.source, "TABLE ONLY t", j.table, "TABLE t")
}

// fleetFetchesMovedRows has the leader lose its snapshot in mid-load, after rows have moved.
func fleetFetchesMovedRows(t *testing.T, f *fleetFixture) {
	f.source.Exec("DROP TABLE t; " + pagesTable(pagesRows) + pagesKey)
	for _, mode := range []string{"insert", "replace"} {
		f.Write(map[string]string{
			"flows/t.yaml": fmt.Sprintf(`flows: [{name: t, from: source.t, sink: target, mode: %s, to: {t: {columns: "*"}}}]`, mode),
			"runtime.yaml": "runtime: {state: {backend: postgres, connection: target}, workers: 2, partition_rows: 1000, source_rows_per_sec: 6000}",
		})
		worker := f.worker(f.Project)
		starter := f.Start(f.on("run")...)
		f.awaitRows(starter, "_ferry.partitions", 1)
		starter.Await("a partition", func() bool {
			return f.target.Text("SELECT count(summary) > 0 FROM _ferry.partitions WHERE run = $1", starter.RunID()) == "t"
		})
		f.source.Exec(pagesShuffle)
		f.source.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'ferry%'")
		starter.Wait().WantExit(0)
		worker.Kill()
		f.wantCopy()
		if pagesHaveRanges(f.source) {
			f.target.Want("SELECT count(*) FROM _ferry.partitions WHERE encode(plan, 'escape') ~ 'syncs|restages' AND run = '"+starter.RunID()+"'", "1")
		}
	}
}
