package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// CutoverOptions say how to cut over.
type CutoverOptions = journal.Cutover

// Cutover moves the application from a followed run's sources to its targets. It first shows approve the steps, and
// does none of them if that returns an error.
func (e *Engine) Cutover(ctx context.Context, run string, options CutoverOptions, approve func(steps []string) error) error {
	j, err := e.openFollowed(ctx, run)
	if err != nil {
		return err
	}
	if err := e.check(j.Plan.MatchEndpoints(ctx, e.Config, e.Connections)); err != nil {
		return err
	}
	switch j.Following.Phase {
	case journal.PhaseReopened:
		return reopened(j)
	case journal.PhaseCutOver:
		if err := e.Observer.Moved(j.Following.Pause); err != nil {
			return err
		}
		return e.present(ctx, j, order{}, nil)
	}
	steps, err := e.planCutover(ctx, j, options)
	if err == nil {
		err = approve(steps)
	}
	if err != nil {
		return err
	}
	return e.reach(ctx, j, goal{Cutover: &options})
}

func reopened(j *journal.Journal) error {
	return diag.Then(diag.List{diag.New(diag.RunUndone, diag.Position{}, "run %s was cut over and then reopened, so it has not seen what its source got since", j.Run)},
		"run", "--follow", "--mode", "sync")
}

func (e *Engine) openFollowed(ctx context.Context, run string) (*journal.Journal, error) {
	j, err := e.reopenRun(ctx, run)
	if err == nil && !j.Plan.Follow {
		return nil, diag.List{diag.New(diag.Usage, diag.Position{}, "run %s does not follow its source", j.Run).WithHelp("start one with --follow")}
	}
	return j, err
}

func (e *Engine) planCutover(ctx context.Context, j *journal.Journal, options CutoverOptions) (steps []string, _ error) {
	if j.Following.Phase != journal.PhaseMoved {
		if !j.Following.Verified {
			steps = append(steps, "verify, while writes go on")
		}
		for _, log := range j.Plan.SourceLogs(j.Run) {
			lines, err := e.planFence(ctx, log, options)
			if problems, _ := errors.AsType[diag.List](err); problems.Has(diag.CannotFollow) {
				return nil, diag.Then(err, "cutover", "--no-fence", j.Run)
			} else if err != nil {
				return nil, err
			}
			for _, line := range lines {
				steps = append(steps, "in "+log.Connection+", "+line)
			}
		}
		steps = append(steps, fmt.Sprintf("apply the last changes; if writes would be stopped for over %s, give up and go on following", options.Timeout))
		for _, flow := range j.Plan.Flows {
			if flow.SyncedAtCutover() {
				steps = append(steps, fmt.Sprintf("sync and verify flow `%s`", flow.Name))
			}
		}
		steps = append(steps, "set sequences, and add triggers and foreign keys", "check that nothing more was written, and say that the application may move")
	}
	return append(steps, "validate the foreign keys, release the log that the source keeps for the run, and write the report"), nil
}

func (e *Engine) planFence(ctx context.Context, log plan.Log, options CutoverOptions) ([]string, error) {
	const help = "stop the writers yourself, and pass --no-fence"
	c := e.Connections.Get(log.Connection)
	fencer, ok := c.Source.(core.Fencer)
	switch {
	case options.NoFence:
		return []string{"count on you to have stopped every writer"}, nil
	case !ok:
		return nil, diag.List{diag.New(diag.CannotFollow, c.At, "the %s connector can't stop the writes to `%s`", c.Manifest.Type, c.Name).WithHelp(help)}
	}
	lines, err := fencer.PlanFence(ctx, log.Log)
	if err != nil {
		return nil, plan.ExplainSink(c, nil, diag.CannotFollow, err)
	}
	return lines, nil
}

// Reopen lifts the fence of a run, so that the application can go back to the source. It reports whether the run had been cut
// over, and so has ended.
func (e *Engine) Reopen(ctx context.Context, run string) (ended bool, _ error) {
	j, err := e.openFollowed(ctx, run)
	if err != nil {
		return false, err
	}
	if err := e.check(j.Plan.MatchEndpoints(ctx, e.Config, e.Connections)); err != nil {
		return false, err
	}
	err = e.reopen(ctx, j)
	if problems, _ := errors.AsType[diag.List](err); problems.Has(diag.RunLive) && !j.Following.Fenced && !j.Following.Phase.Ended() {
		problems[0].Help = "it is not cut over, so it has no fence to lift"
	}
	return j.Following.Phase.Ended(), err
}

func (e *Engine) reopen(ctx context.Context, j *journal.Journal) error {
	return e.own(ctx, j, diag.RunLive, func(ctx context.Context, pipe *pipeline.Pipeline) error {
		// Save the phase first: once writes go on, no process may say that the application can move.
		r := &runner{engine: e, pipe: pipe, journal: j, plan: j.Plan}
		err := r.saveFollowing(ctx, func(state *journal.Following) {
			if state.Phase.Ended() {
				state.Phase = journal.PhaseReopened
			}
		})
		if err == nil {
			err = e.liftFences(ctx, j)
		}
		if err == nil && j.Following.Phase.Ended() {
			err = e.closeLogs(ctx, j)
		}
		if err == nil && j.Following.Phase.Ended() {
			err = r.saveFollowing(ctx, func(state *journal.Following) { state.Fenced = false })
		}
		return err
	})
}
