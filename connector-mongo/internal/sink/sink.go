// Package sink writes collections.
//
// It uses no transactions. A repeat is safe because every document has an _id that comes from its
// row, so writing it again finds it there (but see keyless.go). The run's claim on each target,
// and a mark for each partition that was begun, are kept beside the targets; see claims.go.
package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Sink is a [registry.Sink], with the abilities that the assertions below list.
type Sink struct{ *server.Database }

var (
	_ registry.Sink           = Sink{}
	_ registry.RowChecker     = Sink{}
	_ registry.Publisher      = Sink{}
	_ registry.Completer      = Sink{}
	_ registry.ReadBacker     = Sink{}
	_ registry.MaxFinder      = Sink{}
	_ registry.Undoer         = Sink{}
	_ registry.NativeRenderer = Sink{}
)

func (Sink) Caps() registry.SinkCaps {
	return registry.SinkCaps{
		Modes:      []registry.Mode{registry.ModeInsert, registry.ModeUpsert, registry.ModeReplace},
		Strategies: []registry.Strategy{registry.UpsertByKey, registry.StagingSwap},
		Borrows:    true,
	}
}

// detail is what Plan saw and decided, beyond the plan's own fields.
type detail struct {
	// UUID is the target's, if it existed, and Holder the run that had last claimed it.
	UUID   []byte `json:"uuid,omitempty"`
	Holder string `json:"holder,omitempty"`
	// Options and Indexes are those of the collection that Prepare creates, if it creates one.
	Options []byte         `json:"options,omitempty"`
	Indexes []server.Index `json:"indexes,omitempty"`
	// Carried means that they are the source's, whose documents must all get in as they are:
	// the indexes and the validator then wait for Finish.
	Carried bool `json:"carried,omitempty"`
	// ObjectIDs means that an upsert meets ids which are all ObjectIds, so their text would match none.
	ObjectIDs bool `json:"object_ids,omitempty"`
	// IndexParent asks for an index that finds a parent's children.
	IndexParent bool `json:"index_parent,omitempty"`
}

func detailOf(plan *registry.TargetPlan) (d detail, err error) {
	if err = json.Unmarshal(plan.Detail, &d); err != nil {
		err = fmt.Errorf("reading the stored plan of `%s`: %w", plan.Spec.Name, err)
	}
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

func (s Sink) PartitionTarget(ctx context.Context, plan registry.TargetPlan, goal registry.PartitionGoal) ([]registry.Partition, error) {
	collection, err := s.existing(ctx, plan.Spec.Name)
	if err != nil {
		return nil, err
	}
	return s.Partition(ctx, collection, goal)
}

func (s Sink) ReadBack(ctx context.Context, plan registry.TargetPlan, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	collection, err := s.existing(ctx, plan.Spec.Name)
	if err != nil {
		return err
	}
	// With no idea of the documents' size, start with a small batch.
	pace := server.PaceFor(limits, 64<<10)
	decoder := decode.New(layoutOf(&plan).selections(), decode.Written, limits, emit)
	if err := s.Scan(ctx, collection, part, nil, pace, decoder.Add); err != nil {
		return err
	}
	return decoder.Flush()
}

func (s Sink) MaxKey(ctx context.Context, target string) (highest int64, err error) {
	stages := bson.A{
		server.Command("$match", server.Command("_id", server.Command("$gte", 0, "$lte", int64(math.MaxInt64)))),
		server.Command("$sort", server.Command("_id", -1)),
		server.Command("$limit", 1),
		server.Command("$project", server.Command("_id", server.Command("$toLong", "$_id"))),
	}
	err = s.Aggregate(ctx, server.Collection{Name: target}, stages, server.Pace{}, func(document []byte) error {
		highest = rawbson.Doc(document).Field("_id").Int()
		return nil
	})
	return highest, err
}
