package e2e

import (
	"fmt"
	"strings"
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

func TestEachBranchOfAForeignKeyIsCheckedAgainstItsParent(t *testing.T) {
	t.Parallel()
	const flows = `flows:
  - {name: users, from: shop.users, sink: warehouse, to: {users: {key: [id], columns: {id: "%s"}}}}
  - {name: posts, from: [%s], sink: warehouse, to: {posts: {key: [id], %s columns: {id: _id, user_id: "%s"}}}}`
	const mapped, posts = "id_for('users', _id)", "{entity: shop.posts}"
	const joined = posts + ", {entity: warehouse.users, as: u, join: {cardinality: one, keys: {id: author}}}"
	const values, stray = "has the source's values", "has ids from the map `user`"
	f := newShapeFixture(t, "")
	f.shop.Insert("users", `{"_id": 2, "old": 7}`)
	f.shop.Insert("posts", `{"_id": 1, "author": 2, "editor": 2}`)
	f.db.Exec(`CREATE TABLE users (id bigint PRIMARY KEY); CREATE TABLE posts (id int PRIMARY KEY, user_id bigint REFERENCES users);
		CREATE VIEW legacy.looked_up AS SELECT 1 AS _id, id AS author FROM users`)
	for _, c := range []struct{ key, from, unnest, reference, refusal string }{
		{mapped, posts, "", "coalesce(id_for('users', author), editor)::bigint", values},
		{mapped, posts, "", "case editor when 1 then id_for('user', editor) else id_for('users', author) end", stray},
		{"_id", posts, "", "coalesce(id_for('user', author), 0)", stray},
		{mapped, joined, "", "author", values},
		{mapped, joined, "", "u.id", ""},
		{mapped, strings.Replace(joined, "cardinality: one", "cardinality: many", 1), "unnest: u,", "id", ""},
		{mapped, "{entity: legacy.looked_up}", "", "author", ""},
		{mapped, posts, "", "case when author > 0 then $param.tenant end", ""},
		{"coalesce(old, " + mapped + ")", posts, "", "author", ""},
		{"case when old > 0 then " + mapped + " else -id_for('staff', _id) end", posts, "", "-id_for('staff', author)", ""},
	} {
		if result := f.flows(fmt.Sprintf(flows, c.key, c.from, c.unnest, c.reference)).Run("plan"); (result.Exit == 0) != (c.refusal == "") || !strings.Contains(result.Stderr, c.refusal) {
			t.Errorf("%+v gave %v", c, result)
		}
	}

	// A replace leaves none of the rows that were there.
	f.db.Exec("INSERT INTO users VALUES (1)")
	f.flows(fmt.Sprintf(flows, mapped, posts, "", "author")).Run("plan", "--mode", "replace").WantExit(4).WantOutput(values)
}
