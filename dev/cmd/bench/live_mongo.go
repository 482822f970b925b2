package main

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	mongoOptions "go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

// mongoBacklogWorkloads are churn with MongoDB on one side, and a fifth of the rows. Their floors do only that side's work.
func mongoBacklogWorkloads() []workload {
	from, into := catchingUp(ferryCopy, churnDocuments), catchingUp(ferryCopy, churnScript("$((ROWS / 10))"))
	from.seed, from.check, into.check = seedDocuments, sameEvents("SOURCE", "TARGET", "_id"), sameEvents("TARGET", "SOURCE", "id")
	reading, writing := floorOf(""), floorOf("")
	reading.inGo, writing.inGo, writing.before = readChanges, writeChanges, ferryCopy+" --no-verify"
	return []workload{
		{name: "churn-from-mongo", source: dataset{system: mongo, rows: 200_000}, target: postgres, live: from, peers: []contender{reading}},
		{name: "churn-into-mongo", source: dataset{system: postgres, rows: 200_000}, target: mongo, before: seedEvents, live: into, peers: []contender{writing}},
	}
}

// event has the fields that are checked, and more for its size.
type event struct {
	ID       int64  `bson:"_id"`
	Attempts int32  `bson:"attempts"`
	Title    string `bson:"title"`
	More     bson.M `bson:",inline"`
}

func newEvent(id int) event {
	return event{int64(id), int32(id % 1000), fmt.Sprint("Event ", id), bson.M{
		"kind": "click", "body": strings.Repeat("0123456789abcdef", 2+id%6*2), "score": float64(id) / 7, "created": bson.DateTime(id), "settled": id%3 == 0,
	}}
}

// withEvents opens the collection on one side, "SOURCE" or "TARGET".
func (r liveRun) withEvents(ctx context.Context, side string, use func(*driver.Collection) error) error {
	client, err := driver.Connect(mongoOptions.Client().ApplyURI(r.variable(side + "_URL")))
	if err != nil {
		return err
	}
	return errors.Join(use(client.Database(r.variable(side+"_DATABASE")).Collection("events")), client.Disconnect(ctx))
}

// inChunks works on a list, two chunks at a time.
func inChunks[T any](all []T, work func([]T) error) error {
	var group errgroup.Group
	group.SetLimit(2)
	for chunk := range slices.Chunk(all, 2000) {
		group.Go(func() error { return work(chunk) })
	}
	return group.Wait()
}

func (r liveRun) write(ctx context.Context, side string, writes []driver.WriteModel) error {
	return r.withEvents(ctx, side, func(events *driver.Collection) error {
		return inChunks(writes, func(chunk []driver.WriteModel) error {
			_, err := events.BulkWrite(ctx, chunk, mongoOptions.BulkWrite().SetOrdered(false))
			return err
		})
	})
}

func seedDocuments(ctx context.Context, r liveRun) error {
	writes := make([]driver.WriteModel, r.rows)
	for i := range writes {
		writes[i] = driver.NewInsertOneModel().SetDocument(newEvent(i + 1))
	}
	return r.write(ctx, "SOURCE", writes)
}

// churnDocuments is churn.sql for a collection. Two more documents mark where the backlog begins and ends.
func churnDocuments(ctx context.Context, r liveRun) error {
	mark := func(id int) error {
		return r.write(ctx, "SOURCE", []driver.WriteModel{driver.NewInsertOneModel().SetDocument(newEvent(id))})
	}
	if err := mark(firstMark); err != nil {
		return err
	}
	var writes []driver.WriteModel
	random := rand.New(rand.NewPCG(1, 1))
	for step := 1; step <= r.rows/10; step++ {
		for range 3 {
			writes = append(writes, driver.NewUpdateOneModel().SetFilter(bson.M{"_id": 1 + random.IntN(r.rows)}).SetUpdate(bson.M{"$inc": bson.M{"attempts": 1}}))
		}
		writes = append(writes, driver.NewDeleteOneModel().SetFilter(bson.M{"_id": 1 + step*7919%r.rows}), driver.NewInsertOneModel().SetDocument(newEvent(r.rows+step)))
	}
	return errors.Join(r.write(ctx, "SOURCE", writes), mark(lastMark))
}

const firstMark, lastMark = 0, -1

