package plan

import (
	"cmp"
	"slices"
)

// Succeed makes p take the place of a followed run's earlier plan. p has found the targets as the run has filled them.
// An undo must know what was there before the run, so p keeps that from the earlier plan.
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

// Rewind puts back what the run's first plan found in the targets, and what it carried. Use the result only for an undo.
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
