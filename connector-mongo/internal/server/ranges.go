package server

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// bounds is a partition as it is stored with a run. It is either a range of the _id index, from Min up to but not including Max,
// or a range of record ids. Min and Max are in native form, and nil for an open end.
type bounds struct {
	Min     []byte        `json:"min,omitempty"`
	Max     []byte        `json:"max,omitempty"`
	Records *storageRange `json:"records,omitempty"`
}

const (
	// Sampling this many ids for each partition keeps the partitions within about a quarter of the size that was asked for.
	samplesPerPartition = 64
	// With fewer samples than this for each partition, the cuts would be too uneven, so all ids are read instead.
	leastSamplesPerPartition = 4
	codeSampleExhausted      = 28799
)

// QuickSample is the most documents that $sample takes at random. For more, it reads and sorts all.
func QuickSample(rows int64) int64 {
	if rows <= 100 {
		return 0
	}
	return rows/20 - 1
}

// SampleFailed reports whether $sample gave up on finding distinct documents, as it can on a lopsided tree.
func SampleFailed(err error) bool { return HasCode(err, codeSampleExhausted) }

// Partition cuts a collection into ranges of _id, or into ranges of its storage where the goal allows that and it saves reads.
// Ranges of storage can't be read with a filter. Views and time series have no index to cut, and a capped collection stays whole
// to keep its order.
func (db *Database) Partition(ctx context.Context, of Collection, goal registry.PartitionGoal) ([]registry.Partition, error) {
	if of.Kind != KindPlain {
		return []registry.Partition{{}}, nil
	}
	stats, err := db.Stats(ctx, of)
	if err != nil {
		return nil, err
	}
	count := min(max(parts(stats.Rows, goal.Rows), parts(stats.Bytes, goal.Bytes)), stats.Rows)
	if count <= 1 || of.Capped() {
		return []registry.Partition{{Rows: stats.Rows}}, nil
	}
	if parts, err := db.inStoredOrder(ctx, of, stats, count, goal); parts != nil || err != nil {
		return parts, err
	}
	var cuts [][]byte
	sample := min(count*samplesPerPartition, QuickSample(stats.Rows))
	quick := sample >= count*leastSamplesPerPartition
	if quick {
		cuts, err = db.cuts(ctx, of, bson.A{Command("$sample", Command("size", sample))}, sample, count)
	}
	if !quick || SampleFailed(err) {
		cuts, err = db.cuts(ctx, of, bson.A{Command("$sort", byID)}, stats.Rows, count)
	}
	if err != nil {
		return nil, err
	}
	partitions := make([]registry.Partition, len(cuts)+1)
	var low []byte
	for i, high := range append(cuts, nil) {
		if partitions[i].Bounds, err = json.Marshal(bounds{Min: low, Max: high}); err != nil {
			return nil, err
		}
		partitions[i].Rows, low = stats.Rows/int64(len(partitions)), high
	}
	return partitions, nil
}

func parts(total, goal int64) int64 {
	if goal <= 0 {
		return 1
	}
	return (total-1)/goal + 1
}

var byID = Command("_id", 1)

// cuts returns the ids that divide the documents of a pipeline, of which there are about total, into count parts. The server
// sorts the ids and merges equal ones under the collection's collation, so their order is that of the index.
func (db *Database) cuts(ctx context.Context, of Collection, documents bson.A, total, count int64) ([][]byte, error) {
	var cuts [][]byte
	var seen int64
	stages := append(documents, Command("$group", Command("_id", "$_id")), Command("$sort", byID))
	err := db.Aggregate(ctx, of, stages, Pace{}, func(document []byte) error {
		id, next := rawbson.Doc(document).Field("_id"), int64(len(cuts)+1)
		if next < count && seen*count >= next*total && id.Type != rawbson.MaxKey {
			cuts = append(cuts, id.AppendNative(nil))
		}
		seen++
		return nil
	})
	return cuts, err
}

// Scan is Find for the documents of a partition. It sets `min` and `max` on the _id index, because a filter such as $gte matches
// only the ids of one type.
func (db *Database) Scan(ctx context.Context, from Collection, part registry.Partition, clauses bson.D, pace Pace, visit func(document []byte) error) error {
	var b bounds
	if len(part.Bounds) > 0 {
		if err := json.Unmarshal(part.Bounds, &b); err != nil {
			return fmt.Errorf("reading a partition's stored bounds: %w", err)
		}
	}
	if b.Records != nil {
		return db.scanStorage(ctx, from, *b.Records, clauses, pace, visit)
	}
	if b.Min == nil && b.Max == nil {
		return db.Find(ctx, from, clauses, pace, visit)
	}
	// A scan of the index never includes its upper bound, even an open one. So a document whose _id is MaxKey needs a query of its
	// own.
	last := rawbson.Value{Type: rawbson.MaxKey}
	ranged := With(clauses, "hint", byID)
	if b.Min != nil {
		ranged = With(ranged, "min", bound(b.Min))
	}
	if b.Max != nil {
		return db.Find(ctx, from, With(ranged, "max", bound(b.Max)), pace, visit)
	}
	if err := db.Find(ctx, from, With(ranged, "max", rawbson.Wrap("_id", last)), pace, visit); err != nil {
		return err
	}
	return db.Find(ctx, from, withFilter(clauses, Command("_id", last)), pace, visit)
}

// withFilter adds a filter to the clauses of a find, which may have one already.
func withFilter(clauses, filter bson.D) bson.D {
	if at := slices.IndexFunc(clauses, func(clause bson.E) bool { return clause.Key == "filter" }); at >= 0 {
		filter, clauses = Command("$and", bson.A{filter, clauses[at].Value}), slices.Concat(clauses[:at], clauses[at+1:])
	}
	return With(clauses, "filter", filter)
}

func bound(native []byte) rawbson.Value {
	return rawbson.Wrap("_id", rawbson.Value{Type: rawbson.Type(native[0]), Data: native[1:]})
}
