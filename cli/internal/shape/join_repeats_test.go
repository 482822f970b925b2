package shape_test

import "testing"

// An array that repeats an element matches one row twice, so that row's key does not tell the target's rows apart.
func TestAJoinOnAnArrayProvesNoKey(t *testing.T) {
	lists := table("lists", "*id integer; ids integer[]", `{"id":1,"ids":[2,2]}`)
	tracks := table("tracks", "*id integer; list integer", `{"id":2,"list":1}`)
	for _, c := range []struct {
		keys, target string
		unique       bool
	}{
		{"id: ids", "key: [list, id], columns: {list: l.id, id: id}", false},
		{"id: ids, list: id", "key: [id], columns: {id: id}", false},
		{"id: ids, list: id", `columns: "*"`, false},
		{"id: ids", "key: [list, n], columns: {list: l.id, n: $index}", true},
		{"list: id", "key: [id], columns: {id: id}", true},
	} {
		j := newJob(t, "from: [{entity: db.lists, as: l}, {entity: db.tracks, as: s, join: {cardinality: many, keys: {"+c.keys+"}}}]\nto: {t: {unnest: s, "+c.target+"}}", lists, tracks)
		j.specs()
		if spec := j.mapping.Targets()[0]; spec.KeyUnique != c.unique {
			t.Errorf("joined by %s, with %s: the key %v is proven unique: %t", c.keys, c.target, spec.Key, spec.KeyUnique)
		}
	}
}
