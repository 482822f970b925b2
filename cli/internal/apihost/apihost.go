// Package apihost lets the engine read and write systems that have no transactions, such as HTTP APIs. An API
// connector only builds requests and reads answers. This package decides what is sent, when, and whether it worked.
//
// To read, [Source] wraps a connector's pager. It fetches each page once (walk.go) and stores it (source.go).
//
// To write, a [Draft] first stores every request as a [Preview], which a person approves. [Sink] then wraps the
// connector's sender, and sends only those requests. Each row's progress is kept in its target's send log
// (sendlog.go). Start at delivery.go, which explains why no row is applied twice.
//
// Package apirun has the rules for a whole run, such as approval and the final checks.
package apihost

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Env is what all the API sources and sinks of a process share. It is filled in before they are used.
type Env struct {
	Store    core.StateStore
	Redactor *diag.Redactor
	// Run is the current run's id, and Approval the digest of its preview. With no run, pages are not stored.
	Run, Approval string
	// Key decrypts the run's stored pages. If SealPages is set, it also encrypts them.
	Key       seal.Key
	SealPages bool
	// NeedsPerson makes the error of a partition that has unknown sends, which a person must resolve.
	NeedsPerson func(diag.List) error
	// Liveness tells whether a process has ended.
	Liveness func(core.Owner) Liveness
	// Log, if set, gets a warning before each retry.
	Log *log.Logger
}

// Liveness says whether a process is still running.
type Liveness int

// The values of Liveness. A process on another machine is Unseen.
const (
	Unseen Liveness = iota
	Alive
	Gone
)

const (
	// maxTries bounds the tries of a call that fails, and maxThrottled those of one that the API tells to come back
	// later.
	maxTries     = 6
	maxThrottled = 24
	// firstPause is the wait after a first failure. longestWait bounds the waits that an API may ask for.
	firstPause  = 200 * time.Millisecond
	longestWait = 15 * time.Minute
)

// pause waits after a call's nth failure.
func (e *Env) pause(ctx context.Context, what string, n int, cause error) error {
	return retry.Backoff{First: firstPause, Log: e.Log}.Wait(ctx, what, n, cause)
}

// retry repeats a call that is safe to repeat. When it gives up it marks the error as permanent, so that the engine
// doesn't start again.
func (e *Env) retry(ctx context.Context, what string, tries int, call func() error) error {
	for try := 1; ; try++ {
		err := call()
		_, throttled := errors.AsType[*registry.Throttled](err)
		switch {
		case err == nil, ctx.Err() != nil, !throttled && !retry.Transient(err):
			return err
		case try >= tries && !throttled, try >= maxThrottled:
			return core.Classify(core.Permanent, err)
		}
		if err := e.pause(ctx, what, try, err); err != nil {
			return err
		}
	}
}

// withGrace returns a context that ends some time after ctx does, for work that should finish after Ctrl-C.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, func()) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = retry.Sleep(later, grace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

func tooLarge(what string, size, limit int) error {
	if size <= limit {
		return nil
	}
	return fmt.Errorf("the %s has %d bytes, and the connector's limit is %d", what, size, limit)
}
