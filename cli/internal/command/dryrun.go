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
	s.next = s.command(append([]string{"run", "--dry-run"}, s.endArgs...)...)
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
		switch at, breach := policy.Name.At, policyBreach("a run would fail", policy, flow.Rejected); {
		case breach != nil:
			problems.Add(breach...)
		case flow.Rejected > 0 && failOnDeadLetters:
			problems.Add(diag.New(diag.DeadLetters, at, "a run would fail: flow `%s` rejects %s, and --fail-on-dead-letters was given", flow.Name, rejected))
		case flow.Orphans > 0:
			problems.Add(diag.New(diag.KeyBroken, at, "a run would fail verification: flow `%s` has %s", flow.Name, report.Plural(flow.Orphans, "orphan")))
		}
	}
	return s.check(problems)
}

// policyBreach says how so many rejections would break a flow's error policy, if they would.
func policyBreach(consequence string, flow *config.Flow, rejected int64) diag.List {
	rejects := fmt.Sprintf("%s: flow `%s` rejects %s", consequence, flow.Name.Value, report.Plural(rejected, "record"))
	switch {
	case rejected > 0 && flow.OnError == config.Fail:
		return diag.List{diag.New(diag.RecordRejected, flow.Name.At, "%s, under `on_error: fail`", rejects).
			WithHelp("mend the records or the flow, or set `on_error: dead_letter` to set such records aside")}
	case rejected > flow.MaxErrors:
		return diag.List{diag.New(diag.TooManyRejected, flow.Name.At, "%s, and `max_errors` is %d", rejects, flow.MaxErrors)}
	default:
		return nil
	}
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
