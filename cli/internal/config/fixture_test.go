package config_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/registry"
)

type (
	tlsOptions struct {
		Verify bool            `json:"verify" jsonschema:"default=true"`
		Key    registry.Secret `json:"key"`
	}
	route struct {
		Weight int     `json:"weight"`
		Next   []route `json:"next"`
	}
	sqlOptions struct {
		URL      registry.Secret `json:"url" jsonschema:"required" jsonschema_description:"Where the server is."`
		Password registry.Secret `json:"password"`
		Schema   string          `json:"schema" jsonschema:"default=public"`
		Port     int             `json:"port" jsonschema:"default=5432,minimum=1"`
		Ratio    float64         `json:"ratio"`
		Triggers string          `json:"triggers" jsonschema:"enum=fire,enum=skip"`
		TLS      tlsOptions      `json:"tls"`
		Routes   []route         `json:"routes"`
		Extra    map[string]any  `json:"extra"`
	}
	documentOptions struct {
		URL      registry.Secret `json:"url" jsonschema:"required"`
		Database string          `json:"database"`
	}
)

// fake is a connector whose endpoints are never called.
type fake[O any] struct{ name string }

func (f fake[O]) Manifest() registry.Manifest {
	return registry.Manifest{Type: f.name, Roles: registry.RoleBoth, Summary: "A stand-in."}
}
func (f fake[O]) Describe(O) string                           { return f.name }
func (fake[O]) Pool(registry.BuildContext, O) (string, error) { return "", nil }

func (fake[O]) Build(_ registry.BuildContext, _ O, wants registry.Roles) (registry.Endpoints, error) {
	return endpoints(wants), nil
}

func (f fake[O]) BuildWithLedger(bc registry.BuildContext, o O, wants registry.Roles, _ string, _ registry.Ledger[context.Context]) (registry.Endpoints, error) {
	return f.Build(bc, o, wants)
}

func endpoints(wants registry.Roles) registry.Endpoints {
	var e registry.Endpoints
	if wants.Has(registry.RoleSource) {
		e.Source = struct{ registry.Source }{}
	}
	if wants.Has(registry.RoleSink) {
		e.Sink = struct{ registry.Sink }{}
	}
	return e
}

type backend struct{}

func (backend) Open(string) (registry.StateStore, registry.Ledger[context.Context]) { return nil, nil }

// rest is written by hand, and has a definition with the same name as one of sqlOptions'.
type rest struct{}

func (rest) Manifest() registry.Manifest {
	return registry.Manifest{Type: "rest", Roles: registry.RoleSink}
}

func (rest) Schema() json.RawMessage {
	return json.RawMessage(`{"$id": "urn:rest", "type": "object", "properties": {
		"route": {"$ref": "#/$defs/route1"},
		"limit": {"oneOf": [{"enum": ["auto"]}, {"type": ["integer", "null"]}]},
		"id": {"type": ["string", "integer"]},
		"token": {"$ref": "#/$defs/secret"}},
		"$defs": {"secret": {"type": "string", "x-ferry-secret": true},
			"route1": {"type": "object", "properties": {"open": {"type": "boolean"}}, "additionalProperties": false}}}`)
}

func (rest) Build(_ registry.BuildContext, _ json.RawMessage, wants registry.Roles) (registry.Connection, error) {
	return registry.Connection{Endpoints: endpoints(wants & registry.RoleSink)}, nil
}

func testRegistry() *registry.Registry {
	var r registry.Registry
	r.Register(registry.WithState(fake[sqlOptions]{"postgres"}, backend{}))
	r.Register(registry.Typed(fake[documentOptions]{"mongo"}))
	r.Register(rest{})
	return &r
}

type files map[string]string

const absent = "<absent>"

const baseConnections = `connections:
  - name: shop
    type: mongo
    url: ${SHOP_URL}
    database: shop
  - name: warehouse
    type: postgres
    url: ${WAREHOUSE_URL}
`

// with returns a small good config, changed.
func with(changes files) files {
	all := files{
		"ferry.yaml":       "version: 1\nname: shop\n",
		"connections.yaml": baseConnections,
		"flows/a.yaml":     "flows:\n  - {name: users, from: shop.users, sink: warehouse, to: {users: {columns: '*'}}}\n",
	}
	maps.Copy(all, changes)
	return all
}

