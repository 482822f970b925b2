package plan

import (
	"cmp"
	"slices"
)

// Succeed makes p take the place of a followed run's earlier plan. By now the run has made and filled its targets, so p finds them
// there. It keeps the first plan's view of them, which an undo needs.
func (p *Plan) Succeed(earlier *Plan) {
	for _, flow := range p.Flows {
		if was := earlier.Flow(flow.Name); was != nil {
			if flow.FirstTargets = was.FirstTargets; flow.FirstTargets == nil {
				flow.FirstTargets = was.Targets
			}
		}
	}
	for _, c := range p.Carries {
		if i := slices.IndexFunc(earlier.Carries, func(was *Carry) bool { return was.To == c.To }); i >= 0 {
			c.First = cmp.Or(earlier.Carries[i].First, &earlier.Carries[i].CarryPlan)
		}
	}
}

// Rewind makes the plan say what the run first found, and what it carried, however often it was planned since. The result is only
// good for an undo.
func (p *Plan) Rewind() {
	for _, flow := range p.Flows {
		for t, first := range flow.FirstTargets {
			flow.Targets[t].Exists, flow.Targets[t].HadRows = first.Exists, first.HadRows
		}
	}
	for _, c := range p.Carries {
		if c.First != nil {
			c.CarryPlan = *c.First
		}
	}
}
