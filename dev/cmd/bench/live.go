package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/dev/internal/scratch"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/servers"
)

// live is what a workload has that follows its source, from one server to another.
type live struct {
	// ferry are ferry's contenders.
	ferry []contender
	// seed fills the source after the workload's before. backlog changes it after a contender's.
	seed, backlog liveStep
	// check holds the target against the source, where the workload's checks can't.
	check liveStep
}

// liveRun is one run of a live workload.
type liveRun struct {
	tool.Shell
	rows int
}

type liveStep func(context.Context, liveRun) error

func scriptStep(script string) liveStep {
	return func(ctx context.Context, run liveRun) error { return runScript(ctx, run.Shell, script) }
}

// variable returns one of those that the run's scripts see.
func (r liveRun) variable(name string) string {
	at := slices.IndexFunc(r.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return r.Env[at][len(name)+1:]
}

const (
	seedEvents  = `psql -q -v rows=$ROWS -f "$DATA/events.sql" "$SOURCE_URL"`
	seedPgbench = `pgbench -q -i -s $(((ROWS + 99999) / 100000)) "$SOURCE_URL"
		psql -c 'ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY' "$SOURCE_URL"`
	pgbench = `PGOPTIONS='-c synchronous_commit=off' pgbench -n -M prepared -c 2`

	ferryCopy = `"$FERRY" copy --from "$SOURCE_URL" --to "$TARGET_URL" --id bench`
	ferryRun  = `"$FERRY" run --id bench`
)

func million(s system) dataset { return dataset{system: s, rows: 1_000_000} }

func pgbenchTables() []string {
	return []string{"TABLE pgbench_accounts", "TABLE pgbench_tellers", "TABLE pgbench_branches", "TABLE pgbench_history"}
}

func churnScript(transactions string) liveStep {
	return scriptStep(`psql -q -v ON_ERROR_STOP=1 -v rows=$ROWS -v transactions=` + transactions + ` -f "$DATA/churn.sql" "$SOURCE_URL"`)
}

func liveWorkloads() []workload {
	return slices.Concat(backlogWorkloads(), mongoBacklogWorkloads(), steadyWorkloads())
}

// backlogWorkloads time how fast a follower that has stopped catches up.
func backlogWorkloads() []workload {
	churn := func(name, transactions string) workload {
		return workload{name: name, before: seedEvents, live: catchingUp(ferryCopy, churnScript(transactions)), checks: []string{"TABLE events"}}
	}
	all := []workload{churn("churn", "$((ROWS / 10))"), churn("churn-at-once", "1"), {
		name: "pgbench", before: seedPgbench, checks: pgbenchTables(),
		live: catchingUp(ferryCopy, scriptStep(pgbench+` -t $((ROWS / 20)) "$SOURCE_URL"`)),
	}, {
		// Its peer only copies the two tables, and nests them in a view.
		name: "churn-nested", before: `psql -q -v rows=$ROWS -f "$DATA/shop.sql" "$SOURCE_URL"`, flows: "nested.yaml", checks: []string{"TABLE nested"},
		live: catchingUp(ferryRun, scriptStep(`psql -q -v ON_ERROR_STOP=1 -v rows=$ROWS -f "$DATA/shop-churn.sql" "$SOURCE_URL"`)),
	}}
	for i := range all {
		all[i].source, all[i].target, all[i].peers = million(postgres), postgres, []contender{resumedReplication()}
	}
	return all
}

// catchingUp has the same command load, and later catch up.
func catchingUp(command string, backlog liveStep) *live {
	return &live{backlog: backlog, ferry: withAndWithoutVerifying(command, func(command string) contender {
		return contender{before: command + " --once", script: command + " --once"}
	})}
}

func withAndWithoutVerifying(command string, contenderOf func(command string) contender) []contender {
	without, with := contenderOf(command+" --no-verify"), contenderOf(command)
	without.name, with.name = baseline, "ferry"
	return []contender{without, with}
}

func awaitInTarget(condition string) string {
	return `psql -c 'DO $$ BEGIN WHILE NOT (` + condition + `) LOOP PERFORM pg_sleep(0.01); COMMIT; END LOOP; END $$' "$TARGET_URL"` + "\n"
}

// logicalReplication is PostgreSQL's own, at work when its script starts.
func logicalReplication(script string) contender {
	return contender{
		name: "logical replication", needs: []string{"psql", "pg_dump"},
		// The server starts a worker at most every five seconds, unless it is told otherwise.
		before: `psql -c 'CREATE TABLE caught_up (id int)' "$SOURCE_URL"
			pg_dump --schema-only "$SOURCE_URL" | psql -q "$TARGET_URL"
			psql -c 'CREATE PUBLICATION bench FOR ALL TABLES' "$SOURCE_URL"
			psql -c "ALTER SYSTEM SET wal_retrieve_retry_interval = '10ms'" -c 'SELECT pg_reload_conf()' \
				-c "CREATE SUBSCRIPTION bench CONNECTION '$SOURCE_URL' PUBLICATION bench" "$TARGET_URL"
			` + awaitInTarget(`SELECT bool_and(srsubstate = $s$r$s$) FROM pg_subscription_rel`) + `psql -c ANALYZE "$TARGET_URL"` + "\n",
		// It has caught up when it has applied a row that was written last.
		script: script + `
			psql -c 'INSERT INTO caught_up VALUES (1)' "$SOURCE_URL"
			` + awaitInTarget("EXISTS (TABLE caught_up)"),
		after: `psql -c 'DROP SUBSCRIPTION bench' "$TARGET_URL"`,
	}
}

// resumedReplication is stopped while the backlog grows.
func resumedReplication() contender {
	c := logicalReplication(`psql -c 'ALTER SUBSCRIPTION bench ENABLE' "$TARGET_URL"`)
	c.before += `psql -c 'ALTER SUBSCRIPTION bench DISABLE' "$TARGET_URL"`
	return c
}

// runLive is runOnce with a source of the run's own, and checks the result against that as it is afterwards.
func (b *bench) runLive(ctx context.Context, w workload, c contender) (s sample, err error) {
	var cleanup tool.Cleanup
	defer func() { err = errors.Join(err, cleanup.Run()) }()
	source, err := b.newLiveSource(ctx, w.source.system, &cleanup)
	if err != nil {
		return s, err
	}
	b.sources[w.source] = source
	rows, err := strconv.Atoi(b.rows(w.source))
	if err != nil {
		return s, err
	}
	got, err := b.inFreshTarget(ctx, w, func(shell tool.Shell) (err error) {
		run := liveRun{shell, rows}
		checkpoint := func(ctx context.Context, _ liveRun) error { return b.checkpoint(ctx) }
		for _, step := range []liveStep{w.live.seed, scriptStep(c.before), w.live.backlog, checkpoint} {
			if err == nil && step != nil {
				err = step(ctx, run)
			}
		}
		if err == nil {
			s, err = run.measure(ctx, c)
		}
		if err = errors.Join(err, runScript(ctx, shell, c.after)); err != nil || w.live.check == nil || c.inGo != nil {
			return err
		}
		return w.live.check(ctx, run)
	})
	if err != nil {
		return s, err
	}
	want, err := source.digests(ctx, w.checks)
	if err != nil {
		return s, err
	}
	return s, w.compare(got, want)
}

// measure times a contender, unless its script writes the seconds that count to the file `seconds`.
func (r liveRun) measure(ctx context.Context, c contender) (s sample, err error) {
	if c.inGo != nil {
		timed, err := c.inGo(ctx, r)
		if err != nil {
			return s, err
		}
		began := time.Now()
		err = timed()
		return sample{seconds: time.Since(began).Seconds()}, err
	}
	if s, err = measure(ctx, r.Shell, c.script); err != nil {
		return s, err
	}
	written, err := os.ReadFile(filepath.Join(r.Dir, "seconds"))
	if errors.Is(err, os.ErrNotExist) {
		return s, nil
	} else if err == nil {
		s.seconds, err = strconv.ParseFloat(strings.TrimSpace(string(written)), 64)
	}
	return s, err
}

// newLiveSource starts its server the first time.
func (b *bench) newLiveSource(ctx context.Context, s system, cleanup *tool.Cleanup) (_ database, err error) {
	if s == postgres {
		if b.origin == nil {
			if b.origin, err = b.startPostgres(ctx); err != nil {
				return database{}, err
			}
		}
		return newPostgres(ctx, b.origin, cleanup)
	}
	if b.replicaSet == nil {
		if b.replicaSet, err = servers.StartMongo(ctx, servers.MongoOptions{Members: 1, CacheGB: 4}); err != nil {
			return database{}, err
		}
		b.cleanup.Add(b.replicaSet.Close)
	}
	db, err := scratch.NewMongo(b.replicaSet.URL)
	if err != nil {
		return database{}, err
	}
	cleanup.Add(db.Drop)
	return database{name: db.Name, url: db.URL, digest: db.Digest}, nil
}
