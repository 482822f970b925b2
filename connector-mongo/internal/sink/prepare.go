package sink

import (
	"context"
	"encoding/json"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

func (s Sink) Prepare(ctx context.Context, load registry.Load, _ map[string]int64) error {
	own, err := s.OwnCollections(ctx)
	if err != nil {
		return s.RefuseIfForbidden(err, "", "readWrite")
	}
	confirm := func(_ context.Context, t *target) error { return t.Confirm(t.name, t.holder) }
	return s.forEach(ctx, load, confirm, func(ctx context.Context, t *target) error {
		if t.Record.Prepared != nil {
			return nil
		}
		if err := s.removeLeftovers(ctx, t, own); err != nil {
			return err
		}
		return s.prepare(ctx, t)
	})
}

// removeLeftovers restores the documents of any unfinished upsert, and then deletes all that earlier runs kept for a target.
func (s Sink) removeLeftovers(ctx context.Context, t *target, own server.Catalog) error {
	if _, found := own[originalsName]; found {
		if err := s.abandonOriginals(ctx, t); err != nil {
			return err
		}
	}
	if err := s.drop(ctx, slices.Concat(keptFor(own, stagingPrefix, t.name), keptFor(own, keysPrefix, t.name))...); err != nil {
		return err
	}
	for _, name := range []string{insertedName, attemptsName} {
		if _, found := own[name]; found {
			if err := s.newWriter(t, server.Collection{Name: name}).remove(ctx, server.Command("_id.target", t.name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare creates the collection to load, and only then marks the target record as prepared.
func (s Sink) prepare(ctx context.Context, t *target) (err error) {
	var part sinkPart
	collection, prepared := t.current, t.current
	switch {
	case t.stages():
		collection, err = s.create(ctx, t, stagingName(t.name, t.holder))
		part.StagingUUID = collection.UUID
	case t.plan.Spec.Carried && t.current.Name != "":
	case !t.plan.Exists:
		collection, err = s.create(ctx, t, t.name)
		prepared = collection
	case t.current.Kind != server.KindPlain:
		err = t.refusal("start a new run", "the collection `%s` has been dropped since the plan", t.name)
	}
	if err == nil && t.plan.Spec.Followed {
		err = s.removeExpiry(ctx, t, collection)
	}
	if err == nil && t.IndexParent {
		var key bson.D
		for _, path := range parentPaths(t.plan) {
			key = server.With(key, path, 1)
		}
		err = s.alter(ctx, t, collection, "createIndexes", "indexes", bson.A{server.Command("name", parentIndex, "key", key)})
	}
	if err != nil {
		return err
	}
	record := t.Record
	record.Turn, record.Prepared, record.Published = record.Turn+1, new(shapeOf(prepared)), false
	if record.Sink, err = json.Marshal(part); err != nil {
		return err
	}
	return s.store(ctx, swap{t.targetStatus, record})
}

// create creates a collection with the planned options and indexes, or finishes the one that an interrupted Prepare left.
func (s Sink) create(ctx context.Context, t *target, name string) (server.Collection, error) {
	collection, err := s.createPlain(ctx, name, server.FieldsOf(t.Options))
	if err == nil && t.owed.level != "" {
		err = s.setValidation(ctx, t, collection, "off")
	}
	if err != nil {
		return collection, err
	}
	return collection, s.createIndexes(ctx, t, collection, t.Indexes)
}

func (s Sink) createPlain(ctx context.Context, name string, options bson.D) (server.Collection, error) {
	err := s.Write(ctx, append(server.Command("create", name), options...))
	if err != nil && !server.HasCode(err, server.CodeNamespaceExists) {
		return server.Collection{}, err
	}
	return s.existing(ctx, name)
}

func (s Sink) Finish(ctx context.Context, load registry.Load) error {
	return s.eachLoaded(ctx, load, func(ctx context.Context, t *target, collection server.Collection) error {
		if t.plan.Spec.Followed { // the rest waits for Arm
			return s.createIndexes(ctx, t, collection, slices.Concat(t.owed.indexes, t.owed.expiringIndexes()))
		}
		return s.doSteps(ctx, t, collection)
	})
}

func (s Sink) Publish(ctx context.Context, load registry.Load) error {
	// All that can fail or take long comes before the first rename.
	ready := func(ctx context.Context, t *target) error {
		staging, err := t.loaded()
		if err != nil || t.Record.Published || t.current.Kind != server.KindPlain {
			return err
		}
		if sharded, err := s.IsSharded(ctx, t.current); err != nil {
			return err
		} else if sharded {
			return t.refusal(helpSharded, messageSharded, t.name)
		}
		indexes, err := s.Indexes(ctx, t.current) // some may be newer than the plan
		if err != nil {
			return err
		}
		return s.createIndexes(ctx, t, staging, indexes)
	}
	return s.forEach(ctx, load, ready, func(ctx context.Context, t *target) error {
		record := t.Record
		if !record.Published {
			if err := s.confirmHolder(ctx, t); err != nil {
				return err
			}
			if err := afterIndexBuilds(ctx, func() error { return s.Rename(ctx, t.staging, t.name) }); err != nil {
				return err
			}
			record = published(record, t.staging)
		}
		if record.Turn == t.stored.Turn {
			return nil
		}
		return s.store(ctx, swap{t.targetStatus, record})
	})
}

// Complete deletes the writes that arrived after their attempt was replaced, and reports the documents that rejected records have
// changed.
func (s Sink) Complete(ctx context.Context, load registry.Load) ([]registry.Problem, error) {
	saved, err := s.savedBy(ctx, load.Run)
	if err != nil {
		return nil, err
	}
	var problems []registry.Problem
	load.Connections = 1 // for the problems to come in order
	err = s.forEach(ctx, load, func(ctx context.Context, t *target) error {
		collection, err := t.loaded()
		if err != nil {
			return err
		}
		if t.plan.Spec.Followed {
			if err := s.restoreExpiry(ctx, t, collection); err != nil {
				return err
			}
		}
		if layoutOf(t.plan).keyless() {
			return s.removeSuperseded(ctx, t, collection)
		}
		problem, err := s.finishOriginals(ctx, t, saved)
		if problem != nil {
			problems = append(problems, *problem)
		}
		return err
	})
	if err == nil {
		err = s.forgetInserted(ctx, load)
	}
	return problems, err
}
