package sink_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/sink"
	"github.com/ferry-migrate/ferry/registry"
)

// dropCommitReply returns db as seen through a proxy that, while armed, passes a COMMIT on and hangs up on the client.
func dropCommitReply(t *testing.T, db *pgtest.Database, armed *atomic.Bool) *pgtest.Database {
	address, err := url.Parse(db.URL)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	upstream := net.JoinHostPort(db.Conn.Config().Host, address.Port())
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, upstream, armed)
		}
	}()
	proxied := *db
	address.Host, address.RawQuery = listener.Addr().String(), "sslmode=disable"
	proxied.URL = address.String()
	return &proxied
}

func relay(client net.Conn, upstream string, armed *atomic.Bool) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(client, server)
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := client.Read(buffer)
		if err != nil {
			_ = server.Close()
			return
		}
		drop := bytes.HasSuffix(buffer[:n], []byte("COMMIT\x00")) && armed.Swap(false)
		if drop {
			_ = client.Close()
		}
		if _, err := server.Write(buffer[:n]); err != nil || drop {
			return
		}
	}
}

func TestLostCommitReply(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	var armed atomic.Bool
	r := start(t, dropCommitReply(t, db, &armed), spec("t", insert, "", "v"))
	p, err := r.begin(r.attempt("t", 0))
	must(t, err)
	must(t, p.write([]row{{"x"}, {"x"}, {"y"}}))
	armed.Store(true)
	equal(t, registry.KindOf(p.commit()), registry.OutcomeUnknown)

	_, err = r.begin(r.attempt("t", 0))
	if committed, ok := errors.AsType[*registry.Committed](err); !ok || committed.Summary.Written != 3 {
		t.Fatalf("the repeat began with %v", err)
	}
	holds(t, db, "TABLE t ORDER BY v", "x x y")
}

func TestFrozenAttemptIsEndedOnlyByTheLeaseHolder(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).NewOwner()
	r := start(t, db, spec("t", insert, "", "v"))
	stale := r.attempt("t", 0)
	stale.CheckLease = func(context.Context) error { return registry.ErrStaleLease }
	_, err := r.begin(stale)
	equal(t, errors.Is(err, registry.ErrStaleLease), true)

	frozen, err := r.begin(r.attempt("t", 0))
	must(t, err)
	must(t, frozen.write([]row{{"frozen"}}))
	other := r.open("t", true)
	must(t, other.write([]row{{"other"}}))
	live, err := r.begin(r.attempt("t", 0))
	must(t, err)
	_, err = r.begin(stale)
	equal(t, errors.Is(err, registry.ErrStaleLease), true)

	must(t, live.write([]row{{"live"}}))
	must(t, live.commit())
	must(t, other.commit())
	equal(t, registry.KindOf(frozen.commit()), registry.Transient)
	holds(t, db, "TABLE t ORDER BY v", "live other")
}

func TestFrozenStepIsEndedOnlyByTheHolder(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	target := spec("t", insert, "id", "id")
	target.KeyUnique = true
	former := start(t, db, target)
	r := former.resumed()
	frozen, _, err := owntables.Schema{DB: db.Open()}.Begin(t.Context(), owntables.Request{
		Locks: []owntables.Lock{owntables.Exclusive("table", `"public"."t"`)}, Then: []string{"LOCK TABLE public.t IN EXCLUSIVE MODE"},
	})
	must(t, err)
	defer frozen.Rollback(context.Background())
	stale(t, former.prepare())
	must(t, frozen.Ping(t.Context()))
	r.succeed()
	holds(t, db, constraints("t"), "t_pkey")
}

type ledger struct{ err error }

func (l *ledger) RecordDone(ctx context.Context, conn *pgx.Conn, lease registry.Lease, _ registry.WriteSummary) error {
	_, err := conn.Exec(ctx, "INSERT INTO public.done VALUES ($1)", lease.Index)
	return errors.Join(err, l.err)
}

