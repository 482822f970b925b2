package engine

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
)

// Verify compares a finished run's sources and targets afresh.
func (e *Engine) Verify(ctx context.Context, run string) error {
	j, err := e.reopenRun(ctx, run)
	if err != nil {
		return err
	}
	if j.Plan.Follow && !j.Following.Phase.Ended() {
		if err := e.check(j.Plan.MatchEndpoints(ctx, e.Config, e.Connections)); err != nil {
			return err
		}
		return e.reach(ctx, j, goal{Verify: true})
	}
	if e.Config.Hash() != j.Plan.ConfigHash {
		return diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the config has changed since run %s, so it can't say what that run should have written", j.Run).
			WithHelp("put it back, or accept the change with `resume --accept-changes`")}
	}
	if err := e.checkSecret(ctx, j); err != nil {
		return err
	}
	if err := e.check(j.Plan.Restore(ctx, e.Config, e.Connections, plan.Options{})); err != nil {
		return err
	}
	return e.own(ctx, j, diag.RunLive, func(ctx context.Context, pipe *pipeline.Pipeline) error {
		if !j.Header.Status.Finished() {
			return diag.Then(diag.List{diag.New(diag.VerifyFailed, diag.Position{}, "run %s has not finished loading, so its targets can't match", j.Run)}, "resume", j.Run)
		}
		verification, err := verify.Run(ctx, pipe, j, verify.Options{Fresh: true})
		if err != nil {
			return err
		}
		hosted, err := e.apis(j).Checks(ctx)
		if err == nil {
			err = checkCarried(ctx, pipe, j.Plan, j.Run, verification)
		}
		if err != nil {
			return err
		}
		if verification.Include(hosted); j.Plan.Follow && j.Header.Status == journal.Verified && !verification.Passed() {
			return diag.Then(differencesSinceCutover(j, verification), "status", j.Run)
		}
		if err := e.record(ctx, pipe, j, journal.StatusAfter(verification), verification); err != nil {
			return err
		}
		if err = e.present(ctx, j, order{}, nil); !verification.Passed() {
			return diag.Then(err, "status", j.Run)
		}
		return err
	})
}

// differencesSinceCutover reports a failed verification of a run that was verified at its cutover. The result is not
// stored. Any write by the application fails it, and it would replace the cutover's report, which can't be made again.
func differencesSinceCutover(j *journal.Journal, verification *journal.Verification) diag.List {
	problems := diagnose(j.Plan, verification)
	for i := range problems {
		problems[i].Help = "" // a repair would overwrite the application's writes
	}
	return append(problems, diag.New(diag.AlreadyCutOver, diag.Position{}, "run %s is cut over, so whatever the application has written since counts as a difference", j.Run).
		WithHelp("its status and its report still say what was verified at the cutover"))
}

// verifyOptions returns the options for a run's own checks. --as-of-start applies only if this process has read every record in
// one snapshot, since the snapshots of an earlier process are gone.
func (r *runner) verifyOptions(accounts map[string]*journal.Account) verify.Options {
	_, single := r.pipe.Snapshots.Single()
	asOfStart := r.journal.Header.AsOfStart && single
	for name := range accounts {
		asOfStart = asOfStart && r.accounts[name].Done == 0
	}
	return verify.Options{AsOfStart: asOfStart}
}

// verify is a run's own verification.
func (r *runner) verify(ctx context.Context) (*journal.Verification, error) {
	options := r.verifyOptions(r.accounts)
	if !options.AsOfStart {
		r.pipe.Snapshots.Close()
	}
	var verification *journal.Verification
	err := r.journal.Step(ctx, "verifying", "", func() (err error) {
		verification, err = verify.Run(ctx, r.pipe, r.journal, options)
		return err
	})
	if err != nil || !r.journal.Header.AsOfStart {
		return verification, err
	}
	since, single := r.pipe.Snapshots.Single()
	switch {
	case options.AsOfStart && single:
		verification.AsOf = since
	case since.IsZero(): // this process read nothing, so it has compared with the source as it is now
	default:
		verification.Checks = append(verification.Checks, journal.Check{
			Name: "snapshot", Outcome: journal.Broken, Code: diag.SourceChanged, Detail: "the run came to span two snapshots, so it can't be verified as of its start",
			Help: "`verify` compares with the source as it is now; a new run with `--mode sync --as-of-start` catches up",
		})
	}
	return verification, nil
}

// Comparison is what `ferry compare` found.
type Comparison struct {
	Name  string `json:"name"`
	Match bool   `json:"match"`
	*journal.Verification
}

// Compare checks the targets against what the flows give. It needs no run, and writes to neither side. It passes what it found to
// show, and fails if anything differs.
func (e *Engine) Compare(ctx context.Context, options plan.Options, show func(Comparison) error) error {
	options.ReadOnly, options.Binary = true, e.Binary
	phase := e.Progress.Start("planning and inferring types", "", 0)
	p, problems := plan.New(ctx, e.Config, e.Connections, options)
	if phase.End(); problems.HasErrors() {
		// Its warnings are about loading.
		return slices.DeleteFunc(problems, func(d diag.Diagnostic) bool { return d.Severity != diag.Error })
	}
	pipe := e.pipeline(e.WorkDir.temporary("compare"))
	defer pipe.Close()
	verification, err := verify.Compare(ctx, pipe, p)
	if err == nil {
		err = checkCarried(ctx, pipe, p, "", verification)
	}
	if err == nil {
		err = show(Comparison{p.Name, verification.Passed(), verification})
	}
	if err != nil {
		return err
	}
	return e.check(diagnose(p, verification))
}
