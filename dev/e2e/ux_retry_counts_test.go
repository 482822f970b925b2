package e2e

import (
	"regexp"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestARetryAddsNoPartitions(t *testing.T) {
	runsEach(t, map[string]string{"tied": "dedupe: true, ", "plain": ""}, func(t *testing.T, policy string) {
		from, to := dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (-1), (1)"), dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0))")
		run := dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbFlow("insert", "t", "t", policy+"key: [id], columns: {id: id}"))
		wantCounts := func(result testkit.Result, counts string) {
			t.Helper()
			if !regexp.MustCompile(` 1/1 +` + counts + `\n`).MatchString(result.WantExit(0).Stdout) {
				t.Errorf("want 1/1 partitions and the counts %s:\n%s", counts, result)
			}
		}
		wantCounts(run.project.Run("retry", "--dead-letters", run.id), "2 +1 +0 +1")
		to.Exec("ALTER TABLE t DROP CONSTRAINT t_id_check")
		wantCounts(run.project.Run("retry", "--dead-letters", run.id), "2 +2 +0 +0")
		wantCounts(run.project.Run("status", run.id), "2 +2 +0 +0")
		if partitions := run.partitions(); len(partitions) != 1 || partitions[0].Read != 2 {
			t.Errorf("the report has the partitions %+v", partitions)
		}
		verdictWantInReports(t, run.project, run.id, []string{"json"}, `"partitions_done": 1,`, `"extra_passes"`)
		verdictWantInReports(t, run.project, run.id, []string{"html"}, "of 1 partition<")
	})
}
