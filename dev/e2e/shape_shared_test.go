package e2e

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const peopleFlows = `flows:
  - name: members
    from: legacy.members
    sink: warehouse
    to:
      people: {key: [_id], indexes: [[name]], columns: {_id: id, name: name}}
      phones: {parent: people, key: [_id], columns: {_id: "'m' || id", person: $parent._id}}
    expect: {all_are_there: count(people) > 400}
  - name: admins
    from: legacy.admins
    sink: warehouse
    to:
      people: {key: [_id], columns: {_id: id, name: login}}
  - name: notes
    from: legacy.notes
    sink: warehouse
    to:
      notes: {key: [_id], columns: {_id: id, author: {expr: author, references: people, on_orphan: skip_row}}}
`

// newPeople has members and admins, of whom the last member has the first admin's id.
func newPeople(t *testing.T, sink string) *shapeFixture {
	f := newShapeFixture(t, strings.ReplaceAll(peopleFlows, "warehouse", sink)).runtime("on_error: dead_letter")
	f.db.Exec(`CREATE TABLE legacy.members (id int PRIMARY KEY, name text); CREATE TABLE legacy.admins (id int PRIMARY KEY, login text);
		CREATE TABLE legacy.notes (id int PRIMARY KEY, author int);
		INSERT INTO legacy.members SELECT n, 'm' || n FROM generate_series(1, 300) n; INSERT INTO legacy.admins SELECT n, 'a' || n FROM generate_series(300, 600) n;
		INSERT INTO legacy.notes VALUES (1, 1), (2, 300), (3, 600), (4, 999); ANALYZE`)
	return f
}

func wantPeople(f *shapeFixture, sink, notes string) {
	f.t.Helper()
	const all = "(SELECT id, name FROM legacy.members WHERE id NOT IN (SELECT id FROM legacy.admins) UNION ALL TABLE legacy.admins) p"
	if sink == "warehouse" {
		testkit.EqualQueries(f.t, f.db, "SELECT * FROM "+all+" ORDER BY 1", f.db, "TABLE people ORDER BY 1")
		f.db.Want("SELECT array_agg(_id ORDER BY _id)::text FROM notes", "{"+notes+"}")
		return
	}
	shapeWant(f.t, "people", f.documents("people"), f.db.Text(`SELECT format('{"_id":%s,"name":"%s"}', id, name) FROM `+all+" ORDER BY id"))
	var ids []int
	dbMust(f.t, f.shop.Database.Collection("notes").Distinct(f.t.Context(), "_id", bson.D{}).Decode(&ids))
	shapeWant(f.t, "notes", strings.ReplaceAll(fmt.Sprint(ids), " ", ","), "["+notes+"]")
}

func TestFlowsShareATarget(t *testing.T) {
	t.Parallel()
	for _, sink := range []string{"warehouse", "shop"} {
		t.Run(sink, func(t *testing.T) {
			t.Parallel()
			f := newPeople(t, sink)
			f.Run("run", "--dry-run").WantExit(0).WantOutput("another record of this run has the key 300", "a key that two records have")
			run := f.Run("run").WantExit(0).WantOutput("2 records rejected", "1 orphaned row skipped").RunID()
			wantPeople(f, sink, "1,3")

			f.db.Exec("UPDATE legacy.members SET id = 999 WHERE id = 300")
			f.Run("retry", "--dead-letters", run).WantExit(0)
			wantPeople(f, sink, "1,2,3,4")
			f.Run("compare").WantExit(0)

			f.db.Exec("DELETE FROM legacy.members WHERE id = 1; UPDATE legacy.admins SET login = 'x' WHERE id = 400; INSERT INTO legacy.admins VALUES (700, 'y')")
			f.Run("verify", run).WantExit(7).WantOutput("400", "700")
			f.Run("run", "--mode", "sync", "--dry-run").WantExit(0).WantOutput("599")
			f.Run("run", "--mode", "sync").WantExit(0)
			wantPeople(f, sink, "2,3,4")

			f.db.Exec("DELETE FROM legacy.admins WHERE id = 600")
			f.Run("run", "--mode", "replace").WantExit(0)
			wantPeople(f, sink, "2,4")
		})
	}
}

func TestASharedTargetIsResumedAndUndone(t *testing.T) {
	t.Parallel()
	f := newPeople(t, "warehouse").runtime("on_error: dead_letter, workers: 4, partition_rows: 20, connections: {warehouse: {rows_per_sec: 200}}")
	run := f.kill("people", "run")
	f.runtime("on_error: dead_letter").Run("resume", run).WantExit(0)
	wantPeople(f, "warehouse", "1,3")
	f.db.Want("SELECT count(*) FROM pg_indexes WHERE tablename = 'people'", "2")
	f.Run("undo", run, "--yes").WantExit(0)
	f.db.Want("SELECT to_regclass('people')", "NULL")
}

func TestDedupeSpansTheFlowsOfASharedTarget(t *testing.T) {
	t.Parallel()
	flow := func(name, order, columns string) string {
		return fmt.Sprintf("  - {name: %[1]s, from: legacy.%[1]s, sink: warehouse, to: {people: {key: [id], dedupe: {order_by: [%s]}, columns: {%s}}}}\n", name, order, columns)
	}
	const columns = `id: "id_for('people', email)", seen: seen`
	f := newShapeFixture(t, "flows:\n"+flow("a", "seen desc", columns)+flow("b", "seen desc", columns))
	f.db.Exec(`CREATE TABLE legacy.a (n int PRIMARY KEY, email text, seen int); CREATE TABLE legacy.b (LIKE legacy.a INCLUDING ALL);
		CREATE TABLE people (id bigserial PRIMARY KEY, seen int);
		INSERT INTO legacy.a VALUES (1, 'ada', 1), (2, 'bo', 9); INSERT INTO legacy.b VALUES (1, 'bo', 2), (2, 'ada', 8), (3, 'cy', 3)`)
	f.Run("run", "--flow", "a").WantExit(4).WantOutput("must run together")
	run := f.Run("run").WantExit(0).WantOutput("2 rows merged").RunID()
	f.db.Want("TABLE people ORDER BY 1", "1|8", "2|9", "3|3")
	f.Run("adjusted", run).WantExit(0).WantOutput("merged: flow `a`, record 1: `people`: record 2 of flow `b` gives the row")

	for _, c := range [][3]string{
		{"seen", columns, "orders the rows in another way"},
		{"seen desc", `id: "id_for('people', email)", n: n`, "with the columns id, seen"},
		{"seen desc", columns + "::text", "and here it is `text`"},
		{"seen desc", `id: "id_for('b', email)", seen: seen`, "from one `id_for` map"},
	} {
		f.flows("flows:\n"+flow("a", "seen desc", columns)+flow("b", c[0], c[1])).Run("plan", "--mode", "sync").WantExit(4).WantOutput(c[2], "all.yaml:3:")
	}
}

func TestFlowsThatShareATargetAreSyncedAtCutover(t *testing.T) {
	t.Parallel()
	flow := func(name string) string {
		return fmt.Sprintf("{name: %[1]s, from: source.%[1]s, sink: target, to: {people: {key: [id], columns: {id: id}}}}", name)
	}
	f := newLiveFixture(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (3)", flow("a"), flow("b"))
	run := f.once()
	f.source.Exec("DELETE FROM a WHERE id = 2; INSERT INTO b VALUES (4)")
	f.Run("cutover", run, "--yes").WantExit(0)
	f.target.Want("TABLE people ORDER BY 1", "1", "3", "4")
}
