package scaffold

import (
	"errors"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/registry"
)

// NewSource is [NewProject] for a command that only reads. It returns the files of a config with that one connection and no flows.
func NewSource(connectors *registry.Registry, from string, settings []string) (source *Endpoint, files map[string]string, _ error) {
	p, err := newProject(from, "", settings)
	if err != nil {
		return nil, nil, err
	}
	if len(p.Target.given) > 0 {
		return nil, nil, errors.New("--set gives an option of the target, and there is none")
	}
	if err := p.Source.resolve(connectors); err != nil {
		return nil, nil, err
	}
	p.Runtime["state.backend"] = config.FileBackend
	return p.Source, map[string]string{
		"ferry.yaml":       "version: 1\nname: " + scalar(p.Source.Type()) + "\n",
		"connections.yaml": "connections:\n" + p.Source.yaml(),
		"runtime.yaml":     "runtime:\n" + nestedYAML("  ", p.Runtime),
	}, nil
}

// Variables are the environment variables that the endpoint's options read.
func (e *Endpoint) Variables() []Variable { return e.variables }
