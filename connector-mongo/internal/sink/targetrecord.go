package sink

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// storedTargetRecord is a target record as a document of `_ferry_targets`. The document also has a field `until`, which belongs to
// [permit].
type storedTargetRecord struct {
	Target string `bson:"_id"`
	Format int    `bson:"format"`
	Run    string `bson:"run"`
	Holder string `bson:"holder"`
	Turn   int64  `bson:"turn"`
	// Record is the [registry.TargetRecord], as JSON.
	Record  string  `bson:"record"`
	Format1 format1 `bson:",inline"`
}

// sinkPart is the sink's part of a record.
type sinkPart struct {
	// StagingUUID is that of the staging collection. A rename keeps the UUID, so if the target has it, the swap was done, even if
	// ferry was killed before it stored that.
	StagingUUID []byte `json:"staging_uuid,omitempty"`
}

// targetStatus is the current state of a target: its target record and its collections.
type targetStatus struct {
	registry.TargetState
	sinkPart
	stored storedTargetRecord
	// current is the collection of the target's name, and staging the one that waits to replace it. Each may be zero.
	current, staging server.Collection
}

func shapeOf(collection server.Collection) registry.TargetShape {
	if collection.UUID == nil {
		return registry.TargetShape{Identity: collection.Kind}
	}
	return registry.TargetShape{Identity: hex.EncodeToString(collection.UUID)}
}

func (s Sink) storedTargetRecords(ctx context.Context, filter bson.D) (list []storedTargetRecord, err error) {
	err = s.Find(ctx, server.Collection{Name: targetRecordsName}, server.Command("filter", filter, "sort", server.Command("_id", 1)), server.Pace{}, server.Into(&list))
	for _, stored := range list {
		if stored.Format > format {
			return nil, registry.Refusal{{Subject: stored.Target, Message: fmt.Sprintf("`%s` was loaded by a newer ferry", stored.Target), Help: "use that version"}}
		}
	}
	return list, s.RefuseIfForbidden(err, "", "readWrite")
}

// readStatuses reads the target records of some targets, and finds their collections.
func (s Sink) readStatuses(ctx context.Context, targets []string) ([]targetStatus, error) {
	if len(targets) == 0 {
		return nil, nil
	}
	list, err := s.storedTargetRecords(ctx, server.Command("_id", server.Command("$in", targets)))
	if err != nil {
		return nil, err
	}
	names, records := slices.Clone(targets), map[string]storedTargetRecord{}
	for _, stored := range list {
		names, records[stored.Target] = append(names, stagingName(stored.Target, stored.Holder)), stored
	}
	catalog, err := s.Catalog(ctx, names...)
	if err != nil {
		return nil, s.RefuseIfForbidden(err, "", "readWrite")
	}
	var own server.Catalog
	statuses := make([]targetStatus, len(targets))
	for i, name := range targets {
		st := &statuses[i]
		st.stored, st.current = records[name], catalog[name]
		staging := catalog[stagingName(name, st.stored.Holder)]
		if err := st.read(name, staging); err != nil {
			return nil, fmt.Errorf("reading the record of `%s` in `%s`: %w", name, targetRecordsName, err)
		}
		if st.StagingUUID == nil || st.Record.Published || st.findStaging(staging) {
			continue
		}
		// The staging collection may still have an earlier holder's name, if a takeover was interrupted before renaming it.
		if own == nil {
			if own, err = s.OwnCollections(ctx); err != nil {
				return nil, err
			}
		}
		st.findStaging(keptFor(own, stagingPrefix, name)...)
	}
	return statuses, nil
}

func (st *targetStatus) findStaging(among ...server.Collection) bool {
	at := slices.IndexFunc(among, func(c server.Collection) bool { return bytes.Equal(c.UUID, st.StagingUUID) })
	if at >= 0 {
		st.staging = among[at]
	}
	return at >= 0
}

// read decodes the stored target record, and corrects it if a swap was done but not stored.
func (st *targetStatus) read(name string, staging server.Collection) (err error) {
	st.TargetShape, st.Record = shapeOf(st.current), registry.TargetRecord{Target: name}
	switch st.stored.Format {
	case 0:
	case 1:
		st.Record, err = st.stored.upgrade(st.current, staging)
	default:
		err = json.Unmarshal([]byte(st.stored.Record), &st.Record)
	}
	// Until the run has prepared the target, the sink's part is an earlier run's.
	if err == nil && st.Record.Prepared != nil && len(st.Record.Sink) > 0 {
		err = json.Unmarshal(st.Record.Sink, &st.sinkPart)
	}
	if st.StagingUUID != nil && !st.Record.Published && bytes.Equal(st.StagingUUID, st.current.UUID) {
		st.Record = published(st.Record, st.current)
	}
	return err
}

