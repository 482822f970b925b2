package config

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/registry"
)

type declaredConnection struct {
	name word
	// connector is nil if the type is missing or unknown.
	connector registry.DynConnector
}

// Connection returns the connection of a name, or nil.
func (c *Config) Connection(name string) *Connection {
	for i := range c.Connections {
		if c.Connections[i].Name.Value == name {
			return &c.Connections[i]
		}
	}
	return nil
}

// Roles returns what the flows use a connection for. It leaves out a role that the connector
// lacks, which [Load] has reported.
func (c *Config) Roles(connection string) registry.Roles {
	var roles registry.Roles
	for _, flow := range c.Flows {
		if flow.Sink.Value == connection {
			roles |= registry.RoleSink
		}
		if slices.ContainsFunc(flow.From, func(from From) bool { return from.Connection == connection }) {
			roles |= registry.RoleSource
		}
	}
	for _, carry := range c.Carries {
		roles |= carry.roles(connection)
	}
	if found := c.Connection(connection); found != nil {
		roles &^= found.lacks
	}
	return roles
}

func (l *loader) addConnection(entry *node) {
	if entry.kind != mapNode {
		l.someConnectionsLost = true
		return
	}
	ownKeys := keysFor[connectionSpec](l)
	own, options := *entry, *entry
	own.children, options.children = nil, nil
	for _, child := range entry.children {
		if slices.Contains(ownKeys, child.key.text()) {
			own.children = append(own.children, child)
		} else if meant := diag.Nearest(child.key.text(), ownKeys[:2]); meant != "" && entry.get(meant) == nil {
			own.children = append(own.children, child) // a misspelt name or type
		} else {
			options.children = append(options.children, child)
		}
	}
	spec := decodeAs[connectionSpec](l, &own)
	connector := l.connectorOf(spec.Type)
	declared := l.declareConnection(spec.Name, connector)
	if connector == nil {
		for _, option := range options.children {
			l.concealUnlessVariable(option)
		}
		return
	}
	if l.schemas[spec.Type.text] == nil {
		l.schemas[spec.Type.text] = schemaOf(connector)
	}
	reader := optionReader{loader: l, root: shapeOf(l.schemas[spec.Type.text])}
	values, written := reader.read(&options, reader.root, nil)
	if !declared {
		return
	}
	encoded, _ := json.Marshal(values) // it holds only maps, lists, text, booleans and checked numbers
	l.config.Connections = append(l.config.Connections, Connection{
		Name: spec.Name.name(), Type: spec.Type.name(), Options: encoded,
		entry: entry, unresolved: reader.unresolved, written: written, lacks: registry.RoleBoth &^ connector.Manifest().Roles,
	})
}

func (l *loader) connectorOf(connectorType word) registry.DynConnector {
	connector, ok := l.Registry.Lookup(connectorType.text)
	if ok || connectorType.text == "" {
		return connector
	}
	d := connectorType.node.errorf(diag.UnknownConnector, "there is no connector of type `%s` in this build", connectorType.text)
	var types []string
	for _, c := range l.Registry.All() {
		types = append(types, c.Manifest().Type)
	}
	if len(types) > 0 {
		d = d.WithHelp("this build has %s", choices(types, "and"))
	}
	l.add(l.suggest(d, connectorType.text, types))
	return nil
}

func (l *loader) declareConnection(name word, connector registry.DynConnector) bool {
	first, taken := l.connections[name.text]
	switch {
	case name.text == "":
		l.someConnectionsLost = true
	case strings.Contains(name.text, "."):
		l.someConnectionsLost = true
		l.add(name.node.errorf(diag.InvalidValue, "a connection's name can't have a dot").WithHelp("in `from:`, the first dot ends the name"))
	case taken:
		l.add(duplicate("the connection name", name, first.name))
	default:
		l.connections[name.text] = declaredConnection{name, connector}
		return true
	}
	return false
}

// useConnection checks a reference to a connection, and returns its connector if that is known.
func (l *loader) useConnection(name string, at *node, role registry.Roles) registry.DynConnector {
	connection, ok := l.connections[name]
	switch {
	case !ok && !l.someConnectionsLost:
		d := at.errorf(diag.UnknownConnection, "unknown connection `%s`", name).WithHelp("declare it in connections.yaml")
		l.add(suggestKey(l, d, name, l.connections))
	case connection.connector != nil && !connection.connector.Manifest().Roles.Has(role):
		l.add(at.errorf(diag.MissingRole, "the %s connector in this build has no %s", connection.connector.Manifest().Type, role))
	}
	return connection.connector
}

// Diagnose places the errors from a connector's Build at their files and lines. It leaves out
// those that follow from an error that [Load] reported, such as a variable that is not set, so the
// list may be empty.
func (c Connection) Diagnose(problems registry.OptionErrors) diag.List {
	var list diag.List
	for _, problem := range problems {
		if c.followsFromLoad(problem) || explainedByTypo(problem, problems) {
			continue
		}
		code := diag.InvalidOption
		if problem.Unknown {
			code = diag.UnknownOption
		}
		if c.entry == nil {
			list.Add(diag.New(code, c.Name.At, "%s: %v", c.Name.Value, registry.OptionErrors{problem}))
		} else {
			list.Add(placeOption(c.entry, code, problem))
		}
	}
	slices.SortStableFunc(list, byPlace)
	return list
}

func (c Connection) followsFromLoad(problem registry.OptionError) bool {
	return slices.ContainsFunc(c.unresolved, func(path []string) bool {
		return len(problem.Path) == 0 || !problem.Unknown && len(path) <= len(problem.Path) && slices.Equal(path, problem.Path[:len(path)])
	})
}

// explainedByTypo reports whether an option is missing only because its key is misspelt.
func explainedByTypo(problem registry.OptionError, all registry.OptionErrors) bool {
	last := len(problem.Path) - 1
	return last >= 0 && strings.HasPrefix(problem.Message, "missing field") && slices.ContainsFunc(all, func(other registry.OptionError) bool {
		return other.Unknown && len(other.Path) == last+1 && slices.Equal(other.Path[:last], problem.Path[:last]) &&
			diag.Nearest(other.Path[last], other.Candidates) == problem.Path[last]
	})
}

func placeOption(entry *node, code diag.Code, problem registry.OptionError) diag.Diagnostic {
	n, rest := entry, problem.Path
	for len(rest) > 0 && n.step(rest[0]) != nil {
		n, rest = n.step(rest[0]), rest[1:]
	}
	if problem.Unknown && len(rest) == 0 && n.key != nil {
		keys := problem.Candidates
		if n.parent.parent == entry.parent && diag.Nearest(n.key.text(), []string{"description"}) != "" {
			keys = append(slices.Clone(keys), "description")
		}
		return withFields(n.key.errorf(code, "unknown field `%s`", n.key.text()), n.key.text(), keys)
	}
	message := problem.Message
	if last := len(problem.Path) - 1; last >= 0 && !strings.Contains(message, "`"+problem.Path[last]+"`") {
		message = "`" + strings.Join(problem.Path, ".") + "`: " + message
	}
	d := n.errorf(code, "%s", message)
	if len(rest) > 0 {
		d.Path += "." + strings.Join(rest, ".")
	} else if n.kind == scalarNode && len(n.text()) <= maxNameBytes {
		d = d.Suggesting(n.text(), problem.Candidates)
	}
	return d
}
