package connectortest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/registry"
)

var syncing = way{registry.ModeSync, registry.CompareThenWrite}

func changerChecks(sink registry.Sink) []check {
	if !is[registry.Changer](sink) {
		return nil
	}
	checks := []check{
		syncing.check("rows are put and deleted by key", changesApply),
		syncing.check("a put keeps the other columns", putKeepsOtherColumns),
		syncing.check("rows may swap unique values", uniqueValuesSwap),
		syncing.check("a clash names the new row", clashNamesNewRow),
	}
	if ways := attemptWays(sink.Caps()); len(ways) > 0 && len(ways[0].spec(false).Key) == 0 {
		checks = append(checks, syncing.check("with no key, a delete removes one row", keylessDeleteRemovesOne))
	}
	if sink.Caps().Guards {
		checks = append(checks, syncing.check("a guard sees each row that is replaced, deleted or put", guardSeesChanges))
	}
	if transactional(sink.Caps()) {
		checks = append(checks, syncing.check("aborted changes leave nothing", abortedChangesLeaveNothing))
	}
	if is[registry.Keeper](sink) {
		checks = append(checks, syncing.check("changes are only the holder's", changesAreTheHolders))
	}
	return checks
}

// startSync begins a sync by key of a target that has these records.
func (tr *trial) startSync(ctx context.Context, has []Record, uniqueTexts bool) (*loading, error) {
	err := tr.put(ctx, has)
	switch {
	case err == nil && uniqueTexts && tr.MakeUnique == nil:
		err = needs("MakeUnique")
	case err == nil && uniqueTexts:
		err = during("the test's MakeUnique", unlabelled(ctx, func() error { return tr.MakeUnique(ctx, entityName) }))
	}
	if err != nil {
		return nil, err
	}
	return tr.start(ctx, syncing.spec(true))
}

// change puts and then deletes, a row to a call, and commits or aborts.
func (l *loading) change(ctx context.Context, put, deleted []Record, commit bool) error {
	txn, err := l.sink.(registry.Changer).BeginChanges(ctx, l.load)
	if err != nil {
		return during("BeginChanges", err)
	}
	target := l.load.Targets[0]
	batch := func(record Record, columns int) registry.Batch {
		batch := rowsOf([]Record{record})[0].Batch
		batch.Columns = batch.Columns[:columns]
		return batch
	}
	for i := 0; err == nil && i < len(put); i++ {
		err = during("Put", txn.Put(ctx, 0, batch(put[i], len(target.Columns))))
	}
	for i := 0; err == nil && i < len(deleted); i++ {
		err = during("Delete", txn.Delete(ctx, 0, batch(deleted[i], cmp.Or(len(target.Key), len(target.Columns)))))
	}
	if err == nil && commit {
		if err = during("Commit", txn.Commit(ctx)); err == nil {
			return nil
		}
	}
	abort(ctx, txn.Abort)
	return err
}

// sync commits changes, and ends the run.
func (l *loading) sync(ctx context.Context, put, deleted, want []Record) error {
	if err := l.change(ctx, put, deleted, true); err != nil {
		return err
	}
	return l.finish(ctx, want)
}

func changesApply(ctx context.Context, tr *trial, _ way) error {
	l, err := tr.startSync(ctx, records(1, 9), false)
	if err != nil {
		return err
	}
	// Row 5 is both put and deleted, and remains.
	put := slices.Concat(reworded(3, 5), records(10, 16))
	return l.sync(ctx, put, records(5, 7), slices.Concat(records(1, 2), records(8, 9), put))
}

// idOnly returns the spec of a flow that leaves the text unwritten.
func (w way) idOnly() registry.TargetSpec {
	spec := w.spec(true)
	spec.Columns = spec.Columns[:1]
	return spec
}

func putKeepsOtherColumns(ctx context.Context, tr *trial, w way) error {
	if err := tr.put(ctx, reworded(1, 3)); err != nil {
		return err
	}
	l, err := tr.start(ctx, w.idOnly())
	if err != nil {
		return err
	}
	if keeper, ok := l.sink.(registry.Keeper); ok {
		// A document is replaced whole.
		if states, err := keeper.Inspect(ctx, []registry.InspectRequest{{Name: entityName}}); err != nil || len(states[0].Columns) == 0 {
			return during("Inspect", err)
		}
	}
	return l.sync(ctx, records(2, 2), nil, reworded(1, 3))
}

func keylessDeleteRemovesOne(ctx context.Context, tr *trial, w way) error {
	l, err := tr.idle()
	if err != nil {
		return err
	}
	thrice := slices.Concat(records(1, 7), records(1, 7), records(1, 7))
	if _, err := tr.run(ctx, attemptWays(l.sink.Caps())[0].spec(false), thrice, thrice); err != nil {
		return during("the first run", err)
	}
	if l, err = tr.start(ctx, w.spec(false)); isRefusal(err) {
		return nil // a sink may need a key to sync
	} else if err != nil {
		return err
	}
	return l.sync(ctx, reworded(1, 1), slices.Concat(records(1, 7), records(1, 2)), slices.Concat(records(1, 7), records(3, 7), reworded(1, 1)))
}

func uniqueValuesSwap(ctx context.Context, tr *trial, _ way) error {
	has := reworded(1, 4)
	l, err := tr.startSync(ctx, has, true)
	if err != nil {
		return err
	}
	// 1 and 2 swap their texts, and a new row takes that of a deleted one.
	put := []Record{{1, has[1].Text}, {2, has[0].Text}, {9, has[2].Text}}
	return l.sync(ctx, put, has[2:3], append(put, has[3]))
}

func clashNamesNewRow(ctx context.Context, tr *trial, _ way) error {
	has := reworded(1, 4)
	l, err := tr.startSync(ctx, has, true)
	if err != nil {
		return err
	}
	err = l.change(ctx, []Record{{8, "sound"}, {9, has[0].Text}}, nil, true)
	refused, _ := errors.AsType[registry.RefusedRows](err)
	if len(refused) != 1 || refused[0].Cause == nil || refused[0].Key.Rows != 1 || len(refused[0].Key.Columns) != 1 {
		return fmt.Errorf("a row with another's unique text must give RefusedRows with its key and a cause, but gave %s", describe(err))
	}
	if key, ok := refused[0].Key.Columns[0].(*array.Int64); !ok || key.Value(0) != 9 {
		return fmt.Errorf("the refused row is the new one, with id 9, but the key given is %v", refused[0].Key.Columns[0])
	}
	if transactional(l.sink.Caps()) {
		if err := l.holds(ctx, "after the refusal", has); err != nil {
			return err
		}
	}
	sound := []Record{{8, "sound"}}
	return l.sync(ctx, sound, nil, slices.Concat(has, sound))
}

func abortedChangesLeaveNothing(ctx context.Context, tr *trial, _ way) error {
	l, err := tr.startSync(ctx, records(1, 9), false)
	for i := 0; err == nil && i <= maxConnections; i++ {
		err = l.change(ctx, reworded(8, 11), records(1, 2), false)
	}
	if err != nil {
		return err
	}
	return l.holds(ctx, "after an abort", records(1, 9))
}

func changesAreTheHolders(ctx context.Context, tr *trial, _ way) error {
	l, err := tr.startSync(ctx, records(1, 9), false)
	if err != nil {
		return err
	}
	earlier := *l
	if err := l.resume(ctx, 0); err != nil {
		return err
	}
	return errors.Join(wantStale("an earlier holder's changes", earlier.change(ctx, reworded(8, 11), records(1, 2), true)),
		l.holds(ctx, "after an earlier holder's changes", records(1, 9)))
}
