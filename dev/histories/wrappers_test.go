package histories

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry-migrate/ferry/cli"
	mongo "github.com/ferry-migrate/ferry/connector-mongo"
	postgres "github.com/ferry-migrate/ferry/connector-postgres"
	"github.com/ferry-migrate/ferry/core"
	sqlite "github.com/ferry-migrate/ferry/examples/connector-sqlite"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/pgstate"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

// ferry returns a command line whose connectors make their calls through the process.
func (p *process) ferry(source sourceConnector) *cli.Ferry {
	return cli.New().
		Register(registry.Typed(source)).
		Register(registry.Typed(connector[mongo.Options]{mongo.Connector{}, p})).
		Register(holdingState[postgres.Options, registry.Scoped[*pgxpool.Pool], *pgx.Conn](p, postgres.Connector{}, pgstate.Backend{})).
		Register(holdingState[sqlite.Options, *sql.DB, *sql.Tx](p, sqlite.Connector{}, sqlitestate.Backend{}))
}

type connector[O any] struct {
	registry.Connector[O]
	process *process
}

func (c connector[O]) Build(bc registry.BuildContext, options O, wants registry.Roles) (registry.Endpoints, error) {
	return c.process.wrap(c.Connector.Build(bc, options, wants))
}

type stateConnector[O, Pool, Conn any] struct {
	registry.StateCapable[O, Pool, Conn]
	backend registry.StateBackend[Pool, Conn]
	process *process
}

func holdingState[O, Pool, Conn any](p *process, real registry.StateCapable[O, Pool, Conn], backend registry.StateBackend[Pool, Conn]) registry.DynConnector {
	c := stateConnector[O, Pool, Conn]{real, backend, p}
	return registry.WithState[O, Pool, Conn](c, c)
}

func (c stateConnector[O, Pool, Conn]) Build(bc registry.BuildContext, options O, wants registry.Roles) (registry.Endpoints, error) {
	return c.process.wrap(c.StateCapable.Build(bc, options, wants))
}

func (c stateConnector[O, Pool, Conn]) BuildWithLedger(
	bc registry.BuildContext, options O, wants registry.Roles, pool Pool, ledger registry.Ledger[Conn],
) (registry.Endpoints, error) {
	return c.process.wrap(c.StateCapable.BuildWithLedger(bc, options, wants, pool, ledger))
}

func (c stateConnector[O, Pool, Conn]) Open(pool Pool) (registry.StateStore, registry.Ledger[Conn]) {
	real, ledger := c.backend.Open(pool)
	return store{real.(wholeStore), c.process}, ledger
}

// wrap gives a sink a wrapper with the same abilities.
func (p *process) wrap(endpoints registry.Endpoints, err error) (registry.Endpoints, error) {
	real := endpoints.Sink
	if real == nil || err != nil {
		return endpoints, err
	}
	base := sink{real.(commonSink), p}
	endpoints.Sink = base
	if publishing, ok := real.(publishingAbilities); ok {
		endpoints.Sink = publishingSink{base, publishing}
		if reserving, ok := real.(reservingAbilities); ok {
			endpoints.Sink = reservingSink{publishingSink{base, publishing}, reserving}
		}
	}
	for method := range reflect.TypeOf(real).Methods() {
		if _, ok := reflect.TypeOf(endpoints.Sink).MethodByName(method.Name); !ok && slices.Contains(otherAbilities, method.Name) {
			return endpoints, fmt.Errorf("the test's wrapper hides the sink's method %s", method.Name)
		}
	}
	return endpoints, nil
}

// otherAbilities names a method of each ability that only some sinks have.
var otherAbilities = []string{"Publish", "Complete", "Audit", "ReserveIDs"}

type commonSink interface {
	core.Sink
	core.ReadBacker
	core.RowChecker
	core.Keeper
	core.Changer
	core.Undoer
	core.RowScanner
	core.MaxFinder
}

type sink struct {
	commonSink
	process *process
}

func (s sink) Plan(ctx context.Context, specs []core.TargetSpec) ([]core.TargetPlan, error) {
	if s.process.forgets {
		specs = slices.Clone(specs)
		for i := range specs {
			specs[i].Inherited = nil
		}
	}
	return s.commonSink.Plan(ctx, specs)
}

