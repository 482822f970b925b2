package dryrun

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// outcome works out what a flow's targets would hold, once its rejections are known.
type outcome struct {
	*dryRun
	flow      *plan.Flow
	collector *shape.Collector
	// rows sorts the key and the hash of each row, by target. It is used only for a sync or an upsert, where new rows must be
	// matched with existing ones.
	rows *spill.Sorter
	// refused has the names of the flow's refused records that the second pass has not come to yet.
	refused *record.Keys
}

// The value that is sorted for a row starts with one of these bytes, which says whether the flow gives the row or the target
// has it. The row's hash follows.
const (
	given byte = iota
	present
)

// conclude completes a flow's counts, and reads its source again if `expect:` or a sync needs that.
func (r *dryRun) conclude(ctx context.Context, flow *plan.Flow) error {
	counts, syncs := r.flows[flow], flow.AskedMode() == core.ModeSync
	counts.Written, counts.LeftOut = counts.Read-counts.Filtered-counts.Rejected, flow.LeftOut(counts.Read)
	if !syncs && flow.Mapping.ExpectationCount() == 0 {
		return nil
	}
	transformer, err := r.pipe.Open(ctx, r.plan, flow, r.pipe.TrialIDs(r.plan))
	if err != nil {
		return err
	}
	defer transformer.Close()
	o := &outcome{r, flow, transformer.Collect(), spill.NewSorter(r.pipe.Scratch, r.pipe.SortMemory(4)), counts.refused.Clone()}
	defer o.collector.Close()
	defer o.rows.Close()
	if err := r.shape(ctx, flow, transformer, func(result *shape.Result) error { return o.add(ctx, result) }); err != nil {
		return err
	}
	if err := o.addPartners(ctx); err != nil {
		return err
	}
	if syncs {
		counts.Synced, err = o.countChanges(ctx)
		counts.Synced = slices.DeleteFunc(counts.Synced, func(target report.Target) bool { return !r.plan.Leads(flow, flow.TargetIndex(target.Name)) })
	} else {
		err = o.addKeptRows(ctx)
	}
	if err != nil {
		return err
	}
	outcomes, err := o.collector.Outcomes(ctx)
	for _, judged := range outcomes {
		counts.Expectations = append(counts.Expectations, Expectation{judged.Name, judged.Passed, r.redactor.String(judged.String())})
	}
	return err
}

func (o *outcome) add(ctx context.Context, result *shape.Result) error {
	refused := takeRefused(o.flow, o.refused, result)
	for t, rows := range record.Without(result.Rows, refused) {
		if err := o.addRows(ctx, t, rows.Batch); err != nil {
			return err
		}
	}
	return o.collector.AddSource(ctx, result, refused)
}

func takeRefused(flow *plan.Flow, names *record.Keys, result *shape.Result) (refused []int32) {
	for row := 0; row < result.Source.Rows && !names.Empty(); row++ {
		if names.Take(record.Key(flow.Program, result.Source, row)) {
			refused = append(refused, int32(row))
		}
	}
	return refused
}

func (o *outcome) addRows(ctx context.Context, t int, rows core.Batch) error {
	if o.flow.AskedMode() == core.ModeSync || o.flow.Mode == core.ModeUpsert {
		if err := o.sort(t, given, rows); err != nil {
			return err
		}
	}
	return o.collector.AddTarget(ctx, t, rows)
}

// addPartners takes in the rows that other flows give the flow's targets.
func (o *outcome) addPartners(ctx context.Context) error {
	for _, partner := range o.plan.Partners(o.flow)[1:] {
		transformer, err := o.pipe.Open(ctx, o.plan, partner, o.pipe.TrialIDs(o.plan))
		if err != nil {
			return err
		}
		names := o.flows[partner].refused.Clone()
		err = o.shape(ctx, partner, transformer, func(result *shape.Result) (err error) {
			for theirs, rows := range record.Without(result.Rows, takeRefused(partner, names, result)) {
				if t := o.flow.TargetIndex(partner.Targets[theirs].Spec.Name); t >= 0 && err == nil {
					err = o.addRows(ctx, t, rows.Batch)
				}
			}
			return err
		})
		if transformer.Close(); err != nil {
			return err
		}
	}
	return nil
}

