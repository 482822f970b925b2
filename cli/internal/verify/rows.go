package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// mayHoldOthers reports whether rows that the flow doesn't give are no fault.
func (c *flowCheck) mayHoldOthers() bool { return c.hasRun() && c.flow.MayHoldOthers() }

// heldOthers reports whether a target keeps rows that it had before the run.
func (c *flowCheck) heldOthers(t int) bool { return c.mayHoldOthers() && c.flow.Targets[t].HadRows }

// hasServerDefault reports whether a target has a column that its digest leaves out.
func hasServerDefault(target *core.TargetPlan) bool {
	return slices.ContainsFunc(target.Columns, func(column core.Column) bool { return column.ServerDefault })
}

// checkRows compares each target with what it should hold. That is what the run wrote if the source is proven unchanged, and
// otherwise what the source gives now.
//
// It compares digests first. It compares by key where they differ, to say what is wrong, and where they can't decide: in a target
// with older rows, or with server defaults.
//
// matched means that every target has exactly what the source gives, and no row that the source has since lost.
func (c *flowCheck) checkRows(ctx context.Context, unchanged func() bool) (matched bool, err error) {
	if c.flow.Strategy == core.ClaimThenSend {
		name := c.flow.Targets[0].Spec.Name
		c.add(name, journal.Check{
			Name: journal.RowsCheck, Outcome: journal.NotChecked, Code: diag.NotChecked,
			Detail: fmt.Sprintf("`%s` is an API, which was not read back: its receipts show what it accepted, not what it holds", name),
		})
		return false, nil
	}
	got, byKey := make([]core.TargetSummary, len(c.flow.Targets)), []int(nil)
	for t, target := range c.flow.Targets {
		if c.checkedByPartner(t) {
			continue
		}
		if err := c.pipe.Retry(ctx, "reading the other flows of "+target.Spec.Name, func(ctx context.Context) error { return c.readPartners(ctx, t, nil) }); err != nil {
			return false, err
		}
		if c.heldOthers(t) {
			byKey = append(byKey, t)
		} else if got[t], err = c.sumWith(ctx, t, c.pipe.ReadBackLoosely); err != nil {
			return false, fmt.Errorf("reading `%s` back: %w", target.Spec.Name, err)
		}
	}
	differences, err := c.compareAgain(ctx, byKey, nil)
	if err == nil && c.now == nil && (c.Fresh || !c.digestsHold() || !unchanged()) {
		err = c.pipe.Retry(ctx, "reading "+c.flow.Name+" again", func(ctx context.Context) error { return c.readSource(ctx, nil) })
	}
	if err != nil {
		return false, err
	}
	byKey = nil
	for t := range c.flow.Targets {
		if !c.checkedByPartner(t) && !c.heldOthers(t) && (got[t] != c.wantInAll(t) || hasServerDefault(&c.flow.Targets[t])) {
			byKey = append(byKey, t)
		}
	}
	if differences, err = c.compareAgain(ctx, byKey, differences); err != nil {
		for _, t := range byKey {
			c.add(c.flow.Targets[t].Spec.Name, c.digestDiffers(t, got[t]))
		}
		return false, err
	}
	for _, t := range byKey {
		if found := differences[t]; len(found.findings) > 0 || found.others.Count > 0 {
			continue
		}
		// No key differs, so the quick reading may have missed a row that moved meanwhile. Sum the target again, strictly.
		if got[t], err = c.sumTarget(ctx, t); err != nil {
			return false, fmt.Errorf("reading `%s` back: %w", c.flow.Targets[t].Spec.Name, err)
		} else if got[t] == c.wantInAll(t) {
			delete(differences, t)
		}
	}
	c.held, matched = got, c.checkLoadable()
	for t := range c.flow.Targets {
		if c.checkedByPartner(t) {
			continue
		}
		ok, err := c.judge(ctx, t, got[t], differences[t])
		if matched = matched && ok; err != nil {
			return false, err
		}
	}
	return matched, nil
}

