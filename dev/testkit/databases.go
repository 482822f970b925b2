package testkit

import (
	"os"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/scratch"
	"github.com/ferry-migrate/ferry/dev/servers"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sharedURL(t testing.TB, variable string) string {
	t.Helper()
	url := os.Getenv(variable)
	if url == "" {
		t.Fatalf("%s is not set; use `make test`, or `go run ./dev/cmd/withservers go test ...`", variable)
	}
	return url
}

func cleanUp(t testing.TB, undo func() error) {
	t.Cleanup(func() {
		if err := undo(); err != nil {
			t.Error(err)
		}
	})
}

// Postgres is a scratch database, with its Name, its URL and a Pool.
type Postgres struct {
	*scratch.Postgres
	t testing.TB
}

// NewPostgres creates an empty database on the shared server.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	return NewPostgresOn(t, sharedURL(t, servers.PostgresVariable))
}

// NewPostgresOn creates an empty database on a server, which must be running when the test ends.
func NewPostgresOn(t testing.TB, serverURL string) *Postgres {
	t.Helper()
	db, err := scratch.NewPostgres(t.Context(), serverURL)
	check(t, err)
	cleanUp(t, db.Drop)
	return &Postgres{db, t}
}

// Exec runs a statement, or several if there are no arguments.
func (db *Postgres) Exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.Pool.Exec(db.t.Context(), sql, args...)
	check(db.t, err)
}

// Text returns a query's result with `|` between values, a newline between rows, and NULL for a null.
func (db *Postgres) Text(query string, args ...any) string {
	db.t.Helper()
	_, rows, err := db.Postgres.Text(db.t.Context(), query, args...)
	check(db.t, err)
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = strings.Join(row, "|")
	}
	return strings.Join(lines, "\n")
}

// Want checks that the Text of a query is these lines.
func (db *Postgres) Want(query string, lines ...string) {
	db.t.Helper()
	if got, want := db.Text(query), strings.Join(lines, "\n"); got != want {
		db.t.Errorf("%s\ngot:\n%s\nwant:\n%s", query, got, want)
	}
}

// EqualQueries checks that two queries give the same rows, as text, in any order and equally often.
func EqualQueries(t testing.TB, want *Postgres, wantQuery string, got *Postgres, gotQuery string) {
	t.Helper()
	difference, err := scratch.Difference(t.Context(),
		scratch.Query{DB: want.Postgres, SQL: wantQuery}, scratch.Query{DB: got.Postgres, SQL: gotQuery})
	check(t, err)
	if difference != "" {
		t.Errorf("%s: %s", gotQuery, difference)
	}
}

// EqualTables is EqualQueries for whole tables, named as in SQL.
func EqualTables(t testing.TB, want, got *Postgres, tables ...string) {
	t.Helper()
	for _, table := range tables {
		EqualQueries(t, want, "TABLE "+table, got, "TABLE "+table)
	}
}

// Mongo is a scratch database, with its Name, its URL and the driver's Database.
type Mongo struct {
	*scratch.Mongo
	t testing.TB
}

// NewMongo names an empty database on the shared server.
func NewMongo(t testing.TB) *Mongo {
	t.Helper()
	return NewMongoOn(t, sharedURL(t, servers.MongoVariable))
}

// NewMongoOn names an empty database on a server, which must be running when the test ends.
func NewMongoOn(t testing.TB, serverURL string) *Mongo {
	t.Helper()
	db, err := scratch.NewMongo(serverURL)
	check(t, err)
	cleanUp(t, db.Drop)
	return &Mongo{db, t}
}

// Insert adds documents written in Extended JSON to a collection.
func (db *Mongo) Insert(collection string, documents ...string) {
	db.t.Helper()
	check(db.t, db.Mongo.Insert(db.t.Context(), collection, documents))
}

// EqualCollections checks that collections hold the same documents, byte for byte, in any order.
func EqualCollections(t testing.TB, want, got *Mongo, collections ...string) {
	t.Helper()
	for _, collection := range collections {
		wantDigest, err := want.Digest(t.Context(), collection)
		check(t, err)
		gotDigest, err := got.Digest(t.Context(), collection)
		check(t, err)
		if wantDigest != gotDigest {
			t.Errorf("the documents of `%s` differ: want %d, got %d", collection, wantDigest.Count, gotDigest.Count)
		}
	}
}
