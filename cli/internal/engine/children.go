package engine

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// checkChildren refuses a generated flow that no longer writes a child table which it wrote before. That happens when no document
// has the array any more, and it would leave stale children behind. The earlier targets are found in the plan of the run that last
// wrote the flow's first target.
func (e *Engine) checkChildren(ctx context.Context, p *plan.Plan, knows func(run string) bool) (problems diag.List, _ error) {
	earlier := map[string]*journal.Journal{}
	for _, flow := range p.Flows {
		root := flow.Targets[0]
		if !root.HadRows || !root.Spec.Exhaustive || flow.Mode == core.ModeAppend || flow.Records == nil || !knows(flow.Records[0].Run) {
			continue
		}
		run := flow.Records[0].Run
		if earlier[run] == nil {
			var err error
			if earlier[run], err = journal.Open(ctx, e.Connections.Store, run); err != nil {
				return nil, err
			}
		}
		was := earlier[run].Plan.Flow(flow.Name)
		for i := 0; was != nil && i < len(was.Targets); i++ {
			child := was.Targets[i].Spec
			written := slices.ContainsFunc(p.Flows, func(other *plan.Flow) bool { return slices.Contains(other.Addresses, was.Addresses[i]) })
			if written || child.Parent == "" || !child.Exhaustive {
				continue
			}
			if absent, _ := plan.IsAbsent(ctx, e.Connections.Get(flow.Sink).Sink, child); !absent {
				problems.Add(diag.New(diag.TargetRefused, flow.Config.Name.At,
					"`%s` has the children that flow `%s` gave `%s` before, and a load without it would leave them", child.Name, flow.Name, child.Parent).
					WithHelp("drop it, if no document has that array any longer"))
			}
		}
	}
	return problems, nil
}
