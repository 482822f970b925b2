package config

import (
	"path/filepath"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/registry"
)

func (l *loader) addRuntime(spec runtimeSpec) {
	l.config.Runtime = Runtime{
		State: l.state(spec.State), Workers: int(spec.Workers), MemoryBudget: int64(spec.MemoryBudget),
		BatchRows: int(spec.BatchRows), Lease: time.Duration(spec.Lease),
		Source: limitsSpec{spec.SourceMaxConnections, spec.SourceRowsPerSec}.limits(), Connections: map[string]Limits{},
	}
	for _, entry := range spec.Connections {
		l.useConnection(entry.Key.text, entry.Key.node, registry.RoleNone)
		l.config.Runtime.Connections[entry.Key.text] = entry.Value.limits()
	}
}

func (s limitsSpec) limits() Limits {
	var limits Limits
	if s.MaxConnections != nil {
		limits.MaxConnections, limits.MaxConnectionsAt = s.MaxConnections.value, s.MaxConnections.node.at()
	}
	if s.RowsPerSec != nil {
		limits.RowsPerSec = s.RowsPerSec.value
	}
	return limits
}

// state gives the file backend in place of a broken one, so that every connection can still be built.
func (l *loader) state(spec stateSpec) State {
	if spec.Backend.text != FileBackend {
		if l.checkStateConnection(spec) {
			return State{Backend: spec.Backend.name(), Connection: spec.Connection.name()}
		}
		return State{Backend: Name{Value: FileBackend}}
	}
	state := State{Backend: spec.Backend.name()}
	if spec.Connection.text != "" && (spec.Backend.node != nil || len(spec.node.children) == 1) {
		l.add(spec.Connection.node.errorf(diag.BadStateBackend, "the file backend uses no connection").
			WithHelp("set `backend:` to the connection's type, or remove `connection:`"))
	}
	if spec.Path.text == "" {
		return state
	}
	if path, ok := l.substitute(spec.Path.node); ok && path == "" {
		l.add(spec.Path.node.errorf(diag.InvalidValue, "`path` is empty once its variable is filled in"))
	} else if ok {
		state.Path = l.resolve(path)
		if absolute, err := filepath.Abs(state.Path); err == nil {
			state.Path = absolute
		}
	}
	return state
}

func (l *loader) checkStateConnection(spec stateSpec) bool {
	backend, name := spec.Backend, spec.Connection
	connector, registered := l.Registry.Lookup(backend.text)
	switch {
	case !registered:
		backends := stateBackends(l.Registry)
		d := backend.node.errorf(diag.BadStateBackend, "unknown state backend `%s`", backend.text)
		l.add(l.suggest(d.WithHelp("this build has %s", choices(backends, "and")), backend.text, backends))
		return false
	case !registry.HoldsState(connector):
		l.add(backend.node.errorf(diag.BadStateBackend, "the %s connector in this build cannot hold state", backend.text).
			WithHelp("use %s", choices(stateBackends(l.Registry), "or")))
		return false
	case spec.Path.text != "":
		l.add(spec.Path.node.key.errorf(diag.BadStateBackend, "only the file backend has a `path`"))
	}
	if name.text == "" {
		if name.node == nil {
			l.add(backend.node.errorf(diag.BadStateBackend, "the %s backend needs a `connection`", backend.text).
				WithHelp("name a connection of type `%s`", backend.text))
		}
		return false
	}
	actual := l.useConnection(name.text, name.node, registry.RoleNone)
	if actual != nil && actual.Manifest().Type != backend.text {
		l.add(name.node.errorf(diag.BadStateBackend, "the connection `%s` has the type `%s`, and the state backend is `%s`",
			name.text, actual.Manifest().Type, backend.text).WithHelp("name a connection of type `%s`", backend.text))
		return false
	}
	return actual != nil
}

func stateBackends(r *registry.Registry) []string {
	backends := []string{FileBackend}
	for _, connector := range r.All() {
		if registry.HoldsState(connector) {
			backends = append(backends, connector.Manifest().Type)
		}
	}
	return backends
}
