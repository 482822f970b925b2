package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// storageRange is the documents whose record id is above After, up to and including Last.
//
// A record id is the number under which the server stores a document, in ascending order. While one server process is primary, an
// update keeps the record id and an insert gets a higher one than any before. So as long as the Incarnation is the same, the ranges
// hold each document once, except those inserted above Top, the highest record id at the time of the cut.
type storageRange struct {
	After       int64  `json:"after"`
	Last        int64  `json:"last"`
	Top         int64  `json:"top"`
	Incarnation string `json:"reign"`
	// Cut is the cluster time just after Top was read, or zero on a standalone server. See reinserts.go.
	Cut bson.Timestamp `json:"cut,omitzero"`
}

const (
	// leastOrderedBytes is the size from which it matters in what order a collection is read.
	leastOrderedBytes = 1 << 20
	// probedDocuments is the size of the sample that shows whether _id follows the order of storage.
	probedDocuments = 128
	// A scan can begin only after a record id that is in use. mostStarts is how many are tried before it begins at the first.
	mostStarts      = 32
	codeKeyNotFound = 211
)

var (
	recordID   = Command("$meta", "recordId")
	errPastEnd = errors.New("the range has ended")
)

// inStoredOrder cuts a collection so that each page is read once. It returns nil if ranges of _id do about as well, or if the
// goal or the server allows nothing else. A sharded collection is never cut so, since each shard has its own record ids.
func (db *Database) inStoredOrder(ctx context.Context, of Collection, stats Stats, count int64, goal registry.PartitionGoal) (parts []registry.Partition, err error) {
	if !goal.Passing && !goal.ByPlace || stats.Sharded || stats.Bytes < leastOrderedBytes {
		return nil, nil
	}
	probe, err := db.sampleRecordIDs(ctx, of, min(probedDocuments, QuickSample(stats.Rows)))
	switch {
	case err != nil || !scattered(probe, count):
	case goal.Passing:
		parts = []registry.Partition{{Rows: stats.Rows}}
	default:
		parts, err = db.storageRanges(ctx, of, stats.Rows, count)
	}
	if err != nil && ctx.Err() == nil && registry.KindOf(err) == registry.Permanent { // not every service takes these commands
		return nil, nil
	}
	return parts, err
}

// sampleRecordIDs returns the record ids of some random documents. If size is at most probedDocuments, they are in the order of
// _id.
func (db *Database) sampleRecordIDs(ctx context.Context, of Collection, size int64) (records []int64, _ error) {
	var ids bson.A
	err := db.Aggregate(ctx, of, bson.A{Command("$sample", Command("size", size)), Command("$project", byID)}, Pace{}, func(document []byte) error {
		ids = append(ids, bson.Raw(document).Lookup("_id"))
		return nil
	})
	for some := range slices.Chunk(ids, probedDocuments) {
		var found []int64
		if err == nil {
			found, err = db.findRecordIDs(ctx, of, Command("filter", Command("_id", Command("$in", some)), "sort", byID))
		}
		records = append(records, found...)
	}
	return records, err
}

// findRecordIDs returns the record ids of the documents that a find command gives. It returns none for a clustered collection,
// whose record ids are not numbers.
func (db *Database) findRecordIDs(ctx context.Context, of Collection, clauses bson.D) (records []int64, _ error) {
	err := db.Find(ctx, of, With(clauses, "projection", Command("_id", 0, "record", recordID)), Pace{}, func(document []byte) error {
		if record := rawbson.Doc(document).Field("record"); record.Type == rawbson.Int64 {
			records = append(records, record.Int())
		}
		return nil
	})
	return records, err
}

// scattered takes record ids in the order of _id. It reports whether over a fifth of them are stored more than a quarter of a
// partition away from the one before.
func scattered(records []int64, partitions int64) bool {
	const leastRecords, leastStep = 16, 4
	sorted, far := slices.Sorted(slices.Values(records)), max(len(records)/int(4*partitions), leastStep)
	jumps, last := 0, 0
	for _, record := range records {
		place, _ := slices.BinarySearch(sorted, record)
		if max(place-last, last-place) > far {
			jumps++
		}
		last = place
	}
	return len(records) >= leastRecords && jumps > len(records)/5
}

// endRecordID returns the lowest record id for the direction 1, and the highest for -1. It is 0 if there is none.
func (db *Database) endRecordID(ctx context.Context, of Collection, direction int) (int64, error) {
	records, err := db.findRecordIDs(ctx, of, Command("hint", Command("$natural", direction), "limit", 1))
	return slices.Max(append(records, 0)), err
}

// startNear returns a record after which a scan can begin: the given one, one of the few before it, or else 0.
func (db *Database) startNear(ctx context.Context, of Collection, record int64) (int64, error) {
	for start := record; start > max(record-mostStarts, 0); start-- {
		if _, err := db.findRecordIDs(ctx, of, With(after(start), "limit", 1)); !HasCode(err, codeKeyNotFound) {
			return start, err
		}
	}
	return 0, nil
}

// incarnationOf returns a text that changes whenever a collection's record ids may come to mean other documents: after a restart or an
// election, or when another collection takes its name. It is empty through a router, which can't tell.
func (db *Database) incarnationOf(ctx context.Context, of Collection) (string, error) {
	now, err := db.Now(ctx)
	if err != nil || now.Routed {
		return "", err
	}
	catalog, err := db.Catalog(ctx, of.Name)
	return fmt.Sprintf("%s %x", now.Incarnation, catalog[of.Name].UUID), err
}

