package e2e

import (
	"fmt"
	"testing"
)

func TestAForeignKeyMustBeNumberedAsItsParentIs(t *testing.T) {
	t.Parallel()
	const flows = `flows:
  - {name: users, from: shop.users, sink: warehouse, mode: append, to: {users: {key: [id], columns: {id: "%s", name: name}}}}
  - {name: posts, from: shop.posts, sink: warehouse, to: {posts: {key: [id], columns: {id: _id, user_id: %s}}}}`
	const mapped = "id_for('users', _id)"
	f := newShapeFixture(t, "")
	f.shop.Insert("users", `{"_id": 2, "name": "Ada"}`, `{"_id": 3, "name": "Bo"}`)
	f.shop.Insert("posts", `{"_id": 1, "author": 3}`, `{"_id": 2, "author": 2}`)
	with := func(key, reference string) *shapeFixture { return f.flows(fmt.Sprintf(flows, key, reference)) }

	const misspelt = `{expr: "id_for('user', author)", references: users}`
	with(mapped, misspelt).Run("run").WantExit(4).WantOutput("`user_id` has ids from the map `user`, and `users.id` from `users`")
	with("_id", misspelt).Run("run").WantExit(4).WantOutput("`users.id` does not")

	f.db.Exec("CREATE TABLE users (id bigint PRIMARY KEY, name text); CREATE TABLE posts (id int PRIMARY KEY, user_id bigint REFERENCES users)")
	with(mapped, "author").Run("run").WantExit(4).WantOutput("write `id_for('users', …)` around it")
	with(mapped, misspelt).Run("run", "--flow", "posts").WantExit(4).WantOutput("the map `user`")
	with(mapped, `"$param.tenant"`).Run("plan").WantExit(0)

	// Now a field may mean a row that is already there.
	f.db.Exec("INSERT INTO users VALUES (1, 'admin')")
	with(mapped, "author").Run("plan").WantExit(0)
	with(mapped, `"case when author > 0 then id_for('users', author) end"`).Run("run").WantExit(0)
	f.db.Want("SELECT string_agg(name, ',' ORDER BY posts.id) FROM posts JOIN users ON users.id = user_id", "Bo,Ada")
}
