package carry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

var _ registry.FollowedCarry = (*transfer)(nil)

// Fill implements [registry.FollowedCarry]. MongoDB has nothing to compute.
func (m *transfer) Fill(context.Context, registry.CarryJob) error { return nil }

// SyncData implements [registry.FollowedCarry]. The flows copy all the data.
func (m *transfer) SyncData(context.Context, registry.CarryJob) ([]registry.Problem, error) {
	return nil, nil
}

// Arm implements [registry.FollowedCarry]. Only expiry is left by then, which the application can start without.
func (m *transfer) Arm(context.Context, registry.CarryJob) error { return nil }

// Disarm implements [registry.FollowedCarry].
func (m *transfer) Disarm(context.Context, registry.CarryJob) error { return nil }

// refuseNew refuses a collection or view that the source has gained since a followed run was last planned. It allows one that the
// target has too, if it is a view or a flow loads it.
func (p *planner) refuseNew() error {
	if p.request.Again == nil || len(p.request.Again.Detail) == 0 {
		return nil
	}
	var before planDetail
	if err := json.Unmarshal(p.request.Again.Detail, &before); err != nil {
		return fmt.Errorf("reading a stored plan: %w", err)
	}
	for _, name := range p.Names {
		t := p.objects[name]
		if !slices.Contains(before.Names, name) && (p.present[name].Name == "" || t.Kind != server.KindView && p.flows[name] == nil) {
			p.problems = append(p.problems, registry.Problem{
				Message: fmt.Sprintf("the source has a new %s, `%s`", t.Kind, name),
				Help:    "create it in the target, with a flow unless it is a view; or add it to `leave_behind`",
			})
		}
	}
	return nil
}
