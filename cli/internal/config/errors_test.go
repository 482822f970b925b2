package config_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func project(text string) files    { return files{"ferry.yaml": "version: 1\nname: shop\n" + text} }
func connection(text string) files { return files{"connections.yaml": baseConnections + text} }
func runtime(text string) files    { return files{"runtime.yaml": "runtime:\n" + text} }
func flows(text string) files      { return files{"flows/b.yaml": "flows:\n" + text} }

const (
	flowHead = "  - name: orders\n    from: shop.orders\n    sink: warehouse\n"
	flowTail = "    to: {orders: {columns: '*'}}\n"
)

func targets(text string) files { return flows(flowHead + "    to:\n" + text) }
func columns(text string) files { return targets("      orders:\n        columns:\n" + text) }

func joined(from, columns string) files {
	return flows("  - name: orders\n    sink: warehouse\n    from:\n      - {entity: shop.orders, as: o}\n" + from + "    to:\n      orders:\n        columns:\n" + columns)
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
		if i == 5 {
			text += " # F0103"
		}
		text += "\n"
	}
	return text
}

type badConfig struct {
	name string
	// A comment such as `# F0104` marks each line that must have a diagnostic, and no other may.
	changes files
	// says must be in the printed text. unplaced lists the diagnostics that have no line.
	says     string
	unplaced []string
}

