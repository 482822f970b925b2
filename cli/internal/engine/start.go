package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
)

// PlanOptions are the flags that bear on a plan.
type PlanOptions struct {
	plan.Options
	// ReuseIDs lets the run overwrite any row whose id is in an id_for map, whoever wrote it.
	ReuseIDs bool
	// Generated means that the config was just written from the source, so its targets follow the documents.
	Generated bool
}

// Plan plans a run, and checks that its state store can be used. It writes nothing.
func (e *Engine) Plan(ctx context.Context, options PlanOptions) (*plan.Plan, error) {
	defer e.Progress.Start("planning and inferring types", "", 0).End()
	storeChecked := make(chan error, 1)
	go func() {
		_, err := e.Connections.Store.Runs(ctx)
		storeChecked <- err
	}()
	options.Binary = e.Binary
	p, problems := plan.New(ctx, e.Config, e.Connections, options.Options)
	if err := <-storeChecked; err != nil && !problems.HasErrors() {
		problems.Add(e.Connections.ExplainStore(err)...)
	}
	if !problems.HasErrors() {
		refusals, _ := errors.AsType[diag.List](e.checkTargets(ctx, p, options))
		problems.Add(refusals...)
	}
	if !problems.HasErrors() {
		p.Warnings = pipeline.Redacted(slices.Concat(e.warnings, problems), e.Redactor)
	}
	return p, e.check(problems)
}

// planRun is Plan for a config that has something to run.
func (e *Engine) planRun(ctx context.Context, options PlanOptions) (*plan.Plan, error) {
	if len(e.Config.Flows) == 0 {
		return nil, diag.List{diag.New(diag.PlanFailed, diag.Position{}, "the config has no flows, so there is nothing to run")}
	}
	return e.Plan(ctx, options)
}

// StartOptions describe a new run.
type StartOptions struct {
	PlanOptions
	// ID, if set, names the run. If there is one of that name already, Start goes on with it.
	ID string
	// Approval is the digest of the preview whose requests the run may send.
	Approval          string
	FailOnDeadLetters bool
	// Once ends a followed run's process when it has caught up.
	Once bool
}

// Start plans a new run, and takes it to its end.
func (e *Engine) Start(ctx context.Context, options StartOptions) error {
	run, stored, err := e.findNamed(ctx, options.ID)
	if err != nil {
		return e.Connections.ExplainStore(err)
	} else if stored {
		return e.repeat(ctx, run, options)
	}
	p, err := e.planRun(ctx, options.PlanOptions)
	if err != nil {
		return err
	}
	if err := p.CheckCarriesWhole(); err != nil {
		return err
	}
	if err := e.noteSources(ctx, p, options.NoVerify); err != nil {
		return err
	}
	j := journal.New(e.Connections.Store, run, journal.Header{
		Engine: e.Version, ID: options.ID, Params: e.overrides.Params, Mode: e.overrides.Mode,
		NoVerify: options.NoVerify, AsOfStart: options.AsOfStart, ReuseIDs: options.ReuseIDs,
	}, p)
	if err := e.apis(j).Approve(ctx, options.Approval, e.Fleet != nil); err != nil {
		return err
	}
	return e.carryOut(ctx, j, order{goal: goal{Once: options.Once}, Run: j.Run, FailOnDeadLetters: options.FailOnDeadLetters}, j.Create)
}

// chosenFlows names the flows of a plan that has only some of its config's. For any other it returns nil.
func chosenFlows(p *plan.Plan) (names []string) {
	for i := 0; i < len(p.Flows) && p.Partial; i++ {
		names = append(names, p.Flows[i].Name)
	}
	return names
}

// noteSources stores in a plan which servers its connections lead to. If the run will check its sources, it also marks how they
// stand now.
func (e *Engine) noteSources(ctx context.Context, p *plan.Plan, noVerify bool) error {
	if _, problems := p.NoteServers(ctx, e.Connections); problems != nil {
		return problems
	}
	if p.Follow || noVerify && !slices.ContainsFunc(p.Flows, func(flow *plan.Flow) bool { return flow.Group != "" }) {
		return nil
	}
	pipe := e.pipeline(e.WorkDir.temporary("mark"))
	defer pipe.Close()
	return verify.Mark(ctx, pipe, p)
}

// DryRun tries a plan, passes what came of it to show, and fails if the run would.
func (e *Engine) DryRun(ctx context.Context, options PlanOptions, failOnDeadLetters bool, show func(*plan.Plan, *dryrun.Result) error) error {
	p, err := e.planRun(ctx, options)
	if err != nil {
		return err
	}
	pipe := e.pipeline(e.WorkDir.temporary("dry-run"))
	defer pipe.Close()
	result, err := dryrun.Run(ctx, pipe, p, e.Redactor)
	if err != nil {
		err = diag.Explain(err, diag.StepFailed, diag.Position{}, "the dry run failed")
	} else if err = show(p, result); err == nil {
		err = e.check(result.Judge(p, options.NoVerify, failOnDeadLetters))
	}
	return diag.Then(err, "run", "--dry-run")
}