// published is a record after a collection has been swapped in.
func published(record registry.TargetRecord, collection server.Collection) registry.TargetRecord {
	record.Turn, record.Published, record.Prepared = record.Turn+1, true, new(shapeOf(collection))
	return record
}

func (s Sink) Inspect(ctx context.Context, requests []registry.InspectRequest) ([]registry.TargetState, error) {
	names := make([]string, len(requests))
	for i, request := range requests {
		names[i] = request.Name
	}
	statuses, err := s.readStatuses(ctx, names)
	if err != nil {
		return nil, err
	}
	states := make([]registry.TargetState, len(statuses))
	for i, st := range statuses {
		states[i] = st.TargetState
		if states[i].Rows, err = s.countUpTo(ctx, st.current, requests[i].Count); err == nil {
			states[i].Staged, err = s.countUpTo(ctx, st.staging, requests[i].Count)
		}
		if err != nil {
			return nil, s.RefuseIfForbidden(err, names[i], "readWrite")
		}
	}
	return states, nil
}

// countUpTo counts documents, and stops at most. Above a million it trusts the server's estimate if that is high enough. The
// estimate can be too high after a crash of the server; the run then goes on with too few documents, and fails verification.
func (s Sink) countUpTo(ctx context.Context, collection server.Collection, most int64) (int64, error) {
	const quickToCount = 1_000_000
	if collection.Name == "" || most <= 0 {
		return 0, nil
	}
	if most > quickToCount && collection.Kind == server.KindPlain {
		if stats, err := s.Stats(ctx, collection); err != nil || stats.Rows >= most {
			return most, err
		}
	}
	return s.Count(ctx, collection, most)
}

func (s Sink) Records(ctx context.Context) ([]registry.TargetRecord, error) {
	list, err := s.storedTargetRecords(ctx, bson.D{})
	if err != nil {
		return nil, err
	}
	names := make([]string, len(list))
	for i, stored := range list {
		names[i] = stored.Target
	}
	statuses, err := s.readStatuses(ctx, names)
	var records []registry.TargetRecord
	for _, st := range statuses {
		records = append(records, st.Record)
	}
	return records, err
}

func (s Sink) SwapRecords(ctx context.Context, records []registry.TargetRecord) error {
	names := make([]string, len(records))
	for i, record := range records {
		names[i] = record.Target
	}
	before, err := s.readStatuses(ctx, names)
	if err != nil {
		return err
	}
	swaps := make([]swap, len(records))
	for i, record := range records {
		if swaps[i] = (swap{before[i], record}); record.Turn != before[i].Record.Turn+1 {
			return registry.ErrRecordChanged
		}
	}
	if err = s.store(ctx, swaps...); err == nil {
		err = s.shutOut(ctx, swaps)
	}
	return s.RefuseIfForbidden(err, "", "readWrite")
}

// swap is a change of one record.
type swap struct {
	from targetStatus
	to   registry.TargetRecord
}

// store makes each swap unless the stored record has changed since it was read.
func (s Sink) store(ctx context.Context, swaps ...swap) error {
	const perCommand = 50
	for some := range slices.Chunk(swaps, perCommand) {
		statements := make(bson.A, len(some))
		for i, each := range some {
			text, err := json.Marshal(each.to)
			if err != nil {
				return err
			}
			fields := server.Command("format", format, "run", each.to.Run, "holder", each.to.Holder, "turn", each.to.Turn, "record", string(text))
			statements[i] = server.Command(
				"q", server.Command("_id", each.to.Target, "turn", each.from.stored.Turn),
				"u", server.Command("$set", fields, "$unset", format1Fields),
				"upsert", each.from.stored.Format == 0)
		}
		stored, err := s.Update(ctx, targetRecordsName, statements)
		if server.HasCode(err, server.CodeDuplicateKey) || err == nil && stored < len(some) {
			return registry.ErrRecordChanged
		} else if err != nil {
			return err
		}
	}
	return nil
}
