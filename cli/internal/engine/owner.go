package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// renewals is how many times an owner renews its lease on a run within `runtime.lease`.
	renewals = 5
	// dyingTime is how long a process that was just killed may take to go.
	dyingTime = 300 * time.Millisecond
)

// waitForOwner is given to [takeRun] in place of a code to refuse with, to have it wait for a live owner.
const waitForOwner diag.Code = ""

// ownership is a process's hold on a run and its targets.
type ownership struct {
	core.Owner
	pipe    *pipeline.Pipeline
	store   core.StateStore
	run     string
	lock    *flock.Flock
	stop    context.CancelCauseFunc
	stopped chan struct{}
}

// takeRun makes this process the owner of a run and its targets, and renews that lease until Release. The context that it returns
// ends if another process takes over. If a live process has the run, takeRun refuses with the code busy, or waits if that is
// [waitForOwner].
func takeRun(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, lockDir string, busy diag.Code) (*ownership, context.Context, error) {
	o := &ownership{pipe: pipe, store: j.Store, run: j.Run, stopped: make(chan struct{})}
	o.ID, o.PID = rand.Text(), os.Getpid()
	o.Host, _ = os.Hostname() // with none, a dead process is merely waited out
	o.Lock = filepath.Join(lockDir, o.ID+".lock")
	o.lock = flock.New(o.Lock)
	if _, err := o.lock.TryLock(); err != nil {
		o.pipe.Log.Debug("could not lock a file, so a resume will have to wait for the lease", "cause", err.Error())
		_ = os.Remove(o.Lock)
		o.Lock = ""
	}
	if err := o.acquire(ctx, j, busy); err != nil {
		o.dismiss() // the lease may have been stored despite the error
		return nil, nil, pipe.Connections.ExplainStore(err)
	}
	ctx, o.stop = context.WithCancelCause(ctx)
	go o.renew(ctx)
	return o, ctx, nil
}

func (o *ownership) acquire(ctx context.Context, j *journal.Journal, busy diag.Code) error {
	var addresses []string
	for _, flow := range j.Plan.Flows {
		addresses = append(addresses, flow.Addresses...)
	}
	var last *core.Held
	for {
		err := o.store.Claim(ctx, o.Owner, j.Run, addresses, o.pipe.Config.Runtime.Lease)
		held, ok := errors.AsType[*core.Held](err)
		if !ok {
			return err
		}
		dead, known := isDead(held.Owner, dyingTime)
		switch sameOwner := last != nil && last.Owner.ID == held.Owner.ID; {
		case dead:
			if err := o.store.Dismiss(ctx, held.Owner.ID); err != nil {
				return err
			}
			_ = os.Remove(held.Owner.Lock)
			continue
		case busy != waitForOwner && (known || sameOwner && held.ExpiresIn > last.ExpiresIn):
			return refuseLive(held, busy)
		case !sameOwner:
			o.pipe.Log.Info("waiting to see whether another process is alive", "pid", held.Owner.PID, "host", held.Owner.Host, "at_most", held.ExpiresIn.Round(time.Second).String())
		}
		last = held
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// isLive reports whether a process is working on a run, as far as can be told at once.
func isLive(info core.RunInfo) bool {
	if info.Owner == nil {
		return false
	}
	dead, _ := isDead(*info.Owner, time.Millisecond)
	return !dead
}

// isDead reports whether a process has released its lock file, or does so within the wait. known is false for a process on another
// machine, which can only be judged by whether it renews its lease.
func isDead(owner core.Owner, wait time.Duration) (dead, known bool) {
	if host, err := os.Hostname(); err != nil || owner.Host != host || filepath.Base(owner.Lock) != owner.ID+".lock" {
		return false, false
	}
	lock := flock.New(owner.Lock, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	for deadline := time.Now().Add(wait); ; time.Sleep(10 * time.Millisecond) {
		if free, err := lock.TryRLock(); free || err != nil || time.Now().After(deadline) {
			return free, err == nil
		}
	}
}

func refuseLive(held *core.Held, code diag.Code) diag.List {
	problem := diag.New(code, diag.Position{}, "run %s is live, in process %d on %s", held.Run, held.Owner.PID, held.Owner.Host)
	if held.Address != "" {
		problem.Message += ", and is writing " + held.Address
	}
	return diag.List{problem.WithHelp("wait for it or stop it; if it is frozen, its lease on the run ends in %s", held.ExpiresIn.Round(time.Second))}
}

func (o *ownership) renew(ctx context.Context) {
	defer close(o.stopped)
	ttl := o.pipe.Config.Runtime.Lease
	ticker := time.NewTicker(ttl / renewals)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// A failed renewal is not fatal: the run stays ours until another process takes it.
		callCtx, cancel := context.WithTimeout(ctx, ttl)
		if err := o.Confirm(callCtx); err != nil {
			o.pipe.Log.Debug("could not renew the lease", "cause", err.Error())
		}
		cancel()
	}
}

// Confirm renews the lease now. If another process has taken over, it ends the context that takeRun returned.
func (o *ownership) Confirm(ctx context.Context) error {
	err := o.store.Renew(ctx, o.ID, o.pipe.Config.Runtime.Lease)
	if errors.Is(err, core.ErrStaleLease) {
		o.stop(pipeline.TakenOver(o.run))
		return pipeline.TakenOver(o.run)
	}
	return err
}

// Release gives up the run and all its leases.
func (o *ownership) Release() {
	o.stop(nil)
	<-o.stopped
	o.dismiss()
}

func (o *ownership) dismiss() {
	ctx, cancel := limits.Briefly(context.Background())
	defer cancel()
	if err := o.store.Dismiss(ctx, o.ID); err != nil {
		// Leave the file, unlocked, to tell the next process that this one is gone.
		o.pipe.Log.Debug("could not release the run", "cause", err.Error())
		_ = o.lock.Close()
		return
	}
	_ = o.lock.Close()
	_ = os.Remove(o.lock.Path())
}
