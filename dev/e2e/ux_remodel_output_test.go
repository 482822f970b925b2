package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func wantTimes(t *testing.T, output, text string, times int) {
	t.Helper()
	if got := strings.Count(output, text); got != times {
		t.Errorf("want %q %d times, not %d, in:\n%s", text, times, got, output)
	}
}

func TestADryRunCountsTheRowsOfEachTargetAsTheRunDoes(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: books
    from: shop.books
    sink: warehouse
    to:
      books: {key: [id], unique: [[isbn]], columns: {id: _id, isbn: isbn}}
      pages: {parent: books, unnest: pages, key: [book, n], columns: {book: $parent.id, n: $item::int}}
      tags: {unnest: tags, key: [name], dedupe: true, columns: {name: $item}}`).runtime("on_error: dead_letter")
	// The second is rejected for its isbn, which shows only once all are read, and the third for a value of its own.
	f.shop.Insert("books", `{"_id": 1, "isbn": "a", "pages": [1, 2, 3], "tags": ["x", "x"]}`, `{"_id": 2, "isbn": "a", "pages": [1, 2, 3]}`,
		`{"_id": 3, "isbn": "b", "pages": [1, "two"]}`, `{"_id": 4, "isbn": "c", "pages": [1], "tags": ["x", "y", "z"]}`)
	f.Run("run", "--dry-run", "--format", "json").WantExit(0).WantOutput(`"targets":[{"name":"books","rows":2},{"name":"pages","rows":4},{"name":"tags","rows":3}]`)
	for _, result := range []testkit.Result{f.Run("run", "--dry-run"), f.Run("run")} {
		if !regexp.MustCompile(`\n  → pages +4\n  → tags +3\n`).MatchString(result.WantExit(0).Stdout) {
			t.Errorf("want 4 pages and 3 tags: %v", result)
		}
	}
	shapeWant(t, "the rows", fmt.Sprint(f.rows("books"), f.rows("pages"), f.rows("tags")), "2 4 3")
}

func TestADryRunTakesOffTheRowsOfARecordWithADuplicateKey(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: books
    from: shop.books
    sink: warehouse
    to:
      books: {key: [isbn], columns: {isbn: isbn}}
      pages: {unnest: pages, columns: {n: $item}}`).runtime("on_error: dead_letter")
	f.shop.Insert("books", `{"isbn": "a", "pages": [1, 2]}`, `{"isbn": "a", "pages": [1, 2]}`, `{"isbn": "b", "pages": [1]}`)
	f.Run("run", "--dry-run", "--format", "json").WantExit(0).WantOutput(`"targets":[{"name":"books","rows":2},{"name":"pages","rows":3}]`)
}

func TestAPlanWarnsOfAConstantThatIsNoLabel(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: books
    from: shop.books
    sink: warehouse
    to:
      books:
        columns:
          a: case s when 'P' then 'publshed' when 'tested only' then 'draft' else coalesce(s, lower('DRAF')) end
          b: case when mixed is null then 'gone' else mixed end
          c: case when s = 'P' then array['draft', 'drat'] end
          d: "'{draft}'"
          e: lower(case when s = 'P' then 'PUBLISHED' else 'DRAFT' end)
          f: case when s = 'P' then 'any text' end`)
	f.db.Exec(`CREATE TYPE state AS ENUM ('draft', 'published'); CREATE DOMAIN checked AS state;
		CREATE TABLE books (a state, b checked, c state[], d state[], e state, f text)`)
	f.shop.Insert("books", `{"s": "draft", "mixed": "draft"}`, `{"s": "draft", "mixed": {"$symbol": "draft"}}`)
	plan := f.Run("plan").WantExit(0).WantOutput("`publshed`, which is no label of `public.state`", "all.yaml:8:35", "did you mean `published`?", "`draf`", "`gone`", "`drat`")
	wantTimes(t, plan.Stderr, "W0424", 4)
	// No record reaches those constants, so the run goes ahead.
	run := f.Run("run").WantExit(0).RunID()
	verdictWantInReports(t, f.Project, run, nil, "publshed")
	shapeWant(t, "the rows", fmt.Sprint(f.rows("books")), "2")
}

func TestDedupeNamesTheColumnsThatDifferAndTheRowThatIsMerged(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: books
    from: shop.books
    sink: warehouse
    to:
      authors: {unnest: authors, key: [id], dedupe: true, columns: {id: id, name: md5(name), land: land, born: born}}`).
		runtime("on_error: dead_letter, state: {backend: postgres, connection: warehouse}")
	book := func(id int, name string, born int) string {
		return fmt.Sprintf(`{"_id": %d, "authors": [{"id": 7, "name": %q, "land": "is", "born": %d}]}`, id, name, born)
	}
	f.shop.Insert("books", book(1, "Hidden", 1950), book(2, "Hidden", 1950), book(3, "Hidden too", 1951))
	const conflict = "`authors.name`: record 1 gives a row with the same key that differs in `name` and in `born`;"
	f.Run("run", "--dry-run").WantExit(0).WantOutput(conflict)
	run := f.Run("run").WantExit(0).WantOutput(conflict).RunID()
	verdictWantInReports(t, f.Project, run, []string{"json", "html"}, "differs in `name` and in `born`")
	f.Run("adjusted", run).WantExit(0).WantOutput("record 2: `authors`: record 1 gives the row that is kept for `id` = 7\n")
	f.Run("adjusted", run, "--format", "json").WantExit(0).WantOutput(`"key":2,"kind":"merged","target":"authors","row":7,`)
	for _, table := range []string{"run_values", "partitions", "dead_letters", "entries"} {
		stored := f.db.Text("SELECT coalesce(string_agg(t::text, ''), '') FROM _ferry." + table + " t")
		wantTimes(t, stored, "Hidden", 0)
		wantTimes(t, stored, fmt.Sprintf("%x", "Hidden"), 0)
	}
}

