package registry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// Typed erases a connector's option type. It panics if O is no struct or map, or if its tags are wrong.
func Typed[O any](c Connector[O]) DynConnector {
	dyn, _ := erase(c)
	return dyn
}

// WithState is [Typed] for a connector that can also hold ferry's state, through backend.
// A backend for another pool or connection type does not compile.
func WithState[O, Pool, Conn any](c StateCapable[O, Pool, Conn], backend StateBackend[Pool, Conn]) DynConnector {
	dyn, connect := erase[O](c)
	dyn.buildWithState = func(bc BuildContext, raw json.RawMessage, wants Roles) (Connection, StateStore, error) {
		var store StateStore
		connection, err := connect(raw, wants, func(options O) (Endpoints, error) {
			pool, err := c.Pool(bc, options)
			if err != nil {
				return Endpoints{}, err
			}
			var ledger Ledger[Conn]
			store, ledger = backend.Open(pool)
			return c.BuildWithLedger(bc, options, wants, pool, ledger)
		})
		if err != nil {
			return connection, nil, err
		}
		return connection, store, nil
	}
	return dyn
}

// HoldsState reports whether c came from [WithState].
func HoldsState(c DynConnector) bool {
	dyn, ok := c.(*erased)
	return ok && dyn.buildWithState != nil
}

// BuildWithState is [DynConnector.Build] for the connection that holds ferry's state. The store
// shares the connection's pool, so it is good until the connection is closed.
func BuildWithState(c DynConnector, bc BuildContext, options json.RawMessage, wants Roles) (Connection, StateStore, error) {
	if dyn, ok := c.(*erased); ok && dyn.buildWithState != nil {
		return dyn.buildWithState(bc, options, wants)
	}
	return Connection{}, nil, fmt.Errorf("the %s connector in this build cannot hold state", c.Manifest().Type)
}

// OptionsForURL returns the options, besides `url`, that c needs to reach what url names.
// There are none unless the connector is a [URLOptioner].
func OptionsForURL(c DynConnector, url string) (map[string]string, error) {
	optioner, ok := c.(URLOptioner)
	if dyn, isErased := c.(*erased); isErased {
		optioner, ok = dyn.urls, dyn.urls != nil
	}
	if !ok {
		return map[string]string{}, nil
	}
	return optioner.OptionsForURL(url)
}

type erased struct {
	manifest       Manifest
	schema         json.RawMessage
	urls           URLOptioner
	build          func(BuildContext, json.RawMessage, Roles) (Connection, error)
	buildWithState func(BuildContext, json.RawMessage, Roles) (Connection, StateStore, error)
}

func (e *erased) Manifest() Manifest      { return e.manifest }
func (e *erased) Schema() json.RawMessage { return slices.Clone(e.schema) }

func (e *erased) Build(bc BuildContext, options json.RawMessage, wants Roles) (Connection, error) {
	return e.build(bc, options, wants)
}

// connectFunc decodes options, gathers their secrets, and checks what build makes of them.
type connectFunc[O any] func(raw json.RawMessage, wants Roles, build func(O) (Endpoints, error)) (Connection, error)

func erase[O any](c Connector[O]) (*erased, connectFunc[O]) {
	manifest := c.Manifest()
	shape, err := shapeOf(reflect.TypeFor[O]())
	if err != nil {
		panic(fmt.Sprintf("registry: the options of the %s connector: %v", manifest.Type, err))
	}
	connect := func(raw json.RawMessage, wants Roles, build func(O) (Endpoints, error)) (Connection, error) {
		var options O
		secrets, problems := shape.decode(raw, reflect.ValueOf(&options).Elem())
		if deriver, ok := c.(SecretDeriver[O]); ok {
			secrets = append(secrets, deriver.DerivedSecrets(options)...)
		}
		slices.Sort(secrets)
		connection := Connection{Secrets: slices.DeleteFunc(slices.Compact(secrets), func(s string) bool { return s == "" })}
		if len(problems) > 0 {
			return connection, problems
		}
		endpoints, err := build(options)
		if err == nil {
			err = checkRoles(manifest, endpoints, wants)
		}
		if err == nil {
			connection.Endpoints, connection.Description = endpoints, c.Describe(options)
		}
		return connection, err
	}
	dyn := &erased{manifest: manifest, schema: shape.document}
	dyn.urls, _ = c.(URLOptioner)
	dyn.build = func(bc BuildContext, raw json.RawMessage, wants Roles) (Connection, error) {
		return connect(raw, wants, func(options O) (Endpoints, error) { return c.Build(bc, options, wants) })
	}
	return dyn, connect
}
