package e2e

import (
	"crypto/md5"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// pagesFill fills the collection t with documents whose ids have nothing to do with their order.
func pagesFill(t *testing.T, db *testkit.Mongo, count, bodyBytes int) {
	documents := make([]any, count)
	for i := range documents {
		id := fmt.Sprintf("%x", md5.Sum(fmt.Append(nil, i)))
		documents[i] = bson.D{{Key: "_id", Value: id}, {Key: "n", Value: i}, {Key: "body", Value: strings.Repeat(id, bodyBytes/len(id))}}
	}
	_, err := db.Database.Collection("t").InsertMany(t.Context(), documents)
	dbMust(t, err)
}

func TestPagesOfACollectionAreReadAboutOnceInEachPass(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Args: []string{"--wiredTigerEngineConfigString", "cache_size=20M"}})
	source, target := testkit.NewMongoOn(t, server.URL), testkit.NewMongoOn(t, server.URL)
	pagesFill(t, source, 20_000, 4096)
	// reads returns how many times the collection's size has been read into the cache.
	reads := func(db *testkit.Mongo) float64 {
		var stats struct {
			Size       float64
			WiredTiger struct{ Cache map[string]float64 } `bson:"wiredTiger"`
		}
		dbMust(t, db.Database.RunCommand(t.Context(), bson.M{"collStats": "t"}).Decode(&stats))
		return stats.WiredTiger.Cache["bytes read into cache"] / stats.Size
	}
	project := dbJob{from: source.URL, to: target.URL, runtime: "batch_rows: 1000, partition_rows: 5000"}.project(t, dbCopy("t"))
	// Each pass but the first begins with a sample, for which MongoDB 6 reads about 100 MB of a collection of any size.
	unsampled := reads(source)
	dbCommand(t, source, `{"aggregate": "t", "pipeline": [{"$sample": {"size": 128}}, {"$count": "n"}], "cursor": {}}`)
	began := reads(source)
	sample := began - unsampled
	project.Run("plan").WantExit(0)
	planned := reads(source)
	run := project.Run("run", "--no-verify").WantExit(0).RunID()
	loaded, written := reads(source), reads(target)
	project.Run("verify", run).WantExit(0)
	planning, loading, verifying, readingBack := planned-began, loaded-planned-(planned-began)-sample, reads(source)-loaded-sample, reads(target)-written-sample
	t.Logf("reads of each page: %.2f to plan, %.2f to load, %.2f to count and read again, %.2f to read back", planning, loading, verifying, readingBack)
	// A load reads each page about 1.4 times, and more when a busy server evicts pages early. In key order it would be dozens.
	if planning > 1.5 || loading < 0.5 || loading > 2 || verifying > 3 || readingBack > 1.5 {
		t.Error("want up to 2 to load, and 1.5 in each other pass")
	}
	testkit.EqualCollections(t, source, target, "t")
}

// pagesMongoRun kills a run out of MongoDB, and resumes it after a change.
func pagesMongoRun(t *testing.T, source *testkit.Mongo, flags []string, change func()) {
	pagesFill(t, source, pagesRows, 512)
	pagesMongoResume(t, source, flags, change)
}

// pagesMongoResume is pagesMongoRun for a collection that is filled already.
func pagesMongoResume(t *testing.T, source *testkit.Mongo, flags []string, change func()) {
	j := &pagesJob{t: t, table: testkit.NewPostgres(t), runtime: "partition_rows: 500, batch_rows: 100, " + dbSinksState + ", "}
	j.Project = dbJob{from: source.URL, to: j.table.URL}.project(t, dbFlow("insert", "t", "t", "key: [id], columns: {id: _id, n: n}"))
	run := j.kill(flags...)
	j.table.Want("SELECT bool_and(encode(plan, 'escape') LIKE '%by_place%') FROM _ferry.partitions", "t")
	change()
	if len(flags) > 0 {
		flags = []string{"--once"}
	}
	j.Run(append([]string{"resume", run}, flags...)...).WantExit(0)
	var want []string
	cursor, err := source.Database.Collection("t").Find(t.Context(), bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))
	for dbMust(t, err); cursor.Next(t.Context()); {
		want = append(want, fmt.Sprint(cursor.Current.Lookup("_id").StringValue(), "|", cursor.Current.Lookup("n").Int32()))
	}
	if got := j.table.Text(`SELECT id, n FROM t ORDER BY id COLLATE "C"`); got != strings.Join(want, "\n") {
		t.Errorf("the %d rows are not the %d documents", strings.Count(got, "\n")+1, len(want))
	}
}

