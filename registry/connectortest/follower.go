package connectortest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/registry"
)

// Follower checks a source that is a [registry.Follower], and its fence if it is a [registry.Fencer].
// newSystem is called for each check. The System needs Delete and Drop, and its writers must be ones that a fence stops.
func Follower(t *testing.T, connector registry.DynConnector, newSystem func(*testing.T) System) {
	t.Helper()
	newTrial := func(t *testing.T) *trial { return &trial{connector: connector, System: newSystem(t)} }
	source := probe(t, newTrial(t), registry.RoleSource).Source
	if !is[registry.Follower](source) || !is[registry.KeyLookup](source) {
		t.Fatal("the source must be both a Follower and a KeyLookup")
	}
	runAll(t, followerChecks(source), newTrial)
}

func followerChecks(source registry.Source) []check {
	checks := []check{
		followed("each change makes its key dirty", changesAreDirty),
		followed("a round is its snapshot", roundIsItsSnapshot),
		followed("a position that is not acknowledged can be read again", positionCanBeRepeated),
		followed("an error from emit ends a round, and loses nothing", emitErrorEndsRound),
		followed("an entity that was made anew is noticed", newEntityIsNoticed),
		followed("a closed log gives no silent gap", closedLogIsNoGap),
	}
	if is[registry.Fencer](source) {
		checks = append(checks, followed("a fence stops writes from its closing to its lifting", fenceStopsWrites))
	}
	return checks
}

// following is the engine's part in following the entity, which begins with the records 1 to 10.
type following struct {
	*trial
	reading
	log registry.Log
	at  registry.Position
}

// followed makes a check that gets an open log, and closes it.
func followed(name string, run func(context.Context, *following) error) check {
	return check{name, func(ctx context.Context, tr *trial) (err error) {
		if tr.Delete == nil {
			return needs("Delete")
		}
		f := &following{trial: tr}
		if f.reading, err = tr.discover(ctx, records(1, 10)); err != nil {
			return err
		}
		if err := f.open(ctx); err != nil {
			return err
		}
		return errors.Join(run(ctx, f), during("CloseLog", f.follower().CloseLog(ctx, registry.Log{Run: f.log.Run})))
	}}
}

func (f *following) follower() registry.Follower { return f.Source.(registry.Follower) }

func (f *following) open(ctx context.Context) error {
	entities, err := f.Discover(ctx, []registry.EntityRequest{{Name: entityName, All: true, Live: true}})
	if err != nil || len(entities) != 1 || !entities[0].Live {
		return fmt.Errorf("Discover must give one entity that is Live, as it was asked to, but gave %d and %s", len(entities), describe(err))
	}
	if f.request.Entity, err = stored(entities[0]); err != nil {
		return during("storing the entity", err)
	}
	// The first entry wants no changes, so that a follower must mind the index of the second.
	f.log = registry.Log{Run: "run-1", Entries: []registry.LogEntry{{Entity: f.request.Entity}, {Entity: f.request.Entity, Selections: f.request.Selections[:1]}}}
	coverages, err := f.follower().PlanLog(ctx, f.log)
	if err != nil || len(coverages) != 2 || coverages[1].Level != registry.ByKey {
		return fmt.Errorf("PlanLog must cover an entity with a key ByKey, but gave %+v and %s", coverages, describe(err))
	}
	if f.at, err = f.follower().OpenLog(ctx, f.log, func(string) {}); err == nil {
		f.at, err = stored(f.at)
	}
	return during("OpenLog", err)
}

// restart goes on in a new process. The last one's connection is closed, as by its death.
func (f *following) restart() error {
	if last := len(f.closers) - 1; last >= 0 {
		closeLast := f.closers[last]
		f.closers = f.closers[:last]
		if err := closeLast(); err != nil {
			return during("Close", err)
		}
	}
	connection, err := f.build(f.Options, registry.RoleSource)
	if err == nil {
		f.Source = connection.Source
	}
	return during("Build", err)
}

func (f *following) remove(ctx context.Context, id int64) error {
	return during("the test's Delete", unlabelled(ctx, func() error { return f.Delete(ctx, entityName, id) }))
}

// dirtyKeys are the keys that a round gave as changed.
type dirtyKeys struct {
	ids []int64
	all bool
}

