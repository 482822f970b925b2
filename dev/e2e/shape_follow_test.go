package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestAJoinOnAnArrayIsFollowed(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, `CREATE TABLE songs (id int PRIMARY KEY, title text); CREATE TABLE lists (id int PRIMARY KEY, songs int[]);
		INSERT INTO songs VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO lists VALUES (1, '{2,1,9}'), (2, '{3,3}'), (3, '{1}')`,
		`{name: lists, from: [{entity: source.lists}, {entity: source.songs, as: s, join: {cardinality: many, keys: {id: songs}}}], sink: target,`+
			` to: {lists: {key: [id], columns: {id: id, titles: {nest: s, expr: title}, n: count(s)}}}}`)
	run := f.once()
	f.source.Exec(`UPDATE songs SET title = 'A' WHERE id = 1; INSERT INTO songs VALUES (9, 'z'); DELETE FROM songs WHERE id = 3`)
	f.catchUp(run)
	shapeWant(t, "lists", f.target.Text("TABLE lists ORDER BY 1"), "1|{b,A,z}|3", "2|{}|0", "3|{A}|1")
	f.Run("cutover", "--yes", run).WantExit(0)
}

func TestAFlowThatReadsFilesIsSyncedAtCutover(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Members: 1, CacheGB: 0.25})
	from, to := testkit.NewMongoOn(t, server.URL), testkit.NewPostgres(t)
	from.Insert("docs", `{"_id": 1}`)
	from.Insert("fs.files", `{"_id": 1, "length": 0, "chunkSize": 9}`)
	liveProject(t, liveSystem{mongo: from}, liveSystem{pg: to}, `{name: d, from: source.docs, sink: target, to: {d: {key: [id], columns: {id: _id, data: gridfs(_id)}}}}`).
		Run("plan", "--follow").WantExit(0).WantOutput("synced at cutover", "refers to files")
}
