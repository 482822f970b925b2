package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/internal/mongoose"
	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

var (
	mongooseSeed  = flag.Uint64("mongoose-seed", 0, "is added to the seeds of the Mongoose example's tests")
	mongooseScale = flag.Float64("mongoose-scale", 0.5, "the thousands of documents in those tests")
)

// magazine is examples/mongoose with generated data, and the outcome that the oracle expects.
type magazine struct {
	*testkit.Project
	t      *testing.T
	source *testkit.Mongo
	target *testkit.Postgres
	want   *mongoose.Outcome
}

func newMagazine(t *testing.T, source *testkit.Mongo, seed uint64) *magazine {
	t.Helper()
	m := &magazine{Project: testkit.NewProject(t, nil), t: t, source: source, target: testkit.NewPostgres(t)}
	dir, err := mongoose.Dir()
	dbMust(t, err)
	dbMust(t, os.CopyFS(filepath.Join(m.Dir, "ferry"), os.DirFS(filepath.Join(dir, "ferry"))))
	m.Setenv("MONGO_URL", source.URL).Setenv("MONGO_DATABASE", source.Name).Setenv("DATABASE_URL", m.target.URL)
	schema, err := mongoose.Schema()
	dbMust(t, err)
	m.target.Exec(schema)
	dbMust(t, mongoose.Generate(t.Context(), source.Database, seed+*mongooseSeed, *mongooseScale))
	m.want, err = mongoose.Expect(t.Context(), source.Database)
	dbMust(t, err)
	return m
}

// tune adds settings to the example's runtime, which must not have them.
func (m *magazine) tune(settings ...string) {
	m.Write(map[string]string{"runtime.yaml": shapeFile(m.t, "examples/mongoose/ferry/runtime.yaml") + "  " + strings.Join(settings, "\n  ") + "\n"})
}

func (m *magazine) wantRows() {
	m.t.Helper()
	difference, err := m.want.Difference(m.t.Context(), m.target.Pool)
	dbMust(m.t, err)
	if difference != "" {
		m.t.Fatalf("the target differs from the oracle:\n%s", difference)
	}
}

// rethink asks the oracle again after the source has changed. Ids that were given must last, and only new keys take theirs from ferry.
func (m *magazine) rethink() {
	m.t.Helper()
	earlier := m.want.IDs
	var err error
	m.want, err = mongoose.Expect(m.t.Context(), m.source.Database)
	dbMust(m.t, err)
	tables := map[string]bool{}
	for ref := range m.want.IDs {
		if earlier[ref] == 0 {
			tables[ref.Table] = true
		}
	}
	clear(m.want.IDs)
	for table := range tables {
		for _, entry := range testkit.JSONLines[struct {
			Key string
			ID  int64
		}](m.Project, "ids", table) {
			m.want.IDs[mongoose.Ref{Table: table, Key: entry.Key}] = entry.ID
		}
	}
	maps.Copy(m.want.IDs, earlier)
}

// magazineFlow is what a report and a dry run both say of a flow.
type magazineFlow struct {
	Name                              string
	Read, Written, Filtered, Rejected int
	Adjusted                          map[string]int
}

// wantAccounts checks that a run lists and counts every record and row that the oracle rejects or adjusts. It returns the report's flows.
func (m *magazine) wantAccounts(run string) []magazineFlow {
	m.t.Helper()
	type line struct {
		Flow, Kind, Target string
		Key                bson.ObjectID
	}
	var rejected, adjusted []string
	for _, l := range testkit.JSONLines[line](m.Project, "dead-letters", run) {
		rejected = append(rejected, l.Flow+" "+l.Key.Hex())
	}
	for _, l := range testkit.JSONLines[line](m.Project, "adjusted", run) {
		adjusted = append(adjusted, strings.Join([]string{l.Kind, l.Flow, l.Key.Hex(), l.Target}, " "))
	}
	shapeWant(m.t, "dead letters", mongoose.ListDifference(m.want.Rejected, rejected))
	shapeWant(m.t, "adjusted rows", mongoose.ListDifference(m.want.Adjusted, adjusted))

	var report struct {
		Flows      []magazineFlow
		Exceptions []struct {
			Kind  string
			Count int
		}
	}
	dbMust(m.t, json.Unmarshal([]byte(m.RunFile(run, "report.json")), &report))
	want, got := map[string]int{"records_rejected": len(m.want.Rejected)}, map[string]int{}
	for _, one := range m.want.Adjusted {
		want[map[string]string{"merged": "rows_merged", "nulled": "orphans_nulled", "skipped": "orphans_skipped"}[strings.Fields(one)[0]]]++
	}
	for _, exception := range report.Exceptions {
		got[exception.Kind] = exception.Count
	}
	for kind, count := range want {
		if got[kind] != count {
			m.t.Errorf("the verdict has %d of %s, want %d; it has %v", got[kind], kind, count, got)
		}
	}
	return report.Flows
}

