package registry_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// stub is a connector that records its options and builds the roles in builds, or else those asked for.
type stub[O any] struct {
	name   string
	got    *O
	builds *registry.Roles
	closed *bool
	err    error
}

func (s stub[O]) Manifest() registry.Manifest {
	return registry.Manifest{Type: s.name, Roles: registry.RoleBoth}
}
func (s stub[O]) Describe(O) string { return "a " + s.name }

func (s stub[O]) Build(_ registry.BuildContext, options O, wants registry.Roles) (registry.Endpoints, error) {
	if s.got != nil {
		*s.got = options
	}
	if s.builds != nil {
		wants = *s.builds
	}
	endpoints := registry.Endpoints{Close: func() error { *s.closed = true; return nil }}
	if wants.Has(registry.RoleSource) {
		endpoints.Source = struct{ registry.Source }{}
	}
	if wants.Has(registry.RoleSink) {
		endpoints.Sink = struct{ registry.Sink }{}
	}
	return endpoints, s.err
}

type none struct{}

func named(name string) registry.DynConnector { return registry.Typed(stub[none]{name: name}) }

// byHand always builds a source.
type byHand struct{ name, schema string }

func (h byHand) Manifest() registry.Manifest { return registry.Manifest{Type: h.name} }
func (h byHand) Schema() json.RawMessage     { return json.RawMessage(h.schema) }

func (byHand) Build(registry.BuildContext, json.RawMessage, registry.Roles) (registry.Connection, error) {
	return registry.Connection{Endpoints: registry.Endpoints{Source: struct{ registry.Source }{}}, Secrets: []string{"s"}}, nil
}

func (byHand) OptionsForURL(url string) (map[string]string, error) {
	return map[string]string{"from": url}, nil
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func TestRegistryIsAValue(t *testing.T) {
	types := func(r registry.Registry) (all string) {
		for _, c := range r.All() {
			all += c.Manifest().Type
		}
		return all
	}
	var r registry.Registry
	for _, name := range []string{"d", "a", "c"} {
		r.Register(named(name))
	}
	copied, replacement := r, named("a")
	copied.Register(named("b"))
	copied.Replace(replacement)
	equal(t, "types", []string{types(r), types(copied)}, []string{"acd", "abcd"})
	original, _ := r.Lookup("a")
	replaced, _ := copied.Lookup("a")
	_, found := r.Lookup("b")
	equal(t, "lookups", []bool{original == replacement, replaced == replacement, found}, []bool{false, true, false})
}

func TestWiringBugsPanic(t *testing.T) {
	type reserved struct {
		Name string `json:"name"`
	}
	type badDefault struct {
		Mode string `json:"mode" jsonschema:"default=c,enum=a,enum=b"`
	}
	type unparsedDefault struct {
		Port int `json:"port" jsonschema:"default=http"`
	}
	for says, wire := range map[string]func(*registry.Registry){
		"registered twice":    func(r *registry.Registry) { r.Register(named("a")) },
		"to replace":          func(r *registry.Registry) { r.Replace(named("b")) },
		"has no type":         func(r *registry.Registry) { r.Register(named("")) },
		"is nil":              func(r *registry.Registry) { r.Register(nil) },
		"called `name`":       func(r *registry.Registry) { r.Register(registry.Typed(stub[reserved]{name: "b"})) },
		"called `type`":       func(r *registry.Registry) { r.Replace(byHand{"a", `{"type":"object","properties":{"type":{}}}`}) },
		"must be a JSON":      func(r *registry.Registry) { r.Register(byHand{"b", `{`}) },
		"no struct or map":    func(*registry.Registry) { registry.Typed(stub[string]{name: "b"}) },
		"mode: expected one":  func(*registry.Registry) { registry.Typed(stub[badDefault]{name: "b"}) },
		"port: expected a wh": func(*registry.Registry) { registry.Typed(stub[unparsedDefault]{name: "b"}) },
	} {
		t.Run(says, func(t *testing.T) {
			var r registry.Registry
			r.Register(named("a"))
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, says) {
					t.Errorf("the panic is %s", got)
				}
			}()
			wire(&r)
		})
	}
}

