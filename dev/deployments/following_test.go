package deployments

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/registry"
)

// tail follows the table t, which has one column and no key, so that each row must come exactly once.
type tail struct {
	t      *testing.T
	source registry.Source
	registry.Follower
	log registry.Log
	at  registry.Position
}

func startToFollow(t *testing.T, settings map[string]string) *servers.Postgres {
	t.Parallel()
	server := own(servers.StartPostgres(t.Context(), servers.PostgresOptions{Settings: settings}))(t)
	sql(t, server, `CREATE TABLE t (id int)`)
	return server
}

func planTail(t *testing.T, url string) *tail {
	t.Helper()
	source := reachPostgres(t, url).Source
	entities, err := source.Discover(t.Context(), []registry.EntityRequest{{Name: "t", All: true, Live: true}})
	check(t, err)
	entry := registry.LogEntry{Entity: entities[0], Selections: []registry.Selection{{Path: []string{"id"}, Type: entities[0].Fields[0].Type}}}
	return &tail{t: t, source: source, Follower: source.(registry.Follower), log: registry.Log{Run: "r", Entries: []registry.LogEntry{entry}}}
}

func openTail(t *testing.T, url string) *tail {
	t.Helper()
	f := planTail(t, url)
	var err error
	f.at, err = f.OpenLog(t.Context(), f.log, func(string) {})
	check(t, err)
	return f
}

// round is tried again, as the engine would, while the server is coming back.
func (f *tail) round() (ids []string, err error) {
	await(f.t, "a round", func() bool {
		ids, err = f.try()
		return err == nil || registry.KindOf(err) == registry.Permanent
	})
	return ids, err
}

