package registry

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Registry is a set of connectors, by type. The zero value is empty and ready to use, and a copy
// is independent of its original. Once filled it is safe for concurrent use.
type Registry struct {
	sorted []DynConnector
}

// Register adds a connector. It panics if the type is taken or the connector is wired wrongly.
func (r *Registry) Register(c DynConnector) {
	c = admit(c)
	i, found := r.find(c.Manifest().Type)
	if found {
		panic(fmt.Sprintf("registry: the connector type `%s` is registered twice; use Replace to swap it", c.Manifest().Type))
	}
	r.sorted = slices.Insert(r.All(), i, c)
}

// Replace swaps a connector for the one of its type. It panics if there is none.
func (r *Registry) Replace(c DynConnector) {
	c = admit(c)
	i, found := r.find(c.Manifest().Type)
	if !found {
		panic(fmt.Sprintf("registry: there is no connector of type `%s` to replace; use Register to add it", c.Manifest().Type))
	}
	r.sorted = r.All()
	r.sorted[i] = c
}

// Lookup returns the connector of a type.
func (r *Registry) Lookup(connectorType string) (DynConnector, bool) {
	i, found := r.find(connectorType)
	if !found {
		return nil, false
	}
	return r.sorted[i], true
}

// All returns the connectors, sorted by type.
func (r *Registry) All() []DynConnector { return slices.Clone(r.sorted) }

func (r *Registry) find(connectorType string) (int, bool) {
	return slices.BinarySearchFunc(r.sorted, connectorType, func(c DynConnector, t string) int {
		return strings.Compare(c.Manifest().Type, t)
	})
}

// admit panics on a wiring bug, and holds a hand-written connector to the roles asked of it.
func admit(c DynConnector) DynConnector {
	if c == nil {
		panic("registry: the connector is nil")
	}
	name := c.Manifest().Type
	if name == "" {
		panic(fmt.Sprintf("registry: the manifest of %T has no type", c))
	}
	if err := checkDeclarations(c.Manifest()); err != nil {
		panic(fmt.Sprintf("registry: the manifest of the %s connector: %v", name, err))
	}
	var schema struct {
		Type       string                     `json:"type"`
		Properties map[string]json.RawMessage `json:"properties"`
	}
	if err := json.Unmarshal(c.Schema(), &schema); err != nil || schema.Type != "object" {
		panic(fmt.Sprintf(`registry: the schema of the %s connector must be a JSON Schema with "type": "object"`, name))
	}
	for _, key := range []string{"name", "type", "description"} {
		if _, taken := schema.Properties[key]; taken {
			panic(fmt.Sprintf("registry: the %s connector has an option called `%s`, which belongs to ferry", name, key))
		}
	}
	switch c.(type) {
	case *erased, handWritten:
		return c
	}
	return handWritten{c}
}

type handWritten struct{ DynConnector }

func (h handWritten) Build(bc BuildContext, options json.RawMessage, wants Roles) (Connection, error) {
	connection, err := h.DynConnector.Build(bc, options, wants)
	if err == nil {
		err = checkRoles(h.Manifest(), connection.Endpoints, wants)
	}
	if err != nil {
		return Connection{Secrets: connection.Secrets}, err
	}
	return connection, nil
}

func (h handWritten) OptionsForURL(url string) (map[string]string, error) {
	return OptionsForURL(h.DynConnector, url)
}

// checkRoles closes endpoints that differ from the roles asked for or from the manifest, and says so.
func checkRoles(manifest Manifest, endpoints Endpoints, wants Roles) error {
	err := checkDrivers(manifest.API, endpoints)
	if built := endpoints.Roles(); built != wants {
		err = fmt.Errorf("asked for the roles `%s`, it built `%s`", wants, built)
	}
	if err == nil {
		return nil
	}
	if endpoints.Close != nil {
		_ = endpoints.Close() // nothing has connected yet, and the bug is the error to report
	}
	return fmt.Errorf("the %s connector has a bug: %w", manifest.Type, err)
}
