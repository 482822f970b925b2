// Package sink writes collections. It uses no transactions, so that it also works on a standalone server.
//
//   - Planning: plan.go decides on each target, rules.go, portable.go and declared.go on its indexes and validator, and layout.go
//     on where each column lies in a document.
//   - The steps of a load: prepare.go creates, finishes and publishes collections, and steps.go does the postponed indexes and
//     validator. undo.go and clean.go remove what ferry made.
//   - One attempt at a partition: txn.go, then insert.go or upsert.go. writer.go, put.go and literal.go send the commands.
//   - Making a repeat safe: inserted.go for inserts, keyless.go for rows with no key, keys.go for keys that two records may give,
//     and originals.go for an upsert that takes several writes.
//   - Keeping off other people's documents: guard.go, checked.go and stamp.go.
//   - Keeping other processes off a target: targetrecord.go and takeover.go.
//   - Syncs and rounds: changes.go, deletes.go and follow.go.
//   - Verification: readback.go.
package sink

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Sink is a [registry.Sink], with the abilities that the assertions below list.
type Sink struct{ *server.Database }

var (
	_ registry.Sink           = Sink{}
	_ registry.Keeper         = Sink{}
	_ registry.Changer        = Sink{}
	_ registry.RowScanner     = Sink{}
	_ registry.Cleaner        = Sink{}
	_ registry.RowChecker     = Sink{}
	_ registry.Publisher      = Sink{}
	_ registry.Restager       = Sink{}
	_ registry.Completer      = Sink{}
	_ registry.ReadBacker     = Sink{}
	_ registry.MaxFinder      = Sink{}
	_ registry.Undoer         = Sink{}
	_ registry.NativeRenderer = Sink{}
	_ registry.Tidier         = (*txn)(nil)
)

func (Sink) Caps() registry.SinkCaps {
	return registry.SinkCaps{
		Modes:      []registry.Mode{registry.ModeInsert, registry.ModeUpsert, registry.ModeReplace, registry.ModeSync},
		Strategies: []registry.Strategy{registry.UpsertByKey, registry.StagingSwap, registry.CompareThenWrite},
		Borrows:    true,
		Indexes:    true,

		DeletesUnreadable: true,
		Guards:            true,
	}
}

// detail is what Plan saw and decided, beyond the plan's own fields.
type detail struct {
	// Options and Indexes are those with which Prepare creates a collection, if it creates one.
	Options []byte         `json:"options,omitempty"`
	Indexes []server.Index `json:"indexes,omitempty"`
	// Carried is in plans of format 1, which have no steps. It means that Indexes and the validator are owed.
	Carried bool `json:"carried,omitempty"`
	// Sharded means that _id alone doesn't lead to a shard. ShardKey does, if the user may read it.
	Sharded  bool     `json:"sharded,omitempty"`
	ShardKey []string `json:"shard_key,omitempty"`
	// ObjectIDs means that the target of an upsert has ObjectIds and no strings as ids, so a key in hexadecimal text would match no
	// document.
	ObjectIDs bool `json:"object_ids,omitempty"`
	// IndexParent asks for an index that finds a parent's children.
	IndexParent bool `json:"index_parent,omitempty"`

	// owed has the plan's steps.
	owed owed
}

func detailOf(plan *registry.TargetPlan) (d detail, err error) {
	if err = json.Unmarshal(plan.Detail, &d); err != nil {
		return d, fmt.Errorf("reading the stored plan of `%s`: %w", plan.Spec.Name, err)
	}
	steps := plan.Owes
	if d.Carried {
		steps, d.Indexes = stepsFor(d.Options, d.Indexes), nil
	}
	d.owed, err = owedBy(steps)
	return d, err
}

func (Sink) CheckRows(plan *registry.TargetPlan, batch registry.Batch) (faults []registry.Fault) {
	encoder := layoutOf(plan).encoder(batch)
	var scratch []byte
	for row := range batch.Rows {
		var fault *registry.Fault
		if scratch, fault = encoder.append(scratch[:0], row); fault != nil {
			faults = append(faults, *fault)
		}
	}
	return faults
}

func (s Sink) existing(ctx context.Context, name string) (server.Collection, error) {
	catalog, err := s.Catalog(ctx, name)
	collection, found := catalog[name]
	if err == nil && !found {
		err = fmt.Errorf("the collection `%s` is gone", name)
	}
	return collection, err
}