// pagesReinsert moves some documents from all over the collection to its end.
func pagesReinsert(t *testing.T, source *testkit.Mongo) {
	dbCommand(t, source, `{"aggregate": "t", "pipeline": [{"$match": {"n": {"$mod": [3, 0]}}}, {"$out": "aside"}], "cursor": {}}`)
	dbCommand(t, source, `{"delete": "t", "deletes": [{"q": {"n": {"$mod": [3, 0]}}, "limit": 0}]}`)
	dbCommand(t, source, `{"aggregate": "aside", "pipeline": [{"$merge": "t"}], "cursor": {}}`)
}

func TestPagesOfACollectionResumeAfterChanges(t *testing.T) {
	runsEach(t, map[string]func(*testing.T, *testkit.Mongo){
		"reinserts": pagesReinsert,
		"updates and deletes of what is left": func(t *testing.T, source *testkit.Mongo) {
			dbCommand(t, source, `{"delete": "t", "deletes": [{"q": {"n": {"$gt": 5000, "$lt": 6500}}, "limit": 0}, {"q": {"n": {"$gt": 6500, "$not": {"$mod": [9, 0]}}}, "limit": 0}]}`)
			dbCommand(t, source, `{"update": "t", "updates": [{"q": {"n": {"$gt": 4500}}, "u": {"$inc": {"n": 1}}, "multi": true}]}`)
		},
	}, func(t *testing.T, change func(*testing.T, *testkit.Mongo)) {
		source := testkit.NewMongo(t)
		pagesMongoRun(t, source, nil, func() { change(t, source) })
	})
}

func TestPagesOfAReplicaSetResume(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Members: 1})
	followed, restarted := testkit.NewMongoOn(t, server.URL), testkit.NewMongoOn(t, server.URL)
	pagesMongoRun(t, followed, []string{"--follow"}, func() { pagesReinsert(t, followed) })
	pagesMongoRun(t, restarted, nil, func() {
		dbMust(t, server.Members[0].Kill())
		dbMust(t, server.Members[0].Restart(t.Context()))
		_, err := server.Primary(t.Context())
		dbMust(t, err)
	})
}

func TestPagesOfAReplicaSetOutliveATransactionThatWasOpenWhenTheyWereCut(t *testing.T) {
	t.Parallel()
	source := testkit.NewMongoOn(t, dbStartMongo(t, servers.MongoOptions{Members: 1}).URL)
	pagesFill(t, source, pagesRows, 512)
	session, err := source.Database.Client().StartSession()
	dbMust(t, err)
	defer session.EndSession(t.Context())
	dbMust(t, session.StartTransaction())
	collection, open := source.Database.Collection("t"), mongo.NewSessionContext(t.Context(), session)
	first, err := collection.FindOneAndDelete(open, bson.M{"n": 0}).Raw()
	dbMust(t, err)
	_, err = collection.InsertOne(open, first)
	dbMust(t, err)
	// This one is stored after the transaction's copy, so the last range has room for that.
	_, err = collection.InsertOne(t.Context(), bson.M{"_id": "last", "n": -1})
	dbMust(t, err)
	pagesMongoResume(t, source, nil, func() { dbMust(t, session.CommitTransaction(t.Context())) })
}

func TestPagesOfACollectionKeepEveryByte(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewMongo(t)
	pagesFill(t, source, pagesRows, 512)
	dbCommand(t, source, `{"delete": "t", "deletes": [{"q": {"n": {"$gt": 1000, "$lt": 6000}}, "limit": 0}]}`) // most record ids are then unused
	var deep any = 1
	for range 95 {
		deep = bson.D{{Key: "a", Value: deep}}
	}
	const largest, overhead = 16 << 20, 27
	for _, document := range []bson.D{
		{{Key: "_id", Value: "names"}, {Key: "$recordId", Value: 1}, {Key: "record", Value: bson.A{1}}, {Key: "document", Value: bson.A{1, 2}}, {Key: "a.b", Value: bson.Undefined{}}, {Key: "", Value: 2}},
		{{Key: "_id", Value: "deep"}, {Key: "deep", Value: deep}},
		{{Key: "_id", Value: "x"}, {Key: "body", Value: strings.Repeat("x", largest-overhead)}},
	} {
		_, err := source.Database.Collection("t").InsertOne(t.Context(), document)
		dbMust(t, err)
	}
	dbJob{from: source.URL, to: target.URL, runtime: "batch_rows: 1000, partition_rows: 500"}.run(t, dbCopy("t"))
	testkit.EqualCollections(t, source, target, "t")
}