func (s sink) Inspect(ctx context.Context, requests []core.InspectRequest) ([]core.TargetState, error) {
	if p := s.process; requests[0].Count > 0 && p.did("SwapRecords") && !p.changes() {
		p.recounted.Store(true)
	}
	states, err := s.commonSink.Inspect(ctx, requests)
	for i := 0; s.process.spoil != nil && i < len(states); i++ {
		s.process.spoil(&states[i].Record)
	}
	return states, err
}

func (s sink) SwapRecords(ctx context.Context, records []core.TargetRecord) error {
	return s.process.do("SwapRecords", func() error { return s.commonSink.SwapRecords(ctx, records) })
}

func (s sink) Prepare(ctx context.Context, load core.Load, committed map[string]int64) error {
	return s.process.do("Prepare", func() error { return s.commonSink.Prepare(ctx, load, committed) })
}

func (s sink) Finish(ctx context.Context, load core.Load) error {
	return s.process.do("Finish", func() error { return s.commonSink.Finish(ctx, load) })
}

func (s sink) PartitionTarget(ctx context.Context, target core.TargetPlan, goal core.PartitionGoal) ([]core.Partition, error) {
	return fetch(s.process, "PartitionTarget", func() ([]core.Partition, error) { return s.commonSink.PartitionTarget(ctx, target, goal) })
}

func (s sink) Undo(ctx context.Context, load core.Load) error {
	return s.process.do("Undo", func() error { return s.commonSink.Undo(ctx, load) })
}

// transaction is what an attempt and a set of changes share.
type transaction struct {
	process *process
	abort   func(context.Context)
	// ended is called once the transaction holds no lock.
	ended func()
	// rollsBack means that the system undoes the transaction of a process that dies.
	rollsBack bool
}

func (s sink) begin(ctx context.Context, begin func() (abort func(context.Context), _ error)) (*transaction, error) {
	t := &transaction{process: s.process, rollsBack: slices.Contains(s.Caps().Modes, core.ModeAppend)}
	err := s.process.do("Begin", func() (err error) {
		if t.abort, err = begin(); err == nil {
			s.process.transactions.Add(1)
			t.ended = sync.OnceFunc(func() { s.process.transactions.Add(-1) })
		}
		return err
	})
	if err != nil && t.ended != nil {
		t.Abort(ctx)
	}
	return t, err
}

func (t *transaction) commit(commit func() error) error {
	return t.process.do("Commit", func() error {
		err := commit()
		if err == nil {
			t.ended()
			t.abort = func(context.Context) {}
		}
		return err
	})
}

func (t *transaction) Abort(ctx context.Context) {
	if t.rollsBack || !t.process.dead.Load() {
		t.abort(ctx)
	}
	t.ended()
}

type attempt struct {
	*transaction
	real core.SinkTxn
}

func (s sink) Begin(ctx context.Context, a core.Attempt) (core.SinkTxn, error) {
	var real core.SinkTxn
	t, err := s.begin(ctx, func() (_ func(context.Context), err error) {
		real, err = s.commonSink.Begin(ctx, a)
		return func(ctx context.Context) { real.Abort(ctx) }, err
	})
	return attempt{t, real}, err
}

func (a attempt) Write(ctx context.Context, rows []core.Rows) error {
	return a.process.do("Write", func() error { return a.real.Write(ctx, rows) })
}

func (a attempt) Commit(ctx context.Context, summary core.WriteSummary) error {
	return a.commit(func() error { return a.real.Commit(ctx, summary) })
}

func (a attempt) Tidy(ctx context.Context) error {
	if tidier, ok := a.real.(core.Tidier); ok {
		return tidier.Tidy(ctx)
	}
	return nil
}

type changes struct {
	*transaction
	real core.ChangeTxn
}

func (s sink) BeginChanges(ctx context.Context, load core.Load) (core.ChangeTxn, error) {
	var real core.ChangeTxn
	t, err := s.begin(ctx, func() (_ func(context.Context), err error) {
		real, err = s.commonSink.BeginChanges(ctx, load)
		return func(ctx context.Context) { real.Abort(ctx) }, err
	})
	return changes{t, real}, err
}

