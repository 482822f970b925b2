package command

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

type deadLettersCommand struct {
	runArgument
}

func (c *deadLettersCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	if s.json {
		return s.exportDeadLetters(ctx, c.RunID)
	}
	r, err := s.Status(ctx, c.RunID, false)
	if err != nil {
		return err
	}
	return s.result("", nil, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "run %s has %s\n", r.Run, report.Plural(r.Rejected, "dead letter"))
		if r.Rejected > 0 {
			report.WriteCauses(w, r.DeadLetters)
			_, _ = fmt.Fprintf(w, "\nexport them: %s\nonce they are mended: %s\n",
				diag.Printable(s.Spell("dead-letters", r.Run, "--format", "json")), diag.Printable(s.Spell("retry", "--dead-letters", r.Run)))
		} else if r.Status == journal.Failed {
			_, _ = fmt.Fprintf(w, "it failed, and `%s` says why; only `on_error: dead_letter` keeps a rejected record\n", diag.Printable(s.Spell("status", r.Run)))
		}
	})
}

func (s *session) exportDeadLetters(ctx context.Context, prefix string) error {
	return s.EachDeadLetter(ctx, prefix, func(flow string, letter core.Rejection) error {
		return s.exportData(struct {
			Flow   string          `json:"flow"`
			Key    json.RawMessage `json:"key"`
			Target string          `json:"target"`
			Column string          `json:"column"`
			Cause  string          `json:"cause"`
			Record json.RawMessage `json:"record"`
		}{flow, keyAsJSON(letter.Key), letter.Target, letter.Column, s.redactor.String(letter.Cause), letter.Record})
	})
}
