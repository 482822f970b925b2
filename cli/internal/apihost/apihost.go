// Package apihost hosts the drivers of systems without transactions. It makes a pager into a
// [Source] and a sender into a [Sink], and owns every decision about permission, progress and success.
//
// Start at delivery.go, which is why no row is applied twice.
package apihost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/charmbracelet/log"
	"golang.org/x/time/rate"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Env is what the hosts of one process share. It is filled in before they are used.
type Env struct {
	Store    core.StateStore
	Redactor *diag.Redactor
	// Run is the run at hand, and Approval its preview's digest. With no run, reading stores nothing.
	Run, Approval string
	// Key opens the run's stored pages, and seals them if SealPages.
	Key       seal.Key
	SealPages bool
	// Unsettled makes the error of a partition that waits for a person.
	Unsettled func(diag.List) error
	// Liveness tells whether a process has ended.
	Liveness func(core.Owner) Liveness
	// Log, if set, gets a warning before each retry.
	Log *log.Logger
}

// Liveness is what can be told of a process.
type Liveness int

// A process on another machine is Unseen.
const (
	Unseen Liveness = iota
	Alive
	Gone
)

const (
	// maxTries is for a call that fails, and maxThrottled for one that is told to come back later.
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

// retry repeats a call that is safe to repeat. What it gives up on, the engine does not repeat either.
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

// lingering gives a context that ends some time after ctx does, for work that is better finished.
func lingering(ctx context.Context, grace time.Duration) (context.Context, func()) {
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

// Line is the way to one connection's system, which its pager and its sender share.
type Line struct {
	env     *Env
	name    string
	api     registry.API
	limits  registry.Limits
	limiter *rate.Limiter

	mu sync.Mutex
	// notBefore is when the system said that it may be called again.
	notBefore time.Time
}

// NewLine does no I/O.
func NewLine(env *Env, connection string, api registry.API, limits registry.Limits) *Line {
	limits.Concurrency = max(limits.Concurrency, 1)
	limits.MaxPages, limits.MaxBytes = cmp.Or(limits.MaxPages, 1_000_000), cmp.Or(limits.MaxBytes, 16<<30)
	l := &Line{env: env, name: connection, api: api, limits: limits, limiter: rate.NewLimiter(rate.Inf, 1)}
	if limits.RequestsPerSec > 0 {
		l.limiter.SetLimit(rate.Limit(limits.RequestsPerSec))
	}
	return l
}

// turn waits until a request may be made, and gives the credential for it.
func (l *Line) turn(ctx context.Context, driver registry.Driver) (registry.Secret, error) {
	if err := l.limiter.Wait(ctx); err != nil {
		return registry.Secret{}, err
	}
	for {
		l.mu.Lock()
		wait := time.Until(l.notBefore)
		l.mu.Unlock()
		if wait <= 0 {
			break
		}
		if err := retry.Sleep(ctx, wait); err != nil {
			return registry.Secret{}, err
		}
	}
	credential, err := driver.Credential(ctx)
	l.env.Redactor.Add(credential.Expose())
	return credential, err
}

func (l *Line) checkWait(wait time.Duration) error {
	if wait > longestWait {
		return fmt.Errorf("`%s` asks for a wait of %s, and ferry waits %s at most; resume then", l.name, wait.Round(time.Second), longestWait)
	}
	return nil
}

// holdOff keeps every request back for as long as the system asked.
func (l *Line) holdOff(wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(min(wait, longestWait)); until.After(l.notBefore) {
		l.notBefore = until
	}
}

// ask makes a call that changes nothing, with retries.
func (l *Line) ask(ctx context.Context, driver registry.Driver, what string, call func(credential registry.Secret) error) error {
	return l.env.retry(ctx, what, maxTries, func() error {
		credential, err := l.turn(ctx, driver)
		if err == nil {
			err = call(credential)
		}
		if throttled, ok := errors.AsType[*registry.Throttled](err); ok {
			l.holdOff(throttled.Wait)
			return cmp.Or(l.checkWait(throttled.Wait), err)
		}
		return err
	})
}

func tooLarge(what string, size, limit int) error {
	if size <= limit {
		return nil
	}
	return fmt.Errorf("the %s has %d bytes, and the connector's limit is %d", what, size, limit)
}
