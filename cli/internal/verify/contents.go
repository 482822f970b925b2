package verify

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// Contents reads a target back for an undo, and says whether every row in it is the run's.
//
// Usually the run's digests show that. They can't if the run kept none, or if midway is set: a load or an undo stopped part way,
// and left rows that no digest covers. A row then counts as the run's if the source still gives it. restore is called first, to
// make the plan ready to read the source. A followed run has outdated its digests, and has a row list in their place.
func Contents(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flow *plan.Flow, t int, accounts map[string]*journal.Account, midway bool, restore func() error) (targets.Contents, error) {
	v := newVerifier(pipe, j, accounts, Options{}, "checking "+flow.Targets[t].Spec.Name)
	defer v.progress.End()
	defer v.pipe.Unsettle()
	c := v.check(flow)
	defer c.close()
	got, err := c.sumTarget(ctx, t)
	if err != nil && c.isAbsent(ctx, flow.Targets[t].Spec) {
		return targets.Contents{AllOurs: true}, nil
	} else if err != nil {
		return targets.Contents{}, fmt.Errorf("reading `%s` back: %w", flow.Targets[t].Spec.Name, err)
	}
	found, want := targets.Contents{Rows: got.Rows}, j.Written(accounts, flow, t)
	list := pipe.RowList(flow.Sink, &flow.Targets[t])
	switch {
	case got.Rows == 0:
		found.AllOurs = true
	case list.Has(rowlist.Loaded) && (got != want || list.HasChanges()):
		if found.Change, err = c.askList(ctx, t, list, restore); err != nil {
			return found, fmt.Errorf("comparing `%s` with the list of the run's rows: %w", flow.Targets[t].Spec.Name, err)
		}
		found.AllOurs = found.Change == ""
	case got == want:
		found.AllOurs = true
	case midway && (got.Rows != want.Rows || j.Plan.Follow), !c.digestsHold() && got.Rows == want.Rows:
		if found.Change, found.AllOurs = c.askSource(ctx, t, restore, false); !found.AllOurs && list != nil {
			found.Change += "; this work directory has no list of the run's rows to go by"
		}
	case got.Rows != want.Rows:
		found.Change = fmt.Sprintf("has changed since the run: it has %s rows, and the run wrote %s", humanize.Comma(got.Rows), humanize.Comma(want.Rows))
	default:
		found.Change = "has changed since the run: it has as many rows as the run wrote, with other values"
	}
	return found, ctx.Err()
}

func (c *flowCheck) isAbsent(ctx context.Context, like core.TargetSpec) (absent bool) {
	_ = c.pipe.Ask(ctx, c.flow.Sink, "looking for "+like.Name, func(ctx context.Context) (err error) {
		absent, err = plan.IsAbsent(ctx, c.sink, like)
		return err
	})
	return absent
}

// askList says how a target differs from the list of what the run has written, or returns "" if it doesn't.
func (c *flowCheck) askList(ctx context.Context, t int, list *rowlist.List, restore func() error) (change string, _ error) {
	d, err := limits.Fetch(ctx, c.pipe.Retrier, "reading back "+c.flow.Name, func(ctx context.Context) (rowlist.Difference, error) {
		sorter := spill.NewSorter(c.pipe.Scratch, c.pipe.SortMemory(2))
		defer sorter.Close()
		return list.Check(ctx, sorter, func(emit func(core.Batch) error) error { return c.readTarget(ctx, t, emit) })
	})
	if err != nil || d == (rowlist.Difference{}) {
		return "", err
	}
	// The list may lack some writes, such as those of a process with another work directory.
	if _, gives := c.askSource(ctx, t, restore, d.Missing > 0); gives {
		return "", nil
	}
	switch {
	case d.Unlisted == 1:
		change = "1 row is not as the run left it, with key " + d.Key
	case d.Unlisted > 1:
		change = fmt.Sprintf("%s rows are not as the run left them, such as key %s", humanize.Comma(d.Unlisted), d.Key)
	default:
		change = fmt.Sprintf("it lacks %s of the run's rows", humanize.Comma(d.Missing))
	}
	return "has changed since the run, going by the list of its rows in this work directory: " + change, nil
}

// askSource reports whether the source gives every row of a target and, if not, what differs. With whole, the target must also
// have every row that the source gives.
func (c *flowCheck) askSource(ctx context.Context, t int, restore func() error, whole bool) (change string, gives bool) {
	var found map[int]*difference
	err := restore()
	if err == nil {
		err = c.pipe.Rediscover(ctx, c.flow)
	}
	if err == nil {
		found, err = c.compareAgain(ctx, []int{t}, nil)
	}
	if err != nil {
		return fmt.Sprintf("has rows that only the source can vouch for, since the run kept no digest of them, and %v", err), false
	}
	others := found[t].others
	others.Kind = "extra"
	for _, finding := range append(found[t].findings, others) {
		if (whole || finding.Kind != "missing") && finding.Count > 0 {
			rows := fmt.Sprintf("%s rows are %s, such as", humanize.Comma(finding.Count), finding.Kind)
			if finding.Count == 1 {
				rows = fmt.Sprintf("1 row is %s, with", finding.Kind)
			}
			return fmt.Sprintf("or its source has changed since the run: %s key %s", rows, finding.Keys[0]), false
		}
	}
	return "", true
}
