package shape_test

import "testing"

func writers() (posts, users, teams *data) {
	return collection("posts", `
			{"_id":1,"by":7,"seen":[8,9,7],"cs":[{"n":1,"by":8,"re":[{"n":2,"by":{"$ref":"users","$id":7}},{"n":3,"by":9}]},{"n":4}]}
			{"_id":2,"by":8,"hide":true,"cs":[{"n":5,"by":[7]}]}
			{"_id":3,"by":8,"cs":[{"n":6,"by":[7]}]}
			{"_id":4,"by":8,"cs":[{"n":7,"by":7}]}`),
		collection("users", `
			{"_id":7,"name":"ada","team":1,"pets":["cat","dog"]}
			{"_id":8,"name":"bo"}`),
		collection("teams", `{"_id":1,"name":"red"}`)
}

func TestAJoinPerElement(t *testing.T) {
	posts, users, teams := writers()
	newJob(t, `from:
		  - {entity: db.posts, as: p}
		  - {entity: db.users, as: u, join: {cardinality: one, per: c, keys: {_id: by}}}
		  - {entity: db.teams, as: t, join: {cardinality: one, per: c, keys: {_id: u.team}}}
		  - {entity: db.users, as: s, join: {cardinality: one, per: seen, keys: {_id: $item}}}
		  - {entity: db.users, as: author, join: {cardinality: one, keys: {_id: by}}}
		where: hide is not true
		to:
		  c: {unnest: cs, recurse: re, columns: {n: n, by: u.name, team: t.name, author: author.name, to: $outer.by}}
		  pets: {parent: c, unnest: u.pets, columns: {by: u.name, pet: $item}}
		  seen: {unnest: seen, where: s._id is not null, columns: {i: $index, name: s.name}}`, posts, users, teams).check(`
		c: 1 "bo" null "ada" null
		c: 2 "ada" "red" "ada" "bo"
		c: 3 null null "ada" "bo"
		c: 4 null null "ada" null
		pets: "ada" "cat"
		pets: "ada" "dog"
		seen: 0 "bo"
		seen: 2 "ada"
		filtered 2
		rejected 3 at .: in the join …
		c: 7 "ada" "red" "bo" null
		pets: "ada" "cat"
		pets: "ada" "dog"`)
}

func TestProblemsOfAJoinPerElement(t *testing.T) {
	const one, targets = "cardinality: one, per: c, keys: {_id: by}", "\nto: {p: {columns: {id: _id}}, c: {unnest: cs, columns: {by: u.name}}}"
	for _, c := range [][3]string{
		{"cardinality: one, per: cc, keys: {_id: by}", targets, "no target `cc`"},
		{"cardinality: one, per: p, keys: {_id: by}", targets, "unnests no array"},
		{"cardinality: many, per: c, keys: {_id: by}", targets, "only a `one` join"},
		{"cardinality: one, per: c, keys: {_id: u.team}", targets, "not joined yet"},
		{"cardinality: one, per: c, keys: {_id: nobody}", targets, "no field `nobody`"},
		{one, "\nwhere: u.name = 'a'" + targets, "no one value here"},
		{one, targets + "\nexpect: {e: source.count(u.name) > 0}", "no one value here"},
		{one, "\nto: {c: {unnest: u.pets, columns: {a: $item}}}", "no one value here"},
		{one, "\nto: {c: {unnest: cs, columns: {a: n}}, d: {unnest: cs, columns: {a: u.name}}}", "no one value here"},
		{one, "\nto: {c: {unnest: nothing, columns: {a: u.name}}}", "no field `nothing`"},
		{one + "}}, {entity: db.teams, as: t, join: {cardinality: one, keys: {_id: u.team}", targets, "no one value here"},
	} {
		posts, users, teams := writers()
		wantProblem(t, newJob(t, "from: [{entity: db.posts}, {entity: db.users, as: u, join: {"+c[0]+"}}]"+c[1], posts, users, teams), c[2])
	}
}
