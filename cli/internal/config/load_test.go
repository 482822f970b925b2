package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func TestFullModel(t *testing.T) {
	c := mustLoad(t, fullConfig(), nil)
	same(t, "name", c.Name, "café")
	same(t, "roles", []registry.Roles{c.Roles("shop"), c.Roles("warehouse"), c.Roles("api")}, []registry.Roles{registry.RoleSource, registry.RoleBoth, registry.RoleNone})
	same(t, "an unknown connection", c.Connection("none"), nil)

	r := c.Runtime
	same(t, "runtime", fmt.Sprint(r.State.Backend.Value, r.State.Connection.Value, r.Workers, r.MemoryBudget, r.BatchRows, r.Lease), "postgreswarehouse3 67108864 100 2s")
	same(t, "caps", []int{r.Source.MaxConnections, r.Source.RowsPerSec, r.Connections["shop"].MaxConnections, r.Connections["shop"].RowsPerSec, r.Source.MaxConnectionsAt.Line}, []int{8, 50000, 2, 10000, 10})

	users, orders := c.Flows[0], c.Flows[1]
	same(t, "inherited policy", fmt.Sprint(users.Mode, " ", users.OnError, users.MaxErrors, users.PartitionRows), "insert dead_letter5 500")
	same(t, "own policy", fmt.Sprint(orders.Mode, " ", orders.OnError, orders.MaxErrors, orders.PartitionRows), "upsert fail0 7")
	same(t, "place of a default mode", users.ModeAt, users.Name.At)
	same(t, "driver", []string{orders.From[0].Connection, orders.From[0].Entity, orders.From[0].As.Value}, []string{"shop", "orders.2024", "o"})
	same(t, "joins", []bool{orders.From[0].Join == nil, orders.From[1].Join.Many, orders.From[2].Join.Many}, []bool{true, false, true})
	same(t, "join key", orders.From[1].Join.Keys[0].Field.Value+"="+orders.From[1].Join.Keys[0].Value.Text, "id=o.customer_id")
	same(t, "where", orders.Where.Text, "status <> 'brouillé' and total > 0")
	same(t, "targets", []string{orders.To[0].Name.Value, orders.To[1].Name.Value, orders.To[1].Unnest.Text}, []string{"orders", "items", "items"})
	same(t, "path", orders.To[0].Key[0].At.Path, "flows[0].to.orders.key[0]")
	columns := orders.To[0].Columns
	same(t, "typed column", fmt.Sprint(columns[1].Name.Value, columns[1].Type.Value, *columns[1].Nullable), "prénomnumeric(6,2)false")
	same(t, "scalars as expressions", []string{columns[2].Expr.Text, columns[3].Expr.Text}, []string{"true", "null"})
	same(t, "except", columns[4].Star.Except[0].Value, "password")
	nest := columns[5].Nest
	same(t, "nest", []string{nest.Alias.Value, nest.Where.Text, nest.OrderBy[0].Text, nest.Columns[0].Expr.Text}, []string{"l", "qty > 0", "line_no desc", "sku"})
	same(t, "expectation", orders.Expect[0].Expr.Text, "count(items) > 0")
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, with(nil), nil)
	same(t, "runtime", c.Runtime, config.Runtime{
		State: config.State{Backend: config.Name{Value: "file"}}, MemoryBudget: 256 << 20, BatchRows: 8192, Lease: 15 * time.Second,
		Connections: map[string]config.Limits{},
	})
	same(t, "policy", fmt.Sprint(c.Flows[0].OnError, c.Flows[0].MaxErrors, c.Flows[0].PartitionRows), "fail1000 100000")
}

func TestStatePath(t *testing.T) {
	c := mustLoad(t, with(runtime("  state:\n    path: ${D}/s.db\n")), map[string]string{"D": "state"})
	same(t, "path", c.Runtime.State.Path, filepath.Join(c.Dir, "state", "s.db"))
}

