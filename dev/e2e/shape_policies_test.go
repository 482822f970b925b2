package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const blogFlows = `flows:
  - name: posts
    from: legacy.posts
    sink: warehouse
    to:
      posts:
        key: [id]
        columns:
          id: id_for('posts', n)
          n: n
          author: {expr: "id_for('users', lower(author))", references: users, on_orphan: skip_row}
          answers: {expr: "id_for('posts', answers)", references: posts, on_orphan: set_null}
      tags:
        parent: posts
        unnest: tags
        key: [id]
        dedupe: true
        columns: {id: "id_for('tags', $item)", name: $item}
      post_tags:
        parent: posts
        unnest: tags
        key: [post, tag]
        dedupe: true
        columns: {post: $parent.id, tag: {expr: "id_for('tags', $item)", references: tags}}
  - name: users
    from: legacy.users
    sink: warehouse
    to:
      users:
        key: [id]
        dedupe: {order_by: [seen desc]}
        columns: {id: "id_for('users', lower(email))", email: lower(email), n: n}
`

// newBlog has accounts that share emails, and posts whose authors and questions may be gone. They are stored out of order.
func newBlog(t *testing.T) *shapeFixture {
	f := newShapeFixture(t, blogFlows)
	f.db.Exec(`SELECT setseed(0.25);
		CREATE TABLE legacy.users (n int PRIMARY KEY, email text, seen int);
		INSERT INTO legacy.users SELECT n, (array['u', 'U'])[1 + (n & 1)] || floor(random() * 200), random() * 3 FROM generate_series(-50, 250) n ORDER BY random();
		CREATE TABLE legacy.posts (n int PRIMARY KEY, author text, answers int, tags text[]);
		INSERT INTO legacy.posts SELECT n, nullif('U' || floor(random() * 220), 'U7'), nullif(floor(random() * 1100), 5), array['t' || floor(random() * 400), 't' || n % 3, 't1']
		FROM generate_series(1, 1000) n ORDER BY random();
		ANALYZE;
		CREATE VIEW legacy.want_users AS SELECT dense_rank() OVER (ORDER BY first) id, email, n FROM (
			SELECT DISTINCT ON (lower(email)) lower(email) email, n, min(n) OVER (PARTITION BY lower(email)) first FROM legacy.users ORDER BY lower(email), seen DESC, n) u;
		CREATE VIEW legacy.kept AS SELECT p.*, u.email FROM legacy.posts p LEFT JOIN legacy.want_users u ON u.email = lower(author) WHERE author IS NULL OR u.id IS NOT NULL`)
	return f
}

func wantBlog(f *shapeFixture) {
	f.t.Helper()
	for want, got := range map[string]string{
		"SELECT email, n FROM legacy.want_users":                                                 "SELECT email, n FROM users",
		"SELECT p.n, p.email, q.n FROM legacy.kept p LEFT JOIN legacy.kept q ON q.n = p.answers": "SELECT p.n, u.email, q.n FROM posts p LEFT JOIN users u ON u.id = author LEFT JOIN posts q ON q.id = p.answers",
		"SELECT DISTINCT n, unnest(tags) FROM legacy.kept":                                       "SELECT n, name FROM post_tags JOIN posts p ON p.id = post JOIN tags t ON t.id = tag",
		"SELECT DISTINCT unnest(tags), 0 FROM legacy.kept":                                       "SELECT name, 0 FROM tags",
	} {
		testkit.EqualQueries(f.t, f.db, want+" ORDER BY 1, 2", f.db, got+" ORDER BY 1, 2")
	}
}

func adjusted(f *shapeFixture, run string) (lines []string) {
	f.t.Helper()
	for _, one := range testkit.JSONLines[struct {
		Key                 json.RawMessage
		Kind, Target, Cause string
	}](f.Project, "adjusted", run) {
		lines = append(lines, fmt.Sprintf("%s %s %s: %s", one.Kind, one.Target, one.Key, one.Cause))
	}
	slices.Sort(lines)
	return lines
}

