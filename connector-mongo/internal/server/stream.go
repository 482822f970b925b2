package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// eventsPerBatch keeps a batch of keys to a few megabytes.
	eventsPerBatch = 10_000
	// streamAwait is how long the server waits for an event before it says how far the log has been read.
	streamAwait = 2 * time.Millisecond
	// emptyBatches is how many such answers in a row make the reader open the stream again, which makes a cluster's idle shards
	// advance.
	emptyBatches = 10
)

// historyCodes are ChangeStreamFatalError, ChangeStreamHistoryLost and CappedPositionLost.
var historyCodes = []int{280, 286, 136}

// Head is the end of a deployment's log.
type Head struct {
	Moment
	// Shards are the names of a cluster's shards, in order.
	Shards []string
}

// Head returns a time that is no earlier than any write so far. A router knows only of the writes that
// went through it, so there each shard is asked. It fails if the database can't be watched.
func (db *Database) Head(ctx context.Context) (head Head, err error) {
	if head.Moment, err = db.Now(ctx); err != nil || !head.Routed {
		return head, err
	}
	watch := Command("aggregate", 1, "pipeline", bson.A{Command("$changeStream", bson.D{})}, "cursor", bson.D{})
	reply, err := db.Ask(ctx, Command("explain", watch, "verbosity", "queryPlanner"))
	if err != nil {
		return head, err
	}
	for it := rawbson.Walk(reply.Field("shards").Data); it.Next(); {
		head.Shards = append(head.Shards, string(it.Name()))
	}
	slices.Sort(head.Shards)
	if head.Time = timestamp(reply.Field("$clusterTime").Field("clusterTime")); head.Shards == nil || head.Time.IsZero() {
		return head, errors.New("the router did not name its shards and its time")
	}
	return head, nil
}

func timestamp(v rawbson.Value) bson.Timestamp {
	t, i, _ := bson.RawValue{Type: bson.Type(v.Type), Value: v.Data}.TimestampOK()
	return bson.Timestamp{T: t, I: i}
}

// Event is one change. Only these fields are fetched, since a whole event can be larger than the server will send.
type Event struct {
	// Collection is empty if the database was dropped. RenamedTo is set by a rename.
	Collection, RenamedTo []byte
	// ID is that of the changed document, and absent if the whole collection has changed.
	ID rawbson.Value
	// Time is the same for all the events of a transaction.
	Time           bson.Timestamp
	Insert, Delete bool
}

// Events passes on the changes to some collections that come after one time, up to and including another.
// An event is valid only during the call. The last one is that of a dropped database, if there is one.
func (db *Database) Events(ctx context.Context, names []string, after bson.Timestamp, until Moment, visit func(Event) error) error {
	return (&eventReader{db: db, names: names, covered: after, until: until, visit: visit}).readAll(ctx)
}

func (r *eventReader) readAll(ctx context.Context) error {
	after := r.covered
	for r.covered.Before(r.until.Time) {
		if err := r.read(ctx); r.visitErr != nil {
			return r.visitErr
		} else if HasCode(err, historyCodes...) {
			return fmt.Errorf("%w: the oplog no longer reaches back to %s", registry.ErrHistoryLost, time.Unix(int64(after.T), 0).UTC().Format(time.RFC3339))
		} else if err != nil {
			return classify(ctx, err)
		}
	}
	return nil
}

type eventReader struct {
	db    *Database
	names []string
	// only, if set, is a filter that the events of those collections must match too.
	only bson.D
	// All events up to covered have been passed on.
	covered  bson.Timestamp
	until    Moment
	visit    func(Event) error
	visitErr error
}

