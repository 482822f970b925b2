package command

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

type undoCommand struct {
	runArgument
	Yes   bool `help:"Do it. Without this, undo only shows what it would do."`
	Force bool `help:"Also take back targets that have changed since the run, and leave alone those that had rows before it."`
}

func (c *undoCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	status, err := s.Undo(ctx, c.RunID, c.Force, func(planned engine.UndoPlan) error {
		err := s.result("undo_plan", planned, func(w io.Writer) {
			writeSteps(w, "undoing run "+s.run, planned.Steps)
			for _, loss := range planned.Loses {
				_, _ = fmt.Fprintln(w, "with --force:", diag.Printable(loss))
			}
		})
		again := []string{"undo", s.run}
		if c.Force {
			again = append(again, "--force")
		}
		return cmp.Or(err, s.needYes(c.Yes, again...))
	})
	if err != nil {
		return err
	}
	undone := struct {
		Run string `json:"run"`
	}{s.run}
	if status == journal.PartlyUndone {
		return s.result("partly_undone", undone, func(w io.Writer) {
			_, _ = fmt.Fprintf(w, "run %s was taken back in part: its rows stay in the targets that had rows before it\n", s.run)
		})
	}
	return s.result("undone", undone, func(w io.Writer) { _, _ = fmt.Fprintf(w, "run %s is undone\n", s.run) })
}

func writeSteps(w io.Writer, doing string, steps []string) {
	_, _ = fmt.Fprintf(w, "%s takes %s:\n", doing, report.Plural(int64(len(steps)), "step"))
	for _, step := range steps {
		_, _ = fmt.Fprintln(w, " ", diag.Printable(step))
	}
}

// needYes stops a command that has shown its steps, unless --yes was given. In both cases, a failure will suggest
// the same command with --yes.
func (s *session) needYes(yes bool, words ...string) error {
	if s.next = s.Spell(append(words, "--yes")...); yes {
		return nil
	}
	return diag.List{diag.New(diag.Usage, diag.Position{}, "nothing was changed: %s needs --yes", words[0])}
}
