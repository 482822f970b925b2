package verify

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// flowCheck is the verification of one flow.
type flowCheck struct {
	*verifier
	flow    *plan.Flow
	account *journal.Account
	sink    core.Sink
	// transformer is opened when the source has to be read again.
	transformer *shape.Transformer
	// now is what the source gave then, or nil.
	now *sourceSum
	// held is what each target was found to hold.
	held []core.TargetSummary
	// partners has, by target, what the other flows that write it give.
	partners map[int]core.TargetSummary

	checks     []journal.Check
	exceptions []core.Exception
	unmatched  map[string]int64
}

func (c *flowCheck) add(target string, check journal.Check) {
	check.Flow, check.Target = c.flow.Name, target
	c.checks = append(c.checks, check)
}

// hasRun is false in a comparison, where nothing was written.
func (c *flowCheck) hasRun() bool { return c.journal.Run != "" }

func (c *flowCheck) run(ctx context.Context) {
	if err := c.pipe.Rediscover(ctx, c.flow); err != nil {
		c.add("", couldNotRun(journal.RowsCheck, err))
		return
	}
	proving := sync.OnceValues(func() (proof, error) { return c.prove(ctx) })
	var meanwhile errgroup.Group
	meanwhile.Go(func() error { return diag.Guard(func() error { _, err := proving(); return err }) })
	alone := c.flow.Tie == "" || c.AsOfStart // a tied flow's rows depend on more than its own sources
	matched, err := c.checkRows(ctx, func() bool { found, _ := proving(); return found.unchanged && alone })
	if err != nil {
		c.add("", couldNotRun(journal.RowsCheck, err))
	}
	if err := meanwhile.Wait(); err != nil {
		c.add("", couldNotRun("source count", err))
	} else {
		found, _ := proving()
		c.checkSource(found, matched)
	}
	if err := c.checkAttachments(ctx); err != nil {
		c.add("", couldNotRun("parents", err))
	}
	if err := c.pipe.Retry(ctx, "evaluating the expectations of "+c.flow.Name, c.checkExpectations); err != nil {
		c.add("", couldNotRun("expect", err))
	}
}

// sumTarget reads a target back for its digest. A part that fails is read again by itself.
func (c *flowCheck) sumTarget(ctx context.Context, t int) (core.TargetSummary, error) {
	return c.sumWith(ctx, t, c.pipe.ReadBack)
}

func (c *flowCheck) sumWith(ctx context.Context, t int, readBack func(context.Context, *plan.Flow, int, pipeline.PartTask) error) (total core.TargetSummary, err error) {
	var mu sync.Mutex
	target := &c.flow.Targets[t]
	err = readBack(ctx, c.flow, t, func(ctx context.Context, read func(limits.Emit) error) error {
		return c.pipe.Retry(ctx, "reading back "+target.Spec.Name, func(context.Context) error {
			var part core.TargetSummary
			err := read(limits.Recycling(func(batch core.Batch) error {
				digest.Add(&part, target.Columns, batch)
				// A value that can't be read is null in its column, and must not pass for one.
				part.Digest[0] += uint64(len(batch.Faults))
				c.progress.Add(int64(batch.Rows))
				return nil
			}))
			if err != nil {
				c.progress.Add(-part.Rows)
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			digest.Merge(&total, part)
			return nil
		})
	})
	return total, err
}

// readTarget passes a target's rows to consume, from several goroutines, with no retries.
func (c *flowCheck) readTarget(ctx context.Context, t int, consume limits.Emit) error {
	return c.pipe.ReadBack(ctx, c.flow, t, func(_ context.Context, read func(limits.Emit) error) error { return read(consume) })
}

// checkAttachments looks for rows that point at a key which two records had. The run rejects
// such rows, except where flows refer to each other and so could not wait.
func (c *flowCheck) checkAttachments(ctx context.Context) error {
	earlier := len(c.checks)
	return c.pipe.Retry(ctx, "checking the parents of "+c.flow.Name, func(ctx context.Context) error {
		c.checks = c.checks[:earlier] // a repeat finds again what the last try found
		suspects, err := record.FindAmbiguousReferences(ctx, c.journal, c.flow, c.sink, func(parent *plan.Flow) (*journal.Account, error) {
			return c.accounts[parent.Name], nil
		})
		for _, suspect := range slices.DeleteFunc(suspects, func(m record.AmbiguousReference) bool { return c.heldOthers(m.Target) }) {
			target := &c.flow.Targets[suspect.Target]
			key, _ := record.KeyOf(c.sink, target)
			found := newTally("ambiguous")
			err := c.readTarget(ctx, suspect.Target, func(batch core.Batch) error {
				for row := range batch.Rows {
					if suspect.Values[suspect.Columns.Text(batch, row)] {
						found.add(key.Text(batch, row), 1)
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
			if found.Count > 0 {
				c.add(target.Spec.Name, journal.Check{
					Name: "parents", Outcome: journal.Broken, Code: diag.KeyBroken, Findings: []journal.Finding{found.Finding},
					Detail: fmt.Sprintf("rows of `%s` refer to keys of `%s` that two records had, so they may belong to the one that was rejected", target.Spec.Name, suspect.Reference.Target),
				})
			}
		}
		return err
	})
}
