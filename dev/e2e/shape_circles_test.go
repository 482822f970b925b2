package e2e

import (
	"fmt"
	"testing"
)

func TestOneSetNullBreaksACircle(t *testing.T) {
	t.Parallel()
	const flows = `flows:
  - {name: users, from: legacy.users, sink: warehouse, to: {users: {key: [id], columns: {id: id, age: age, best: {expr: best, references: posts, on_orphan: %s}}}}}
  - {name: posts, from: legacy.posts, sink: warehouse, to: {posts: {key: [id], columns: {id: id, author: {expr: author, references: users}}}}}
`
	f := newShapeFixture(t, fmt.Sprintf(flows, "reject")).runtime("on_error: dead_letter, workers: 3, partition_rows: 1")
	// Post 20 has no author, and the tables that are made beforehand refuse the author of post 30.
	f.db.Exec(`CREATE TABLE legacy.users (id int PRIMARY KEY, age int, best int); INSERT INTO legacy.users VALUES (1, 1, 10), (2, 2, 20), (3, -3, 30), (4, 4, 30);
		CREATE TABLE legacy.posts (id int PRIMARY KEY, author int NOT NULL); INSERT INTO legacy.posts VALUES (10, 1), (20, 9), (30, 3), (40, 2)`)
	f.wantRefused("on one column of the circle that takes nulls")
	f.flows(fmt.Sprintf(flows, "set_null")).Run("run").WantExit(0).WantOutput("1 record rejected", "1 orphan set to null")
	f.db.Want("SELECT id, best FROM users ORDER BY 1", "1|10", "2|NULL", "3|30", "4|30")

	f.db.Exec(`DROP TABLE users, posts; CREATE TABLE users (id int PRIMARY KEY, age int CHECK (age > 0), best int);
		CREATE TABLE posts (id int PRIMARY KEY, author int NOT NULL REFERENCES users); ALTER TABLE users ADD FOREIGN KEY (best) REFERENCES posts`)
	run := f.Run("run").WantExit(0).WantOutput("3 records rejected", "2 orphans set to null").RunID()
	f.db.Want("SELECT id, best FROM users ORDER BY 1", "1|10", "2|NULL", "4|NULL")
	f.db.Want("TABLE posts ORDER BY 1", "10|1", "40|2")
	f.db.Exec("UPDATE legacy.users SET age = 3 WHERE id = 3")
	f.Run("retry", "--dead-letters", run).WantExit(0).WantOutput("1 record rejected")
	f.db.Want("SELECT id, best FROM users ORDER BY 1", "1|10", "2|NULL", "3|30", "4|30")
	f.db.Want("TABLE posts ORDER BY 1", "10|1", "30|3", "40|2")
}

func TestAReferenceToAValueThatDedupeMergesAwayIsRefused(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: users, from: legacy.users, sink: warehouse, to: {users: {key: [email], dedupe: {order_by: [id]}, columns: {email: email, handle: handle}}}}
  - {name: posts, from: legacy.posts, sink: warehouse, to: {posts: {key: [id], columns: {id: id, handle: {expr: handle, on_orphan: set_null}}}}}
`)
	f.db.Exec(`CREATE TABLE legacy.users (id int PRIMARY KEY, email text, handle text); INSERT INTO legacy.users VALUES (1, 'a', 'kept'), (2, 'a', 'merged');
		CREATE TABLE legacy.posts (id int PRIMARY KEY, handle text); INSERT INTO legacy.posts VALUES (1, 'merged');
		CREATE TABLE users (email text PRIMARY KEY, handle text UNIQUE); CREATE TABLE posts (id int PRIMARY KEY, handle text REFERENCES users (handle))`)
	f.Run("run").WantExit(4).WantOutput("`users.handle`, which is not in the key")
}
