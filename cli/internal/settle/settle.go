// Package settle decides what no record can decide by itself: which references are orphans, and which row wins a key.
//
// [Settle] works on a set of tied flows, in three steps:
//
//  1. Gather (gather.go). It reads each flow once, and writes a mention for every value that a row has in a key or refers to.
//     The mentions are sorted on disk by value. So the row that has user 7 lies next to the rows that refer to user 7,
//     and nothing is looked up. It also stores the facts of each record: which rows it gives, and what they refer to.
//  2. Judge (judge.go, uniques.go). It scans the mentions for orphans and duplicates, and the facts for what their policies
//     do about them. A skipped row or a rejected record can leave new orphans, so it repeats until nothing changes.
//  3. Apply (verdicts.go). The result is a verdict for each row that is not written as it was shaped.
//     [Verdicts.Adjust] applies them to every batch that is read later.
//
// Verdicts depend only on the sources, and on which records the sink is known to have refused. So every process
// gets the same rows, in whatever order it reads them.
package settle

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Env is how settling reads the sources and the sink.
type Env struct {
	Sink core.Sink
	// Dir is where the sorts spill, and Memory is how many bytes each may use. Up to three run at once.
	Dir    string
	Memory int64
	// Shape reads a flow, and calls consume from several goroutines with results that have their traces.
	// rejected has the places of the records that are already known to be rejected.
	Shape func(ctx context.Context, flow *plan.Flow, consume func(result *shape.Result, rejected []int32) error) error
	// ReadBack reads the rows of a target that the flows don't give, from several goroutines.
	ReadBack func(ctx context.Context, flow *plan.Flow, target *core.TargetPlan, consume func(core.Batch) error) error
}

func (e Env) sorter() *spill.Sorter { return spill.NewSorter(e.Dir, e.Memory) }

// Settle reads some tied flows, and decides on their rows.
func Settle(ctx context.Context, flows []*plan.Flow, env Env) (*Verdicts, error) {
	m := newModel(flows, env.Sink)
	verdicts := &Verdicts{model: m, rejected: make([]int64, len(flows)), counts: make([]int64, len(flows))}
	j := &judge{model: m, env: env, duplicateKeys: map[string]bool{}, sorter: env.sorter(), verdicts: verdicts}
	defer j.close()
	if err := j.gather(ctx); err != nil {
		return nil, err
	}
	if err := j.decide(ctx); err != nil {
		return nil, err
	}
	return verdicts, verdicts.store(ctx, j.sorter, env.Memory)
}