func (db *Database) storageRanges(ctx context.Context, of Collection, rows, count int64) ([]registry.Partition, error) {
	incarnation, err := db.incarnationOf(ctx, of) // read before the ids, so that a restart in between shows as a change
	if err != nil || incarnation == "" {
		return nil, err
	}
	top, err := db.endRecordID(ctx, of, -1)
	if err != nil {
		return nil, err
	}
	now, err := db.Now(ctx)
	if err == nil && !now.Time.IsZero() { // every range must see the writes so far, and the change stream show the later ones
		err = db.awaitMajority(ctx, now.Time)
	}
	if err != nil {
		return nil, err
	}
	cuts, err := db.storageCuts(ctx, of, top, rows, count)
	if err != nil {
		return nil, err
	}
	var parts []registry.Partition
	records := storageRange{Top: top, Incarnation: incarnation, Cut: now.Time}
	for _, cut := range append(cuts, top) {
		if cut < top {
			if cut, err = db.startNear(ctx, of, cut); err != nil {
				return nil, err
			}
		}
		if cut = min(cut, top); cut > records.Last {
			records.After, records.Last = records.Last, cut
			encoded, _ := json.Marshal(bounds{Records: &records}) // plain data can't fail
			parts = append(parts, registry.Partition{Bounds: encoded, ByPlace: true, Rows: rows / count})
		}
	}
	return parts, nil
}

// storageCuts returns the record ids that divide a collection into count parts. It takes even steps, unless most ids have been
// deleted. Only then does it sample, which costs a page read for each document.
func (db *Database) storageCuts(ctx context.Context, of Collection, top, rows, count int64) (cuts []int64, _ error) {
	bottom, err := db.endRecordID(ctx, of, 1)
	var sample []int64
	if err == nil && top-bottom > 2*rows {
		sample, err = db.sampleRecordIDs(ctx, of, min(count*samplesPerPartition, QuickSample(rows)))
		slices.Sort(sample)
	}
	for i := int64(1); i < count; i++ {
		if len(sample) > 0 {
			cuts = append(cuts, sample[i*int64(len(sample))/count])
		} else {
			cuts = append(cuts, bottom+i*(top-bottom)/count)
		}
	}
	return cuts, err
}

// after returns the clauses of a scan that begins after a record id, or at the start for 0. The server's own initial sync resumes
// with the same clauses.
func after(record int64) bson.D {
	clauses := Command("hint", Command("$natural", 1))
	if record == 0 {
		return clauses
	}
	return With(With(clauses, "$_requestResumeToken", true), "$_resumeAfter", Command("$recordId", record))
}

// scanStorage is Scan for a range of record ids. Of the clauses it takes only a projection that includes top-level fields.
func (db *Database) scanStorage(ctx context.Context, from Collection, records storageRange, clauses bson.D, pace Pace, visit func([]byte) error) error {
	if moved, err := db.mayHaveReinserted(ctx, from, records.Cut); err != nil {
		return err
	} else if moved {
		return registry.ErrMoved
	}
	// The incarnation is checked once the cursor is open, since a cursor stays with its server.
	checked := false
	checkIncarnation := func() error {
		if checked {
			return nil
		}
		incarnation, err := db.incarnationOf(ctx, from)
		if checked = true; err == nil && incarnation != records.Incarnation {
			return registry.ErrMoved
		}
		return err
	}
	unwrap := func(wrapped []byte) error {
		if err := checkIncarnation(); err != nil {
			return err
		}
		switch record := rawbson.Doc(wrapped).Field("record").Int(); {
		case record > records.Last:
			return errPastEnd
		case record <= records.After:
			return nil
		}
		return visit(rawbson.Doc(wrapped).Field("document").Data)
	}
	start, err := db.startNear(ctx, from, records.After)
	if err == nil {
		err = db.Find(ctx, from, With(after(start), "projection", wrapping(clauses), "limit", records.Last-start), pace, unwrap)
	}
	if HasCode(err, codeKeyNotFound) { // it was deleted just now
		return registry.Classify(registry.Transient, fmt.Errorf("beginning a scan: %w", err))
	} else if err != nil && !errors.Is(err, errPastEnd) {
		return err
	}
	if moved, err := db.mayHaveReinserted(ctx, from, records.Cut); err != nil {
		return err
	} else if moved { // another range may have given one of these documents too, so the repeat gives none
		return registry.Classify(registry.Transient, errReinserted)
	}
	if from.At.Time.IsZero() { // a followed collection's new documents come through its log
		if top, err := db.endRecordID(ctx, from, -1); err != nil {
			return err
		} else if top > records.Top {
			return registry.ErrMoved
		}
	}
	return checkIncarnation()
}

// wrapping returns a projection to {record: <record id>, document: <document>}. Nesting the document keeps its field names from
// clashing with that of the record id.
func wrapping(clauses bson.D) bson.D {
	var document any = "$$ROOT"
	for _, clause := range clauses {
		if included, ok := clause.Value.(bson.D); ok && clause.Key == "projection" {
			var fields bson.D
			for _, field := range included {
				fields = With(fields, field.Key, "$"+field.Key)
			}
			document = Command("$mergeObjects", bson.A{fields})
		}
	}
	return Command("_id", 0, "record", recordID, "document", document)
}
