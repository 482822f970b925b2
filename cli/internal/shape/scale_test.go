package shape_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// generate emits rows whose `id` counts up, and whose `owner` jumps about among so many.
func generate(rows, owners int, selections []core.Selection, limits core.BatchLimits, emit func(core.Batch) error) error {
	batcher := core.NewBatcher(core.TypesOf(selections), limits, emit)
	var text []byte
	for row := range rows {
		for i, selection := range selections {
			if text = fmt.Appendf(text[:0], "%d", row); selection.Type.Kind != core.KindInt64 {
				batcher.Columns[i].Bytes(text)
			} else if selection.Path[0] == "owner" {
				batcher.Columns[i].Int(int64(row * 7919 % owners))
			} else {
				batcher.Columns[i].Int(int64(row))
			}
		}
		if err := batcher.EndRow(20); err != nil {
			return err
		}
	}
	return batcher.Flush()
}

// stagedJoin nests five lines in each order, and returns the most that the heap held.
func stagedJoin(t testing.TB, orders int, memory int64) (peak int64) {
	j := newJob(t, `from: [{entity: db.orders}, {entity: db.lines, as: l, join: {cardinality: many, keys: {owner: id}}}]
		to: {docs: {columns: {id: id, lines: {nest: l, order_by: [sku], columns: {sku: sku}}}}}`,
		table("orders", "*id bigint", ""), table("lines", "*id bigint; owner bigint; sku text", ""))
	j.limits = core.BatchLimits{Rows: 1024, Bytes: 1 << 20}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, batches := heap(), 0
	measure := func() {
		if batches++; batches%(orders/8192+1) == 0 {
			peak = max(peak, heap()-before)
		}
	}
	env := j.env()
	env.Memory = memory
	env.Scan = func(_ context.Context, _ string, _ core.Entity, selections []core.Selection, emit func(core.Batch) error) error {
		return generate(5*orders, orders, selections, j.limits, func(batch core.Batch) error {
			measure()
			return emit(batch)
		})
	}
	transformer, lines := j.open(env), int64(0)
	must(t, generate(orders, orders, j.program.Selections(), j.limits, func(batch core.Batch) error {
		return transformer.Apply(t.Context(), batch, func(result *shape.Result) error {
			measure()
			lines += result.Joined["l"]
			return nil
		})
	}))
	if lines != int64(5*orders) {
		t.Errorf("%d orders matched %d lines", orders, lines)
	}
	return peak
}

func TestAStagedJoinStaysWithinItsMemory(t *testing.T) {
	// The lines alone take 9 MB.
	if peak := stagedJoin(t, 40_000, 2<<20); peak > 2<<20 {
		t.Errorf("the heap held %d bytes", peak)
	}
}

func BenchmarkStagedJoin(b *testing.B) {
	for _, orders := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(orders), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(stagedJoin(b, orders, 16<<20))/(1<<20), "peak-MiB")
			}
		})
	}
}
