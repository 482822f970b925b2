package engine

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// mostTogether limits how many small flows, or steps of theirs, are finished in open transactions at once. Each holds a few locks,
// and a server's lock table is small.
const mostTogether = 100

func isSmall(flow *plan.Flow, partitions int) bool {
	return partitions == 1 && flow.MainSource().Entity.Rows < smallFlow
}

// mayFinishLater reports whether a loaded flow is small, and nothing needs its keys before the end of the load.
// A target that was there before may be large or in use, so it is never locked along with others.
func (r *runner) mayFinishLater(flow *plan.Flow, partitions int) bool {
	return isSmall(flow, partitions) && !r.awaited[flow.Name] && flow.Group == "" && flow.Tie == "" && !flow.Shared &&
		!slices.ContainsFunc(flow.Targets, func(target core.TargetPlan) bool { return target.Exists }) &&
		r.pipe.Connections.Get(flow.Sink).Sink.Caps().FinishesTogether
}

// finishLater leaves a flow to finishPutOff. If the run stops first, a resume finishes it.
func (r *runner) finishLater(ctx context.Context, flow *plan.Flow) error {
	if err := r.checkDeadLetters(ctx, flow); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.putOff = append(r.putOff, flow)
	return nil
}

// finishPutOff shares the flows that were put off among the workers.
func (r *runner) finishPutOff(ctx context.Context) error {
	workers := r.pipe.Connections.Workers
	most := max(mostTogether/workers, 1)
	var group errgroup.Group
	group.SetLimit(workers)
	for _, c := range r.pipe.Connections.All {
		flows := slices.DeleteFunc(slices.Clone(r.putOff), func(flow *plan.Flow) bool { return flow.Sink != c.Name })
		for some := range slices.Chunk(flows, min(max(len(flows)/workers, 1), most)) {
			group.Go(func() error {
				if !r.stopped(ctx) {
					r.finishTogether(ctx, some, most)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // the failures are the runner's
	if r.putOff = nil; ctx.Err() != nil {
		return ctx.Err()
	}
	return r.failures.Err()
}

// finishTogether finishes some small flows of one sink. If that fails, it takes them one by one, to name the flow at fault.
func (r *runner) finishTogether(ctx context.Context, flows []*plan.Flow, mostSteps int) {
	if len(flows) > 1 {
		if err := diag.Guard(func() error { return r.carryTogether(ctx, afterFlows(flows...), mostSteps) }); err != nil {
			r.fail(ctx, diag.Explain(err, diag.StepFailed, diag.Position{}, "could not carry the schema"))
			return
		}
		if r.alter(ctx, "indexing", flows, r.pipe.Connections.Get(flows[0].Sink).Sink.Finish) == nil {
			return
		}
	}
	for _, flow := range flows {
		if err := diag.Guard(func() error { return r.finish(ctx, flow, 1) }); err != nil {
			r.fail(ctx, flowFailure(flow, err))
			return
		}
	}
}

// carryTogether is carry for quick steps, which it takes in order, several to a call.
func (r *runner) carryTogether(ctx context.Context, pick stepFilter, most int) error {
	for _, c := range r.carries {
		batcher, ok := c.move.(core.BatchCarry)
		if !ok {
			continue
		}
		for places := range slices.Chunk(c.dequeue(pick), most) {
			first := &c.Steps[places[0]]
			name := first.Name
			if len(places) > 1 {
				name += fmt.Sprintf(", and %d more", len(places)-1)
			}
			err := r.takeSteps(ctx, c, first, name, func(ctx context.Context, job core.CarryJob) ([]core.Problem, error) {
				return batcher.DoAll(ctx, job, places)
			})
			if err != nil {
				return err
			}
		}
	}
	return r.carry(ctx, pick)
}
