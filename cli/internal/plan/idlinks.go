package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// checkIDLinks refuses a foreign key whose two ends are numbered differently. Ids are small and dense, so most such values would find
// a row, though not the one that was meant. They would be no orphans, and verification would pass.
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
	at, ours := Place(flow, child.Name.Value, column), shape.IDSourcesOf(flow.Config, child, column)
	ourMap, isID := shape.IDOrigin(flow.Config, child, column)
	theirMap, keyIsID := shape.IDOrigin(writer, to, key)
	// A field may well hold the id of a row that is already there, and a flow that reads the sink may get ids from it.
	planned := p.written(flow.Sink, parent)
	startsEmpty := planned != nil && !planned.HadRows
	switch {
	case keyIsID && slices.Contains(ours.Maps, theirMap):
	case keyIsID && ourMap != "":
		p.refusePolicy(at, "write `id_for('"+theirMap+"', …)` here too",
			"`%s` has ids from the map `%s`, and `%s.%s` from `%s`, so it would refer to the wrong rows", column, ourMap, parent, key, theirMap)
	case keyIsID && ours.Data && startsEmpty && !flow.readsASink():
		p.refusePolicy(at, "write `id_for('"+theirMap+"', …)` around it",
			"`%s` has the source's values, and `%s.%s` has new ids, so it would refer to the wrong rows", column, parent, key)
	case isID && theirMap == "" && startsEmpty && !p.Writer(flow.Sink, parent).readsASink():
		p.refusePolicy(at, "use `id_for('"+ourMap+"', …)` for both columns, or for neither",
			"`%s` has ids from the map `%s`, and `%s.%s` does not, so it would refer to the wrong rows", column, ourMap, parent, key)
	}
}

// readsASink reports whether a flow reads the connection that it writes, or what another flow of the run writes.
func (f *Flow) readsASink() bool {
	return f.FedBy() != "" || slices.ContainsFunc(f.Sources, func(source Source) bool { return source.Connection == f.Sink })
}
