package shape_test

import (
	"strings"
	"testing"
)

func TestAReferenceThatASampleSawOnlyAsAnObjectID(t *testing.T) {
	spelled := strings.NewReplacer("OID", `{"$oid":"65f1c0de0000000000000001"}`, "HEX", `"65f1c0de0000000000000001"`).Replace
	likes := collection("likes", spelled(`{"_id":1,"by":OID}`)).sampled().plus(spelled(`
		{"_id":2,"by":HEX}
		{"_id":3,"by":{"$ref":"users","$id":OID}}
		{"_id":4}
		{"_id":5,"by":"undefined"}
		{"_id":6,"by":[OID]}`))
	likes.Fields[1].Native.Name = "objectId"
	newJob(t, spelled(`from: [{entity: db.likes}, {entity: db.users, as: u, join: {cardinality: one, keys: {_id: by}}}]
		to: {t: {columns: {name: u.name, same: "id_for('users', by) = id_for('users', u._id)"}}}`),
		likes, collection("users", spelled(`{"_id":OID,"name":"ada"}`))).check(`
		t: "ada" true
		t: "ada" true
		t: "ada" true
		t: null null
		t: null null
		rejected 6 at .: in the join …`)
}
