package e2e

import (
	"strconv"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// A primary with an arbiter stays up when its secondary goes down, and from then on no write reaches a majority.
func TestPagesOfAReplicaSetThatLosesItsMajorityAreAllRead(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Members: 1, TestCommands: true})
	source, target := testkit.NewMongoOn(t, server.URL), testkit.NewPostgres(t)
	pagesFill(t, source, pagesRows, 512)
	target.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
	job := dbJob{from: source.URL, to: target.URL, runtime: "partition_rows: 500, batch_rows: 100, workers: 1, source_rows_per_sec: 5000"}
	process := job.project(t, dbFlow("insert", "t", "t", "key: [id], columns: {id: _id, n: n}")).Start("run", "--no-verify")
	process.Await("the first rows", func() bool { return target.Text("SELECT count(*) FROM t") != "0" })

	stall := func(mode string) {
		command := bson.D{{Key: "configureFailPoint", Value: "disableSnapshotting"}, {Key: "mode", Value: mode}}
		dbMust(t, source.Database.Client().Database("admin").RunCommand(t.Context(), command).Err())
	}
	stall("alwaysOn")
	defer stall("off")
	_, err := source.Database.Collection("other", options.Collection().SetWriteConcern(writeconcern.W1())).InsertOne(t.Context(), bson.M{})
	dbMust(t, err)
	process.Wait().WantExit(0)
	target.Want("SELECT count(*) FROM t", strconv.Itoa(pagesRows))
}