func badConfigs() []badConfig {
	const idColumn, manyJoin = "          id: _id\n", "      - {entity: shop.lines, as: l, join: {cardinality: many, keys: {a: b}}}\n"
	return []badConfig{
		{"no ferry.yaml", files{"ferry.yaml": absent}, "has no ferry.yaml", []string{"F0101 .:0"}},
		{"no connections", files{"connections.yaml": absent}, "has no connections.yaml", []string{"F0101 connections.yaml:0"}},
		{"both extensions", files{"connections.yml": baseConnections}, "keep one", []string{"F0107 connections.yml:0"}},
		{"stray file", files{"runtme.yaml": ""}, "did you mean `runtime.yaml`?", []string{"W0102 runtme.yaml:0"}},
		{"no flows", files{"flows/a.yaml": "# none\n"}, "no flows", []string{"W0101 .:0"}},
		{"huge file", files{"flows/b.yaml": strings.Repeat(" ", 16<<20+1)}, "16 MiB", []string{"F0103 flows/b.yaml:0"}},
		{"empty ferry.yaml", files{"ferry.yaml": "# F0105 F0105\n"}, "missing field `version`", nil},
		{"later version", files{"ferry.yaml": "name: x\nversion: 2 # F0106\n"}, "`version` must be 1", nil},
		{"file is a list", files{"flows/b.yaml": "- name: x # F0106\n"}, "the file must be a map, and is a list", nil},
		{"bad indentation", flows(flowHead + "   to: x # F0102\n"), "check the indentation", nil},
		{"tab", flows(flowHead + "\tto: x # F0102\n"), "indent with spaces", nil},
		{"open quote", flows(flowHead + "    where: \"a # F0102\n" + flowTail), "never closed", nil},
		{"bare star", targets("      orders:\n        columns: * # F0102\n"), "starts with `*` in quotes", nil},
		{"not UTF-8", flows(flowHead + "    where: caf\xe9 # F0102\n"), "save the file as UTF-8", nil},
		{"two documents", flows(flowHead + flowTail + "--- # F0102\nflows: []\n"), "second YAML document", nil},
		{"tag", flows(flowHead + flowTail + "    where: !paid # F0102\n"), "tags are not supported", nil},
		{"lone bang", flows(flowHead + flowTail + "    where: ! paid # F0102\n"), "tags are not supported", nil},
		{"alias bomb", files{"flows/b.yaml": aliasBomb()}, "aliases stand for more than", nil},
		{"alias loop", files{"flows/b.yaml": "flows: &a\n  - *a # F0103\n"}, "nest more than 64", nil},
		{"merge loop", files{"flows/b.yaml": "flows: &a\n  <<: *a # F0103\n"}, "nest more than 64", nil},
		{"deep", files{"flows/b.yaml": "flows: " + strings.Repeat("[", 100) + strings.Repeat("]", 100) + " # F0103\n"}, "nest more than 64", nil},
		{"very deep", files{"flows/b.yaml": "flows: " + strings.Repeat("[", 100000) + " # F0103\n"}, "nest more than 64", nil},
		{"merge of a scalar", flows(flowHead + flowTail + "    <<: x # F0102\n"), "merges a map", nil},
		{"list as key", flows(flowHead + flowTail + "    [a]: x # F0106\n"), "a key must be text", nil},
		{"duplicate key", columns(idColumn + "          id: other # F0107\n"), "first given on line 8", nil},
		{"misspelt section", files{"connections.yaml": strings.Replace(baseConnections, "connections:", "conections: # F0104", 1)}, "did you mean `connections`?", nil},

		{"missing include", files{"ferry.yaml": "version: 1\nname: x\ninclude:\n  - more/flow.yaml # F0108\n", "more/flows.yaml": ""}, "did you mean `more/flows.yaml`?", nil},
		{"empty glob", project("include: ['none/**/*.yaml'] # F0108\n"), "matches no YAML file", nil},
		{"bad glob", project("include: ['a[.yaml'] # F0108\n"), "not a valid glob", nil},
		{"included directory", project("include: [flows] # F0108\n"), "did you mean `flows/**/*.yaml`?", nil},
		{"included twice", project("include: [./flows/../flows/a.yaml] # W0103\n"), "read already", nil},
		{"bad params", project("params:\n  a b: 1 # F0106\n  list: [1] # F0106\n  none: # F0105\n"), "a param's name", nil},

		{"unknown option", connection("    shema: x # F0301\n"), "connections[1] (warehouse): unknown field `shema`", nil},
		{"misspelt required option", connection("  - name: c\n    type: mongo\n    ulr: ${SHOP_URL} # F0301\n"), "did you mean `url`?", nil},
		{"missing option", connection("  - name: c # F0302\n    type: mongo\n"), "missing field `url`", nil},
		{"mistyped options", connection("    port: abc # F0302\n    routes:\n      - weight: 1.5 # F0302\n    tls:\n      verfy: true # F0301\n"), "`routes.0.weight`: expected a whole number", nil},
		{"bad choice", connection("    triggers: skp # F0302\n"), "did you mean `skip`?", nil},
		{"unknown type", connection("  - name: c\n    type: postgress # F0303\n    url: x\n"), "did you mean `postgres`?", nil},
		{"misspelt type key", connection("  - name: c\n    typ: mongo # F0104\n"), "did you mean `type`?", nil},
		{"no name", connection("  - type: rest # F0105\n"), "missing field `name`", nil},
		{"dotted name", connection("  - {name: a.b, type: rest} # F0106\n"), "can't have a dot", nil},
		{"duplicate connection", connection("  - {name: shop, type: rest} # F0107\n"), "connections.yaml:2", nil},
		{"unset variables", connection("  - name: c\n    type: mongo\n    url: ${A}/${B} # F0109 F0109\n    databse: x # F0301\n"), "`B` is not set", nil},
		{"shell default", connection("    port: ${PORT:-5432} # F0109\n"), "does not begin", nil},
		{"variable in brackets", connection("  - {name: c, type: mongo, url: ${A}} # F0102\n"), "\"${NAME}\"", nil},
		{"literal secrets", connection("    password: hunter2 # W0301\n  - name: c\n    type: mongo\n    url: mongodb://u:pw@h # W0301\n"), "plain text", nil},

		{"no source", files{
			"connections.yaml": baseConnections + "  - {name: api, type: rest}\n",
			"flows/b.yaml":     "flows:\n  - name: x\n    from: api.x # F0305\n    sink: api\n" + flowTail,
		}, "the rest connector in this build has no source", nil},
		{"unknown connections", flows("  - name: x\n    from: shp.orders # F0304\n    sink: warehous # F0304\n" + flowTail), "did you mean `warehouse`?", nil},

		{"unknown backend", runtime("  state:\n    backend: postgre # F0306\n    connection: warehouse\n"), "did you mean `postgres`?", nil},
		{"backend without state", runtime("  state: {backend: mongo, connection: shop} # F0306\n"), "cannot hold state", nil},
		{"backend of another type", runtime("  state:\n    backend: postgres\n    connection: shop # F0306\n"), "has the type `mongo`", nil},
		{"unknown state connection", runtime("  state:\n    backend: postgres\n    connection: dw # F0304\n"), "unknown connection `dw`", nil},
		{"no state connection", runtime("  state:\n    backend: postgres # F0306\n    path: x # F0306\n"), "needs a `connection`", nil},
		{"file backend with connection", runtime("  state:\n    connection: warehouse # F0306\n"), "uses no connection", nil},
		{"unset state path", runtime("  state:\n    path: ${STATE} # F0109\n"), "`STATE` is not set", nil},
		{"bad runtime values", runtime("  workers: 0 # F0106\n  memory_budget: 256 # F0106\n  lease: 10ms # F0106\n  on_error: deadletter # F0106\n" +
			"  max_errors: -1 # F0106\n  batch_rows: 1.5 # F0106\n  partition_rows: 99999999999999999999 # F0106\n  source_max_connections: 0 # F0106\n"), "did you mean `dead_letter`?", nil},
		{"decimal comma", runtime("  memory_budget: 1,5GB # F0106\n"), "must be a size", nil},
		{"cap on unknown connection", runtime("  connections:\n    shoop: {max_connections: 1} # F0304\n"), "did you mean `shop`?", nil},

		{"empty flow", flows("  - name: x # F0105 F0105 F0105\n"), "flows[0] (x): missing field `from`", nil},
		{"misspelt flow key", flows("  - name: x\n    form: shop.x # F0104\n    sink: warehouse\n" + flowTail), "did you mean `from`?", nil},
		{"duplicate flow", flows("  - name: users # F0107\n    from: shop.x\n    sink: warehouse\n" + flowTail), "a.yaml:2", nil},
		{"no dot", flows("  - name: x\n    from: orders # F0112\n    sink: warehouse\n" + flowTail), "with a dot between", nil},
		{"bad mode", flows(flowHead + flowTail + "    mode: upsrt # F0106\n"), "did you mean `upsert`?", nil},
		{"empty where", flows(flowHead + flowTail + "    where: # F0106\n"), "has no expression", nil},
		{"unknown dependency", flows(flowHead + flowTail + "    depends_on: [user] # F0111\n"), "did you mean `users`?", nil},
		{"scalar for list", flows(flowHead + flowTail + "    depends_on: users # F0106\n"), "must be a list", nil},
		{"own dependency", flows(flowHead + flowTail + "    depends_on: [orders] # F0111\n"), "orders -> orders", nil},
		{"cycle", flows(flowHead + flowTail + "    depends_on: [b]\n  - {name: b, from: shop.b, sink: shop, to: {b: {columns: '*'}},\n     depends_on: [orders]} # F0111\n"), "orders -> b -> orders", nil},
		{"shared target", targets("      users: {columns: '*'} # F0116\n"), "the flow `users` also writes", nil},
		{"no targets", flows(flowHead + "    to: {} # F0105\n"), "must not be empty", nil},
		{"no columns", targets("      orders: {key: [id]} # F0105\n"), "missing field `columns`", nil},
		{"columns is a word", targets("      orders: {columns: all} # F0106\n"), "must be `*`", nil},
		{"unknown parent", targets("      orders: {columns: '*'}\n      items: {parent: order, columns: '*'} # F0113\n      parts: {parent: items, columns: '*'}\n"), "did you mean `orders`?", nil},
		{"parent cycle", targets("      a: {parent: b, columns: '*'}\n      b: {parent: a, columns: '*'} # F0113\n"), "a -> b -> a", nil},
		{"bad key", targets("      orders:\n        key: [idd, n, n] # F0114 F0107\n        columns: {id: _id, n: n}\n"), "did you mean `id`?", nil},
		{"key left out", targets("      orders:\n        key: [id] # F0114\n        columns: {'*': {except: [id]}}\n"), "no column of `orders`", nil},
		{"upsert with no key", targets("      orders: {columns: {id: _id}} # F0114\n    mode: upsert\n"), "needs a key", nil},
		{"comma in brackets", targets("      orders: {columns: {a: coalesce(x, y)}} # F0106\n"), "with a comma must be in quotes", nil},
		{"bad columns", columns("          a: {type: int} # F0115\n          b: {expr: b, except: [x]} # F0115\n          '*': x # F0115\n" +
			"          c: {expr: c, nullable: no} # F0106\n          d: [1] # F0106\n          e: {exp: e} # F0104\n"), "needs `expr`, `nest` or `columns`", nil},
		{"join on the main source", flows("  - name: x\n    sink: shop\n    from:\n      - entity: shop.a\n        join: {cardinality: one, keys: {a: b}} # F0112\n" + flowTail), "is the main source", nil},
		{"bare second source", joined("      - entity: shop.b # F0112 F0112\n", idColumn), "needs an alias", nil},
		{"bad join", joined("      - entity: shop.b\n        as: o # F0107\n        join:\n          cardinality: lots # F0106\n          keys: {} # F0105\n", idColumn), "must be `one` or `many`", nil},
		{"bad nests", joined(manyJoin, "          a: {nest: o, columns: '*'} # F0112\n          b: {nest: x, columns: '*'} # F0112\n          c: {nest: l} # F0105\n"+
			"          d: {nest: l, columns: {e: {nest: l, expr: x, columns: '*'}}} # F0115\n"), "has no alias `x`", nil},
		{"unnest of a one join", joined(strings.Replace(manyJoin, "many", "one", 1), idColumn+"        unnest: l # F0112\n"), "no rows to unnest", nil},

		{"a broken file hides its names", files{
			"connections.yaml": "connections: [ # F0102\n", "flows/c.yaml": "flows: [ # F0102\n", "flows/b.yaml": "flows:\n" + flowHead + flowTail + "    depends_on: [c]\n",
		}, "invalid YAML", nil},
		{"errors in every file", files{
			"ferry.yaml": "version: 1\nname: x\nnmae: y # F0104\n", "connections.yaml": baseConnections + "    port: x # F0302\n",
			"runtime.yaml": "runtime: {wokers: 2} # F0104\n", "flows/c.yml": "a: b: c # F0102\n",
			"flows/b.yaml": "flows:\n  - name: x\n    from: nowhere.x # F0304\n    sink: warehouse\n    mod: append # F0104\n    to: {t: {key: [k], columns: {a: a}}} # F0114\n",
		}, "did you mean `workers`?", nil},
	}
}