func (d *dirtyKeys) add(c registry.Changed) error {
	if c.Entry != 1 || c.Kind != registry.Dirty && c.Kind != registry.AllDirty {
		return fmt.Errorf("a change is of the kind %d, for the entry %d; want Dirty or AllDirty, for the entry 1", c.Kind, c.Entry)
	}
	if c.Kind == registry.AllDirty {
		d.all = true
		return nil
	}
	if len(c.Batch.Columns) != 1 || len(c.Batch.Faults) > 0 || !is[*array.Int64](c.Batch.Columns[0]) {
		return errors.New("a batch of changes must hold just the entry's selection, an integer")
	}
	d.ids = append(d.ids, c.Batch.Columns[0].(*array.Int64).Int64Values()...)
	return nil
}

// round runs a round and moves the position. meanwhile, if given, is called before the changes are read.
func (f *following) round(ctx context.Context, meanwhile func(registry.Round) error) (d dirtyKeys, _ error) {
	beginning, begun := context.WithCancel(ctx)
	round, err := f.follower().BeginRound(beginning, f.log, f.at)
	if begun(); err != nil {
		return d, during("BeginRound", err)
	}
	defer round.Close()
	if meanwhile != nil {
		if err := meanwhile(round); err != nil {
			return d, err
		}
	}
	next, err := round.Changes(ctx, d.add)
	if err != nil {
		return d, during("Changes", err)
	}
	f.at, err = stored(next)
	return d, during("storing the position", err)
}

// want runs a round that must give just these keys.
func (f *following) want(ctx context.Context, when string, meanwhile func(registry.Round) error, ids ...int64) error {
	d, err := f.round(ctx, meanwhile)
	if got := slices.Compact(slices.Sorted(slices.Values(d.ids))); err == nil && (d.all || !slices.Equal(got, ids)) {
		err = fmt.Errorf("the dirty keys are %v, want %v; AllDirty is %v", got, ids, d.all)
	}
	return during(when, err)
}

func (f *following) acknowledge(ctx context.Context, at registry.Position) error {
	return during("Acknowledge", f.follower().Acknowledge(ctx, f.log, at))
}

// steps runs functions in order, up to the first that fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func changesAreDirty(ctx context.Context, f *following) error {
	return steps(
		func() error {
			return errors.Join(f.put(ctx, records(11, 12)), f.update(ctx, reworded(2, 2)[0]), f.remove(ctx, 3))
		},
		func() error { return f.want(ctx, "after inserts, an update and a delete", nil, 2, 3, 11, 12) },
		func() error { return f.want(ctx, "with no further change", nil) },
		func() error { return errors.Join(f.acknowledge(ctx, f.at), f.restart(), f.remove(ctx, 4)) },
		func() error { return f.want(ctx, "in a new process", nil, 4) },
	)
}

func roundIsItsSnapshot(ctx context.Context, f *following) error {
	meanwhile := func(round registry.Round) error {
		if err := errors.Join(f.remove(ctx, 1), f.put(ctx, records(12, 12))); err != nil {
			return err
		}
		keys := registry.NewBuilder(f.request.Selections[0].Type)
		for _, id := range []int64{1, 11, 12} {
			keys.Int(id)
		}
		request := registry.LookupRequest{ReadRequest: f.request, Fields: []string{cmp.Or(f.IDField, "id")}, Keys: registry.Batch{Rows: 3}}
		request.Snapshot, request.Keys.Columns = round.Snapshot(), append(request.Keys.Columns, keys.Finish())
		var got []Record
		if err := f.Source.(registry.KeyLookup).Lookup(ctx, request, into(&got)); err != nil {
			return during("Lookup", err)
		}
		got = slices.DeleteFunc(got, func(r Record) bool { return r.ID > 1 && r.ID < 11 }) // a lookup may give others too
		return during("a lookup in the snapshot", compare(got, slices.Concat(records(1, 1), records(11, 11))))
	}
	return steps(
		func() error { return f.put(ctx, records(11, 11)) },
		func() error { return f.want(ctx, "with changes after the round began", meanwhile, 11) },
		func() error { return f.acknowledge(ctx, f.at) },
		func() error { return f.want(ctx, "in the next round", nil, 1, 12) },
	)
}