// compareAgain is compare with retries. It adds to what was found before.
func (c *flowCheck) compareAgain(ctx context.Context, targets []int, found map[int]*difference) (map[int]*difference, error) {
	if len(targets) == 0 {
		return found, nil
	}
	more, err := limits.Fetch(ctx, c.pipe.Retrier, "comparing "+c.flow.Name+" by key", func(ctx context.Context) (map[int]*difference, error) {
		return c.compare(ctx, targets)
	})
	if err == nil {
		maps.Copy(more, found)
	}
	return more, err
}

// digestsHold reports whether the run's digests are of the rows as they would be hashed now.
func (c *flowCheck) digestsHold() bool {
	return c.hasRun() && !c.journal.Plan.Follow && !c.flow.DigestFormChanged && (!c.journal.Header.NoVerify || c.flow.Mode == core.ModeSync)
}

// want is what a target should hold of the flow's.
func (c *flowCheck) want(t int) core.TargetSummary {
	if c.now != nil {
		return c.now.targets[t]
	}
	return c.account.Targets[t]
}

// sourceChanged reports whether the source now gives a target other rows than the run wrote.
func (c *flowCheck) sourceChanged(t int) bool {
	was, now := c.account.Targets[t], c.want(t)
	return c.hasRun() && !c.journal.Plan.Follow && (was.Rows != now.Rows || c.digestsHold() && was != now)
}

func (c *flowCheck) checkLoadable() bool {
	if c.now == nil || c.now.unloadable.Count == 0 {
		return true
	}
	check := journal.Check{
		Name: journal.RecordsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer, Findings: []journal.Finding{c.now.unloadable},
		Detail: fmt.Sprintf("the source of flow `%s` has records that can't be loaded", c.flow.Name), Help: "`run --dry-run --mode sync` says why",
	}
	if c.hasRun() {
		check.Detail += ", and that are not among the run's dead letters"
	}
	c.add("", check)
	return false
}

// judge adds the check of one target. found is nil if its digest matched.
func (c *flowCheck) judge(ctx context.Context, t int, got core.TargetSummary, found *difference) (matched bool, err error) {
	name := c.flow.Targets[t].Spec.Name
	check := journal.Check{Name: journal.RowsCheck, Outcome: journal.Passed, Detail: fmt.Sprintf("%s rows of `%s` were read back and match", humanize.Comma(c.wantInAll(t).Rows), name)}
	switch {
	case found == nil:
	case len(found.findings) > 0:
		check = journal.Check{Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer, Findings: found.findings, Detail: fmt.Sprintf("`%s` does not match its source", name)}
		if target := c.flow.Targets[t]; target.Spec.ReadOnly && !target.Exists {
			check.Detail = fmt.Sprintf("`%s` does not exist", name)
		}
		if !c.hasRun() && c.now.unloadable.Count == 0 {
			check.Help = "a run with `--mode sync` makes it match"
		}
	case found.others.Count == 0 && !c.heldOthers(t) && got != c.wantInAll(t):
		check = c.digestDiffers(t, got)
	default:
		check, err = c.checkAdded(ctx, t, found, check)
		if others := found.others; others.Count > 0 && c.account.Rejected > 0 && c.heldOthers(t) {
			c.exceptions = append(c.exceptions, olderRows(c.flow.Name, name, others))
		} else if others.Count > 0 {
			c.exceptions = append(c.exceptions, OtherRows(c.flow.Name, name, others))
		}
	}
	c.add(name, check)
	// If the source has changed, one of the "other" rows may be a row that the run wrote and the source has since lost.
	return check.Outcome == journal.Passed && (found == nil || found.others.Count == 0 || !c.sourceChanged(t)), err
}

