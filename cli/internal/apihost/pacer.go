package apihost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/registry"
)

// Pacer keeps one connection's requests within its rate limit, and holds them back when the API asks for a wait.
// The connection's pager and sender share one.
type Pacer struct {
	env     *Env
	name    string
	api     registry.API
	limits  registry.Limits
	limiter *rate.Limiter

	mu sync.Mutex
	// notBefore is the earliest time for the next request, as the API has asked.
	notBefore time.Time
}

// NewPacer does no I/O.
func NewPacer(env *Env, connection string, api registry.API, limits registry.Limits) *Pacer {
	limits.Concurrency = max(limits.Concurrency, 1)
	limits.MaxPages, limits.MaxBytes = cmp.Or(limits.MaxPages, 1_000_000), cmp.Or(limits.MaxBytes, 16<<30)
	p := &Pacer{env: env, name: connection, api: api, limits: limits, limiter: rate.NewLimiter(rate.Inf, 1)}
	if limits.RequestsPerSec > 0 {
		p.limiter.SetLimit(rate.Limit(limits.RequestsPerSec))
	}
	return p
}

// awaitTurn waits until a request may be made, and returns the credential for it.
func (p *Pacer) awaitTurn(ctx context.Context, endpoint registry.Driver) (registry.Secret, error) {
	if err := p.limiter.Wait(ctx); err != nil {
		return registry.Secret{}, err
	}
	for {
		p.mu.Lock()
		wait := time.Until(p.notBefore)
		p.mu.Unlock()
		if wait <= 0 {
			break
		}
		if err := retry.Sleep(ctx, wait); err != nil {
			return registry.Secret{}, err
		}
	}
	credential, err := endpoint.Credential(ctx)
	p.env.Redactor.Add(credential.Expose())
	return credential, err
}

func (p *Pacer) checkWait(wait time.Duration) error {
	if wait > longestWait {
		return fmt.Errorf("`%s` asks for a wait of %s, and ferry waits %s at most; resume then", p.name, wait.Round(time.Second), longestWait)
	}
	return nil
}

// holdOff keeps every request back for as long as the system asked.
func (p *Pacer) holdOff(wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(min(wait, longestWait)); until.After(p.notBefore) {
		p.notBefore = until
	}
}

// ask makes a call that changes nothing, with retries.
func (p *Pacer) ask(ctx context.Context, endpoint registry.Driver, what string, call func(credential registry.Secret) error) error {
	return p.env.retry(ctx, what, maxTries, func() error {
		credential, err := p.awaitTurn(ctx, endpoint)
		if err == nil {
			err = call(credential)
		}
		if throttled, ok := errors.AsType[*registry.Throttled](err); ok {
			p.holdOff(throttled.Wait)
			return cmp.Or(p.checkWait(throttled.Wait), err)
		}
		return err
	})
}