// read opens the stream once, and reads until it is past the end or stands still.
func (r *eventReader) read(ctx context.Context) error {
	upTo := r.until.Time
	if r.until.Routed {
		// A router holds an event back until every shard has passed its time. Opening a stream makes the idle shards write a no-op,
		// which advances the cluster time. Opening it again at that later time also moves the shard that was ahead.
		if err := r.db.Watch(upTo).AwaitStart(ctx); err != nil {
			return err
		}
		now, err := r.db.Now(ctx)
		if err != nil {
			return err
		}
		upTo = now.Time
	}
	among := Command("$in", r.names)
	ofCollection := append(Command("ns.coll", among), r.only...)
	stages := bson.A{
		Command("$match", Command("$or", bson.A{ofCollection, Command("to.coll", among), Command("operationType", "dropDatabase")})),
		Command("$project", Command("clusterTime", 1, "operationType", 1, "in", "$ns.coll", "to", "$to.coll", "id", "$documentKey._id")),
	}
	opts := options.ChangeStream().SetStartAtOperationTime(&bson.Timestamp{T: r.covered.T, I: r.covered.I + 1}).SetBatchSize(eventsPerBatch).SetMaxAwaitTime(streamAwait)
	return r.db.openStream(ctx, stages, opts, upTo, func(ctx context.Context, stream *mongo.ChangeStream) error {
		for empty := 0; empty < emptyBatches && r.covered.Before(r.until.Time); {
			if stream.TryNext(ctx) {
				if empty, r.visitErr = 0, r.take(rawbson.Doc(stream.Current)); r.visitErr != nil {
					return r.visitErr
				}
				continue
			}
			if stream.Err() != nil {
				return stream.Err()
			}
			reached, err := reachedBy(stream, r.until)
			if err != nil {
				return err
			}
			if empty++; reached.After(r.covered) {
				r.covered, empty = reached, 0
			}
		}
		return nil
	})
}

func (r *eventReader) take(event rawbson.Value) error {
	var e Event
	for it := rawbson.Walk(event.Data); it.Next(); {
		switch string(it.Name()) {
		case "clusterTime":
			e.Time = timestamp(it.Value())
		case "operationType":
			kind := string(it.Value().Text())
			e.Insert, e.Delete = kind == "insert", kind == "delete"
		case "in":
			e.Collection = it.Value().Text()
		case "to":
			e.RenamedTo = it.Value().Text()
		case "id":
			e.ID = it.Value()
		}
	}
	if e.Time.After(r.until.Time) {
		r.covered = r.until.Time
		return nil
	}
	if r.covered = justBefore(e.Time); e.Collection == nil { // the stream ends here, and nothing after it can matter
		r.covered = r.until.Time
	}
	return r.visit(e)
}

// SetIdentity returns the replica set's id, which differs in a set that was restored from a backup of its files. It is empty if
// the user may not ask.
func (db *Database) SetIdentity(ctx context.Context) (string, error) {
	reply, err := db.ask(ctx, "admin", Command("replSetGetConfig", 1))
	if NotAllowed(err) {
		return "", nil
	}
	return fmt.Sprintf("%x", reply.Field("config").Field("settings").Field("replicaSetId").Data), err
}

// Oplog is how far back a replica set's log reaches.
type Oplog struct {
	Window time.Duration
	// Full means that it has begun to drop its oldest entries.
	Full bool
}

// Oplog returns the zero value through a router, and for a user who may not read the database `local`.
func (db *Database) Oplog(ctx context.Context) (Oplog, error) {
	now, err := db.Now(ctx)
	if err != nil || now.Routed || now.Time.IsZero() {
		return Oplog{}, err
	}
	reply, err := db.ask(ctx, "local", Command("find", "oplog.rs", "sort", Command("$natural", 1), "limit", 1, "singleBatch", true, "projection", Command("ts", 1, "o.msg", 1)))
	entries := firstBatch(reply)
	if NotAllowed(err) || err == nil && !entries.Next() {
		return Oplog{}, nil
	} else if err != nil {
		return Oplog{}, err
	}
	oldest := entries.Value()
	message := oldest.Field("o").Field("msg")
	return Oplog{
		Window: max(time.Duration(int64(now.Time.T)-int64(timestamp(oldest.Field("ts")).T)), 1) * time.Second,
		Full:   message.Type != rawbson.String || string(message.Text()) != "initiating set",
	}, nil
}
