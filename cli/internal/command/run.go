package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/run"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

// endFlags are what every command that loads shares.
type endFlags struct {
	NoVerify          bool `help:"Don't read the targets back."`
	FailOnDeadLetters bool `help:"Exit 6 if any record is a dead letter."`
}

type runCommand struct {
	planFlags
	endFlags
	DryRun bool `help:"Read and shape everything, write nothing, and group the rejections by cause."`
}

func (c *runCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(c.Param); err != nil {
		return err
	}
	p, err := s.plan(ctx, c.planFlags, c.NoVerify || c.DryRun)
	if err != nil {
		return err
	}
	if c.DryRun {
		return s.dryRun(ctx, p, c.FailOnDeadLetters)
	}
	j := journal.New(s.connections.Store, journal.Header{Engine: s.app.Version, Params: c.Param, NoVerify: c.NoVerify}, p)
	return s.own(ctx, j, diag.TargetBusy, func(ctx context.Context, pool *work.Pool, owner string) error {
		if err := j.Create(ctx); err != nil {
			return s.connections.ExplainStore(err)
		}
		s.setRun(j.Run)
		return s.load(ctx, pool, j, run.Options{Owner: owner}, c.endFlags)
	})
}

// own does something to a run while no other process can. busy is the code to refuse with.
func (s *session) own(ctx context.Context, j *journal.Journal, busy diag.Code, do func(ctx context.Context, pool *work.Pool, owner string) error) error {
	locks, err := s.makeWorkDir("locks")
	if err != nil {
		return err
	}
	pool, removeScratch := s.pool(filepath.Join(s.workDir(), "runs", j.Run, "scratch"))
	ownership, owned, err := run.Own(ctx, pool, j, locks, busy)
	if err != nil {
		return err
	}
	defer ownership.Release()
	_ = os.RemoveAll(pool.Scratch) // what a killed process left
	defer removeScratch()
	if err = do(owned, pool, ownership.ID); ctx.Err() == nil && owned.Err() != nil {
		return context.Cause(owned)
	}
	return err
}

// load takes a stored run to its end, verifies it and reports.
func (s *session) load(ctx context.Context, pool *work.Pool, j *journal.Journal, options run.Options, flags endFlags) error {
	started := struct {
		Run string `json:"run"`
	}{j.Run}
	if err := s.result("run", started, func(w io.Writer) { _, _ = fmt.Fprintln(w, "run", j.Run) }); err != nil {
		return err
	}
	options.Redactor = s.redactor
	checks, err := run.Load(ctx, pool, j, options)
	var verification *journal.Verification
	switch {
	case err != nil:
	case !flags.NoVerify && !j.Header.NoVerify:
		if verification, err = verify.Run(ctx, pool, j, false); err == nil {
			verification.Include(checks)
		}
	case len(checks) > 0:
		verification = &journal.Verification{At: time.Now().UTC(), Checks: checks}
	}
	r, err := s.finish(ctx, pool, j, verification, err)
	if err != nil || r.Rejected == 0 {
		return err
	}
	count, listing := report.Plural(r.Rejected, "record"), s.command("dead-letters", j.Run)
	if flags.FailOnDeadLetters {
		s.next = listing
		return diag.List{diag.New(diag.DeadLetters, diag.Position{}, "%s set aside as dead letters, and --fail-on-dead-letters was given", count)}
	}
	s.warn(diag.New(diag.DeadLettersKept, diag.Position{}, "%s set aside as dead letters", count).WithHelp("see them with: %s", listing))
	return nil
}

// finish records how a run has ended, prints its summary and leaves its reports. It returns the
// failure that it was given, or else that of the verification, which may be nil.
func (s *session) finish(ctx context.Context, pool *work.Pool, j *journal.Journal, verification *journal.Verification, failure error) (*report.Report, error) {
	if _, takenOver := errors.AsType[diag.List](context.Cause(ctx)); takenOver {
		return nil, failure // the run is no longer ours to report on
	}
	status, interrupted := journal.Loaded, ctx.Err() != nil
	switch {
	case failure != nil && interrupted:
		status = journal.Interrupted
	case failure != nil:
		status = journal.Failed
	case verification == nil:
	case verification.Passed():
		status = journal.Verified
	default:
		status = journal.Mismatched
	}
	if failure != nil {
		// The store may be what failed, so don't wait long for it.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
	}
	r, err := work.Fetch(ctx, pool, "recording the end of the run", func(ctx context.Context) (*report.Report, error) {
		if err := j.SaveVerification(ctx, verification); err != nil {
			return nil, err
		}
		if err := j.SetStatus(ctx, status); err != nil {
			return nil, err
		}
		return report.Build(ctx, j, true)
	})
	if err != nil {
		err = s.connections.ExplainStore(err)
	} else {
		err = s.publish(r)
	}
	if failure == nil && verification != nil {
		failure = s.check(diagnose(j.Plan, verification))
	}
	if failure != nil {
		return r, failure
	}
	return r, err
}

// publish prints a report and leaves its files.
func (s *session) publish(r *report.Report) error {
	dir := filepath.Join(s.workDir(), "runs", r.Run)
	unwritten := r.WriteFiles(dir, s.redactor)
	err := s.result("report", r, func(w io.Writer) {
		_, _ = fmt.Fprintln(w)
		r.WriteText(w)
		if unwritten == nil {
			_, _ = fmt.Fprintln(w, "report:", diag.Printable(shortPath(filepath.Join(dir, "report.md"))))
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
