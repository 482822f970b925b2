package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestAnArrayThatRepeatsAJoinedRowRejectsOnlyItsRecord(t *testing.T) {
	t.Parallel()
	from, to := testkit.NewMongo(t), testkit.NewPostgres(t)
	from.Insert("tags", `{"_id": 7}`, `{"_id": 8}`)
	from.Insert("posts", `{"_id": 1, "tags": [7, 8]}`, `{"_id": 2, "tags": [7, 7]}`)
	job := dbJob{from: from.URL, to: to.URL, runtime: dbLetters}
	job.run(t, `{name: t, from: [{entity: src.posts, as: p}, {entity: src.tags, as: g, join: {cardinality: many, keys: {_id: p.tags}}}],`+
		` sink: dst, to: {t: {unnest: g, key: [post, tag], columns: {post: p._id, tag: _id}}}}`)
	to.Want("SELECT string_agg(post || ':' || tag, ',' ORDER BY tag) FROM t", "1:7,1:8")
}
