package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestInitWritesAConfigForAnyNames(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(`CREATE SCHEMA "Other Schema"; CREATE VIEW left_out AS SELECT 1 AS one; CREATE TABLE tmp_1 (id int)`)
	target.Exec(`CREATE VIEW tmp_1 AS SELECT 1 AS id`)
	tables := []string{`"Other Schema"."a.b"`}
	for _, name := range []string{"Order", "order", "a b", "a.b", `"q"`, "it's", "${HOME}", "注文", "null", "*", "con", "../up", "a: #b", "line\nbreak", strings.Repeat("ü", 31)} {
		tables = append(tables, pgx.Identifier{name}.Sanitize())
	}
	for _, table := range tables {
		source.Exec(fmt.Sprintf(`CREATE TABLE %[1]s ("select" int PRIMARY KEY, "a.b" text, "new%[2]sline" text, "*" text); INSERT INTO %[1]s VALUES (1, 'x', 'y', 'z')`, table, "\n"))
	}
	p := uxProject(t, source.URL, target.URL)
	p.Run("copy").WantExit(4).WantOutput("`tmp_1`: ", "--exclude")
	p.Run("init", "--exclude", "tmp_*").WantExit(0).WantOutput("16 flows")
	distinct := map[string]bool{}
	for name, content := range uxFiles(t, p.Dir) {
		if flow, ok := strings.CutPrefix(name, "ferry/flows/"); ok && strings.HasPrefix(content, "# yaml-language-server: $schema=../schemas/flows.schema.json\n") {
			distinct[strings.ToLower(flow)] = true
		}
	}
	if len(distinct) != len(tables) {
		t.Errorf("the flows' files are %v", distinct)
	}
	if plan := p.Run("plan").WantExit(0).WantOutput("16 insert by TxnWithState", "--detail"); strings.Contains(plan.Stdout, "CREATE TABLE") {
		t.Errorf("a plan of many flows shows DDL: %v", plan)
	}
	p.Run("plan", "--flow", "Order").WantExit(0).WantOutput(`CREATE TABLE public."Order"`)
	p.Run("run").WantExit(0).WantOutput("16 records read", "verified, except: 1 object left behind")
	testkit.EqualTables(t, source, target, tables...)

	documents := testkit.NewMongo(t)
	p.Run("copy", "--to", documents.URL, "--exclude", "tmp_*").WantExit(0).WantOutput("verified: 16 records", "Other Schema_a_b")
}

func TestCopyKeepsFieldsWhoseNamesTheTargetCannotHave(t *testing.T) {
	t.Parallel()
	source, long := testkit.NewMongo(t), strings.Repeat("é", 40)
	document := fmt.Sprintf(`{"_id": 1, "shipTo": 1, "ship_to": 2, "ship": {"to": 3}, "ship.to": 4, "$fee": 5, "": 6, "xmin": 7, "%[1]sa": 8, "%[1]sb": 9, "*": 10, "_extra": 11, "end": 12}`, long)
	for _, collection := range []string{"fs.files", "fs_files", long} {
		source.Insert(collection, document)
	}
	for flags, ship := range map[string]string{"copy": `{"to": 3}`, "copy --normalize": "3"} {
		target := testkit.NewPostgres(t)
		uxProject(t, source.URL, target.URL).Run(strings.Fields(flags)...).WantExit(0)
		target.Want(uxTables, "fs_files", "fs_files_2", long[:62])
		target.Want("TABLE fs_files_2", "1|1|2|"+ship+"|4|5|6|7|8|9|10|11|12|NULL")
		target.Want(`SELECT ship_to, "ship.to", field, xmin_, _extra FROM fs_files`, "2|4|6|7|11")
	}
}

