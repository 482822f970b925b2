package sink

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// takesSeveralWrites reports whether a record can be refused after it has changed something.
func (t *txn) takesSeveralWrites() bool {
	return t.upserts() && (len(t.outlets) > 1 || t.outlets[0].shardKey != nil)
}

// upsertAll replaces documents, so that each record changes all of its targets or none.
func (t *txn) upsertAll(ctx context.Context) error {
	if err := t.eachOutlet(ctx, t.reserveKeys); err != nil {
		return err
	}
	if !t.takesSeveralWrites() {
		return t.eachOutlet(ctx, t.upsertAlone)
	}
	all := span{}
	for _, o := range t.outlets {
		if len(o.documents) > 0 {
			all.to = max(all.to, o.documents[len(o.documents)-1].record+1)
		}
	}
	err := t.upsertSpan(ctx, all)
	if t.span = everyRecord; err == nil {
		err = t.eachOutlet(ctx, t.mendNotes)
	}
	if err != nil {
		return err
	}
	return t.pruneChildren(ctx)
}

// upsertAlone writes a flow's only target, where each record takes one write.
func (t *txn) upsertAlone(ctx context.Context, o *outlet, documents []*document) (err error) {
	listAndPut := func(added, all []*document) error {
		if err := t.listInserts(ctx, func(*outlet) []*document { return added }); err != nil {
			return err
		}
		return t.put(ctx, o, all)
	}
	if o.guard != nil {
		return o.lookUpInParts(ctx, documents, func(some []*document) error {
			allowed, err := t.askGuard(ctx, o, some)
			if err != nil {
				return err
			}
			return listAndPut(allowed, allowed)
		})
	}
	added := documents
	if !o.wasEmpty {
		if _, added, err = o.splitByPresence(ctx, documents); err != nil {
			return err
		}
	}
	return listAndPut(added, documents)
}

// put stores documents, and refuses the records of those that the server won't take.
func (t *txn) put(ctx context.Context, o *outlet, documents []*document) error {
	failures, err := o.put(ctx, documents)
	if err == nil && o.plan.Spec.Parent != "" {
		failures, err = o.putPruned(ctx, failures)
	}
	for _, f := range failures {
		f.stored = f.stored && !f.lostRace() // there is nothing to take back from the race's winner
	}
	t.refuseAll(o, failures)
	return err
}

// putPruned adds the children whose checked write failed because the old version is gone. That happens to a child that moves to
// another parent, if the old parent's partition prunes it in the meantime.
func (o *outlet) putPruned(ctx context.Context, failures []failure) ([]failure, error) {
	_, lost := takeOut(failures, failure.lostRace)
	_, gone, err := o.splitByPresence(ctx, lost)
	if err != nil || len(gone) == 0 {
		return failures, err
	}
	forgetOld(gone)
	more, err := o.put(ctx, gone)
	return append(slices.DeleteFunc(failures, func(f failure) bool { return slices.Contains(gone, f.document) }), more...), err
}

// span is the records of a Write from one number up to another.
type span struct{ from, to int32 }

var everyRecord = span{to: math.MaxInt32}

// upsertSpan writes as many records at a time as have old documents that fit in memory.
func (t *txn) upsertSpan(ctx context.Context, records span) error {
	t.span = records
	err := t.lookUpOld(ctx, oldBytesFor(int(records.to-records.from)))
	if err == nil {
		err = t.putOverSaved(ctx)
	}
	for _, o := range t.outlets {
		forgetOld(slices.Concat(t.documentsOf(o, false), t.documentsOf(o, true)))
	}
	if !errors.Is(err, errTooMuchOld) {
		return err
	}
	middle := records.from + (records.to-records.from)/2
	if err := t.upsertSpan(ctx, span{records.from, middle}); err != nil {
		return err
	}
	return t.upsertSpan(ctx, span{middle, records.to})
}

var errSeveralOld = errors.New("several shards have a document with its key, so there is no telling which to replace")

func (t *txn) lookUpOld(ctx context.Context, mostBytes int) error {
	return t.eachOutlet(ctx, func(ctx context.Context, o *outlet, documents []*document) error {
		err := o.lookUp(ctx, documents, mostBytes)
		for _, d := range documents {
			if len(d.old) > 1 {
				t.refuse(o, d.record, registry.RowError{Err: errSeveralOld})
			}
		}
		if err == nil && o.guard != nil {
			_, err = t.askGuard(ctx, o, documents)
		}
		return err
	})
}

func (t *txn) putOverSaved(ctx context.Context) error {
	ofAccepted, refused := func(o *outlet) []change { return o.changesOf(t.accepted(o)) }, len(t.refused)
	saved, err := t.saveChanges(ctx, originalsName, ofAccepted)
	if err != nil || saved == nil {
		return err
	}
	if err := t.putOrRestore(ctx); err != nil {
		return err
	}
	if len(t.refused) > refused {
		// Another partition may now take a refused record's key. A repeat must not undo that, so the record leaves the list.
		outdated := saved
		if saved, err = t.saveChanges(ctx, originalsName, ofAccepted); err == nil {
			err = t.originals().removeIDs(ctx, idsOf(outdated), nil)
		}
		if err != nil {
			return err
		}
	}
	return t.mark(ctx, amongIDs(saved), "done", true)
}

// putOrRestore stores the documents, and gives the records that are refused their old ones back.
func (t *txn) putOrRestore(ctx context.Context) error {
	put := func(ctx context.Context, o *outlet, documents []*document) error {
		for _, d := range documents {
			d.stored = true
		}
		return t.put(ctx, o, documents)
	}
	for {
		before := len(t.refused)
		if err := t.eachOutlet(ctx, put); err != nil || len(t.refused) == before {
			return err
		}
		if restored, err := t.restoreStored(ctx, true, nil); err != nil || restored {
			return err
		}
		// An accepted record may have taken a unique value that a refused one gave up. So take back all, and start again.
		if _, err := t.restoreStored(ctx, false, nil); err != nil {
			return err
		}
		if _, err := t.restoreStored(ctx, true, t.noteUnrestored); err != nil {
			return err
		}
	}
}

// restoreStored undoes the writes of either the refused or the accepted records, children first, and reports whether it undid
// them all. giveUp, if set, gets the changes that the server would not let it undo.
func (t *txn) restoreStored(ctx context.Context, refused bool, giveUp func(context.Context, *outlet, []change) error) (bool, error) {
	if err := t.checkLease(ctx); err != nil {
		return false, err
	}
	restored := true
	for _, o := range slices.Backward(t.outlets) {
		left, err := o.restore(ctx, o.changesOf(slices.DeleteFunc(t.documentsOf(o, refused), func(d *document) bool { return !d.stored })))
		if err == nil && giveUp != nil {
			err = giveUp(ctx, o, left)
		}
		if err != nil {
			return false, err
		}
		restored = restored && len(left) == 0
	}
	return restored, nil
}