func TestWrongRolesAreTheConnectorsBug(t *testing.T) {
	var r registry.Registry
	closed := false
	r.Register(registry.Typed(stub[none]{name: "typed", builds: new(registry.RoleSource), closed: &closed}))
	r.Register(byHand{"hand", `{"type":"object"}`})
	for _, c := range r.All() {
		for _, wants := range []registry.Roles{registry.RoleNone, registry.RoleSource, registry.RoleSink, registry.RoleBoth} {
			connection, err := c.Build(registry.BuildContext{}, nil, wants)
			_, blamesUser := errors.AsType[registry.OptionErrors](err)
			right := wants == registry.RoleSource
			equal(t, fmt.Sprint(c.Manifest().Type, " ", wants), []bool{err == nil, connection.Source != nil, blamesUser}, []bool{right, right, false})
		}
	}
	equal(t, "closed", closed, true)
}

type (
	pool     struct{ name string }
	stateful struct{ stub[none] }
	backend  struct{}
	store    struct {
		registry.StateStore
		pool *pool
	}
	ledger struct{ pool *pool }
)

func (ledger) RecordDone(context.Context, int, registry.Lease, registry.WriteSummary) error {
	return nil
}
func (backend) Open(p *pool) (registry.StateStore, registry.Ledger[int]) {
	return store{pool: p}, ledger{p}
}
func (stateful) Pool(bc registry.BuildContext, _ none) (*pool, error) { return &pool{bc.Name}, nil }

func (s stateful) BuildWithLedger(bc registry.BuildContext, o none, wants registry.Roles, p *pool, l registry.Ledger[int]) (registry.Endpoints, error) {
	if l != (ledger{p}) {
		return registry.Endpoints{}, errors.New("the ledger is on another pool")
	}
	return s.Build(bc, o, wants)
}

func (stateful) OptionsForURL(url string) (map[string]string, error) {
	return byHand{}.OptionsForURL(url)
}

func TestState(t *testing.T) {
	c := registry.WithState(stateful{stub[none]{name: "db"}}, backend{})
	connection, built, err := registry.BuildWithState(c, registry.BuildContext{Name: "main"}, nil, registry.RoleSink)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "pool and description", []string{built.(store).pool.name, connection.Description}, []string{"main", "a db"})
	_, built, err = registry.BuildWithState(c, registry.BuildContext{}, json.RawMessage(`{"x":1}`), registry.RoleSink)
	equal(t, "bad options", fmt.Sprint(built, err), "<nil> x: unknown field `x`")

	plain := registry.Typed(stateful{stub[none]{name: "db"}})
	equal(t, "HoldsState", []bool{registry.HoldsState(c), registry.HoldsState(plain), registry.HoldsState(byHand{})}, []bool{true, false, false})
	_, _, err = registry.BuildWithState(plain, registry.BuildContext{}, nil, registry.RoleSink)
	equal(t, "with no backend", fmt.Sprint(err), "the db connector in this build cannot hold state")
}

func TestOptionsForURL(t *testing.T) {
	var r registry.Registry
	r.Register(byHand{"hand", `{"type":"object"}`})
	r.Register(named("plain"))
	r.Register(registry.WithState(stateful{stub[none]{name: "state"}}, backend{}))
	var got []string
	for _, c := range r.All() {
		options, err := registry.OptionsForURL(c, "u")
		got = append(got, fmt.Sprint(options, err))
	}
	equal(t, "options", got, []string{"map[from:u] <nil>", "map[] <nil>", "map[from:u] <nil>"})
}

func TestSecretNeverPrints(t *testing.T) {
	secret := registry.NewSecret("hunter2")
	holder := struct{ Shown, hidden registry.Secret }{secret, secret}
	var out strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		fmt.Fprintf(&out, verb+verb+verb, secret, &secret, holder)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "secret", secret, "holder", holder)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "secret", secret, "holder", holder)
	if strings.Contains(out.String(), "hunter2") || secret.Expose() != "hunter2" {
		t.Error(out.String())
	}
}
