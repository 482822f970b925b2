package engine

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/follow"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// eachFence makes one call about the fence of each source that can have one.
func (e *Engine) eachFence(ctx context.Context, j *journal.Journal, doing string, call func(core.Fencer) func(context.Context, core.Log) error) error {
	return e.eachOfLogs(ctx, j, j.Plan.SourceLogs(j.Run), doing+" the fence", func(ctx context.Context, source core.Follower, log core.Log) error {
		if fencer, ok := source.(core.Fencer); ok {
			return call(fencer)(ctx, log)
		}
		return nil
	})
}

func (e *Engine) eachLog(ctx context.Context, j *journal.Journal, doing string, call func(context.Context, core.Follower, core.Log) error) error {
	return e.eachOfLogs(ctx, j, j.Plan.Logs(j.Run), doing, call)
}

func (e *Engine) eachOfLogs(ctx context.Context, j *journal.Journal, logs []plan.Log, doing string, call func(context.Context, core.Follower, core.Log) error) error {
	for _, log := range logs {
		log.Cutover = j.Following.Cutovers
		c := e.Connections.Get(log.Connection)
		if c == nil || c.Source == nil {
			return diag.List{diag.New(diag.EndpointChanged, diag.Position{}, "run %s follows `%s`, which no flow of the config reads any more", j.Run, log.Connection).
				WithHelp("put the connection and one of its flows back")}
		}
		err := e.retrier().Retry(ctx, doing+" of "+c.Name, func(ctx context.Context) error { return call(ctx, c.Source.(core.Follower), log.Log) })
		if err != nil {
			return diag.Explain(err, diag.StepFailed, c.At, "%s of `%s` failed", doing, c.Name)
		}
	}
	return nil
}

func (e *Engine) liftFences(ctx context.Context, j *journal.Journal) error {
	if !j.Following.Fenced { // MongoDB's write block covers a whole cluster, and might be someone else's
		return nil
	}
	return e.eachFence(ctx, j, "lifting", func(f core.Fencer) func(context.Context, core.Log) error { return f.LiftFence })
}

// releaseLogs leaves a run's sources as they were before it.
func (e *Engine) releaseLogs(ctx context.Context, j *journal.Journal) error {
	// Storing the state first shuts out a frozen cutover, which could otherwise wake and tell the application to move.
	state := j.Following
	if state.Phase.Ended() {
		state.Phase = journal.PhaseReopened
	}
	if err := j.SaveFollowing(ctx, e.retrier(), state); err != nil {
		return e.Connections.ExplainStore(pipeline.ExplainTakeover(j.Run, err))
	}
	if err := e.liftFences(ctx, j); err != nil {
		return err
	}
	if err := e.closeLogs(ctx, j); err != nil {
		return err
	}
	state.Fenced = false
	return j.SaveFollowing(ctx, e.retrier(), state)
}

func (e *Engine) closeLogs(ctx context.Context, j *journal.Journal) error {
	follow.RemoveLinks(e.WorkDir.ofRun(j.Run))
	return e.eachLog(ctx, j, "removing the log", func(ctx context.Context, source core.Follower, log core.Log) error { return source.CloseLog(ctx, log) })
}
