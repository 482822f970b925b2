package command

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
)

type workerCommand struct {
	fleetFlags
	metricsFlag
}

func (c *workerCommand) Run(ctx context.Context, s *session) error {
	if err := s.setUpForRuns(ctx, c.metricsFlag, engine.Overrides{}, c.fleetFlags); err != nil {
		return err
	}
	if s.Fleet == nil {
		s.next = s.app.Name + " worker --help"
		return diag.List{diag.New(diag.Usage, diag.Position{}, "say where the scheduler is")}
	}
	s.next = s.Spell(append([]string{"worker"}, s.fleetArgs...)...)
	return s.Serve(ctx)
}
