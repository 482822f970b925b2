package pipeline

import (
	"context"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// FindRecords reads the records with these names as the source has them now, and passes each to found, one at a time.
// The names of those that it can't find are left in wanted.
func (p *Pipeline) FindRecords(ctx context.Context, flow *plan.Flow, names []string, wanted *record.Keys, found func(name string, whole []byte) error) error {
	var mu sync.Mutex
	visit := func(batch core.Batch) error {
		mu.Lock()
		defer mu.Unlock()
		for row := range batch.Rows {
			if name := record.Key(flow.Program, batch, row); wanted.Take(name) {
				if err := found(name, record.Whole(flow.Program, batch, row)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if plan.CanLookUp(p.Connections, *flow.MainSource()) {
		if _, err := p.lookUpNames(ctx, flow, names, visit); err != nil || wanted.Empty() {
			return err
		}
	}
	mainSource := flow.MainSource()
	request := core.ReadRequest{Entity: mainSource.Entity, Selections: flow.Program.Selections()}
	return p.scan(ctx, flow, mainSource.Connection, ReadNeeds(flow), request, func(_ context.Context, batch core.Batch) error { return visit(batch) })
}
