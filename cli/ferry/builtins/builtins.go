// Package builtins is the stock ferry, for binaries that add connectors to it.
package builtins

import (
	"github.com/ferry-migrate/ferry/cli"
	"github.com/ferry-migrate/ferry/cli/temporal"
	mongo "github.com/ferry-migrate/ferry/connector-mongo"
	postgres "github.com/ferry-migrate/ferry/connector-postgres"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/pgstate"
)

// Ferry returns a command line with the PostgreSQL and MongoDB connectors, and Temporal for fleets.
func Ferry() *cli.Ferry {
	return cli.New().
		Register(registry.WithState(postgres.Connector{}, pgstate.Backend{})).
		Register(registry.Typed(mongo.Connector{})).
		Fleet(temporal.Fleet)
}
