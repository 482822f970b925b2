package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

const catchUp = "stop what writes to it, and run with `--mode sync` to catch up; for a live source, `--follow` keeps up with it, and `--as-of-start` verifies it as it was"

// Mark notes in a plan how its sources stand, so that verification can prove cheaply that they have not changed.
// It comes before the run reads anything.
func Mark(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan) error {
	for _, c := range pipe.Connections.All {
		prover, ok := c.Source.(core.Prover)
		var sources, joined []*plan.Source
		var entities []core.Entity
		for _, flow := range p.Flows {
			for i := range flow.Sources {
				if source := &flow.Sources[i]; ok && source.Connection == c.Name && source.WrittenBy == "" {
					if sources, entities = append(sources, source), append(entities, source.Entity); i > 0 {
						joined = append(joined, source)
					}
				}
			}
		}
		if len(sources) == 0 {
			continue
		}
		err := pipe.Ask(ctx, c.Name, "noting how "+c.Name+" stands", func(ctx context.Context) error {
			marks, err := prover.Mark(ctx, entities)
			for i, mark := range marks {
				sources[i].Mark = mark
			}
			// A count is what shows a deletion. The main source is counted as it is read, but joined ones must be counted now.
			for i := 0; i < len(joined) && err == nil; i++ {
				if source := joined[i]; source.Mark != nil {
					var found core.Proof
					found, err = prover.Prove(ctx, source.Entity, source.Mark)
					source.Count = found.Count
				}
			}
			return err
		})
		if refusal, ok := errors.AsType[core.Refusal](err); ok {
			return diag.List{plan.Diagnose(diag.SourceRefused, c.At, refusal[0])}
		} else if err != nil {
			return diag.List{c.Explain(diag.PlanFailed, err)}
		}
	}
	return nil
}

// proof is what a flow's sources say of themselves.
type proof struct {
	// count is that of the main source, or -1 if it can't count.
	count int64
	// unchanged means that the flow would read now just what the run read.
	unchanged bool
}

func (c *flowCheck) prove(ctx context.Context) (proof, error) {
	found := proof{unchanged: true}
	for i, source := range c.flow.Sources {
		read := source.Count
		if i == 0 {
			read = c.account.Read
		} else if !found.unchanged || c.Fresh || c.AsOfStart {
			break
		}
		one, err := c.ask(ctx, source, i > 0)
		if err != nil {
			return proof{}, err
		}
		if i == 0 {
			found.count = one.Count
		}
		isAPI := c.pipe.Connections.Get(source.Connection).Pager != nil // its stored pages are all that is ever read
		found.unchanged = found.unchanged && (isAPI || one.Unchanged && one.Count == read)
	}
	return found, nil
}

// ask has a source count an entity, and prove it unchanged if it can. The count is -1 if the source has none
// to give, or if only a proof is wanted and there can be none.
func (v *verifier) ask(ctx context.Context, source plan.Source, onlyProof bool) (found core.Proof, err error) {
	from := v.pipe.Connections.Get(source.Connection).Source
	prover, proves := from.(core.Prover)
	counter, counts := from.(core.Counter)
	if proves = proves && source.Mark != nil; !proves && !v.AsOfStart && (onlyProof || !counts) {
		return core.Proof{Count: -1}, nil
	}
	err = v.pipe.Ask(ctx, source.Connection, "counting "+source.Entity.Name, func(ctx context.Context) (err error) {
		switch {
		case v.AsOfStart:
			found.Unchanged = true
			found.Count, err = v.pipe.CountInSnapshot(ctx, source)
		case proves:
			found, err = prover.Prove(ctx, source.Entity, source.Mark)
		default:
			found.Count, err = counter.Count(ctx, source.Entity)
		}
		return err
	})
	return found, err
}

// checkSource adds the checks of the source. matched says whether the targets have what it gives now.
func (c *flowCheck) checkSource(found proof, matched bool) {
	read := c.account.Read
	if c.now != nil && (matched || c.Fresh) {
		read = c.now.read
	}
	counted := countCheck(c.flow.MainSource().Entity, read, found.count)
	c.add("", counted)
	changed := false
	for t := range c.flow.Targets {
		changed = changed || c.sourceChanged(t)
	}
	if !changed || matched || counted.Outcome == journal.Broken {
		return
	}
	check := journal.Check{Name: "source", Outcome: journal.Broken, Code: diag.SourceChanged, Help: catchUp}
	switch check.Detail = fmt.Sprintf("the source changed: flow `%s` now gives other rows than the run wrote", c.flow.Name); {
	case slices.ContainsFunc(c.flow.Sources, func(s plan.Source) bool { return s.WrittenBy != "" && c.accounts[s.WrittenBy].Mended() }):
		check.Help = fmt.Sprintf("a retry has added to what it reads; load it again with `run --flow %s --mode sync`", c.flow.Name)
	case len(c.journal.Header.Accepted) > 0:
		check.Detail = fmt.Sprintf("the source or the config changed: flow `%s` now gives other rows than the run wrote", c.flow.Name)
	}
	c.add("", check)
}

// countCheck compares the records that were read through the partitions with the source's own count.
func countCheck(entity core.Entity, read, count int64) journal.Check {
	records := "records of `" + entity.Name + "`"
	if len(entity.Filters) > 0 {
		records += " that `where:` can keep"
	}
	check := journal.Check{Name: "source count", Outcome: journal.Passed}
	switch {
	case count < 0:
		check.Outcome, check.Code = journal.NotChecked, diag.NotChecked
		check.Detail = fmt.Sprintf("the source can't count the %s, so the %s read were not checked against it", records, humanize.Comma(read))
	case count != read:
		check.Outcome, check.Code = journal.Broken, diag.SourceChanged
		check.Detail = fmt.Sprintf("the source changed: there are %s %s now, and %s were read", humanize.Comma(count), records, humanize.Comma(read))
		check.Help = catchUp
	default:
		check.Detail = fmt.Sprintf("all %s %s were read", humanize.Comma(read), records)
	}
	return check
}

// Sources checks that some flows have read all of their sources, and that those still give the same rows.
// It comes before old rows are destroyed. accounts has at least those flows and the ones that write what they read.
func Sources(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flows []*plan.Flow, accounts map[string]*journal.Account, options Options) (*journal.Verification, error) {
	options.unrepaired = true
	result, err := newVerifier(pipe, j, accounts, options, "checking the source of "+flows[0].Name).eachFlow(flows, func(c *flowCheck) {
		found, err := c.prove(ctx)
		if err == nil && !found.unchanged && (c.digestsHold() || found.count != c.account.Read) {
			err = c.pipe.Retry(ctx, "reading "+c.flow.Name+" again", func(ctx context.Context) error { return c.readSource(ctx, nil) })
		}
		if err != nil {
			c.add("", couldNotRun("source count", err))
			return
		}
		same := c.checkLoadable()
		for t := range c.flow.Targets {
			same = same && !c.sourceChanged(t)
		}
		c.checkSource(found, same)
	})
	return result, cmp.Or(err, ctx.Err())
}
