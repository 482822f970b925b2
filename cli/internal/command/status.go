package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

type statusCommand struct {
	RunID string `arg:"" optional:"" name:"run-id" help:"The run's id, a unique prefix of it, or the name that --id gave it."`
}

func (c *statusCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	if c.RunID == "" {
		return s.listRuns(ctx)
	}
	r, err := s.Status(ctx, c.RunID, true)
	if err != nil {
		return err
	}
	return s.result("report", r, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "run %s\n\n", r.Run)
		if len(r.Errors) > 0 {
			_, _ = fmt.Fprintln(w, "it ended on this error:")
			diag.NewPrinter(w, diag.PrinterOptions{Verbose: s.flags.Verbose, Redactor: s.redactor}).Print(r.Errors)
			_, _ = fmt.Fprintln(w)
		}
		if s.flags.Verbose {
			r.WriteAll(w)
		} else {
			r.WriteText(w)
		}
	})
}

func (s *session) listRuns(ctx context.Context) error {
	runs, err := s.Runs(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{{"run", "name", "config", "started", "status", ""}}
	for _, listed := range runs {
		s.redactor.Protect(listed.Run)
		phase := string(listed.Phase)
		if phase != "" {
			rows[0][5] = "phase"
			if !listed.Phase.Ended() && listed.Status != journal.Running {
				phase += ", with no process"
			}
		}
		if !s.json {
			rows = append(rows, []string{listed.Run, cmp.Or(listed.ID, "-"), listed.Name, listed.Started.Local().Format(time.DateTime), string(listed.Status), phase})
		} else if err := s.result("run", listed, nil); err != nil {
			return err
		}
	}
	if s.json {
		return nil
	}
	return s.result("", nil, func(w io.Writer) {
		if len(runs) == 0 {
			_, _ = fmt.Fprintln(w, "there are no runs yet")
		} else {
			report.WriteTable(w, rows)
		}
	})
}
