package servers

import (
	"net/url"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

func startMongo(t *testing.T, options MongoOptions) *Mongo {
	t.Helper()
	deployment, err := StartMongo(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, deployment.Close()) })
	return deployment
}

func collectionAt(t *testing.T, url string) *mongo.Collection {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(url).SetWriteConcern(writeconcern.Majority()))
	check(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) }) // cancelled by now, so it waits for no dead server
	return client.Database("test").Collection("things")
}

func TestMongoKeepsItsDataThroughAKillAndHasFailPoints(t *testing.T) {
	t.Parallel()
	deployment := startMongo(t, MongoOptions{TestCommands: true})
	server := deployment.Members[0]
	// A standalone MongoDB 8.0 acknowledges a majority write before it is in the journal, even with j.
	journaled := options.Collection().SetWriteConcern(&writeconcern.WriteConcern{W: 1, Journal: new(true)})
	_, err := collectionAt(t, deployment.URL).Clone(journaled).InsertOne(t.Context(), bson.M{"_id": 1})
	check(t, err)
	check(t, server.Kill())
	check(t, server.Restart(t.Context()))
	check(t, collectionAt(t, deployment.URL).FindOne(t.Context(), bson.M{"_id": 1}).Err())
	check(t, deployment.command(t.Context(), server, bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}}).Err())
}

func TestSecuredReplicaSetElectsANewPrimary(t *testing.T) {
	t.Parallel()
	pki, err := NewPKI(t.TempDir())
	check(t, err)
	set := startMongo(t, MongoOptions{Members: 3, Password: awkwardPassword, TLS: pki, ClientCertificates: true})
	things := collectionAt(t, set.URL)
	_, err = things.InsertOne(t.Context(), bson.M{"_id": 1})
	check(t, err)

	first, err := set.Primary(t.Context())
	check(t, err)
	anonymous := collectionAt(t, set.url(nil, url.Values{"directConnection": {"true"}}, first))
	if err := anonymous.FindOne(t.Context(), bson.M{}).Err(); err == nil || !strings.Contains(err.Error(), "Unauthorized") {
		t.Errorf("with no password: got %v", err)
	}
	uncertified := "mongodb://" + first.Address() + "/?directConnection=true&serverSelectionTimeoutMS=300&tls=true&tlsCAFile=" + url.QueryEscape(pki.CAFile)
	if collectionAt(t, uncertified).Database().Client().Ping(t.Context(), nil) == nil {
		t.Error("a client with no certificate got in")
	}

	check(t, first.Stop())
	second, err := set.Primary(t.Context())
	if err != nil || second == first {
		t.Fatalf("got the same primary, or %v", err)
	}
	check(t, things.FindOne(t.Context(), bson.M{"_id": 1}).Err())
}
