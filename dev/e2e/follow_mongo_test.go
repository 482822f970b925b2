package e2e

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestFollowingCollections(t *testing.T) {
	t.Parallel()
	server := streamServer(t, servers.MongoOptions{Args: []string{"--setParameter", "ttlMonitorSleepSecs=1"}})
	each := func(name, to string, test func(t *testing.T, f *streamFixture)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newStreamFixture(t, server.URL, to))
		})
	}

	// This one is not parallel, since its transaction would hold up the others' cutovers.
	t.Run("late: with no fence, cutover waits for an open transaction", func(t *testing.T) { waitsForAnOpenTransaction(t, newStreamFixture(t, server.URL, "mongodb")) })
	const expiring = `{name: c, from: source.c, sink: target, to: {c: {%s columns: {_id: _id, at: at, temporary: temporary}}}}`
	followed, synced := fmt.Sprintf(expiring, ""), fmt.Sprintf(expiring, "dedupe: {order_by: [at]},")
	each("late: an expiry is no write", "postgres", tellsExpiryFromAWrite(followed, ""))
	each("late: an expiry is no write to a synced flow", "postgres", tellsExpiryFromAWrite(synced, ""))
	each("late: a deletion outside the TTL index", "postgres", tellsExpiryFromAWrite(followed, `{"_id": 2}`))
	each("late: a deletion before its time", "postgres", tellsExpiryFromAWrite(synced, `{"_id": 3}`))
	each("late: a schema change", "mongodb", findsALateSchemaChange)
	each("late: undo after a new plan", "mongodb", undoesARunThatWasPlannedAgain)

	each("a new field goes to _extra, and a misfit is rejected until it is mended", "postgres", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1, "n": 1}`, `{"_id": 2, "n": 2}`, `{"_id": 3, "n": 3}`)
		f.once(liveCopy("c"))
		f.set("c", `{"_id": 1}`, `{"colour": "red"}`)
		f.set("c", `{"_id": 2}`, `{"n": "two"}`)
		f.remove("c", `{"_id": 3}`)
		f.catchUp().WantExit(6)
		f.target.pg.Want("SELECT _id, n, _extra FROM c", `1|1|{"colour": "red"}`)
		f.cutOver("--no-fence").WantExit(6)
		f.set("c", `{"_id": 2}`, `{"n": 22}`)
		f.cutOver("--no-fence").WantExit(0)
		f.target.pg.Want("SELECT _id, n FROM c ORDER BY 1", "1|1", "2|22")
	})

	each("a dropped, renamed or replaced collection is synced again", "mongodb", func(t *testing.T, f *streamFixture) {
		all := []string{"dropped", "anew", "renamed", "replaced", "out", "back"}
		var flows []string
		for _, name := range all {
			f.source.Insert(name, `{"_id": 1, "in": "`+name+`"}`, `{"_id": 2}`)
			flows = append(flows, liveCopy(name))
		}
		rename := func(from, to string) {
			f.admin(`{"renameCollection": "%s.%s", "to": "%[1]s.%[3]s", "dropTarget": true}`, f.source.Name, from, to)
		}
		f.once(flows...)
		f.do(`{"drop": "dropped"}`)
		f.do(`{"drop": "anew"}`)
		f.source.Insert("anew", `{"_id": 3}`)
		rename("renamed", "replaced")
		f.do(`{"aggregate": "anew", "pipeline": [{"$out": "out"}], "cursor": {}}`)
		rename("back", "away")
		f.remove("away", `{"_id": 1}`)
		rename("away", "back")
		f.catchUp().WantExit(0)
		f.wantEqual(all...)

		process := f.Start("resume", f.run)
		awaitFollowing(process)
		holds := func(count int) {
			process.Await("the change", func() bool { return len(dbDocuments(t, f.target.mongo, "dropped")) == count })
		}
		f.source.Insert("dropped", `{"_id": 4}`)
		holds(1)
		f.do(`{"dropDatabase": 1}`)
		holds(0)
		f.source.Insert("dropped", `{"_id": 5}`, `{"_id": 6}`)
		holds(2)
		f.cutOver("--no-fence").WantExit(0)
		f.wantEqual(all...)
	})

	each("a collection that becomes a view stops following", "mongodb", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1}`)
		f.source.Insert("d", `{"_id": 2}`)
		f.once(liveCopy("c"))
		f.do(`{"drop": "c"}`)
		f.do(`{"create": "c", "viewOn": "d"}`)
		f.catchUp().WantExit(8).WantOutput("`c` is no longer a plain collection")
		f.catchUp("--accept-changes").WantExit(0)
		f.wantEqual("c")
	})

	each("an event of over 16 MB is no harm", "mongodb", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1}`)
		f.once(liveCopy("c"))
		// The document just fits, and leaves no room for the event around it.
		_, err := f.source.Database.Collection("c").InsertOne(t.Context(), bson.D{{Key: "_id", Value: 2}, {Key: "text", Value: strings.Repeat("x", 16<<20-30)}})
		dbMust(t, err)
		f.catchUp().WantExit(0)
		f.wantEqual("c")
	})

	ids := []string{
		`1`, `{"$numberLong": "9007199254740993"}`, `0.1`, `{"$numberDouble": "NaN"}`, `"1"`, `""`, `null`, `true`, `{"$oid": "0123456789abcdef01234567"}`,
		`{"$date": {"$numberLong": "-1"}}`, `{"$binary": {"base64": "AAECAwQFBgcICQoLDA0ODw==", "subType": "03"}}`, `{"$timestamp": {"t": 1, "i": 2}}`,
		`{"$minKey": 1}`, `{"$maxKey": 1}`, `{"$code": "x"}`, `{}`, `{"b": 1, "a": [1, {"y": 2.0, "x": null}]}`,
	}
	for _, to := range []string{"mongodb", "postgres"} {
		each("an _id of any type is followed by key into "+to, to, func(t *testing.T, f *streamFixture) {
			for _, id := range ids {
				f.source.Insert("c", `{"_id": `+id+`, "n": 0}`)
			}
			if result := f.once(liveCopy("c")); strings.Contains(result.String(), "synced at cutover") {
				t.Fatal(result)
			}
			f.set("c", `{}`, `{"n": 1}`)
			f.catchUp().WantExit(0)
			if to == "mongodb" {
				f.wantEqual("c")
			} else {
				f.target.pg.Want("SELECT count(*), sum(n) FROM c", fmt.Sprintf("%d|%[1]d", len(ids)))
			}
			f.remove("c", `{}`)
			f.catchUp().WantExit(0)
			if left := f.target.rows(t, "c"); len(left) > left[""] {
				t.Errorf("the target still has %v", left)
			}
		})
	}

	each("ids that differ only in the order of their fields are not mixed up", "mongodb", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": {"a": 1, "b": 2}}`)
		f.once(liveCopy("c"))
		f.source.Insert("c", `{"_id": {"b": 2, "a": 1}}`)
		f.catchUp().WantExit(8).WantOutput("can no longer be followed by key")
		f.catchUp("--accept-changes").WantExit(0).WantOutput("synced at cutover")
		f.wantEqual("c")
	})

	each("a collection that was empty takes any ids", "mongodb", func(t *testing.T, f *streamFixture) {
		f.do(`{"create": "c"}`)
		f.once(liveCopy("c"))
		f.source.Insert("c", `{"_id": 1}`, `{"_id": "a"}`, `{"_id": null}`, `{"_id": {"$oid": "0123456789abcdef01234567"}}`)
		f.catchUp().WantExit(0)
		f.wantEqual("c")
		f.remove("c", `{"_id": 1}`)
		f.cutOver("--no-fence").WantExit(0)
		f.wantEqual("c")
	})

	each("views and time series are synced at cutover, and a cap's deletions are followed", "postgres", func(t *testing.T, f *streamFixture) {
		f.do(`{"create": "c", "capped": true, "size": 4096, "max": 2}`)
		f.do(`{"create": "v", "viewOn": "c"}`)
		f.do(`{"create": "series", "timeseries": {"timeField": "at"}}`)
		add := func(n int) {
			f.source.Insert("c", fmt.Sprintf(`{"_id": %d}`, n))
			f.source.Insert("series", fmt.Sprintf(`{"_id": %d, "at": {"$date": "2020-01-01T00:00:00Z"}}`, n))
		}
		add(1)
		f.once(liveCopy("c"), liveCopy("v"), liveCopy("series")).WantOutput("`v` is a view", "`series` is a time series")
		add(2)
		add(3)
		f.cutOver("--no-fence").WantExit(0).WantOutput("sync and verify flow `v`", "sync and verify flow `series`")
		f.target.pg.Want("SELECT (SELECT sum(_id) FROM c), (SELECT sum(_id) FROM v), (SELECT sum(_id) FROM series)", "5|5|6")
	})

	each("unique values swap, and expiry and the validator wait for the cutover", "mongodb", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1, "u": "a"}`, `{"_id": 2, "u": "b"}`)
		f.do(`{"createIndexes": "c", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}, {"name": "u", "key": {"u": 1}, "unique": true}]}`)
		f.do(`{"collMod": "c", "validator": {"u": {"$type": "string"}}}`)
		f.once(liveCopy("c"))
		streamWantIndexes(t, f.target.mongo, "c", " at u!")
		f.set("c", `{"_id": 1}`, `{"u": "c"}`)
		f.set("c", `{"_id": 2}`, `{"u": "a"}`)
		f.set("c", `{"_id": 1}`, `{"u": "b"}`)
		f.do(`{"insert": "c", "documents": [{"_id": 3, "u": 3}], "bypassDocumentValidation": true}`)
		f.cutOver("--no-fence").WantExit(0)
		f.wantEqual("c")
		streamWantIndexes(t, f.target.mongo, "c", " at=60 u!")
		if _, err := f.target.mongo.Database.Collection("c").InsertOne(t.Context(), bson.M{"u": 4}); err == nil {
			t.Error("the validator is still off")
		}
	})

	each("a whole database is carried, and a new collection stops following", "mongodb", func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1}`)
		f.do(`{"createIndexes": "c", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}, {"name": "u", "key": {"u": 1}}]}`)
		f.do(`{"create": "v", "viewOn": "c"}`)
		f.Project = uxProject(t, f.source.URL, f.target.mongo.URL)
		f.Run("init").WantExit(0)
		f.run = f.Run("run", "--once").WantExit(0).RunID()
		streamWantIndexes(t, f.target.mongo, "c", " u")
		f.source.Insert("c", `{"_id": 2}`)
		f.source.Insert("d", `{"_id": 3}`)
		f.catchUp().WantExit(8).WantOutput("a new collection, `d`")
		f.do(`{"drop": "d"}`)
		f.cutOver("--no-fence").WantExit(0)
		f.wantEqual("c", "v")
		streamWantIndexes(t, f.target.mongo, "c", " u at=60")
	})

	each("the fence is refused beside another database", "mongodb", func(t *testing.T, f *streamFixture) {
		f.target.mongo = testkit.NewMongoOn(t, server.URL)
		f.source.Insert("c", `{"_id": 1}`)
		f.once(liveCopy("c"))
		f.cutOver().WantExit(4).WantOutput("a whole cluster", "--no-fence")
		if streamBlocked(t, f.source) {
			t.Error("the source is blocked")
		}
	})
}

