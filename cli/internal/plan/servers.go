package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// isClone reports whether two connections that give one address lead to different servers all the same.
func (p *planner) isClone(ctx context.Context, a, b string) bool {
	pair := [2]string{min(a, b), max(a, b)}
	clone, known := p.clones[pair]
	if known || a == b {
		return clone
	}
	clone, err := p.connections.Get(a).IsCloneOf(ctx, p.connections.Get(b))
	if err != nil {
		p.problems.Add(p.connections.Get(b).Explain(diag.PlanFailed, err))
	}
	if p.clones == nil {
		p.clones = map[[2]string]bool{}
	}
	p.clones[pair] = clone
	return clone
}

// NoteServers records which server each connection of the run leads to, and describes those that are not the ones recorded before.
func (p *Plan) NoteServers(ctx context.Context, connections *connect.Set) (moved []string, problems diag.List) {
	for i := range p.Connections {
		noted := &p.Connections[i]
		c := connections.Get(noted.Name)
		if c == nil || c.Probe() == nil || !slices.ContainsFunc(p.Flows, func(flow *Flow) bool { return flow.Uses(c.Name) }) {
			continue
		}
		server, err := c.Probe().Server(ctx)
		if err != nil {
			return nil, diag.List{c.Explain(diag.PlanFailed, err)}
		}
		if noted.Server != "" && noted.Server != server {
			moved = append(moved, fmt.Sprintf("`%s` leads to another server (%s, was %s)", c.Name, server, noted.Server))
		}
		noted.Server = server
	}
	return moved, nil
}

// Uses reports whether the flow reads or writes a connection.
func (f *Flow) Uses(connection string) bool {
	return f.Sink == connection || slices.ContainsFunc(f.Sources, func(source Source) bool { return source.Connection == connection })
}
