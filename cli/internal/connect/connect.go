// Package connect builds a config's connections and its state store, with no I/O.
//
// [Build] returns a [Set]. It wraps API connectors with package apihost, so that the engine sees only sources and
// sinks. [Connection.Explain] and [Set.ExplainStore] turn their errors into diagnostics.
package connect

import (
	"errors"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

// Connection is a built entry of `connections:`.
type Connection struct {
	registry.Connection
	Name     string
	Manifest registry.Manifest
	At       diag.Position
	// HoldsState means that the state store is on this connection.
	HoldsState bool
	// GivesIDs means that id_for takes ids from a target's sequence here. That needs a connection besides those of the
	// partitions.
	GivesIDs bool
	// Max is the most connections that the process may have open at once.
	Max int
	// Cap is the user's limit, or 0, and CapAt is where that is set.
	Cap   int
	CapAt diag.Position
}

// Set is all of a config's connections.
type Set struct {
	// All is in the config's order.
	All   []*Connection
	Store core.StateStore
	// StateFile is the path of Store, if that is a file.
	StateFile string
	// Hosts is shared by the connections to APIs.
	Hosts *apihost.Env
	// Workers is how many partitions are worked on at once.
	Workers int

	closeStore func() error
}

// Build builds each connection once, with the roles that its flows use, and gives their secrets
// to the redactor. The set must be closed, even if there are errors.
func Build(cfg *config.Config, connectors *registry.Registry, workDir string, redactor *diag.Redactor) (*Set, diag.List) {
	set := &Set{Workers: cfg.Runtime.Workers, Hosts: &apihost.Env{Redactor: redactor}}
	if set.Workers == 0 {
		// Workers mostly wait for servers, so a small machine still wants a few.
		set.Workers = min(max(runtime.GOMAXPROCS(0), 4), 16)
	}
	var problems diag.List
	for _, entry := range cfg.Connections {
		if connector, known := connectors.Lookup(entry.Type.Value); known {
			problems.Add(set.build(cfg, entry, connector, redactor)...)
		}
	}
	if state := cfg.Runtime.State; state.Backend.Value == config.FileBackend {
		if state.Path == "" {
			state.Path = filepath.Join(workDir, "state.db")
		}
		set.StateFile = state.Path
		set.Store, set.closeStore = sqlitestate.OpenFile(state.Path)
	}
	set.Hosts.Store = set.Store
	return set, problems
}

func (s *Set) build(cfg *config.Config, entry config.Connection, connector registry.DynConnector, redactor *diag.Redactor) diag.List {
	c := &Connection{Name: entry.Name.Value, Manifest: connector.Manifest(), At: entry.Name.At}
	c.HoldsState = cfg.Runtime.State.Connection.Value == c.Name && registry.HoldsState(connector)
	wants := cfg.Roles(c.Name) & c.Manifest.Roles

	// Uncapped, each worker may read, look up and write here, beside the store and a snapshot.
	c.Max = 3*s.Workers + 4
	caps := []config.Limits{cfg.Runtime.Connections[c.Name]}
	if wants.Has(registry.RoleSource) {
		caps = append(caps, cfg.Runtime.Source)
	}
	for _, limits := range caps {
		if limits.MaxConnections > 0 && (c.Cap == 0 || limits.MaxConnections < c.Cap) {
			c.Max, c.Cap, c.CapAt = min(c.Max, limits.MaxConnections), limits.MaxConnections, limits.MaxConnectionsAt
		}
	}

	bc := registry.BuildContext{Name: c.Name, Dir: cfg.Dir, MaxConnections: c.Max, Workers: min(s.Workers, c.Max)}
	var err error
	if c.HoldsState {
		c.Connection, s.Store, err = registry.BuildWithState(connector, bc, entry.Options, wants)
	} else {
		c.Connection, err = connector.Build(bc, entry.Options, wants)
	}
	redactor.Add(c.Secrets...)
	s.All = append(s.All, c)

	if options, ok := errors.AsType[registry.OptionErrors](err); ok {
		return entry.Diagnose(options)
	}
	if err == nil && c.Roles() != wants {
		err = errors.New("its endpoints are not those that were asked for: " + wants.String())
	}
	if err != nil {
		return diag.List{diag.New(diag.Bug, c.At, "the %s connector could not build `%s`: %v", c.Manifest.Type, c.Name, err)}
	}
	return s.host(cfg, c)
}

// Get returns the connection of that name, which the config has checked.
func (s *Set) Get(name string) *Connection {
	for _, c := range s.All {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// CloseIdle closes the connections to servers that no call is using. The set may be nil.
func (s *Set) CloseIdle() {
	for i := 0; s != nil && i < len(s.All); i++ {
		if closeIdle := s.All[i].CloseIdle; closeIdle != nil {
			closeIdle()
		}
	}
}

// Close frees every connection.
func (s *Set) Close() error {
	var errs []error
	if s.closeStore != nil {
		errs = append(errs, s.closeStore())
	}
	for _, c := range s.All {
		if c.Close != nil {
			errs = append(errs, c.Close())
		}
	}
	return errors.Join(errs...)
}

// Snapshotter returns the source if its reads share snapshots, or nil.
func (c *Connection) Snapshotter() core.Snapshotter {
	if snapshotter, ok := c.Source.(core.Snapshotter); ok && snapshotter.Snapshots() {
		return snapshotter
	}
	return nil
}

// Reserved is how many of Max are kept for the state store, a snapshot and reserving ids, so that
// partitions can never crowd them out.
func (c *Connection) Reserved() int {
	reserved := 0
	if c.HoldsState {
		reserved++
	}
	if c.Snapshotter() != nil {
		reserved++
	}
	if c.GivesIDs {
		reserved++
	}
	return reserved
}

// CommitsWithState reports whether the sink commits a partition's rows together with its done-record.
func (c *Connection) CommitsWithState() bool {
	return slices.Contains(c.Sink.Caps().Strategies, core.TxnWithState)
}

// Atomic reports whether an attempt that the sink did not commit leaves no rows.
func (c *Connection) Atomic() bool {
	return c.CommitsWithState() || slices.Contains(c.Sink.Caps().Strategies, core.DeletePartitionThenInsert)
}

// Explain turns the error of a call made before a run has begun into a diagnostic:
// a failure to connect, or else one with the given code.
func (c *Connection) Explain(code diag.Code, err error) diag.Diagnostic {
	switch core.KindOf(err) {
	case core.Unreachable, core.Transient:
		return diag.New(diag.Unreachable, c.At, "could not connect to `%s` (%s): %v", c.Name, c.Description, err)
	case core.Denied:
		return diag.New(diag.Denied, c.At, "could not log in to `%s` (%s): %v", c.Name, c.Description, err)
	default:
		return diag.New(code, c.At, "`%s` (%s): %v", c.Name, c.Description, err)
	}
}

// ExplainStore is Explain for an error of the state store.
func (s *Set) ExplainStore(err error) diag.List {
	if list, ok := errors.AsType[diag.List](err); ok {
		return list
	}
	if errors.Is(err, core.ErrNewerFormat) {
		return diag.List{diag.New(diag.NewerState, diag.Position{}, "%v", err).WithHelp("use the ferry that stored it, or a later one")}
	}
	for _, c := range s.All {
		if c.HoldsState {
			return diag.List{c.Explain(diag.StateFailed, err)}
		}
	}
	return diag.List{diag.New(diag.StateFailed, diag.Position{}, "the state file: %v", err)}
}