func TestLedgerCommitsWithTheRows(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE done (part int)")
	r, l := newRun(t, db, sink.Settings{}), &ledger{err: registry.ErrStaleLease}
	r.Sink = sink.New(db.Open(), sink.Settings{StateSchema: "_ferry"}, l)
	equal(t, r.Caps().Strategies[0], registry.TxnWithState)
	r.start(spec("t", insert, "", "v"))
	equal(t, errors.Is(r.put("t", []row{{"stale"}}), registry.ErrStaleLease), true)
	l.err = nil
	must(t, r.put("t", []row{{"kept"}}))
	holds(t, db, "SELECT v, part, (SELECT count(*) FROM _ferry.sink_receipts) FROM t, done", "kept|102|0")
}

func TestOfRunsStartedAtOnceExactlyOneCommits(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{"absent": "SELECT", "empty": "CREATE TABLE t (v text)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec(schema)
			runs, errs := make([]*run, 4), make([]error, 4)
			for i := range runs {
				runs[i] = newRun(t, db, sink.Settings{})
				must(t, runs[i].plan(spec("t", insert, "", "v")))
			}
			var group sync.WaitGroup
			for i, r := range runs {
				group.Go(func() { errs[i] = r.prepare() })
			}
			group.Wait()
			for i, err := range errs {
				if err == nil {
					must(t, runs[i].put("t", []row{{"x"}}))
				} else {
					equal(t, errors.Is(err, registry.ErrRecordChanged), true)
				}
			}
			holds(t, db, "TABLE t", "x")
		})
	}
}

func TestLaterRunTakesAnEmptyTableOverWithWhatWasPending(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE boss (id int PRIMARY KEY); CREATE TABLE staff (boss int REFERENCES boss, v text); CREATE INDEX by_v ON staff (v)`)
	fresh, staff := spec("fresh", insert, "id", "id"), spec("staff", insert, "", "boss", "v")
	fresh.KeyUnique = true
	first := newRun(t, db, sink.Settings{DropIndexes: true}).start(fresh, staff)
	holds(t, db, constraints("staff"), "")

	second := start(t, db, fresh, staff)
	_, err := first.begin(first.attempt("fresh", 0))
	stale(t, err)
	mentions(t, err, second.load.Run)
	stale(t, first.prepare())
	must(t, second.put("fresh", []row{{1}}))
	second.succeed()
	holds(t, db, constraints("fresh"), "fresh_pkey")
	holds(t, db, constraints("staff"), "staff_boss_fkey")
	holds(t, db, "SELECT indexname FROM pg_indexes WHERE tablename = 'staff'", "by_v")
}

func TestAttemptsRefuseATargetThatChanged(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	r := start(t, db, spec("t", insert, "", "id", "v"))
	must(t, r.put("t", numbered(1, 12_000)))
	equal(t, r.inspect("t", 5).Rows, 5)
	db.Exec("DELETE FROM t WHERE id > 4; ALTER TABLE t ADD more int")
	equal(t, r.inspect("t", 12_000).Rows, 4)
	must(t, r.put("t", numbered(5, 5)))

	for _, change := range [][2]string{
		{"ALTER TABLE t ALTER id TYPE real", "another type"},
		{"DROP TABLE t", "made anew"},
		{"CREATE TABLE t (id int, v text)", "made anew"},
	} {
		db.Exec(change[0])
		_, err := r.begin(r.attempt("t", 0))
		refused(t, err, change[1])
		refused(t, r.prepare(), change[1])
	}
	db.Exec("UPDATE _ferry.sink_format SET version = 99")
	_, err := r.Records(t.Context())
	equal(t, errors.Is(err, registry.ErrNewerFormat), true)
	db.Exec("DROP SCHEMA _ferry CASCADE")
	_, err = r.begin(r.attempt("t", 0))
	stale(t, err)
}
