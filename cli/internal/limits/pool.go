// Package limits shares out a process's workers, connections, memory and rate limits among loading, verifying and
// dry runs.
//
// To run tasks side by side, use [Pool.Each], or [Pool.Reserve] for one at a time. To pass batches from a reader to
// a writer within the memory budget, use [Pool.Stream]. To keep to rows_per_sec, use [Pool.Throttle] and
// [Pool.ThrottleSource]. To repeat a call after a transient error, use [Retrier.Retry], which also goes on with
// fewer workers when a server runs out of connections.
package limits

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/charmbracelet/log"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// A batch of this size stays in a CPU's cache all the way from the source to the sink.
	largestBatch  = 512 << 10
	smallestBatch = 16 << 10
	// mostAhead is the most bytes that a source may prefetch. It is enough to hide the latency of a server on another
	// continent.
	mostAhead = 8 << 20
	// copies is how many copies of a record each stage holds at once. Reading holds the driver's bytes and arrays that
	// are growing. Writing holds the record as read, as shaped and as encoded.
	copies = 3
	// A partition between these sizes is worth its commit, and quick to repeat.
	leastPartitionBytes = 16 << 20
	mostPartitionBytes  = 256 << 20
)

// Pool is the resources of one process.
//
// Tasks can't deadlock on them. A task reserves all that it needs before it starts, and always in the same order.
// The only thing that it takes later is memory for a batch, which is freed as soon as that batch is written.
type Pool struct {
	Retrier
	Config   *config.Config
	Progress *progress.Board
	// Scratch is the directory for what doesn't fit in memory.
	Scratch string

	slots, writers         map[string]*semaphore.Weighted
	reading, inFlight      budget
	throttles              throttles
	batchBytes, aheadBytes int
	// largestBatch is the most bytes seen in one batch, which corrects a source's estimate of its rows.
	largestBatch *atomic.Int64
}

// budget is a number of bytes to share. A task that wants more than the whole budget gets all of it, and so runs
// alone.
type budget struct {
	size int64
	free *semaphore.Weighted
}

func newBudget(size int64) budget { return budget{size, semaphore.NewWeighted(size)} }

// NewPool divides the memory budget into eighths: three for batches being read, three for
// batches being shaped and written, and two for sorting.
func NewPool(cfg *config.Config, connections *connect.Set, logger *log.Logger, board *progress.Board, scratch string) *Pool {
	share := cfg.Runtime.MemoryBudget * 3 / 8
	p := &Pool{
		Config: cfg, Progress: board, Scratch: scratch,
		Retrier: Retrier{Log: logger, Connections: connections, workers: newWorkers(connections.Workers)},
		slots:   map[string]*semaphore.Weighted{}, writers: map[string]*semaphore.Weighted{},
		reading: newBudget(share), inFlight: newBudget(share),
		largestBatch: new(atomic.Int64),
		throttles:    newThrottles(cfg.Runtime, 1),
		batchBytes:   int(min(max(share/int64(2*copies*connections.Workers), smallestBatch), largestBatch)),
		aheadBytes:   int(min(share/int64(2*connections.Workers), mostAhead)),
	}
	for _, c := range connections.All {
		p.slots[c.Name] = semaphore.NewWeighted(int64(max(c.Max-c.Reserved(), 0)))
		if c.Sink != nil && c.Sink.Caps().SingleWriter {
			p.writers[c.Name] = semaphore.NewWeighted(1)
		}
	}
	return p
}

// SortMemory returns the memory that each sort may use, when so many run at once.
func (p *Pool) SortMemory(sorts int) int64 {
	return p.Config.Runtime.MemoryBudget / 4 / int64(max(sorts, 1))
}

// Goal returns the size of the partitions in which a flow reads an entity, or reads its targets back. An entity of
// few, large records is still cut finely enough to keep every worker busy.
func (p *Pool) Goal(flow *config.Flow, entity core.Entity) core.PartitionGoal {
	each := (entity.Rows/int64(p.Connections.Workers) + 1) * entity.RowBytes
	return core.PartitionGoal{Rows: flow.PartitionRows, Bytes: min(max(each, leastPartitionBytes), mostPartitionBytes)}
}