// sort adds a batch of rows to o.rows, by key or, if the target has none, by hash.
func (o *outcome) sort(t int, side byte, batch core.Batch) error {
	target := &o.flow.Targets[t]
	columns, keyed := record.KeyOf(o.sink(o.flow), target)
	hashes, values := digest.Rows(target.Columns, batch), digest.ServerDefaultsOf(target.Columns, batch)
	for _, fault := range batch.Faults {
		hashes[fault.Row]++ // the value is null in its column, and must not pass for one
	}
	var key, value []byte
	for row, hash := range hashes {
		if value = binary.BigEndian.AppendUint64(append(value[:0], side), hash); keyed {
			key = sortKey(key[:0], uint32(t), columns.Text(batch, row))
		} else {
			key = sortKey(key[:0], uint32(t), string(value[1:]))
		}
		if err := o.rows.Add(key, values.Append(value, row)); err != nil {
			return err
		}
	}
	return nil
}

// countChanges counts the rows that a sync would insert, update, delete and leave unchanged.
func (o *outcome) countChanges(ctx context.Context) ([]report.Target, error) {
	targets := make([]report.Target, len(o.flow.Targets))
	for t, target := range o.flow.Targets {
		if targets[t] = (report.Target{Name: target.Spec.Name, Synced: &report.Synced{}}); !target.HadRows {
			continue
		}
		if err := readBack(ctx, o.pipe, o.flow, t, func(batch core.Batch) error { return o.sort(t, present, batch) }); err != nil {
			return nil, err
		}
	}
	table, err := o.rows.Sort(ctx)
	if err != nil {
		return nil, err
	}
	defer table.Close()
	var current, hash []byte
	var unpaired int
	return targets, table.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, current) {
			current, unpaired = append(current[:0], key...), 0
		}
		target := &targets[binary.BigEndian.Uint32(key)]
		switch counts := target.Synced; {
		case value[0] == given:
			hash, unpaired, counts.Inserted, target.Rows = append(hash[:0], value[1:]...), unpaired+1, counts.Inserted+1, target.Rows+1
		case unpaired == 0:
			counts.Deleted++
		case bytes.HasPrefix(hash, value[1:9]) && digest.Differing(hash[8:], value[9:]) == nil:
			unpaired, counts.Inserted, counts.Unchanged = unpaired-1, counts.Inserted-1, counts.Unchanged+1
		default:
			unpaired, counts.Inserted, counts.Updated = unpaired-1, counts.Inserted-1, counts.Updated+1
		}
		return nil
	})
}

// addKeptRows gives `expect:` the rows that the targets have, and that the run would leave.
func (o *outcome) addKeptRows(ctx context.Context) error {
	table, err := o.rows.Sort(ctx)
	if err != nil {
		return err
	}
	defer table.Close()
	_, readable := o.sink(o.flow).(core.ReadBacker)
	for t := range o.flow.Targets {
		if !readable || !keepsRows(o.flow, t) || !o.collector.NeedsTarget(t) {
			continue
		}
		columns, keyed, replaces := replacedBy(o.sink(o.flow), o.flow, t)
		err := readBack(ctx, o.pipe, o.flow, t, func(batch core.Batch) (err error) {
			kept := make([]int32, batch.Rows)
			for row := range kept {
				kept[row] = int32(row)
			}
			kept = slices.DeleteFunc(kept, func(row int32) (replaced bool) {
				if replaces && err == nil {
					err = table.Find(sortKey(nil, uint32(keyed), columns.Text(batch, int(row))), func([]byte) error { replaced = true; return nil })
				}
				return replaced
			})
			if err != nil {
				return err
			}
			return o.collector.AddTarget(ctx, t, batch.Take(kept))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
