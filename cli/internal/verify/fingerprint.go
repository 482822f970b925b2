package verify

import (
	"context"
	"slices"
	"sort"
	"strconv"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// SumUnwritten sums the rows of a target that hold something outside the flow's columns.
// For a sink that can't show whole rows, the flow's columns are all that there is to see.
func SumUnwritten(ctx context.Context, pipe *pipeline.Pipeline, flow *plan.Flow, t int) (targets.Fingerprint, error) {
	if _, ok := pipe.Connections.Get(flow.Sink).Sink.(core.RowScanner); !ok {
		return targets.Fingerprint{}, nil
	}
	return sumRows(ctx, pipe, flow, core.RowScan{Target: flow.Targets[t], Unwritten: true}, func(int64) bool { return true }, nil)
}

// MappedRows describes the rows of a target whose keys come from an id_for map.
type MappedRows struct {
	Sum targets.Fingerprint
	// Unlisted counts those that the run's [pipeline.OwnRows] lacks, which is all of them if it keeps none.
	Unlisted int64
	// Hashes, if they were asked for, are those of the unlisted rows. The caller closes the table.
	Hashes *spill.Table
}

// ScanMapped reads those rows whole.
func ScanMapped(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flow *plan.Flow, t int, wantHashes bool) (rows MappedRows, err error) {
	if !pipe.ListsOwnRows(j, flow, t) {
		rows.Sum, err = sumMapped(ctx, pipe, j.Plan, flow, t, false, nil)
		rows.Unlisted = rows.Sum.Rows
		return rows, err
	}
	memory := pipe.SortMemory(4 * len(j.Plan.Flows))
	newSorter := func() *spill.Sorter { return spill.NewSorter(pipe.Scratch, memory) }
	own, unlisted := pipeline.OwnRowsOf(j, flow, t), newSorter()
	defer own.Close()
	defer func() { unlisted.Close() }()
	if err = pipe.LoadOwnRows(ctx, own, memory); err != nil {
		return rows, err
	}
	rows.Sum, err = sumMapped(ctx, pipe, j.Plan, flow, t, false, func(nth int64, hash pipeline.RowHash) error {
		if nth == 1 { // the scan may be a repeat
			unlisted.Close()
			rows.Unlisted, unlisted = 0, newSorter()
		}
		if listed, err := own.Has(hash); listed || err != nil {
			return err
		}
		if rows.Unlisted++; !wantHashes {
			return nil
		}
		return unlisted.Add(hash[:], nil)
	})
	if err == nil && wantHashes {
		rows.Hashes, err = unlisted.Sort(ctx)
	}
	return rows, err
}

// HasUnwrittenValues reports whether a row with one of the map's ids holds something outside the flow's columns.
func HasUnwrittenValues(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, flow *plan.Flow, t int) (bool, error) {
	sum, err := SumUnwritten(ctx, pipe, flow, t)
	if err == nil && sum.Rows > 0 { // only now is the map worth reading
		sum, err = sumMapped(ctx, pipe, p, flow, t, true, nil)
	}
	return sum.Rows > 0, err
}

// rowVisitor gets the hash of each row that is summed, with its number from 1. It may be nil.
type rowVisitor func(nth int64, hash pipeline.RowHash) error

func sumMapped(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, flow *plan.Flow, t int, onlyUnwritten bool, visit rowVisitor) (targets.Fingerprint, error) {
	key := flow.IDKeyOf(t)
	mapped := func(int64) bool { return true }
	if key.Column != "" {
		given, err := limits.Fetch(ctx, pipe.Retrier, "reading the map "+key.Map, func(ctx context.Context) (idRanges, error) {
			return idsOf(ctx, pipe.Connections.Store, plan.StoredIDMap(p.Name, key.Map))
		})
		if err != nil {
			return targets.Fingerprint{}, err
		}
		mapped = given.has
	}
	switch pipe.Connections.Get(flow.Sink).Sink.(type) {
	case core.RowScanner:
		return sumRows(ctx, pipe, flow, core.RowScan{Target: flow.Targets[t], ID: key.Column, Unwritten: onlyUnwritten}, mapped, visit)
	case core.ReadBacker:
		return limits.Fetch(ctx, pipe.Retrier, "reading back "+flow.Name, func(ctx context.Context) (targets.Fingerprint, error) {
			return sumWritten(ctx, pipe, flow, t, key.Column, mapped)
		})
	default:
		// This sink can't show its rows. A digest that is never the same twice makes the rules treat them as changed.
		return targets.Fingerprint{Rows: 1, Digest: [2]uint64{uint64(time.Now().UnixNano())}}, nil
	}
}

func sumRows(ctx context.Context, pipe *pipeline.Pipeline, flow *plan.Flow, scan core.RowScan, counts func(id int64) bool, visit rowVisitor) (sum targets.Fingerprint, err error) {
	scanner := pipe.Connections.Get(flow.Sink).Sink.(core.RowScanner)
	defer pipe.Progress.Start("summing the rows of "+scan.Target.Spec.Name, "", 0).End()
	err = pipe.Ask(ctx, flow.Sink, "summing the rows of "+scan.Target.Spec.Name, func(ctx context.Context) error {
		sum = targets.Fingerprint{}
		return scanner.ScanRows(ctx, scan, func(id int64, content []byte) error {
			if !counts(id) {
				return nil
			}
			hash := pipeline.HashRow(content)
			if digest.AddHash(&sum, hash.Number()); visit == nil {
				return nil
			}
			return visit(sum.Rows, hash)
		})
	})
	return sum, err
}

// sumWritten is sumRows in the flow's columns, for a sink that can only read those back.
func sumWritten(ctx context.Context, pipe *pipeline.Pipeline, flow *plan.Flow, t int, idColumn string, counts func(id int64) bool) (sum targets.Fingerprint, _ error) {
	var mu sync.Mutex
	columns := flow.Targets[t].Columns
	at := slices.IndexFunc(columns, func(column core.Column) bool { return column.Name == idColumn })
	err := pipe.ReadBack(ctx, flow, t, func(_ context.Context, read func(limits.Emit) error) error {
		return read(func(batch core.Batch) error {
			mu.Lock()
			defer mu.Unlock()
			for row, hash := range digest.Rows(columns, batch) {
				var id int64
				if idColumn != "" && batch.Columns[at].IsValid(row) {
					id, _ = strconv.ParseInt(string(core.AppendText(nil, columns[at].Type, batch.Columns[at], row)), 10, 64) // no number is no id
				}
				if counts(id) {
					digest.AddHash(&sum, hash)
				}
			}
			return nil
		})
	})
	return sum, err
}

// idRanges holds ids as runs of consecutive ones, in rising order.
type idRanges [][2]int64

// idsOf lists a map's ids only if they have gaps.
func idsOf(ctx context.Context, store core.StateStore, name string) (given idRanges, err error) {
	if counter, ok := store.(core.IDCounter); ok {
		if least, greatest, count, err := counter.CountIDs(ctx, name); err != nil || count == greatest-least+1 {
			return idRanges{{least, greatest}}, err
		}
	}
	err = store.EachID(ctx, name, func(_ string, id int64) error {
		given = given.with(id)
		return nil
	})
	return given, err
}

// with adds an id that is above all the others.
func (r idRanges) with(id int64) idRanges {
	if last := len(r) - 1; last >= 0 && r[last][1] == id-1 {
		r[last][1] = id
		return r
	}
	return append(r, [2]int64{id, id})
}

func (r idRanges) has(id int64) bool {
	i := sort.Search(len(r), func(i int) bool { return r[i][1] >= id })
	return i < len(r) && r[i][0] <= id
}
