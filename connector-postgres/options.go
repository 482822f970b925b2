package postgres

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Options are the keys of a connection of type `postgres`.
type Options struct {
	URL         registry.Secret `json:"url" jsonschema:"required" jsonschema_description:"A postgres:// URL or key=value settings, with any TLS settings."`
	Password    registry.Secret `json:"password" jsonschema_description:"The password, which needs no encoding here. It wins over one in the URL."`
	Schema      string          `json:"schema" jsonschema:"default=public" jsonschema_description:"The schema of the tables that are named without one."`
	Snapshot    bool            `json:"snapshot" jsonschema:"default=true" jsonschema_description:"Read all tables as of one instant."`
	RowSecurity bool            `json:"row_security" jsonschema:"default=false" jsonschema_description:"Accept that row security hides some rows from this role. Otherwise the plan is refused."`
	Triggers    string          `json:"triggers" jsonschema:"default=refuse,enum=refuse,enum=fire,enum=skip" jsonschema_description:"What to do about a target's triggers: refuse the plan, fire them, or skip them in replica mode."`
	ForeignKeys string          `json:"foreign_keys" jsonschema:"default=auto,enum=auto,enum=enforce" jsonschema_description:"auto postpones the foreign keys of empty targets. enforce loads parents first and rejects orphans."`
	DropIndexes bool            `json:"drop_indexes" jsonschema:"default=false" jsonschema_description:"Drop a target's plain indexes for the load, and build them afterwards."`
	StateSchema string          `json:"state_schema" jsonschema:"default=_ferry" jsonschema_description:"The schema for ferry's state and receipts."`

	PgBin        string `json:"pg_bin" jsonschema_description:"The directory of pg_dump and pg_restore, for carry. By default they are looked for on PATH and in the usual places."`
	LargeObjects string `json:"large_objects" jsonschema:"enum=refuse,enum=copy" jsonschema_description:"On a target: what carry does with large objects when a flow filters or masks rows. The default is refuse."`
}

// programs is the directory of pg_dump, or empty. A relative one starts at dir.
func (o Options) programs(dir string) string {
	if o.PgBin == "" || filepath.IsAbs(o.PgBin) {
		return o.PgBin
	}
	path, _ := filepath.Abs(filepath.Join(dir, o.PgBin)) // if there is no working directory, the programs are looked for
	return path
}

// parse returns the pool's settings, or every bad option. Relative paths start at dir.
func (o Options) parse(dir string) (*pgxpool.Config, error) {
	var problems registry.OptionErrors
	config, err := session.Parse(session.FilesIn(dir, o.URL.Expose()), o.Password.Expose())
	if err != nil {
		problems = append(problems, registry.OptionError{Path: []string{"url"}, Message: err.Error()})
	}
	for _, schema := range [][2]string{{"schema", o.Schema}, {"state_schema", o.StateSchema}} {
		if name := schema[1]; name == "" || len(name) > session.MaxNameBytes || strings.ContainsRune(name, 0) {
			problems = append(problems, registry.OptionError{
				Path:    []string{schema[0]},
				Message: fmt.Sprintf("a schema's name has 1 to %d bytes, and no NUL", session.MaxNameBytes),
			})
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return config, nil
}
