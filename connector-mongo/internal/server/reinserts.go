package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// A document gets its record id when it is inserted, and not when its transaction commits. So a transaction that is
// open while a collection is cut can move a document from one range to another, by deleting it and inserting it again.
// The role `read` can't list open transactions, but the change stream shows each one once it has committed.

// reinsertWatch looks in the change stream for a transaction that has deleted and inserted one _id since a collection was cut.
// All the ranges of that cut share it, so that each part of the oplog is read once.
type reinsertWatch struct {
	mu sync.Mutex
	// The events up to covered have been looked at.
	covered bson.Timestamp
	found   bool
}

var (
	errReinserted = errors.New("a transaction has deleted a document and inserted it again")
	errNoMajority = errors.New("the latest writes have not reached a majority of the replica set")
)

const majorityPatience = 5 * time.Second

// awaitMajority is [Watch.AwaitStart] with a limit. A primary that has only an arbiter left would keep it waiting for ever.
func (db *Database) awaitMajority(ctx context.Context, writes bson.Timestamp) error {
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// With a deadline, the driver could report a timeout of its own, which would be retried.
	defer time.AfterFunc(majorityPatience, func() { cancel(errNoMajority) }).Stop()
	return db.Watch(writes).AwaitStart(waiting)
}

// mayHaveReinserted reports whether such a transaction has committed since the cut, or the change stream can't tell.
func (db *Database) mayHaveReinserted(ctx context.Context, of Collection, cut bson.Timestamp) (bool, error) {
	if cut.IsZero() { // a standalone server has no transactions
		return false, nil
	}
	type key struct {
		collection string
		cut        bson.Timestamp
	}
	shared, _ := db.reinsertWatches.LoadOrStore(key{of.Name, cut}, &reinsertWatch{covered: cut})
	w := shared.(*reinsertWatch)
	now, err := db.Now(ctx)
	if err != nil {
		return false, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.found {
		return true, nil
	}
	reader := &eventReader{
		db: db, names: []string{of.Name}, covered: w.covered, until: now, visit: failOnReinsert(of),
		only: Command("txnNumber", Command("$exists", true), "operationType", Command("$in", bson.A{"insert", "delete"})),
	}
	if w.covered.Before(now.Time) {
		if err = db.awaitMajority(ctx, now.Time); err == nil {
			err = reader.readAll(ctx)
		}
	}
	if w.found = errors.Is(err, errReinserted) || errors.Is(err, errNoMajority) || errors.Is(err, registry.ErrHistoryLost); w.found {
		return true, nil
	}
	w.covered = reader.covered
	return false, err
}

// failOnReinsert returns a visitor that gives errReinserted when a transaction inserts an _id that it may have deleted.
func failOnReinsert(of Collection) func(Event) error {
	collated := of.Option("collation").Type != rawbson.Absent
	var transaction bson.Timestamp
	deleted := map[string]bool{}
	return func(event Event) error {
		if event.Time != transaction {
			transaction = event.Time
			clear(deleted)
		}
		// Other ids can be equal in different bytes, as 1 and 1.0 are, so they all count as one.
		var id string
		if t := event.ID.Type; t == rawbson.ObjectID || t == rawbson.Binary || !collated && (t == rawbson.String || t == rawbson.Symbol) {
			id = string(event.ID.Data)
		}
		if !event.Insert {
			deleted[id] = true
		} else if deleted[id] {
			return errReinserted
		}
		return nil
	}
}