func TestPoliciesGiveTheSameRowsHoweverTheRunGoes(t *testing.T) {
	t.Parallel()
	const everything = "SELECT md5(string_agg(r, '' ORDER BY r)) FROM (SELECT t::text r FROM users t UNION ALL SELECT t::text FROM posts t UNION ALL SELECT t::text FROM tags t) rows"
	calm := newBlog(t).runtime("workers: 1")
	counts := strings.Split(calm.db.Text(`SELECT
		(SELECT count(*) FROM legacy.kept WHERE answers NOT IN (SELECT n FROM legacy.kept)), 7 * (1000 - (SELECT count(*) FROM legacy.kept))`), "|")
	calm.Run("run", "--dry-run").WantExit(0).WantOutput("flow `posts` has " + counts[0] + " orphans set to null")
	run := calm.Run("run").WantExit(0).WantOutput("verified, except:", counts[0]+" orphans set to null", "rows merged", "orphaned rows skipped").RunID()
	wantBlog(calm)
	testkit.EqualQueries(t, calm.db, "TABLE legacy.want_users ORDER BY 1", calm.db, "TABLE users ORDER BY 1")
	calm.db.Want("SELECT count(*) FROM posts WHERE id <> n", "0")
	calm.db.Want("SELECT conname FROM pg_constraint WHERE contype = 'f' AND convalidated AND connamespace = 'public'::regnamespace ORDER BY 1",
		"post_tags_post_fkey", "post_tags_tag_fkey", "posts_answers_fkey", "posts_author_fkey")
	skipped := slices.DeleteFunc(adjusted(calm, run), func(line string) bool { return !strings.HasPrefix(line, "skipped") })
	shapeWant(t, "skipped rows", fmt.Sprint(len(skipped)), counts[1])

	rough := newBlog(t).runtime("workers: 4, partition_rows: 60, batch_rows: 7, memory_budget: 64KiB, connections: {warehouse: {rows_per_sec: 1000}}")
	run = rough.kill("posts", "run")
	rough.runtime("workers: 3, memory_budget: 64KiB").Run("resume", run).WantExit(0).WantOutput(counts[0] + " orphans set to null")
	testkit.EqualQueries(t, calm.db, everything, rough.db, everything)
}

func TestPoliciesHoldInSecondRuns(t *testing.T) {
	t.Parallel()
	f := newBlog(t)
	run := f.Run("run").WantExit(0).RunID()
	f.Run("compare").WantExit(0)
	f.db.Exec("DELETE FROM legacy.users WHERE n % 4 = 0; INSERT INTO legacy.users VALUES (900, 'u210', 1); DELETE FROM legacy.posts WHERE n % 9 = 0")
	f.Run("verify", run).WantExit(7)
	f.Run("compare").WantExit(7)
	f.Run("run", "--mode", "sync", "--dry-run").WantExit(0)
	run = f.Run("run", "--mode", "sync").WantExit(0).RunID()
	wantBlog(f)
	f.Run("verify", run).WantExit(0)
	f.Run("plan", "--mode", "upsert").WantOutput("can't")
}

func TestAReferenceToATargetOutsideTheRunGoesByItsRows(t *testing.T) {
	t.Parallel()
	f := newBlog(t)
	f.Run("run", "--flow", "posts").WantExit(4).WantOutput("F0429", "`users` does not exist")
	f.Run("run", "--flow", "users").WantExit(0)
	f.Run("run", "--flow", "posts").WantExit(0)
	wantBlog(f)
}

const staffFlows = `flows:
  - name: staff
    from: shop.staff
    sink: warehouse
    to:
      staff:
        key: [id]
        dedupe: {order_by: [age]}
        columns: {id: "id_for('staff', login)", login: login, age: age, boss: {expr: "id_for('staff', boss)", on_orphan: set_null}}
  - name: notes
    from: shop.notes
    sink: warehouse
    to:
      notes:
        key: [id]
        columns: {id: _id, author: {expr: "id_for('staff', author)", on_orphan: reject}}
`

