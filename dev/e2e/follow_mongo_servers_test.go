package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/dev/servers"
)

func TestAStandaloneServerIsNotFollowed(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{CacheGB: 0.25})
	f := newStreamFixture(t, server.URL, "mongodb")
	f.source.Insert("c", `{"_id": 1}`)
	f.plan(liveCopy("c")).Run("plan", "--follow").WantExit(4).WantOutput("standalone", "rs.initiate()")
}

func TestTheWriteBlockFencesAMongoSource(t *testing.T) {
	t.Parallel()
	f := newStreamFixture(t, streamServer(t, servers.MongoOptions{Password: "root"}).URL, "mongodb")
	f.source.Insert("c", `{"_id": 1, "n": 0}`)
	f.do(`{"createRole": "finder", "roles": [], "privileges": [
		{"resource": {"db": "` + f.source.Name + `", "collection": ""}, "actions": ["find", "listCollections", "listIndexes", "collStats"]}]}`)
	application := streamUser(t, f.source, "application", `["readWrite"]`)
	f.Project = liveProject(t, liveSystem{mongo: streamUser(t, f.source, "ferry", `["finder"]`)}, f.target, liveCopy("c"))
	f.Run("plan", "--follow").WantExit(4).WantOutput(fmt.Sprintf(`db.getSiblingDB(%q).grantRolesToUser("ferry", [{role: "read", db: %[1]q}])`, f.source.Name))
	f.do(`{"grantRolesToUser": "ferry", "roles": ["read"]}`)
	process := f.Start("run", "--follow")
	f.run = awaitFollowing(process)

	f.cutOver().WantExit(4).WantOutput("--no-fence", `actions: ["setUserWriteBlockMode", "listDatabases"]`)
	f.admin(`{"createRole": "ferryFence", "roles": [], "privileges": [{"resource": {"cluster": true}, "actions": ["setUserWriteBlockMode", "listDatabases"]}]}`)
	f.do(`{"grantRolesToUser": "ferry", "roles": [{"role": "ferryFence", "db": "admin"}]}`)

	// The fence waits for an open transaction, and the timeout lets writes through again.
	dbMust(t, application.Database.Client().UseSession(t.Context(), func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		dbMust(t, session.StartTransaction())
		_, err := application.Database.Collection("c").InsertOne(ctx, bson.M{"_id": 0})
		dbMust(t, err)
		f.cutOver("--timeout", "1s").WantExit(6).WantOutput("writes were let through again")
		return session.CommitTransaction(ctx)
	}))

	w := streamWrite(t, application)
	w.awaitMore(process)
	f.cutOver().WantExit(0).WantOutput("the application may move")
	process.Wait().WantExit(0)
	w.wantFenced(f)
	if !streamBlocked(t, application) {
		t.Error("the fence did not outlive ferry")
	}
	if f.Run("cutover", f.run, "--reopen").WantExit(0); streamBlocked(t, application) {
		t.Error("the fence was not lifted")
	}

	// A block that the run did not set is not the run's to lift.
	f.admin(`{"setUserWriteBlockMode": 1, "global": true}`)
	if f.Run("undo", f.run, "--yes", "--force").WantExit(0); !streamBlocked(t, application) {
		t.Error("undo lifted another's block")
	}
	f.admin(`{"setUserWriteBlockMode": 1, "global": false}`)

	// With no fence, a user who can't see open transactions gets a verdict that says so.
	f.run = f.Run("run", "--once").WantExit(0).RunID()
	f.cutOver("--no-fence").WantExit(0).WantOutput("1 source was not checked for open transactions")

	// The block would also stop the application's writes to a target in the source's database.
	f.do(`{"grantRolesToUser": "ferry", "roles": ["readWrite", "dbAdmin"]}`)
	f.Write(map[string]string{"flows/all.yaml": liveFlows(`{name: beside, from: source.c, sink: source, to: {beside: {columns: "*"}}}`)})
	f.run = f.Run("run", "--once").WantExit(0).RunID()
	f.cutOver().WantExit(4).WantOutput("also has the run's targets", "--no-fence")
}

func TestAWriteThroughTheBlockGivesTheCutoverUp(t *testing.T) {
	t.Parallel()
	server := streamServer(t, servers.MongoOptions{Password: "root"})
	f := newStreamFixture(t, server.URL, "mongodb")
	f.source.Insert("c", `{"_id": 1, "n": 0}`)
	f.do(`{"createIndexes": "c", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}]}`)
	f.once(liveCopy("c"))
	process := f.Start("cutover", "--yes", f.run)
	for ended := false; !ended; {
		select {
		case <-process.Exited():
			ended = true
		default:
			f.do(`{"update": "c", "updates": [{"q": {}, "u": {"$inc": {"n": 1}}}], "writeConcern": {"w": 1}}`) // as root
		}
	}
	process.Wait().WantExit(6).WantOutput("was written to during the cutover")
	streamWantIndexes(t, f.target.mongo, "c", " at=2147483647")
	f.cutOver().WantExit(0)
	f.wantEqual("c")
	streamWantIndexes(t, f.target.mongo, "c", " at=60")
}

