// Package sqlite is a ferry connector for SQLite files: a source and a sink that can also hold ferry's state. It is
// written as a third party would write it, against package registry alone.
//
//	registry.WithState(sqlite.Connector{}, sqlitestate.Backend{})
//
// For a source, read source.go and read.go. For a sink, read plan.go, sink.go and txn.go. The optional abilities
// are in records.go (target records), changes.go (sync) and undo.go.
package sqlite

import (
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"

	"github.com/ferry-migrate/ferry/registry"
)

// Options are the keys of a connection with `type: sqlite`.
type Options struct {
	Path string `json:"path" jsonschema_description:"The database file, relative to the config directory."`
	URL  string `json:"url" jsonschema_description:"In place of path: sqlite:shop.db, relative to the working directory, or sqlite:///data/shop.db."`
}

// Connector is the connector for `type: sqlite`.
type Connector struct{}

// Manifest declares the sqlite: scheme, so that `ferry init` and `ferry copy` can reach a file.
func (Connector) Manifest() registry.Manifest {
	return registry.Manifest{
		Type: "sqlite", Version: "0.1.0", Summary: "SQLite files", Roles: registry.RoleBoth, Schemes: []string{"sqlite"},
	}
}

// Describe names the file as the user did.
func (Connector) Describe(options Options) string { return options.Path + options.URL }

// Build returns endpoints whose sink keeps receipts.
func (c Connector) Build(bc registry.BuildContext, options Options, wants registry.Roles) (registry.Endpoints, error) {
	pool, err := c.Pool(bc, options)
	if err != nil {
		return registry.Endpoints{}, err
	}
	return c.BuildWithLedger(bc, options, wants, pool, nil)
}

// Pool returns a pool that never creates the file.
func (Connector) Pool(bc registry.BuildContext, options Options) (*sql.DB, error) {
	path, err := options.file(bc.Dir)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(opener{path: path})
	pool.SetMaxOpenConns(bc.MaxConnections)
	pool.SetMaxIdleConns(max(bc.MaxConnections, 2))
	return pool, nil
}

// BuildWithLedger returns endpoints whose sink commits the rows and the done-record together.
func (Connector) BuildWithLedger(
	bc registry.BuildContext, options Options, wants registry.Roles, pool *sql.DB, ledger registry.Ledger[*sql.Tx],
) (registry.Endpoints, error) {
	path, err := options.file(bc.Dir)
	if err != nil {
		return registry.Endpoints{}, err
	}
	db := database{pool: pool, path: path}
	endpoints := registry.Endpoints{Close: pool.Close}
	if wants.Has(registry.RoleSource) {
		endpoints.Source = source{db}
	}
	if wants.Has(registry.RoleSink) {
		endpoints.Sink = sink{db, ledger}
	}
	return endpoints, nil
}

// file returns the absolute path of the database.
func (o Options) file(configDir string) (string, error) {
	switch {
	case (o.Path == "") == (o.URL == ""):
		return "", registry.OptionErrors{{Message: "give either `path` or `url`"}}
	case o.URL != "":
		path, err := pathIn(o.URL)
		if err != nil {
			return "", registry.OptionErrors{{Path: []string{"url"}, Message: err.Error()}}
		}
		return filepath.Abs(path)
	case filepath.IsAbs(o.Path):
		return o.Path, nil
	}
	return filepath.Abs(filepath.Join(configDir, o.Path))
}

func pathIn(address string) (string, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "sqlite" || u.Host != "" || u.RawQuery+u.Fragment != "" || u.Opaque+u.Path == "" {
		return "", errors.New("write sqlite:relative/file.db or sqlite:///absolute/file.db, with %, ? and # percent-encoded")
	}
	if u.Opaque != "" {
		return url.PathUnescape(u.Opaque)
	}
	if filepath.IsAbs(u.Path[1:]) {
		return u.Path[1:], nil // as in sqlite:///C:/shop.db
	}
	return u.Path, nil
}
