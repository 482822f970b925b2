package config_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/config"
)

// schemaChecker returns a function that validates a YAML file against the schema for its name.
func schemaChecker(t *testing.T) func(name, text string) error {
	t.Helper()
	compiled := map[string]*jsonschema.Schema{}
	for file, text := range config.Schemas(testRegistry()) {
		compiler := jsonschema.NewCompiler()
		document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		if err == nil {
			err = compiler.AddResource(file, document)
		}
		if err == nil {
			compiled[strings.TrimSuffix(file, ".schema.json")], err = compiler.Compile(file)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return func(name, text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		kind, _, _ := strings.Cut(strings.TrimSuffix(name, ".yaml"), "/")
		return compiled[strings.Replace(kind, "more", "connections", 1)].Validate(value)
	}
}

func TestSchemasAcceptGoodConfigs(t *testing.T) {
	check := schemaChecker(t)
	for _, good := range []files{
		fullConfig(),
		connection("    port: ${PORT}\n    triggers: ${T}\n    tls: {verify: '${V}'}\n    routes: [{next: [{weight: '${W}'}]}]\n    extra: {a: [1]}\n"),
		connection("  - {name: c, type: rest, limit: '${L}', route: {open: '${O}'}}\n  - {name: d, type: rest, limit: auto}\n"),
	} {
		for name, text := range good {
			if err := check(name, text); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestSchemasRefuseBadConfigs(t *testing.T) {
	check := schemaChecker(t)
	for _, bad := range []files{
		{"ferry.yaml": "version: 2\nname: x\n"}, {"ferry.yaml": "version: 1\n"}, project("params: {a: [1]}\n"),
		connection("    database: x\n"), connection("    port: abc\n"), connection("    triggers: no\n"), connection("    routes: [{next: [{open: true}]}]\n"),
		connection("  - {name: c, type: soap}\n"), connection("  - {name: c, type: mongo}\n"), connection("  - {type: rest}\n"),
		connection("  - {name: c, type: rest, route: {weight: 1}}\n"), connection("  - {name: c, type: rest, other: 1}\n"),
		runtime("  workers: 0\n"), runtime("  memory_budget: lots\n"), runtime("  state: {backend: mongo}\n"), runtime("  wokers: 1\n"),
		flows(flowHead), flows(flowHead + flowTail + "    mode: merge\n"), targets("      t: {columns: all}\n"), targets("      t: {columns: {}}\n"),
		columns("          a: {nest: l, columns: {b: {exp: x}}}\n"),
	} {
		for name, text := range bad {
			if check(name, text) == nil {
				t.Errorf("the schema accepts\n%s", text)
			}
		}
	}
}

func TestReference(t *testing.T) {
	reference := config.Reference(testRegistry())
	for _, want := range []string{
		"### `type: postgres`\n\nA stand-in. Roles: source and sink. It can hold ferry's state.\n",
		"| `url` | secret | required | Where the server is. |\n",
		"| `port` | whole number from 1 | `5432` |",
		"| `tls.verify` | boolean | `true` |",
		"| `routes[].weight` | whole number |",
		"| `limit` | `auto` or whole number |",
		"| `on_error` | `fail` or `dead_letter` | `fail` |",
		"| `where` | expression |",
		"| `to` | text | required |",
		"| `order_by` | list | required |",
	} {
		if !strings.Contains(reference, want) {
			t.Errorf("the reference lacks %q", want)
		}
	}
}
