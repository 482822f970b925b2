package e2e

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestPoliciesOnIDsOfMixedTypes(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: authors, from: shop.authors, sink: warehouse, to: {authors: {key: [id], columns: {id: _id}}}}
  - name: books
    from: shop.books
    sink: warehouse
    to:
      books: {key: [title], dedupe: {order_by: [year]}, columns: {title: title, year: year, author: {expr: author, references: authors, on_orphan: set_null}}}
`).runtime("workers: 3, partition_rows: 2")
	const oid = "5f0000000000000000000001"
	f.shop.Insert("authors", `{"_id": 1}`)
	f.shop.Insert("books", `{"_id": 1, "title": "a", "year": 2, "author": 1}`, `{"_id": "1", "title": "a", "year": 1, "author": 9}`,
		`{"_id": {"$oid": "`+oid+`"}, "title": "b", "year": 3, "author": 1}`, `{"_id": "`+oid+`", "title": "c", "year": 4, "author": 8}`,
		`{"_id": 9007199254740992, "title": "b", "year": 3, "author": 1}`, `{"_id": 9007199254740993, "title": "b", "year": 3, "author": 1}`)
	f.Run("run").WantExit(0).WantOutput("3 rows merged", "2 orphans set to null")
	f.db.Want("TABLE books ORDER BY 1", "a|1|NULL", "b|3|1", "c|4|NULL")
}

// policiesOnShards reads `books`, which is sharded by at.region so that "a" and "z" are on different shards. Both can have one `_id`.
func policiesOnShards(t *testing.T, shop *testkit.Mongo) {
	const flow = `flows: [{name: books, from: shop.books, sink: warehouse, where: "%s", to: {books: {%s}}}]`
	const linked = `key: [id], columns: {id: _id, sequel: {expr: sequel, references: books, on_orphan: set_null}}`
	f := newShapeFixture(t, fmt.Sprintf(flow, "true", linked))
	f.shop = shop
	f.infer("auto").Setenv("MONGO_URL", shop.URL)
	book := func(id int, region, title string, sequel int) {
		shop.Insert("books", fmt.Sprintf(`{"_id": %d, "at": {"region": %q}, "title": %q, "sequel": %d}`, id, region, title, sequel))
	}
	book(1, "a", "a", 2)
	book(2, "z", "c", 7)
	f.Run("run").WantExit(0)
	f.db.Want("TABLE books ORDER BY 1", "1|2", "2|NULL")

	book(1, "z", "b", 8)
	book(2, "a", "d", 1)
	f.Run("run", "--mode", "sync", "--dry-run").WantExit(6).WantOutput("two records of `books` have the key 1")
	f.Run("run", "--mode", "sync").WantExit(6).WantOutput("two records of `books` have the key 1", "`where:`")
	f.db.Want("TABLE books ORDER BY 1", "1|2", "2|NULL")
	f.flows(fmt.Sprintf(flow, "upper(title) in ('B', 'D')", linked)).Run("run", "--mode", "sync").WantExit(0)
	f.db.Want("TABLE books ORDER BY 1", "1|NULL", "2|1")

	// Records with one key are numbered by their values, wherever they stand in a batch.
	f.db.Exec("DROP TABLE books")
	f.flows(fmt.Sprintf(flow, "true", `columns: {id: "id_for('titles', title)", title: title}`)).Run("run").WantExit(0)
	f.db.Want("TABLE books ORDER BY 1", "1|a", "2|b", "3|c", "4|d")
}
