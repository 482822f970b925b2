package state_test

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/registry"
)

// tap passes what the client sends through a function.
type tap struct {
	net.Conn
	write func(to net.Conn, message []byte) (int, error)
}

func (c tap) Write(message []byte) (int, error) { return c.write(c.Conn, message) }

func (p postgres) tapped(write func(net.Conn, []byte) (int, error)) *pgxpool.Pool {
	return p.pool(func(config *pgxpool.Config) {
		config.MaxConns = 1
		config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		config.ConnConfig.TLSConfig, config.ConnConfig.Fallbacks = nil, nil
		dial := config.ConnConfig.DialFunc
		config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return tap{conn, write}, err
		}
	})
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func TestHolderFrozenBeforeCommit(t *testing.T) {
	t.Parallel()
	b := newPostgres(t).backend()
	store := b.open()
	lease := leased(t, store)
	end := must(b.record(lease, oneRejected))

	ctx := within(t, 20*time.Second)
	check(t, store.Renew(ctx, ann.ID, long))
	check(t, store.Dismiss(ctx, ann.ID))
	check(t, store.Claim(ctx, bob, "run", nil, long))
	must(store.Acquire(ctx, registry.PartitionID{Run: "run", Flow: "flow", Index: 1}, bob.ID))
	const frozen = `select count(*) from pg_stat_activity where datname = current_database() and state = 'idle in transaction'`
	equal(t, b.count(frozen), 1) // so none of those calls needed its lock

	equal(t, must(store.Acquire(ctx, first, bob.ID)).Epoch, 2)
	if end(true) == nil {
		t.Error("the frozen holder woke and committed")
	}
	equal(t, len(rejections(t, store, "")), 0)
}

func TestRightfulHolderIsNotEvicted(t *testing.T) {
	t.Parallel()
	b := newPostgres(t).backend()
	ctx, store := within(t, 20*time.Second), b.open()
	stale := leased(t, store)
	takeOver(t, store)
	check(t, store.Claim(ctx, ann, "another", nil, long))
	end := must(b.record(must(store.Acquire(ctx, first, bob.ID)), oneRejected))

	results := [...]chan error{make(chan error, 1), make(chan error, 1), make(chan error, 1)}
	go func() { results[0] <- failure(store.Acquire(ctx, first, ann.ID)) }()
	go func() { results[1] <- store.RecordDone(ctx, stale, oneRejected) }()
	go func() { results[2] <- store.Release(ctx, stale, "", true) }()
	equal(t, as[*registry.Held](t, <-results[0]).Owner, bob)
	is(t, <-results[1], registry.ErrStaleLease)
	check(t, <-results[2])
	check(t, end(true))
	equal(t, firstState(t, store).Status, registry.PartitionDone)
}

// writes has a call of each method that writes, in an order that works after leased.
func writes(ctx context.Context) []func(registry.StateStore) error {
	second := registry.PartitionID{Run: "run", Flow: "flow", Index: 1}
	return []func(registry.StateStore) error{
		func(s registry.StateStore) error { return s.Claim(ctx, ann, "run", []string{"x"}, long) },
		func(s registry.StateStore) error { return s.CreateRun(ctx, "new", map[string][]byte{"a": nil}) },
		func(s registry.StateStore) error { return s.Put(ctx, "run", "a", nil) },
		func(s registry.StateStore) error {
			return s.AddPartitions(ctx, "run", registry.NewPartitions{Flow: "more", Parts: make([]registry.PlannedPartition, 1)})
		},
		func(s registry.StateStore) error { return failure(s.Acquire(ctx, second, ann.ID)) },
		func(s registry.StateStore) error {
			return s.RecordDone(ctx, registry.Lease{PartitionID: first, Epoch: 1}, oneRejected)
		},
	}
}

