// Package settle decides what no record can by itself: which references are orphans, and which row wins a key.
//
// One pass over some tied flows sorts on disk the claims that their rows make: to hold a value, or to refer to one. So each
// value's claims meet, and nothing is ever looked up. The claims, and the facts of the records that refer to something, are then
// gone over in turn until no more rows fall away. What comes out is a verdict for each row that is not written as
// it was shaped. Verdicts depend only on the sources and on the records that are known to be refused, so every
// process and every reader of a flow gets the same rows, in whatever order it reads.
package settle

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Env is what settling needs of the world.
type Env struct {
	Sink core.Sink
	// Dir and Memory are where, and within how many bytes, each of three sorts at once is made.
	Dir    string
	Memory int64
	// Shape passes on a flow's results, with their traces, from several goroutines. rejected has all the records that give no rows for some fault.
	Shape func(ctx context.Context, flow *plan.Flow, consume func(result *shape.Result, rejected []int32) error) error
	// ReadBack reads the rows of a target that the flows don't give, from several goroutines.
	ReadBack func(ctx context.Context, flow *plan.Flow, target *core.TargetPlan, consume func(core.Batch) error) error
}

func (e Env) sorter() *spill.Sorter { return spill.NewSorter(e.Dir, e.Memory) }

// Settle reads some tied flows, and decides on their rows.
func Settle(ctx context.Context, flows []*plan.Flow, env Env) (*Verdicts, error) {
	m := newModel(flows, env.Sink)
	verdicts := &Verdicts{model: m, rejected: make([]int64, len(flows)), counts: make([]int64, len(flows))}
	j := &judge{model: m, env: env, contested: map[string]bool{}, sorter: env.sorter(), verdicts: verdicts}
	defer j.close()
	if err := j.gather(ctx); err != nil {
		return nil, err
	}
	if err := j.decide(ctx); err != nil {
		return nil, err
	}
	return verdicts, verdicts.keep(ctx, j.sorter, env.Memory)
}
