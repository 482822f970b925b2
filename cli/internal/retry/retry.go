// Package retry says which failures are worth another try, and how long to wait before it.
//
// Package limits repeats calls to databases with it, and package apihost calls to APIs. Each of
// those decides for itself when to give up.
package retry

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// RestartTries is how many tries outlast a database's restart. Their waits add up to about a minute and a half.
const RestartTries = 24

const longestWait = 5 * time.Second

// Count is how many calls this process has repeated after a wait.
var Count atomic.Int64

// Transient reports whether a connector has sorted err as a failure that may pass.
func Transient(err error) bool {
	kind := core.KindOf(err)
	return kind == core.Transient || kind == core.Unreachable || kind == core.OutcomeUnknown
}

// Backoff waits between tries. The waits double from First up to five seconds. Each varies by up to
// a quarter, so that workers which failed together don't all try again together.
type Backoff struct {
	First time.Duration
	// Log, if set, gets a warning before each wait.
	Log *log.Logger
}

// Wait waits after a call has failed so many times. what names the call, as in "reading the run's state".
func (b Backoff) Wait(ctx context.Context, what string, failures int, cause error) error {
	wait := b.after(failures)
	Count.Add(1)
	if b.Log != nil {
		b.Log.Warn("trying again: "+what, "in", wait.Round(time.Millisecond).String(), "cause", cause.Error())
	}
	return Sleep(ctx, wait)
}

func (b Backoff) after(failures int) (wait time.Duration) {
	waits := backoff.ExponentialBackOff{InitialInterval: b.First, MaxInterval: longestWait, Multiplier: 2, RandomizationFactor: 0.25}
	for range failures {
		wait = waits.NextBackOff()
	}
	return wait
}

// Sleep waits for a duration, or until ctx ends, and returns ctx.Err().
func Sleep(ctx context.Context, duration time.Duration) error {
	_ = registry.Sleep(ctx, duration) // that gives the cause, and callers here compare with context.Canceled
	return ctx.Err()
}
