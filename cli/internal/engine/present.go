package engine

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// present shows a run's summary and writes its reports. It returns failure if that is set, and otherwise the checks that failed.
func (e *Engine) present(ctx context.Context, j *journal.Journal, how order, failure error) error {
	if takenOver(ctx) || how.refused(failure) {
		return failure
	}
	if failure != nil {
		ctx, cancel := limits.Briefly(ctx)
		defer cancel()
		if r, err := e.buildReport(ctx, j, true); err == nil {
			r.Failure = e.Redactor.Message(failure.Error())
			_ = e.writeReport(r) // the failure matters more
		}
		return failure
	}
	r, err := readState(ctx, e.retrier(), func(ctx context.Context) (*report.Report, error) { return e.buildReport(ctx, j, true) })
	if err != nil {
		return err
	}
	unwritten := e.writeReport(r)
	problems := diagnose(j.Plan, r.Verification)
	if err := e.check(problems); err != nil {
		if j.Following.Phase == journal.PhaseMoved && problems.Has(diag.SourceChanged) {
			return diag.Then(err, "status", j.Run) // the usual advice is a sync, which would overwrite the application's writes
		}
		return err
	}
	if how.Once {
		if blockers := blockingRejections(j); blockers != nil {
			return diag.Then(blockers, "dead-letters", j.Run)
		}
	}
	if unwritten != nil || r.Rejected == 0 {
		return unwritten
	}
	count := report.Plural(r.Rejected, "dead letter")
	if how.FailOnDeadLetters {
		return diag.Then(diag.List{diag.New(diag.DeadLetters, diag.Position{}, "the run has %s, and --fail-on-dead-letters was given", count)}, "dead-letters", j.Run)
	}
	return e.check(diag.List{diag.New(diag.DeadLettersKept, diag.Position{}, "the run has %s", count).WithHelp("see them with: %s", e.Observer.Spell("dead-letters", j.Run))})
}

// writeReport writes a report's files, and shows it.
func (e *Engine) writeReport(r *report.Report) error {
	dir := e.WorkDir.ofRun(r.Run)
	if unwritten := r.WriteFiles(dir, e.Redactor); unwritten != nil {
		_ = e.Observer.Report(r, "") // one failure to write is enough to tell
		return diag.NotWritten("the report", unwritten)
	}
	return e.Observer.Report(r, dir)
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
