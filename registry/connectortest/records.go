package connectortest

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ferry-migrate/ferry/registry"
)

// This file has the engine's part in the life of a target's record. For a sink that is no Keeper it does nothing.

// inspect asks a Keeper about targets, and counts so many rows of each at most.
func (l *loading) inspect(ctx context.Context, count int64, names ...string) ([]registry.TargetState, error) {
	keeper, ok := l.sink.(registry.Keeper)
	if !ok {
		return nil, nil
	}
	requests := make([]registry.InspectRequest, len(names))
	for i, name := range names {
		requests[i] = registry.InspectRequest{Name: name, Count: count}
	}
	states, err := keeper.Inspect(ctx, requests)
	if err != nil || len(states) != len(names) {
		return nil, fmt.Errorf("Inspect of %d targets gave %d states and %s", len(names), len(states), describe(err))
	}
	return states, nil
}

// inherit gives specs the steps that an unfinished run owes on their targets.
func (l *loading) inherit(ctx context.Context, specs []registry.TargetSpec) error {
	var names []string
	for _, spec := range specs {
		names = append(names, spec.Name)
	}
	states, err := l.inspect(ctx, 1, names...)
	for i, state := range states {
		if prepared := state.Record.Prepared; prepared != nil && prepared.Identity == state.Identity {
			specs[i].Inherited = state.Record.Owed
		}
	}
	return err
}

// swap changes the record of each of the load's targets.
func (l *loading) swap(ctx context.Context, change func(*registry.TargetRecord, registry.TargetPlan)) error {
	var names []string
	for _, target := range l.load.Targets {
		names = append(names, target.Spec.Name)
	}
	states, err := l.inspect(ctx, 0, names...)
	if states == nil {
		return err
	}
	next := make([]registry.TargetRecord, len(states))
	for i, state := range states {
		next[i] = state.Record
		next[i].Turn++
		change(&next[i], l.load.Targets[i])
	}
	return during("SwapRecords", l.sink.(registry.Keeper).SwapRecords(ctx, next))
}

// enginePart stands for the engine's own part of a record. It has a number that a float would round.
const enginePart = `{"left":18446744073709551615}`

// take makes the targets those of a new run.
func (l *loading) take(ctx context.Context) error {
	return l.swap(ctx, func(record *registry.TargetRecord, plan registry.TargetPlan) {
		record.Run, record.Holder, record.Owed = l.load.Run, l.load.Holder, plan.Owes
		record.Prepared, record.Published, record.Engine = nil, false, json.RawMessage(enginePart)
	})
}

// takeOver hands the run to a new process, as a resume or an undo does.
func (l *loading) takeOver(ctx context.Context) error {
	if err := l.newProcess(); err != nil {
		return err
	}
	return l.swap(ctx, func(record *registry.TargetRecord, _ registry.TargetPlan) { record.Holder = l.load.Holder })
}

// clearOwed notes that the run owes no more steps.
func (l *loading) clearOwed(ctx context.Context) error {
	return l.swap(ctx, func(record *registry.TargetRecord, _ registry.TargetPlan) { record.Owed = nil })
}