func TestOptionsTakeTheSchemasTypes(t *testing.T) {
	env := map[string]string{"PORT": "6432", "NO": "False", "ODD": "${PORT} #: 'x'", "ZIP": "007"}
	for _, c := range [][3]string{
		{"postgres", "password: 007", `"password":"007"`},
		{"postgres", "password: 1e3", `"password":"1e3"`},
		{"postgres", "schema: true", `"schema":"true"`},
		{"postgres", "schema: 2001-01-01", `"schema":"2001-01-01"`},
		{"postgres", "schema: a\tb", `"schema":"a\tb"`},
		{"postgres", "schema: $a${ODD}", `"schema":"$a${PORT} #: 'x'"`},
		{"postgres", "port: ${PORT}", `"port":6432`},
		{"postgres", "port: '010'", `"port":10`},
		{"postgres", "port: 1_000", `"port":1000`},
		{"postgres", "ratio: .5", `"ratio":0.5`},
		{"postgres", "tls: {verify: '${NO}'}", `"tls":{"verify":false}`},
		{"postgres", "routes: [{next: [{weight: '${PORT}'}]}]", `"routes":[{"next":[{"weight":6432}]}]`},
		{"postgres", "extra: {a: 9007199254740993, b: '1', c: 007, d: '${PORT}', e: [true, null]}", `"extra":{"a":9007199254740993,"b":"1","c":"007","d":"6432","e":[true,null]}`},
		{"rest", "limit: auto", `"limit":"auto"`},
		{"rest", "limit: '${PORT}'", `"limit":6432`},
		{"rest", "id: '12'", `"id":"12"`},
		{"rest", "id: ${ZIP}", `"id":"007"`},
		{"rest", "route: {open: 'true'}", `"route":{"open":true}`},
	} {
		loaded := mustLoad(t, with(connection("  - name: c\n    type: "+c[0]+"\n    url: x\n    "+c[1]+"\n")), env)
		if got := string(loaded.Connection("c").Options); !strings.Contains(got, c[2]) {
			t.Errorf("%s gives %s, want %s", c[1], got, c[2])
		}
	}
}

func TestParams(t *testing.T) {
	dir := fullConfig().write(t)
	result := validate(t, dir, nil, map[string]string{"tenant": "+7", "live": "FALSE"})
	var kinds []core.Kind
	var values []string
	for _, param := range result.Params {
		kinds, values = append(kinds, param.Kind), append(values, param.Value)
	}
	same(t, "kinds", kinds, []core.Kind{core.KindInt64, core.KindNumeric, core.KindBool, core.KindText})
	same(t, "values", values, []string{"7", "1.50", "false", "007"})
	if result.Hash() == validate(t, dir, nil, nil).Hash() {
		t.Error("an override does not change the hash")
	}
	result = validate(t, dir, nil, map[string]string{"tenant": "1.5", "rate": "NaN", "live": "yes", "zp": "1"})
	if len(result.problems) != 4 || strings.Count(result.printed(false), "error[F0110]") != 4 || result.problems[0].Help != "did you mean `zip`?" {
		t.Error(result.printed(false))
	}
}

