// Command slim-ferry is ferry for PostgreSQL alone. It links no other connector or driver of a server.
package main

import (
	"github.com/ferry-migrate/ferry/cli"
	postgres "github.com/ferry-migrate/ferry/connector-postgres"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/pgstate"
)

func main() {
	cli.New().Register(registry.WithState(postgres.Connector{}, pgstate.Backend{})).Main()
}
