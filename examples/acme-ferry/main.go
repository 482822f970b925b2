// Command acme-ferry is ferry as a third party would build it: the stock connectors, and its own.
package main

import (
	"github.com/ferry-migrate/ferry/cli"
	"github.com/ferry-migrate/ferry/cli/ferry/builtins"
	rest "github.com/ferry-migrate/ferry/examples/connector-rest"
	sqlite "github.com/ferry-migrate/ferry/examples/connector-sqlite"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

func ferry() *cli.Ferry {
	return builtins.Ferry().
		Register(registry.WithState(sqlite.Connector{}, sqlitestate.Backend{})).
		Register(registry.Typed(rest.Connector{})).
		Name("acme-ferry")
}

func main() { ferry().Main() }
