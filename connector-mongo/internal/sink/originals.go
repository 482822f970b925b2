package sink

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// An upsert that needs several writes for one record saves each document in `_ferry_originals` before it replaces or deletes it. The
// copies stay until the partition is done. A repeat of the partition first takes back all that the earlier attempts changed, since
// it may reject a record that they accepted. Another run takes back only a batch that was not done, whose records may be half written.
//
// If the server won't take a document back, its copy stays as a note, and verification fails until that record is loaded.
// The partition that loads it only marks the note as mended, since a repeat of that partition may reject the record again.

func (t *txn) originals() *writer { return t.outlets[0].ownCollection(originalsName) }

// savedUpTo matches what this attempt and the earlier ones at its partition have saved.
func (t *txn) savedUpTo() bson.D {
	return server.Command("_id.run", t.lease.Run, "_id.flow", t.lease.Flow, "_id.partition", t.lease.Index,
		"_id.epoch", server.Command("$lte", t.lease.Epoch), "_id.unrestored", nil)
}

// mender names the partition, for [piece.Mender].
func (t *txn) mender() string { return fmt.Sprint(t.lease.Run, " ", t.lease.Flow, " ", t.lease.Index) }

// Tidy deletes the partition's originals, and the notes that it has mended.
func (t *txn) Tidy(ctx context.Context) error {
	if !t.takesSeveralWrites() {
		return nil
	}
	return t.originals().remove(ctx, server.Command("$or", bson.A{t.savedUpTo(), server.Command("mender", t.mender())}))
}

// mark sets a field in the pieces that match a filter.
func (t *txn) mark(ctx context.Context, filter bson.D, field string, value any) error {
	statement := marshal(server.Command("q", filter, "u", server.Command("$set", server.Command(field, value)), "multi", true))
	return t.originals().sendAll(ctx, updates, []*document{{bson: statement}})
}

