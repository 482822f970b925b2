package server

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// Pace sizes a cursor's batches. The zero Pace leaves that to the server.
type Pace struct {
	Rows, Bytes int
	// DocumentBytes is a guess at the mean size of a document, for the first batch.
	DocumentBytes int
	// Stretch is the largest factor by which a batch may grow, to hide the round trips to a distant server.
	Stretch int
}

const (
	// maxFetch is where larger batches stop saving time on a quick link.
	maxFetch = 4 << 20
	// linkBytesPerMillisecond is above the rate at which one cursor's documents can be processed.
	linkBytesPerMillisecond = 256 << 10
)

// PaceFor keeps the two batches that a cursor holds within the limits.
func PaceFor(limits registry.BatchLimits, documentBytes int64) Pace {
	bytes := max(min(limits.Bytes/2, maxFetch), 1)
	return Pace{Rows: limits.Rows, Bytes: bytes, DocumentBytes: int(documentBytes), Stretch: limits.Ahead / 2 / bytes}
}

// stretch returns the factor by which the next batch is larger than usual. It doubles while the consumer waits for the network,
// until one batch covers a round trip. It halves when the consumer is the slower side.
func (p Pace) stretch(last int, waitedForReader, roundTrip time.Duration) int {
	if waitedForReader >= roundTrip {
		return max(last/2, 1)
	}
	return max(min(2*last, p.Stretch, int(roundTrip.Milliseconds())*linkBytesPerMillisecond/p.Bytes), 1)
}

func (p Pace) batchSize(documentBytes int) int32 {
	return int32(max(1, min(p.Rows, p.Bytes/max(documentBytes, 16))))
}

func (p Pace) firstBatch() bson.D {
	if p.Rows == 0 {
		return bson.D{}
	}
	return Command("batchSize", p.batchSize(p.DocumentBytes))
}

var committed = Command("level", "majority")

// Find passes each document that a find command gives to visit, which may keep it. It returns
// visit's first error as it is, and nil only at the end of the data.
func (db *Database) Find(ctx context.Context, from Collection, clauses bson.D, pace Pace, visit func(document []byte) error) error {
	return db.read(ctx, from, slices.Concat(Command("find", from.Name), pace.firstBatch(), clauses), pace, from.inOrder(visit))
}

// Aggregate is Find for a pipeline.
func (db *Database) Aggregate(ctx context.Context, from Collection, stages bson.A, pace Pace, visit func(document []byte) error) error {
	return db.read(ctx, from, Command("aggregate", from.Name, "pipeline", stages, "cursor", pace.firstBatch(), "allowDiskUse", true), pace, visit)
}

// Into returns a visitor that decodes each document onto the end of a list.
func Into[T any](list *[]T) func([]byte) error {
	return func(document []byte) error {
		var item T
		err := bson.Unmarshal(document, &item)
		*list = append(*list, item)
		return err
	}
}

// each runs a command that opens a cursor, and fetches each batch while the last is being visited.
func (db *Database) each(ctx context.Context, command bson.D, pace Pace, visit func([]byte) error) error {
	s, err := db.connect(ctx)
	if err != nil {
		return err
	}
	cursor, err := s.client.Database(db.Name).RunCommandCursor(ctx, command)
	if err != nil {
		return classify(ctx, err)
	}
	fetching, stop := context.WithCancel(ctx)
	batches := make(chan []byte)
	var fetchErr error
	go func() {
		defer close(batches)
		fetchErr = fetch(fetching, cursor, pace, s.roundTrip, batches)
	}()
	defer func() {
		stop()
		for range batches { // until the fetcher has let go of the cursor
		}
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = cursor.Close(closing) // the server reaps what is left
	}()
	for batch := range batches {
		if err := visitBatch(batch, visit); err != nil {
			return err
		}
	}
	return classify(ctx, fetchErr)
}

func fetch(ctx context.Context, cursor *mongo.Cursor, pace Pace, roundTrip time.Duration, batches chan<- []byte) error {
	raw := mongo.BatchCursorFromCursor(cursor) //nolint:staticcheck // Cursor.Next allocates for each document
	size, stretch := pace.batchSize(pace.DocumentBytes), 1
	for {
		if raw.Next(ctx) {
			batch, fetched := raw.Batch().List, time.Now()
			select {
			case batches <- batch:
			case <-ctx.Done():
			}
			if pace.Rows > 0 {
				stretch = pace.stretch(stretch, time.Since(fetched), roundTrip)
				size = pace.batchSize(len(batch)/int(size)) * int32(stretch)
				raw.SetBatchSize(size)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if raw.Err() != nil || raw.ID() == 0 {
			return raw.Err()
		}
	}
}

func visitBatch(batch []byte, visit func([]byte) error) error {
	it := rawbson.Walk(batch)
	for it.Next() {
		if err := visit(it.Value().Data); err != nil {
			return err
		}
	}
	if err := it.Err(); err != nil {
		return fmt.Errorf("reading the server's reply: %w", err)
	}
	return nil
}
