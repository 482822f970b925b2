package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Moment is a point in a deployment's history.
type Moment struct {
	// Incarnation identifies the server process and its term as primary, so it changes with a restart or an election. A router can't tell
	// whether its shards were restored from a backup while ferry was away, so through one it changes each time the database is
	// opened.
	Incarnation string `json:"reign"`
	// Routed means a sharded cluster.
	Routed bool `json:"routed,omitempty"`
	// Time is that of the latest write. It is zero on a standalone server, which keeps no log.
	Time bson.Timestamp `json:"time,omitzero"`
}

// Now returns the present moment.
func (db *Database) Now(ctx context.Context) (Moment, error) {
	s, err := db.connect(ctx)
	if err != nil {
		return Moment{}, err
	}
	reply, err := sayHello(ctx, s.client)
	if reply.Message == "isdbgrid" {
		return Moment{Incarnation: db.opening, Routed: true, Time: reply.OperationTime}, err
	}
	return Moment{Incarnation: reply.Topology.Process.Hex() + reply.Election.Hex(), Time: reply.LastWrite.Own.TS}, err
}

// Watch learns from the database's change stream which collections were written after some time.
// It reads each part of the log once, however many collections are asked about. One goroutine may use it at a time.
type Watch struct {
	db *Database
	// All events up to covered have been seen.
	covered bson.Timestamp
	written map[string]bool
	// all is set by an event that names no collection, such as dropping the database.
	all bool
}

// Watch returns a watch of the writes after a time. It does no I/O.
func (db *Database) Watch(after bson.Timestamp) *Watch {
	return &Watch{db: db, covered: after, written: map[string]bool{}}
}

// Written reports whether the collection was written up to a moment. It may know of later writes too.
func (w *Watch) Written(ctx context.Context, name string, until Moment) (bool, error) {
	for !w.all && !w.written[name] && w.covered.Before(until.Time) {
		if err := w.advance(ctx, until); err != nil {
			return true, classify(ctx, err)
		}
	}
	return w.all || w.written[name], nil
}

// AwaitStart waits until a majority of every shard has all the writes up to the watch's start, so that any later read sees them. It
// fails if the database can't be watched.
func (w *Watch) AwaitStart(ctx context.Context) error {
	return classify(ctx, w.stream(ctx, w.covered, func(context.Context, *mongo.ChangeStream) error { return nil }))
}

// advance reads until it finds a write to one more collection, or reaches until. The next call then opens a stream that filters
// that collection out, so a busy collection costs only one event.
func (w *Watch) advance(ctx context.Context, until Moment) error {
	latest := until
	if until.Routed {
		var err error
		if latest, err = w.db.Now(ctx); err != nil {
			return err
		}
	}
	return w.stream(ctx, latest.Time, func(ctx context.Context, stream *mongo.ChangeStream) error {
		for range 3 {
			if stream.TryNext(ctx) {
				return w.note(stream.Current)
			} else if stream.Err() != nil {
				return stream.Err()
			}
			reached, err := reachedBy(stream, until)
			if reached.After(w.covered) {
				w.covered = reached
			}
			if err != nil || !w.covered.Before(until.Time) {
				return err
			}
		}
		return nil
	})
}

// reachedBy returns the time up to which a stream has delivered all its events. It is valid only after an empty batch.
func reachedBy(stream *mongo.ChangeStream, of Moment) (bson.Timestamp, error) {
	reached, err := timeOfToken(stream.ResumeToken())
	if of.Routed { // another shard may still have an event of that very time
		reached = justBefore(reached)
	}
	return reached, err
}

func (w *Watch) stream(ctx context.Context, upTo bson.Timestamp, read func(context.Context, *mongo.ChangeStream) error) error {
	stages := bson.A{
		Command("$match", Command("clusterTime", Command("$gt", w.covered), "ns.coll", Command("$nin", slices.AppendSeq([]string{}, maps.Keys(w.written))))),
		Command("$project", Command("ns", 1, "clusterTime", 1)),
	}
	opts := options.ChangeStream().SetStartAtOperationTime(&w.covered).SetBatchSize(1).SetMaxAwaitTime(20 * time.Millisecond)
	return w.db.openStream(ctx, stages, opts, upTo, read)
}

// openStream opens the change stream once a majority has all the writes up to a time, and passes it to read. An idle shard writes
// a no-op to its oplog to reach that time.
func (db *Database) openStream(ctx context.Context, stages bson.A, opts *options.ChangeStreamOptionsBuilder, upTo bson.Timestamp, read func(context.Context, *mongo.ChangeStream) error) error {
	s, err := db.connect(ctx)
	if err != nil {
		return err
	}
	return s.client.UseSession(ctx, func(ctx context.Context) error {
		if err := mongo.SessionFromContext(ctx).AdvanceOperationTime(&upTo); err != nil {
			return err
		}
		stream, err := s.client.Database(db.Name).Watch(ctx, stages, opts)
		if err != nil {
			return err
		}
		defer stream.Close(ctx)
		return read(ctx, stream)
	})
}

func (w *Watch) note(document bson.Raw) error {
	var event struct {
		NS   struct{ Coll string }
		Time bson.Timestamp `bson:"clusterTime"`
	}
	if err := bson.Unmarshal(document, &event); err != nil {
		return err
	}
	// A transaction's events share one time.
	w.covered, w.written[event.NS.Coll], w.all = justBefore(event.Time), true, event.NS.Coll == ""
	return nil
}

func justBefore(t bson.Timestamp) bson.Timestamp { return bson.Timestamp{T: t.T, I: max(t.I, 1) - 1} }

// timeOfToken returns the cluster time in a resume token. The token is hexadecimal: the type byte 82, the time, and then more.
func timeOfToken(token bson.Raw) (t bson.Timestamp, err error) {
	data, _ := token.Lookup("_data").StringValueOK()
	if _, err := fmt.Sscanf(data, "82%8x%8x", &t.T, &t.I); err != nil {
		return bson.Timestamp{}, fmt.Errorf("the resume token %q has an unknown form: %w", data, err)
	}
	return t, nil
}
