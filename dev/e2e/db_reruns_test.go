package e2e

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestADocumentsValueStaysItselfInAnExistingJSONColumn(t *testing.T) {
	t.Parallel()
	from := testkit.NewMongo(t)
	dbCommand(t, from, `{"insert": "t", "documents": [
		{"_id": 1, "zip": "12345", "at": {"$date": "2020-01-01T00:00:00Z"}, "tags": ["7", "x"]},
		{"_id": 2, "zip": "null"}, {"_id": 3, "zip": "N1 9GU"}]}`)
	to := dbPostgres(t, "CREATE TABLE t (_id int PRIMARY KEY, zip jsonb, at json, tags jsonb[])")
	dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"), dbFlow("insert", "t", "u", `columns: {tags: {expr: tags, type: "jsonb[]"}}`))
	to.Want("SELECT zip::text, at::jsonb->>'$date', to_jsonb(tags)::text FROM t ORDER BY _id",
		`"12345"|2020-01-01T00:00:00Z|["7", "x"]`, `"null"|NULL|NULL`, `"N1 9GU"|NULL|NULL`)
	to.Want("SELECT to_jsonb(tags)::text FROM u WHERE tags IS NOT NULL", `["7", "x"]`)
}

func TestAnUpsertClearsAFieldThatNoDocumentHasAnyLonger(t *testing.T) {
	runsEach(t, map[string][]string{"whole": {"copy"}, "normalized": {"copy", "--normalize"}}, func(t *testing.T, command []string) {
		from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
		p := uxProject(t, from.URL, to.URL)
		dbCommand(t, from, `{"insert": "u", "documents": [{"_id": 1, "name": {"last": "a"}, "token": "x"}, {"_id": 2, "token": "y"}]}`)
		p.Run(command...).WantExit(0)
		to.Exec("ALTER TABLE u ADD mine text; UPDATE u SET mine = 'kept'")
		dbCommand(t, from, `{"delete": "u", "deletes": [{"q": {"_id": 2}, "limit": 1}]}`)
		dbCommand(t, from, `{"update": "u", "updates": [{"q": {}, "u": {"$unset": {"token": 1}}}]}`)
		p.Run(append(command, "--mode", "upsert")...).WantExit(0)
		to.Want("SELECT _id, token, mine FROM u ORDER BY 1", "1|NULL|kept", "2|y|kept")
	})
}

func TestAnUpsertKeepsWhatAnotherFlowFilled(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), dbPostgres(t, "CREATE TABLE u (_id int PRIMARY KEY, a text, b text)")
	for _, field := range []string{"a", "b"} {
		dbCommand(t, from, `{"insert": "`+field+`", "documents": [{"_id": 1, "`+field+`": "x"}]}`)
		dbJob{from: from.URL, to: to.URL}.run(t, "{name: "+field+", from: src."+field+`, sink: dst, mode: upsert, to: {u: {columns: "*"}}}`)
	}
	to.Want("TABLE u", "1|x|x")
}

func TestAnUpsertRefusesToLeaveChildrenThatNoDocumentHasAnyLonger(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	p := uxProject(t, from.URL, to.URL)
	dbCommand(t, from, `{"insert": "u", "documents": [{"_id": 1, "name": {"last": "a"}, "sessions": [{"t": "x"}]}]}`)
	p.Run("copy", "--normalize").WantExit(0)
	dbCommand(t, from, `{"update": "u", "updates": [{"q": {}, "u": {"$unset": {"sessions": 1}}}]}`)
	p.Run("copy", "--normalize", "--mode", "upsert").WantExit(4).WantOutput("u_sessions` has the children")
	to.Exec("DROP TABLE u_sessions")
	p.Run("copy", "--normalize", "--mode", "upsert").WantExit(0)
}

func TestTheNextRunFinishesACollectionThatAnEarlierOneLeft(t *testing.T) {
	runsEach(t, map[string]string{"upsert": "upsert", "replace": "replace"}, func(t *testing.T, mode string) {
		from, to := testkit.NewMongo(t), testkit.NewMongo(t)
		dbCommand(t, from, `{"create": "u", "validator": {"email": {"$exists": true}}}`)
		dbCommand(t, from, `{"createIndexes": "u", "indexes": [{"name": "one_email", "key": {"email": 1}, "unique": true}]}`)
		dbCommand(t, from, `{"insert": "u", "documents": [{"_id": 1, "email": "a"}]}`)
		job := dbJob{from: from.URL, to: to.URL}
		job.project(t, `{name: u, from: src.u, sink: dst, where: "email::int > 0", to: {u: {columns: "*"}}}`).Run("run").WantExit(6)
		job.run(t, dbCopies(mode, "u")...)
		for _, bad := range []bson.M{{"email": "a"}, {"name": "no email"}} {
			if _, err := to.Database.Collection("u").InsertOne(t.Context(), bad); err == nil {
				t.Errorf("the copy took %v", bad)
			}
		}
	})
}

func TestIDsNeverTakeOverRowsThatFerryDidNotWrite(t *testing.T) {
	t.Parallel()
	const users = "CREATE SCHEMA app; CREATE TABLE app.users (id bigint PRIMARY KEY, name text);"
	const flow = `{name: u, from: src.u, sink: dst, mode: upsert, to: {app.users: {key: [id], columns: {id: "id_for('users', name)", name: name}}}}`
	from := dbPostgres(t, "CREATE TABLE u AS SELECT 'new' AS name")
	scratch, live := dbPostgres(t, users), dbPostgres(t, users+"INSERT INTO app.users VALUES (1, 'admin')")

	rehearsed := dbJob{from: from.URL, to: scratch.URL}.run(t, flow).project
	rehearsed.Run("run").WantExit(0)
	rehearsed.Setenv("DST", live.URL).Run("run").WantExit(4).WantOutput("F0413")
	restored := dbPostgres(t, users+"INSERT INTO app.users VALUES (1, 'new')")
	rehearsed.Setenv("DST", restored.URL).Run("run", "--reuse-ids").WantExit(0)
	restored.Want("TABLE app.users", "1|new")

	dbJob{from: from.URL, to: live.URL}.run(t, flow)
	live.Want("SELECT * FROM app.users ORDER BY id", "1|admin", "2|new")
}

func TestARetriedUpsertDoesNotMergeTwoRecords(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, "CREATE TABLE u (id int PRIMARY KEY, email text); INSERT INTO u VALUES (1, 'a@x'), (2, 'A@x')"), testkit.NewMongo(t)
	run := dbJob{from: from.URL, to: to.URL, runtime: dbLetters}.run(t, dbFlow("upsert", "u", "u", "key: [e], columns: {e: lower(email), id: id}"))
	for range 2 {
		run.project.Run("retry", "--dead-letters", run.id).WantExit(0)
		dbWantDocuments(t, to, "u", `{"_id":"a@x","id":1}`)
	}
	from.Exec("UPDATE u SET email = 'b@x' WHERE id = 2")
	run.project.Run("retry", "--dead-letters", "--fail-on-dead-letters", run.id).WantExit(0)
	dbWantDocuments(t, to, "u", `{"_id":"a@x","id":1}`, `{"_id":"b@x","id":2}`)
}