func TestHolderFrozenInsideAStoreTransaction(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	ctx := within(t, 30*time.Second)
	store, _ := storeOn(p.pool(func(config *pgxpool.Config) { config.MaxConns = 10 }))
	leased(t, store)

	var successors []func() error
	for i, write := range append(writes(ctx), func(s registry.StateStore) error { return failure(s.IDs(ctx, "map", []string{"k"}, 0)) }) {
		frozen, wake, woken := make(chan struct{}), make(chan struct{}), make(chan error)
		// The process sends all of its transaction but the COMMIT, and freezes.
		victim, _ := storeOn(p.tapped(func(to net.Conn, message []byte) (int, error) {
			if !bytes.Contains(message, []byte("pg_advisory_xact_lock")) {
				return to.Write(message)
			}
			cut := bytes.LastIndex(message, []byte("commit\x00"))
			n, _ := to.Write(message[:cut])
			close(frozen)
			<-wake
			rest, err := to.Write(message[cut:])
			return n + rest, err
		}))
		go func() { woken <- write(victim) }()
		<-frozen
		const holders = `select count(*) from pg_locks l join pg_database d on d.oid = l.database
			where locktype = 'advisory' and mode = 'ExclusiveLock' and datname = current_database()`
		for p.backend().count(holders) <= int64(i) {
			time.Sleep(5 * time.Millisecond)
		}
		successors = append(successors, func() error {
			err := write(store)
			close(wake)
			if got := <-woken; registry.KindOf(got) != registry.Transient {
				t.Errorf("write %d woke to %v, want a transient error", i, got)
			}
			return err
		})
	}
	var group errgroup.Group
	for _, successor := range successors {
		group.Go(successor)
	}
	check(t, group.Wait())
}

func TestEachWriteIsOneRoundTripAndLeavesNoSessionState(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	var trips atomic.Int64
	pool := p.tapped(func(to net.Conn, message []byte) (int, error) {
		trips.Add(1)
		return to.Write(message)
	})
	session := func() (settings string) {
		check(t, pool.QueryRow(t.Context(), `select (select string_agg(name || setting, ' ' order by name) from pg_settings where name !~ '\.')
			|| (select count(*) from pg_prepared_statements)
			|| (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())`,
			pgx.QueryExecModeExec).Scan(&settings))
		return settings
	}
	before := session()
	store, _ := storeOn(pool)
	leased(t, store)
	for i, write := range writes(t.Context()) {
		trips.Store(0)
		check(t, write(store))
		if trips.Load() != 1 {
			t.Errorf("write %d took %d round trips", i, trips.Load())
		}
	}
	equal(t, session(), before)
}

func TestCommitsAreDurableUnderARoleThatIsNot(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	b := p.backend()
	store := b.open()
	lease := leased(t, store)
	must(p.admin.Exec(t.Context(), `
		create function public.demand_durable() returns trigger language plpgsql as $$ begin
			if current_setting('synchronous_commit') = 'off' then raise 'this commit is not durable'; end if;
			return null;
		end $$;
		create constraint trigger durable after update on `+pgx.Identifier{oddSchema, "partitions"}.Sanitize()+`
		initially deferred for each row execute function public.demand_durable()`))
	check(t, store.Release(t.Context(), lease, "", false))
	check(t, must(b.record(must(store.Acquire(t.Context(), first, ann.ID)), oneRejected))(true))
}

func TestSchemaIsSharedWithTheSink(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	ctx := t.Context()
	must(p.admin.Exec(ctx, `revoke create on database `+p.role+` from `+p.role))
	store := p.backend().open()
	err := store.CreateRun(ctx, "run", nil)
	if err == nil || registry.KindOf(err) != registry.Permanent {
		t.Fatalf("with no right to create the schema, got %v", err)
	}

	sink := must(p.admin.Begin(ctx))
	defer sink.Rollback(ctx)
	must(sink.Exec(ctx, `select pg_advisory_xact_lock(hashtext('ferry schema'));
		create schema `+pgx.Identifier{oddSchema}.Sanitize()+` authorization `+p.role))
	created := make(chan error, 1)
	go func() { created <- store.CreateRun(ctx, "run", nil) }()
	time.Sleep(300 * time.Millisecond)
	check(t, sink.Commit(ctx))
	check(t, <-created)
}

func TestConnectionErrorsAreSorted(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	kind := func(adjust func(*pgxpool.Config)) registry.ErrorKind {
		store, _ := storeOn(p.pool(adjust))
		return registry.KindOf(failure(store.Runs(t.Context())))
	}
	equal(t, kind(func(config *pgxpool.Config) { config.ConnConfig.User += "_missing" }), registry.Denied)
	equal(t, kind(func(config *pgxpool.Config) {
		config.ConnConfig.DialFunc = func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
	}), registry.Unreachable)
}
