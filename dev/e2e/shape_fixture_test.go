package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// shapeFixture is a project with a connection `shop` to MongoDB and, in one PostgreSQL database,
// `legacy` to the schema of that name and `warehouse` to the schema public.
type shapeFixture struct {
	*testkit.Project
	t    *testing.T
	db   *testkit.Postgres
	shop *testkit.Mongo
}

func newShapeFixture(t *testing.T, flows string) *shapeFixture {
	t.Helper()
	f := &shapeFixture{t: t, db: testkit.NewPostgres(t), shop: testkit.NewMongo(t)}
	f.db.Exec("CREATE SCHEMA legacy")
	f.Project = testkit.NewProject(t, map[string]string{"ferry.yaml": "version: 1\nname: shapes\nparams: {tenant: 1, label: plain}\n"})
	f.Setenv("PG_URL", f.db.URL).Setenv("MONGO_URL", f.shop.URL)
	return f.infer("auto").flows(flows)
}

func (f *shapeFixture) infer(documents string) *shapeFixture {
	f.Write(map[string]string{"connections.yaml": `connections:
  - {name: shop, type: mongo, url: "${MONGO_URL}", database: ` + f.shop.Name + `, infer: ` + documents + `}
  - {name: legacy, type: postgres, url: "${PG_URL}", schema: legacy}
  - {name: warehouse, type: postgres, url: "${PG_URL}"}`})
	return f
}

func (f *shapeFixture) flows(yaml string) *shapeFixture {
	f.Write(map[string]string{"flows/all.yaml": yaml})
	return f
}

func (f *shapeFixture) runtime(settings string) *shapeFixture {
	f.Write(map[string]string{"runtime.yaml": "runtime: {" + settings + "}\n"})
	return f
}

// rows counts those of a table, which need not exist yet.
func (f *shapeFixture) rows(table string) (count int) {
	f.t.Helper()
	if f.db.Text("SELECT to_regclass($1)", table) != "NULL" {
		dbMust(f.t, f.db.Pool.QueryRow(f.t.Context(), "SELECT count(*) FROM "+table).Scan(&count))
	}
	return count
}

// kill starts a command, kills it once a table has gained rows, and returns the run's id.
func (f *shapeFixture) kill(table string, args ...string) string {
	f.t.Helper()
	before, process := f.rows(table), f.Start(args...)
	process.Await("a commit", func() bool { return f.rows(table) > before })
	return process.Kill().WantExit(-1).RunID()
}

// documents returns a collection in the order of _id, as relaxed Extended JSON with one on each line.
func (f *shapeFixture) documents(collection string) string {
	f.t.Helper()
	cursor, err := f.shop.Database.Collection(collection).Find(f.t.Context(), bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))
	dbMust(f.t, err)
	var lines []string
	for cursor.Next(f.t.Context()) {
		text, err := bson.MarshalExtJSON(cursor.Current, false, false)
		dbMust(f.t, err)
		lines = append(lines, string(text))
	}
	dbMust(f.t, cursor.Err())
	return strings.Join(lines, "\n")
}

func (f *shapeFixture) wantCounts(run string, read, written, filtered, rejected int) {
	f.t.Helper()
	r := f.Report(run)
	shapeWant(f.t, "read, written, filtered and rejected", fmt.Sprint(r.Read, r.Written, r.Filtered, r.Rejected), fmt.Sprint(read, written, filtered, rejected))
}

func shapeWant(t *testing.T, what, got string, lines ...string) {
	t.Helper()
	if want := strings.Join(lines, "\n"); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", what, got, want)
	}
}

// shapeFile reads a file of the repository.
func shapeFile(t *testing.T, path string) string {
	t.Helper()
	root, err := workspace.Root()
	dbMust(t, err)
	text, err := os.ReadFile(filepath.Join(root, path))
	dbMust(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}
