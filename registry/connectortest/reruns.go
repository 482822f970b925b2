package connectortest

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// rerunChecks are about a target that something else has happened to: an earlier run, or the application.
func rerunChecks(sink registry.Sink) (checks []check) {
	for _, w := range attemptWays(sink.Caps()) {
		checks = append(checks, w.check("children come and go with their parent", childrenFollow))
		if w.mode != registry.ModeInsert {
			checks = append(checks, w.check("a second run does what its mode says", secondRunFollowsMode))
		}
		if is[registry.Keeper](sink) {
			continue // the engine makes the checks below
		}
		if w.mode == registry.ModeAppend || w.mode == registry.ModeUpsert {
			checks = append(checks, w.check("Prepare refuses a target that is gone", goneTargetIsRefused))
		}
		if w.mode == registry.ModeInsert || w.mode == registry.ModeAppend {
			checks = append(checks, w.check("Prepare refuses a target that has lost rows", lostRowsAreRefused))
		}
		if w.mode == registry.ModeInsert {
			checks = append(checks, w.check("Prepare refuses a target that was made anew", newTableIsRefused),
				w.check("Prepare refuses a target that another run has filled", takenTargetIsRefused))
		}
	}
	return checks
}

func secondRunFollowsMode(ctx context.Context, tr *trial, w way) error {
	first, second := records(1, 20), reworded(11, 30)
	want := second
	switch w.mode {
	case registry.ModeAppend:
		second = reworded(21, 30)
		want = slices.Concat(first, second)
	case registry.ModeUpsert:
		want = slices.Concat(first[:10], second)
	}
	if _, err := tr.run(ctx, w.spec(true), first, first); err != nil {
		return during("the first run", err)
	}
	l, err := tr.begun(ctx, w.spec(true), second)
	if err == nil && w.mode == registry.ModeReplace {
		err = l.holds(ctx, "before Publish", first)
	}
	if err == nil {
		err = l.finish(ctx, want)
	}
	return during("the second run", err)
}

func childrenFollow(ctx context.Context, tr *trial, w way) error {
	child := w.spec(false)
	child.Name, child.Parent, child.ParentKey = childName, entityName, []string{"id"}
	// run writes some parents, of which the first few have a child.
	run := func(parents, children, wantParents, wantChildren []Record) error {
		l, err := tr.start(ctx, w.spec(true), child)
		if err != nil {
			return err
		}
		txn, err := l.sink.Begin(ctx, l.attempt(0))
		if err != nil {
			return during("Begin", err)
		}
		summary := summaryOf(parents)
		summary.Targets = append(summary.Targets, summaryOf(children).Targets...)
		if err = during("Write", txn.Write(ctx, slices.Concat(rowsOf(parents), rowsOf(children)))); err == nil {
			err = during("Commit", txn.Commit(ctx, summary))
		}
		if err != nil {
			txn.Abort(ctx)
			return err
		}
		return errors.Join(l.finish(ctx, wantParents), l.holdsIn(ctx, childName, "at the end", wantChildren))
	}

	if _, err := tr.plan(ctx, w.spec(true), child); isRefusal(err) {
		return nil // a sink need not have child tables
	}
	if err := run(records(1, 9), records(1, 6), records(1, 9), records(1, 6)); err != nil {
		return err
	}
	// Parent 3 gets another child, and 4 and 5 lose theirs.
	switch parents, children := records(3, 5), reworded(3, 3); w.mode {
	case registry.ModeUpsert:
		return during("the second run", run(parents, children, records(1, 9), slices.Concat(records(1, 2), children, records(6, 6))))
	case registry.ModeReplace:
		return during("the second run", run(parents, children, parents, children))
	}
	return nil
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[registry.Refusal](err)
	return ok
}

func goneTargetIsRefused(ctx context.Context, tr *trial, w way) error {
	if err := tr.put(ctx, records(1, 3)); err != nil {
		return err
	}
	l, err := tr.plan(ctx, w.spec(true))
	if err != nil {
		return err
	}
	err = unlabelled(ctx, func() error {
		if tr.Drop != nil {
			return tr.Drop(ctx, entityName)
		}
		tr.System = tr.another()
		return nil
	})
	if err != nil {
		return during("the test's Drop", err)
	}
	return wantError[registry.Refusal]("Prepare of a target that is gone since Plan", l.resume(ctx, 0))
}

func lostRowsAreRefused(ctx context.Context, tr *trial, w way) error {
	l, err := tr.begun(ctx, w.spec(true), records(1, 10))
	if err != nil {
		return err
	}
	return wantError[registry.Refusal]("Prepare of a target that has 10 of the 11 rows committed", l.resume(ctx, 11))
}

func newTableIsRefused(ctx context.Context, tr *trial, w way) error {
	if tr.Drop == nil {
		return nil // Drop is optional for a sink that is no Keeper
	}
	l, err := tr.start(ctx, w.spec(true))
	if err == nil {
		err = tr.makeAnew(ctx, records(1, 3))
	}
	if err != nil {
		return err
	}
	return wantError[registry.Refusal]("Prepare of a target that was made anew", l.resume(ctx, 0))
}

// fillByAnotherRun starts a run, and has a second run fill its target. It returns the first, or nil if the sink
// refuses the second.
func (tr *trial) fillByAnotherRun(ctx context.Context, w way, rows []Record) (*loading, error) {
	first, err := tr.start(ctx, w.spec(true))
	if err != nil {
		return nil, err
	}
	if _, err = tr.run(ctx, w.spec(true), rows, rows); isRefusal(err) && !is[registry.Keeper](first.sink) {
		return nil, nil
	}
	return first, during("the second run", err)
}

func takenTargetIsRefused(ctx context.Context, tr *trial, w way) error {
	first, err := tr.fillByAnotherRun(ctx, w, records(1, 10))
	if first == nil || err != nil {
		return err
	}
	return wantError[registry.Refusal]("Prepare of a target that another run has filled", first.resume(ctx, 0))
}
