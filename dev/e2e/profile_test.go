package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/internal/mongoose"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

type profiled struct {
	Entities []struct {
		Name    string
		Records int
	}
	References []struct {
		Entity, Path, To string
		Values           int
		Dangling         struct{ Count int }
	}
}

func (p profiled) references() string {
	var lines []string
	for _, r := range p.References {
		lines = append(lines, fmt.Sprintf("%s.%s → %s: %d of %d", r.Entity, r.Path, r.To, r.Dangling.Count, r.Values))
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}

// wantWords looks for texts in an output whose runs of space count as one.
func wantWords(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), strings.Join(strings.Fields(text), " ")) {
			t.Errorf("`%s` is not in:\n%s", text, output)
		}
	}
}

// valuesAt gives what a document has at a path, in arrays and in replies too.
func valuesAt(v bson.RawValue, path []string) (found []bson.RawValue) {
	if array, ok := v.ArrayOK(); ok {
		elements, _ := array.Values()
		for _, element := range elements {
			found = append(found, valuesAt(element, path)...)
		}
		return found
	}
	if len(path) == 0 && v.Type != 0 && v.Type != bson.TypeNull {
		return []bson.RawValue{v}
	}
	if document, ok := v.DocumentOK(); ok {
		return append(valuesAt(document.Lookup(path[0]), path[1:]), valuesAt(document.Lookup("replies"), path)...)
	}
	return nil
}

func TestProfileFindsTheMongooseReferences(t *testing.T) {
	t.Parallel()
	source := testkit.NewMongo(t)
	dbMust(t, mongoose.Generate(t.Context(), source.Database, 1, 2))
	read := func(collection, path string) (found []bson.RawValue) {
		cursor, err := source.Database.Collection(collection).Find(t.Context(), bson.D{})
		dbMust(t, err)
		var documents []bson.Raw
		dbMust(t, cursor.All(t.Context(), &documents))
		for _, document := range documents {
			found = append(found, valuesAt(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}, strings.Split(strings.ReplaceAll(path, "[]", ""), "."))...)
		}
		return found
	}
	var lines []string
	for _, r := range [][3]string{
		{"categories", "parent", "categories"}, {"fs.chunks", "files_id", "fs.files"}, {"likes", "user", "users"}, {"likes", "post", "posts"},
		{"payments", "user", "users"}, {"posts", "author", "users"}, {"posts", "author", "admins"}, {"posts", "category", "categories"},
		{"posts", "cover", "fs.files"}, {"posts", "comments[].author", "users"},
		{"users", "settings.pinnedPost", "posts"}, {"users", "invitedBy", "users"}, {"users", "following[]", "users"},
	} {
		keys, values, dangling := map[string]bool{}, 0, 0
		for _, key := range read(r[2], "_id") {
			keys[key.ObjectID().Hex()] = true
		}
		for _, v := range read(r[0], r[1]) {
			if ref, isDBRef := v.DocumentOK(); isDBRef && ref.Lookup("$ref").StringValue() == r[2] {
				v = ref.Lookup("$id")
			} else if isDBRef || r[2] == "admins" {
				continue
			}
			id, isText := v.StringValueOK()
			if !isText {
				id = v.ObjectID().Hex()
			}
			if values++; !keys[id] {
				dangling++
			}
		}
		lines = append(lines, fmt.Sprintf("%s.%s → %s: %d of %d", r[0], r[1], r[2], dangling, values))
	}
	slices.Sort(lines)

	p := testkit.NewProject(t, nil)
	args := []string{"profile", "--from", source.URL, "--set", "source.database=" + source.Name}
	shapeWant(t, "references", testkit.JSONLines[profiled](p, args...)[0].references(), strings.Join(lines, "\n"))
	text := p.Run(args...).WantExit(0).Stdout
	wantWords(t, text, "title.<name>", "a tree through `replies`", `YYYY-MM-DD"T"HH24:MI:SS.MS"Z"`, "DD/MM/YYYY", `"GMT"TZHTZM`, "lower() merges", "no figure is an estimate")
	shapeWant(t, "the output with one worker", p.Run(append(args, "--set", "runtime.workers=1")...).WantExit(0).Stdout, text)
	wantWords(t, p.Run(append(args, "--sample", "50", "--include", "likes", "--include", "users")...).WantExit(0).Stdout,
		"likes: the first 50 records", "likes.user users._id objectId, string 50 ~")
}