func newStaff(t *testing.T) *shapeFixture {
	f := newShapeFixture(t, staffFlows).runtime("on_error: dead_letter")
	f.db.Exec(`CREATE TABLE staff (id bigint PRIMARY KEY, login text, age int CHECK (age > 0), boss bigint REFERENCES staff);
		CREATE TABLE notes (id int PRIMARY KEY, author bigint REFERENCES staff)`)
	f.shop.Insert("staff", `{"_id": 1, "login": "ada", "age": -1, "boss": "bo"}`, `{"_id": 2, "login": "ada", "age": 40, "boss": "bo"}`, `{"_id": 3, "login": "bo", "age": -2}`)
	f.shop.Insert("notes", `{"_id": 1, "author": "ada"}`, `{"_id": 2, "author": "bo"}`)
	return f
}

func mendStaff(f *shapeFixture) {
	_, err := f.shop.Database.Collection("staff").UpdateMany(f.t.Context(), map[string]any{"age": map[string]int{"$lt": 0}}, map[string]any{"$set": map[string]int{"age": 30}})
	dbMust(f.t, err)
}

func TestWhatTheSinkRefusesNeitherWinsNorIsReferredTo(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"insert", "sync", "replace"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := newStaff(t)
			if mode != "insert" {
				f.db.Exec("INSERT INTO staff VALUES (0, 'old', 1); INSERT INTO notes VALUES (9, 0)")
			}
			run := f.Run("run", "--mode", mode).WantExit(0).WantOutput("3 records rejected; 1 orphan set to null").RunID()
			f.db.Want("SELECT login, age, boss FROM staff", "ada|40|NULL")
			f.db.Want("SELECT id FROM notes", "1")
			f.Run("dead-letters", run, "--format", "json").WantOutput("it refers to \\\"bo\\\", for which `staff` has no row")
			shapeWant(t, "adjusted", strings.Join(adjusted(f, run), "\n"), "nulled staff 2: it refers to \"bo\", for which `staff` has no row")
			f.Run("verify", run).WantExit(0)

			mendStaff(f)
			f.Run("retry", "--dead-letters", run).WantExit(0).WantOutput("verified, except: 1 row merged")
			f.db.Want("SELECT s.login, s.age, b.login FROM staff s LEFT JOIN staff b ON b.id = s.boss ORDER BY 1", "ada|30|bo", "bo|30|NULL")
			f.db.Want("SELECT id FROM notes ORDER BY 1", "1", "2")
			f.wantCounts(run, 5, 5, 0, 0)
			f.Run("compare").WantExit(0)
		})
	}
}

func TestARetryOfTiedFlowsLeavesOthersRowsAlone(t *testing.T) {
	t.Parallel()
	f := newStaff(t)
	run := f.Run("run").WantExit(0).RunID()
	mendStaff(f)
	f.db.Exec("INSERT INTO notes VALUES (77, NULL)")
	f.Run("retry", "--dead-letters", run).WantExit(8).WantOutput("`notes` has changed since the run wrote it")
	f.db.Want("DELETE FROM notes WHERE id = 77 RETURNING id", "77")
	f.Run("retry", "--dead-letters", run).WantExit(0)
	f.Run("undo", run, "--yes").WantExit(0)
	f.db.Want("SELECT count(*) FROM staff", "0")
}

