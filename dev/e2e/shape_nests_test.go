package e2e

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestNestsKeepBSONTypes(t *testing.T) {
	t.Parallel()
	flow := func(sink string) string {
		return `
  - name: to_` + sink + `
    from: [{entity: shop.o}, {entity: shop.p, as: p, join: {cardinality: many, keys: {o: _id}}}]
    sink: ` + sink + `
    to: {out: {columns: {_id: _id, by: {columns: {id: by}}, ids: {nest: p, expr: by}, ns: {nest: p, expr: n}, all: {nest: p, columns: {n: n}}}}}`
	}
	f := newShapeFixture(t, "flows:"+flow("shop")+flow("warehouse")+"\n")
	f.shop.Insert("o", `{"_id": 1, "by": `+someObjectID+`}`)
	f.shop.Insert("p", `{"_id": 1, "o": 1, "n": 1, "by": `+someObjectID+`}`, `{"_id": 2, "o": 1, "n": {"$numberLong": "2"}}`, `{"_id": 3, "o": 1, "n": 3.0, "by": null}`)
	f.Run("verify", f.Run("run").WantExit(0).RunID()).WantExit(0) // from the stored plan
	f.Run("run", "--mode", "sync").WantExit(0)
	document, err := f.shop.Database.Collection("out").FindOne(t.Context(), bson.D{}).Raw()
	dbMust(t, err)
	for want, paths := range map[bson.Type][][]string{
		bson.TypeObjectID: {{"by", "id"}, {"ids", "0"}}, bson.TypeNull: {{"ids", "1"}, {"ids", "2"}}, bson.TypeInt32: {{"ns", "0"}, {"all", "0", "n"}},
		bson.TypeInt64: {{"ns", "1"}, {"all", "1", "n"}}, bson.TypeDouble: {{"ns", "2"}, {"all", "2", "n"}},
	} {
		for _, path := range paths {
			if got := document.Lookup(path...).Type; got != want {
				t.Errorf("%v is a %v, want %v", path, got, want)
			}
		}
	}
	shapeWant(t, "the row", f.db.Text(`SELECT pg_typeof(ids)::text, ids[1] = by->>'id', ns::text FROM out`), "text[]|t|{1,2,3}")

	_, err = f.shop.Database.Collection("out").UpdateByID(t.Context(), 1, bson.M{"$set": bson.M{"all.1.n": int32(2)}})
	dbMust(t, err)
	f.Run("compare").WantExit(7).WantOutput("all")
}
