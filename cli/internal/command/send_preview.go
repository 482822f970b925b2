package command

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/apihost/apirun"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

type previewCommand struct {
	planFlags
	Samples uint16 `default:"3" placeholder:"N" help:"Show so many requests of each target (default 3)."`
	Again   bool   `help:"Also send the rows that have a receipt from an earlier run."`
}

func (c *previewCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(c.overrides()); err != nil {
		return err
	}
	return s.Preview(ctx, s.planOptions(c.planFlags, true), apirun.PreviewOptions{Samples: int(c.Samples), Again: c.Again}, func(shown apirun.Previewed) error {
		s.redactor.Protect(shown.Digest)
		return s.result("preview", shown, func(w io.Writer) { writePreview(w, shown, s.Spell("run", "--approve", shown.Digest)) })
	})
}

func writePreview(w io.Writer, p apirun.Previewed, next string) {
	rows := [][]string{{"flow", "operation", "requests", "objects at most", "already sent", "unknown", "filtered", "rejected"}}
	for _, flow := range p.Flows {
		row := []string{flow.Flow, string(flow.Operation)}
		for _, n := range []int64{flow.Requests, flow.Footprint, flow.Sent, flow.Unknown, flow.Filtered, flow.Rejected} {
			row = append(row, humanize.Comma(n))
		}
		rows = append(rows, row)
	}
	report.WriteTable(w, rows)
	line := report.LinePrinter(w)
	for _, flow := range p.Flows {
		line("")
		line("%s: to %s, as %s", flow.Flow, flow.Address, flow.Account)
		for _, sample := range flow.Samples {
			line("  %s %s", sample.Method, sample.Address)
			for _, name := range slices.Sorted(maps.Keys(sample.Header)) {
				line("    %s: %s", name, sample.Header[name])
			}
			if sample.Body != "" {
				line("    %s", sample.Body)
			}
		}
	}
	if line(""); len(p.Causes) > 0 {
		report.WriteCauses(w, p.Causes)
		line("")
	}
	if line("nothing was sent"); p.Digest != "" {
		line("digest %s", p.Digest)
		line("next: %s", next)
	}
}
