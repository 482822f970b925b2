// Package apirun holds the rules for a run that sends to APIs or reads them: previews, approval,
// receipts, unknown sends and cleanup.
package apirun

import (
	"context"
	"fmt"
	"slices"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// Run is the part of a run that deals with APIs.
type Run struct {
	*journal.Journal
	Connections *connect.Set
	Redactor    *diag.Redactor
	Log         *log.Logger
	// Liveness tells whether a process that claimed a send has ended.
	Liveness func(core.Owner) apihost.Liveness
	// MakeDir makes the directory of the run's reports.
	MakeDir func() (string, error)
}

// Attach tells the API sources and sinks which run they serve.
func (r Run) Attach() {
	hosts := r.Connections.Hosts
	hosts.Run, hosts.Approval, hosts.Liveness = r.Journal.Run, r.Header.Approval, r.Liveness
	hosts.Key, hosts.SealPages = r.Privacy.Key, r.Seals()
	hosts.NeedsPerson = func(problems diag.List) error { return limits.NeedsPerson{List: problems} }
	hosts.Log = r.Log
}

func sendingFlows(p *plan.Plan) []*plan.Flow {
	return slices.DeleteFunc(slices.Clone(p.Flows), func(flow *plan.Flow) bool { return flow.Strategy != core.ClaimThenSend })
}

// hostOf returns the sink of a flow, which must be one of the sendingFlows.
func hostOf(connections *connect.Set, flow *plan.Flow) *apihost.Sink {
	return connections.Get(flow.Sink).Sink.(*apihost.Sink)
}

// RefuseFleet refuses to send from a fleet.
func (r Run) RefuseFleet(onFleet bool) error {
	flows := sendingFlows(r.Plan)
	if !onFleet || len(flows) == 0 {
		return nil
	}
	return diag.List{diag.New(diag.SendsOnFleet, diag.Position{},
		"flow `%s` sends to an API, which only one process may do: several could neither keep to its limits nor tell whether a claimant has ended", flows[0].Name).
		WithHelp("run that flow on one machine, and the others with --flow")}
}

// Approve lets a new run begin only if a stored preview has each of its API targets, with the same address,
// operation and account.
func (r Run) Approve(ctx context.Context, digest string, onFleet bool) error {
	flows := sendingFlows(r.Plan)
	if len(flows) == 0 {
		if digest != "" {
			return diag.List{diag.New(diag.Usage, diag.Position{}, "--approve: no flow of this run sends to an API")}
		}
		return nil
	}
	err := r.RefuseFleet(onFleet)
	if err == nil {
		err = r.matchPreview(ctx, flows, digest)
	}
	if err != nil {
		return diag.Then(err, "preview")
	}
	r.Header.Approval = digest
	return nil
}

func (r Run) matchPreview(ctx context.Context, flows []*plan.Flow, digest string) error {
	if digest == "" {
		return diag.List{diag.New(diag.NotApproved, flows[0].Config.Sink.At, "flow `%s` sends to an API, which can't be taken back, so nothing is sent without approval", flows[0].Name).
			WithHelp("read what `preview` shows, and pass its digest to --approve")}
	}
	preview, err := r.Connections.Hosts.Preview(ctx, digest)
	if err != nil {
		return r.Connections.ExplainStore(err)
	}
	for _, flow := range flows {
		target, err := hostOf(r.Connections, flow).Match(ctx, preview, flow.Targets[0].Spec.Name)
		if err != nil {
			return diag.Explain(err, diag.PlanFailed, flow.Config.Sink.At, "`%s`", flow.Sink)
		}
		account, err := hostOf(r.Connections, flow).Account(ctx)
		if err != nil {
			return diag.List{r.Connections.Get(flow.Sink).Explain(diag.PlanFailed, err)}
		}
		if err := target.CheckAccount(diag.PreviewOutdated, account); err != nil {
			return err
		}
	}
	return nil
}

// Finish makes the final checks of a loaded run, and has its API connectors clean up. It sends nothing, and reads from no source.
func (r Run) Finish(ctx context.Context) ([]journal.Check, error) {
	checks, err := r.Checks(ctx)
	if err != nil {
		return nil, err
	}
	var failures diag.List
	for _, c := range r.Connections.All {
		if len(c.APIEndpoints()) == 0 || !slices.ContainsFunc(r.Plan.Flows, func(flow *plan.Flow) bool { return flow.Uses(c.Name) }) {
			continue
		}
		check, err := r.cleanUp(ctx, c)
		if err != nil {
			failures.Add(diag.Explain(err, diag.StateFailed, c.At, "could not record the cleanup of `%s`", c.Name)...)
		}
		checks = append(checks, check...)
	}
	return checks, diag.Then(failures.Err(), "resume", r.Journal.Run)
}

// cleanUp has a connection's pager and sender release what the run held. A failure is stored, so that the report
// mentions it after a later try has succeeded.
func (r Run) cleanUp(ctx context.Context, c *connect.Connection) ([]journal.Check, error) {
	name := fmt.Sprintf("cleanup/%q", c.Name)
	var failure error
	for _, endpoint := range c.APIEndpoints() {
		if failure == nil {
			failure = diag.Guard(func() error { return endpoint.Close(ctx) })
		}
	}
	if failure != nil {
		cause := record.Cause(failure, r.Redactor)
		if err := r.Store.Put(ctx, r.Journal.Run, name, []byte(cause)); err != nil {
			return nil, err
		}
		return nil, diag.List{diag.New(diag.CleanupFailed, c.At, "everything is loaded, but `%s` could not release what the run held: %s", c.Name, cause).
			WithHelp("`resume` tries only that again")}
	}
	earlier, err := r.Store.Values(ctx, r.Journal.Run, name)
	if err != nil || earlier[name] == nil {
		return nil, err
	}
	return []journal.Check{{Name: "cleanup", Outcome: journal.Passed, Detail: fmt.Sprintf("`%s` has released what the run held, after failing with: %s", c.Name, earlier[name])}}, nil
}
