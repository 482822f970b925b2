package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// writers finds the flow that writes an address.
type writers struct {
	*planner
	byAddress map[string][]*Flow
}

func (p *planner) writers() writers {
	w := writers{p, map[string][]*Flow{}}
	for _, flow := range p.Flows {
		for _, address := range flow.Addresses {
			w.byAddress[address] = append(w.byAddress[address], flow)
		}
	}
	return w
}

// of returns the first flow that writes the table at an address, or nil. A clone of the connection's server gives the same addresses, and doesn't count.
func (w writers) of(ctx context.Context, connection, address string) *Flow {
	for _, flow := range w.byAddress[address] {
		if !w.isClone(ctx, connection, flow.Sink) {
			return flow
		}
	}
	return nil
}

// orderReaders makes each flow wait for those that write what it reads, by whatever name.
func (p *planner) orderReaders(ctx context.Context) {
	writers := p.writers()
	for _, flow := range p.Flows {
		p.checkPartners(flow)
		for i, address := range flow.Addresses {
			other, name := writers.of(ctx, flow.Sink, address), flow.Config.To[i].Name
			if other.Sink != flow.Sink || other.TargetIndex(name.Value) < 0 || slices.Index(flow.Addresses, address) < i {
				p.problems.Add(diag.New(diag.TargetShared, name.At, "flow `%s` already writes the table that `%s` names", other.Name, name.Value))
			}
		}
		for i, source := range flow.Sources {
			if writer := writers.of(ctx, source.Connection, source.Address); p.waitForWriter(flow, i, writer) {
				flow.Sources[i].WrittenBy = writer.Name
			}
		}
		for _, name := range flow.Config.DependsOn {
			if p.Flow(name.Value) != nil {
				flow.waitFor(name.Value)
			}
		}
	}
	if !p.problems.HasErrors() {
		p.checkSyncedAlone(ctx, writers)
		p.sortFlows()
	}
}

// orderOverlaps is orderReaders for what a flow reads through a view or a partition.
func (p *planner) orderOverlaps(ctx context.Context) {
	writers := p.writers()
	for _, flow := range p.Flows {
		for i, source := range flow.Sources {
			for _, address := range source.Entity.Overlaps {
				if writer := writers.of(ctx, source.Connection, address); p.waitForWriter(flow, i, writer) {
					flow.Sources[i].ChangedBy = append(flow.Sources[i].ChangedBy, writer.Name)
				}
			}
		}
	}
}

// waitForWriter makes a flow wait for the writer of one of its sources. It reports whether another flow is that writer.
func (p *planner) waitForWriter(flow *Flow, source int, writer *Flow) bool {
	if writer == flow {
		p.problems.Add(diag.New(diag.TargetShared, flow.Config.From[source].At, "flow `%s` would write `%s` while it reads it", flow.Name, flow.Sources[source].Entity.Name).
			WithHelp("give the target another name, schema or database"))
	} else if writer != nil {
		flow.waitFor(writer.Name)
	}
	return writer != nil && writer != flow
}

// checkSyncedAlone refuses to sync a target that a flow outside the run writes too, since its rows would be deleted.
func (p *planner) checkSyncedAlone(ctx context.Context, writers writers) {
	for _, other := range p.cfg.Flows {
		syncsThere := func(flow *Flow) bool { return flow.Mode == core.ModeSync && flow.Sink == other.Sink.Value }
		if p.Flow(other.Name.Value) != nil || !slices.ContainsFunc(p.Flows, syncsThere) {
			continue
		}
		for _, to := range other.To {
			// A name that can't be located is no table, so the flow has written none.
			address, _ := p.connections.Get(other.Sink.Value).Sink.Locate(ctx, to.Name.Value)
			if flow := writers.of(ctx, other.Sink.Value, address); flow != nil && flow.Mode == core.ModeSync {
				p.problems.Add(diag.New(diag.TargetShared, to.Name.At, "flow `%s` writes `%s` too, and syncing flow `%s` alone would delete its rows", other.Name.Value, to.Name.Value, flow.Name))
			}
		}
	}
}
