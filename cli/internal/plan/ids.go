package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// IDKey is a target of the run whose key an id_for map gives, with the highest key in it.
type IDKey struct {
	Map     string `json:"map"`
	Flow    string `json:"flow"`
	Target  int    `json:"target"`
	Address string `json:"address"`
	Highest int64  `json:"highest"`
	// Reserved means that the run got so far as to keep the target from generating the map's ids.
	Reserved bool `json:"reserved,omitempty"`
}

// keyed is a target, in the config or not, in which the ids of a map would be keys.
type keyed struct {
	sink, name string
	// flow is nil unless the run writes the target.
	flow   *Flow
	target int
}

// findIDFloors asks how high the ids go in the targets of each id_for map.
func (p *planner) findIDFloors(ctx context.Context) {
	for _, flow := range p.Flows {
		for _, name := range flow.Mapping.IDMaps() {
			if _, known := p.IDFloors[name]; known {
				continue
			}
			if p.IDFloors == nil {
				p.IDFloors = map[string]int64{}
			}
			p.IDFloors[name] = 0
			for _, target := range p.keyedBy(name, flow.Sink) {
				p.raiseFloor(ctx, name, target)
			}
		}
	}
}

func (p *planner) raiseFloor(ctx context.Context, name string, target keyed) {
	c := p.connections.Get(target.sink)
	finder, ok := c.Sink.(core.MaxFinder)
	if !ok {
		return
	}
	highest, err := finder.MaxKey(ctx, target.name)
	if err != nil {
		p.problems.Add(ExplainSink(c, p.Flows, diag.TargetRefused, err)...)
	}
	p.IDFloors[name] = max(p.IDFloors[name], highest)
	if flow := target.flow; flow != nil {
		p.IDKeys = append(p.IDKeys, IDKey{Map: name, Flow: flow.Name, Target: target.target, Address: flow.Addresses[target.target], Highest: highest})
	}
}

// keyedBy finds the targets that a map is named after or whose keys it gives. A table of its name
// that no flow writes counts too.
func (p *planner) keyedBy(name, sink string) (targets []keyed) {
	for _, flow := range p.cfg.Flows {
		for i, to := range flow.To {
			target := keyed{sink: flow.Sink.Value, name: to.Name.Value, flow: p.Flow(flow.Name.Value), target: i}
			if target.name == name || slices.ContainsFunc(to.Columns, func(column config.Column) bool {
				return target.isKey(to, column.Name.Value) && slices.Contains(shape.IDMapsOf(column), name)
			}) {
				targets = append(targets, target)
			}
		}
	}
	if !slices.ContainsFunc(targets, func(target keyed) bool { return target.name == name }) {
		targets = append(targets, keyed{sink: sink, name: name})
	}
	return targets
}

func (k keyed) isKey(to *config.Target, column string) bool {
	if k.flow != nil {
		return slices.Equal(k.flow.Targets[k.target].Key, []string{column})
	}
	return len(to.Key) == 1 && to.Key[0].Value == column
}