func TestProfileOfPostgresFromAConfig(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, "flows: [{name: users, from: legacy.users, sink: warehouse, to: {users: {columns: '*'}}}]")
	f.db.Exec(`SET search_path = legacy;
		CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE, password text, born date, tags text[], doc jsonb);
		INSERT INTO users SELECT i, 'u' || i || '@x.example', 'hunter2', DATE '2000-01-01' + i, ARRAY['a', NULL],
			CASE WHEN i % 4 > 0 THEN jsonb_build_object('theme', jsonb_build_object('size', i % 3), 'price', 1.5) END FROM generate_series(1, 100) i;
		UPDATE users SET email = 'U1@x.example' WHERE id = 2;
		CREATE TABLE orders (id bigint PRIMARY KEY, user_id int, quantity int, payer text REFERENCES users (email), doc jsonb);
		INSERT INTO orders SELECT i, 1 + i % 125, 1 + i % 5, 'u3@x.example', jsonb_build_object('lines', jsonb_build_array(jsonb_build_object('userId', 1 + i % 10)))
			FROM generate_series(1, 25000) i;
		CREATE TABLE nothing (); CREATE VIEW recent AS TABLE orders; ANALYZE users, orders; RESET search_path`)
	before := f.db.Dump()
	shapeWant(t, "references", testkit.JSONLines[profiled](f.Project, "profile")[0].references(),
		"orders.doc.lines[].userId → users: 0 of 25000\norders.payer → users: 0 of 25000\norders.user_id → users: 5000 of 25000")
	text := f.Run("profile", "--exclude", "orders", "--html", "users.html").WantExit(0).Stdout
	page, err := os.ReadFile(filepath.Join(f.Dir, "users.html"))
	dbMust(t, err)
	wantWords(t, text, "unique but for case", "born 100 date (2000-01-02 to 2000-04-10)", "tags[] 50% 1 string", "doc 25% object",
		"doc.theme.size 3 int (0 to 2)", "doc.price 1 decimal (1.5)", "nothing: 0 records", "page: users.html")
	wantWords(t, string(page), "<code>doc.theme.size</code>", "unique but for case")
	if strings.Contains(text+string(page), "hunter2") || strings.Contains(text, "orders") {
		t.Errorf("a password or an excluded table is shown:\n%s", text)
	}
	testkit.EqualDumps(t, before, f.db.Dump())
	f.db.Want("SELECT to_regnamespace('_ferry')", "NULL")

	f.Run("profile", "--include", "user").WantExit(2).WantOutput("did you mean `users`?")
	f.Run("profile", "--sample", "0").WantExit(2).WantOutput("--sample must be at least 1")
	f.Run("profile", "--html", "missing/page.html").WantExit(2).WantOutput("could not write the page", "25,000 records")
}

func TestPlanAndReportsListUnreadFields(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: posts
    from: shop.posts
    sink: warehouse
    to:
      posts: {key: [id], columns: {id: _id, city: place.city, all: whole}}
      items: {parent: posts, unnest: items, key: [post, n], columns: {post: $parent.id, n: $index, sku: sku}}
      comments: {parent: posts, unnest: comments, recurse: replies, key: [id], columns: {id: $key, post: $parent.id, body: body}}
  - {name: titles, from: shop.posts, sink: warehouse, to: {titles: {key: [id], columns: {id: _id, title: title}}}}
  - {name: rest, from: shop.notes, sink: warehouse, to: {notes: {key: [id], columns: {id: _id, rest: $rest}}}}
  - {name: people, from: legacy.people, sink: warehouse, to: {people: {columns: {name: name}}}}
`)
	documents := []string{`{"_id": 0, "title": "t", "place": {"city": "c", "secretname": 1}, "whole": {"a": 1}, "seo": {"a": 1}, "items": [{"sku": "s", "qty": 1}],
		"comments": [{"body": "b", "likes": 1, "replies": [{"body": "b", "likes": 2, "flag": true, "replies": []}]}]}`}
	for i := range 150 {
		documents = append(documents, fmt.Sprintf(`{"_id": %d}`, i+1))
	}
	f.shop.Insert("posts", append(documents, `{"_id": 999, "<rare>": 1}`)...)
	f.shop.Insert("notes", `{"_id": 1, "a": {"b": 1}}`)
	f.db.Exec("CREATE TABLE legacy.people (id int PRIMARY KEY, name text, age int)")
	const posts = "place.secretname, items[].qty, comments[].likes, comments[].flag, seo, "

	wantWords(t, f.Run("plan").WantExit(0).Stdout, "fields that no flow reads shop.posts "+posts+"<rare> legacy.people id, age")
	f.Run("plan", "--format", "json").WantOutput(`{"from":"legacy.people","fields":["id","age"]}`)
	if output := f.Run("plan", "--flow", "titles").WantExit(0).Stdout; strings.Contains(output, "no flow reads") {
		t.Errorf("fields that a flow outside the plan reads are listed:\n%s", output)
	}

	f.runtime("state: {backend: postgres, connection: warehouse}")
	run := f.Run("run").WantExit(0).WantOutput(posts).RunID()
	f.Run("status", run).WantOutput(posts)
	wantWords(t, f.RunFile(run, "report.html"), "Fields that no flow reads", posts+"&lt;rare&gt;")
	wantWords(t, f.RunFile(run, "report.md"), "| legacy.people | id, age |")
	wantWords(t, f.RunFile(run, "report.json"), `"items[].qty"`)
	state := f.db.Text("SELECT set_config('xmlbinary', 'hex', true) || schema_to_xml('_ferry', false, false, '')::text")
	holds := func(text string) bool {
		return strings.Contains(state, text) || strings.Contains(state, fmt.Sprintf("%X", text))
	}
	if !holds(`"unread"`) || holds("secretname") {
		t.Error("the state on the target must list the unread fields, and not by name")
	}
}
