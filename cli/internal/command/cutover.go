package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
)

type cutoverCommand struct {
	runArgument
	metricsFlag
	Yes     bool          `help:"Do it. Without this, cutover only shows what it would do."`
	NoFence bool          `xor:"fence" help:"Don't stop the writers: you have. A write that arrives meanwhile fails the cutover."`
	Timeout time.Duration `default:"30s" placeholder:"30s" help:"The longest that writes may be stopped. After that, following goes on."`
	Reopen  bool          `xor:"fence" help:"Lift the fence, to go back to the source."`
}

// Validate is called by the parser.
func (c *cutoverCommand) Validate() error {
	if c.Timeout <= 0 {
		return errors.New("--timeout must be above zero")
	}
	return nil
}

func (c *cutoverCommand) Run(ctx context.Context, s *session) error {
	if err := s.serveMetrics(c.metricsFlag); err != nil {
		return err
	}
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	var shown struct {
		Run   string   `json:"run"`
		Steps []string `json:"steps,omitempty"`
	}
	if c.Reopen {
		ended, err := s.Reopen(ctx, c.RunID)
		if err != nil {
			return err
		}
		shown.Run = s.run
		return s.result("reopened", shown, func(w io.Writer) {
			if _, _ = fmt.Fprintf(w, "the source of run %s takes writes again\n", s.run); ended {
				_, _ = fmt.Fprintf(w, "what the application wrote to the target is not copied back\nto move again, which overwrites that: %s\n",
					diag.Printable(s.Spell("run", "--follow", "--mode", "sync")))
			}
		})
	}
	again := func() []string {
		words := []string{"cutover", s.run, "--timeout", c.Timeout.String()}
		if c.NoFence {
			words = append(words, "--no-fence")
		}
		return words
	}
	err := s.Cutover(ctx, c.RunID, engine.CutoverOptions{NoFence: c.NoFence, Timeout: c.Timeout}, func(steps []string) error {
		shown.Run, shown.Steps = s.run, steps
		err := s.result("cutover_plan", shown, func(w io.Writer) {
			s.writeConnections(w)
			writeSteps(w, "cutting run "+s.run+" over", steps)
		})
		if err != nil || c.Yes {
			return err
		}
		return s.needYes(false, again()...)
	})
	if problems, _ := errors.AsType[diag.List](err); c.Yes && s.run != "" && (problems.Has(diag.Unreachable) || problems.Has(diag.StepFailed) || ctx.Err() != nil) {
		return diag.Then(err, append(again(), "--yes")...)
	}
	return err
}

// writeConnections says where each connection leads, since a variable may still point at the database of a rehearsal.
func (s *session) writeConnections(w io.Writer) {
	for _, c := range s.Connections.All {
		if c.Description != "" {
			_, _ = fmt.Fprintln(w, diag.Printable(c.Name+": "+c.Description))
		}
	}
}

// Following says that a run has caught up, and whether it can be cut over.
func (s *session) Following(state journal.Following) error {
	shown := struct {
		Run      string `json:"run"`
		Verified bool   `json:"verified"`
		Next     string `json:"next"`
	}{s.run, state.Verified, s.Spell("cutover", s.run)}
	return s.result("following", shown, func(w io.Writer) {
		standing := "verified"
		if !state.Verified {
			standing = "not verified"
		}
		_, _ = fmt.Fprintf(w, "following: caught up, and %s\nto cut over: %s\n", standing, diag.Printable(shown.Next))
	})
}

// Moved says that the application may move.
func (s *session) Moved(pause time.Duration) error {
	moved := struct {
		Run   string  `json:"run"`
		Pause float64 `json:"pause_seconds"`
	}{s.run, pause.Seconds()}
	return s.result("moved", moved, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "the application may move to the target; writes were stopped for %s before this\n", pause.Round(time.Millisecond))
	})
}

// Alert prints a warning, even under --quiet.
func (s *session) Alert(warning diag.Diagnostic) { s.print(diag.List{warning}) }