func (m *magazine) update(collection string, filter, change bson.M) {
	m.t.Helper()
	result, err := m.source.Database.Collection(collection).UpdateOne(m.t.Context(), filter, change)
	dbMust(m.t, err)
	if result.MatchedCount == 0 {
		m.t.Fatalf("`%s` has nothing like %v", collection, filter)
	}
}

func (m *magazine) remove(collection string, filter bson.M) {
	m.t.Helper()
	dbMust(m.t, m.source.Database.Collection(collection).FindOneAndDelete(m.t.Context(), filter).Err())
}

// idOf is the _id of a generated document, which holds its index in its last bytes.
func (m *magazine) idOf(collection string, index int) bson.ObjectID {
	m.t.Helper()
	var found struct {
		ID bson.ObjectID `bson:"_id"`
	}
	filter := bson.M{"$expr": bson.M{"$regexMatch": bson.M{"input": bson.M{"$toString": "$_id"}, "regex": fmt.Sprintf("%08x$", index)}}}
	dbMust(m.t, m.source.Database.Collection(collection).FindOne(m.t.Context(), filter).Decode(&found))
	return found.ID
}

// liveOn makes changes of the kinds that move winners, make orphans and bring them back.
func (m *magazine) liveOn() {
	m.t.Helper()
	user := func(index int) bson.M { return bson.M{"_id": m.idOf("users", index)} }
	post := func(index int) bson.M { return bson.M{"_id": m.idOf("posts", index)} }
	m.update("users", user(0), bson.M{"$set": bson.M{"email": "READER1@example.com", "lastLoginAt": "2031-01-01T00:00:00.000Z"}})
	m.update("users", user(3), bson.M{"$set": bson.M{"email": "moved@example.com"}})
	m.update("users", user(21), bson.M{"$set": bson.M{"email": "found@example.com"}})
	m.update("users", user(4), bson.M{"$unset": bson.M{"email": ""}})
	m.remove("users", user(5))
	m.remove("admins", bson.M{"_id": m.idOf("admins", 1)})
	m.remove("categories", bson.M{"_id": m.idOf("categories", 0)})
	m.remove("fs.files", bson.M{"_id": m.idOf("fs.files", 0)})
	m.remove("posts", post(0))
	m.update("posts", post(1), bson.M{"$set": bson.M{"deleted": true}})
	m.update("posts", bson.M{"deleted": true, "_id": bson.M{"$gt": m.idOf("posts", 20)}}, bson.M{"$set": bson.M{"deleted": false, "comments": bson.A{}}})
	// The older post takes a slug from the newer.
	var taken struct{ Slug string }
	dbMust(m.t, m.source.Database.Collection("posts").FindOne(m.t.Context(), post(41)).Decode(&taken))
	m.update("posts", post(3), bson.M{"$set": bson.M{"slug": taken.Slug, "tags": bson.A{"Brand new", "travel"}, "title": bson.M{"ko": "차"}}})
	reply := bson.M{"_id": bson.NewObjectID(), "author": m.idOf("users", 3).Hex(), "body": "Yes", "createdAt": "01/02/2025"}
	m.update("posts", post(42), bson.M{"$set": bson.M{"comments": bson.A{
		bson.M{"_id": bson.NewObjectID(), "author": m.idOf("users", 0), "body": "Hi", "createdAt": int64(1738368000000), "replies": bson.A{reply}},
	}}})
	m.source.Insert("likes", fmt.Sprintf(`{"user": %q, "post": %q}`, m.idOf("users", 21).Hex(), m.idOf("posts", 3).Hex()))
}