func (f files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		if text == absent {
			continue
		}
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

type outcome struct {
	*config.Config
	problems diag.List
	redactor *diag.Redactor
}

// validate does what the command does: it loads, and then builds every connection that is left.
func validate(t testing.TB, dir string, env, params map[string]string) outcome {
	t.Helper()
	all := map[string]string{"SHOP_URL": "mongodb://db/shop", "WAREHOUSE_URL": "postgres://db/warehouse"}
	maps.Copy(all, env)
	connectors, redactor := testRegistry(), &diag.Redactor{}
	c, problems := config.Load(dir, config.Options{
		Registry: connectors, Params: params, Redactor: redactor,
		LookupEnv: func(name string) (string, bool) { value, ok := all[name]; return value, ok },
	})
	for _, connection := range c.Connections {
		connector, _ := connectors.Lookup(connection.Type.Value)
		built, err := connector.Build(registry.BuildContext{}, connection.Options, c.Roles(connection.Name.Value))
		redactor.Add(built.Secrets...)
		if bad, ok := errors.AsType[registry.OptionErrors](err); ok {
			problems.Add(connection.Diagnose(bad)...)
		} else if err != nil {
			t.Fatal(err)
		}
	}
	return outcome{c, problems, redactor}
}

func (o outcome) printed(asJSON bool) string {
	var out strings.Builder
	diag.NewPrinter(&out, diag.PrinterOptions{JSON: asJSON, Redactor: o.redactor}).Print(o.problems)
	return out.String()
}

func mustLoad(t testing.TB, f files, env map[string]string) *config.Config {
	t.Helper()
	result := validate(t, f.write(t), env, nil)
	if result.problems.HasErrors() {
		t.Fatal(result.printed(false))
	}
	return result.Config
}

// fullConfig uses every key.
func fullConfig() files {
	return with(files{
		"ferry.yaml":       "version: 1\nname: café\ninclude: [more/*]\nparams:\n  tenant: 42\n  rate: 1.50\n  live: true\n  zip: \"007\"\n",
		"connections.yaml": baseConnections + "    schema: données\n    port: 6432\n    routes: [{weight: 1, next: [{weight: 2}]}]\n",
		"more/api.yaml":    "connections:\n  - name: api\n    type: rest\n    description: Billing\n    route: {open: true}\n",
		"runtime.yaml": `runtime:
  state: {backend: postgres, connection: warehouse}
  on_error: dead_letter
  max_errors: 5
  workers: 3
  memory_budget: 64MiB
  partition_rows: 500
  batch_rows: 100
  lease: 2s
  source_max_connections: 8
  source_rows_per_sec: 50000
  connections: {shop: {max_connections: 2, rows_per_sec: 10000}}
`,
		"flows/deep/orders.yaml": `flows:
  - name: orders
    from:
      - {entity: shop.orders.2024, as: o}
      - entity: warehouse.customers
        as: c
        join: {cardinality: one, keys: {id: o.customer_id}}
      - entity: shop.lines
        as: l
        join: {cardinality: many, keys: {order_id: o.id}}
    sink: warehouse
    mode: upsert
    where: >
      status <> 'brouillé'
      and total > 0
    depends_on: [users]
    runtime: {on_error: fail, max_errors: 0, partition_rows: 7}
    to:
      items:
        parent: orders
        unnest: items
        where: qty > 0
        columns: {order_id: $parent.id, line: $index}
      orders:
        key: [id]
        columns:
          id: _id
          prénom: {expr: c.prénom, type: "numeric(6,2)", nullable: false}
          active: true
          nothing: null
          "*": {except: [password]}
          lines: {nest: l, where: qty > 0, order_by: [line_no desc], columns: {sku: sku}}
    expect:
      has_items: count(items) > 0
`,
	})
}

// edited returns f with the first old in a file replaced.
func (f files) edited(t testing.TB, name, old, replacement string) files {
	t.Helper()
	if !strings.Contains(f[name], old) {
		t.Fatalf("%s has no %q", name, old)
	}
	f = maps.Clone(f)
	f[name] = strings.Replace(f[name], old, replacement, 1)
	return f
}
