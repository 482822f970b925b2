package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/effect"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/run"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

type approveFlags struct {
	Approve string `placeholder:"DIGEST" help:"Send to an API the requests of the preview with this digest."`
}

func sendingFlows(p *plan.Plan) []*plan.Flow {
	return slices.DeleteFunc(slices.Clone(p.Flows), func(flow *plan.Flow) bool { return flow.Strategy != core.ClaimThenSend })
}

// hostOf is for one of the sendingFlows.
func (s *session) hostOf(flow *plan.Flow) *effect.Sink {
	return s.connections.Get(flow.Sink).Sink.(*effect.Sink)
}

// keepSendsHere refuses to send from a fleet.
func (s *session) keepSendsHere(p *plan.Plan) error {
	flows := sendingFlows(p)
	if s.fleet == nil || len(flows) == 0 {
		return nil
	}
	s.fleetArgs = nil
	return diag.List{diag.New(diag.SendsOnFleet, diag.Position{},
		"flow `%s` sends to an API, which only one process may do: several could neither keep to its limits nor tell whether a claimant has ended", flows[0].Name).
		WithHelp("run that flow on one machine, and the others with --flow")}
}

// approve lets a new run begin only if a stored preview has its targets in APIs, as they are now.
func (s *session) approve(ctx context.Context, j *journal.Journal, flags approveFlags) error {
	flows := sendingFlows(j.Plan)
	if len(flows) == 0 {
		if flags.Approve != "" {
			return diag.List{diag.New(diag.Usage, diag.Position{}, "--approve: no flow of this run sends to an API")}
		}
		return nil
	}
	err := s.keepSendsHere(j.Plan)
	if err == nil {
		err = s.matchPreview(ctx, flows, flags.Approve)
	}
	if err != nil {
		s.next = s.command("preview")
		return err
	}
	j.Header.Approval = flags.Approve
	return nil
}

func (s *session) matchPreview(ctx context.Context, flows []*plan.Flow, digest string) error {
	if digest == "" {
		return diag.List{diag.New(diag.NotApproved, flows[0].Config.Sink.At, "flow `%s` sends to an API, which can't be taken back, so nothing is sent without approval", flows[0].Name).
			WithHelp("read what `preview` shows, and pass its digest to --approve")}
	}
	preview, err := s.connections.Hosts.Preview(ctx, digest)
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	for _, flow := range flows {
		target, err := s.hostOf(flow).Match(ctx, preview, flow.Targets[0].Spec.Name)
		if err != nil {
			return diag.Explain(err, diag.PlanFailed, flow.Config.Sink.At, "`%s`", flow.Sink)
		}
		account, err := s.hostOf(flow).Account(ctx)
		if err != nil {
			return diag.List{s.connections.Get(flow.Sink).Explain(diag.PlanFailed, err)}
		}
		if err := target.CheckAccount(diag.PreviewOutdated, account); err != nil {
			return err
		}
	}
	return nil
}

// attachHosts tells the hosts of drivers which run they serve.
func (s *session) attachHosts(j *journal.Journal) {
	hosts := s.connections.Hosts
	hosts.Run, hosts.Approval, hosts.Liveness = j.Run, j.Header.Approval, liveness
	hosts.Unsettled = func(problems diag.List) error { return work.Unsettled{List: problems} }
	hosts.Warn = s.warnOfRetry
}

func (s *session) warnOfRetry(what string, wait time.Duration, cause error) {
	s.log.Warn("trying again: "+what, "in", wait.String(), "cause", cause.Error())
}

// liveness goes by a process's lock, whose file is removed only once it has stopped sending.
func liveness(owner core.Owner) effect.Liveness {
	if host, err := os.Hostname(); err != nil || owner.Host != host || owner.Lock == "" {
		return effect.Unseen
	}
	if _, err := os.Stat(owner.Lock); errors.Is(err, fs.ErrNotExist) || !run.IsLive(core.RunInfo{Owner: &owner}) {
		return effect.Gone
	}
	return effect.Alive
}

// settleHosts ends a loaded run's dealings with APIs. It sends nothing, and reads from no source.
func (s *session) settleHosts(ctx context.Context, j *journal.Journal) ([]journal.Check, error) {
	checks, err := s.hostChecks(ctx, j)
	if err != nil {
		return nil, err
	}
	var failures diag.List
	for _, c := range s.connections.All {
		if len(c.Drivers()) == 0 || !slices.ContainsFunc(j.Plan.Flows, func(flow *plan.Flow) bool { return uses(flow, c.Name) }) {
			continue
		}
		check, err := s.cleanUp(ctx, j, c)
		if err != nil {
			failures.Add(diag.Explain(err, diag.StateFailed, c.At, "could not record the cleanup of `%s`", c.Name)...)
		}
		checks = append(checks, check...)
	}
	return checks, s.check(failures)
}

func uses(flow *plan.Flow, connection string) bool {
	return flow.Sink == connection || slices.ContainsFunc(flow.Sources, func(source plan.Source) bool { return source.Connection == connection })
}

// cleanUp closes a connection's drivers. A failure stays on record, and shows in the report once it is mended.
func (s *session) cleanUp(ctx context.Context, j *journal.Journal, c *connect.Connection) ([]journal.Check, error) {
	name := fmt.Sprintf("cleanup/%q", c.Name)
	var failure error
	for _, driver := range c.Drivers() {
		if failure == nil {
			failure = diag.Guard(func() error { return driver.Close(ctx) })
		}
	}
	if failure != nil {
		cause := record.Cause(failure, s.redactor)
		if err := j.Store.Put(ctx, j.Run, name, []byte(cause)); err != nil {
			return nil, err
		}
		s.next = s.command("resume", j.Run)
		return nil, diag.List{diag.New(diag.CleanupFailed, c.At, "everything is loaded, but `%s` could not release what the run held: %s", c.Name, cause).
			WithHelp("`resume` tries only that again")}
	}
	earlier, err := j.Store.Values(ctx, j.Run, name)
	if err != nil || earlier[name] == nil {
		return nil, err
	}
	return []journal.Check{{Name: "cleanup", Outcome: journal.Passed, Detail: fmt.Sprintf("`%s` has released what the run held, after failing with: %s", c.Name, earlier[name])}}, nil
}