func positionCanBeRepeated(ctx context.Context, f *following) error {
	var first registry.Position
	return steps(
		func() error { return errors.Join(f.remove(ctx, 1), f.want(ctx, "in the first round", nil, 1)) },
		func() error {
			first = f.at
			return errors.Join(f.remove(ctx, 2), f.want(ctx, "in the second round", nil, 2), f.acknowledge(ctx, first))
		},
		func() error { f.at = first; return f.want(ctx, "in the second round again", nil, 2) },
		f.restart,
		func() error { f.at = first; return f.want(ctx, "in the second round, in a new process", nil, 2) },
	)
}

func emitErrorEndsRound(ctx context.Context, f *following) error {
	if err := f.remove(ctx, 1); err != nil {
		return err
	}
	for range maxConnections + 1 { // so that a leak stalls the pool
		round, err := f.follower().BeginRound(ctx, f.log, f.at)
		if err != nil {
			return during("BeginRound", err)
		}
		stop := errors.New("emit failed")
		_, err = round.Changes(ctx, func(registry.Changed) error { return stop })
		if round.Close(); !errors.Is(err, stop) {
			return fmt.Errorf("Changes must return emit's error, but gave %s", describe(err))
		}
	}
	return f.want(ctx, "after the failed rounds", nil, 1)
}

func newEntityIsNoticed(ctx context.Context, f *following) error {
	if err := f.makeAnew(ctx, records(1, 1)); err != nil {
		return err
	}
	d, err := f.round(ctx, nil)
	if _, refused := errors.AsType[registry.Refusal](err); refused || errors.Is(err, registry.ErrHistoryLost) || err == nil && d.all {
		return nil
	}
	return fmt.Errorf("the round must give AllDirty, a Refusal or ErrHistoryLost, but gave the keys %v and %s", d.ids, describe(err))
}

func closedLogIsNoGap(ctx context.Context, f *following) error {
	old := f.at
	// A source that keeps nothing for a run still has the change.
	wantNoGap := func(when string) error {
		f.at = old
		if d, err := f.round(ctx, nil); !errors.Is(err, registry.ErrHistoryLost) && !d.all && !slices.Contains(d.ids, 1) {
			return fmt.Errorf("%s, a round must give the change or ErrHistoryLost, but gave the keys %v and %s", when, d.ids, describe(err))
		}
		return nil
	}
	closeLog := func() error { return during("CloseLog", f.follower().CloseLog(ctx, registry.Log{Run: f.log.Run})) }
	return steps(
		func() error { return f.remove(ctx, 1) }, f.restart, closeLog, closeLog,
		func() error {
			if state, err := f.follower().InspectLog(ctx, f.log); err != nil || state.Name != "" || state.Retained != 0 {
				return fmt.Errorf("InspectLog of a closed log gave %+v and %s", state, describe(err))
			}
			return wantNoGap("after CloseLog")
		},
		func() error { return errors.Join(f.open(ctx), f.open(ctx)) },
		func() error { return wantNoGap("from a position in the log that was closed") },
	)
}

func fenceStopsWrites(ctx context.Context, f *following) error {
	twice := func(name string, call func(registry.Fencer, context.Context, registry.Log) error, log registry.Log) func() error {
		return func() error {
			fencer := f.Source.(registry.Fencer)
			return during(name, errors.Join(call(fencer, ctx, log), call(fencer, ctx, log)))
		}
	}
	lift := twice("LiftFence", registry.Fencer.LiftFence, registry.Log{Run: f.log.Run})
	err := steps(
		lift,
		func() error {
			if lines, err := f.Source.(registry.Fencer).PlanFence(ctx, f.log); err != nil || len(lines) == 0 {
				return fmt.Errorf("PlanFence gave %q and %s", lines, describe(err))
			}
			return nil
		},
		twice("InstallFence", registry.Fencer.InstallFence, f.log),
		func() error { return during("a write through the open fence", f.remove(ctx, 1)) },
		twice("CloseFence", registry.Fencer.CloseFence, f.log),
		f.restart,
		func() error {
			if f.put(ctx, records(11, 11)) == nil || f.remove(ctx, 2) == nil {
				return errors.New("a write passed the closed fence")
			}
			return f.want(ctx, "behind the closed fence", nil, 1)
		},
	)
	if err := errors.Join(err, lift()); err != nil {
		return err
	}
	return steps(
		func() error { return during("a write after LiftFence", f.remove(ctx, 3)) },
		func() error { return f.want(ctx, "after LiftFence", nil, 3) },
	)
}
