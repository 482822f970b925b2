package sink

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// undoAction is what is left to do to the collection of a target's name, if anything.
func undoAction(load registry.Load, t *target) registry.UndoAction {
	if t.current.Kind != server.KindPlain {
		return ""
	}
	return load.Undo[t.name]
}

// checkDependents refuses to drop a collection that a view reads.
func checkDependents(load registry.Load, catalog server.Catalog) action {
	names := slices.Sorted(maps.Keys(catalog))
	return func(_ context.Context, t *target) error {
		for _, name := range names {
			if view := catalog[name]; view.Kind == server.KindView && catalog.Underlying(view).Name == t.name && undoAction(load, t) == registry.UndoDrop {
				return t.refusal("drop the view first", "the view `%s` depends on `%s`", name, t.name)
			}
		}
		return nil
	}
}

func (s Sink) PlanUndo(ctx context.Context, load registry.Load) ([]string, error) {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	load.Connections = 1 // for the lines to come in order
	var lines []string
	err = s.forEach(ctx, load, checkDependents(load, catalog), func(_ context.Context, t *target) error {
		lines = append(lines, t.describeUndo(undoAction(load, t))...)
		if t.staging.Name != "" {
			lines = append(lines, "drop collection "+t.staging.Name)
		}
		return nil
	})
	return lines, err
}

func (t *target) describeUndo(action registry.UndoAction) (lines []string) {
	switch action {
	case registry.UndoDrop:
		return []string{"drop collection " + t.name}
	case registry.UndoEmpty:
		lines = append(lines, "delete all documents from "+t.name)
	case "":
		return nil
	}
	if t.IndexParent {
		lines = append(lines, fmt.Sprintf("drop index %s on %s", parentIndex, t.name))
	}
	return append(lines, t.owed.describe(t.name)...)
}

func (s Sink) Undo(ctx context.Context, load registry.Load) error {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return err
	}
	confirm := func(_ context.Context, t *target) error { return t.ConfirmHolder(t.holder) }
	return s.forEach(ctx, load, confirm, checkDependents(load, catalog), func(ctx context.Context, t *target) error {
		if err := s.removeLeftovers(ctx, t, catalog); err != nil {
			return err
		}
		switch undoAction(load, t) {
		case registry.UndoDrop:
			return s.dropTarget(ctx, t)
		case registry.UndoEmpty:
			if err := s.newWriter(t, t.current).remove(ctx, bson.D{}); err != nil {
				return err
			}
		case "":
			return nil
		}
		if t.IndexParent {
			if err := s.alter(ctx, t, t.current, "dropIndexes", "index", parentIndex); err != nil && !server.HasCode(err, server.CodeIndexNotFound) {
				return err
			}
		}
		return s.doSteps(ctx, t, t.current)
	})
}

// dropTarget renames the target onto an empty staging collection, and drops that. A takeover drops the staging collection, which
// makes the rename of a process that wakes late fail. Nothing could stop a late plain drop.
func (s Sink) dropTarget(ctx context.Context, t *target) error {
	staging, err := s.createPlain(ctx, stagingName(t.name, t.holder), nil)
	if err == nil {
		err = s.confirmHolder(ctx, t)
	}
	if err == nil {
		err = afterIndexBuilds(ctx, func() error { return s.RenameOnto(ctx, t.current, staging) })
	}
	if staging.Name != "" {
		if dropped := s.drop(ctx, server.Collection{Name: staging.Name}); err == nil {
			return dropped
		}
	}
	return err
}
