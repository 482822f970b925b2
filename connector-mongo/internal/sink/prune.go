package sink

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// pruneChildren removes the children that the upserted parents no longer have. It comes after the
// new ones are written, so that stopping at any point loses nothing.
func (t *txn) pruneChildren(ctx context.Context) error {
	for _, o := range t.outlets {
		if o.plan.Spec.Parent == "" && len(t.outlets) > 1 {
			if err := t.pruneBelow(ctx, o, idsOf(t.accepted(o))); err != nil {
				return fmt.Errorf("removing old children of `%s`: %w", o.plan.Spec.Name, err)
			}
		}
	}
	return nil
}

// pruneBelow prunes the descendants of the parent's documents of those ids.
func (t *txn) pruneBelow(ctx context.Context, parent *outlet, ids []server.Key) error {
	var keys []server.Key
	for _, id := range ids {
		if key := parent.keyOf(id[0]); key != nil {
			keys = append(keys, key)
		}
	}
	for _, o := range t.outlets {
		if o.plan.Spec.Parent == parent.plan.Spec.Name && len(keys) > 0 {
			if err := t.prune(ctx, o, keys); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *txn) prune(ctx context.Context, o *outlet, parents []server.Key) error {
	written := idsOf(t.accepted(o))
	if err := t.pruneBelow(ctx, o, written); err != nil {
		return err
	}
	for _, ofParents := range server.Matching(parentPaths(o.plan), parents) {
		stale, err := t.staleIDs(ctx, o, ofParents, written)
		if err == nil {
			err = t.deleteStale(ctx, o, stale, ofParents)
		}
		if err != nil {
			return err
		}
	}
	return t.mendChildNotes(ctx, o, parents)
}

// deleteStale deletes old children and their descendants. The filter ofParents spares a child that another partition has just
// moved to a parent of its own. A child that the guard refuses stays too, and verification names it.
func (t *txn) deleteStale(ctx context.Context, o *outlet, stale []server.Key, ofParents bson.D) error {
	var allowed spool
	defer allowed.close()
	err := t.FindKeys(ctx, o.collection, idPath, stale, server.Command("filter", ofParents), server.Pace{}, func(stored []byte) (err error) {
		if t.guardsChildren(o) {
			err = o.guard.Check(ctx, stored)
		}
		if err == nil {
			return allowed.add(stored)
		} else if registry.KindOf(err) == registry.BadRecord {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return allowed.each(func(documents []*document) error {
		if err := t.pruneBelow(ctx, o, idsOf(documents)); err != nil {
			return err
		}
		return t.deleteChildren(ctx, o, documents, ofParents)
	})
}

// deleteChildren saves stored documents, so that a repeat can put them back, and deletes them. They are saved as done,
// since their records are fully written by now, and so another run must not put them back.
func (t *txn) deleteChildren(ctx context.Context, o *outlet, documents []*document, ofParents bson.D) error {
	t.batch++
	pieces, err := t.piecesOf(o, deletionsOf(documents), piece{Done: true})
	if err == nil {
		err = t.savePieces(ctx, originalsName, pieces)
	}
	if err == nil {
		err = t.checkLease(ctx)
	}
	if err != nil {
		return err
	}
	if t.guardsChildren(o) {
		return o.removeUnchanged(ctx, documents)
	}
	return o.removeIDs(ctx, idsOf(documents), ofParents)
}

// deleteIDs removes the documents of those ids that also match a filter, unless a newer attempt has come.
func (t *txn) deleteIDs(ctx context.Context, o *outlet, ids []server.Key, also bson.D) error {
	if len(ids) == 0 {
		return nil
	}
	if err := t.checkLease(ctx); err != nil {
		return err
	}
	return o.removeIDs(ctx, ids, also)
}

// staleIDs returns the ids that a filter finds, less those that were just written.
func (t *txn) staleIDs(ctx context.Context, o *outlet, filter bson.D, written []server.Key) ([]server.Key, error) {
	stale := map[string]server.Key{}
	var name []byte
	keep := func(id rawbson.Value) {
		name = id.AppendNative(name[:0])
		delete(stale, string(name))
	}
	err := t.Find(ctx, o.collection, server.With(idsOnly, "filter", filter), server.Pace{}, func(stored []byte) error {
		id := rawbson.Doc(stored).Field("_id")
		stale[string(id.AppendNative(name[:0]))] = server.Key{id}
		return nil
	})
	for _, id := range written {
		keep(id[0])
	}
	// Only the server knows which other spellings of an id are equal to it, such as 1 as an int and as a long.
	if err == nil && len(stale) > 0 {
		err = t.FindKeys(ctx, o.collection, idPath, written, idsOnly, server.Pace{}, func(stored []byte) error {
			keep(rawbson.Doc(stored).Field("_id"))
			return nil
		})
	}
	return slices.Collect(maps.Values(stale)), err
}
