// Package server is the connector's only way to a MongoDB server. Every error that it returns has a [registry.ErrorKind].
//
//   - To connect, check a URL with [ParseURL] and pass it to [Open]. The first command dials.
//   - To run a command, build it with [Command]. [Database.Write] waits until the change is durable, and [Database.Ask] does not.
//   - To read documents, use [Database.Find], [Database.Aggregate] or [Database.FindKeys]. A [Pace] sizes their batches.
//   - To read a collection in parallel, cut it with [Database.Partition] and read each part with [Database.Scan].
//   - To see what a database has, use [Database.Catalog], [Database.Indexes] and [Database.Stats].
//   - To learn of changes, use [Database.Events] for each one, or a [Watch] for whether a collection had any.
package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// Database is one database on a server, to which it connects on first use. It is safe for concurrent use.
type Database struct {
	Name string

	url            URL
	maxConnections int
	// opening is a random name for this call of Open. Through a router it serves as the [Moment].Incarnation.
	opening string

	// reinsertWatches has a *reinsertWatch for each collection that is read by ranges of record ids.
	reinsertWatches sync.Map

	mu      sync.Mutex
	session *session // the attempt to connect that is under way, or that succeeded
}

// session is one attempt to connect. All the goroutines that wait for it share its outcome.
type session struct {
	done    chan struct{}
	cancel  context.CancelFunc
	client  *mongo.Client
	address string
	// router means that the server is a sharded cluster's.
	router bool
	// durable is the write concern under which a write outlasts a crash of the server.
	durable bson.D
	// roundTrip is how long the server takes to answer when it has nothing to do.
	roundTrip time.Duration
	err       error
}

// Open does no I/O. A maxConnections of zero leaves the pool's size to the URL.
func Open(url URL, name string, maxConnections int) *Database {
	return &Database{Name: name, url: url, maxConnections: maxConnections, opening: rand.Text()}
}

func (db *Database) connect(ctx context.Context) (*session, error) {
	db.mu.Lock()
	s := db.session
	if s == nil {
		dialing, cancel := context.WithCancel(context.Background())
		s = &session{done: make(chan struct{}), cancel: cancel}
		db.session = s
		go db.dial(dialing, s)
	}
	db.mu.Unlock()
	select {
	case <-s.done:
		return s, s.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (db *Database) dial(ctx context.Context, s *session) {
	defer close(s.done)
	defer s.cancel()
	if s.client, s.err = db.newClient(ctx); s.err == nil {
		if s.err = db.greet(ctx, s); s.err != nil {
			_ = s.client.Disconnect(ctx) // the first error is the one that matters
		}
	}
	if s.err != nil {
		s.err = db.explainDial(s.err)
		db.mu.Lock()
		db.session = nil
		db.mu.Unlock()
	}
}

// newClient makes the driver's client. The driver's DNS queries take no context, so they run in a goroutine that can be
// abandoned.
func (db *Database) newClient(ctx context.Context) (*mongo.Client, error) {
	resolved := make(chan *options.ClientOptions, 1)
	go func() { resolved <- db.url.clientOptions(db.maxConnections) }()
	select {
	case opts := <-resolved:
		return mongo.Connect(opts)
	case <-time.After(connectTimeout):
		return nil, errors.New("the DNS lookup timed out")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close frees the connections.
func (db *Database) Close() error {
	db.mu.Lock()
	s := db.session
	db.mu.Unlock()
	if s == nil {
		return nil
	}
	s.cancel()
	<-s.done
	if s.err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return s.client.Disconnect(ctx)
}

// Locate implements [registry.Locator].
func (db *Database) Locate(ctx context.Context, name string) (string, error) {
	s, err := db.connect(ctx)
	if err != nil {
		return "", err
	}
	return "mongodb://" + s.address + "/" + db.Name + "." + name, nil
}

// IsFar reports whether the server is so far away that a cursor spends most of its time waiting for the network.
func (db *Database) IsFar(ctx context.Context) bool {
	s, err := db.connect(ctx)
	return err == nil && s.roundTrip > 10*time.Millisecond
}

// AppendNativeJSON implements [registry.NativeRenderer].
func (*Database) AppendNativeJSON(dst []byte, _ *registry.Native, native []byte) []byte {
	value, err := rawbson.FromNative(native)
	if err != nil {
		return fmt.Appendf(dst, `{"$bson":"%x"}`, native)
	}
	return rawbson.AppendAnyJSON(dst, value)
}

// Command builds a document from names and values in turn. A [rawbson.Value] goes in as it is.
func Command(pairs ...any) bson.D { return With(nil, pairs...) }

// With adds names and values to a copy of a document.
func With(document bson.D, pairs ...any) bson.D {
	document = slices.Clip(document)
	for pair := range slices.Chunk(pairs, 2) {
		value := pair[1]
		if raw, ok := value.(rawbson.Value); ok {
			value = bson.RawValue{Type: bson.Type(raw.Type), Value: raw.Data}
		}
		document = append(document, bson.E{Key: pair[0].(string), Value: value})
	}
	return document
}

// Write runs a command that changes something, and waits until a majority has the change on disk.
func (db *Database) Write(ctx context.Context, command bson.D) error {
	return db.write(ctx, db.Name, command)
}

func (db *Database) write(ctx context.Context, database string, command bson.D) error {
	s, err := db.connect(ctx)
	if err != nil {
		return err
	}
	return classify(ctx, s.client.Database(database).RunCommand(ctx, With(command, "writeConcern", s.durable)).Err())
}

// Rename puts a collection in the place of another, in one step.
func (db *Database) Rename(ctx context.Context, from Collection, to string) error {
	return db.write(ctx, "admin", from.Pin(Command("renameCollection", db.Name+"."+from.Name, "to", db.Name+"."+to, "dropTarget", true)))
}

// WriteEach runs an unordered insert, update or delete. It returns the errors that single documents caused, such as a duplicate
// key. Any other error fails the whole call.
func (db *Database) WriteEach(ctx context.Context, command bson.D) ([]mongo.WriteError, error) {
	err := db.Write(ctx, With(command, "ordered", false))
	failure, ok := errors.AsType[mongo.WriteException](err)
	if !ok || failure.WriteConcernError != nil {
		return nil, err
	}
	for _, each := range failure.WriteErrors {
		if !slices.Contains(documentCodes, each.Code) {
			return nil, classify(ctx, each)
		}
	}
	return failure.WriteErrors, nil
}
