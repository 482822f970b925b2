package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// stopWrites closes the fences or, under --no-fence, only waits for the writes under way. It returns an exception for each
// source whose user may not see open transactions.
func (e *Engine) stopWrites(ctx context.Context, j *journal.Journal) (unseen []core.Exception, _ error) {
	if j.Following.Fenced {
		return nil, e.closeFences(ctx, j)
	}
	logs := j.Plan.SourceLogs(j.Run)
	if err := e.awaitWriters(ctx, j, logs); err != nil {
		return nil, err
	}
	err := e.eachOfLogs(ctx, j, logs, "waiting for the transactions", func(ctx context.Context, source core.Follower, _ core.Log) error {
		waiter, ok := source.(core.TransactionWaiter)
		if !ok {
			return nil
		}
		err := waiter.AwaitTransactions(ctx)
		refusal, refused := errors.AsType[core.Refusal](err)
		if !refused {
			return err
		}
		unseen = append(unseen, core.Exception{
			Kind: "transactions_not_checked", Count: 1, One: "source was not checked for open transactions", Many: "sources were not checked for open transactions",
			Detail: refusal[0].Message + ", so the target would lack one that committed after the cutover",
		})
		return nil
	})
	return unseen, err
}

// closeFences stops the sources' writes, and waits for those under way.
func (e *Engine) closeFences(ctx context.Context, j *journal.Journal) error {
	return e.eachFence(ctx, j, "closing", func(f core.Fencer) func(context.Context, core.Log) error { return f.CloseFence })
}

// awaitWriters waits for the writes that are under way, since a look at a source shows only what has committed.
func (e *Engine) awaitWriters(ctx context.Context, j *journal.Journal, logs []plan.Log) error {
	return e.eachOfLogs(ctx, j, logs, "waiting for the writers", func(ctx context.Context, source core.Follower, log core.Log) error {
		if waiter, ok := source.(core.WriterWaiter); ok {
			return waiter.AwaitWriters(ctx, log)
		}
		return nil
	})
}

// callOff gives a cutover up. If another process has taken the run over, that one does so instead. owned is the context
// that ends at a takeover, and ctx must outlive it.
func (r *runner) callOff(ctx, owned context.Context) (err error) {
	ours := r.journal.Following
	if !takenOver(owned) {
		if err = r.giveUp(ctx); err == nil {
			return nil
		}
		_ = r.pipe.Confirm(ctx) // it ends owned, if that is why
	}
	if takenOver(owned) && ours.Fenced {
		return cmp.Or(r.restoreFences(ctx, ours.Cutovers), err)
	}
	return err
}

// restoreFences makes the fences match the run's stored state. A process calls it when it has lost the run during a
// cutover. It may have closed or lifted a fence after the takeover, since not every source can refuse such a late call.
func (r *runner) restoreFences(ctx context.Context, cutover int) error {
	now := &journal.Journal{Store: r.journal.Store, Run: r.journal.Run, Plan: r.plan}
	if err := r.engine.retrier().Retry(ctx, "reading the run's state", now.ReadFollowing); err != nil {
		return r.pipe.Connections.ExplainStore(err)
	}
	switch state := &now.Following; {
	case !state.Fenced || state.Cutovers == cutover:
		state.Fenced = true
		return r.engine.liftFences(ctx, now)
	case state.Phase == journal.PhaseMoved || state.Phase == journal.PhaseCutOver:
		return r.engine.closeFences(ctx, now)
	default: // a later cutover is at work, and finds any write that gets through
		return nil
	}
}
