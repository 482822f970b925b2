package e2e

import "testing"

func TestOneOfTwoEqualRecordsIsRefused(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: users, from: legacy.users, sink: warehouse, to: {users: {key: [id], columns: {id: id}}}}
  - {name: posts, from: legacy.posts, sink: warehouse, to: {posts: {key: [id], columns: {id: id, author: {expr: author, references: users, on_orphan: set_null}}}}}
`).runtime("on_error: dead_letter")
	f.db.Exec(`CREATE TABLE legacy.users (id int PRIMARY KEY); INSERT INTO legacy.users VALUES (1);
		CREATE TABLE legacy.posts (id int, author int); INSERT INTO legacy.posts VALUES (1, 1), (2, 9), (2, 9)`)
	run := f.Run("run").WantExit(0).WantOutput("1 record rejected", "1 orphan set to null").RunID()
	f.db.Want("TABLE posts ORDER BY 1", "1|1", "2|NULL")
	f.Run("verify", run).WantExit(0)
	f.Run("run", "--mode", "sync").WantExit(0)
	f.db.Want("TABLE posts ORDER BY 1", "1|1", "2|NULL")
}
