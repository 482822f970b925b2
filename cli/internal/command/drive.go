package command

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/run"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

// own does something to a run while no other process can. busy is the code to refuse with.
func (s *session) own(ctx context.Context, j *journal.Journal, busy diag.Code, do func(ctx context.Context, pool *work.Pool, owner string) error) error {
	s.attachHosts(j)
	locks, err := s.makeWorkDir("locks")
	if err != nil {
		return err
	}
	scratch := filepath.Join(s.runDir(j.Run), "scratch")
	pool, removeScratch := s.pool(filepath.Join(scratch, rand.Text()))
	ownership, owned, err := run.Own(ctx, pool, j, locks, busy)
	if err != nil {
		return err
	}
	defer ownership.Release()
	_ = os.RemoveAll(scratch) // what a killed process left
	defer os.Remove(scratch)
	defer removeScratch()
	// Another process may have worked on the run while this one waited for it.
	if err := pool.Retry(owned, "reading the run's state", j.Refresh); err != nil {
		return s.connections.ExplainStore(err)
	}
	pool.Confirm = ownership.Confirm
	if err = do(owned, pool, ownership.ID); ctx.Err() == nil && owned.Err() != nil {
		return context.Cause(owned)
	}
	return err
}

// announce prints the run's id, before all else.
func (s *session) announce() error {
	started := struct {
		Run string `json:"run"`
	}{s.run}
	return s.result("run", started, func(w io.Writer) { _, _ = fmt.Fprintln(w, "run", s.run) })
}

// carryOut takes a run to its end, here or on a fleet, and reports. begin stores the run, or makes
// it ready to go on, once it is ours.
func (s *session) carryOut(ctx context.Context, j *journal.Journal, how order, begin func(context.Context) error) error {
	busy := diag.TargetBusy
	if how.Resumed {
		busy = diag.RunLive
	}
	err := s.own(ctx, j, busy, func(ctx context.Context, pool *work.Pool, owner string) error {
		if err := pool.Retry(ctx, "storing the run", begin); err != nil {
			return s.connections.ExplainStore(err)
		}
		s.setRun(j.Run)
		if err := s.announce(); err != nil {
			return err
		}
		if s.fleet != nil {
			j.Header.Policies = map[string]journal.Policy{}
			for _, flow := range j.Plan.Flows {
				j.Header.Policies[flow.Name] = journal.Policy{OnError: flow.Config.OnError, MaxErrors: flow.Config.MaxErrors}
			}
			return s.record(ctx, pool, j, journal.Queued, nil)
		}
		return s.present(ctx, j, how, s.drive(ctx, pool, j, how, run.Options{Owner: owner}))
	})
	if err != nil || s.fleet == nil {
		return err
	}
	return s.follow(ctx, j, how)
}

// order is how a command wants a run to be carried out.
type order struct {
	Run               string `json:"run"`
	Resumed           bool   `json:"resumed,omitempty"`
	FailedFirst       bool   `json:"failed_first,omitempty"`
	DeadLetters       bool   `json:"dead_letters,omitempty"`
	NoVerify          bool   `json:"no_verify,omitempty"`
	FailOnDeadLetters bool   `json:"-"`
	// Was and Ended are how a resumed run stood before.
	Was   journal.Status `json:"was,omitempty"`
	Ended time.Time      `json:"ended,omitzero"`
}

// refused reports whether a sink has turned a resume down before anything was written.
func (o order) refused(err error) bool {
	problems, _ := errors.AsType[diag.List](err)
	return o.Resumed && problems.Has(diag.EndpointChanged)
}

// drive loads and verifies a run that is ours, and records how it ended. A verification that
// fails is no error here: it is in the journal.
func (s *session) drive(ctx context.Context, pool *work.Pool, j *journal.Journal, how order, options run.Options) error {
	options.Redactor, options.Resumed, options.FailedFirst, options.DeadLetters = s.redactor, how.Resumed, how.FailedFirst, how.DeadLetters
	checks, err := run.Load(ctx, pool, j, options)
	if err == nil {
		var hosted []journal.Check
		hosted, err = s.settleHosts(ctx, j)
		checks = append(checks, hosted...)
	}
	var verification *journal.Verification
	switch {
	case err != nil:
	case !how.NoVerify && !j.Header.NoVerify:
		if verification, err = verify.Run(ctx, pool, j, j.Header.Doubted); err == nil {
			verification.Include(checks)
		}
	case len(checks) > 0:
		verification = &journal.Verification{At: time.Now().UTC(), Checks: checks, Partial: true}
	}
	if err == nil {
		return s.record(ctx, pool, j, journal.StatusAfter(verification), verification)
	}
	if takenOver(ctx) {
		return err
	}
	if how.refused(err) && pool.Confirm(ctx) == nil {
		_ = j.Revert(ctx, how.Was, how.Ended) // if this fails, the run merely shows as killed
		return err
	}
	status := journal.Failed
	if ctx.Err() != nil {
		status = journal.Interrupted
	}
	ctx, cancel := work.Briefly(ctx)
	defer cancel()
	_ = s.record(ctx, pool, j, status, nil) // if this fails too, the run merely shows as killed
	return err
}

// takenOver reports whether the run has become another process's to report on.
func takenOver(ctx context.Context) bool {
	_, ok := errors.AsType[diag.List](context.Cause(ctx))
	return ok
}

// record stores a run's status and verification, which may be nil.
func (s *session) record(ctx context.Context, pool *work.Pool, j *journal.Journal, status journal.Status, verification *journal.Verification) error {
	if verification != nil {
		for i := range verification.Checks {
			check := &verification.Checks[i]
			check.Detail, check.Help = s.redactor.String(check.Detail), s.redactor.String(check.Help)
		}
		if verification.Fresh {
			j.Header.Doubted = !verification.Passed()
		}
	}
	err := pool.Retry(ctx, "recording the run's status", func(ctx context.Context) error {
		if err := pool.Confirm(ctx); err != nil {
			return err
		}
		if err := j.SaveVerification(ctx, verification); err != nil {
			return err
		}
		return j.SetStatus(ctx, status)
	})
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	return nil
}
