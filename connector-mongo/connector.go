// Package mongo is ferry's connector for MongoDB 6 and later, as a source and as a sink.
//
//	cli.New().Register(registry.Typed(mongo.Connector{})).Main()
//
// [Options] lists what a connection takes.
package mongo

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/sink"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

// Connector is the connector of `type: mongo`.
type Connector struct{}

var (
	_ registry.Connector[Options]     = Connector{}
	_ registry.SecretDeriver[Options] = Connector{}
	_ registry.URLOptioner            = Connector{}
)

// Manifest implements [registry.Connector].
func (Connector) Manifest() registry.Manifest {
	return registry.Manifest{
		Type: rawbson.System, Version: "0.1.0", Summary: "MongoDB 6 and later",
		Roles: registry.RoleBoth, Schemes: []string{"mongodb", "mongodb+srv"},
	}
}

// loginDatabase is the one that many providers put in their URLs. ferry uses it for data only if `database` says so.
const loginDatabase = "admin"

// Build implements [registry.Connector].
func (Connector) Build(bc registry.BuildContext, options Options, wants registry.Roles) (registry.Endpoints, error) {
	var problems registry.OptionErrors
	url, err := server.ParseURL(options.URL.Expose(), bc.Dir)
	if err != nil {
		problems = append(problems, registry.OptionError{Path: []string{"url"}, Message: err.Error()})
	}
	if options.Database != "" {
		if err := checkDatabase(options.Database); err != nil {
			problems = append(problems, registry.OptionError{Path: []string{"database"}, Message: err.Error()})
		}
	} else if err == nil {
		if err := checkURLDatabase(url.Database); err != nil {
			problems = append(problems, registry.OptionError{Path: []string{"url"}, Message: err.Error()})
		} else if url.Database == loginDatabase {
			problems = append(problems, registry.OptionError{
				Path: []string{"url"}, Message: "the URL names `admin`, which is usually only where the user is defined: set `database` to the one with the data",
			})
		}
	}
	if problems != nil {
		return registry.Endpoints{}, problems
	}
	db := server.Open(url, cmp.Or(options.Database, url.Database), bc.MaxConnections)
	endpoints := registry.Endpoints{Close: db.Close}
	if wants.Has(registry.RoleSource) {
		workers := bc.Workers
		if workers <= 0 {
			workers = runtime.GOMAXPROCS(0)
		}
		endpoints.Source = &source.Source{Database: db, Inference: source.Inference(options.Infer), Workers: workers}
	}
	if wants.Has(registry.RoleSink) {
		endpoints.Sink = sink.Sink{Database: db}
	}
	return endpoints, nil
}

func checkDatabase(name string) error {
	if len(name) > 63 || strings.ContainsAny(name, "/\\. \"$\x00") {
		return errors.New(`a database's name has 1 to 63 bytes, and no space or any of / \ . " $`)
	}
	return nil
}

// Describe implements [registry.Connector].
func (Connector) Describe(options Options) string {
	url, err := server.ParseURL(options.URL.Expose(), "")
	if err != nil {
		return "MongoDB database " + options.Database
	}
	return fmt.Sprintf("MongoDB database %s on %s", cmp.Or(options.Database, url.Database), strings.Join(url.Hosts, ","))
}

// DerivedSecrets implements [registry.SecretDeriver].
func (Connector) DerivedSecrets(options Options) []string {
	return server.Secrets(options.URL.Expose())
}

// OptionsForURL implements [registry.URLOptioner]: it checks that the URL names a database. It leaves that name out of the
// config, so that another URL in the same variable leads to its own database.
func (Connector) OptionsForURL(raw string) (map[string]string, error) {
	url, err := server.ParseURL(raw, "")
	if err != nil {
		return nil, err
	}
	if url.Database == loginDatabase {
		return map[string]string{"database": loginDatabase}, nil
	}
	return map[string]string{}, checkURLDatabase(url.Database)
}

func checkURLDatabase(name string) error {
	if name == "" {
		return errors.New("the URL names no database: add it after the host, as in mongodb://host:27017/shop, " +
			"and add ?authSource=admin if that is where the user is defined")
	}
	return checkDatabase(name)
}