// recoverOriginals takes back what the partition's earlier attempts have changed.
func (t *txn) recoverOriginals(ctx context.Context) error {
	if !t.takesSeveralWrites() {
		return nil
	}
	saved, err := t.savedBy(ctx, t.lease.Run)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(saved, func(p piece) bool { return p.Mender == t.mender() }) {
		if err := t.mark(ctx, server.Command("mender", t.mender()), "mender", nil); err != nil {
			return err
		}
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
	if err := t.endWrites(ctx, targets, attemptField, slices.Compact(slices.Sorted(slices.Values(stopped)))); err != nil {
		return err
	}
	// If this attempt is stopped too, another run must finish taking them back.
	if err := t.mark(ctx, t.savedUpTo(), "done", false); err != nil {
		return err
	}
	for _, o := range slices.Backward(t.outlets) {
		err := o.eachSaved(ctx, originalsName, t.savedUpTo(), func(changes []change) error {
			if err := t.checkLease(ctx); err != nil {
				return err
			}
			left, err := o.restore(ctx, changes)
			if err != nil {
				return err
			}
			return t.noteUnrestored(ctx, o, left)
		})
		if err != nil {
			return err
		}
	}
	return t.originals().remove(ctx, t.savedUpTo())
}

// abandonOriginals takes back the batches that a target's last run was stopped in, as far as the server lets it.
func (s Sink) abandonOriginals(ctx context.Context, t *target) error {
	w := s.newWriter(t, t.current)
	if t.current.Kind == server.KindPlain {
		w.shardKey = t.ShardKey
		unfinished := server.Command("_id.unrestored", nil, "done", server.Command("$ne", true))
		err := w.eachSaved(ctx, originalsName, unfinished, func(changes []change) error {
			_, err := w.restore(ctx, changes)
			return err
		})
		if err != nil {
			return err
		}
	}
	return w.ownCollection(originalsName).remove(ctx, server.Command("_id.target", t.name))
}

func (t *txn) noteUnrestored(ctx context.Context, o *outlet, changes []change) error {
	var all []*document
	for _, c := range changes {
		var note piece
		if note.ID.Unrestored = c.id.AppendNative(nil); c.written == 0 {
			note.Parent = o.parentOf(c.old)
		}
		pieces, err := t.piecesOf(o, []change{c}, note)
		if err != nil {
			return err
		}
		all, o.unrestored[string(note.ID.Unrestored)] = append(all, pieces...), true
	}
	return t.savePieces(ctx, originalsName, all)
}

// parentOf gives the [piece.Parent] of a stored child.
func (o *outlet) parentOf(child []byte) bson.Raw {
	key, start := rawbson.Begin(nil)
	for i, path := range parentPaths(o.plan) {
		if value := valueAt(child, path); value.Type != rawbson.Absent {
			key = rawbson.AppendField(key, strconv.Itoa(i), value)
		}
	}
	return rawbson.End(key, start)
}

// mendChildNotes mends the notes of deleted children whose parents have now been accepted, since those children would be pruned
// anyway. It also prunes their descendants, which may have been put back.
func (t *txn) mendChildNotes(ctx context.Context, o *outlet, parents []server.Key) error {
	if len(o.unrestored) == 0 {
		return nil
	}
	var paths []string
	for i := range o.plan.Spec.ParentKey {
		paths = append(paths, "parent."+strconv.Itoa(i))
	}
	var notes []piece
	clauses := server.With(idsOnly, "filter", server.Command("_id.target", o.plan.Spec.Name, "_id.number", 0))
	if err := t.FindKeys(ctx, server.Collection{Name: originalsName}, paths, parents, clauses, server.Pace{}, server.Into(&notes)); err != nil {
		return err
	}
	children := make([]*document, len(notes))
	for i, note := range notes {
		id, err := rawbson.FromNative(note.ID.Unrestored)
		if err != nil {
			return err
		}
		children[i], o.unrestored[string(note.ID.Unrestored)] = &document{bson: rawbson.Wrap("_id", id).Data}, true
	}
	_, absent, err := o.splitByPresence(ctx, children) // another parent may have one by now
	if err == nil {
		err = t.pruneBelow(ctx, o, idsOf(absent))
	}
	if err != nil {
		return err
	}
	return t.mendNotes(ctx, o, children)
}

// mendNotes marks the notes of the documents that an accepted record has now given.
func (t *txn) mendNotes(ctx context.Context, o *outlet, documents []*document) error {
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
	notes := server.Command("_id.target", o.plan.Spec.Name, "_id.unrestored", server.Command("$in", ids), "mender", nil)
	return t.mark(ctx, notes, "mender", t.mender())
}

// savedBy lists the first piece of all that a run has saved, without the data.
func (s Sink) savedBy(ctx context.Context, run string) (pieces []piece, err error) {
	clauses := server.Command("projection", server.Command("mender", 1), "filter", server.Command("_id.run", run, "_id.number", 0))
	err = s.Find(ctx, server.Collection{Name: originalsName}, clauses, server.Pace{}, server.Into(&pieces))
	return pieces, err
}

// finishOriginals runs when every partition is done. It deletes the saved copies that Tidy has missed, because of a kill or
// because they arrived late. It returns a problem if some document is still unrestored.
func (s Sink) finishOriginals(ctx context.Context, t *target, saved []piece) (problem *registry.Problem, err error) {
	late := false
	for _, p := range saved {
		if p.ID.Target != t.name {
			continue
		}
		if id, notNoted := rawbson.FromNative(p.ID.Unrestored); notNoted != nil || p.Mender != "" {
			late = true
		} else if problem == nil {
			problem = &registry.Problem{
				Subject: t.name,
				Message: fmt.Sprintf("rejected records have changed documents of `%s`, such as %s, and the server would not take the old ones back", t.name, showID(id)),
				Help:    "mend those records, and `retry --dead-letters`",
			}
		}
	}
	if late {
		spent := bson.A{server.Command("_id.unrestored", nil), server.Command("mender", server.Command("$ne", nil))}
		err = s.newWriter(t, t.current).ownCollection(originalsName).remove(ctx, server.Command("_id.target", t.name, "$or", spent))
	}
	return problem, err
}
