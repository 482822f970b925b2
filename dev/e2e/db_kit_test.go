package e2e

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	dbLetters    = "on_error: dead_letter, max_errors: 100000"
	dbSinksState = "state: {backend: postgres, connection: dst}"
)

// dbJob is a config with the connections `src` and `dst`. Options and runtime are entries of a YAML
// map in braces. A batch has two records unless the runtime says otherwise.
type dbJob struct {
	from, to               string
	fromOptions, toOptions string
	runtime                string
}

var dbMongoPath = regexp.MustCompile(`^mongodb://[^/]*/([^?]*)`)

func dbConnection(name, address, more string) string {
	kind := "postgres"
	if match := dbMongoPath.FindStringSubmatch(address); match != nil {
		kind = "mongo, database: " + match[1]
	}
	return fmt.Sprintf("  - {name: %s, type: %s, url: \"${%s}\", %s}\n", name, kind, strings.ToUpper(name), more)
}

// project writes the config. Each flow is a YAML map in braces.
func (j dbJob) project(t *testing.T, flows ...string) *testkit.Project {
	t.Helper()
	if !strings.Contains(j.runtime, "batch_rows") {
		j.runtime = "batch_rows: 2, " + j.runtime
	}
	return testkit.NewProject(t, map[string]string{
		"ferry.yaml":       "version: 1\nname: test\n",
		"connections.yaml": "connections:\n" + dbConnection("src", j.from, j.fromOptions) + dbConnection("dst", j.to, j.toOptions),
		"runtime.yaml":     "runtime: {" + j.runtime + "}\n",
		"flows/all.yaml":   "flows:\n  - " + strings.ReplaceAll(strings.Join(flows, "\n  - "), "\t", "    ") + "\n",
	}).Setenv("SRC", j.from).Setenv("DST", j.to)
}

// run runs the flows, and wants a verified result.
func (j dbJob) run(t *testing.T, flows ...string) dbRun {
	t.Helper()
	project := j.project(t, flows...)
	return dbRun{t, project, project.Run("run").WantExit(0).WantOutput("verified").RunID()}
}

// dbFlow reads an entity into one target, in a flow of the target's name.
func dbFlow(mode, entity, target, definition string) string {
	return fmt.Sprintf("{name: %s, from: src.%s, sink: dst, mode: %s, to: {%[1]s: {%[4]s}}}", target, entity, mode, definition)
}

func dbCopies(mode string, entities ...string) (flows []string) {
	for _, entity := range entities {
		flows = append(flows, dbFlow(mode, entity, entity, `columns: "*"`))
	}
	return flows
}

func dbCopy(entity string) string { return dbCopies("insert", entity)[0] }

type dbRun struct {
	t       *testing.T
	project *testkit.Project
	id      string
}

type dbLetter struct {
	Flow, Column, Cause string
	Key                 json.RawMessage
}

// key is the letter's key as JSON.
func (l dbLetter) key() string { return string(l.Key) }

func (r dbRun) letters() (letters []dbLetter) {
	r.t.Helper()
	for line := range strings.Lines(r.project.Run("dead-letters", r.id, "--format", "json").WantExit(0).Stdout) {
		var letter dbLetter
		dbMust(r.t, json.Unmarshal([]byte(line), &letter))
		letters = append(letters, letter)
	}
	return letters
}

// wantLetters checks the dead letters, each given as its flow, key and column.
func (r dbRun) wantLetters(want ...string) {
	r.t.Helper()
	var got []string
	letters := r.letters()
	for _, letter := range letters {
		got = append(got, strings.TrimSpace(letter.Flow+" "+letter.key()+" "+letter.Column))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Errorf("dead letters: got %q, want %q\n%s", got, want, letters)
	}
}

type dbPartition struct {
	Read     int
	Attempts []json.RawMessage
}

// partitions are those of the first flow, from the report.
func (r dbRun) partitions() []dbPartition {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.project.Dir, ".ferry", "runs", r.id, "report.json"))
	dbMust(r.t, err)
	var report struct {
		Flows []struct{ Partitions []dbPartition }
	}
	dbMust(r.t, json.Unmarshal(text, &report))
	return report.Flows[0].Partitions
}

func dbMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dbBegin runs some SQL in a transaction that stays open, at most until the test ends.
func dbBegin(t *testing.T, db *testkit.Postgres, sql string) pgx.Tx {
	t.Helper()
	tx, err := db.Pool.Begin(t.Context())
	dbMust(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), sql)
	dbMust(t, err)
	return tx
}

// dbHold holds the locks that some SQL takes, until release is called.
func dbHold(t *testing.T, db *testkit.Postgres, sql string) (release func()) {
	t.Helper()
	tx := dbBegin(t, db, sql)
	return func() { _ = tx.Rollback(context.Background()) }
}

// dbStartMongo starts a deployment that lasts until the test ends.
func dbStartMongo(t *testing.T, o servers.MongoOptions) *servers.Mongo {
	t.Helper()
	server, err := servers.StartMongo(t.Context(), o)
	dbMust(t, err)
	dbCloseAtEnd(t, server)
	return server
}

// dbPostgres returns a scratch database in which some SQL has run.
func dbPostgres(t *testing.T, sql string) *testkit.Postgres {
	t.Helper()
	db := testkit.NewPostgres(t)
	db.Exec(sql)
	return db
}

// dbRole is a role that is no superuser. Make it before the databases that it is used in, so that it is dropped after them.
type dbRole string

func dbNewRole(t *testing.T) dbRole {
	t.Helper()
	role := "ferry_" + strings.ToLower(rand.Text()[:12])
	admin := func(sql string) {
		conn, err := pgx.Connect(context.Background(), os.Getenv(servers.PostgresVariable))
		dbMust(t, err)
		defer conn.Close(context.Background())
		_, err = conn.Exec(context.Background(), sql)
		dbMust(t, err)
	}
	admin("CREATE ROLE " + role + " LOGIN PASSWORD 'pw_" + role + "'")
	t.Cleanup(func() { admin("DROP ROLE " + role) })
	return dbRole(role)
}

// owns returns a scratch database of the role's, in which it has run some SQL.
func (r dbRole) owns(t *testing.T, sql string) *testkit.Postgres {
	t.Helper()
	db := testkit.NewPostgres(t)
	db.Exec(fmt.Sprintf("ALTER DATABASE %s OWNER TO %s; SET LOCAL ROLE %[2]s; %s", db.Name, r, sql))
	return db
}

func (r dbRole) url(t *testing.T, db *testkit.Postgres) string {
	return dbEditURL(t, db.URL, func(u *url.URL) { u.User = url.UserPassword(string(r), "pw_"+string(r)) })
}

func dbEditURL(t *testing.T, address string, edit func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(address)
	dbMust(t, err)
	edit(u)
	return u.String()
}

// dbRows counts a table's rows; -1 if it does not exist yet.
func dbRows(t *testing.T, db *testkit.Postgres, table string) (count int) {
	if db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM "+table).Scan(&count) != nil {
		return -1
	}
	return count
}

func dbDocuments(t *testing.T, db *testkit.Mongo, collection string) (documents []bson.Raw) {
	t.Helper()
	cursor, err := db.Database.Collection(collection).Find(t.Context(), bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))
	dbMust(t, err)
	dbMust(t, cursor.All(t.Context(), &documents))
	return documents
}

// dbWantDocuments checks a collection, in the order of its ids, against relaxed Extended JSON.
func dbWantDocuments(t *testing.T, db *testkit.Mongo, collection string, want ...string) {
	t.Helper()
	var got []string
	for _, document := range dbDocuments(t, db, collection) {
		text, err := bson.MarshalExtJSON(document, false, false)
		dbMust(t, err)
		got = append(got, string(text))
	}
	if !slices.Equal(got, want) {
		t.Errorf("`%s` has:\n%s\nwant:\n%s", collection, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// dbNumbered fills in a format with each number from 1 to count.
func dbNumbered(count int, format string) (texts []string) {
	for n := range count {
		texts = append(texts, fmt.Sprintf(format, n+1))
	}
	return texts
}

func dbCommand(t *testing.T, db *testkit.Mongo, command string) {
	t.Helper()
	var document bson.D
	dbMust(t, bson.UnmarshalExtJSON([]byte(command), false, &document))
	dbMust(t, db.Database.RunCommand(t.Context(), document).Err())
}
