package mongo_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

var (
	integer = registry.Type{Kind: registry.KindInt32}
	text    = registry.Type{Kind: registry.KindText}
)

// spec describes a target from names and types in turn. The key is separated by commas.
func spec(name string, mode registry.Mode, key string, columns ...any) registry.TargetSpec {
	s := registry.TargetSpec{Name: name, Flow: "flow", Mode: mode, Strategy: registry.UpsertByKey, Key: strings.FieldsFunc(key, func(r rune) bool { return r == ',' })}
	if mode == registry.ModeReplace {
		s.Strategy = registry.StagingSwap
	}
	if mode == registry.ModeSync {
		s.Strategy = registry.CompareThenWrite
	}
	for pair := range slices.Chunk(columns, 2) {
		s.Columns = append(s.Columns, registry.ColumnSpec{Name: pair[0].(string), Type: pair[1].(registry.Type)})
	}
	return s
}

func childOf(parent, parentKey string, s registry.TargetSpec) registry.TargetSpec {
	s.Parent, s.ParentKey = parent, strings.Split(parentKey, ",")
	return s
}

// load plays the engine's part for one flow.
type load struct {
	*fixture
	registry.Load
	epoch int64
	// beforeCheck, if set, runs once when a lease is next checked, and that check passes.
	beforeCheck func()
	guards      []registry.RowGuard
}

func (f *fixture) plan(run string, specs ...registry.TargetSpec) *load {
	f.Helper()
	plans, err := f.sink.Plan(f.ctx, specs)
	f.check(err)
	return &load{fixture: f, Load: registry.Load{Run: run, Targets: asStored(f, plans), Connections: 2}}
}

func (f *fixture) inspect(name string) registry.TargetState {
	f.Helper()
	states, err := f.sink.(registry.Keeper).Inspect(f.ctx, []registry.InspectRequest{{Name: name, Count: 1 << 40}})
	f.check(err)
	return states[0]
}

// takenOver returns the load as a new process has it. If the targets' records are of another run, it takes them for its own.
func (l *load) takenOver() *load {
	l.Helper()
	next := &load{fixture: l.fixture, Load: l.Load, epoch: l.epoch}
	next.Holder = rand.Text()
	var records []registry.TargetRecord
	for _, plan := range l.Targets {
		record := l.inspect(plan.Spec.Name).Record
		if record.Run != l.Run {
			record.Run, record.Owed, record.Prepared, record.Published = l.Run, plan.Owes, nil, false
		}
		record.Turn, record.Holder = record.Turn+1, next.Holder
		records = append(records, record)
	}
	l.check(l.sink.(registry.Keeper).SwapRecords(l.ctx, records))
	return next
}

func (f *fixture) prepare(run string, specs ...registry.TargetSpec) *load {
	f.Helper()
	l := f.plan(run, specs...).takenOver()
	f.check(f.sink.Prepare(f.ctx, l.Load, nil))
	return l
}

func (l *load) begin(partition int) registry.SinkTxn {
	l.Helper()
	l.epoch++
	lease := registry.Lease{PartitionID: registry.PartitionID{Run: l.Run, Flow: "flow", Index: partition}, Epoch: l.epoch}
	txn, err := l.sink.Begin(l.ctx, registry.Attempt{Targets: l.Targets, Holder: l.Holder, Lease: lease, Guards: l.guards, CheckLease: func(context.Context) error {
		if pause := l.beforeCheck; pause != nil {
			l.beforeCheck = nil
			pause()
		} else if lease.Epoch < l.epoch {
			return registry.ErrStaleLease
		}
		return nil
	}})
	l.check(err)
	return txn
}

func (l *load) types(target int) (types []registry.Type) {
	for _, column := range l.Targets[target].Columns {
		types = append(types, column.Type)
	}
	return types
}

// rows gives each row a record of its own.
func (l *load) rows(target int, rows ...[]any) registry.Rows {
	return numbered(batchOf(l.types(target), rows...))
}

func numbered(batch registry.Batch) registry.Rows {
	rows := registry.Rows{Batch: batch}
	for row := range batch.Rows {
		rows.Records = append(rows.Records, int32(row))
	}
	return rows
}

func ofRecords(rows registry.Rows, records ...int32) registry.Rows {
	rows.Records = records
	return rows
}

// write makes one attempt at a partition, and describes the records that it refused.
func (l *load) write(partition int, rows ...registry.Rows) (refusals []string) {
	l.Helper()
	txn := l.begin(partition)
	err := txn.Write(l.ctx, rows)
	refused, ok := errors.AsType[registry.Refused](err)
	if !ok {
		l.check(err)
	}
	for _, r := range refused {
		refusals = append(refusals, fmt.Sprint(r.Record, " ", r.Cause.Target, " ", r.Cause.Duplicate))
	}
	l.check(txn.Commit(l.ctx, registry.WriteSummary{}))
	return refusals
}

func (l *load) mustWrite(partition int, rows ...registry.Rows) {
	l.Helper()
	l.equal(l.write(partition, rows...), []string(nil))
}

func (l *load) finish() {
	l.Helper()
	l.check(l.sink.Finish(l.ctx, l.Load))
	if l.Targets[0].Spec.Mode == registry.ModeReplace {
		l.check(l.sink.(registry.Publisher).Publish(l.ctx, l.Load))
	}
}

func (l *load) readBack(target int) []string {
	l.Helper()
	reader, result := l.sink.(registry.ReadBacker), &table{types: l.types(target)}
	parts, err := reader.PartitionTarget(l.ctx, l.Targets[target], registry.PartitionGoal{Rows: 50, Bytes: 1 << 30})
	l.check(err)
	for _, part := range parts {
		l.check(reader.ReadBack(l.ctx, l.Targets[target], part, smallBatches, result.add))
	}
	return result.rows
}

// definition is a collection's options and indexes, as the driver lists them.
func (f *fixture) definition(collection string) (lines []string) {
	f.Helper()
	specifications, err := f.db.ListCollectionSpecifications(f.ctx, bson.M{"name": collection})
	f.check(err)
	cursor, err := f.db.Collection(collection).Indexes().List(f.ctx)
	f.check(err)
	for cursor.Next(f.ctx) {
		lines = append(lines, cursor.Current.String())
	}
	slices.Sort(lines)
	return append(lines, specifications[0].Options.String())
}

func (f *fixture) collections() []string {
	f.Helper()
	names, err := f.db.ListCollectionNames(f.ctx, bson.M{"name": bson.M{"$nin": []string{"_ferry_targets", "_ferry_attempts", "_ferry_inserted", "_ferry_originals", "system.views"}}})
	f.check(err)
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "_ferry_keys_") })
	return slices.Sorted(slices.Values(names))
}