func TestBadConfigs(t *testing.T) {
	marker := regexp.MustCompile(`\b[FW]0\d{3}\b`)
	for _, c := range badConfigs() {
		t.Run(c.name, func(t *testing.T) {
			want := slices.Clone(c.unplaced)
			for name, text := range c.changes {
				for i, line := range strings.Split(text, "\n") {
					_, comment, _ := strings.Cut(line, "#")
					for _, code := range marker.FindAllString(comment, -1) {
						want = append(want, fmt.Sprintf("%s %s:%d", code, name, i+1))
					}
				}
			}
			dir := with(c.changes).write(t)
			result := validate(t, dir, nil, nil)
			var got []string
			for _, d := range result.problems {
				got = append(got, fmt.Sprintf("%s %s:%d", d.Code, filepath.ToSlash(filepath.Clean("./"+strings.TrimPrefix(d.File, dir))), d.Line))
			}
			slices.Sort(want)
			slices.Sort(got)
			printed := strings.ReplaceAll(result.printed(false), dir, "ferry")
			if t.Log(printed); !slices.Equal(got, want) || !strings.Contains(printed, c.says) {
				t.Errorf("got %v, want %v saying %q", got, want, c.says)
			}
		})
	}
}

func TestDiagnosticAsPrinted(t *testing.T) {
	dir := with(nil).edited(t, "connections.yaml", "database", "databse").write(t)
	result := validate(t, dir, nil, nil)
	want := "error[F0301]: connections[0] (shop): unknown field `databse`\n" +
		"  --> " + filepath.Join(dir, "connections.yaml") + ":5:5\n" +
		"   |\n" +
		" 5 |     databse: shop\n" +
		"   |     ^^^^^^^ did you mean `database`?\n\n"
	if got := result.printed(false); got != want || result.problems[0].Path != "connections[0].databse" {
		t.Errorf("got path %s and\n%s", result.problems[0].Path, got)
	}
}

func TestWrongDirectory(t *testing.T) {
	root := files{"ferry/ferry.yaml": ""}.write(t)
	dir := filepath.Join(root, "ferry")
	for given, says := range map[string]string{
		filepath.Join(dir, "ferry.yaml"): "did you mean `--config " + dir + "`?",
		root:                             "did you mean `--config " + dir + "`?",
		filepath.Join(root, "none"):      "does not exist",
	} {
		if result := validate(t, given, nil, nil); len(result.problems) != 1 || !strings.Contains(result.printed(false), says) {
			t.Errorf("%s: %s", given, result.printed(false))
		}
	}
}

func TestBrokenEntriesLeaveTheRest(t *testing.T) {
	f := fullConfig().edited(t, "flows/deep/orders.yaml", "active: true", "active: {}").edited(t, "more/api.yaml", "rest", "soap")
	result := validate(t, f.write(t), nil, nil)
	if len(result.problems) != 2 || len(result.Connections) != 2 || len(result.Flows) != 2 || len(result.Flows[1].To[0].Columns) != 5 {
		t.Errorf("got %+v with\n%s", result.Config, result.printed(false))
	}
}
