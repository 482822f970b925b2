package mongo_test

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

func (f *fixture) stale(err error) {
	f.Helper()
	if !errors.Is(err, registry.ErrStaleLease) {
		f.Fatalf("got %v, want a stale lease", err)
	}
}

func (f *fixture) named(prefix string) []string {
	f.Helper()
	names, err := f.db.ListCollectionNames(f.ctx, bson.M{"name": bson.M{"$regex": "^" + prefix}})
	f.check(err)
	return slices.Sorted(slices.Values(names))
}

// uuid is a collection's, in base64.
func (f *fixture) uuid(collection string) string {
	f.Helper()
	specifications, err := f.db.ListCollectionSpecifications(f.ctx, bson.M{"name": collection})
	f.check(err)
	return base64.StdEncoding.EncodeToString(specifications[0].UUID.Data)
}

func (f *fixture) rename(from, to string) error {
	command := fmt.Sprintf(`{"renameCollection":"%[1]s.%s","to":"%[1]s.%[3]s","dropTarget":true}`, f.db.Name(), from, to)
	return f.db.Client().Database("admin").RunCommand(f.ctx, f.parse(command)).Err()
}

func TestPrepareTakesUpWhatACrashLeft(t *testing.T) {
	for _, mode := range []registry.Mode{registry.ModeInsert, registry.ModeReplace} {
		f := newFixture(t)
		l := f.prepare("r", spec("c", mode, "id", "id", integer))
		record := f.inspect("c").Record
		record.Turn, record.Prepared, record.Sink = record.Turn+1, nil, nil
		f.check(f.sink.(registry.Keeper).SwapRecords(f.ctx, []registry.TargetRecord{record}))

		l = l.takenOver()
		f.check(f.sink.Prepare(f.ctx, l.Load, nil))
		l.mustWrite(0, l.rows(0, []any{1}))
		l.finish()
		f.holds("c", `{"_id":1}`)
		f.equal(f.collections(), []string{"c"})
	}
}

func TestASwapThatWasNeverRecordedCounts(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":0}`)
	l := f.prepare("r", spec("c", registry.ModeReplace, "id", "id", integer))
	l.mustWrite(0, l.rows(0, []any{1}, []any{2}))
	before := f.inspect("c")
	f.check(f.rename(f.named("_ferry_staging")[0], "c"))

	after := f.inspect("c")
	f.equal([]any{after.Record.Published, *after.Record.Prepared, after.Rows, after.Staged}, []any{true, after.TargetShape, int64(2), int64(0)})
	before.Record.Turn++
	f.equal(f.sink.(registry.Keeper).SwapRecords(f.ctx, []registry.TargetRecord{before.Record}), registry.ErrRecordChanged)
	l.takenOver().finish()
	f.holds("c", `{"_id":1}`, `{"_id":2}`)
}

func TestATakeoverKeepsTheStagedDocumentsFromTheEarlierHolder(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":0}`)
	old := f.prepare("r", spec("c", registry.ModeReplace, "id", "id", integer))
	old.mustWrite(0, old.rows(0, []any{1}))
	staging := f.named("_ferry_staging")[0]

	l := old.takenOver()
	f.contains(fmt.Sprint(f.rename(staging, "c")), "NamespaceNotFound") // the command of a process that froze before it sent it
	f.holds("c", `{"_id":0}`)
	l.finish()
	f.holds("c", `{"_id":1}`)

	l = f.prepare("r2", spec("c", registry.ModeReplace, "id", "id", integer))
	f.check(f.db.Collection(f.named("_ferry_staging")[0]).Drop(f.ctx))
	f.refusal(f.sink.(registry.Publisher).Publish(f.ctx, l.Load), "has been dropped")
	f.holds("c", `{"_id":1}`)
}

func TestARunOfFormat1GoesOn(t *testing.T) {
	binary := func(data string) string { return `{"$binary":{"subType":"00","base64":"` + data + `"}}` }
	for _, mode := range []registry.Mode{registry.ModeInsert, registry.ModeReplace} {
		f := newFixture(t)
		options := base64.StdEncoding.EncodeToString(f.parse(`{"validator":{"v":{"$exists":true}}}`))
		index := base64.StdEncoding.EncodeToString(f.parse(`{"v":2,"key":{"v":1},"name":"by_v"}`))
		l := f.plan("r", spec("c", mode, "id", "id", integer))
		l.Targets[0].Detail = fmt.Appendf(nil, `{"holder":"earlier","options":%q,"indexes":[%q],"carried":true}`, options, index)

		loaded, owed, steps := "c", "", 0
		if hash := sha256.Sum256([]byte("c")); mode == registry.ModeReplace {
			loaded = fmt.Sprintf("_ferry_staging_%x", hash[:8])
		}
		f.run(`{"create":"` + loaded + `","validator":{"v":{"$exists":true}},"validationLevel":"off"}`)
		f.insert(loaded, `{"_id":1}`)
		if mode == registry.ModeInsert {
			owed, steps = fmt.Sprintf(`,"owed":{"uuid":%s,"options":%s,"indexes":[%s]}`, binary(f.uuid("c")), binary(options), binary(index)), 2
		}
		stored := fmt.Sprintf(`{"_id":"c","format":1,"run":"r","turn":{"$numberLong":"2"},"uuid":%s%s}`, binary(f.uuid(loaded)), owed)
		f.insert("_ferry_targets", stored)

		state := f.inspect("c")
		f.equal([]any{state.Record.Run, state.Record.Turn, *state.Record.Prepared, len(state.Record.Owed), state.Rows + state.Staged, len(state.Record.Engine)},
			[]any{"r", int64(2), state.TargetShape, steps, int64(1), 0})
		records, err := f.sink.(registry.Keeper).Records(f.ctx)
		f.check(err)
		f.equal(records, []registry.TargetRecord{state.Record})
		f.holds("_ferry_targets", stored)

		l = l.takenOver()
		f.check(f.sink.Prepare(f.ctx, l.Load, nil))
		l.mustWrite(1, l.rows(0, []any{2}))
		l.finish()
		f.holds("c", `{"_id":1}`, `{"_id":2}`)
		definition := strings.Join(f.definition("c"), "")
		f.contains(definition, "by_v")
		f.contains(definition, `"strict"`)
		f.equal(f.stored("_ferry_targets")[0].Lookup("format").AsInt64(), int64(2))
	}
}

