package connectortest

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/registry"
)

func undoChecks(sink registry.Sink) (checks []check) {
	if !is[registry.Undoer](sink) {
		return nil
	}
	for _, w := range attemptWays(sink.Caps()) {
		checks = append(checks, w.check("Undo takes a run back", undoTakesBack))
		if w.mode == registry.ModeInsert {
			checks = append(checks, w.check("Undo leaves a target that is no longer the run's", undoLeavesOthers))
		} else if is[registry.Keeper](sink) {
			checks = append(checks, w.check("Undo does the action that it is given", undoFollowsAction))
		}
	}
	return checks
}

// undo takes the run back in a new process, twice over as after a crash. The target has these rows before, and should have those after.
func (l *loading) undo(ctx context.Context, action registry.UndoAction, before, after []Record) error {
	if err := l.newProcess(); err != nil {
		return err
	}
	l.load.Undo = map[string]registry.UndoAction{entityName: action}
	// PlanUndo comes before the takeover, since `undo` without --yes writes nothing.
	if states, err := l.inspect(ctx, 0, entityName); err != nil {
		return err
	} else if states != nil {
		l.load.Holder = states[0].Record.Holder
	}
	steps, err := l.sink.(registry.Undoer).PlanUndo(ctx, l.load)
	if err != nil || len(steps) == 0 && action != registry.UndoKeep {
		return fmt.Errorf("PlanUndo gave the steps %q and %s", steps, describe(err))
	}
	if err := errors.Join(l.holds(ctx, "after PlanUndo", before), l.takeOver(ctx)); err != nil {
		return err
	}
	for range 2 {
		if err := l.sink.(registry.Undoer).Undo(ctx, l.load); err != nil {
			return during("Undo", err)
		}
	}
	states, err := l.inspect(ctx, 100, entityName)
	if states != nil && (states[0].Staged > 0 || states[0].Record.Run != l.load.Run) {
		return fmt.Errorf("Undo must drop the staged rows, and leave the record to the engine, but left %+v", states[0])
	}
	return errors.Join(err, l.holds(ctx, "after Undo", after), l.swap(ctx, func(record *registry.TargetRecord, _ registry.TargetPlan) {
		*record = registry.TargetRecord{Target: record.Target, Turn: record.Turn, Sink: record.Sink}
	}))
}

func undoTakesBack(ctx context.Context, tr *trial, w way) error {
	all := records(1, 20)
	l, err := tr.run(ctx, w.spec(true), all, all)
	if err == nil {
		err = l.undo(ctx, registry.UndoDrop, all, nil)
	}
	if err == nil {
		l, err = tr.run(ctx, w.spec(true), all, all)
		err = during("the run after an undo", err)
	}
	if err == nil && l.load.Targets[0].Exists {
		return errors.New("after Undo, a target that the run created must be gone")
	}
	return err
}

func undoFollowsAction(ctx context.Context, tr *trial, w way) error {
	has := records(1, 3)
	if err := tr.put(ctx, has); err != nil {
		return err
	}
	for i, action := range []registry.UndoAction{registry.UndoKeep, registry.UndoEmpty} {
		written := records(int64(10*i+11), int64(10*i+15))
		l, err := tr.begun(ctx, w.spec(true), written)
		if err != nil {
			return err
		}
		if w.mode != registry.ModeReplace {
			has = append(has, written...)
		}
		after := map[registry.UndoAction][]Record{registry.UndoKeep: has}[action]
		if err := l.undo(ctx, action, has, after); err != nil {
			return during("to "+string(action), err)
		}
		if state, err := l.state(ctx, 0); err != nil || state.Identity == "" {
			return fmt.Errorf("after an undo to %s, the target must be there, but Inspect gave %+v and %s", action, state, describe(err))
		}
	}
	return nil
}

func undoLeavesOthers(ctx context.Context, tr *trial, w way) error {
	first, err := tr.fillByAnotherRun(ctx, w, records(1, 10))
	if first == nil || err != nil {
		return err
	}
	const step = "Undo of a target that another run has filled"
	first.load.Undo = map[string]registry.UndoAction{entityName: registry.UndoDrop}
	err = first.sink.(registry.Undoer).Undo(ctx, first.load)
	if is[registry.Keeper](first.sink) {
		err = wantStale(step, err)
	} else {
		err = wantError[registry.Refusal](step, err)
	}
	return errors.Join(err, tr.holds(ctx, "after the refusal", records(1, 10)))
}
