package command

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
)

type runArgument struct {
	RunID string `arg:"" name:"run-id" help:"The run's id, a unique prefix of it, or the name that --id gave it."`
}

type resumeCommand struct {
	runArgument
	endFlags
	AcceptChanges      bool `help:"Go on with a changed config or ferry, if sources, target columns and keys are the same."`
	RequireExactlyOnce bool `help:"Refuse a flow whose rows and progress can't commit together."`
}

func (c *resumeCommand) Run(ctx context.Context, s *session) error {
	return c.resume(ctx, s, engine.ResumeOptions{})
}

type retryCommand struct {
	resumeCommand
	Failed      bool `help:"Repeat the failed partitions first."`
	DeadLetters bool `help:"Read the rejected records from the source again."`
}

func (c *retryCommand) Run(ctx context.Context, s *session) error {
	if !c.Failed && !c.DeadLetters {
		s.next = s.Spell("retry", "--failed", c.RunID)
		return diag.List{diag.New(diag.Usage, diag.Position{}, "say what to retry: --failed, --dead-letters or both").
			WithHelp("--failed goes on with a run that stopped on an error, and --dead-letters reads its rejected records again")}
	}
	return c.resume(ctx, s, engine.ResumeOptions{FailedFirst: c.Failed, DeadLetters: c.DeadLetters})
}

func (c *resumeCommand) resume(ctx context.Context, s *session, options engine.ResumeOptions) error {
	s.endArgs = c.words()
	if err := s.setUpForRuns(ctx, c.metricsFlag, engine.Overrides{}, c.fleetFlags); err != nil {
		return err
	}
	options.AcceptChanges, options.RequireExactlyOnce = c.AcceptChanges, c.RequireExactlyOnce
	options.NoVerify, options.FailOnDeadLetters, options.Once = c.NoVerify, c.FailOnDeadLetters, c.Once
	return s.Resume(ctx, c.RunID, options)
}

type verifyCommand struct {
	runArgument
}

func (c *verifyCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	return s.Verify(ctx, c.RunID)
}
