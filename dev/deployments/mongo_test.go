package deployments

import (
	"context"
	"fmt"
	"net/url"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	mongo "github.com/ferry-migrate/ferry/connector-mongo"
	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/registry"
)

// shop is the database of that name, reached through the driver.
type shop struct {
	*driver.Database
	t   *testing.T
	url string
}

// newShop fills each collection with some documents, whose ids count from 0.
func newShop(t *testing.T, url string, documents int, collections ...string) shop {
	client, err := driver.Connect(options.Client().ApplyURI(url))
	check(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	rows := make([]bson.M, documents)
	for i := range rows {
		rows[i] = bson.M{"_id": i}
	}
	for _, name := range collections {
		_, err := client.Database("shop").Collection(name).InsertMany(t.Context(), rows)
		check(t, err)
	}
	return shop{client.Database("shop"), t, url}
}

func (s shop) run(database, command string) {
	s.t.Helper()
	var parsed bson.D
	check(s.t, bson.UnmarshalExtJSON([]byte(command), false, &parsed))
	check(s.t, s.Client().Database(database).RunCommand(s.t.Context(), parsed).Err())
}

func (s shop) touch(ctx context.Context, collection string, id int) {
	s.t.Helper()
	_, err := s.Collection(collection).UpdateByID(ctx, id, bson.M{"$inc": bson.M{"n": 1}})
	check(s.t, err)
}

func (s shop) source() registry.Source {
	return build(s.t, mongo.Connector{}, mongo.Options{URL: registry.NewSecret(s.url), Database: "shop"}).Source
}

// as returns the shop as a new user with one role sees it.
func (s shop) as(role string) shop {
	s.run("shop", fmt.Sprintf(`{"createUser": %q, "pwd": "secret", "roles": [%[1]q]}`, role))
	address, err := url.Parse(s.url)
	check(s.t, err)
	query := address.Query()
	query.Set("authSource", "shop")
	address.User, address.RawQuery = url.UserPassword(role, "secret"), query.Encode()
	s.url = address.String()
	return s
}

// markDuringTransaction marks collections while a transaction has written to the first, and then commits it.
func (s shop) markDuringTransaction(names ...string) (m marked) {
	check(s.t, s.Client().UseSession(s.t.Context(), func(ctx context.Context) error {
		session := driver.SessionFromContext(ctx)
		check(s.t, session.StartTransaction())
		s.touch(ctx, names[0], 0)
		s.touch(ctx, names[0], 2)
		m = mark(s.t, s.source(), names...)
		return session.CommitTransaction(ctx)
	}))
	return m
}

func TestAStandaloneServerProvesNothingAcrossARestart(t *testing.T) {
	t.Parallel()
	server := own(servers.StartMongo(t.Context(), servers.MongoOptions{Password: "root"}))(t)
	s := newShop(t, server.URL, 3, "c").as("read")
	// Each restart puts the counters back to where they were at the mark.
	check(t, server.Members[0].Restart(t.Context()))
	m := mark(t, s.source(), "c")
	m.want("c", 3, true)
	await(t, "the server", func() bool { return s.Client().Ping(t.Context(), nil) == nil })
	s.touch(t.Context(), "c", 0)
	m.want("c", 3, false)
	check(t, server.Members[0].Restart(t.Context()))
	m.want("c", 3, false)
}

func TestAReplicaSetProvesFromItsLog(t *testing.T) {
	t.Parallel()
	server := own(servers.StartMongo(t.Context(), servers.MongoOptions{Password: "root", Members: 1}))(t)
	root := newShop(t, server.URL, 3, "committed", "quiet", "later", "moved")
	s := root.as("read")
	m := s.markDuringTransaction("committed", "quiet", "later", "moved")
	s.run("elsewhere", `{"insert": "quiet", "documents": [{}]}`)
	s.run("admin", `{"renameCollection": "shop.moved", "to": "shop.away"}`)
	s.touch(t.Context(), "away", 0)
	s.run("admin", `{"renameCollection": "shop.away", "to": "shop.moved"}`)
	for name, unchanged := range map[string]bool{"committed": false, "quiet": true, "later": true, "moved": false} {
		m.want(name, 3, unchanged)
	}
	s.touch(t.Context(), "later", 0)
	m.want("later", 3, false)
	m.source = s.source()
	m.want("later", 3, false)
	m.want("quiet", 3, true)

	s.run("shop", `{"createRole": "finder", "roles": [], "privileges": [
		{"resource": {"db": "shop", "collection": ""}, "actions": ["find", "listCollections", "listIndexes", "collStats"]}]}`)
	mark(t, root.as("finder").source(), "quiet").want("quiet", 3, false)

	s.run("admin", `{"replSetStepDown": 1, "force": true}`)
	m.want("quiet", 3, false)
}

func TestAShardedClusterProvesFromEveryShardsLog(t *testing.T) {
	t.Parallel()
	const documents = 150_000 // enough that waiting for the shards is quicker than reading again
	cluster := own(servers.StartMongoCluster(t.Context(), 2))(t)
	s := newShop(t, cluster.URL, 0)
	s.run("admin", `{"enableSharding": "shop", "primaryShard": "shard0"}`)
	s.run("admin", `{"shardCollection": "shop.c", "key": {"_id": 1}}`)
	s.run("admin", `{"split": "shop.c", "middle": {"_id": 2}}`)
	s.run("admin", `{"moveChunk": "shop.c", "find": {"_id": 0}, "to": "shard1"}`)
	s = newShop(t, cluster.URL, documents, "c")

	m := mark(t, s.source(), "c")
	s.run("elsewhere", `{"insert": "c", "documents": [{}]}`)
	await(t, "a proof", func() bool {
		proof, err := m.prove("c")
		check(t, err)
		return proof.Unchanged
	})
	resumed := m
	resumed.source = s.source()
	resumed.want("c", documents, false)
	s.touch(t.Context(), "c", 0)
	m.want("c", documents, false)
	s.markDuringTransaction("c").want("c", documents, false)

	t.Run("a guarded upsert loses no race", func(t *testing.T) { guardLosesNoRaceOnShards(newShop(t, cluster.URL, 0)) })
}