func TestPoliciesIntoDocuments(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: people
    from: shop.old_people
    sink: shop
    to:
      people:
        key: [_id]
        dedupe: true
        columns: {_id: person, name: name, boss: {expr: boss, references: people, on_orphan: set_null}}
  - name: notes
    from: shop.old_notes
    sink: shop
    to:
      notes:
        key: [_id]
        columns: {_id: _id, author: {expr: author, references: people, on_orphan: skip_row}}
`).runtime("on_error: dead_letter, partition_rows: 1")
	const ada, bo = `{"$oid":"00000000000000000000000a"}`, `{"$oid":"00000000000000000000000b"}`
	person := func(n int, id, name, boss string) string {
		return fmt.Sprintf(`{"_id": %d, "person": %s, "name": %q, "boss": %s}`, n, id, name, boss)
	}
	f.shop.Insert("old_people", person(10, ada, "Eve", bo), person(9, ada, "Ada", bo), person(2, ada, "Ada", bo), person(11, bo, "Bo", "null"))
	f.shop.Insert("old_notes", `{"_id": 1, "author": `+ada+`}`, `{"_id": 2, "author": `+bo+`}`)
	validate := func(schema map[string]any) {
		dbMust(t, f.shop.Database.RunCommand(t.Context(), struct {
			CollMod   string         `bson:"collMod"`
			Validator map[string]any `bson:"validator"`
		}{"people", schema}).Err())
	}
	dbMust(t, f.shop.Database.CreateCollection(t.Context(), "people"))
	validate(map[string]any{"name": map[string]string{"$ne": "Bo"}})

	run := f.Run("run").WantExit(0).WantOutput("2 records rejected", "1 row merged", "1 orphan set to null", "1 orphaned row skipped").RunID()
	shapeWant(t, "dead letters", fmt.Sprint(f.DeadLetterKeys(run)), "[10 11]")
	shapeWant(t, "people", f.documents("people"), `{"_id":`+ada+`,"name":"Ada"}`)
	shapeWant(t, "notes", f.documents("notes"), `{"_id":1,"author":`+ada+`}`)

	validate(map[string]any{})
	f.Run("retry", "--dead-letters", run).WantExit(0).WantOutput("1 record rejected; 1 row merged")
	shapeWant(t, "people", f.documents("people"), `{"_id":`+ada+`,"name":"Ada","boss":`+bo+`}`, `{"_id":`+bo+`,"name":"Bo","boss":null}`)
	shapeWant(t, "notes", f.documents("notes"), `{"_id":1,"author":`+ada+`}`, `{"_id":2,"author":`+bo+`}`)
}

func TestAPolicyThatCannotBeHonouredIsRefusedAtItsLine(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, "")
	f.db.Exec(`CREATE TABLE legacy.a (id int PRIMARY KEY, b int, name text); CREATE TABLE legacy.heap (id int, b int, name text);
		CREATE EXTENSION citext; CREATE TABLE strict (id int PRIMARY KEY, b int NOT NULL); CREATE TABLE loose (id citext PRIMARY KEY, b citext)`)
	for _, c := range [][3]string{
		{"a", "t: {key: [id], columns: {id: id, b: {expr: b, references: nothing}}}", "no flow writes a target `nothing`"},
		{"a", "t: {key: [id], columns: {id: {expr: id, references: t, on_orphan: set_null}}}", "takes no nulls"},
		{"a", "t: {key: [id], columns: {id: id, b: {expr: b, references: t}}}", "circle of references"},
		{"a", "t: {key: [id], columns: {id: id, b: {expr: b, on_orphan: set_null}}}", "has no foreign key"},
		{"a", "t: {key: [id, name], columns: {id: id, name: name, b: {expr: b, references: t, on_orphan: set_null}}}", "no key of one column"},
		{"a", "t: {key: [id], columns: {id: id, b: {expr: name, references: t, on_orphan: set_null}}}", "can't have a foreign key"},
		{"a", "strict: {key: [id], columns: {id: id, b: {expr: b, references: strict, on_orphan: set_null}}}", "takes no nulls"},
		{"a", "loose: {key: [id], columns: {id: name, b: {expr: name, references: loose, on_orphan: set_null}}}", "different texts can be equal"},
		{"a", "t: {dedupe: true, columns: {id: id}}", "no key to dedupe by"},
		{"heap", "t: {dedupe: true, key: [id], columns: {id: id}}", "has no unique key"},
	} {
		result := f.flows(fmt.Sprintf("flows:\n  - {name: f, from: legacy.%s, sink: warehouse, to: {%s}}\n", c[0], c[1])).Run("plan")
		if result.WantOutput(c[2], "all.yaml:2:"); !strings.Contains(result.Stderr, "error") {
			t.Errorf("%s was planned: %v", c[1], result)
		}
	}
}

func TestIDsThatAreMadeOfOtherIDsAreInOrderToo(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: orders
    from: shop.orders
    sink: warehouse
    to:
      orders: {key: [id], columns: {id: "id_for('orders', _id)", n: _id}}
      lines: {parent: orders, unnest: lines, key: [id], columns: {id: "id_for('lines', $parent.id || '/' || $index)", name: $item}}
`).runtime("workers: 4, partition_rows: 1")
	f.shop.Insert("orders", `{"_id": 10, "lines": ["d"]}`, `{"_id": 9, "lines": ["b", "c"]}`, `{"_id": -3, "lines": ["a"]}`)
	f.Run("run").WantExit(0)
	f.db.Want("TABLE orders ORDER BY 1", "1|-3", "2|9", "3|10")
	f.db.Want("TABLE lines ORDER BY 1", "1|a", "2|b", "3|c", "4|d")
}

