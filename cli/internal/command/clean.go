package command

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/ferry-migrate/ferry/cli/internal/engine"
)

type cleanCommand struct {
	Yes bool `help:"Do it. Without this, clean only shows what it would do."`
}

func (c *cleanCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	var cleaning struct {
		Steps []string `json:"steps"`
		Whole bool     `json:"whole,omitempty"`
	}
	var err error
	cleaning.Whole, err = s.Clean(ctx, func(steps []string) error {
		if cleaning.Steps = steps; len(steps) == 0 {
			return nil
		}
		return cmp.Or(s.result("clean_plan", cleaning, func(w io.Writer) { writeSteps(w, "cleaning", steps) }), s.needYes(c.Yes, "clean"))
	})
	if err != nil {
		return err
	}
	said := "the databases hold nothing of ferry's own"
	if !cleaning.Whole {
		said = "the unfinished runs' logs and fences are gone; ferry's records stay until those runs are undone or cut over"
	}
	return s.result("cleaned", cleaning, func(w io.Writer) { _, _ = fmt.Fprintln(w, said) })
}
