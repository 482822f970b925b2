package engine

import (
	"context"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

// OpenRun finds a run by a prefix of its id.
func (e *Engine) OpenRun(ctx context.Context, prefix string) (*journal.Journal, core.RunInfo, error) {
	info, err := journal.Find(ctx, e.Connections.Store, prefix)
	if err != nil {
		return nil, info, e.Connections.ExplainStore(err)
	}
	e.Observer.Chose(info.ID)
	j, err := journal.Open(ctx, e.Connections.Store, info.ID)
	if err != nil {
		return nil, info, e.Connections.ExplainStore(err)
	}
	return j, info, e.unseal(j, false)
}

// Status reports on a run, even while a process is working on it. With outlook it also asks the sources of a followed run how far
// behind it is, and whether it could be cut over.
func (e *Engine) Status(ctx context.Context, run string, outlook bool) (*report.Report, error) {
	j, info, err := e.OpenRun(ctx, run)
	if err != nil {
		return nil, err
	}
	live, now := isLive(info), time.Now()
	r, err := e.buildReport(ctx, j, live)
	if err != nil {
		return nil, e.Connections.ExplainStore(err)
	}
	if r.Status == journal.Mismatched {
		r.Errors = e.toQuote(diagnose(&plan.Plan{}, r.Verification)) // a stored plan has no places to point at
	}
	if outlook && j.Plan.Follow && !j.Following.Phase.Ended() && !j.Header.Status.TakenBack() {
		r.LookAhead(j, live, report.InspectLogs(ctx, e.Connections, j), e.policyBreaches(j), now)
	}
	return r, nil
}

// policyBreaches judges a followed run's dead letters by the config as it is now, since a cutover would.
func (e *Engine) policyBreaches(j *journal.Journal) (breaches diag.List) {
	for _, flow := range e.Config.Flows {
		breaches.Add(dryrun.PolicyBreach("dead letters", flow, j.Following.Rejected[flow.Name.Value])...)
	}
	return breaches
}

// ListedRun is a run in a list.
type ListedRun struct {
	Run string `json:"run"`
	// ID is the name that --id gave the run, and Name that of its config.
	ID      string         `json:"id,omitempty"`
	Name    string         `json:"name"`
	Started time.Time      `json:"started"`
	Status  journal.Status `json:"status"`
	// Phase is set for a followed run that is not undone.
	Phase journal.Phase `json:"phase,omitempty"`
}

// Runs lists the runs, newest first.
func (e *Engine) Runs(ctx context.Context) ([]ListedRun, error) {
	runs, err := e.Connections.Store.Runs(ctx)
	listed := make([]ListedRun, len(runs))
	for i := 0; i < len(runs) && err == nil; i++ {
		var header journal.Header
		header, err = journal.ReadHeader(ctx, e.Connections.Store, runs[i].ID)
		listed[i] = ListedRun{runs[i].ID, header.ID, header.Name, header.Started, report.StatusOf(header, isLive(runs[i])), ""}
		if err == nil && header.Format > 1 && !header.Status.TakenBack() {
			listed[i].Phase, err = journal.ReadPhase(ctx, e.Connections.Store, runs[i].ID)
		}
	}
	if err != nil {
		return nil, e.Connections.ExplainStore(err)
	}
	return listed, nil
}
