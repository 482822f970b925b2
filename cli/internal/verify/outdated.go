package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// OutdatedTarget is a target whose source has changed since the two were compared.
type OutdatedTarget struct{ Flow, Name string }

// String names what has changed.
func (t OutdatedTarget) String() string { return fmt.Sprintf("the source of `%s`", t.Name) }

// Outdated reads the sources of the flows in held again, and returns the targets for which they no longer give
// the rows that an earlier verification found there. It reads no target, so an application may be writing to them.
func Outdated(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, held journal.TargetDigests) ([]OutdatedTarget, error) {
	flows := slices.DeleteFunc(slices.Clone(j.Plan.Flows), func(flow *plan.Flow) bool { return held[flow.Name] == nil })
	if len(flows) == 0 {
		return nil, nil
	}
	accounts, err := limits.Fetch(ctx, pipe.Retrier, "reading the run's state", j.Accounts)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var failure error
	byFlow := map[string][]OutdatedTarget{}
	_, err = newVerifier(pipe.Live(), j, accounts, Options{Fresh: true, inRound: true}, "looking for late writes").eachFlow(flows, func(c *flowCheck) {
		found, err := limits.Fetch(ctx, c.pipe.Retrier, "reading "+c.flow.Name+" again", func(ctx context.Context) ([]OutdatedTarget, error) {
			return c.outdated(ctx, held[c.flow.Name])
		})
		mu.Lock()
		defer mu.Unlock()
		byFlow[c.flow.Name], failure = found, errors.Join(failure, err)
	})
	var all []OutdatedTarget
	for _, flow := range flows {
		all = append(all, byFlow[flow.Name]...)
	}
	return all, errors.Join(err, failure)
}

func (c *flowCheck) outdated(ctx context.Context, held []core.TargetSummary) (found []OutdatedTarget, _ error) {
	if err := c.readSource(ctx, nil); err != nil {
		return nil, err
	}
	for t, target := range c.flow.Targets {
		changed := c.now.unloadable.Count > 0
		if !c.checkedByPartner(t) { // the first of the flows that share a target compares it for them all
			if err := c.readPartners(ctx, t, nil); err != nil {
				return nil, err
			}
			changed = changed || c.wantInAll(t) != held[t]
		}
		if changed {
			found = append(found, OutdatedTarget{c.flow.Name, target.Spec.Name})
		}
	}
	return found, nil
}

// SumSource reads the source that a digest names, and returns the sum that it has now.
func SumSource(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, of journal.SourceDigest) (core.TargetSummary, error) {
	columns := make([]core.Column, len(of.Selections))
	for i, selection := range of.Selections {
		columns[i].Type = selection.Type
	}
	return limits.Fetch(ctx, pipe.Retrier, "reading "+of.Flow+" again", func(ctx context.Context) (sum core.TargetSummary, _ error) {
		var mu sync.Mutex
		err := pipe.Live().Scan(ctx, p.Flow(of.Flow), of.Source, of.Selections, func(_ context.Context, batch core.Batch) error {
			mu.Lock()
			defer mu.Unlock()
			digest.Add(&sum, columns, batch)
			return nil
		})
		return sum, err
	})
}
