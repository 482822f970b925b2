package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

type runArgument struct {
	RunID string `arg:"" name:"run-id" help:"The run's id, or a unique prefix of it."`
}

type resumeCommand struct {
	runArgument
	endFlags
	AcceptChanges      bool `help:"Go on with a changed config or ferry, if sources, target columns and keys are the same."`
	RequireExactlyOnce bool `help:"Refuse a flow whose rows and progress can't commit together."`
}

func (c *resumeCommand) Run(ctx context.Context, s *session) error {
	return c.resume(ctx, s, []string{"resume"}, false, false)
}

type retryCommand struct {
	resumeCommand
	Failed      bool `help:"Repeat the failed partitions first."`
	DeadLetters bool `help:"Read the rejected records from the source again."`
}

func (c *retryCommand) Run(ctx context.Context, s *session) error {
	verb := []string{"retry"}
	if c.Failed {
		verb = append(verb, "--failed")
	}
	if c.DeadLetters {
		verb = append(verb, "--dead-letters")
	}
	if len(verb) == 1 {
		s.next = s.command("retry", "--failed", c.RunID)
		return diag.List{diag.New(diag.Usage, diag.Position{}, "say what to retry: --failed, --dead-letters or both")}
	}
	return c.resume(ctx, s, verb, c.Failed, c.DeadLetters)
}

func (c *resumeCommand) resume(ctx context.Context, s *session, verb []string, failedFirst, deadLetters bool) error {
	s.endArgs = c.words()
	j, err := s.reopenRun(ctx, c.RunID)
	if err != nil {
		return err
	}
	if err := s.joinFleet(ctx, c.fleetFlags); err != nil {
		return err
	}
	if err := s.keepSendsHere(j.Plan); err != nil {
		return err
	}
	how := order{Run: j.Run, Resumed: true, FailedFirst: failedFirst, DeadLetters: deadLetters, NoVerify: c.NoVerify, FailOnDeadLetters: c.FailOnDeadLetters}
	how.Was, how.Ended = j.Header.Status, j.Header.Ended
	changes := s.changes(j)
	if len(changes) == 0 && !deadLetters && s.onFleet(ctx, j) {
		if err := s.announce(); err != nil {
			return err
		}
		return s.follow(ctx, j, how)
	}
	if len(changes) > 0 && !c.AcceptChanges {
		s.next = s.command(append(verb, "--accept-changes", j.Run)...)
		return diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "%s since run %s began", strings.Join(changes, " and "), j.Run).
			WithHelp("put it back, or accept that the partitions already done were loaded the old way")}
	}
	options := plan.Options{RequireExactlyOnce: c.RequireExactlyOnce, NoVerify: c.NoVerify || j.Header.NoVerify}
	if err := s.check(j.Plan.Restore(ctx, s.cfg, s.connections, options)); err != nil {
		return err
	}
	accepted := j.Header.Accepted
	for _, change := range changes {
		accepted = append(accepted, change+", at "+time.Now().UTC().Format(time.RFC3339))
	}
	return s.carryOut(ctx, j, how, func(ctx context.Context) error {
		j.Header.Engine, j.Header.Accepted = s.app.Version, accepted
		err := j.SetStatus(ctx, journal.Running)
		if err == nil && len(changes) > 0 {
			err = j.SavePlan(ctx)
		}
		return err
	})
}

// reopenRun opens a run to work on, with the config under the params that the run was given.
func (s *session) reopenRun(ctx context.Context, prefix string) (*journal.Journal, error) {
	j, _, err := s.openRun(ctx, prefix)
	if err != nil {
		return nil, err
	}
	if j.Header.Status == journal.Undone {
		s.next = s.command("run")
		return nil, diag.List{diag.New(diag.RunUndone, diag.Position{}, "run %s was undone", j.Run)}
	}
	if len(j.Header.Params) > 0 {
		cfg, problems := s.loadConfig(j.Header.Params)
		if problems.HasErrors() {
			return nil, diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the config no longer takes the params that run %s was given: %v", j.Run, problems)}
		}
		s.cfg = cfg
	}
	return j, nil
}

// changes says what is not as it was when a run was last worked on.
func (s *session) changes(j *journal.Journal) (changes []string) {
	if hash := s.cfg.Hash(); hash != j.Plan.ConfigHash {
		changes = append(changes, fmt.Sprintf("the config has changed (hash %.12s, was %.12s)", hash, j.Plan.ConfigHash))
	}
	if j.Header.Engine != s.app.Version {
		changes = append(changes, fmt.Sprintf("ferry has changed (version %s, was %s)", s.app.Version, j.Header.Engine))
	}
	return changes
}

type verifyCommand struct {
	runArgument
}

func (c *verifyCommand) Run(ctx context.Context, s *session) error {
	j, err := s.reopenRun(ctx, c.RunID)
	if err != nil {
		return err
	}
	if s.cfg.Hash() != j.Plan.ConfigHash {
		return diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the config has changed since run %s, so it can't say what that run should have written", j.Run).
			WithHelp("put it back, or accept the change with `resume --accept-changes`")}
	}
	if err := s.check(j.Plan.Restore(ctx, s.cfg, s.connections, plan.Options{})); err != nil {
		return err
	}
	return s.own(ctx, j, diag.RunLive, func(ctx context.Context, pool *work.Pool, _ string) error {
		if status := j.Header.Status; status != journal.Loaded && status != journal.Verified && status != journal.Mismatched {
			s.next = s.command("resume", j.Run)
			return diag.List{diag.New(diag.VerifyFailed, diag.Position{}, "run %s has not finished loading, so its targets can't match", j.Run)}
		}
		verification, err := verify.Run(ctx, pool, j, true)
		if err != nil {
			return err
		}
		hosted, err := s.hostChecks(ctx, j)
		if err == nil {
			verification.Include(hosted)
			err = s.record(ctx, pool, j, journal.StatusAfter(verification), verification)
		}
		if err != nil {
			return err
		}
		if !verification.Passed() {
			s.next = s.command("status", j.Run)
		}
		return s.present(ctx, j, order{}, nil)
	})
}
