package command

import (
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

func (s *session) dryRun(ctx context.Context, options engine.PlanOptions, failOnDeadLetters bool) error {
	return s.DryRun(ctx, options, failOnDeadLetters, func(p *plan.Plan, result *dryrun.Result) error {
		return s.result("dry_run", result, func(w io.Writer) { writeDryRun(w, p, result) })
	})
}

func writeDryRun(w io.Writer, p *plan.Plan, result *dryrun.Result) {
	rows := [][]string{{"flow", "read", "written", "filtered", "rejected", "orphans"}}
	var synced []report.Target
	for _, flow := range result.Flows {
		if synced = append(synced, flow.Synced...); flow.NotTried != "" {
			rows = append(rows, []string{flow.Name, "not tried: " + flow.NotTried})
			continue
		}
		rows = append(rows, []string{
			flow.Name, humanize.Comma(flow.Read), humanize.Comma(flow.Written), humanize.Comma(flow.Filtered), humanize.Comma(flow.Rejected), humanize.Comma(flow.Orphans),
		})
		for _, target := range flow.Targets {
			if target.NeedsLine(flow.Name, flow.Written) {
				rows = append(rows, []string{"  → " + target.Name, "", humanize.Comma(target.Rows), "", "", ""})
			}
		}
	}
	report.WriteTable(w, rows)
	report.WriteSynced(w, synced)
	if len(result.Causes) > 0 {
		_, _ = fmt.Fprintln(w)
		report.WriteCauses(w, result.Causes)
	}
	report.WriteCarries(w, p, false)
	_, _ = fmt.Fprintln(w)
	line := func(label, text string) { _, _ = fmt.Fprintln(w, label, diag.Printable(text)) }
	for i, flow := range result.Flows {
		for _, exception := range report.AdjustedExceptions(flow.Name, flow.Adjusted) {
			line("note:", exception.Detail)
		}
		if len(p.Flows[i].MainSource().Entity.Filters) > 0 {
			line("note:", report.PushedDownNote(flow.Name, flow.LeftOut))
		}
		for _, expectation := range flow.Expectations {
			line("expect:", expectation.Detail)
		}
	}
	for _, thing := range result.NotTried {
		line("not tried:", thing)
	}
	_, _ = fmt.Fprintln(w, "dry run: nothing was written")
}
