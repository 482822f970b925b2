package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// openLogs opens each source's log that is not open yet. It comes before the run reads anything.
func (r *runner) openLogs(ctx context.Context) error {
	for _, log := range r.plan.Logs(r.journal.Run) {
		if r.journal.Following.Positions[log.Connection] != nil {
			continue
		}
		c := r.pipe.Connections.Get(log.Connection)
		var position core.Position
		err := r.pipe.Ask(ctx, c.Name, "opening the log of "+c.Name, func(ctx context.Context) (err error) {
			position, err = c.Source.(core.Follower).OpenLog(ctx, log.Log, func(whom string) {
				r.pipe.Log.Warn("the log of "+c.Name+" can't be opened until an older transaction ends", "waiting_for", diag.Printable(whom))
			})
			return err
		})
		if err != nil {
			return diag.Explain(err, diag.StepFailed, c.At, "could not open the log of `%s`", c.Name)
		}
		r.pipe.Snapshots.Renew(c.Name) // a carry may have taken one, which lacks what came before the log
		err = r.saveFollowing(ctx, func(state *journal.Following) {
			state.Positions = r.journal.SetPosition(state.Positions, c.Name, position)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// loadToFollow does whatever of a followed run's load is left, and builds only the indexes that rounds need. It first
// gives up a cutover that a dead process has left unfinished.
func (r *runner) loadToFollow(ctx context.Context) error {
	// Saving changes the state's stamp, so an earlier process that was only frozen can save nothing more.
	if err := r.saveFollowing(ctx, func(*journal.Following) {}); err != nil {
		return err
	}
	if err := r.takeAndPrepare(ctx); err != nil || r.journal.Following.Phase.Ended() {
		return err
	}
	if r.journal.Following.Phase == journal.PhaseFencing {
		lasting, cancel := uninterruptible(ctx)
		defer cancel()
		if err := cmp.Or(r.callOff(lasting, ctx), ctx.Err()); err != nil {
			return err
		}
	}
	if err := r.openLogs(ctx); err != nil {
		return err
	}
	if r.journal.Following.Phase.HasRounds() && !r.journal.Following.Replanned {
		return nil
	}
	if !r.journal.Following.Replanned {
		if err := r.partitionSmall(ctx); err != nil {
			return r.pipe.Connections.ExplainStore(err)
		}
		if err := r.loadBeside(ctx); err != nil {
			return err
		}
	}
	if err := r.carry(ctx, inPhase(core.PhaseKeys)); err != nil {
		return err
	}
	err := r.eachSink(ctx, "indexing", func(sink core.Receiver) sinkCall { return sink.FinishKeys })
	if err != nil {
		return err
	}
	accounts, err := readState(ctx, r.pipe.Retrier, r.journal.Accounts)
	if err != nil {
		return err
	}
	return r.saveFollowing(ctx, func(state *journal.Following) {
		state.Phase, state.Replanned = journal.PhaseCatchingUp, false
		for _, flow := range r.plan.Flows {
			// With no key, there is no telling which of the log's rows the load has copied already. So the first round
			// compares such a flow in full, in its own snapshot. It does the same for a flow that the load left
			// incomplete.
			level := flow.Coverage.Level
			if (flow.LoadedByRound() || accounts[flow.Name].Moved) && level != core.NotLogged || level == core.ByRows || level == core.ByInserts {
				state.AddResync(flow.Name)
			}
		}
	})
}

// followAfresh returns the state in which a run starts over from its sources as they are now: it opens new logs, and
// compares all targets in full.
func followAfresh(j *journal.Journal, replanned bool) journal.Following {
	state := j.Following
	state.Positions, state.Links, state.Verified, state.Resync = nil, "", false, nil
	state.Replanned = state.Replanned || replanned
	for _, flow := range j.Plan.Flows {
		if flow.Coverage.Level != core.NotLogged {
			state.AddResync(flow.Name)
		}
	}
	return state
}

// resyncRejected has the next round compare in full the flows that have dead letters, as after mending a target.
func resyncRejected(j *journal.Journal) journal.Following {
	state := j.Following
	for _, flow := range j.Plan.Flows {
		if state.Rejected[flow.Name] > 0 && flow.Coverage.Level != core.NotLogged {
			state.AddResync(flow.Name)
		}
	}
	return state
}

// replan plans a followed run anew, for a source or a config that has changed. Its targets stay where they are.
func (e *Engine) replan(ctx context.Context, j *journal.Journal) error {
	if err := j.Plan.MatchEndpoints(ctx, e.Config, e.Connections).Err(); err != nil {
		return err
	}
	options := plan.Options{Follow: true, Again: j.Plan, Binary: e.Binary, LeaveBehind: j.Plan.LeaveBehind, Flows: chosenFlows(j.Plan)}
	p, problems := plan.New(ctx, e.Config, e.Connections, options)
	if problems.HasErrors() {
		return diag.Then(problems, "resume", "--accept-changes", j.Run)
	}
	p.Succeed(j.Plan)
	p.Warnings = pipeline.Redacted(slices.Concat(e.warnings, problems), e.Redactor)
	shown := map[string]bool{}
	for _, warning := range j.Warnings() {
		shown[warning.Message] = true
	}
	j.Plan = p
	return e.check(slices.DeleteFunc(problems, func(warning diag.Diagnostic) bool { return shown[warning.Message] }))
}