func TestAFailedRunSaysItsCauseOnceAndItsRetryCountsNoIdleTime(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: legacy.t, sink: warehouse, to: {t: {columns: {n: v::int}}}}]`)
	f.db.Exec("CREATE TABLE legacy.t (v text PRIMARY KEY); INSERT INTO legacy.t VALUES ('two')")
	const cause, pause = "it is not a whole number", 500 * time.Millisecond
	failed := f.Run("run").WantExit(6)
	run := failed.RunID()
	wantTimes(t, failed.Stdout, cause, 0)
	for _, shown := range []string{failed.Stderr, f.RunFile(run, "report.md"), f.Run("status", run).Stdout} {
		wantTimes(t, shown, cause, 1)
	}
	wantTimes(t, f.RunFile(run, "report.html"), "<li>partition 0 of `t` failed</li>", 1)

	f.db.Exec("UPDATE legacy.t SET v = '2'")
	time.Sleep(pause)
	retried := f.Run("retry", "--failed", run).WantExit(0)
	took, err := time.ParseDuration(regexp.MustCompile(`rejected, in (.*)`).FindStringSubmatch(retried.Stdout)[1])
	dbMust(t, err)
	var report struct {
		Started, Ended time.Time
		Seconds        float64
	}
	dbMust(t, json.Unmarshal([]byte(f.RunFile(run, "report.json")), &report))
	if most := report.Ended.Sub(report.Started) - pause; took > most || report.Seconds <= 0 || report.Seconds > most.Seconds() {
		t.Errorf("the run was at work for under %s, and says %s and %v seconds", most, took, report.Seconds)
	}
	verdictWantInReports(t, f.Project, run, []string{"md", "html"}, "rejected, in "+took.String())
}

func TestAPlanGroupsTheRulesThatATargetLoses(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows: [{name: t, from: legacy.t, sink: shop, to: {t: {columns: {_id: id, a: a, b: b}}}}]`)
	f.db.Exec("CREATE TABLE legacy.t (id int PRIMARY KEY, a int DEFAULT 1, b int DEFAULT 1, c int DEFAULT 1 UNIQUE)")
	plan := f.Run("plan").WantExit(0).WantOutput("note: 4 rules are not carried, for these reasons\n",
		"the mongo sink has no form for it: the default of `a`, the default of `b`\n", "it needs the column `c` unchanged: the default of `c`, the unique index `t_c_key`\n")
	wantTimes(t, plan.Stdout, "not carried", 1)
	wantTimes(t, f.Run("plan", "--format", "json").WantExit(0).Stdout, "not carried: ", 4)

	// A joined column brings its domain, whose rules get a warning.
	f.db.Exec(`CREATE DOMAIN legacy.d AS int CONSTRAINT low CHECK (VALUE > 0) CONSTRAINT high CHECK (VALUE < 9); CREATE DOMAIN d AS int;
		CREATE TABLE legacy.k (id int PRIMARY KEY, v legacy.d)`)
	f.flows(`flows: [{name: t, from: [{entity: legacy.t}, {entity: legacy.k, as: k, join: {cardinality: one, keys: {id: id}}}], sink: warehouse, to: {t: {columns: {v: k.v}}}}]`)
	warned := f.Run("plan").WantExit(0).Stderr
	for _, text := range []string{"W0412", "`low`", "`high`"} {
		wantTimes(t, warned, text, 1)
	}
}

func TestOnlyASumThatMayBeTooLongForMongoDBGetsAWarning(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: t
    from: [{entity: legacy.t}, {entity: legacy.t, as: k, join: {cardinality: many, keys: {id: id}}}]
    sink: shop
    to:
      t:
        columns:
          _id: id
          fits: sum(k.price)
          fits_or_zero: coalesce(sum(k.price), 0)
          fits_whole: sum(k.id)
          fits_just: sum(k.n24)
          fits_inside: {columns: {total: sum(k.price)}}
          too_long: sum(k.n25)
          unbounded: sum(k.n)
          or_unbounded: coalesce(sum(k.price), n)
          divided: sum(k.price) / 7`)
	f.db.Exec("CREATE TABLE legacy.t (id bigint PRIMARY KEY, price numeric(5,2), n24 numeric(24,2), n25 numeric(25,2), n numeric)")
	plan := f.Run("plan").WantExit(0).WantOutput("`too_long` has over 34", "`unbounded` has over 34", "`or_unbounded` has over 34", "`divided` has over 34")
	wantTimes(t, plan.Stderr, "W0417", 4)
}

func TestFitGoesByTheDecimalsAndSpacesThatTheProfileFound(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("users", `{"email": "a@x.example", "bio": " hi", "fee": 1.25, "age": 30.0, "rate": 0.125, "debt": {"$numberDecimal": "1.2345"}}`,
		`{"email": " a@x.example", "bio": "ho ", "fee": "2.500", "age": 31.0, "rate": 0.5, "debt": {"$numberDecimal": "1"}}`)
	target.Exec("CREATE TABLE users (id text PRIMARY KEY, email text UNIQUE, bio text, fee numeric(5,2), age int, rate numeric(5,2), debt numeric(5,2)); CREATE TABLE audits (at date)")
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit").WantExit(0).WantOutput("to decide: 4 comments")
	initWant(t, p, "TODO: `rate` has up to 3 decimals", "TODO: `debt` has up to 4 decimals", "TODO: 1 of 2 values of `email` have spaces around them", "`trim(email)`", "TODO: no flow fills `audits`")
	p.Run("profile").WantExit(0).WantOutput("spaces around 2 values", "up to 3 decimals")
}
