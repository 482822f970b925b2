package command

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// dryRun tries a plan, and fails if the run would.
func (s *session) dryRun(ctx context.Context, p *plan.Plan, failOnDeadLetters bool) error {
	parent := s.flags.WorkDir
	if parent == "" {
		parent = os.TempDir()
	}
	pool, removeScratch := s.pool(filepath.Join(parent, "ferry-dry-run-"+rand.Text()))
	defer removeScratch()
	s.next = s.command("run", "--dry-run")
	result, err := dryrun.Run(ctx, pool, p, s.redactor)
	if err != nil {
		return diag.Explain(err, diag.StepFailed, diag.Position{}, "the dry run failed")
	}
	if err := s.result("dry_run", result, func(w io.Writer) { writeDryRun(w, p, result) }); err != nil {
		return err
	}

	var problems diag.List
	for _, flow := range result.Flows {
		policy, rejected := p.Flow(flow.Name).Config, report.Plural(flow.Rejected, "record")
		switch at := policy.Name.At; {
		case flow.Rejected > 0 && policy.OnError == config.Fail:
			problems.Add(diag.New(diag.RecordRejected, at, "a run would fail: flow `%s` rejects %s, under `on_error: fail`", flow.Name, rejected))
		case flow.Rejected > policy.MaxErrors:
			problems.Add(diag.New(diag.TooManyRejected, at, "a run would fail: flow `%s` rejects %s, and `max_errors` is %d", flow.Name, rejected, policy.MaxErrors))
		case flow.Rejected > 0 && failOnDeadLetters:
			problems.Add(diag.New(diag.DeadLetters, at, "a run would fail: flow `%s` rejects %s, and --fail-on-dead-letters was given", flow.Name, rejected))
		case flow.Orphans > 0:
			problems.Add(diag.New(diag.KeyBroken, at, "a run would fail verification: flow `%s` has %s", flow.Name, report.Plural(flow.Orphans, "orphan")))
		}
	}
	return s.check(problems)
}

func writeDryRun(w io.Writer, p *plan.Plan, result *dryrun.Result) {
	rows := [][]string{{"flow", "read", "written", "filtered", "rejected", "orphans"}}
	for _, flow := range result.Flows {
		if flow.NotTried != "" {
			rows = append(rows, []string{flow.Name, "not tried: " + flow.NotTried})
			continue
		}
		rows = append(rows, []string{
			flow.Name, humanize.Comma(flow.Read), humanize.Comma(flow.Written), humanize.Comma(flow.Filtered), humanize.Comma(flow.Rejected), humanize.Comma(flow.Orphans),
		})
	}
	report.WriteTable(w, rows)
	if len(result.Causes) > 0 {
		_, _ = fmt.Fprintln(w)
		report.WriteCauses(w, result.Causes)
	}
	_, _ = fmt.Fprintln(w)
	for _, flow := range p.Flows {
		if len(flow.Driver().Entity.Filters) > 0 {
			_, _ = fmt.Fprintln(w, "note:", diag.Printable(report.PushedDownNote(flow.Name)))
		}
	}
	_, _ = fmt.Fprintln(w, "dry run: nothing was written, so checks, triggers and other unique indexes were not tried")
}
