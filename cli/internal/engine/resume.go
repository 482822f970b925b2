package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
)

// ResumeOptions say how to go on with a run.
type ResumeOptions struct {
	// FailedFirst and DeadLetters make it a retry.
	FailedFirst, DeadLetters bool
	// AcceptChanges goes on with a changed config or ferry.
	AcceptChanges      bool
	RequireExactlyOnce bool
	NoVerify           bool
	FailOnDeadLetters  bool
	// Once ends a followed run's process when it has caught up.
	Once bool

	goal goal
}

// verb spells the command that has these options.
func (o ResumeOptions) verb() []string {
	verb := []string{"retry"}
	if o.FailedFirst {
		verb = append(verb, "--failed")
	}
	if o.DeadLetters {
		verb = append(verb, "--dead-letters")
	}
	if len(verb) == 1 {
		return []string{"resume"}
	}
	return verb
}

// allow refuses to go on after some changes, unless they are accepted.
func (o ResumeOptions) allow(j *journal.Journal, changes []string) error {
	if len(changes) == 0 || o.AcceptChanges {
		return nil
	}
	refusal := diag.New(diag.ConfigChanged, diag.Position{}, "%s since run %s began", strings.Join(changes, " and "), j.Run).
		WithHelp("put it back, or accept the change: the run is then verified by a full comparison")
	return diag.Then(diag.List{refusal}, append(o.verb(), "--accept-changes", j.Run)...)
}

// Resume takes a stored run, named by a prefix of its id, to its end.
func (e *Engine) Resume(ctx context.Context, run string, options ResumeOptions) error {
	j, err := e.reopenRun(ctx, run)
	if err != nil {
		return err
	}
	if err := e.apis(j).RefuseFleet(e.Fleet != nil); err != nil {
		return err
	}
	how := order{Run: j.Run, Resumed: true, FailedFirst: options.FailedFirst, DeadLetters: options.DeadLetters, NoVerify: options.NoVerify, FailOnDeadLetters: options.FailOnDeadLetters}
	how.goal = options.goal
	switch how.Once = options.Once; {
	case options.Once && !j.Plan.Follow:
		return diag.List{diag.New(diag.Usage, diag.Position{}, "--once: run %s does not follow its source", j.Run)}
	case j.Following.Phase == journal.PhaseReopened:
		return reopened(j)
	case j.Following.Phase == journal.PhaseCutOver:
		if err := e.check(j.Plan.MatchEndpoints(ctx, e.Config, e.Connections)); err != nil {
			return err
		}
		return e.present(ctx, j, order{}, nil)
	case j.Following.Phase.HasRounds() && e.Fleet != nil: // one process follows
		e.Fleet.Close()
		e.Fleet = nil
	}
	how.Was, how.Ended = j.Header.Status, j.Header.Ended
	changes := e.changes(j)
	if len(changes) == 0 && !options.DeadLetters && e.onFleet(ctx, j) {
		if err := e.Observer.Began(); err != nil {
			return err
		}
		return e.await(ctx, j, how)
	}
	if err := cmp.Or(options.allow(j, changes), e.checkSecret(ctx, j)); err != nil {
		return err
	}
	restoring := plan.Options{RequireExactlyOnce: options.RequireExactlyOnce, NoVerify: options.NoVerify || j.Header.NoVerify}
	// With --accept-changes, a followed run starts over from the current source and target by comparing them.
	afresh := options.AcceptChanges && j.Following.Phase.HasRounds() && !j.Following.Phase.Ended()
	problems := j.Plan.Restore(ctx, e.Config, e.Connections, restoring)
	replan := j.Following.Phase.HasRounds() && (problems.Has(diag.EndpointChanged) || problems.Has(diag.ConfigChanged))
	replan = replan || afresh && !problems.HasErrors() && j.Plan.LogRefused(ctx, e.Connections, j.Run)
	// A carried schema may have new objects, which only a new plan finds.
	if replan = replan || afresh && len(j.Plan.Carries) > 0; replan && afresh {
		err, changes = e.replan(ctx, j), append(changes, "the run was planned again, from the databases as they were then")
	} else if err = e.check(problems); replan {
		for i := range problems {
			problems[i].Help = "put it back; or change the target to match, and `resume --accept-changes` syncs it and goes on"
		}
		err = diag.Then(err, "resume", "--accept-changes", j.Run)
	}
	if err != nil {
		return err
	}
	moved, problems := j.Plan.NoteServers(ctx, e.Connections)
	if err := cmp.Or(problems.Err(), options.allow(j, moved)); err != nil {
		return err
	}
	if changes = append(changes, moved...); len(changes) > 0 {
		j.Plan.ForgetMarks()
	}
	accepted := j.Header.Accepted
	for _, change := range changes {
		accepted = append(accepted, change+", at "+time.Now().UTC().Format(time.RFC3339))
	}
	ended := j.Following.Phase.Ended()
	return e.carryOut(ctx, j, how, func(ctx context.Context) error {
		if phase := j.Following.Phase; phase.Ended() && (!ended || phase != journal.PhaseMoved) { // no round may run after a cutover
			return diag.Then(diag.List{diag.New(diag.RunLive, diag.Position{}, "another process has cut run %s over, while this one waited for it", j.Run)}, "status", j.Run)
		}
		j.Header.Engine, j.Header.Accepted = e.Version, accepted
		err := j.SetStatus(ctx, journal.Running)
		if err == nil && afresh {
			err = j.SaveFollowing(ctx, e.retrier(), followAfresh(j, replan))
		} else if err == nil && options.DeadLetters && j.Following.Phase.HasRounds() {
			err = j.SaveFollowing(ctx, e.retrier(), resyncRejected(j))
		}
		if err == nil && len(changes) > 0 {
			err = j.SavePlan(ctx)
		}
		return err
	})
}

// reopenRun opens a run to work on, with the config under the params that the run was given.
func (e *Engine) reopenRun(ctx context.Context, prefix string) (*journal.Journal, error) {
	j, _, err := e.OpenRun(ctx, prefix)
	if err != nil {
		return nil, err
	}
	if j.Header.Status.TakenBack() {
		return nil, diag.Then(diag.List{diag.New(diag.RunUndone, diag.Position{}, "run %s was undone", j.Run)}, runLike(j)...)
	}
	if len(j.Header.Params) > 0 || j.Header.Mode != "" {
		cfg, problems := e.loadConfig(Overrides{j.Header.Params, j.Header.Mode})
		if problems.HasErrors() {
			return nil, diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the config no longer takes the params that run %s was given: %v", j.Run, problems)}
		}
		e.Config = cfg
	}
	return j, nil
}

// changes says what is not as it was when a run was last worked on.
func (e *Engine) changes(j *journal.Journal) (changes []string) {
	if hash := e.Config.Hash(); hash != j.Plan.ConfigHash {
		changes = append(changes, fmt.Sprintf("the config has changed (hash %.12s, was %.12s)", hash, j.Plan.ConfigHash))
	}
	if j.Header.Engine != e.Version {
		changes = append(changes, fmt.Sprintf("ferry has changed (version %s, was %s)", e.Version, j.Header.Engine))
	}
	return changes
}
