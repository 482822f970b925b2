package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// snapshotPatience is how long a check of the source may take while the run holds its snapshots. It may be waiting
// behind a statement, such as a TRUNCATE, that itself waits for their locks.
const snapshotPatience = 3 * time.Second

// lastOfGroup notes that a flow is ready, and reports whether it was the last of its group. A group's targets are published or
// synced together.
func (r *runner) lastOfGroup(flow *plan.Flow) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unpublished[flow.Group]--
	return flow.Group != "" && r.unpublished[flow.Group] == 0
}

// checkSources fails unless the flows have read exactly what their sources hold now. It is called before old rows are destroyed.
// read has the accounts of a sync, which are not in the journal yet.
func (r *runner) checkSources(ctx context.Context, flows []*plan.Flow, read map[string]*journal.Account) error {
	accounts := map[string]*journal.Account{}
	maps.Copy(accounts, read)
	for _, flow := range flows {
		needed := []string{flow.Name}
		for _, source := range flow.Sources {
			needed = append(needed, source.WrittenBy)
		}
		for _, name := range needed {
			if name != "" && accounts[name] == nil {
				var err error
				if accounts[name], err = r.account(ctx, r.plan.Flow(name)); err != nil {
					return err
				}
			}
		}
	}
	options := r.verifyOptions(accounts)
	if !options.AsOfStart {
		defer time.AfterFunc(snapshotPatience, r.pipe.Snapshots.Close).Stop()
	}
	checked, err := verify.Sources(ctx, r.pipe, r.journal, flows, accounts, options)
	if err != nil || checked.Passed() {
		return err
	}
	problems := slices.DeleteFunc(diagnose(r.plan, checked), func(d diag.Diagnostic) bool { return d.Severity != diag.Error })
	for i := range problems {
		problems[i].Message += "; so the targets keep their old rows"
		problems[i].Help = "stop what writes to the source, and start a new run; `--as-of-start` takes a live source as it was"
	}
	return problems
}

// publish swaps a group of replacements in, when the last of its flows is finished.
func (r *runner) publish(ctx context.Context, flow *plan.Flow) error {
	if !r.lastOfGroup(flow) {
		return nil
	}
	publisher, ok := r.pipe.Connections.Get(flow.Sink).Sink.(core.Publisher)
	if !ok {
		return diag.List{diag.New(diag.Bug, flow.Config.Sink.At, "the sink `%s` offers StagingSwap and has no Publish", flow.Sink)}
	}
	group := r.plan.InGroup(flow.Group)
	// The check is skipped if part of the group is published already, since the rest must then follow, and for a followed source,
	// which is expected to change.
	if !r.Was.Finished() && !r.plan.Follow && !slices.ContainsFunc(r.decider.targets, func(h *heldTarget) bool { return h.flow.Group == flow.Group && h.decision.Next.Published }) {
		if err := r.checkSources(ctx, group, nil); err != nil {
			return err
		}
	}
	if err := r.alter(ctx, "publishing", group, publisher.Publish); err != nil {
		return fmt.Errorf("could not publish the new rows, so the old ones remain: %w", err)
	}
	return nil
}

// sync changes the targets of a group of flows, when the last of them is ready.
func (r *runner) sync(ctx context.Context, flow *plan.Flow) error {
	if !r.lastOfGroup(flow) {
		return nil
	}
	group, accounts := r.plan.InGroup(flow.Group), maps.Clone(r.accounts)
	if uncut := slices.DeleteFunc(slices.Clone(group), func(flow *plan.Flow) bool { return len(accounts[flow.Name].Partitions) > 0 }); len(uncut) > 0 {
		cut, err := r.partition(ctx, uncut...)
		if err != nil {
			return err
		}
		maps.Copy(accounts, cut)
	}
	read := sync.OnceFunc(func() { r.haveRead(len(group)) })
	if slices.ContainsFunc(group, func(flow *plan.Flow) bool { return !accounts[flow.Name].Complete() }) {
		s := &pipeline.Sync{Pipeline: r.pipe, Journal: r.journal, Flows: group, Accounts: accounts, Phase: r.loading}
		s.CheckSources = func(ctx context.Context, accounts map[string]*journal.Account) error {
			read()
			return r.checkSources(ctx, group, accounts)
		}
		if err := s.Run(ctx); err != nil {
			return err
		}
	}
	read()
	for _, flow := range group {
		if partitions := len(accounts[flow.Name].Partitions); r.finished[flow.Name] != partitions {
			if err := r.finish(ctx, flow, partitions); err != nil {
				return err
			}
		}
	}
	return nil
}
