package engine

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
)

// finishLoaded builds the postponed indexes and constraints of a loaded flow. If several flows write one target, the last to be
// loaded does that for them all.
func (r *runner) finishLoaded(ctx context.Context, flow *plan.Flow, partitions int) error {
	finish := func(flow *plan.Flow, partitions int) error {
		if r.finished[flow.Name] == partitions || r.plan.Follow {
			return nil
		}
		if r.mayFinishLater(flow, partitions) {
			return r.finishLater(ctx, flow)
		}
		return r.finish(ctx, flow, partitions)
	}
	if !flow.Shared {
		return finish(flow, partitions)
	}
	r.sharing.Lock()
	defer r.sharing.Unlock()
	if r.filled == nil {
		r.filled = map[*plan.Flow]int{}
	}
	r.filled[flow] = partitions
	for _, partner := range r.plan.Partners(flow) {
		if !slices.ContainsFunc(r.plan.Partners(partner), func(other *plan.Flow) bool { return r.filled[other] == 0 }) {
			if err := finish(partner, r.filled[partner]); err != nil {
				return err
			}
		}
	}
	return nil
}
