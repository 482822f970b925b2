package e2e

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestEachStumbleInARemodellingSaysWhatToDo(t *testing.T) {
	t.Parallel()
	const flows = `flows:
  - name: posts
    from: shop.posts
    sink: warehouse
    to:
      posts: {key: [id], columns: {id: _id}}
      tags: {unnest: tags, key: [id], dedupe: true, columns: {id: "id_for('tags', lower($item))", name: $item}}`
	f := newShapeFixture(t, flows)
	f.shop.Insert("posts", `{"_id": 1, "tags": ["go"]}`, `{"_id": 9, "tags": ["go"]}`, `{"_id": 10, "tags": ["go"]}`, `{"_id": 11, "tags": ["Go"]}`)
	once := func(result testkit.Result, text string) {
		t.Helper()
		if strings.Count(result.Stdout+result.Stderr, text) != 1 {
			t.Errorf("want %q once: %v", text, result)
		}
	}
	f.Run("profile", "-c", "absent").WantExit(3).WantOutput("--from URL", "next: ferry init -c absent")
	f.Run("profile", "posts").WantExit(2).WantOutput("--include NAME")
	f.Run("profile", "--include", "posts,users").WantExit(2).WantOutput("repeat the flag")
	if plan := f.Run("plan").WantExit(0).WantOutput("1 insert by", "id_for maps: tags\n"); strings.Contains(plan.Stdout, "strategy:") {
		t.Errorf("it repeats the one strategy: %v", plan)
	}

	run := f.Run("run").WantExit(6).WantOutput("`dedupe` with `order_by`", "in runtime.yaml").RunID()
	f.Run("dead-letters", run).WantExit(0).WantOutput("it failed, and `ferry status " + run)
	f.runtime("on_error: dead_letter").Run("retry", "--failed", run).WantExit(0).WantOutput("which `adjusted " + run + "` lists")
	f.Run("adjusted", run).WantExit(0).WantOutput("record 9: `tags`: record 1 gives the row that is kept for `id` = 1\nmerged: flow `posts`, record 10:")
	f.Run("ids", "tag").WantExit(2).WantOutput("next: ferry ids tags")
	f.Run("compare").WantExit(7).WantOutput("the rows of 2 targets match, but")

	once(f.Run("run").WantExit(4).WantOutput("`posts` is not empty", "next: ferry run --dry-run --mode sync\n"), "take it back")
	f.Run("run", "--dry-run", "--mode", "sync").WantExit(0)
}

func TestARunNamesOnlyTheFirstRulesLeftBehind(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: legacy.t, sink: shop, to: {t: {columns: {_id: id}}}}]`)
	f.db.Exec("CREATE TABLE legacy.t (id int PRIMARY KEY, a int NOT NULL DEFAULT 1, b int NOT NULL DEFAULT 1, c int NOT NULL DEFAULT 1)")
	run := f.Run("run").WantExit(0).WantOutput("and 2 more, which the report lists", "6 rules left behind").RunID()
	if page := f.RunFile(run, "report.md"); strings.Count(page, "not carried: ") != 6 {
		t.Error(page)
	}
}

func TestAGeneratedConfigWritesToTheDatabaseThatItsURLNamesNow(t *testing.T) {
	t.Parallel()
	source, first, second := testkit.NewPostgres(t), testkit.NewMongo(t), testkit.NewMongo(t)
	source.Exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	p := uxProject(t, source.URL, first.URL)
	p.Run("init").WantExit(0)
	p.Setenv("TARGET_URL", second.URL).Run("run").WantExit(0)
	for db, want := range map[*testkit.Mongo]int64{first: 0, second: 1} {
		if got, err := db.Database.Collection("t").CountDocuments(t.Context(), bson.M{}); got != want || err != nil {
			t.Errorf("%s has %d documents, want %d (%v)", db.Name, got, want, err)
		}
	}
}

func TestAnEmptyDatabaseDoesNotStandForTheOneInTheURL(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: shop.t, sink: shop, to: {u: {columns: "*"}}}]`)
	f.Write(map[string]string{"connections.yaml": `connections: [{name: shop, type: mongo, url: "${MONGO_URL}", database: "${NAME}"}]`})
	f.Setenv("NAME", "").Run("validate").WantExit(3).WantOutput("`database`")
}
