// Package mismatch must not compile: it pairs a connector with a backend for another pool.
package mismatch

import (
	sqlite "github.com/ferry-migrate/ferry/examples/connector-sqlite"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/pgstate"
)

var _ = registry.WithState(sqlite.Connector{}, pgstate.Backend{})