// Needs is what a task holds from start to end, besides a worker.
type Needs struct {
	// Connections counts them by name.
	Connections map[string]int
	// Writes names the connection that the task writes to, if any.
	Writes string
	// RowBytes is the size of the largest rows that it may read, or 0 if it reads none.
	RowBytes int64
}

// RowBytes is the room to keep for one record of an entity.
func RowBytes(entity core.Entity) int64 { return max(entity.RowBytes, entity.LargestRowBytes, 1) }

// One returns the needs of a task that reads from one connection.
func One(connection string, rowBytes int64) Needs {
	return Needs{Connections: map[string]int{connection: 1}, RowBytes: rowBytes}
}

// Reserve waits for a worker and all that a task needs.
func (p *Pool) Reserve(ctx context.Context, needs Needs) (release func(), err error) {
	type share struct {
		of interface {
			Acquire(context.Context, int64) error
			Release(int64)
		}
		amount int64
	}
	var shares []share
	if writer := p.writers[needs.Writes]; writer != nil {
		shares = append(shares, share{writer, 1})
	}
	for _, name := range slices.Sorted(maps.Keys(needs.Connections)) {
		shares = append(shares, share{p.slots[name], int64(needs.Connections[name])})
	}
	memory := copies * (int64(p.batchBytes) + needs.RowBytes)
	if needs.RowBytes > 0 {
		memory = max(memory, copies*p.largestBatch.Load(), (copies-1)*memory/copies+int64(p.aheadBytes))
	}
	memory = min(memory, p.reading.size)
	shares = append(shares, share{p.reading.free, memory}, share{p.workers, 1})

	held := 0
	release = func() {
		for _, s := range shares[:held] {
			s.of.Release(s.amount)
		}
	}
	for _, s := range shares {
		if err := s.of.Acquire(ctx, s.amount); err != nil {
			release()
			return nil, err
		}
		held++
	}
	return release, nil
}

// Each runs tasks 0 to n-1 side by side, each with what it needs. The first error ends the rest.
func (p *Pool) Each(ctx context.Context, n int, needs Needs, task func(ctx context.Context, i int) error) error {
	if err := p.checkCaps(needs); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range n {
		release, err := p.Reserve(groupCtx, needs)
		if err != nil {
			break
		}
		group.Go(func() error {
			defer release()
			return diag.Guard(func() error { return task(Holding(groupCtx), i) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// checkCaps refuses a task that would wait for ever, because a cap leaves it too few connections.
// A plan checks this for its partitions, but commands such as `profile` and `undo` make no plan.
func (p *Pool) checkCaps(needs Needs) error {
	for _, c := range p.Connections.All {
		if count := needs.Connections[c.Name]; count > 0 && c.Max < count+c.Reserved() {
			return diag.List{diag.New(diag.CapTooLow, c.CapAt, "`%s` needs at least %d connections, and is capped at %d", c.Name, count+c.Reserved(), c.Max).
				WithHelp("the state store, a snapshot and `id_for` keep %d of them", c.Reserved())}
		}
	}
	return nil
}

// Ask runs one call that reads from a connection, with retries.
func (p *Pool) Ask(ctx context.Context, connection, what string, call func(context.Context) error) error {
	return p.Each(ctx, 1, One(connection, 0), func(ctx context.Context, _ int) error { return p.Retry(ctx, what, call) })
}

// Alter runs one call that changes a sink's targets, with retries. It tells the call how many
// connections it may use: as many as are free just now.
func (p *Pool) Alter(ctx context.Context, sink, what string, call func(ctx context.Context, connections int) error) error {
	needs := One(sink, 0)
	needs.Writes = sink
	return p.Each(ctx, 1, needs, func(ctx context.Context, _ int) error {
		extra := 0
		for extra < p.workers.size()-1 && p.slots[sink].TryAcquire(1) {
			extra++
		}
		defer p.slots[sink].Release(int64(extra))
		return p.Retry(ctx, what, func(ctx context.Context) error { return call(ctx, min(1+extra, p.workers.size())) })
	})
}

// Share returns a view of the pool whose rate limits are divided by shares. A fleet uses it so that all its workers
// together keep to the limits.
func (p *Pool) Share(shares int) *Pool {
	shared := *p
	shared.throttles = newThrottles(p.Config.Runtime, shares)
	return &shared
}
