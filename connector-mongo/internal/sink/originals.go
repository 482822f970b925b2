package sink

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// An upsert that needs several writes for one record first saves the documents that it will replace in `_ferry_originals`, and
// deletes those copies when the batch is done. If it is stopped in between, the next attempt or run puts them back. If the server
// won't take one back, its copy stays, marked as unrestored, and verification fails until that record is loaded.

// savedUpTo matches what this attempt and the earlier ones at its partition have saved.
func (t *txn) savedUpTo() bson.D {
	return server.Command("_id.run", t.lease.Run, "_id.flow", t.lease.Flow, "_id.partition", t.lease.Index,
		"_id.epoch", server.Command("$lte", t.lease.Epoch), "_id.unrestored", nil)
}

func (t *txn) forgetOriginals(ctx context.Context) error {
	return t.outlets[0].ownCollection(originalsName).remove(ctx, t.savedUpTo())
}

// restoreSaved takes back the saved changes of the writer's collection that a filter matches, and returns those that it could not.
func (w *writer) restoreSaved(ctx context.Context, filter bson.D) (left []change, err error) {
	err = w.eachSaved(ctx, originalsName, filter, func(changes []change) error {
		refused, err := w.restore(ctx, changes)
		left = append(left, refused...)
		return err
	})
	return left, err
}

// recoverOriginals takes back the batch that an earlier attempt was stopped in.
func (t *txn) recoverOriginals(ctx context.Context) error {
	if !t.takesSeveralWrites() {
		return nil
	}
	saved, err := t.savedBy(ctx, t.lease.Run)
	if err != nil {
		return err
	}
	var targets, stopped []string
	for _, o := range t.outlets {
		targets, o.unrestored = append(targets, o.plan.Spec.Name), map[string]bool{}
	}
	for _, p := range saved {
		switch at := slices.Index(targets, p.ID.Target); {
		case at < 0:
		case p.ID.Unrestored != nil:
			t.outlets[at].unrestored[string(p.ID.Unrestored)] = true
		case p.ID.Partition == int64(t.lease.Index) && p.ID.Epoch < t.lease.Epoch:
			stopped = append(stopped, attemptName(registry.Lease{PartitionID: t.lease.PartitionID, Epoch: p.ID.Epoch}))
		}
	}
	if stopped == nil {
		return nil
	}
	if err := t.endWrites(ctx, targets, attemptField, stopped); err != nil {
		return err
	}
	for _, o := range slices.Backward(t.outlets) {
		left, err := o.restoreSaved(ctx, t.savedUpTo())
		if err == nil {
			err = t.noteUnrestored(ctx, o, left)
		}
		if err != nil {
			return err
		}
	}
	return t.forgetOriginals(ctx)
}

// abandonOriginals takes back the batches that a target's last run was stopped in, as far as the server lets it.
func (s Sink) abandonOriginals(ctx context.Context, t *target) (err error) {
	w := s.newWriter(t, t.current)
	if t.current.Kind == server.KindPlain {
		w.shardKey = t.ShardKey
		if _, err = w.restoreSaved(ctx, server.Command("_id.unrestored", nil)); err != nil {
			return err
		}
	}
	return w.ownCollection(originalsName).remove(ctx, server.Command("_id.target", t.name))
}

func (t *txn) noteUnrestored(ctx context.Context, o *outlet, changes []change) error {
	var all []*document
	for _, c := range changes {
		id := c.id.AppendNative(nil)
		pieces, err := t.piecesOf(o, []change{c}, id)
		if err != nil {
			return err
		}
		all, o.unrestored[string(id)] = append(all, pieces...), true
	}
	return t.savePieces(ctx, originalsName, all)
}

// forgetUnrestored removes the notes of documents that an accepted record has now given.
func (t *txn) forgetUnrestored(ctx context.Context, o *outlet, documents []*document) error {
	if len(o.unrestored) == 0 {
		return nil
	}
	var ids [][]byte
	for _, d := range documents {
		if id := d.id().AppendNative(nil); o.unrestored[string(id)] {
			ids = append(ids, id)
			delete(o.unrestored, string(id))
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return o.ownCollection(originalsName).remove(ctx, server.Command("_id.target", o.plan.Spec.Name, "_id.unrestored", server.Command("$in", ids)))
}

// savedBy lists the first piece of all that a run has saved, without the data.
func (s Sink) savedBy(ctx context.Context, run string) (pieces []piece, err error) {
	clauses := server.With(idsOnly, "filter", server.Command("_id.run", run, "_id.number", 0))
	err = s.Find(ctx, server.Collection{Name: originalsName}, clauses, server.Pace{}, server.Into(&pieces))
	return pieces, err
}

// finishOriginals runs when every partition is done. It deletes the saved copies that reached the server only after their attempt
// had been repeated. It returns a problem if some document is still unrestored.
func (s Sink) finishOriginals(ctx context.Context, t *target, saved []piece) (problem *registry.Problem, err error) {
	late := false
	for _, p := range saved {
		if p.ID.Target != t.name {
			continue
		}
		id, notNoted := rawbson.FromNative(p.ID.Unrestored)
		if late = late || notNoted != nil; notNoted == nil && problem == nil {
			problem = &registry.Problem{
				Subject: t.name,
				Message: fmt.Sprintf("rejected records have changed documents of `%s`, such as %s, and the server would not take the old ones back", t.name, showID(id)),
				Help:    "mend those records, and `retry --dead-letters`",
			}
		}
	}
	if late {
		err = s.newWriter(t, t.current).ownCollection(originalsName).remove(ctx, server.Command("_id.target", t.name, "_id.unrestored", nil))
	}
	return problem, err
}
