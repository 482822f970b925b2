package sink

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Before it inserts a batch, an attempt lists the _id and the fingerprint of each document in `_ferry_inserted`. A repeat of the
// partition first deletes the documents that still match the earlier attempts' lists. So a record that has since left the source
// or is now rejected leaves no document behind, and a document that someone else wrote or changed is never deleted. An upsert lists
// the documents that it adds, and not those that it replaces. An upsert of several writes lists nothing here, since
// `_ferry_originals` has its inserts too.
//
// The list waits for a majority, as the documents do. Otherwise a failover between the two commands could keep the documents and
// lose their list.

// listInserts lists the given documents that have no old version. It must return before any of them is written.
// Targets with no key need no list; see keyless.go.
func (t *txn) listInserts(ctx context.Context, of func(*outlet) []*document) error {
	_, err := t.saveChanges(ctx, insertedName, func(o *outlet) []change {
		if o.keyless() {
			return nil
		}
		return o.changesOf(slices.DeleteFunc(slices.Clone(of(o)), func(d *document) bool { return len(d.old) > 0 }))
	})
	return err
}

// removeInserted deletes what the partition's earlier attempts have inserted, children first.
func (t *txn) removeInserted(ctx context.Context) error {
	if t.first {
		return nil
	}
	for _, o := range slices.Backward(t.outlets) {
		// A piece's _id starts with these fields, so the index finds the partition's lists among all the others.
		partition := partitionID(o.plan.Spec.Name, t.lease)
		earlier := server.Command("_id", server.Command("$gt", partition, "$lt", server.With(partition, "epoch", t.lease.Epoch)))
		shared, err := t.listedByOthersToo(ctx, o, earlier)
		if err != nil {
			return err
		}
		err = o.eachSaved(ctx, insertedName, earlier, func(changes []change) error {
			if err := t.checkLease(ctx); err != nil {
				return err
			}
			_, err := o.restore(ctx, slices.DeleteFunc(changes, func(c change) bool { return shared[c.name()] }))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// listedByOthersToo finds the documents that another partition listed too, with the same _id and fingerprint. The copy in the
// collection may be that partition's, so it must stay. The result is keyed by [change.name].
func (t *txn) listedByOthersToo(ctx context.Context, o *outlet, ours bson.D) (map[string]bool, error) {
	if o.unique() {
		return nil, nil
	}
	var shared map[string]bool // has an entry for each of ours
	others := server.Command("_id.run", t.lease.Run, "$nor", bson.A{server.Command("_id.flow", t.lease.Flow, "_id.partition", t.lease.Index)})
	err := o.eachSaved(ctx, insertedName, others, func(theirs []change) (err error) {
		if shared == nil { // loaded only if there are other partitions, since a flow's only one may be of any size
			shared = map[string]bool{}
			err = o.eachSaved(ctx, insertedName, ours, func(changes []change) error {
				for _, c := range changes {
					shared[c.name()] = false
				}
				return nil
			})
		}
		for _, c := range theirs {
			if _, listed := shared[c.name()]; listed {
				shared[c.name()] = true
			}
		}
		return err
	})
	return shared, err
}

// name identifies a change by its _id and the fingerprint of its new version.
func (c change) name() string {
	return string(c.id.AppendNative(rawbson.AppendInt64(nil, int64(c.written))))
}

// forgetInserted deletes the lists once every partition is done. Where two records may give one key, they stay, since a retry of
// dead letters needs them for listedByOthersToo.
func (s Sink) forgetInserted(ctx context.Context, load registry.Load) error {
	var names []string
	for _, plan := range load.Targets {
		if plan.Spec.KeyUnique && plan.Spec.Mode != registry.ModeSync {
			names = append(names, plan.Spec.Name)
		}
	}
	if names == nil {
		return nil
	}
	w := s.newWriter(&target{name: names[0], holder: load.Holder}, server.Collection{Name: insertedName})
	return w.remove(ctx, server.Command("_id.run", load.Run, "_id.target", server.Command("$in", names)))
}
