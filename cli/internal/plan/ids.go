package plan

import (
	"context"
	"math"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// IDMap is an id_for map that a run uses.
type IDMap struct {
	// Stored is its name in the state store.
	Stored string
	// Floor is the highest id that its targets had.
	Floor int64
	// Targets are the config's that it is named after, or whose one-column key it gives.
	Targets []IDTarget
}

// IDTarget is a target in which a map's ids are keys. The run need not write it.
type IDTarget struct {
	Sink, Name string
	// Generates means that the target generates such keys too, so ids are taken from there.
	Generates bool
	// Prepared means that the run writes to the sink, which then has its own tables to store a reservation in.
	Prepared bool
	// generator names its sequence, if the sink says.
	generator string
}

// Generators returns the targets that generate keys. Of several that share a sequence, it has only the first.
func (m *IDMap) Generators() (generators []IDTarget) {
	for _, target := range m.Targets {
		shares := func(other IDTarget) bool {
			return target.generator != "" && other.generator == target.generator && other.Sink == target.Sink
		}
		if target.Generates && !slices.ContainsFunc(generators, shares) {
			generators = append(generators, target)
		}
	}
	return generators
}

// StoredIDMap is the name under which a config's id_for map is stored.
func StoredIDMap(config, name string) string { return config + "/" + name }

// IDKey says how a target's key, or its parent's, comes from id_for.
type IDKey struct {
	Map string
	// Column holds the map's ids as they are. If it is empty the key is computed from them, and any row may have such a key.
	Column string
}

// IDKeyOf returns nil for a target whose key owes nothing to id_for.
func (f *Flow) IDKeyOf(t int) (key *IDKey) {
	for _, column := range slices.Concat(f.Targets[t].Key, f.Targets[t].Spec.ParentKey) {
		switch name, plain := shape.IDOrigin(f.Config, f.Config.To[t], column); {
		case plain:
			return &IDKey{name, column}
		case name != "" && key == nil:
			key = &IDKey{Map: name}
		}
	}
	return key
}

// findIDMaps finds the targets of each id_for map, and asks how high their keys go.
func (p *planner) findIDMaps(ctx context.Context) {
	p.IDMaps = map[string]*IDMap{}
	for _, flow := range p.Flows {
		for _, name := range flow.Mapping.IDMaps() {
			if p.IDMaps[name] != nil {
				continue
			}
			m := &IDMap{Stored: StoredIDMap(p.Name, name), Targets: p.keyedBy(name)}
			p.IDMaps[name] = m
			// A table of the map's name counts even if no flow writes it.
			if !slices.ContainsFunc(m.Targets, func(target IDTarget) bool { return target.Name == name }) {
				p.raiseFloor(ctx, m, IDTarget{Sink: flow.Sink, Name: name})
			}
			for i := range m.Targets {
				p.raiseFloor(ctx, m, m.Targets[i])
				p.findGenerator(ctx, &m.Targets[i])
			}
		}
	}
}

func (p *planner) raiseFloor(ctx context.Context, m *IDMap, target IDTarget) {
	c := p.connections.Get(target.Sink)
	if finder, ok := c.Sink.(core.MaxFinder); ok {
		highest, err := finder.MaxKey(ctx, target.Name)
		if err != nil {
			p.problems.Add(ExplainSink(c, p.Flows, diag.TargetRefused, err)...)
		}
		m.Floor = max(m.Floor, highest)
	}
}

func (p *planner) findGenerator(ctx context.Context, target *IDTarget) {
	c := p.connections.Get(target.Sink)
	if reserver, ok := c.Sink.(core.IDReserver); ok && !p.options.ReadOnly {
		reservation, err := PeekIDs(ctx, reserver, target.Name)
		if err != nil {
			p.problems.Add(ExplainSink(c, p.Flows, diag.TargetRefused, err)...)
		}
		target.Generates, target.generator = reservation.Generates, reservation.Generator
		target.Prepared = slices.ContainsFunc(p.Flows, func(flow *Flow) bool { return flow.Sink == target.Sink })
		c.GivesIDs = c.GivesIDs || reservation.Generates
	}
}

// PeekIDs asks where a target's generator stands, and moves nothing.
func PeekIDs(ctx context.Context, reserver core.IDReserver, target string) (core.Reservation, error) {
	return reserver.ReserveIDs(ctx, target, math.MinInt64, 0)
}

func (p *planner) keyedBy(name string) (found []IDTarget) {
	for _, flow := range p.cfg.Flows {
		for i, to := range flow.To {
			var key []string
			if planned := p.Flow(flow.Name.Value); planned != nil {
				key = planned.Targets[i].Key
			} else if len(to.Key) == 1 {
				key = []string{to.Key[0].Value}
			}
			origin := ""
			if len(key) == 1 {
				origin, _ = shape.IDOrigin(flow, to, key[0])
			}
			if target := (IDTarget{Sink: flow.Sink.Value, Name: to.Name.Value}); (to.Name.Value == name || origin == name) && !slices.Contains(found, target) {
				found = append(found, target)
			}
		}
	}
	return found
}
