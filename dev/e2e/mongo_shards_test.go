package e2e

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestShardedTargets(t *testing.T) {
	t.Parallel()
	cluster, err := servers.StartMongoCluster(t.Context(), 2)
	dbMust(t, err)
	t.Cleanup(func() { dbMust(t, cluster.Close()) })
	to := testkit.NewMongoOn(t, cluster.URL)
	admin := func(t *testing.T, format string, args ...any) {
		t.Helper()
		var command bson.D
		dbMust(t, bson.UnmarshalExtJSON(fmt.Appendf(nil, format, args...), false, &command))
		dbMust(t, to.Database.Client().Database("admin").RunCommand(t.Context(), command).Err())
	}
	admin(t, `{"enableSharding": %q, "primaryShard": "shard0"}`, to.Name)
	// byRegion puts the regions before "m" on one shard, and the rest on the other.
	byRegion := func(t *testing.T, collection string) {
		admin(t, `{"shardCollection": "%s.%s", "key": {"at.region": 1}}`, to.Name, collection)
		admin(t, `{"moveRange": "%s.%s", "min": {"at.region": "m"}, "max": {"at.region": {"$maxKey": 1}}, "toShard": "shard1"}`, to.Name, collection)
	}
	source := func(t *testing.T, collection, documents string) (*testkit.Mongo, dbJob) {
		from := testkit.NewMongo(t)
		dbCommand(t, from, `{"insert": "`+collection+`", "documents": [`+documents+`]}`)
		return from, dbJob{from: from.URL, to: to.URL}
	}

	t.Run("a sharded source has policies", func(t *testing.T) {
		byRegion(t, "books")
		policiesOnShards(t, to)
	})
	t.Run("shard keys are carried", func(t *testing.T) { wholeShardKeys(t, cluster.URL) })
	t.Run("replace is refused even for one chunk", func(t *testing.T) {
		admin(t, `{"shardCollection": "%s.one", "key": {"_id": 1}}`, to.Name)
		from, job := source(t, "one", `{"_id": 1}`)
		job.project(t, dbCopies("replace", "one")...).Run("run").WantExit(4).WantOutput("is sharded", "mode: sync")
		job.run(t, dbCopies("upsert", "one")...)
		testkit.EqualCollections(t, from, to, "one")
	})
	t.Run("a collection that is not sharded is replaced and undone", func(t *testing.T) {
		from, job := source(t, "plain", `{"_id": 1}`)
		run := job.run(t, dbCopies("replace", "plain")...)
		testkit.EqualCollections(t, from, to, "plain")
		run.project.Run("undo", run.id, "--yes").WantExit(0)
		dbWantDocuments(t, to, "plain")
	})
	t.Run("documents move between shards", func(t *testing.T) {
		byRegion(t, "c")
		dbCommand(t, to, `{"collMod": "c", "validator": {"v": {"$ne": "bad"}}}`)
		dbCommand(t, to, `{"insert": "c", "documents": [{"_id": 1, "at": {"region": "a"}}, {"_id": 2, "at": {"region": "a"}},
			{"_id": 3, "at": {"region": "z"}}, {"_id": 4}, {"_id": 5, "at": {"region": "a"}, "v": "old"}]}`)
		moved := []string{`{"_id":1,"at":{"region":"z"}}`, `{"_id":2,"at":{"region":"a"},"$price":1}`, `{"_id":3}`, `{"_id":4,"v":"new"}`}
		from, job := source(t, "c", fmt.Sprintf(`%s, %s, %s, %s, {"_id": 5, "at": {"region": "z"}, "v": "bad"}, {"_id": 6, "at": {"region": ["a"]}}`, moved[0], moved[1], moved[2], moved[3]))
		job.run(t, `{name: c, from: src.c, sink: dst, mode: upsert, runtime: {`+dbLetters+`}, to: {c: {columns: "*"}}}`).wantLetters("c 5", "c 6")
		dbWantDocuments(t, to, "c", append(moved, `{"_id":5,"at":{"region":"a"},"v":"old"}`)...)

		dbCommand(t, to, `{"insert": "c", "documents": [{"_id": 5, "at": {"region": "z"}}]}`) // a second shard takes the _id
		dbCommand(t, from, `{"delete": "c", "deletes": [{"q": {"_id": {"$gte": 5}}, "limit": 0}]}`)
		dbCommand(t, from, `{"update": "c", "updates": [{"q": {"_id": 1}, "u": {"at": {"region": "b"}}}]}`)
		t.Run("in a sync too", func(t *testing.T) {
			job.run(t, dbCopies("sync", "c")...)
			testkit.EqualCollections(t, from, to, "c")
		})
	})
	t.Run("a repeat deletes what was inserted before a kill", func(t *testing.T) {
		from := testkit.NewMongo(t)
		pagesFill(t, from, pagesRows, 32)
		j := &pagesJob{t: t, mongo: to, runtime: "batch_rows: 100, "} // one partition, so the kill comes within it
		j.Project = dbJob{from: from.URL, to: to.URL}.project(t, dbCopy("t"))
		j.Run("resume", j.kill()).WantExit(0)
		testkit.EqualCollections(t, from, to, "t")
	})
	t.Run("a sync deletes a measurement", func(t *testing.T) {
		from, target := testkit.NewMongo(t), testkit.NewMongoOn(t, cluster.URL)
		dbCommand(t, from, `{"create": "heat", "timeseries": {"timeField": "at", "metaField": "room"}}`)
		from.Insert("heat", `{"_id": 1, "at": {"$date": "2020-01-01T00:00:00Z"}, "room": 1}`, `{"_id": 2, "at": {"$date": "2020-01-01T00:00:00Z"}, "room": 2}`)
		project := uxProject(t, from.URL, target.URL)
		wholeCopy(t, project, 0)
		var server struct {
			Version []int `bson:"versionArray"`
		}
		if dbMust(t, target.Database.RunCommand(t.Context(), bson.M{"buildInfo": 1}).Decode(&server)); server.Version[0] >= 7 { // 6 can't delete one
			dbCommand(t, from, `{"delete": "heat", "deletes": [{"q": {"room": 1}, "limit": 0}]}`)
		}
		wholeCopy(t, project, 0, "--mode", "sync")
		testkit.EqualDumps(t, wholeListing(t, from), wholeListing(t, target))
	})
	t.Run("an insert gives no key to two shards", func(t *testing.T) {
		byRegion(t, "d")
		_, job := source(t, "d", `{"_id": 1, "k": 7, "at": {"region": "a"}}, {"_id": 2, "k": 7, "at": {"region": "z"}}`)
		run := job.run(t, `{name: d, from: src.d, sink: dst, runtime: {`+dbLetters+`}, to: {d: {key: [k], columns: {k: k, at: at}}}}`)
		run.wantLetters("d 2")
		dbWantDocuments(t, to, "d", `{"_id":7,"at":{"region":"a"}}`)
		run.project.Run("undo", run.id, "--yes").WantExit(0)
		dbWantDocuments(t, to, "d")
	})
}