func TestMongooseExampleEqualsItsOracle(t *testing.T) {
	t.Parallel()
	m := newMagazine(t, testkit.NewMongo(t), 1)
	for _, table := range mongoose.Tables {
		if len(m.want.Rows[table]) == 0 {
			t.Errorf("the oracle has no rows for %s", table)
		}
	}
	dry := testkit.JSONLines[struct{ Flows []magazineFlow }](m.Project, "run", "--dry-run")
	m.target.Want(`SELECT count(*), (SELECT is_called FROM "User_id_seq") FROM "User"`, "0|f")
	run := m.Run("run").WantExit(0).WantOutput("verified, except").RunID()
	m.wantRows()
	shapeWant(t, "the dry run's counts", fmt.Sprint(dry[len(dry)-1].Flows), fmt.Sprint(m.wantAccounts(run)))
	m.target.Want(`SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated AND connamespace = 'public'::regnamespace`, "16")
	m.target.Want(`SELECT nextval('"Post_id_seq"') > max(id) FROM "Post"`, "t")
	m.target.Want(`SELECT count(*) FROM pg_class WHERE relkind IN ('r', 'v', 'm') AND relnamespace = 'public'::regnamespace`, "11")
	m.Run("verify", run).WantExit(0)
	// A comparison has no run, and so no dead letters that would excuse the records that can't be loaded.
	if compared := m.Run("compare").WantExit(7); strings.Count(compared.Stdout, " 0      0          0\n") != len(mongoose.Tables) || strings.Count(compared.Stderr, "error[") != strings.Count(compared.Stderr, " unloadable ") {
		t.Errorf("want equal tables from %v", compared)
	}

	m.target.Exec(`UPDATE "Comment" SET "authorId" = NULL WHERE id = (SELECT min(id) FROM "Comment" WHERE "authorId" IS NOT NULL)`)
	m.Run("verify", run).WantExit(7).WantOutput("Comment")
	m.Run("compare").WantExit(7).WantOutput("authorId")
}

func TestMongooseExampleIsTheSameForAnyWorkersAndAfterKills(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings []string
		killsAt  []string
	}{
		"one worker":   {settings: []string{"workers: 1", "partition_rows: 45", "batch_rows: 7", "push_down: false"}},
		"many workers": {settings: []string{"workers: 8", "partition_rows: 20", "memory_budget: 256KiB"}},
		"kills":        {[]string{"workers: 3", "partition_rows: 12", "lease: 1s"}, []string{"User", "Comment", "Like"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMagazine(t, testkit.NewMongo(t), 2)
			m.tune(c.settings...)
			for _, table := range c.killsAt {
				process := m.Start("run", "--id", "move")
				process.Await("rows in "+table, func() bool { return m.target.Text(`SELECT EXISTS (TABLE "`+table+`")`) == "t" })
				process.Kill().WantExit(-1)
			}
			run := m.Run("run", "--id", "move").WantExit(0).RunID()
			m.wantRows()
			m.wantAccounts(run)
		})
	}
}

func TestMongooseExampleIsRetriedAndSynced(t *testing.T) {
	t.Parallel()
	m := newMagazine(t, testkit.NewMongo(t), 3)
	run := m.Run("run").WantExit(0).RunID()

	// Mending an account and a file brings back what refers to them.
	m.update("users", bson.M{"_id": m.idOf("users", 21)}, bson.M{"$set": bson.M{"email": "Mended@example.com"}})
	m.source.Insert("fs.chunks", fmt.Sprintf(`{"files_id": {"$oid": %q}, "n": 1, "data": {"$binary": {"base64": "%sAA==", "subType": "00"}}}`,
		m.idOf("fs.files", 3).Hex(), strings.Repeat("AAAA", 341)))
	before := len(m.want.Rejected)
	m.Run("retry", "--dead-letters", run).WantExit(0)
	if m.rethink(); len(m.want.Rejected) > before-2 {
		t.Errorf("the mending left %d of %d dead letters", len(m.want.Rejected), before)
	}
	m.wantRows()
	m.wantAccounts(run)

	m.liveOn()
	run = m.Run("run", "--mode", "sync").WantExit(0).RunID()
	m.rethink()
	m.wantRows()
	m.wantAccounts(run)
}

func TestMongooseExampleIsFollowedAndCutOver(t *testing.T) {
	t.Parallel()
	m := newMagazine(t, testkit.NewMongoOn(t, streamServer(t, servers.MongoOptions{}).URL), 4)
	plan := m.Run("plan", "--follow").WantExit(0).WantOutput("mixed: lastLoginAt")
	for _, flow := range []string{"users", "admins", "payments", "categories", "files", "posts", "likes"} {
		plan.WantOutput("flow " + flow + "\n  synced at cutover: ")
	}
	if strings.Contains(plan.Stdout, "payer.lastLoginAt") {
		t.Error("the plan lists a mixed field that the join doesn't read")
	}
	run := m.Run("run", "--once").WantExit(0).RunID()
	m.wantRows()
	m.liveOn()
	m.Run("resume", "--once", run).WantExit(0)
	m.Run("cutover", "--yes", run).WantExit(0)
	// The fence would keep the database from being dropped.
	defer func() { m.Run("cutover", "--reopen", "--yes", run).WantExit(0) }()
	m.rethink()
	m.wantRows()
	m.wantAccounts(run)
}