func streamWantIndexes(t *testing.T, db *testkit.Mongo, collection, want string) {
	t.Helper()
	if got := streamIndexes(t, db, collection); got != want {
		t.Errorf("`%s` has the indexes%s, want%s", collection, got, want)
	}
}

func TestAFollowedCollectionPostponesItsExpiry(t *testing.T) {
	t.Parallel()
	server := streamServer(t, servers.MongoOptions{Password: "root", Args: []string{"--setParameter", "ttlMonitorSleepSecs=1"}})
	for name, c := range map[string]struct{ mode, roles, end string }{
		"insert":                  {"insert", `["dbOwner"]`, "cutover"},
		"upsert, with no collMod": {"upsert", `["readWrite"]`, "cutover"},
		"replace":                 {"replace", `["dbOwner"]`, "cutover"},
		"sync":                    {"sync", `["dbOwner"]`, "cutover"},
		"undone":                  {"insert", `["readWrite"]`, "undo"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, at date); INSERT INTO t VALUES (1, '2001-01-01'), (2, NULL)`)
			target := testkit.NewMongoOn(t, server.URL)
			dbCommand(t, target, `{"createIndexes": "t", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}]}`)
			project := liveProject(t, liveSystem{pg: source}, liveSystem{mongo: streamUser(t, target, "ferry", c.roles)},
				`{name: t, from: source.t, sink: target, mode: `+c.mode+`, to: {t: {columns: "*"}}}`)
			run := project.Run("run", "--once").WantExit(0).RunID()
			source.Exec(`DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, NULL)`)
			project.Run("resume", "--once", run).WantExit(0)
			streamWantIndexes(t, target, "t", " at")
			dbWantDocuments(t, target, "t", `{"_id":1,"at":{"$date":"2001-01-01T00:00:00Z"}}`, `{"_id":3,"at":null}`)
			project.Run(c.end, run, "--yes").WantExit(0)
			streamWantIndexes(t, target, "t", " at=60")
		})
	}
}