func TestARecordOfANewerFormatIsRefused(t *testing.T) {
	f := newFixture(t)
	f.insert("_ferry_targets", `{"_id":"c","format":3}`)
	_, err := f.sink.(registry.Keeper).Inspect(f.ctx, []registry.InspectRequest{{Name: "c"}})
	f.refusal(err, "newer ferry")
}

func TestTheStepsOfAnUnfinishedCopyAreInheritedOrUndone(t *testing.T) {
	for _, undone := range []bool{false, true} {
		f := newFixture(t)
		f.run(`{"create":"from","validator":{"v":{"$ne":"bad"}},"validationLevel":"moderate","validationAction":"error"}`)
		f.run(`{"createIndexes":"from","indexes":[{"name":"v","key":{"v":1},"unique":true}]}`)
		f.insert("from", `{"_id":1}`)
		f.prepare("r", copySpec("to", registry.ModeInsert, f.discover("from")))
		f.contains(strings.Join(f.definition("to"), ""), `"off"`)

		s := spec("to", registry.ModeUpsert, "id", "id", integer)
		s.Inherited = f.inspect("to").Record.Owed
		l := f.prepare("r2", s)
		if l.Undo = map[string]registry.UndoAction{"to": registry.UndoKeep}; undone {
			f.check(f.sink.(registry.Undoer).Undo(f.ctx, l.Load))
		} else {
			l.finish()
		}
		f.equal(f.definition("to"), f.definition("from"))
	}
}

func TestScanRowsFindsFieldsThatThePlanDoesNotWrite(t *testing.T) {
	f := newFixture(t)
	f.insert("c", `{"_id":1,"lines":[{"sku":"a"}]}`, `{"_id":2.0,"note":null}`, `{"_id":"3","lines":[{"sku":"a"},{"sku":"b","note":1}]}`,
		`{"_id":{"$numberDecimal":"4.0"}}`, `{"_id":5.5}`)
	lines := registry.ArrayOf(registry.Type{Kind: registry.KindStruct, Members: []registry.Member{{Name: "sku", Type: text}}})
	plan := f.plan("r", spec("c", registry.ModeUpsert, "id", "id", integer, "lines", lines)).Targets[0]
	for unwritten, want := range map[bool][]int64{false: {0, 1, 2, 3, 4}, true: {2, 3}} {
		var ids []int64
		f.check(f.sink.(registry.RowScanner).ScanRows(f.ctx, registry.RowScan{Target: plan, ID: "id", Unwritten: unwritten}, func(id int64, _ []byte) error {
			ids = append(ids, id)
			return nil
		}))
		f.equal(slices.Sorted(slices.Values(ids)), want)
	}
}

func TestCleanRemovesOnlyWhatFerryKeeps(t *testing.T) {
	f := newFixture(t)
	f.run(`{"createIndexes":"items","indexes":[{"name":"sku","key":{"sku":1}}]}`)
	f.run(`{"create":"_ferry_notes"}`)
	before := f.definition("items")
	l := f.prepare("r", family(registry.ModeUpsert)[:2]...)
	l.mustWrite(0, l.rows(0, []any{1}), l.rows(1, []any{1, 0, "a"}))
	f.prepare("r", spec("c", registry.ModeReplace, "id", "id", integer))

	cleaner := f.sink.(registry.Cleaner)
	lines, err := cleaner.PlanClean(f.ctx)
	f.check(err)
	f.equal(len(lines), len(f.named("_ferry")))
	f.equal(lines[len(lines)-1], "drop index _ferry_parent on items")
	for range 2 {
		f.check(cleaner.Clean(f.ctx))
		f.equal([]any{f.named(""), f.definition("items")}, []any{[]string{"_ferry_notes", "items", "orders"}, before})
	}
}

func TestAnyTargetCanBeCompared(t *testing.T) {
	f := newFixture(t)
	f.run(`{"create":"capped","capped":true,"size":4096}`)
	f.run(`{"create":"view","viewOn":"capped"}`)
	f.run(`{"create":"series","timeseries":{"timeField":"at"}}`)
	f.insert("capped", `{"_id":1,"v":"a"}`)
	f.insert("series", `{"_id":1,"v":"a","at":{"$date":"2020-01-01T00:00:00Z"}}`)
	for name, want := range map[string][]string{"capped": {"1|a"}, "view": {"1|a"}, "series": {"1|a"}, "absent": nil} {
		s := spec(name, registry.ModeSync, "id", "id", integer, "v", text)
		s.ReadOnly = true
		f.equal(f.plan("r", s).readBack(0), want)
	}
	f.equal(f.named("_ferry"), []string(nil))
}
