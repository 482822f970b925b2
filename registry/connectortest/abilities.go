package connectortest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// abilityChecks are for the optional abilities of a sink that need one check each.
func abilityChecks(sink registry.Sink) (checks []check) {
	if is[registry.MaxFinder](sink) {
		checks = append(checks, check{"MaxKey is the highest key", maxKeyIsHighest})
	}
	if ways := attemptWays(sink.Caps()); len(ways) > 0 && is[registry.Cleaner](sink) {
		checks = append(checks, ways[0].check("Clean removes only what is ferry's", cleanLeavesTargets))
	}
	w, fills := fillingWay(sink.Caps())
	if fills && is[registry.RowScanner](sink) {
		checks = append(checks, w.check("ScanRows shows whole rows", scanShowsWholeRows))
	}
	for _, w := range waysOf(sink.Caps()) {
		if w.mode == registry.ModeUpsert && sink.Caps().Guards {
			checks = append(checks, w.check("a guard sees each row that is replaced or written", guardSeesRows))
		}
	}
	if fills && is[registry.IDReserver](sink) {
		checks = append(checks, w.check("reserved ids are never generated", reservedIDsAreKept))
	}
	return checks
}

func maxKeyIsHighest(ctx context.Context, tr *trial) error {
	l, err := tr.idle()
	if err != nil {
		return err
	}
	finder := l.sink.(registry.MaxFinder)
	if highest, err := finder.MaxKey(ctx, entityName); err != nil || highest != 0 {
		return fmt.Errorf("MaxKey of an absent target gave %d and %s", highest, describe(err))
	}
	const want = 1<<53 + 1
	if err := tr.put(ctx, []Record{{ID: 9}, {ID: want}, {ID: -1}}); err != nil {
		return err
	}
	if highest, err := finder.MaxKey(ctx, entityName); err != nil || highest != want {
		return fmt.Errorf("MaxKey gave %d and %s, want %d", highest, describe(err), int64(want))
	}
	return nil
}

// scan plans a run, and returns the content of its target's rows by id.
func (tr *trial) scan(ctx context.Context, spec registry.TargetSpec, unwritten bool) (map[int64]string, error) {
	l, err := tr.plan(ctx, spec)
	if err != nil {
		return nil, err
	}
	rows := map[int64]string{}
	scan := registry.RowScan{Target: l.load.Targets[0], ID: "id", Unwritten: unwritten}
	return rows, during("ScanRows", l.sink.(registry.RowScanner).ScanRows(ctx, scan, func(id int64, content []byte) error {
		rows[id] = string(content)
		return nil
	}))
}

func scanShowsWholeRows(ctx context.Context, tr *trial, w way) error {
	absent, errAbsent := tr.scan(ctx, w.spec(true), false)
	errPut := tr.put(ctx, reworded(1, 3))
	whole, errWhole := tr.scan(ctx, w.spec(true), false)
	narrow, errNarrow := tr.scan(ctx, w.idOnly(), false)
	none, errNone := tr.scan(ctx, w.spec(true), true)
	unwritten, errUnwritten := tr.scan(ctx, w.idOnly(), true)
	errUpdate := tr.update(ctx, Record{2, "changed"})
	updated, errUpdated := tr.scan(ctx, w.idOnly(), false)
	switch err := errors.Join(errAbsent, errPut, errWhole, errNarrow, errNone, errUnwritten, errUpdate, errUpdated); {
	case err != nil:
		return err
	case len(absent) > 0 || !slices.Equal(slices.Sorted(maps.Keys(whole)), []int64{1, 2, 3}):
		return fmt.Errorf("an absent target gave the rows %v, and one with the ids 1 to 3 gave %v", absent, whole)
	case !maps.Equal(whole, narrow):
		return errors.New("the content of a row depends on the plan")
	case len(none) > 0 || len(unwritten) != 3:
		return fmt.Errorf("0 and 3 rows hold something outside the plan's columns, but Unwritten gave %d and %d", len(none), len(unwritten))
	case updated[2] == whole[2] || updated[1] != whole[1]:
		return errors.New("the content of a row must change when a value does, and only then")
	}
	return nil
}

func reservedIDsAreKept(ctx context.Context, tr *trial, w way) error {
	if tr.Generate == nil {
		return needs("Generate")
	}
	var generated int64
	generate := func() error {
		return during("the test's Generate", unlabelled(ctx, func() (err error) {
			generated, err = tr.Generate(ctx, entityName)
			return err
		}))
	}
	l, err := tr.idle()
	if err != nil {
		return err
	}
	if absent, err := l.sink.(registry.IDReserver).ReserveIDs(ctx, entityName, 10, 3); err != nil || absent.Generates || len(absent.IDs) > 0 {
		return fmt.Errorf("ReserveIDs for an absent target gave %+v and %s", absent, describe(err))
	}
	if err = generate(); err == nil {
		l, err = tr.start(ctx, w.spec(true))
	}
	if err != nil {
		return err
	}
	reserver := l.sink.(registry.IDReserver)
	const above = 1000
	if first, err := reserver.ReserveIDs(ctx, entityName, above, 0); err != nil || !first.Generates || first.Was < generated || first.Was >= above {
		return fmt.Errorf("after the id %d was generated, ReserveIDs gave %+v and %s", generated, first, describe(err))
	}

	txn, err := l.sink.Begin(ctx, l.attempt(0))
	if err != nil {
		return during("Begin", err)
	}
	reserved, err := reserver.ReserveIDs(ctx, entityName, above, 3)
	abort(ctx, txn.Abort)
	if ids := reserved.IDs; err != nil || len(ids) != 3 || ids[0] <= above || ids[1] <= ids[0] || ids[2] <= ids[1] {
		return fmt.Errorf("ReserveIDs of 3 ids above %d, during an attempt, gave %v and %s", above, ids, describe(err))
	}
	_, err = reserver.ReserveIDs(ctx, entityName, 5, 0)
	if err := errors.Join(during("ReserveIDs", err), generate()); err != nil {
		return err
	}
	if generated <= reserved.IDs[2] {
		return fmt.Errorf("the id %d was generated after %v were reserved", generated, reserved.IDs)
	}
	return nil
}

func cleanLeavesTargets(ctx context.Context, tr *trial, w way) error {
	all := records(1, 20)
	l, err := tr.run(ctx, w.spec(true), all, all)
	if err != nil {
		return err
	}
	cleaner := l.sink.(registry.Cleaner)
	keeper, keeps := l.sink.(registry.Keeper)
	for range 2 {
		if steps, err := cleaner.PlanClean(ctx); err != nil || keeps && len(steps) == 0 {
			return fmt.Errorf("while there is a record, PlanClean gave the steps %q and %s", steps, describe(err))
		}
	}
	for range 2 {
		if err := cleaner.Clean(ctx); err != nil {
			return during("Clean", err)
		}
	}
	if steps, err := cleaner.PlanClean(ctx); err != nil || len(steps) > 0 {
		return fmt.Errorf("something is left after Clean: PlanClean gave %q and %s", steps, describe(err))
	}
	if keeps {
		if left, err := keeper.Records(ctx); err != nil || len(left) > 0 {
			return fmt.Errorf("something is left after Clean: Records gave %+v and %s", left, describe(err))
		}
	}
	return l.holds(ctx, "after Clean", all)
}
