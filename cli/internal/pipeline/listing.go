package pipeline

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/core"
)

// RowList returns the list of what the run has written to a target of a sink, or nil if the run keeps none.
func (p *Pipeline) RowList(sink string, target *core.TargetPlan) *rowlist.List {
	return rowlist.Of(p.RowListDir, sink, p.Connections.Get(sink).Sink, target)
}

// listingTxn adds a transaction's changes to the row lists of its targets.
type listingTxn struct {
	core.ChangeTxn
	pipe    *Pipeline
	sink    string
	targets []core.TargetPlan
	listed  rowlist.Txn
}

func (t *listingTxn) Put(ctx context.Context, target int, rows core.Batch) error {
	t.listed.Put(t.pipe.RowList(t.sink, &t.targets[target]), rows, digest.Rows(t.targets[target].Columns, rows))
	return t.ChangeTxn.Put(ctx, target, rows)
}

func (t *listingTxn) Delete(ctx context.Context, target int, keys core.Batch) error {
	t.listed.Delete(t.pipe.RowList(t.sink, &t.targets[target]), keys)
	return t.ChangeTxn.Delete(ctx, target, keys)
}

func (t *listingTxn) Commit(ctx context.Context) error {
	err := t.ChangeTxn.Commit(ctx)
	if err == nil {
		t.listed.Committed()
	}
	return err
}
