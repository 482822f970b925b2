package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestDeclaredIndexesAndTrees(t *testing.T) {
	t.Parallel()
	for _, sink := range []string{"warehouse", "shop"} {
		t.Run(sink, func(t *testing.T) {
			t.Parallel()
			f := newShapeFixture(t, `flows:
  - name: comments
    from: shop.posts
    sink: `+sink+`
    to:
      comments: {unnest: cs, recurse: re, key: [id], unique: [[by]], indexes: [[up, depth]], columns: {id: n, by: by, up: $outer.id, depth: $depth}}
`).runtime("on_error: dead_letter, workers: 1")
			f.shop.Insert("posts", `{"_id": 1, "cs": [{"n": 1, "re": [{"n": 2, "by": `+someObjectID+`}, {"n": 3}]}]}`, `{"_id": 2, "cs": [{"n": 4, "by": `+someObjectID+`}]}`)
			if out := f.Start("run", "--dry-run").Wait(); !strings.Contains(out.Stdout+out.Stderr, "by_key") {
				t.Errorf("the dry run misses the clash: %v", out)
			}
			f.wantCounts(f.Start("run").Wait().RunID(), 2, 1, 0, 1)
			if sink == "warehouse" {
				shapeWant(t, "indexes", f.db.Text("SELECT indexname FROM pg_indexes WHERE tablename = 'comments' ORDER BY 1"), "comments_by_key", "comments_pkey", "comments_up_depth_idx")
				shapeWant(t, "type", f.db.Text("SELECT pg_typeof(by)::text FROM comments LIMIT 1"), "text")
			} else {
				indexes, err := f.shop.Database.Collection("comments").Indexes().ListSpecifications(t.Context())
				dbMust(t, err)
				shapeWant(t, "indexes", fmt.Sprint(len(indexes), " ", indexes[1].Name, " ", indexes[len(indexes)-1].Name), "3 by_key up,depth_idx")
				if !strings.Contains(f.documents("comments"), `"by":{"$oid"`) {
					t.Errorf("the ObjectId is lost: %s", f.documents("comments"))
				}
			}
			_, err := f.shop.Database.Collection("posts").DeleteOne(t.Context(), map[string]int{"_id": 2})
			dbMust(t, err)
			f.shop.Insert("posts", `{"_id": 3, "cs": [{"n": 5, "re": [{"n": 6}]}]}`)
			if result := f.Run("run", "--mode", "sync"); !f.Report(result.RunID()).Verified {
				t.Errorf("not verified: %v", result)
			}
		})
	}
}

func TestOrDefaultTakesWhatTheServerWould(t *testing.T) {
	t.Parallel()
	const flow = "flows:\n  - {name: t, from: legacy.t, sink: warehouse, to: {t: {%scolumns: {id: id, %s}}}}\n"
	var columns []string
	for _, name := range strings.Split("abcdefgh", "") {
		columns = append(columns, fmt.Sprintf("%s: {expr: %[1]s, or_default: true}", name))
	}
	f := newShapeFixture(t, fmt.Sprintf(flow, "unique: [[a]], ", "a: a"))
	f.db.Exec(`CREATE TYPE "Role" AS ENUM ('USER', 'ADMIN');
		CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL DEFAULT 'it''s \ ok', b int DEFAULT -1, c numeric(4,2) DEFAULT 1.5, d bool DEFAULT false,
			e "Role" NOT NULL DEFAULT 'USER', f text[] DEFAULT ARRAY[]::text[], g jsonb DEFAULT '{"a": 1}', h timestamp(3) DEFAULT '2020-01-02', made date DEFAULT now());
		CREATE TABLE legacy.t AS TABLE t; INSERT INTO legacy.t (id) VALUES (1)`)
	refused := func(want string) {
		t.Helper()
		if out := f.Start("plan").Wait().WantExit(4); !strings.Contains(out.Stdout+out.Stderr, want) {
			t.Errorf("want %s: %v", want, out)
		}
	}
	refused("has no unique index on `a`")
	run := f.flows(fmt.Sprintf(flow, "", strings.Join(columns, ", "))).Run("run").WantExit(0).RunID()
	f.Run("verify", run).WantExit(0) // from the stored plan
	f.db.Exec("INSERT INTO t (id) VALUES (2)")
	shapeWant(t, "rows, and different ones", f.db.Text("SELECT count(*), count(DISTINCT (a, b, c, d, e, f, g, h)) FROM t"), "2|1")
}

func TestTreesAndArrayJoinsAreTheSameAfterAKill(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: posts
    from: [{entity: legacy.posts, as: p}, {entity: legacy.tags, as: t, join: {cardinality: many, keys: {id: tags}}}]
    sink: warehouse
    to:
      posts: {key: [id], columns: {id: id, tags: {nest: t, expr: t.id}, total: sum(t.id)}}
      notes: {parent: posts, unnest: notes, recurse: re, key: [k], unique: [[post, n]], columns: {k: $key, post: $parent.id, n: "n::int", up: $outer.k}}
`).runtime("partition_rows: 50, batch_rows: 25, workers: 1, source_rows_per_sec: 400, lease: 1s")
	f.db.Exec(`CREATE TABLE legacy.tags (id int); INSERT INTO legacy.tags SELECT generate_series(0, 6);
		CREATE TABLE legacy.posts (id int PRIMARY KEY, tags int[], notes jsonb);
		INSERT INTO legacy.posts SELECT i, ARRAY[i % 7, i % 3], '[{"n": 1, "re": [{"n": 2, "re": [{"n": 3}]}]}]' FROM generate_series(1, 400) i; ANALYZE legacy.posts`)
	f.Run("resume", f.kill("posts", "run")).WantExit(0)
	shapeWant(t, "posts", f.db.Text("SELECT count(*) FROM posts JOIN legacy.posts p USING (id, tags) WHERE total = id % 7 + id % 3"), "400")
	shapeWant(t, "notes", f.db.Text("SELECT count(*), count(*) FILTER (WHERE o.post = c.post AND o.n = c.n - 1) FROM notes c LEFT JOIN notes o ON o.k = c.up"), "1200|800")
}