func TestTiedFlowsAreSyncedAtCutover(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, `CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE posts (id int PRIMARY KEY, author int);
		INSERT INTO users VALUES (1); INSERT INTO posts VALUES (1, 1), (2, 2)`, liveCopy("users"),
		"{name: posts, from: source.posts, sink: target, to: {posts: {key: [id], columns: {id: id, author: {expr: author, references: users, on_orphan: set_null}}}}}")
	f.Run("plan", "--follow").WantExit(0).WantOutput("flow `posts` is synced at cutover", "flow `users` is synced at cutover")
	run := f.once()
	f.source.Exec("UPDATE users SET id = 2")
	f.Run("cutover", run, "--yes").WantExit(0)
	f.target.Want("TABLE posts ORDER BY 1", "1|NULL", "2|2")
}

func TestASkippedRowTakesItsDescendantsInATree(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: users, from: shop.users, sink: warehouse, to: {users: {key: [id], columns: {id: _id}}}}
  - name: posts
    from: shop.posts
    sink: warehouse
    to:
      comments:
        unnest: comments
        recurse: replies
        key: [id]
        columns: {id: n::int, author: {expr: author::int, references: users, on_orphan: skip_row}}
`)
	f.shop.Insert("users", `{"_id": 1}`)
	f.shop.Insert("posts", `{"_id": 1, "comments": [{"n": 1, "author": 1}]}`,
		`{"_id": 2, "comments": [{"n": 2, "author": 1, "replies": [{"n": 3, "author": 9, "replies": [{"n": 4, "author": 1}]}, {"n": 5, "author": 1}]}]}`)
	f.Run("run").WantExit(0).WantOutput("2 orphaned rows skipped")
	f.db.Want("SELECT id FROM comments ORDER BY 1", "1", "2", "5")
}

func TestARepairThatIsKilledIsResumed(t *testing.T) {
	t.Parallel()
	f := newStaff(t)
	run := f.Run("run").WantExit(0).RunID()
	mendStaff(f)
	// The repair changes this row, and nothing before it does.
	holder := dbBegin(t, f.db, "SELECT FROM staff FOR UPDATE")
	process := f.Start("retry", "--dead-letters", run)
	process.Await("a wait for the row", func() bool {
		return f.db.Text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") != "0"
	})
	process.Kill()
	dbMust(t, holder.Rollback(t.Context()))

	f.Run("resume", run).WantExit(0).WantOutput("verified, except: 1 row merged")
	f.db.Want("SELECT login, age FROM staff ORDER BY 1", "ada|30", "bo|30")
	f.wantCounts(run, 5, 5, 0, 0)
}
