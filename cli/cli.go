// Package cli builds a ferry binary from the connectors that it is to have.
//
//	func main() {
//		cli.New().Register(registry.Typed(acme.Connector{})).Name("acme-ferry").Main()
//	}
//
// To start from the built-in connectors, use builtins.Ferry() in place of New.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/ferry-migrate/ferry/cli/internal/command"
	"github.com/ferry-migrate/ferry/registry"
)

// Ferry is a command line under construction. Its methods return it, so that calls chain.
type Ferry struct {
	name       string
	connectors registry.Registry
	fleet      func() FleetSettings
}

// New returns a command line called ferry, with no connectors.
func New() *Ferry { return &Ferry{name: "ferry"} }

// Register adds a connector. It panics if the type is taken, or the connector is wired wrongly.
func (f *Ferry) Register(connector registry.DynConnector) *Ferry {
	f.connectors.Register(connector)
	return f
}

// Replace swaps a connector for the registered one of its type. It panics if there is none.
func (f *Ferry) Replace(connector registry.DynConnector) *Ferry {
	f.connectors.Replace(connector)
	return f
}

// Name sets the name by which help and messages call the binary.
func (f *Ferry) Name(name string) *Ferry {
	f.name = name
	return f
}

// Main runs the process's command line and exits. Ctrl-C or SIGTERM stops the command in good
// order, and a second one ends the process at once.
func (f *Ferry) Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	app := f.app()
	app.OwnsProcess = true
	os.Exit(command.Run(ctx, app, os.Args[1:], os.Stdout, os.Stderr))
}

// RunWith runs one command line, given without the binary's name, and returns its exit code.
// Ending ctx interrupts it. It may be called many times, also at once.
func (f *Ferry) RunWith(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return command.Run(ctx, f.app(), args, stdout, stderr)
}

func (f *Ferry) app() command.App {
	return command.App{Name: f.name, Version: engineVersion(), Connectors: &f.connectors, Fleet: f.fleet}
}

// version is set by the linker for binaries built from a checkout.
var version string

// engineVersion is this module's version, whichever module's binary it is part of.
func engineVersion() string {
	if version != "" {
		return strings.TrimPrefix(version, "v")
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/ferry-migrate/ferry/cli" && module.Replace == nil && strings.HasPrefix(module.Version, "v") {
				return module.Version[1:]
			}
		}
	}
	return "dev"
}
