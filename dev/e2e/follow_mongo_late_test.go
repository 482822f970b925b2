package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// These tests run on the server of TestFollowingCollections, whose TTL monitor passes once a second.

// inTransaction runs some work while a transaction that has inserted a document into `c` is open, and then commits it.
func (f *streamFixture) inTransaction(id int, work func()) {
	dbMust(f.t, f.source.Database.Client().UseSession(f.t.Context(), func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		dbMust(f.t, session.StartTransaction())
		_, err := f.source.Database.Collection("c").InsertOne(ctx, bson.M{"_id": id})
		dbMust(f.t, err)
		work()
		return session.CommitTransaction(ctx)
	}))
}

func waitsForAnOpenTransaction(t *testing.T, f *streamFixture) {
	f.source.Insert("c", `{"_id": 1}`)
	f.once(liveCopy("c"))
	f.inTransaction(2, func() { f.cutOver("--no-fence", "--timeout", "1s").WantExit(6) })
	uxWantNone(t, f.cutOver("--no-fence").WantExit(0), "except")
	f.wantEqual("c")
}

// tellsExpiryFromAWrite lets a document expire while the cutover finishes, and makes another change then if one is given.
func tellsExpiryFromAWrite(flow, change string) func(*testing.T, *streamFixture) {
	return func(t *testing.T, f *streamFixture) {
		f.source.Insert("c", `{"_id": 1, "at": {"$date": "2001-01-01T00:00:00Z"}, "temporary": true}`,
			`{"_id": 2, "at": {"$date": "2001-01-01T00:00:00Z"}, "temporary": false}`, `{"_id": 3, "at": {"$date": "2999-01-01T00:00:00Z"}, "temporary": true}`)
		f.do(`{"createIndexes": "c", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 2147483647, "partialFilterExpression": {"temporary": true}}]}`)
		f.target.pg.Exec(`CREATE TABLE kinds (temporary bool PRIMARY KEY); INSERT INTO kinds VALUES (true), (false);
			CREATE TABLE c (_id int PRIMARY KEY, at timestamptz, temporary bool REFERENCES kinds)`)
		f.once(flow)
		release := f.holdValidation()
		cutover := f.Start("cutover", "--yes", "--no-fence", f.run)
		cutover.Await("the move", func() bool { return strings.Contains(cutover.SoFar().Stdout, "may move to the target") })
		f.do(`{"collMod": "c", "index": {"name": "at", "expireAfterSeconds": 60}}`)
		for f.source.Database.Collection("c").FindOne(t.Context(), bson.M{"_id": 1}).Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
		if change != "" {
			f.remove("c", change)
		}
		if release(); change == "" {
			cutover.Wait().WantExit(0)
		} else {
			cutover.Wait().WantExit(7).WantOutput("someone wrote to")
		}
	}
}

// holdValidation makes a PostgreSQL target's VALIDATE CONSTRAINT wait until release is called.
func (f *streamFixture) holdValidation() (release func()) {
	f.target.pg.Exec(`CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS
		$$BEGIN IF current_query() ~ 'VALIDATE CONSTRAINT' THEN PERFORM pg_advisory_xact_lock(1); END IF; END$$;
		CREATE EVENT TRIGGER hold ON ddl_command_start EXECUTE FUNCTION hold(); ALTER EVENT TRIGGER hold ENABLE ALWAYS`)
	return dbHold(f.t, f.target.pg, "SELECT pg_advisory_xact_lock(1)")
}

func findsALateSchemaChange(t *testing.T, f *streamFixture) {
	f.source.Insert("c", `{"_id": 1}`)
	f.plan(liveCopy("c")).Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	f.run = f.Run("run", "--once").WantExit(0).RunID()
	f.cutOver("--no-fence").WantExit(0)
	f.Run("verify", f.run).WantExit(0)
	f.source.Insert("more", `{"_id": 1}`)
	f.Run("verify", f.run).WantExit(7).WantOutput("`more` was created, changed or dropped")
}

func undoesARunThatWasPlannedAgain(t *testing.T, f *streamFixture) {
	f.source.Insert("c", `{"_id": 1}`)
	f.do(`{"create": "v", "viewOn": "c", "pipeline": []}`)
	f.plan(liveCopy("c")).Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	f.run = f.Run("run", "--once").WantExit(0).RunID()
	f.source.Insert("added", `{"_id": 1}`)
	f.catchUp().WantExit(8)
	dbCommand(t, f.target.mongo, `{"create": "added"}`)
	f.Write(map[string]string{"flows/all.yaml": liveFlows(liveCopy("c"), liveCopy("added"))})
	f.catchUp("--accept-changes").WantExit(0)
	f.wantEqual("c", "added")
	f.Run("undo", f.run, "--yes").WantExit(0)
	left, err := f.target.mongo.Database.ListCollectionNames(t.Context(), bson.M{"name": bson.M{"$in": bson.A{"c", "v", "added"}}})
	if dbMust(t, err); len(left) != 1 || left[0] != "added" { // which the user made
		t.Errorf("the target still has %q", left)
	}
	dbWantDocuments(t, f.target.mongo, "added")
}
