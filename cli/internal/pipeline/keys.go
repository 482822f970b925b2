package pipeline

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// keysPerLookup bounds the size of one query.
const keysPerLookup = 5000

// lookUpNames reads records of a flow's main source by name, and returns the snapshot that it read in. A name is a key as JSON, as
// [record.Key] gives it. It may give other records too, and misses those whose names can't be turned back into keys.
func (p *Pipeline) lookUpNames(ctx context.Context, flow *plan.Flow, names []string, consume limits.Emit) (snapshot string, err error) {
	return p.LookUp(ctx, *flow.MainSource(), flow.Program.Selections(), KeysNamed(flow.MainSource().Entity, names), consume)
}

// LookUp reads the records with some keys, of an entity that [plan.CanLookUp], and returns the snapshot that it read in. It may give others too.
func (p *Pipeline) LookUp(ctx context.Context, from plan.Source, selections []core.Selection, keys core.Batch, consume limits.Emit) (snapshot string, err error) {
	source := p.Connections.Get(from.Connection).Source.(core.KeyLookup)
	request := core.LookupRequest{ReadRequest: core.ReadRequest{Entity: from.Entity, Selections: selections}, Fields: from.Entity.Key}
	err = p.Stream(ctx, func(ctx context.Context, emit limits.Emit) (err error) {
		for first := 0; first < keys.Rows && err == nil; first += keysPerLookup {
			request.Keys = keys.Slice(first, min(first+keysPerLookup, keys.Rows))
			err = p.fromSource(ctx, from.Connection, &request.ReadRequest, emit, func(emit limits.Emit) error { return source.Lookup(ctx, request, emit) })
		}
		return err
	}, consume)
	return request.Snapshot, err
}

// KeysNamed turns records' names back into keys, in the types of the key's fields. It leaves out those that it can't.
func KeysNamed(entity core.Entity, names []string) core.Batch {
	spelled := core.Type{Kind: core.KindJSON, Extended: entity.Schemaless}
	builders := make([]*core.Builder, len(entity.Key))
	for i := range builders {
		builders[i] = core.NewBuilder(spelled)
	}
	var keys core.Batch
	for _, name := range names {
		parts := []core.JSON{core.JSON(name)}
		if !json.Valid(parts[0]) { // it was too long to keep whole
			continue
		}
		if len(builders) > 1 {
			parts = slices.Collect(parts[0].Elements())
		}
		if len(parts) == len(builders) {
			for i, part := range parts {
				builders[i].Bytes(part)
			}
			keys.Rows++
		}
	}
	for i, name := range entity.Key {
		at := slices.IndexFunc(entity.Fields, func(field core.Field) bool { return field.Name == name })
		if at < 0 {
			return core.Batch{}
		}
		conversion, err := convert.New(spelled, entity.Fields[at].Type, convert.CastMixed)
		if err != nil {
			return core.Batch{}
		}
		column, _ := conversion.Apply(builders[i].Finish()) // what fails is null
		keys.Columns = append(keys.Columns, column)
	}
	return WithoutNulls(keys)
}

// WithoutNulls leaves out the keys that have a null, which no row has.
func WithoutNulls(keys core.Batch) core.Batch {
	var whole []int32
	for row := range keys.Rows {
		if !slices.ContainsFunc(keys.Columns, func(column arrow.Array) bool { return column.IsNull(row) }) {
			whole = append(whole, int32(row))
		}
	}
	return keys.Take(whole)
}

// pick passes on those of a batch's records whose names are wanted, if there are any.
func pick(flow *plan.Flow, batch core.Batch, wanted func(name string) bool, consume limits.Emit) error {
	return Pick(batch, func(row int) bool { return wanted(record.Key(flow.Program, batch, row)) }, consume)
}

// Pick passes on those of a batch's rows that are wanted, with their faults, if there are any.
func Pick(batch core.Batch, wanted func(row int) bool, consume limits.Emit) error {
	var rows []int32
	for row := range batch.Rows {
		if wanted(row) {
			rows = append(rows, int32(row))
		}
	}
	switch len(rows) {
	case 0:
		return nil
	case batch.Rows:
		return consume(batch)
	}
	picked := batch.Take(rows)
	for _, fault := range batch.Faults {
		if at, found := slices.BinarySearch(rows, int32(fault.Row)); found {
			fault.Row = at
			picked.Faults = append(picked.Faults, fault)
		}
	}
	return consume(picked)
}
