package verify

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// checkExpectations evaluates `expect:`, and counts the rows of each `many` join that were left behind.
func (c *flowCheck) checkExpectations(ctx context.Context) error {
	joins := c.flow.Program.Joins()
	var outcomes []shape.Outcome
	var matched map[string]int64
	if c.flow.Mapping.ExpectationCount() > 0 || slices.ContainsFunc(joins, func(j shape.JoinPlan) bool { return j.Many && !j.Counted }) {
		var err error
		if outcomes, matched, err = c.collect(ctx); err != nil {
			return err
		}
	}
	c.unmatched = map[string]int64{}
	for i, join := range joins {
		if !join.Many || !c.hasRun() || c.inRound {
			continue
		}
		joined, err := c.ask(ctx, c.flow.Sources[i+1], false)
		switch count := joined.Count; {
		case err != nil:
			return err
		case count < 0:
		case join.Counted:
			c.unmatched[join.Alias] = max(count-c.account.Joined[join.Alias], 0)
		default:
			c.unmatched[join.Alias] = max(count-matched[join.Alias], 0)
		}
	}
	for _, outcome := range outcomes {
		check := journal.Check{Name: journal.ExpectCheck + outcome.Name, Outcome: journal.Passed, Detail: outcome.String()}
		if !outcome.Passed {
			check.Outcome, check.Code = journal.Broken, diag.ExpectationFailed
		}
		c.add("", check)
	}
	return nil
}

func (c *flowCheck) collect(ctx context.Context) ([]shape.Outcome, map[string]int64, error) {
	if err := c.open(ctx); err != nil {
		return nil, nil, err
	}
	collector := c.transformer.Collect()
	defer collector.Close()
	for t := range c.flow.Targets {
		if !collector.NeedsTarget(t) {
			continue
		}
		if err := c.readTarget(ctx, t, func(batch core.Batch) error { return collector.AddTarget(ctx, t, batch) }); err != nil {
			return nil, nil, err
		}
	}
	// If every record that was read was written, the source's own totals are those of the written records.
	mainSource := c.flow.MainSource()
	if source, ok := c.pipe.Connections.Get(mainSource.Connection).Source.(core.Aggregator); ok && c.now == nil && !c.AsOfStart && c.account.Written == c.account.Read {
		err := c.pipe.Ask(ctx, mainSource.Connection, "adding up "+mainSource.Entity.Name, func(ctx context.Context) error {
			return collector.AskSource(ctx, source, mainSource.Entity)
		})
		if err != nil {
			return nil, nil, err
		}
	}
	if collector.NeedsSource() {
		if err := c.readSource(ctx, func(result *shape.Result, dead []int32) error { return collector.AddSource(ctx, result, dead) }); err != nil {
			return nil, nil, err
		}
	}
	outcomes, err := collector.Outcomes(ctx)
	if err != nil {
		return nil, nil, err
	}
	matched, err := collector.Matched(ctx)
	return outcomes, matched, err
}