func TestFollowingOutlastsAnElection(t *testing.T) {
	t.Parallel()
	server := streamServer(t, servers.MongoOptions{Members: 3})
	f := newStreamFixture(t, server.URL, "mongodb")
	f.source.Insert("c", `{"_id": 1, "n": 0}`)
	w := streamWrite(t, f.source)
	process := f.follow(liveCopy("c"))
	primary, err := server.Primary(t.Context())
	dbMust(t, err)
	dbMust(t, primary.Kill())
	w.awaitMore(process)
	f.cutOver().WantExit(0)
	process.Wait().WantExit(0)
	w.wantFenced(f)
	f.Run("cutover", f.run, "--reopen").WantExit(0)
}

func TestARolledOverOplogStopsFollowing(t *testing.T) {
	t.Parallel()
	// The server trims its oplog only up to the last checkpoint.
	f := newStreamFixture(t, streamServer(t, servers.MongoOptions{OplogMB: 1, Args: []string{"--syncdelay", "1"}}).URL, "mongodb")
	f.source.Insert("c", `{"_id": 1}`, `{"_id": 2}`)
	// rollOver writes to another collection until the oplog has lost all that it has now.
	rollOver := func(meanwhile func()) {
		edge := func(order int) bson.Timestamp {
			reply, err := f.source.Database.Client().Database("local").RunCommand(t.Context(),
				bson.D{{Key: "find", Value: "oplog.rs"}, {Key: "sort", Value: bson.M{"$natural": order}}, {Key: "limit", Value: 1}}).Raw()
			dbMust(t, err)
			seconds, count := reply.Lookup("cursor", "firstBatch", "0", "ts").Timestamp()
			return bson.Timestamp{T: seconds, I: count}
		}
		for last := edge(-1); !edge(1).After(last); {
			f.source.Insert("noise", `{"text": "`+strings.Repeat("x", 100_000)+`"}`)
			meanwhile()
		}
	}

	// Rounds that find nothing keep the position moving.
	f.once(liveCopy("c"))
	rollOver(func() { f.catchUp().WantExit(0) })

	f.remove("c", `{"_id": 1}`)
	rollOver(func() { time.Sleep(50 * time.Millisecond) })
	f.Run("plan", "--follow", "--mode", "sync").WantOutput("the oplog reaches back only")
	f.catchUp().WantExit(8).WantOutput("the oplog no longer reaches back", "--accept-changes")
	f.catchUp("--accept-changes").WantExit(0)
	f.wantEqual("c")
}

func TestFollowingAShardedCluster(t *testing.T) {
	t.Parallel()
	cluster, err := servers.StartMongoCluster(t.Context(), 2)
	dbMust(t, err)
	t.Cleanup(func() { dbMust(t, cluster.Close()) })
	f := newStreamFixture(t, cluster.URL, "mongodb")
	name := f.source.Name
	f.admin(`{"enableSharding": %q, "primaryShard": "shard0"}`, name)
	f.admin(`{"shardCollection": "%s.c", "key": {"_id": "hashed"}}`, name)
	f.admin(`{"shardCollection": "%s.regional", "key": {"region": 1}}`, name)
	moveTo := func(shard string) {
		f.admin(`{"moveRange": "%s.regional", "min": {"region": "m"}, "max": {"region": {"$maxKey": 1}}, "toShard": %q}`, name, shard)
	}
	moveTo("shard1")
	f.source.Insert("c", `{"_id": 1, "n": 0}`)
	f.source.Insert("regional", `{"_id": 1, "region": "a"}`, `{"_id": 2, "region": "z"}`)
	if result := f.once(liveCopy("c"), liveCopy("regional")); strings.Contains(result.String(), "synced at cutover") {
		t.Fatal(result)
	}

	f.source.Insert("regional", `{"_id": 1, "region": "z"}`)
	if result := f.catchUp().WantOutput("several shards have a document of `regional` with the `_id` 1"); result.Exit == 0 {
		t.Fatal(result)
	}
	f.remove("regional", `{"_id": 1, "region": "z"}`)

	w := streamWrite(t, f.source)
	process := f.Start("resume", f.run)
	awaitFollowing(process)
	_, err = f.source.Database.Collection("regional").UpdateOne(t.Context(), bson.M{"_id": 1, "region": "a"}, bson.M{"$set": bson.M{"region": "y"}})
	dbMust(t, err)
	w.awaitMore(process)
	f.cutOver().WantExit(0)
	process.Wait().WantExit(0)
	w.wantFenced(f)
	f.wantEqual("regional")
	f.Run("cutover", f.run, "--reopen").WantExit(0)
}