func TestNormalizeMakesTablesAndLosesNothing(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("orders",
		`{"_id": 1, "customer": {"name": "Zoë", "home": {"city": "Köln"}}, "tags": ["a"], "either": {"a": 1},
		  "items": [{"sku": "x", "orders_id": "own", "parts": [{"n": 1}, {"n": 2}]}, {"sku": "y"}]}`,
		`{"_id": 2, "customer": null, "either": [{"a": 2}], "items": []}`)
	source.Insert("orders_items", `{"_id": 7}`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--normalize").WantExit(0)
	source.Insert("orders", `{"_id": 3, "customer": {"name": "Li", "vat": "T3"}, "late": true, "items": [{"sku": "z", "gift": 1}]}`)
	p.Run("run").WantExit(0)

	target.Want(uxTables, "orders", "orders_items", "orders_items_2", "orders_items_2_parts")
	target.Want("SELECT _id, customer_name, customer_home_city, tags, either, _extra FROM orders ORDER BY 1",
		`1|Zoë|Köln|{a}|{"a": 1}|NULL`, `2|NULL|NULL|NULL|[{"a": 2}]|NULL`, `3|Li|NULL|NULL|NULL|{"late": true, "customer": {"vat": "T3"}}`)
	target.Want("SELECT orders_id_2, items_index, sku, orders_id, _extra FROM orders_items_2 ORDER BY 1, 2", "1|0|x|own|NULL", "1|1|y|NULL|NULL", `3|0|z|NULL|{"gift": 1}`)
	target.Want("SELECT orders_id_2, items_index, parts_index, n FROM orders_items_2_parts ORDER BY 3", "1|0|0|1", "1|0|1|2")
	target.Want("SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated AND connamespace = 'public'::regnamespace", "2")
}

func TestAKilledCopyResumesWithTheCommandThatItPrinted(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--set", "runtime.state.backend=file"}, {"--set", "runtime.state.backend=file", "--work-dir", "my work"}} {
		t.Run(strings.Join(flags, " "), func(t *testing.T) {
			t.Parallel()
			source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
			source.Exec(uxTable)
			release := uxHoldRow(t, target, 300)
			copying := testkit.NewProject(t, nil).Start(append([]string{"copy", "--from", source.URL, "--to", target.URL, "--set", "runtime.partition_rows=50"}, flags...)...)
			copying.Await("some rows", func() bool { return target.Text("SELECT count(*) > 0 FROM t") == "t" })
			killed := copying.Kill().WantOutput("export SOURCE_URL (as --from) and TARGET_URL (as --to)")
			release()

			elsewhere := uxProject(t, source.URL, target.URL)
			resume := uxPrinted(t, killed, "resume")
			elsewhere.Run(append([]string{"status"}, resume[2:]...)...).WantExit(0).WantOutput(killed.RunID(), "killed")
			elsewhere.Run(resume...).WantExit(0).WantOutput("verified: 300 records")
			testkit.EqualTables(t, source, target, "t")
		})
	}
}

// uxHoldRow makes an empty table `t` in which writing one row waits until release.
func uxHoldRow(t *testing.T, db *testkit.Postgres, id int) (release func()) {
	db.Exec(fmt.Sprintf(`CREATE FUNCTION held(id int) RETURNS boolean LANGUAGE plpgsql
		AS $$ BEGIN IF id = %d THEN PERFORM pg_advisory_xact_lock_shared(42); END IF; RETURN true; END $$;
		CREATE TABLE t (id int PRIMARY KEY CHECK (held(id)), v text)`, id))
	return dbHold(t, db, "SELECT pg_advisory_xact_lock(42)")
}

func TestHostileTextStaysText(t *testing.T) {
	t.Parallel()
	const hostile = `<script>alert(1)</script>\u001b[2J\u202e\"><img src=x>`
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("<b onclick=x>\x1b[31m", `{"_id": "`+hostile+`", "<i>\u001b]0;x": "\u0000`+hostile+`"}`, `{"_id": "fine"}`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--set", "runtime.on_error=dead_letter").WantExit(0)
	ran := p.Run("run", "-v").WantExit(0).WantOutput("1 rejected", "report.html")
	run := ran.RunID()
	for _, result := range []testkit.Result{ran, p.Run("plan"), p.Run("status", run), p.Run("dead-letters", run), p.Run("undo", run)} {
		if strings.ContainsAny(result.WantOutput(`\x1b[31m`).Stdout+result.Stderr, "\x1b\u202e") {
			t.Errorf("control characters: %q", result)
		}
	}
	page := uxFiles(t, filepath.Join(p.Dir, ".ferry", "runs", run))["report.html"]
	for _, markup := range []string{"<script", "<img", "<b on", "<i>", "\x1b", "\u202e", "http://", "https://"} {
		if strings.Contains(page, markup) {
			t.Errorf("the page holds %q", markup)
		}
	}
	for _, text := range []string{"&lt;script&gt;alert(1)", "<b>verified, except: ", "Dead letters", `class="graph"`, `class="committed"`} {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %q", text)
		}
	}
}