func (f *tail) try() (ids []string, _ error) {
	round, err := f.BeginRound(f.t.Context(), f.log, f.at)
	if err != nil {
		return nil, err
	}
	defer round.Close()
	next, err := round.Changes(f.t.Context(), func(c registry.Changed) error {
		for row := range c.Batch.Rows {
			ids = append(ids, c.Batch.Columns[0].ValueStr(row))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	f.at = next
	return ids, f.Acknowledge(f.t.Context(), f.log, next)
}

func (f *tail) want(want ...string) {
	f.t.Helper()
	if got, err := f.round(); err != nil || !slices.Equal(got, want) {
		f.t.Fatalf("got %d rows, %.100s, and %v; want %.100s", len(got), fmt.Sprint(got), err, fmt.Sprint(want))
	}
}

func (f *tail) wantLost(cause string) {
	f.t.Helper()
	if _, err := f.round(); !errors.Is(err, registry.ErrHistoryLost) || !strings.Contains(err.Error(), cause) {
		f.t.Fatalf("got %v, want lost history and %q", err, cause)
	}
}

func (f *tail) wantPlan(parts ...string) {
	f.t.Helper()
	coverages, err := f.PlanLog(f.t.Context(), f.log)
	refusal, _ := errors.AsType[registry.Refusal](err)
	for _, part := range parts {
		if said := fmt.Sprint(coverages, []registry.Problem(refusal), err); !strings.Contains(said, part) {
			f.t.Errorf("the plan lacks %q: %s", part, said)
		}
	}
}

// stalled commits a statement in the background, and returns once that is waiting for a standby.
func stalled(t *testing.T, server *servers.Postgres, statement string) (wait func() error) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server.URL)
	check(t, err)
	var group errgroup.Group
	group.Go(func() error {
		defer conn.Close(context.Background())
		_, err := conn.Exec(t.Context(), statement)
		return err
	})
	await(t, "the commit to stall", func() bool {
		return sql(t, server, fmt.Sprint(`SELECT wait_event FROM pg_stat_activity WHERE pid = `, conn.PgConn().PID())) == "SyncRep"
	})
	return group.Wait
}

func TestACommitThatIsDecodedBeforeItIsVisibleIsCarried(t *testing.T) {
	primary := startToFollow(t, nil)
	standby := own(primary.SynchronousStandby(t.Context()))(t)
	f := openTail(t, primary.URL)
	check(t, standby.Stop())

	// The first is at the snapshot's xmax, and then in its list. The second is more than a stream keeps.
	first := stalled(t, primary, `INSERT INTO t VALUES (1)`)
	f.want()
	sql(t, primary, `SET synchronous_commit = local`, `INSERT INTO t VALUES (2)`)
	f.want("2")
	f.want()
	second := stalled(t, primary, `INSERT INTO t SELECT 3 FROM generate_series(1, 120000)`)
	f.want()

	// Another process finds both behind what was acknowledged, and doesn't repeat the one between them.
	next := planTail(t, primary.URL)
	next.at = f.at
	next.want()
	check(t, standby.Restart(t.Context()))
	check(t, errors.Join(first(), second()))
	next.want(append([]string{"1"}, slices.Repeat([]string{"3"}, 120000)...)...)

	check(t, standby.Stop())
	third := stalled(t, primary, `INSERT INTO t VALUES (4)`)
	next.want()
	check(t, standby.Restart(t.Context()))
	check(t, third())
	next.want("4")

	check(t, primary.FailOver(t.Context(), standby))
	next.wantLost("failed over")
	f = openTail(t, primary.URL)
	sql(t, standby, `INSERT INTO t VALUES (5)`)
	f.want("5")
}

// A slot waits for two generations of transactions. One of the third can commit before the slot is ready, and still not be visible.
func TestOpeningWaitsForACommitThatTheSlotLeavesOut(t *testing.T) {
	server := startToFollow(t, map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"})
	begin := func() *pgx.Conn {
		conn, err := pgx.Connect(t.Context(), server.URL)
		check(t, err)
		_, err = conn.Exec(t.Context(), `BEGIN; SELECT txid_current()`)
		check(t, err)
		return conn
	}
	awaitBlockedBy := func(conn *pgx.Conn) {
		await(t, "the slot to wait", func() bool {
			return sql(t, server, fmt.Sprint(`SELECT count(*) FROM pg_stat_activity WHERE `, conn.PgConn().PID(), ` = ANY (pg_blocking_pids(pid))`)) == "1"
		})
	}
	f, first := planTail(t, server.URL), begin()
	opened := make(chan error, 1)
	go func() {
		var err error
		f.at, err = f.OpenLog(t.Context(), f.log, func(string) {})
		opened <- err
	}()
	awaitBlockedBy(first)
	second := begin()
	check(t, first.Close(t.Context()))
	awaitBlockedBy(second)
	third := stalled(t, server, `SET synchronous_commit = on; INSERT INTO t VALUES (1)`)
	check(t, second.Close(t.Context()))
	await(t, "the slot", func() bool {
		return sql(t, server, `SELECT confirmed_flush_lsn IS NOT NULL FROM pg_replication_slots`) == "t"
	})
	select {
	case err := <-opened:
		t.Fatalf("the log opened, with %v, while a read would miss a row that the log lacks", err)
	case <-time.After(300 * time.Millisecond):
	}
	sql(t, server, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	check(t, errors.Join(third(), <-opened))
	f.want()
}

func TestACommitThatIsVisibleBeforeItIsFlushedIsNeitherMissedNorLost(t *testing.T) {
	server := startToFollow(t, map[string]string{
		"synchronous_commit": "off", "wal_writer_delay": "10s", "wal_writer_flush_after": "1GB", "autovacuum": "off", "bgwriter_delay": "10s",
	})
	f := openTail(t, server.URL)
	// The log's writer flushes one commit when it wakes, and then sleeps.
	insert := func(id int) {
		await(t, "a commit that is not flushed", func() bool {
			return sql(t, server, `SELECT pg_logical_emit_message(true, '', '')`, `SELECT pg_sleep(0.02)`, `SELECT pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()`) == "t"
		})
		sql(t, server, fmt.Sprintf(`INSERT INTO t VALUES (%d)`, id))
	}
	crash := func() {
		check(t, server.Kill())
		check(t, server.Restart(t.Context()))
	}
	insert(1)
	f.want("1")
	crash()
	f.want()

	insert(2)
	entry := f.log.Entries[0]
	request := registry.ReadRequest{Entity: entry.Entity, Selections: entry.Selections, Limits: registry.BatchLimits{Rows: 9, Bytes: 999}}
	check(t, reachPostgres(t, server.URL).Source.Read(t.Context(), request, func(registry.Batch) error { return nil }))
	crash()
	f.want("2")

	insert(3)
	snapshot, err := reachPostgres(t, server.URL).Source.(registry.Snapshotter).Snapshot(t.Context(), []registry.Entity{entry.Entity})
	check(t, err)
	snapshot.Close()
	crash()
	f.want("3")

	const current = `SELECT pg_current_snapshot()`
	f.want()
	before := sql(t, server, current)
	for range 5 {
		f.want()
	}
	if after := sql(t, server, current); after != before {
		t.Errorf("idle rounds moved the server from %s to %s", before, after)
	}
}

func TestFollowingAcrossWraparoundAndAShutdown(t *testing.T) {
	server := startToFollow(t, map[string]string{"autovacuum": "off"})
	sql(t, server, `VACUUM FREEZE`)
	check(t, server.SkipTo(t.Context(), 1<<32-32768))
	sql(t, server, `DO $$ BEGIN WHILE txid_current() < (1::int8 << 32) - 20 LOOP COMMIT; END LOOP; END $$`)
	f := openTail(t, server.URL)
	sql(t, server, `INSERT INTO t VALUES (1)`, `DO $$ BEGIN WHILE txid_current() < 1::int8 << 32 LOOP COMMIT; END LOOP; END $$`, `INSERT INTO t VALUES (2)`)
	f.want("1", "2")
	sql(t, server, `INSERT INTO t VALUES (3)`)
	check(t, server.Restart(t.Context())) // it waits for the open stream
	f.want("3")
}

func TestASlotThatRunsOutIsAnnouncedAndThenLost(t *testing.T) {
	server := startToFollow(t, map[string]string{"max_slot_wal_keep_size": "32MB"})
	f := openTail(t, server.URL)
	var warnings []string
	for range 5 {
		state, err := f.InspectLog(t.Context(), f.log)
		check(t, err)
		warnings = append(warnings, state.Warning)
		sql(t, server, `INSERT INTO t VALUES (1)`, `SELECT pg_switch_wal()`, `CHECKPOINT`)
	}
	if warnings[0] != "" || !strings.Contains(fmt.Sprint(warnings), "raise `max_slot_wal_keep_size`") || !strings.Contains(warnings[4], "has given up") {
		t.Errorf("the warnings were %q", warnings)
	}
	f.wantLost("given up")
	check(t, f.CloseLog(t.Context(), f.log))
}

func TestThePlanNamesEachSettingThatIsMissing(t *testing.T) {
	primary := startToFollow(t, map[string]string{"wal_level": "replica", "max_replication_slots": "1"})
	standby := own(primary.Standby(t.Context()))(t)
	sql(t, primary, `SELECT pg_create_physical_replication_slot('theirs')`)
	planTail(t, primary.URL).wantPlan("ALTER SYSTEM SET wal_level = logical", "1 of 1 are taken")
	planTail(t, standby.URL).wantPlan("is a standby", "wal_level")
}

func TestFollowingThroughAPoolerAndBesideAnyStandby(t *testing.T) {
	server := startToFollow(t, map[string]string{"synchronous_commit": "local"})
	pooler := own(servers.StartPgBouncer(t.Context(), server.URL, nil))(t)
	f := openTail(t, pooler.URL)
	sql(t, server, `INSERT INTO t VALUES (1)`)
	f.want("1")
	check(t, f.CloseLog(t.Context(), f.log))

	sql(t, server, `ALTER SYSTEM SET synchronous_standby_names = '*'`, `SELECT pg_reload_conf()`)
	await(t, "the setting", func() bool { return sql(t, server, `SHOW synchronous_standby_names`) == "*" })
	f = openTail(t, server.URL)
	f.wantPlan("name the standbys")
	sql(t, server, `INSERT INTO t VALUES (2)`)
	f.want("2")
	if got := sql(t, server, `SELECT count(*) FROM pg_stat_replication WHERE sync_state <> 'async' AND flush_lsn IS NOT NULL`); got != "0" {
		t.Error("commits could wait for ferry")
	}
}

func TestFollowingWithNoReplicationConnection(t *testing.T) {
	server := startToFollow(t, map[string]string{"max_wal_senders": "0"})
	f := openTail(t, server.URL)
	f.wantPlan("takes no replication connection", "PgBouncer")
	sql(t, server, `INSERT INTO t VALUES (1)`)
	f.want("1")
}

func TestABacklogThatOutgrowsTheTemporarySpaceIsStreamed(t *testing.T) {
	server := startToFollow(t, map[string]string{"temp_file_limit": "0"})
	f := openTail(t, server.URL)
	for range 3 {
		sql(t, server, `INSERT INTO t SELECT 1 FROM generate_series(1, 40000)`, `SELECT pg_switch_wal()`)
	}
	f.want(slices.Repeat([]string{"1"}, 120000)...)
	if !strings.Contains(string(server.Log()), "temp_file_limit") {
		t.Error("no peek was tried")
	}
}

func TestATableThatASubscriptionWritesCannotBeFenced(t *testing.T) {
	server := startToFollow(t, nil)
	sql(t, server, `CREATE DATABASE upstream TEMPLATE postgres`)
	upstream := &servers.Postgres{URL: strings.Replace(server.URL, "/postgres?", "/upstream?", 1)}
	sql(t, upstream, `CREATE PUBLICATION p FOR TABLE t`, `SELECT pg_create_logical_replication_slot('feed', 'pgoutput')`)
	sql(t, server, `CREATE SUBSCRIPTION feed CONNECTION '`+upstream.URL+`' PUBLICATION p WITH (create_slot = false, copy_data = false)`)
	f := planTail(t, server.URL)
	_, err := f.source.(registry.Fencer).PlanFence(t.Context(), f.log)
	refusal, _ := errors.AsType[registry.Refusal](err)
	if len(refusal) != 1 {
		t.Fatalf("got %v", err)
	}
	sql(t, server, strings.Split(refusal[0].Help, "`")[1])
	check(t, f.source.(registry.Fencer).InstallFence(t.Context(), f.log))
	check(t, f.source.(registry.Fencer).CloseFence(t.Context(), f.log))
}
