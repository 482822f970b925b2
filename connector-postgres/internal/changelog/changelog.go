// Package changelog follows the changes to a PostgreSQL database, and fences its writers for cutover.
//
// A run's log is a logical replication slot and two publications of leaf tables. One publishes all changes. The other
// publishes only inserts, for tables with no replica identity, whose updates would fail if they were published.
// [Follower.PlanLog] checks the server (plan.go), and [Follower.OpenLog] makes the log (open.go).
//
// [Follower.BeginRound] takes a snapshot and notes where the WAL ends (round.go). The round reads the slot up to there
// (read.go, stream.go), and passes on the transactions that its snapshot shows and the last one didn't (changes.go). A
// transaction can be in the WAL before it is visible, as while it waits for a standby. It is then deferred to a later
// round, and the position stays before it. Some changes leave no event, such as a detached partition. Each round finds
// those by surveying the catalog (survey.go) and comparing that with the position (compare.go).
//
// [Follower.InstallFence] and [Follower.CloseFence] stop the application's writes (fence.go, gate.go) to the
// tables that the run reads (reach.go), and [Follower.Clean] removes what runs have left behind (clean.go).
package changelog

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are what a [Follower] needs from its source.
type Settings struct {
	// Connection is the connection's name. It tells apart the logs that one run has in one database.
	Connection string
	// StateSchema holds no entities.
	StateSchema string
	// Relations decodes the entities' details.
	Relations *catalog.Decoded[catalog.Relation]
	// Hold returns the mode and first statements of a transaction that locks some entities against being rewritten.
	Hold func(entities []registry.Entity) (session.Mode, []string, error)
	// Scan returns a query that computes an entity's rows as a read does, and its mode.
	Scan func(entity registry.Entity) (session.Mode, string, error)
}

// Follower is the part of the source that deals in logs and fences.
type Follower struct {
	db       *session.DB
	settings Settings

	mu       sync.Mutex
	database string
	surveyed *survey
	// parked has, by log, the stream that the last round left open.
	parked map[logName]*stream
	// streamRefused is when the server last refused a replication connection.
	streamRefused time.Time
	// peekedBacklog means that the last round peeked because that is faster for a backlog, although the server allows
	// streams.
	peekedBacklog bool
}

var _ interface {
	registry.Follower
	registry.Fencer
	registry.WriterWaiter
	registry.Cleaner
	registry.RunCleaner
} = (*Follower)(nil)

// New does no I/O.
func New(db *session.DB, settings Settings) *Follower {
	return &Follower{db: db, settings: settings, parked: map[logName]*stream{}}
}

// logName is the name of a run's slot, of its publication of all changes, and of its fence's schema and triggers.
// It needs no quotes.
type logName string

const insertsSuffix = "_inserts"

// publication names the publication that gives a level of coverage.
func (n logName) publication(level registry.CoverageLevel) string {
	if level == registry.ByInserts {
		return string(n) + insertsSuffix
	}
	return string(n)
}

func (n logName) publications() string { return string(n) + "," + string(n) + insertsSuffix }

// run returns the id of the run that [Follower.nameOf] made the name for.
func (n logName) run() string {
	name := strings.TrimPrefix(string(n), catalog.OwnPrefix)
	return name[:strings.LastIndex(name, "_")]
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// nameOf takes the database into account, since all of a server's databases share the names of slots.
func (f *Follower) nameOf(ctx context.Context, run string) (logName, error) {
	f.mu.Lock()
	database := f.database
	f.mu.Unlock()
	if database == "" {
		rows, err := f.query(ctx, "SELECT oid FROM pg_database WHERE datname = current_database()")
		if err != nil {
			return "", err
		}
		database = rows[0][0]
		f.mu.Lock()
		f.database = database
		f.mu.Unlock()
	}
	shown := notInNames.ReplaceAllString(strings.ToLower(run), "_")
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", run, f.settings.Connection, database))
	return logName(fmt.Sprintf("%s%.32s_%x", catalog.OwnPrefix, shown, digest[:4])), nil
}

func (f *Follower) query(ctx context.Context, sql string) ([][]string, error) {
	return f.db.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{SQL: sql})
}

// describe runs a [catalog.Query] in a transaction of its own.
func describe[T any](ctx context.Context, db *session.DB, sql string, argument any) (rows []T, err error) {
	err = db.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		rows, err = catalog.Query[T](ctx, tx.Conn, sql, argument)
		return err
	})
	return rows, err
}

// exec runs statements in one transaction and one round trip.
func (f *Follower) exec(ctx context.Context, lockTimeout time.Duration, statements ...string) error {
	tx, _, err := f.db.Begin(ctx, session.Mode{LockTimeout: lockTimeout}, append(statements, "COMMIT")...)
	if err == nil {
		tx.Rollback(ctx)
	}
	return err
}

func lockTimedOut(err error) bool { return session.HasCode(err, "55P03", "40P01") }

func historyLost(format string, args ...any) error {
	return fmt.Errorf("%w: %s", registry.ErrHistoryLost, fmt.Sprintf(format, args...))
}

// FlushSQL returns once all that has committed so far is on the server's disk. If some WAL is not flushed yet, it
// commits an empty message to force that. It waits for no standby.
const FlushSQL = `SELECT pg_catalog.set_config('synchronous_commit', 'local', true), pg_catalog.pg_logical_emit_message(true, 'ferry', '')
	WHERE CASE WHEN pg_catalog.pg_is_in_recovery() THEN false
		ELSE pg_catalog.pg_current_wal_flush_lsn() OPERATOR(pg_catalog.<) pg_catalog.pg_current_wal_insert_lsn() END`

// Flush runs [FlushSQL], so that a crash of the server can't undo a transaction that an earlier snapshot showed.
func Flush(ctx context.Context, db *session.DB) error {
	_, err := db.Texts(ctx, session.Mode{}, session.Query{SQL: FlushSQL})
	return err
}
