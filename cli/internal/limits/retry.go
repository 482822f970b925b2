package limits

import (
	"context"
	"errors"
	"time"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/core"
)

const firstWait = 100 * time.Millisecond

// NeedsPerson is the error of a partition that can't be done until a person acts, as when an API's send is unknown.
// The flow's other partitions go on.
type NeedsPerson struct{ diag.List }

func (u NeedsPerson) Unwrap() error { return u.List }

// Transient reports whether what gave an error is worth repeating.
func Transient(err error) bool {
	return retry.Transient(err) || errors.Is(err, core.ErrSnapshotLost)
}

// gaveUp is a transient error that has outlasted all the tries of a [Retrier].
type gaveUp struct{ error }

func (g gaveUp) Unwrap() error { return g.error }

// Retrier repeats calls, and logs that it does.
type Retrier struct {
	Log         *log.Logger
	Connections *connect.Set
	// workers are those of the pool, if there is one.
	workers *workers
}

// Retry repeats a call for as long as its errors are transient, a bounded number of times.
// The call must be safe to repeat.
func (r Retrier) Retry(ctx context.Context, what string, call func(context.Context) error) error {
	task, _ := ctx.Value(holdingKey{}).(*holding)
	if task != nil {
		ctx = context.WithValue(ctx, holdingKey{}, &holding{retrying: true})
	}
	for try := 1; ; try++ {
		workers := r.workers.size()
		err := call(ctx)
		switch {
		case err == nil || ctx.Err() != nil || !Transient(err):
			return err
		case outOfConnections(err) && task != nil && task.retrying: // the outer Retry must free its connections first
			return err
		case outOfConnections(err) && r.makeRoom(ctx, task, workers, err):
			try-- // this can happen only once for each worker
			continue
		case try == retry.RestartTries:
			// An outer Retry must not start all over.
			return core.Classify(core.Permanent, gaveUp{err})
		}
		if err := (retry.Backoff{First: firstWait, Log: r.Log}).Wait(ctx, what, try, err); err != nil {
			return err
		}
	}
}

// Outlast repeats a call for as long as it fails because a [Retrier.Retry] inside it gave up, however long that is.
// It is for work that has no end of its own, such as following a source. The call must be safe to repeat.
func (r Retrier) Outlast(ctx context.Context, what string, call func(context.Context) error) error {
	for {
		err := call(ctx)
		if _, lasting := errors.AsType[gaveUp](err); !lasting || ctx.Err() != nil {
			return err
		}
		if err := (retry.Backoff{First: firstWait, Log: r.Log}).Wait(ctx, what, retry.RestartTries, err); err != nil {
			return err
		}
	}
}

// Fetch is Retry for a call that gives a value.
func Fetch[T any](ctx context.Context, r Retrier, what string, call func(context.Context) (T, error)) (value T, err error) {
	err = r.Retry(ctx, what, func(ctx context.Context) error {
		value, err = call(ctx)
		return err
	})
	return value, err
}

// Briefly returns a context of a few seconds that outlives ctx. It is for a last write to the state store after an
// interruption or a failure.
func Briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
}
