package e2e

import (
	"context"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func streamServer(t *testing.T, o servers.MongoOptions) *servers.Mongo {
	t.Helper()
	o.Members, o.CacheGB = max(o.Members, 1), 0.25
	return dbStartMongo(t, o)
}

// newLiveSource is newLiveSystem for a database with a log, which the shared MongoDB server lacks.
func newLiveSource(t *testing.T, kind string) liveSystem {
	if kind == "postgres" {
		return newLiveSystem(t, kind)
	}
	return liveSystem{mongo: testkit.NewMongoOn(t, streamServer(t, servers.MongoOptions{}).URL)}
}

// streamFixture is a followed move from a MongoDB database.
type streamFixture struct {
	*testkit.Project
	t      *testing.T
	source *testkit.Mongo
	target liveSystem
	run    string
}

func newStreamFixture(t *testing.T, serverURL, to string) *streamFixture {
	return &streamFixture{t: t, source: testkit.NewMongoOn(t, serverURL), target: newLiveSystem(t, to)}
}

func (f *streamFixture) plan(flows ...string) *testkit.Project {
	f.Project = liveProject(f.t, liveSystem{mongo: f.source}, f.target, flows...)
	return f.Project
}

// once starts a followed run, and leaves it open when it has caught up.
func (f *streamFixture) once(flows ...string) testkit.Result {
	f.t.Helper()
	result := f.plan(flows...).Run("run", "--once").WantExit(0)
	f.run = result.RunID()
	return result
}

func (f *streamFixture) follow(flows ...string) *testkit.Process {
	process := f.plan(flows...).Start("run", "--follow")
	f.run = awaitFollowing(process)
	return process
}

func (f *streamFixture) catchUp(flags ...string) testkit.Result {
	return f.Run(append([]string{"resume", "--once", f.run}, flags...)...)
}

func (f *streamFixture) cutOver(flags ...string) testkit.Result {
	return f.Run(append([]string{"cutover", "--yes", f.run}, flags...)...)
}

func (f *streamFixture) do(command string) {
	f.t.Helper()
	dbCommand(f.t, f.source, command)
}

func (f *streamFixture) admin(format string, args ...any) {
	f.t.Helper()
	var command bson.D
	dbMust(f.t, bson.UnmarshalExtJSON(fmt.Appendf(nil, format, args...), false, &command))
	dbMust(f.t, f.source.Database.Client().Database("admin").RunCommand(f.t.Context(), command).Err())
}

func (f *streamFixture) set(collection, filter, fields string) {
	f.t.Helper()
	f.do(fmt.Sprintf(`{"update": %q, "updates": [{"q": %s, "u": {"$set": %s}, "multi": true}]}`, collection, filter, fields))
}

func (f *streamFixture) remove(collection, filter string) {
	f.t.Helper()
	f.do(fmt.Sprintf(`{"delete": %q, "deletes": [{"q": %s, "limit": 0}]}`, collection, filter))
}

func (f *streamFixture) wantEqual(collections ...string) {
	f.t.Helper()
	testkit.EqualCollections(f.t, f.source, f.target.mongo, collections...)
}

// streamUser makes a user of a database, and returns the database as that user sees it. roles is JSON.
func streamUser(t *testing.T, db *testkit.Mongo, name, roles string) *testkit.Mongo {
	dbCommand(t, db, fmt.Sprintf(`{"createUser": %q, "pwd": "a-long-secret", "roles": %s}`, name, roles))
	seen, database := *db, *db.Mongo
	database.URL = dbEditURL(t, db.URL, func(u *url.URL) {
		query := u.Query()
		query.Set("authSource", db.Name)
		u.User, u.RawQuery = url.UserPassword(name, "a-long-secret"), query.Encode()
	})
	client, err := mongo.Connect(options.Client().ApplyURI(database.URL))
	dbMust(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	database.Database, seen.Mongo = client.Database(db.Name), &database
	return &seen
}

const codeWritesBlocked = 371

func streamBlocked(t *testing.T, db *testkit.Mongo) bool {
	t.Helper()
	_, err := db.Database.Collection("c").UpdateByID(t.Context(), 1, bson.M{"$inc": bson.M{"probes": 1}})
	if cause, ok := err.(mongo.ServerError); ok && cause.HasErrorCode(codeWritesBlocked) { //nolint:errorlint // the driver doesn't wrap it
		return true
	}
	dbMust(t, err)
	return false
}

// streamWriter inserts, updates and deletes documents of `c` until the fence or the test's end stops it.
type streamWriter struct {
	// kept counts the acknowledged inserts with `kept: true`, which are never deleted.
	kept atomic.Int64
	done chan struct{}
	// refusal is the error that ended it.
	refusal error
}

func streamWrite(t *testing.T, db *testkit.Mongo) *streamWriter {
	w := &streamWriter{done: make(chan struct{})}
	c := db.Database.Collection("c", options.Collection().SetWriteConcern(writeconcern.Majority()))
	go func() {
		defer close(w.done)
		for i := 0; w.refusal == nil; i++ {
			if _, w.refusal = c.InsertOne(t.Context(), bson.M{"_id": 1000 + i, "n": 0, "kept": true}); w.refusal == nil {
				w.kept.Add(1)
				_, w.refusal = c.BulkWrite(t.Context(), []mongo.WriteModel{
					mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 2 + i*7%50}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}).SetUpsert(true),
					mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": 2 + i*11%50}),
				})
			}
			time.Sleep(5 * time.Millisecond)
		}
	}()
	t.Cleanup(func() { <-w.done })
	return w
}

// awaitMore waits until the writer has made some more writes.
func (w *streamWriter) awaitMore(process *testkit.Process) {
	goal := w.kept.Load() + 20
	process.Await("more writes", func() bool { return w.kept.Load() >= goal })
}

// wantFenced checks that only the fence stopped the writer, and that a MongoDB target has all that it wrote.
func (w *streamWriter) wantFenced(f *streamFixture) {
	f.t.Helper()
	<-w.done
	if cause, ok := w.refusal.(mongo.ServerError); !ok || !cause.HasErrorCode(codeWritesBlocked) { //nolint:errorlint // the driver doesn't wrap it
		f.t.Fatalf("the writer ended with %v", w.refusal)
	}
	kept, err := f.target.mongo.Database.Collection("c").CountDocuments(f.t.Context(), bson.M{"kept": true})
	if dbMust(f.t, err); kept != w.kept.Load() {
		f.t.Errorf("the target has %d of %d acknowledged inserts", kept, w.kept.Load())
	}
	f.wantEqual("c")
}

// streamIndexes lists a collection's indexes, each with its uniqueness and expiry.
func streamIndexes(t *testing.T, db *testkit.Mongo, collection string) (text string) {
	t.Helper()
	indexes, err := db.Database.Collection(collection).Indexes().ListSpecifications(t.Context())
	dbMust(t, err)
	for _, index := range indexes[1:] {
		if text += " " + index.Name; index.Unique != nil && *index.Unique {
			text += "!"
		}
		if index.ExpireAfterSeconds != nil {
			text += fmt.Sprint("=", *index.ExpireAfterSeconds)
		}
	}
	return text
}