func TestVariantsLoadTheSame(t *testing.T) {
	want := mustLoad(t, fullConfig(), nil)
	for name, change := range map[string]func(name, text string) (string, string){
		"BOM":  func(name, text string) (string, string) { return name, "\ufeff" + text },
		"CRLF": func(name, text string) (string, string) { return name, strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":   func(name, text string) (string, string) { return name, strings.ReplaceAll(text, "\n", "\r") },
		"yml":  func(name, text string) (string, string) { return strings.TrimSuffix(name, "yaml") + "yml", text },
		"ends": func(name, text string) (string, string) { return name, text + "...\n---\n# nothing\n" },
		"UTF-16": func(name, text string) (string, string) {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return name, text
		},
		"anchors": func(name, text string) (string, string) {
			return name, strings.NewReplacer(
				"        where: qty > 0", "        where: &some qty > 0", "l, where: qty > 0", "l, where: *some ",
				"join: {cardinality: one,", "join: &join {cardinality: one,", "{cardinality: many, keys: {order_id: o.id}}", "{cardinality: many, <<: [{keys: {order_id: o.id}}, *join]}",
			).Replace(text)
		},
	} {
		t.Run(name, func(t *testing.T) {
			variant := files{"flows/.#lock.yaml": "[", "flows/README.md": "["}
			for name, text := range fullConfig() {
				name, text = change(name, text)
				variant[name] = text
			}
			got := mustLoad(t, variant, nil)
			same(t, "hash", got.Hash(), want.Hash())
			same(t, "options", got.Connections[1].Options, want.Connections[1].Options)
			at := got.Flows[1].Where.Locate(len("status <> 'brouillé' and "), len("status <> 'brouillé' and total"))
			same(t, "place", []int{at.Line, at.Column, at.Width, got.Runtime.BatchRows}, []int{15, 11, 5, 100})
		})
	}
}

func TestLinkedDirectoriesAreReadOnce(t *testing.T) {
	dir := with(files{"shared/b.yaml": "flows:\n" + flowHead + flowTail}).write(t)
	for name, target := range map[string]string{"loop": ".", "again": ".", "linked": "../shared"} {
		if err := os.Symlink(target, filepath.Join(dir, "flows", name)); err != nil {
			t.Fatal(err)
		}
	}
	if result := validate(t, dir, nil, nil); len(result.problems) > 0 || len(result.Flows) != 2 {
		t.Errorf("got %d flows and %v", len(result.Flows), result.problems)
	}
}

func TestLocate(t *testing.T) {
	// Each value has the word `here` between « and », perhaps spelt with escapes.
	for _, marked := range []string{
		"é + «here»",
		"&a !!str\n      # x\n      a + «here»",
		"a  +\n\n        b\t+ «here» # c",
		"'''é'' || «here»'",
		"'a\n      «here»'",
		`"\"\u00e9\U0001F600\\\t\x20\_«h\x65re» + 1"`,
		"\"a \\\n      \\ b\\n«here»\"",
		">- # here\n      a\n\n        b +\n      c «here»",
		"|2+\n        & a\r\n      # 世界 «here»\n",
	} {
		text := "flows:\n" + flowHead + flowTail + "    where: " + marked + "\n"
		before, rest, _ := strings.Cut(text, "«")
		word, after, _ := strings.Cut(rest, "»")
		where := mustLoad(t, with(files{"flows/b.yaml": before + word + after}), nil).Flows[1].Where
		start := strings.Index(where.Text, "here")
		at := where.Locate(start, start+len("here"))
		column := len([]rune(before[strings.LastIndex(before, "\n")+1:])) + 1
		same(t, marked, fmt.Sprint(at.Line, at.Column, at.Width, at.Path), fmt.Sprint(strings.Count(before, "\n")+1, column, len(word), "flows[0].where"))
	}
	where := mustLoad(t, with(flows(flowHead+flowTail+"    where: 'a +'\n")), nil).Flows[1].Where
	same(t, "the end", where.Locate(3, 3).Column, len("    where: 'a +")+1)
}

func TestHash(t *testing.T) {
	const orders = "flows/deep/orders.yaml"
	base := mustLoad(t, fullConfig(), nil).Hash()
	hash := func(edit [3]string) string {
		return mustLoad(t, fullConfig().edited(t, edit[0], edit[1], edit[2]), map[string]string{"X": "x"}).Hash()
	}
	for _, edit := range [][3]string{
		{"connections.yaml", "${SHOP_URL}", "${X}"},
		{"connections.yaml", "port: 6432", "port: '6432'\n    password: ${X}\n    tls: {verify: true, key: '${X}'}"},
		{"more/api.yaml", "Billing", "Invoices"},
		{"flows/a.yaml", "sink:", "mode: insert, sink:"},
		{"runtime.yaml", "dead_letter\n  max_errors: 5\n  workers: 3\n  memory_budget: 64MiB\n  partition_rows: 500", "fail"},
		{orders, "partition_rows: 7", "partition_rows: 8"},
		{orders, ": null", ": ~"},
	} {
		if hash(edit) != base {
			t.Errorf("%q changes the hash", edit[2])
		}
	}
	seen := map[string]bool{base: true}
	for _, edit := range [][3]string{
		{"ferry.yaml", "42", "43"}, {"ferry.yaml", "42", "'42'"}, {"ferry.yaml", "café", "cafe"},
		{"connections.yaml", "données", "${X}"}, {"connections.yaml", "données", "x"}, {"connections.yaml", "weight: 2", "weight: 3"},
		{"runtime.yaml", "{backend: postgres, connection: warehouse}", "{}"},
		{orders, "active: true\n          nothing: null", "nothing: null\n          active: true"},
		{orders, "2024", "2025"}, {orders, "upsert", "append"}, {orders, "total > 0", "total > 1"}, {orders, "[users]", "[]"},
		{orders, "cardinality: one", "cardinality: many"}, {orders, "o.id", "o.no"}, {orders, "[id]", "[active]"},
		{orders, "unnest: items", "unnest: parts"}, {orders, "6,2", "6,3"}, {orders, "nullable: false", "nullable: true"},
		{orders, "[password]", "[]"}, {orders, " desc", ""}, {orders, "sku: sku", "sku: code"}, {orders, "(items) > 0", "(items) > 1"},
	} {
		if h := hash(edit); seen[h] {
			t.Errorf("%q in place of %q gives a hash seen before", edit[2], edit[1])
		} else {
			seen[h] = true
		}
	}
	moved := fullConfig()
	moved["flows/z.yml"], moved["flows/a.yaml"] = moved["flows/a.yaml"], absent
	moved["connections.yaml"], moved["more/api.yaml"] = moved["more/api.yaml"], moved["connections.yaml"]
	same(t, "the hash of another layout", mustLoad(t, moved, map[string]string{"SHOP_URL": "mongodb://other"}).Hash(), base)
	// Stored runs hold hashes: a change here refuses their resume.
	same(t, "the hash", base, "d44e0fc6a57e6096d0901777c86064ff9bee248443f6e5f11ba64c35fd83881f")
}

func TestTheManualsExamplesAreAConfig(t *testing.T) {
	page, err := os.ReadFile("../../../docs/config.md")
	if err != nil {
		t.Fatal(err)
	}
	examples, check := files{}, schemaChecker(t)
	for _, block := range strings.Split(string(page), "```yaml\n# ")[1:] {
		block, _, _ = strings.Cut(block, "```")
		name, text, _ := strings.Cut(block, "\n")
		examples[name] = text
		same(t, "the schema's error for "+name, check(strings.Replace(name, "teams", "flows", 1), text), nil)
	}
	result := validate(t, examples.write(t), map[string]string{"WAREHOUSE_PASSWORD": "hunter2"}, nil)
	if len(result.problems) > 0 || len(result.Flows) != 2 {
		t.Errorf("got %d flows and\n%s", len(result.Flows), result.printed(false))
	}
}

func TestLoadIsLinear(t *testing.T) {
	allocated := func(n int, sink string) float64 {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "  - {name: f%d, from: shop.t%d, sink: warehouse, depends_on: [%s%d], to: {t%d: {key: [a], columns: {a: a, b: b}}}}\n", i, i, sink, (i+1)%n, i)
		}
		dir := with(flows(text.String())).write(t)
		var before, after goruntime.MemStats
		goruntime.ReadMemStats(&before)
		result := validate(t, dir, nil, nil)
		goruntime.ReadMemStats(&after)
		same(t, "flows", len(result.Flows), n+1)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	for _, prefix := range []string{"f", "unknown"} {
		if small, large := allocated(1000, prefix), allocated(4000, prefix); large > 5*small {
			t.Errorf("four times the flows allocate %.1f times as much", large/small)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, text := range fullConfig() {
		f.Add(text)
	}
	for _, c := range badConfigs() {
		for _, text := range c.changes {
			if len(text) < 400 {
				f.Add(text)
			}
		}
	}
	dir := with(files{"ferry.yaml": "version: 1\nname: x\ninclude: [more.yaml]\n"}).write(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"more.yaml", "runtime.yaml"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		result := validate(t, dir, nil, nil)
		same(t, "diagnostics printed", strings.Count(result.printed(true), "\n"), len(result.problems))
		same(t, "length of the hash", len(result.Hash()), 64)
		result.printed(false)
		for _, flow := range result.Flows {
			if flow.Where != nil && flow.Where.Locate(len(flow.Where.Text), len(flow.Where.Text)).Line < flow.Where.Locate(0, 1).Line {
				t.Error("an expression ends before it starts")
			}
		}
	})
}

func TestExceptMayNameABlankField(t *testing.T) {
	cfg := mustLoad(t, with(flows(`  - {name: f, from: shop.t, sink: warehouse, to: {t: {columns: {"*": {except: ["", " ", a]}}}}}`+"\n")), nil)
	var excepted []string
	for _, name := range cfg.Flows[1].To[0].Columns[0].Star.Except {
		excepted = append(excepted, name.Value)
	}
	same(t, "except", excepted, []string{" ", "a", ""})
}
