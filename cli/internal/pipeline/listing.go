package pipeline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// RowList returns the list of what the run has written to a target of a sink, or nil if the run keeps none.
func (p *Pipeline) RowList(sink string, target *core.TargetPlan) *rowlist.List {
	return rowlist.Of(p.RowListDir, sink, p.Connections.Get(sink).Sink, target)
}

// rowLists returns the [Pipeline.RowList] of each target of some flows.
func (p *Pipeline) rowLists(flows ...*plan.Flow) (lists []*rowlist.List) {
	for _, flow := range flows {
		for t := range flow.Targets {
			lists = append(lists, p.RowList(flow.Sink, &flow.Targets[t]))
		}
	}
	return lists
}

// ChangeTxn is a sink's transaction, which also adds its changes to the row lists of its targets.
type ChangeTxn struct {
	txn     core.ChangeTxn
	pipe    *Pipeline
	sink    string
	targets []core.TargetPlan
	lists   map[int]*rowlist.List // by target, of those written so far
	listed  rowlist.Txn
}

func (t *ChangeTxn) list(target int) *rowlist.List {
	if t.lists[target] == nil {
		t.lists[target] = t.pipe.RowList(t.sink, &t.targets[target])
	}
	return t.lists[target]
}

// Put is [core.ChangeTxn].Put. It takes the rows' hashes too, by [digest.Rows].
func (t *ChangeTxn) Put(ctx context.Context, target int, rows core.Batch, hashes []uint64) error {
	t.listed.Put(t.list(target), rows, hashes)
	return t.txn.Put(ctx, target, rows)
}

// hashAndPut is Put for a caller that has no hashes.
func (t *ChangeTxn) hashAndPut(ctx context.Context, target int, rows core.Batch) error {
	var hashes []uint64
	if t.list(target) != nil {
		hashes = digest.Rows(t.targets[target].Columns, rows)
	}
	return t.Put(ctx, target, rows, hashes)
}

// Delete is [core.ChangeTxn].Delete.
func (t *ChangeTxn) Delete(ctx context.Context, target int, keys core.Batch) error {
	t.listed.Delete(t.list(target), keys)
	return t.txn.Delete(ctx, target, keys)
}

func (t *ChangeTxn) commit(ctx context.Context) error {
	err := t.txn.Commit(ctx)
	if err == nil {
		t.listed.Committed()
	}
	return err
}

// foldPause is the least time between two looks at the sizes of the row lists.
const foldPause = 10 * time.Second

// ListFolder keeps a followed run's row lists short, by folding them in the background. Its methods must be called from one
// goroutine.
type ListFolder struct {
	pipe   *Pipeline
	lists  []*rowlist.List
	looked time.Time

	work   sync.WaitGroup
	busy   atomic.Bool
	cancel context.CancelFunc
}

// NewListFolder returns the folder of some flows' lists.
func (p *Pipeline) NewListFolder(flows []*plan.Flow) *ListFolder {
	return &ListFolder{pipe: p, lists: p.rowLists(flows...), cancel: func() {}}
}

// Start begins to fold the lists that need it, unless it has looked lately. Call it between rounds, when nothing is being written.
func (f *ListFolder) Start(ctx context.Context) {
	if f.busy.Load() || time.Since(f.looked) < foldPause {
		return
	}
	f.Stop()
	f.looked = time.Now()
	var due []*rowlist.List
	for _, list := range f.lists {
		if list.Freeze() {
			due = append(due, list)
		}
	}
	ctx, f.cancel = context.WithCancel(ctx)
	f.busy.Store(true)
	f.work.Go(func() {
		defer f.busy.Store(false)
		for _, list := range due {
			sorter := spill.NewSorter(f.pipe.Scratch, f.pipe.SortMemory(8))
			err := diag.Guard(func() error { return list.Fold(ctx, sorter) })
			if sorter.Close(); err != nil {
				f.pipe.Log.Warn("a list of the run's rows could not be shortened and was given up, so `undo` may need --force", "cause", diag.Printable(err.Error()))
			}
		}
	})
}

// Wait returns once the folds under way are done.
func (f *ListFolder) Wait() { f.work.Wait() }

// Stop ends the folds under way. A later Start does them again.
func (f *ListFolder) Stop() {
	f.cancel()
	f.Wait()
}
