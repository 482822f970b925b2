package plan

import (
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// CanNumber reports whether a flow's id_for keys are numbered before the load.
// They are if one of its targets is empty, and it reads nothing that the run has yet to write.
func (p *Plan) CanNumber(flow *Flow) bool {
	return flow.FedBy() == "" && len(p.ChangedFor(flow)) == 0 && flow.Strategy != core.ClaimThenSend &&
		slices.ContainsFunc(flow.Targets, func(target core.TargetPlan) bool { return !target.HadRows })
}

// MapsToNumber returns the id_for maps that can be numbered next. A map whose keys are made of another map's ids comes after that one.
func (p *Plan) MapsToNumber(numbered map[string]bool) []string {
	waiting := map[string]bool{}
	for _, flow := range p.Flows {
		shape.EachDerivedID(flow.Config, func(name, from string) { waiting[name] = waiting[name] || !numbered[from] })
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.IDMaps)), func(name string) bool { return numbered[name] || waiting[name] })
}
