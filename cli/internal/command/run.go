package command

import (
	"context"
	"errors"
	"regexp"

	"github.com/ferry-migrate/ferry/cli/internal/engine"
)

// endFlags are what every command that loads shares.
type endFlags struct {
	fleetFlags
	metricsFlag
	Once              bool `help:"Follow until all that is committed by now is applied, and exit. The run stays open."`
	NoVerify          bool `help:"Don't read the targets back."`
	FailOnDeadLetters bool `help:"Exit 6 if any record is a dead letter."`
}

// words spells those flags again that a run doesn't store.
func (f endFlags) words() (words []string) {
	if f.FailOnDeadLetters {
		words = append(words, "--fail-on-dead-letters")
	}
	if f.Once {
		words = append(words, "--once")
	}
	if f.Metrics != "" {
		words = append(words, "--metrics", f.Metrics)
	}
	return words
}

type runCommand struct {
	planFlags
	endFlags
	ID      string `name:"id" placeholder:"NAME" help:"Name the run. The same command again resumes it, or gives its result if it has finished."`
	Approve string `placeholder:"DIGEST" help:"Send to an API the requests of the preview with this digest."`
	DryRun  bool   `help:"Read and shape everything, write nothing, and exit as the run would."`
}

var runName = regexp.MustCompile(`^[A-Za-z0-9][\w.:-]{0,127}$`)

// Validate is called by the parser.
func (c *runCommand) Validate() error {
	if c.Follow = c.Follow || c.Once; c.Follow && c.AsOfStart {
		return errors.New("--once follows the source, and --as-of-start doesn't")
	}
	if c.ID != "" && !runName.MatchString(c.ID) {
		return errors.New("--id takes up to 128 letters, digits and `_.:-`, and starts with a letter or a digit")
	}
	return nil
}

// setUpForRuns is how each command that works on runs begins: it serves metrics, validates the config and joins the fleet.
func (s *session) setUpForRuns(ctx context.Context, metrics metricsFlag, overrides engine.Overrides, fleet fleetFlags) error {
	if err := s.serveMetrics(metrics); err != nil {
		return err
	}
	if err := s.validate(overrides); err != nil {
		return err
	}
	return s.joinFleet(ctx, fleet)
}

func (c *runCommand) Run(ctx context.Context, s *session) error {
	s.endArgs = c.endFlags.words()
	if err := s.setUpForRuns(ctx, c.metricsFlag, c.overrides(), c.fleetFlags); err != nil {
		return err
	}
	options := s.planOptions(c.planFlags, c.NoVerify)
	if c.DryRun {
		return s.dryRun(ctx, options, c.FailOnDeadLetters)
	}
	return s.Start(ctx, engine.StartOptions{PlanOptions: options, ID: c.ID, Once: c.Once, Approval: c.Approve, FailOnDeadLetters: c.FailOnDeadLetters})
}
