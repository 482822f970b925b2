package plan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

func (f *Flow) waitFor(name string) {
	if name != f.Name && !slices.Contains(f.After, name) {
		f.After = append(f.After, name)
	}
}

// order adds the waits that come of the targets' foreign keys, and groups the replacing flows.
func (p *planner) order(context.Context) {
	if p.options.ReadOnly {
		return
	}
	p.group()
	p.eachReference(func(child, parent *Flow, reference core.Reference) {
		if reference.Enforced && !child.syncedWith(parent) {
			child.waitFor(parent.Name)
		}
	})
	for _, flow := range p.Flows {
		p.waitForPublishing(flow)
	}
	// A child that refers to a duplicate key is rejected, and a parent's duplicates are known only once it is loaded.
	// So the child waits. Flows that refer to each other can't both wait, and verification names such rows instead.
	p.eachReference(func(child, parent *Flow, reference core.Reference) {
		linked := slices.ContainsFunc(child.Links, func(link Link) bool { return link.To == reference.Target })
		if slices.Contains(child.After, parent.Name) {
			return
		}
		if (linked || parent.mayRefuseDuplicates(reference.Target)) && !child.syncedWith(parent) && !p.waits(parent, child, map[*Flow]bool{}) {
			child.waitFor(parent.Name)
		}
	})
	// The largest go first, so that none is left to run alone at the end.
	slices.SortStableFunc(p.Flows, func(a, b *Flow) int {
		x, y := a.MainSource().Entity, b.MainSource().Entity
		return cmp.Compare(y.Rows*y.RowBytes, x.Rows*x.RowBytes)
	})
	p.sortFlows()
}

func (f *Flow) syncedWith(other *Flow) bool { return f.Mode == core.ModeSync && f.Group == other.Group }

func (f *Flow) mayRefuseDuplicates(target string) bool {
	return slices.ContainsFunc(f.Targets, func(t core.TargetPlan) bool {
		return t.Spec.Name == target && (!t.Spec.KeyUnique || t.Exists)
	})
}

// ToOwnParent reports whether a foreign key leads to the row that the same record gives to the target's parent.
func ToOwnParent(target core.TargetSpec, reference core.Reference) bool {
	return reference.Target == target.Parent && slices.Equal(reference.Columns, target.ParentKey)
}

// eachReference visits the foreign keys that lead from one flow's targets to another's.
func (p *planner) eachReference(visit func(child, parent *Flow, reference core.Reference)) {
	writers := map[[2]string][]*Flow{}
	for _, flow := range p.Flows {
		for t := range flow.Targets {
			target := [2]string{flow.Sink, flow.Targets[t].Spec.Name}
			writers[target] = append(writers[target], flow)
		}
	}
	for _, child := range p.Flows {
		for _, target := range child.Targets {
			for _, reference := range target.References {
				for _, parent := range writers[[2]string{child.Sink, reference.Target}] {
					// A row whose parent is its own record's needs no other flow's.
					if parent != child && !ToOwnParent(target.Spec, reference) {
						visit(child, parent, reference)
					}
				}
			}
		}
	}
}

// ChangedFor names the connections that a flow reads and whose databases its `depends_on:` flows
// write to. What it reads may be a view of their targets, or be filled by their triggers.
func (p *Plan) ChangedFor(flow *Flow) (connections []string) {
	for _, source := range flow.Sources {
		if len(source.ChangedBy) > 0 {
			connections = append(connections, source.Connection)
		}
	}
	for _, name := range flow.Config.DependsOn {
		before := p.Flow(name.Value)
		for _, source := range flow.Sources {
			if before != nil && (source.Connection == before.Sink || databaseOf(source.Address) == databaseOf(before.Addresses[0])) {
				connections = append(connections, source.Connection)
			}
		}
	}
	return connections
}

// databaseOf is an address without its last part, which names the table.
func databaseOf(address string) string { return address[:strings.LastIndexByte(address, '/')+1] }

// group joins the replacing flows that refer to each other, and likewise the synced ones. They must change
// together, since a parent row can't be deleted while a child still refers to it.
func (p *planner) group() {
	for _, flow := range p.Flows {
		if flow.Mode == core.ModeReplace || flow.Mode == core.ModeSync {
			flow.Group = flow.Name
		}
	}
	join := func(child, parent *Flow) {
		if child.Group != "" && child.Mode == parent.Mode {
			for _, flow := range p.InGroup(child.Group) {
				flow.Group = parent.Group
			}
		}
	}
	p.eachReference(func(child, parent *Flow, _ core.Reference) { join(child, parent) })
	for _, flow := range p.Flows {
		for _, partner := range p.Partners(flow)[1:] {
			join(partner, flow)
		}
	}
}

// InGroup returns the flows that are published together under a name.
func (p *Plan) InGroup(group string) []*Flow {
	return p.flowsWhere(func(flow *Flow) bool { return flow.Group == group })
}

// waitForPublishing makes a flow that waits for a replacement wait for all that is published with it.
func (p *planner) waitForPublishing(flow *Flow) {
	for _, name := range flow.After {
		switch before := p.Flow(name); {
		case before.Group == "":
		case before.Group != flow.Group:
			for _, member := range p.InGroup(before.Group) {
				flow.waitFor(member.Name)
			}
		case slices.ContainsFunc(flow.Sources, func(s Source) bool { return s.WrittenBy == name || slices.Contains(s.ChangedBy, name) }):
			p.problems.Add(diag.New(diag.FlowCycle, flow.Config.Name.At,
				"flow `%s` reads what `%s` writes, but foreign keys between their targets mean that they change together", flow.Name, name))
		}
	}
}

// waits reports whether one flow waits for another, directly or not.
func (p *planner) waits(flow, other *Flow, seen map[*Flow]bool) bool {
	if seen[flow] {
		return false
	}
	seen[flow] = true
	return slices.ContainsFunc(flow.After, func(name string) bool {
		return name == other.Name || p.waits(p.Flow(name), other, seen)
	})
}

// sortFlows puts each flow after those that it waits for, or reports a cycle.
func (p *planner) sortFlows() {
	var sorted []*Flow
	var path []string
	// begun has the place in path at which each flow stood.
	placed, begun := map[*Flow]bool{}, map[*Flow]int{}
	var place func(flow *Flow)
	place = func(flow *Flow) {
		if placed[flow] {
			return
		}
		if start, onPath := begun[flow]; onPath {
			p.problems.Add(diag.New(diag.FlowCycle, flow.Config.Name.At, "these flows wait for each other: %s → %s", strings.Join(path[start:], " → "), flow.Name).
				WithHelp("a flow waits for its `depends_on:`, for the flows that write what it reads, and for the parents of its enforced foreign keys; " +
					"tables with rows that refer to each other can be loaded with `mode: sync` or `mode: replace`"))
			return
		}
		begun[flow], path = len(path), append(path, flow.Name)
		for _, name := range flow.After {
			place(p.Flow(name))
		}
		path, placed[flow], sorted = path[:len(path)-1], true, append(sorted, flow)
	}
	for _, flow := range p.Flows {
		place(flow)
	}
	p.Flows = sorted
}
