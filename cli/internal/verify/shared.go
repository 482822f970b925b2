package verify

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// checkedByPartner reports whether a shared target is checked by another of the flows that write it.
func (c *flowCheck) checkedByPartner(t int) bool { return !c.journal.Plan.Leads(c.flow, t) }

// readPartners passes to consume, from several goroutines, the rows that the other flows give a target now. consume may be nil.
// Their sum is left in c.partners.
func (c *flowCheck) readPartners(ctx context.Context, t int, consume func(core.Batch) error) error {
	var sum core.TargetSummary
	for _, share := range c.journal.Plan.Shares(c.flow, t) {
		if share.Flow.Name == c.flow.Name {
			continue
		}
		partner := c.check(share.Flow)
		err := partner.readSource(ctx, func(result *shape.Result, dead []int32) error {
			if consume == nil {
				return nil
			}
			return consume(record.Without(result.Rows, dead)[share.Target].Batch)
		})
		if partner.close(); err != nil {
			return err
		}
		digest.Merge(&sum, partner.now.targets[share.Target])
	}
	c.partners[t] = sum
	return nil
}

// wantInAll is what a target should hold of all the flows that write it.
func (c *flowCheck) wantInAll(t int) core.TargetSummary {
	sum := c.want(t)
	digest.Merge(&sum, c.partners[t])
	return sum
}
