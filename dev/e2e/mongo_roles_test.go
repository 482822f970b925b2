package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestTheDocumentedRolesAreEnoughForAMongoSink(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Password: "root", Members: 1})
	from, to := testkit.NewMongo(t), testkit.NewMongoOn(t, server.URL)
	as := func(role string) dbJob {
		dbCommand(t, to, fmt.Sprintf(`{"createUser": %q, "pwd": "a-long-secret", "roles": [%[1]q]}`, role))
		return dbJob{from: from.URL, to: dbEditURL(t, to.URL, func(u *url.URL) {
			query := u.Query()
			query.Set("authSource", to.Name)
			u.User, u.RawQuery = url.UserPassword(role, "a-long-secret"), query.Encode()
		})}
	}
	writer, reader := as("readWrite"), as("read")
	dbCommand(t, from, `{"insert": "c", "documents": [{"_id": 1, "skus": ["a"]}]}`)

	reader.project(t, dbCopy("c")).Run("compare").WantExit(7)
	run := writer.run(t, dbCopy("c"))
	reader.project(t, dbCopy("c")).Run("compare").WantExit(0)
	run.project.Run("undo", run.id, "--yes").WantExit(0)
	for _, mode := range []string{"upsert", "replace", "sync"} {
		dbCommand(t, from, `{"update": "c", "updates": [{"q": {}, "u": {"$set": {"mode": "`+mode+`"}}}]}`)
		run = writer.run(t, dbCopies(mode, "c")...)
		testkit.EqualCollections(t, from, to, "c")
	}

	// This user can't put back a document that is older than its validator.
	dbCommand(t, to, `{"collMod": "c", "validator": {"mode": {"$exists": false}}}`)
	dbCommand(t, to, `{"create": "items", "validator": {"sku": "b"}}`)
	writer.project(t, `{name: c, from: src.c, sink: dst, mode: upsert, runtime: {`+dbLetters+`}, to: {
		c: {key: [_id], columns: {_id: _id}},
		items: {parent: c, unnest: skus, key: [c, line], columns: {c: $parent._id, line: $index, sku: $item}}}}`).
		Run("run").WantExit(7).WantOutput("rejected records have changed documents of `c`")
}