// readChanges reads the backlog's keys from a change stream, and then the documents that have them.
func readChanges(ctx context.Context, r liveRun) (func() error, error) {
	var first struct{ TS bson.Timestamp }
	err := r.withEvents(ctx, "SOURCE", func(events *driver.Collection) error {
		marker := bson.M{"ns": events.Database().Name() + ".events", "op": "i", "o._id": firstMark}
		return events.Database().Client().Database("local").Collection("oplog.rs").FindOne(ctx, marker).Decode(&first)
	})
	read := func(events *driver.Collection) error {
		keysOnly := bson.A{bson.M{"$project": bson.M{"documentKey": 1}}}
		stream, err := events.Watch(ctx, keysOnly, mongoOptions.ChangeStream().SetStartAtOperationTime(&first.TS))
		if err != nil {
			return err
		}
		defer stream.Close(ctx)
		dirty := map[int64]bool{}
		for !dirty[lastMark] && stream.Next(ctx) {
			dirty[stream.Current.Lookup("documentKey", "_id").AsInt64()] = true
		}
		if err := stream.Err(); err != nil {
			return err
		}
		return inChunks(slices.Sorted(maps.Keys(dirty)), func(ids []int64) error {
			found, err := events.Find(ctx, bson.M{"_id": bson.M{"$in": ids}}, mongoOptions.Find().SetBatchSize(int32(len(ids)+1)))
			if err != nil {
				return err
			}
			return found.All(ctx, new([]bson.Raw))
		})
	}
	return func() error { return r.withEvents(ctx, "SOURCE", read) }, err
}

// writeChanges upserts a document for each row that the backlog has written, and deletes those of the rows that are gone.
// The floor's before has loaded the target.
func writeChanges(ctx context.Context, r liveRun) (func() error, error) {
	conn, err := pgx.Connect(ctx, r.variable("SOURCE_URL"))
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	var written, gone []int64
	err = conn.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM events WHERE age(xmin) < (SELECT max(age(xmin)) FROM events) ORDER BY id),
		ARRAY(SELECT generate_series(1, $1::int8) EXCEPT SELECT id FROM events ORDER BY 1)`, r.rows).Scan(&written, &gone)
	if err != nil {
		return nil, err
	}
	var typical bson.D
	if err := r.withEvents(ctx, "TARGET", func(events *driver.Collection) error { return events.FindOne(ctx, bson.M{"_id": 2}).Decode(&typical) }); err != nil {
		return nil, err
	}
	fields, err := bson.Marshal(typical[1:])
	var writes []driver.WriteModel
	for _, id := range written {
		writes = append(writes, driver.NewReplaceOneModel().SetFilter(bson.D{{Key: "_id", Value: id}}).SetReplacement(bson.Raw(fields)).SetUpsert(true))
	}
	for ids := range slices.Chunk(gone, 2000) {
		writes = append(writes, driver.NewDeleteManyModel().SetFilter(bson.M{"_id": bson.M{"$in": ids}}))
	}
	return func() error { return r.write(ctx, "TARGET", writes) }, err
}

// sameEvents compares the documents on one side with the rows on the other, whose key has this name.
func sameEvents(documentSide, rowSide, key string) liveStep {
	return func(ctx context.Context, r liveRun) error {
		var counts, sums [2]uint64
		add := func(side int, e event) {
			hash := fnv.New64a()
			fmt.Fprintln(hash, e.ID, e.Attempts, e.Title)
			counts[side], sums[side] = counts[side]+1, sums[side]+hash.Sum64()
		}
		err := r.withEvents(ctx, documentSide, func(events *driver.Collection) error {
			var all []event
			found, err := events.Find(ctx, bson.D{}, mongoOptions.Find().SetProjection(bson.M{"attempts": 1, "title": 1}))
			if err == nil {
				err = found.All(ctx, &all)
			}
			for _, e := range all {
				add(0, e)
			}
			return err
		})
		if err != nil {
			return err
		}
		conn, err := pgx.Connect(ctx, r.variable(rowSide+"_URL"))
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		var e event
		rows, _ := conn.Query(ctx, "SELECT "+key+", attempts, title FROM events") // the rows have its error
		if _, err := pgx.ForEachRow(rows, []any{&e.ID, &e.Attempts, &e.Title}, func() error { add(1, e); return nil }); err != nil {
			return err
		}
		if counts[0] != counts[1] || sums[0] != sums[1] {
			return fmt.Errorf("the %d documents are not the %d rows", counts[0], counts[1])
		}
		return nil
	}
}
