package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// checkIDLinks refuses a foreign key whose two ends are numbered differently. Ids are small and dense, so most of its values would
// match a wrong row. The run would find no orphans, and would be verified.
func (p *planner) checkIDLinks(context.Context) {
	for _, flow := range p.Flows {
		for t, target := range flow.Targets {
			references := slices.Clone(target.References)
			for _, link := range flow.Links {
				if link.Target == t && link.Outside != nil {
					references = append(references, core.Reference{Columns: link.Columns, Target: link.To, TargetColumns: link.ToColumns})
				}
			}
			for _, reference := range references {
				for i, column := range reference.Columns {
					if slices.ContainsFunc(target.Spec.Columns, func(spec core.ColumnSpec) bool { return spec.Name == column }) {
						p.checkIDLink(flow, t, column, reference.Target, reference.TargetColumns[i])
					}
				}
			}
		}
	}
}

func (p *planner) checkIDLink(flow *Flow, t int, column, parent, key string) {
	writer, to := p.cfg.Writer(flow.Sink, parent)
	if writer == nil {
		return
	}
	child := flow.Config.To[t]
	at, ours, theirs := Place(flow, child.Name.Value, column), shape.IDSourcesOf(flow.Config, child, column), shape.IDSourcesOf(writer, to, key)
	// If the parent keeps rows from before the run, a value of the source may rightly be the id of one.
	planned := p.written(flow.Sink, parent)
	onlyNewRows := planned != nil && (!planned.HadRows || writer.Mode == core.ModeReplace || writer.Mode == core.ModeSync)
	stray := slices.IndexFunc(ours.Maps, func(name string) bool { return !slices.Contains(theirs.Maps, name) })
	switch allNumbered := len(theirs.Maps) > 0 && len(theirs.Entities) == 0; {
	case stray >= 0 && len(theirs.Maps) > 0:
		p.refusePolicy(at, "write `id_for('"+theirs.Maps[0]+"', …)` here too",
			"`%s` has ids from the map `%s`, and `%s.%s` from `%s`, so it would refer to the wrong rows", column, ours.Maps[stray], parent, key, theirs.Maps[0])
	case stray >= 0 && onlyNewRows && !p.mayHoldIDs(p.Flow(writer.Name.Value), theirs.Entities):
		p.refusePolicy(at, "use `id_for('"+ours.Maps[stray]+"', …)` for both columns, or for neither",
			"`%s` has ids from the map `%s`, and `%s.%s` does not, so it would refer to the wrong rows", column, ours.Maps[stray], parent, key)
	case allNumbered && len(ours.Entities) > 0 && onlyNewRows && !p.mayHoldIDs(flow, ours.Entities):
		p.refusePolicy(at, "write `id_for('"+theirs.Maps[0]+"', …)` around it",
			"`%s` has the source's values, and `%s.%s` has new ids, so it would refer to the wrong rows", column, parent, key)
	}
}

// mayHoldIDs reports whether one of these sources may already hold ids from id_for. It may if it is in the flow's sink, or if the run
// changes it, as it does a view of a target.
func (p *planner) mayHoldIDs(flow *Flow, sources []int) bool {
	return slices.ContainsFunc(sources, func(i int) bool {
		source := flow.Sources[i]
		return source.WrittenBy != "" || source.Connection == flow.Sink || slices.Contains(p.ChangedFor(flow), source.Connection)
	})
}
