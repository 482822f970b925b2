// Package verify proves a finished run. It reads the targets back, and compares them with what was written or with what the source
// gives now.
//
// [Run], [Compare] and [InRound] start a flowCheck (flow.go) for each flow, which asks:
//
//   - Has the source changed? proof.go has the connector prove that it hasn't. In any doubt, source.go reads it again.
//   - Does each target hold the right rows? rows.go compares digests. Where they differ, or the target has older rows too,
//     compare.go compares by key, and cells.go names the columns.
//   - Do the flow's expectations hold? See expect.go.
//
// The package also reads the evidence that package targets asks for: contents.go for an undo, and fingerprint.go for digests of
// whole rows.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/core"
)

// Options say how much of what a run recorded is trusted.
type Options struct {
	// Fresh reads the sources again in any case, and trusts nothing but the dead letters.
	Fresh bool
	// AsOfStart verifies against the snapshots that the pipeline still holds.
	AsOfStart bool

	// inRound reads in the snapshots of a followed run's round. The load's counts and digests don't apply to those.
	inRound bool
	// unrepaired means that tied flows have yet to be repaired.
	unrepaired bool
}

type verifier struct {
	Options
	pipe     *pipeline.Pipeline
	journal  *journal.Journal
	accounts map[string]*journal.Account
	progress *progress.Phase
	// atOnce is how many flows are verified side by side.
	atOnce int
}

func newVerifier(pipe *pipeline.Pipeline, j *journal.Journal, accounts map[string]*journal.Account, options Options, phase string) *verifier {
	var rows int64
	for _, account := range accounts {
		for _, target := range account.Targets {
			rows += target.Rows
		}
	}
	if !options.AsOfStart && !options.inRound {
		pipe = pipe.Live()
	}
	v := &verifier{
		Options: options, pipe: pipe, journal: j, accounts: accounts,
		atOnce: min(pipe.Connections.Workers, len(j.Plan.Flows)), progress: pipe.Progress.Start(phase, "rows", rows),
	}
	v.pipe = pipe.Settling(v.knownRejects)
	return v
}

func (v *verifier) check(flow *plan.Flow) *flowCheck {
	return &flowCheck{partners: map[int]core.TargetSummary{}, verifier: v, flow: flow, account: v.accounts[flow.Name], sink: v.pipe.Connections.Get(flow.Sink).Sink}
}

// eachFlow checks some flows side by side, and gathers what was found in their order.
func (v *verifier) eachFlow(flows []*plan.Flow, check func(*flowCheck)) (*journal.Verification, error) {
	defer v.progress.End()
	defer v.pipe.Unsettle()
	checked := make([]*flowCheck, len(flows))
	var checking errgroup.Group
	checking.SetLimit(max(v.atOnce, 1))
	for i, flow := range flows {
		checked[i] = v.check(flow)
		checking.Go(func() error {
			defer checked[i].close()
			return diag.Guard(func() error { check(checked[i]); return nil })
		})
	}
	if err := checking.Wait(); err != nil {
		return nil, err
	}
	result := &journal.Verification{Fresh: v.Fresh, At: time.Now().UTC(), Unmatched: map[string]map[string]int64{}, Held: journal.TargetDigests{}}
	for _, c := range checked {
		result.Checks, result.Exceptions = append(result.Checks, c.checks...), append(result.Exceptions, c.exceptions...)
		result.Partial = result.Partial || c.flow.Strategy == core.ClaimThenSend
		if c.held != nil {
			result.Held[c.flow.Name] = c.held
		}
		if len(c.unmatched) > 0 {
			result.Unmatched[c.flow.Name] = c.unmatched
		}
	}
	return result, nil
}

// Run makes every check of a loaded run. A check that can't run fails; the error is only ctx's or the store's.
func Run(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, options Options) (*journal.Verification, error) {
	accounts, err := limits.Fetch(ctx, pipe.Retrier, "reading the run's state", j.Accounts)
	if err != nil {
		return nil, pipe.Connections.ExplainStore(err)
	}
	v := newVerifier(pipe, j, accounts, options, "verifying")
	result, err := v.eachFlow(j.Plan.Flows, func(c *flowCheck) { c.run(ctx) })
	if err != nil {
		return nil, err
	}
	result.Checks, result.At = append(result.Checks, v.audit(ctx)...), time.Now().UTC()
	return result, ctx.Err()
}

// Compare checks the targets of a read-only plan against what its flows give, with no run.
func Compare(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan) (*journal.Verification, error) {
	j, accounts := &journal.Journal{Plan: p}, map[string]*journal.Account{}
	for _, flow := range p.Flows {
		accounts[flow.Name] = j.Untouched(flow, nil)
	}
	result, err := newVerifier(pipe, j, accounts, Options{Fresh: true}, "comparing").eachFlow(p.Flows, func(c *flowCheck) { c.run(ctx) })
	return result, cmp.Or(err, ctx.Err())
}

// InRound verifies some flows of a followed run in full, while no round changes their targets.
func InRound(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flows []*plan.Flow) (*journal.Verification, error) {
	accounts, err := j.Accounts(ctx)
	if err != nil {
		return nil, err
	}
	result, err := newVerifier(pipe, j, accounts, Options{Fresh: true, inRound: true}, "verifying").eachFlow(flows, func(c *flowCheck) {
		err := c.pipe.Rediscover(ctx, c.flow)
		if err == nil {
			_, err = c.checkRows(ctx, nil)
		}
		if err != nil {
			c.add("", couldNotRun(journal.RowsCheck, err))
		} else if err := c.checkExpectations(ctx); err != nil {
			c.add("", couldNotRun("expect", err))
		}
	})
	return result, cmp.Or(err, ctx.Err())
}

// Audit has each sink check its keys and foreign keys.
func Audit(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal) []journal.Check {
	return (&verifier{pipe: pipe, journal: j}).audit(ctx)
}

// audit has each sink check its keys and foreign keys.
func (v *verifier) audit(ctx context.Context) (checks []journal.Check) {
	for _, c := range v.pipe.Connections.All {
		auditor, ok := c.Sink.(core.Auditor)
		load := core.Load{Run: v.journal.Run, Targets: plan.TargetsOf(v.journal.Plan.Into(c.Name)), Connections: 1}
		if !ok || len(load.Targets) == 0 {
			continue
		}
		var problems []core.Problem
		err := v.pipe.Ask(ctx, c.Name, "checking the keys in "+c.Name, func(ctx context.Context) (err error) {
			problems, err = auditor.Audit(ctx, load)
			return err
		})
		switch {
		case err != nil:
			checks = append(checks, couldNotRun(journal.KeysCheck, fmt.Errorf("the keys in `%s`: %w", c.Name, err)))
		case len(problems) == 0:
			checks = append(checks, journal.Check{Name: journal.KeysCheck, Outcome: journal.Passed, Detail: fmt.Sprintf("the keys and foreign keys in `%s` hold", c.Name)})
		default:
			checks = append(checks, v.journal.KeyChecks(c.Name, problems)...)
		}
	}
	return checks
}

func couldNotRun(name string, err error) journal.Check {
	check := journal.Check{Name: name, Outcome: journal.Broken, Code: diag.VerifyFailed, Detail: "could not check: " + err.Error()}
	if list, ok := errors.AsType[diag.List](err); ok && list.Has(diag.Bug) {
		check.Code, check.Help = diag.Bug, list[0].Help
	}
	return check
}
