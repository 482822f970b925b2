package command

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

// present prints a run's summary and leaves its reports. It returns the failure that it was
// given, or else what verification found.
func (s *session) present(ctx context.Context, j *journal.Journal, how order, failure error) error {
	if takenOver(ctx) || how.refused(failure) {
		return failure
	}
	if failure != nil {
		ctx, cancel := work.Briefly(ctx)
		defer cancel()
		if r, err := report.Build(ctx, j, true); err == nil {
			r.Failure = failure.Error()
			_ = s.publish(r) // the failure matters more
		}
		return failure
	}
	r, err := work.Fetch(ctx, work.Retrier{Log: s.log}, "reading the run's state", func(ctx context.Context) (*report.Report, error) { return report.Build(ctx, j, true) })
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	unpublished := s.publish(r)
	if err := s.check(diagnose(j.Plan, r.Verification)); err != nil {
		return err
	}
	if unpublished != nil || r.Rejected == 0 {
		return unpublished
	}
	count, listing := report.Plural(r.Rejected, "record"), s.command("dead-letters", j.Run)
	if how.FailOnDeadLetters {
		s.next = listing
		return diag.List{diag.New(diag.DeadLetters, diag.Position{}, "%s set aside as dead letters, and --fail-on-dead-letters was given", count)}
	}
	s.warn(diag.New(diag.DeadLettersKept, diag.Position{}, "%s set aside as dead letters", count).WithHelp("see them with: %s", listing))
	return nil
}

// publish prints a report and leaves its files.
func (s *session) publish(r *report.Report) error {
	dir := s.runDir(r.Run)
	unwritten := r.WriteFiles(dir, s.redactor)
	err := s.result("report", r, func(w io.Writer) {
		_, _ = fmt.Fprintln(w)
		r.WriteText(w)
		if unwritten == nil {
			_, _ = fmt.Fprintln(w, "report:", diag.Printable(shortPath(filepath.Join(dir, "report.html"))))
		}
	})
	if unwritten != nil {
		return notWritten("the report", unwritten)
	}
	return err
}

// shortPath makes a path relative to the current directory, if it is inside it.
func shortPath(path string) string {
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

// diagnose turns the checks that didn't pass into diagnostics.
func diagnose(p *plan.Plan, verification *journal.Verification) (problems diag.List) {
	const keysShown = 20
	if verification == nil {
		return nil
	}
	for _, check := range verification.Checks {
		if check.Outcome == journal.Passed {
			continue
		}
		var at diag.Position
		if flow := p.Flow(check.Flow); flow != nil {
			at = plan.Place(flow, check.Target, "")
		}
		problems.Add(diag.New(check.Code, at, "%s", report.Explain(check, keysShown)).WithHelp("%s", check.Help))
	}
	return problems
}