func (c *flowCheck) digestDiffers(t int, got core.TargetSummary) journal.Check {
	return journal.Check{Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer, Detail: fmt.Sprintf(
		"`%s` does not hold what was written: %s rows were, and it has %s with another digest",
		c.flow.Targets[t].Spec.Name, humanize.Comma(c.wantInAll(t).Rows), humanize.Comma(got.Rows))}
}

// countsCopies reports whether only counting can tell a target's new rows from equal ones that it had.
func countsCopies(flow *plan.Flow, t int) bool {
	return flow.Mode == core.ModeAppend && len(flow.Targets[t].Key) == 0 && flow.Strategy != core.ClaimThenSend
}

// checkAdded shows that the rows appended to a target with no key were added, once each, and are not merely present.
func (c *flowCheck) checkAdded(ctx context.Context, t int, found *difference, passed journal.Check) (journal.Check, error) {
	if !countsCopies(c.flow, t) || c.sourceChanged(t) {
		return passed, nil
	}
	already, err := limits.Fetch(ctx, c.pipe.Retrier, "reading the run's state", func(ctx context.Context) (map[int]int64, error) { return c.journal.Already(ctx, c.flow.Name) })
	before, counted := already[t]
	switch written := c.account.Targets[t].Rows; {
	case err != nil, c.heldOthers(t) && !counted: // a run of format 1 did not count
	case found.copies == before+written:
	case c.account.Mended() && found.copies >= written: // the mended records are not those that were counted
	default:
		return journal.Check{Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer, Detail: fmt.Sprintf(
			"`%s` had %s rows like the source's, and %s were written, but it has %s now",
			c.flow.Targets[t].Spec.Name, humanize.Comma(before), humanize.Comma(written), humanize.Comma(found.copies))}, nil
	}
	return passed, err
}

// CountAlready counts, in each filled target to which a flow will append with no key, the rows that equal one of the flow's.
// It returns nil if there is no such target.
func CountAlready(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flow *plan.Flow) (map[int]int64, error) {
	var filled []int
	for t, target := range flow.Targets {
		if _, readable := pipe.Connections.Get(flow.Sink).Sink.(core.ReadBacker); readable && target.HadRows && countsCopies(flow, t) {
			filled = append(filled, t)
		}
	}
	if len(filled) == 0 {
		return nil, nil
	}
	// In the run's own snapshots, so that these are the rows that it will write.
	v := newVerifier(pipe, j, map[string]*journal.Account{flow.Name: j.Untouched(flow, nil)}, Options{AsOfStart: true}, "counting what "+flow.Name+" has")
	defer v.progress.End()
	c := v.check(flow)
	defer c.close()
	found, err := c.compareAgain(ctx, filled, nil)
	counts := map[int]int64{}
	for t, difference := range found {
		counts[t] = difference.copies
	}
	return counts, err
}

// OtherRows is the exception for a target's rows that its flow doesn't give, where those are no fault.
func OtherRows(flow, target string, others journal.Finding) core.Exception {
	return core.Exception{
		Kind: "rows_not_in_source", Count: others.Count, One: "row in the target is not in the source", Many: "rows in the target are not in the source",
		Detail: fmt.Sprintf("`%s` has %s rows that flow `%s` doesn't give, such as %s; `mode: sync` would delete them", target, humanize.Comma(others.Count), flow, others.Keys[0]),
	}
}

// olderRows is [OtherRows] for a flow that has rejected records. A row that the target had may then be such a record's, as when
// an append meets its key, and ferry can't tell which: a rejected record may give no key at all.
func olderRows(flow, target string, others journal.Finding) core.Exception {
	return core.Exception{
		Kind: "older_rows", Count: others.Count,
		One: "older row in the target is a rejected record's, or not in the source", Many: "older rows in the target are rejected records', or not in the source",
		Detail: fmt.Sprintf("`%s` has %s rows that this run of flow `%s` didn't write, such as %s", target, humanize.Comma(others.Count), flow, others.Keys[0]),
	}
}
