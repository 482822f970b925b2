package command

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
)

// endFlags are what every command that loads shares.
type endFlags struct {
	fleetFlags
	NoVerify          bool `help:"Don't read the targets back."`
	FailOnDeadLetters bool `help:"Exit 6 if any record is a dead letter."`
}

// words spells those flags again that a run doesn't store.
func (f endFlags) words() []string {
	if f.FailOnDeadLetters {
		return []string{"--fail-on-dead-letters"}
	}
	return nil
}

type runCommand struct {
	planFlags
	endFlags
	approveFlags
	DryRun bool `help:"Read and shape everything, write nothing, and group the rejections by cause."`
}

func (c *runCommand) Run(ctx context.Context, s *session) error {
	s.endArgs = c.endFlags.words()
	if err := s.validate(c.Param); err != nil {
		return err
	}
	if len(s.cfg.Flows) == 0 {
		return diag.List{diag.New(diag.PlanFailed, diag.Position{}, "the config has no flows, so there is nothing to run")}
	}
	if err := s.joinFleet(ctx, c.fleetFlags); err != nil {
		return err
	}
	p, err := s.plan(ctx, c.planFlags, c.NoVerify || c.DryRun)
	if err != nil {
		return err
	}
	if c.DryRun {
		return s.dryRun(ctx, p, c.FailOnDeadLetters)
	}
	j := journal.New(s.connections.Store, journal.Header{Engine: s.app.Version, Params: c.Param, NoVerify: c.NoVerify}, p)
	if err := s.approve(ctx, j, c.approveFlags); err != nil {
		return err
	}
	return s.carryOut(ctx, j, order{Run: j.Run, FailOnDeadLetters: c.FailOnDeadLetters}, j.Create)
}