func (c changes) Put(ctx context.Context, target int, rows core.Batch) error {
	return c.process.do("Write", func() error { return c.real.Put(ctx, target, rows) })
}

func (c changes) Delete(ctx context.Context, target int, keys core.Batch) error {
	return c.process.do("Write", func() error { return c.real.Delete(ctx, target, keys) })
}

func (c changes) Commit(ctx context.Context) error {
	return c.commit(func() error { return c.real.Commit(ctx) })
}

type publishingAbilities interface {
	core.Publisher
	core.Completer
}

type publishingSink struct {
	sink
	real publishingAbilities
}

func (s publishingSink) Publish(ctx context.Context, load core.Load) error {
	return s.process.do("Publish", func() error { return s.real.Publish(ctx, load) })
}

func (s publishingSink) Complete(ctx context.Context, load core.Load) ([]core.Problem, error) {
	return fetch(s.process, "Complete", func() ([]core.Problem, error) { return s.real.Complete(ctx, load) })
}

type reservingAbilities interface {
	core.IDReserver
	core.RepeatableIDReserver
	core.Auditor
}

type reservingSink struct {
	publishingSink
	reservingAbilities
}

func (s reservingSink) ReserveIDs(ctx context.Context, target string, above int64, count int) (core.Reservation, error) {
	return fetch(s.process, "ReserveIDs", func() (core.Reservation, error) { return s.reservingAbilities.ReserveIDs(ctx, target, above, count) })
}

func (s reservingSink) ReserveIDsOnce(ctx context.Context, batch, target string, above int64, count int) (core.Reservation, error) {
	return fetch(s.process, "ReserveIDs", func() (core.Reservation, error) {
		return s.reservingAbilities.ReserveIDsOnce(ctx, batch, target, above, count)
	})
}

type wholeStore interface {
	core.StateStore
	core.IDStore
	core.BookStore
}

// store passes each write through the process. Renew is only stopped by a kill, since the sink's calls may make it.
type store struct {
	wholeStore
	process *process
}

func (s store) Renew(ctx context.Context, owner string, ttl time.Duration) error {
	if s.process.dead.Load() {
		return context.Canceled
	}
	return s.wholeStore.Renew(ctx, owner, ttl)
}

func (s store) CreateRun(ctx context.Context, run string, values map[string][]byte) error {
	return s.process.do("CreateRun", func() error { return s.wholeStore.CreateRun(ctx, run, values) })
}

func (s store) Put(ctx context.Context, run, name string, value []byte) error {
	return s.process.do("Put", func() error { return s.wholeStore.Put(ctx, run, name, value) })
}

func (s store) Dismiss(ctx context.Context, owner string) error {
	return s.process.do("Dismiss", func() error { return s.wholeStore.Dismiss(ctx, owner) })
}

func (s store) AddPartitions(ctx context.Context, run string, flows ...core.NewPartitions) error {
	return s.process.do("AddPartitions", func() error { return s.wholeStore.AddPartitions(ctx, run, flows...) })
}

func (s store) Acquire(ctx context.Context, id core.PartitionID, owner string) (core.Lease, error) {
	return fetch(s.process, "Acquire", func() (core.Lease, error) { return s.wholeStore.Acquire(ctx, id, owner) })
}

func (s store) RecordDone(ctx context.Context, lease core.Lease, summary core.WriteSummary) error {
	return s.process.do("RecordDone", func() error { return s.wholeStore.RecordDone(ctx, lease, summary) })
}

func (s store) Release(ctx context.Context, lease core.Lease, cause string, failed bool) error {
	return s.process.do("Release", func() error { return s.wholeStore.Release(ctx, lease, cause, failed) })
}

func (s store) IDs(ctx context.Context, name string, keys []string, floor int64) ([]int64, error) {
	return fetch(s.process, "IDs", func() ([]int64, error) { return s.wholeStore.IDs(ctx, name, keys, floor) })
}

func (s store) GiveIDs(ctx context.Context, name string, keys []string, ids []int64) ([]int64, error) {
	return fetch(s.process, "IDs", func() ([]int64, error) { return s.wholeStore.GiveIDs(ctx, name, keys, ids) })
}
