package e2e

import (
	"fmt"
	"testing"
)

// The posts lie in the table in reverse, so the last is committed first.
func TestTheSourcesKeyPicksWhoKeepsAUniqueValue(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{
		"created":  "",
		"existing": "CREATE TABLE posts (id int PRIMARY KEY, slug text UNIQUE, code text UNIQUE, twin int UNIQUE REFERENCES posts)",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newShapeFixture(t, `flows:
  - name: posts
    from: legacy.posts
    sink: warehouse
    to:
      posts:
        key: [id]
        unique: [[slug], [code], [twin]]
        dedupe: {order_by: [n]}
        columns: {id: id, slug: slug, code: code, twin: {expr: twin, references: posts, on_orphan: set_null}}`).
				runtime("on_error: dead_letter, workers: 1, batch_rows: 1")
			f.db.Exec(`CREATE TABLE legacy.posts (n int PRIMARY KEY, id int, slug text, code text, twin int);
				INSERT INTO legacy.posts VALUES
					(8, 8, 'z', NULL, 99),  -- two orphans are two nulls
					(7, 7, 'y', NULL, 99),
					(6, 6, 'm', NULL, 2),   -- its twin is rejected
					(5, 1, 'm', NULL, NULL), -- a merged row holds nothing
					(4, 4, NULL, NULL, NULL),
					(3, 3, 'b', 'x', NULL), -- nor does a rejected one
					(2, 2, 'a', 'x', NULL),
					(1, 1, 'a', NULL, NULL);` + table)
			f.Run("run", "--dry-run").WantExit(0).WantOutput(`an earlier row has "a"`, "3 orphans set to null")
			run := f.Run("run").WantExit(0).WantOutput("3 orphans set to null").RunID()
			f.db.Want("SELECT id, slug, code, twin FROM posts ORDER BY 1", "1|a|NULL|NULL", "3|b|x|NULL", "4|NULL|NULL|NULL", "6|m|NULL|NULL", "7|y|NULL|NULL", "8|z|NULL|NULL")
			shapeWant(t, "dead letters", fmt.Sprint(f.DeadLetterKeys(run)), "[2]")
			f.Run("compare").WantExit(7).WantOutput("1 unloadable (key 2)")

			f.db.Exec("UPDATE legacy.posts SET slug = 'c', code = NULL WHERE n = 2")
			f.Run("retry", "--dead-letters", run).WantExit(0)
			f.db.Want("SELECT id, slug, twin FROM posts WHERE id IN (2, 6) ORDER BY 1", "2|c|NULL", "6|m|2")
		})
	}
}
