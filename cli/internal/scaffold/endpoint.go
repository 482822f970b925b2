package scaffold

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

var (
	optionPath = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	// plainScheme matches a scheme that is safe to quote in an error. In "user:password@host", the start is a login and no
	// scheme, so it must be followed by slashes or by no "@".
	plainScheme = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*):(?://|[^@]*$)`)
)

// Endpoint is one of a project's two connections.
type Endpoint struct {
	// Name is the connection's, and Flag the one that gave its URL.
	Name, Flag string
	// Incomplete says why the URL alone does not give the options. Settings may make up for it.
	Incomplete error

	role      registry.Roles
	url       string
	given     map[string]string // by --set
	connector registry.DynConnector
	// written holds the options as the config has them, with variables in place of secrets.
	written   map[string]string
	variables []Variable
}

// Variable is a value that a config reads from the environment, so that it is never on disk.
type Variable struct {
	Name string `json:"name"`
	// Origin is the flag that gave the value.
	Origin string `json:"origin"`
	Value  string `json:"-"`
	Secret bool   `json:"-"`
}

// Type is the connector's.
func (e *Endpoint) Type() string { return e.connector.Manifest().Type }

// option returns the value that --set gave a text option, or else its default.
func (e *Endpoint) option(name string) string {
	value, given := e.given[name]
	if property := e.schema().Properties[name]; !given && property != nil {
		_ = json.Unmarshal(property.Default, &value) // it may have none
	}
	return value
}

// schema is empty if the connector's does not decode, and then every option counts as secret.
func (e *Endpoint) schema() (schema optionSchema) {
	_ = json.Unmarshal(e.connector.Schema(), &schema)
	return schema
}

// resolve finds the connector and its options.
func (e *Endpoint) resolve(connectors *registry.Registry) (err error) {
	if e.connector, err = e.findConnector(connectors); err != nil {
		return err
	}
	if _, given := e.given["url"]; given {
		return fmt.Errorf("give the URL with %s, not with --set", e.Flag)
	}
	options := map[string]string{}
	derived, err := registry.OptionsForURL(e.connector, e.url)
	if err != nil {
		e.Incomplete = fmt.Errorf("%s: %w", e.Flag, err)
	}
	maps.Copy(options, derived)
	maps.Copy(options, e.given)
	options["url"] = e.url
	e.adopt(options)
	return nil
}

func (e *Endpoint) findConnector(connectors *registry.Registry) (registry.DynConnector, error) {
	scheme, _, _ := strings.Cut(e.url, ":")
	var schemes []string
	var lacking error
	for _, connector := range connectors.All() {
		manifest := connector.Manifest()
		switch takes := slices.Contains(manifest.Schemes, strings.ToLower(scheme)); {
		case takes && manifest.Roles.Has(e.role):
			return connector, nil
		case takes:
			lacking = fmt.Errorf("%s: the %s connector in this build has no %s", e.Flag, manifest.Type, e.role)
		case manifest.Roles.Has(e.role):
			schemes = append(schemes, manifest.Schemes...)
		}
	}
	problem := e.Flag + " is not a URL"
	switch match := plainScheme.FindStringSubmatch(e.url); {
	case lacking != nil:
		return nil, lacking
	case e.url == "":
		return nil, fmt.Errorf("give %s a URL, or export %s; the schemes are %s", e.Flag, e.variable("url"), strings.Join(schemes, ", "))
	case match != nil:
		problem = fmt.Sprintf("%s: no connector in this build takes `%s` URLs", e.Flag, match[1])
	}
	return nil, fmt.Errorf("%s; the schemes are %s; for another system, use a build that has its connector (see `connectors`)", problem, strings.Join(schemes, ", "))
}

func (e *Endpoint) variable(option string) string {
	return strings.ToUpper(e.Name + "_" + strings.NewReplacer(".", "_", "-", "_").Replace(option))
}

// adopt stores the options to be written. It replaces each that may be a secret with an environment variable.
func (e *Endpoint) adopt(options map[string]string) {
	schema := e.schema()
	e.written = options
	var taken names
	for _, path := range slices.Sorted(maps.Keys(options)) {
		value := options[path]
		secret := path == "url" || !schema.isPublic(strings.Split(path, ".")) || strings.Contains(value, "://") && strings.Contains(value, "@")
		if !secret && !strings.Contains(value, "${") { // which the config has no way to spell
			continue
		}
		variable := Variable{Name: taken.generate(e.variable(path)), Origin: e.Flag, Value: value, Secret: secret}
		if _, given := e.given[path]; given {
			variable.Origin = "--set " + e.Name + "." + path
		} else if path != "url" {
			variable.Origin = "the " + path + " in " + e.Flag
		}
		e.variables, e.written[path] = append(e.variables, variable), "${"+variable.Name+"}"
	}
}

func (e *Endpoint) yaml() string {
	others := maps.Clone(e.written)
	delete(others, "url")
	return fmt.Sprintf("  - name: %s\n    type: %s\n    url: %s\n%s", e.Name, scalar(e.Type()), e.written["url"], nestedYAML("    ", others))
}

// optionSchema is as much of a JSON Schema as it takes to find secrets and defaults.
type optionSchema struct {
	Type       json.RawMessage          `json:"type"`
	Default    json.RawMessage          `json:"default"`
	Properties map[string]*optionSchema `json:"properties"`
	OneOf      []*optionSchema          `json:"oneOf"`
	AnyOf      []*optionSchema          `json:"anyOf"`
	Secret     bool                     `json:"x-ferry-secret"`
	WriteOnly  bool                     `json:"writeOnly"`
}

// isPublic reports whether the schema knows an option, and shows it to be no secret.
func (s *optionSchema) isPublic(steps []string) bool {
	for _, step := range steps {
		if s = s.Properties[step]; s == nil || s.any(func(s *optionSchema) bool { return s.Secret || s.WriteOnly }) {
			return false
		}
	}
	return s.any(func(s *optionSchema) bool { return s.Type != nil })
}

// any reports whether the schema or one of its branches passes a test.
func (s *optionSchema) any(test func(*optionSchema) bool) bool {
	return s != nil && (test(s) || slices.ContainsFunc(slices.Concat(s.OneOf, s.AnyOf), func(branch *optionSchema) bool { return branch.any(test) }))
}
