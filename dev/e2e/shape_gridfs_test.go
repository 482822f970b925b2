package e2e

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"math/rand/v2"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func TestGridFSFilesComeWholeOrAreRejected(t *testing.T) {
	t.Parallel()
	const flow = "flows:\n  - {name: f, from: %s, sink: warehouse, to: {t: {key: [id], columns: {id: _id, data: \"gridfs(file, 'up')\"}}}}\n"
	f := newShapeFixture(t, fmt.Sprintf(flow, "shop.docs")).runtime("on_error: dead_letter")
	bucket, chunks := f.shop.Database.GridFSBucket(options.GridFSBucket().SetName("up")), f.shop.Database.Collection("up.chunks")
	var ids []bson.ObjectID
	var want []string
	for i, size := range []int{0, 255 << 10, 1 << 20, 300 << 10, 300 << 10} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
		id, err := bucket.UploadFromStream(t.Context(), "f", bytes.NewReader(data))
		dbMust(t, err)
		ids, want = append(ids, id), append(want, fmt.Sprintf("%d|%x", i, md5.Sum(data)))
	}
	for i, spelling := range []string{`{"$oid": "%s"}`, `"%s"`, `{"$ref": "up.files", "$id": {"$oid": "%s"}}`, `"%s"`, `"%s"`} {
		f.shop.Insert("docs", fmt.Sprintf(`{"_id": %d, "file": `+spelling+`}`, i, ids[i].Hex()))
	}
	f.shop.Insert("docs", `{"_id": 5}`, `{"_id": 6, "file": "gone"}`)
	lost, err := chunks.FindOneAndDelete(t.Context(), bson.M{"files_id": ids[3], "n": 0}).Raw()
	dbMust(t, err)
	_, err = f.shop.Database.Collection("up.files").UpdateByID(t.Context(), ids[4], bson.M{"$inc": bson.M{"length": -1}})
	dbMust(t, err)

	f.Start("run", "--dry-run").Wait().WantOutput("lacks chunk 0", "in chunk 1, and its length calls for", "does not exist")
	run := f.Start("run").Wait().RunID()
	f.wantCounts(run, 7, 4, 0, 3)
	_, err = chunks.InsertOne(t.Context(), lost)
	dbMust(t, err)
	f.Run("retry", "--dead-letters", run).WantExit(0)
	shapeWant(t, "files", f.db.Text("SELECT id, md5(data) FROM t ORDER BY 1"), append(want[:4], "5|NULL")...)

	f.db.Exec("DROP TABLE t; CREATE TABLE legacy.docs (_id int PRIMARY KEY, file text)")
	f.flows(fmt.Sprintf(flow, "legacy.docs")).Start("plan").Wait().WantExit(4).WantOutput("`legacy` stores no files", "all.yaml:2")
}
