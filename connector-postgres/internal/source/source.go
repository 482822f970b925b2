// Package source reads PostgreSQL's tables and views. [Source] is the connector's source.
//
// It describes tables (discover.go) and estimates their size (estimate.go). It cuts them into ranges of a key
// (partition.go, bounds.go) or, where that is faster, into ranges of pages (pages.go, moved.go). It reads a range
// (read.go) or some keys (lookup.go), perhaps in a shared snapshot (snapshot.go) and with a flow's filter (narrow.go).
// For verification it counts rows, and proves that a table has not changed (proof.go). Package changelog follows its
// changes.
//
// [PartitionTable] and [ReadTable] cut and read a table that was never discovered, for reading a target back.
package source

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/carry"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/changelog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are the connection's options that bear on reading.
type Settings struct {
	// Connection is the name of the connection.
	Connection  string
	Snapshot    bool
	RowSecurity bool
	// StateSchema is left out of listings.
	StateSchema string
	// Workers is how many connections discovery may hold at once.
	Workers int
	Carry   carry.Settings
}

// Source implements [registry.Source] and each of its optional abilities. An entity's Detail is a [catalog.Relation].
type Source struct {
	wire.Renderer
	session.Probe
	*changelog.Follower
	db        *session.DB
	settings  Settings
	relations catalog.Decoded[catalog.Relation]
	// standby is set once the server was found to be one.
	standby  atomic.Bool
	searches searches
}

var _ interface {
	registry.Source
	registry.Counter
	registry.Prover
	registry.Snapshotter
	registry.SnapshotCounter
	registry.KeyLookup
	registry.NativeRenderer
	registry.Lister
	registry.Narrower
	registry.Aggregator
	registry.Follower
	registry.Fencer
	registry.Cleaner
} = (*Source)(nil)

// New does no I/O.
func New(db *session.DB, settings Settings) *Source {
	s := &Source{Probe: db.Probe(), db: db, settings: settings}
	s.Follower = changelog.New(db, changelog.Settings{Connection: settings.Connection, StateSchema: settings.StateSchema, Relations: &s.relations, Hold: s.hold, Scan: s.scan})
	return s
}

// Database implements [carry.Origin].
func (s *Source) Database() (*session.DB, carry.Settings) { return s.db, s.settings.Carry }

// Locate implements [registry.Locator].
func (s *Source) Locate(ctx context.Context, name string) (string, error) {
	return s.db.Locate(ctx, name)
}

// table is a relation as this connection reads it.
type table struct {
	*catalog.Relation
	// entity is the name that it was discovered by, if it was.
	entity      string
	rowSecurity bool
	// userPath means that reads keep the role's search path. It is for a relation that was not described, so that ferry
	// can't tell whether it calls the user's functions.
	userPath bool
	unforced bool
	// ownFormats means that it is read under the database's time zone and styles.
	ownFormats bool
	// live means that it is followed.
	live bool
	// condition is the SQL of the entity's filters, or empty.
	condition string
}

func (s *Source) tableOf(entity registry.Entity) (table, error) {
	relation, err := s.relations.Of(entity.Detail)
	t := table{Relation: relation, entity: entity.Name, rowSecurity: s.settings.RowSecurity, live: entity.Live}
	if err != nil {
		return t, fmt.Errorf("`%s` was not discovered in PostgreSQL: %w", entity.Name, err)
	}
	t.ownFormats = computesRows(relation)
	conditions := translator{t, true}.all(entity.Filters) // Narrow took none that the encoding rules out
	if t.condition = strings.Join(conditions, " AND "); len(conditions) < len(entity.Filters) {
		return t, fmt.Errorf("the stored filters of `%s` are damaged", entity.Name)
	}
	return t, nil
}

// from leaves out the tables that inherit, which are entities of their own.
func (t table) from() string {
	if t.Kind == catalog.PartitionedTable {
		return t.Name.SQL()
	}
	return "ONLY " + t.Name.SQL()
}

func (t table) mode() session.Mode {
	runsUserCode := t.Kind == catalog.View || t.RowSecurity || t.MayInline()
	var unforced []session.Name
	if t.unforced {
		unforced = append(unforced, t.Name)
	}
	return session.Mode{ReadOnly: true, Unforced: unforced, RawText: true, OwnFormats: t.ownFormats, RowSecurity: t.rowSecurity, UserPath: t.userPath || runsUserCode && !wire.PrintsNames(t.Relation)}
}

// scan returns a query that computes all that a read of an entity does, and sends none of it.
func (s *Source) scan(entity registry.Entity) (session.Mode, string, error) {
	t, err := s.tableOf(entity)
	if err != nil {
		return session.Mode{}, "", err
	}
	var columns []string
	for _, field := range entity.Fields {
		if t.Column(field.Name) != nil {
			columns = append(columns, field.Name)
		}
	}
	return t.mode(), "SELECT count(ROW(r.*)) FROM (SELECT " + session.QuoteAll(columns) + " FROM " + t.from() + t.where() + ") r", nil
}

// queryText returns a small result as text, with nulls empty.
func queryText(ctx context.Context, db *session.DB, mode session.Mode, sql string) ([][]string, error) {
	return db.Texts(ctx, mode, session.Query{SQL: sql})
}

// number reads a number that the server printed; a null is zero.
func number(text string) float64 {
	n, _ := strconv.ParseFloat(text, 64)
	return n
}
