package plan

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/core"
)

// This file plans the policies of flows that append or upsert among other rows, or that refer to such a flow's targets.
//
// Tied flows are normally repaired by a sync after the load. A sync can't delete from such a target, since it can't tell
// the run's rows from the others. So these flows are not tied where that can be avoided. Instead the flow that refers
// waits until the other has finished, and reads the keys back from the sink.

// waitsToReadBack reports whether a link is settled by waiting for its target's flows and reading the keys back.
func (p *planner) waitsToReadBack(flow *Flow, link Link) bool {
	writers := p.Writers(flow.Sink, link.To)
	if p.options.ReadOnly || p.Follow || !flow.HoldsOthers() && !writers[0].Flow.HoldsOthers() {
		return false
	}
	return !slices.ContainsFunc(writers, func(w Share) bool { return w.Flow.FedBy() != "" || !p.waits(flow, w.Flow, map[*Flow]bool{}) })
}

// planReadingBack marks the links whose target must be read from the sink although the run writes it.
// A tie is settled when its first flow starts, so every flow of the tie waits for that target's writer.
func (p *planner) planReadingBack(flow *Flow) {
	for i := 0; i < len(flow.Links) && !p.options.ReadOnly; i++ {
		link := &flow.Links[i]
		writer, to := p.Writer(flow.Sink, link.To), p.written(flow.Sink, link.To)
		if writer == nil || flow.LeadsToOwnParent(*link) || writer.Tie == flow.Tie && !(writer.MayHoldOthers() && to.HadRows) {
			continue
		}
		link.Outside = to
		if _, readable := p.connections.Get(flow.Sink).Sink.(core.ReadBacker); !readable {
			p.refusePolicy(flow.placeOf(*link), "use `mode: sync`", "the connector can't read `%s` back, to find the rows that it has", link.To)
		}
		if writer.Tie == flow.Tie {
			if to.Spec.Parent != "" || !slices.Equal(link.ToColumns, to.Key) {
				p.refusePolicy(flow.placeOf(*link), "use `mode: sync`", "the load may replace the rows of `%s` that `%s` refers to, so ferry can't tell beforehand which are orphans", link.To, link.Ruled[0])
			}
			continue
		}
		for _, member := range p.Tied(flow.Tie) {
			for _, other := range p.Flows {
				if other == writer || writer.Group != "" && other.Group == writer.Group {
					member.waitFor(other.Name)
				}
			}
		}
	}
}

// Repairs reports whether a flow is synced with its tie after the sink refuses a record, or a retry loads one.
// A flow that writes among other rows, and whose records don't depend on each other, is only retried.
func (p *Plan) Repairs(flow *Flow) bool {
	if flow.Tie == "" || !flow.HoldsOthers() {
		return flow.Tie != ""
	}
	return flow.picksWinners() || len(p.Tied(flow.Tie)) > 1 ||
		slices.ContainsFunc(flow.Links, func(link Link) bool { return flow.TargetIndex(link.To) >= 0 && !flow.LeadsToOwnParent(link) })
}

// Upstream returns the flows whose records decide, directly or not, which of a flow's references are orphans.
func (p *Plan) Upstream(flow *Flow) []*Flow {
	flows := []*Flow{flow}
	for i := 0; i < len(flows); i++ {
		for _, link := range flows[i].Links {
			for _, writer := range p.Writers(flow.Sink, link.To) {
				if !slices.Contains(flows, writer.Flow) {
					flows = append(flows, writer.Flow)
				}
			}
		}
	}
	return flows[1:]
}

// checkAmongOthers refuses a flow whose repair would have to take rows out of a filled target, or change those that may not be its own.
func (p *planner) checkAmongOthers(flow *Flow) {
	if flow.Mode == core.ModeAppend {
		p.refusePolicy(flow.Config.ModeAt, "use `mode: upsert` or `mode: sync`",
			"flow `%s` has `dedupe`, a shared target or references in a circle, so it can't append to a target that has rows: its own could not be told from them", flow.Name)
		return
	}
	for _, link := range flow.Links {
		if writer := p.Writer(flow.Sink, link.To); writer != nil && writer.Tie == flow.Tie && link.OnOrphan != config.SetNull && !flow.LeadsToOwnParent(link) {
			p.refusePolicy(flow.placeOf(link), "write `on_orphan: set_null`, or use `mode: sync`",
				"flow `%s` upserts among other rows, so it can't take a row back if the one in `%s` that it refers to is refused", flow.Name, link.To)
		}
	}
}

// sharesChildren reports whether several records may give a child target's parent row, or one of its own rows under different parents.
func sharesChildren(flow *Flow, t int) bool {
	merges := func(t int) bool { return flow.Config.To[t].Dedupe != nil || flow.Config.To[t].Shared }
	child := &flow.Targets[t]
	parent := flow.TargetIndex(child.Spec.Parent)
	return parent >= 0 && (merges(parent) || merges(t) && slices.ContainsFunc(child.Spec.ParentKey, func(name string) bool { return !slices.Contains(child.Key, name) }))
}
