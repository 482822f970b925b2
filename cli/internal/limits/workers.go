package limits

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ferry-migrate/ferry/core"
)

// workers counts the tasks that may run at once. The count falls when a server has no more connections to give.
type workers struct {
	free *semaphore.Weighted

	mu    sync.Mutex
	count int
	// retiring is how many busy workers are to be dropped when their tasks end.
	retiring int
}

func newWorkers(count int) *workers {
	return &workers{free: semaphore.NewWeighted(int64(count)), count: count}
}

func (w *workers) Acquire(ctx context.Context, n int64) error { return w.free.Acquire(ctx, n) }

func (w *workers) Release(n int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	retired := min(int(n), w.retiring)
	w.retiring -= retired
	w.free.Release(n - int64(retired))
}

// size is 1 for a [Retrier] that has no pool.
func (w *workers) size() int {
	if w == nil {
		return 1
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.count
}

// shrink drops one worker if there are still from of them. So when several tasks fail at once, only one worker is
// dropped.
func (w *workers) shrink(from int) (shrunk bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count != from {
		return false
	}
	if w.count--; !w.free.TryAcquire(1) {
		w.retiring++
	}
	return true
}

// holding marks a task that has a worker. The mutex lets only one of the task's goroutines at a time give that
// worker up and wait for another.
type holding struct {
	sync.Mutex
	// retrying is set for calls inside a [Retrier.Retry]. The outer call may hold connections and locks, so an inner
	// one must not wait for a worker.
	retrying bool
}

type holdingKey struct{}

// Holding marks the context of a task that has called [Pool.Reserve], so that its retries can wait for a worker again.
func Holding(ctx context.Context) context.Context {
	return context.WithValue(ctx, holdingKey{}, &holding{})
}

func outOfConnections(err error) bool { return errors.Is(err, core.ErrTooManyConnections) }

// makeRoom reacts to a server that has refused one more connection. It closes idle connections, drops a worker, and
// makes the task wait for a worker again. workers is their count when the call began. It reports whether there are
// fewer now.
func (r Retrier) makeRoom(ctx context.Context, task *holding, workers int, cause error) (fewer bool) {
	// A source's idle connections can count against the same limit as the sink's.
	r.Connections.CloseIdle()
	if workers == 1 {
		return false
	}
	if r.workers.shrink(workers) {
		if workers == r.Connections.Workers {
			r.Log.Warn("a server has no more connections to give, so going on with fewer workers", "cause", cause.Error())
		}
		r.Log.Debug("retiring a worker", "left", workers-1)
	}
	if task != nil {
		task.Lock()
		defer task.Unlock()
		r.workers.Release(1)
		// The task releases a worker when it ends, so it must have one. If ctx has ended, so have the other tasks.
		_ = r.workers.Acquire(context.WithoutCancel(ctx), 1)
	}
	return true
}

// Once makes one try at a call that a fleet's scheduler will repeat. Like Retry, it drops a worker if the server is
// out of connections.
func (r Retrier) Once(ctx context.Context, call func(context.Context) error) error {
	workers := r.workers.size()
	err := call(ctx)
	if outOfConnections(err) {
		r.makeRoom(ctx, nil, workers, err)
	}
	return err
}
