package owntables

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// patience is how long to wait for an advisory lock before its holder is taken for frozen.
	patience = time.Second
	// lockWait bounds all other waits.
	lockWait  = "'30s'"
	lockTries = 5

	// Reader is the application_name of the sink's transactions that only read targets.
	Reader = "ferry reading targets"

	lockNotAvailable = "55P03"
	notPermitted     = "42501"
)

var errBusy = errors.New("another process keeps writing to the same tables")

// Lock is an advisory lock that lasts for a transaction. Unlike a row's, it shows in pg_locks, so its holder can be found.
type Lock struct {
	key    int64
	shared bool
}

// Exclusive returns the lock with that name.
func Exclusive(name ...string) Lock {
	sum := sha256.Sum256([]byte("ferry sink\x00" + strings.Join(name, "\x00")))
	return Lock{key: int64(binary.BigEndian.Uint64(sum[:]) >> 1)}
}

// TableLock is the lock that guards a table's holder.
func TableLock(name catalog.Name) Lock { return Exclusive("table", name.SQL()) }

// Shared returns the same lock for many holders at once.
func (l Lock) Shared() Lock { return Lock{l.key, true} }

// SQL is the statement that takes the lock.
func (l Lock) SQL() string { return lockingSQL([]Lock{l}) }

// wantedSQL lists locks as rows, since a select list has room for only 1,664 calls.
func wantedSQL(locks []Lock) string {
	keys, shared := make([]string, len(locks)), make([]string, len(locks))
	for i, lock := range locks {
		keys[i], shared[i] = fmt.Sprint(lock.key), fmt.Sprint(lock.shared)
	}
	return "unnest('{" + strings.Join(keys, ",") + "}'::int8[], '{" + strings.Join(shared, ",") + "}'::bool[]) wanted(key, shared)"
}

func lockingSQL(locks []Lock) string {
	return "SELECT count(CASE WHEN shared THEN pg_advisory_xact_lock_shared(key) ELSE pg_advisory_xact_lock(key) END) FROM " + wantedSQL(locks)
}

const inThisDatabase = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"

func evictingSQL(locks []Lock) string {
	return `SELECT count(pg_terminate_backend(pid)) FROM (SELECT DISTINCT pid FROM pg_locks JOIN ` + wantedSQL(locks) + `
		ON key = classid::int8 << 32 | objid::int8 AND (NOT shared OR mode = 'ExclusiveLock')
		WHERE locktype = 'advisory' AND objsubid = 1 AND granted AND ` + inThisDatabase + ") holders"
}

// Request is a transaction to begin.
type Request struct {
	Mode  session.Mode
	Locks []Lock
	// Confirm is called before another transaction is terminated, and fails if this process has lost the right to write. Begin holds
	// no connection during the call.
	Confirm func(context.Context) error
	// Then are single statements, run once the locks are held, in the same round trip.
	Then []string
}

// Begin starts a durable transaction that holds the locks, and returns the results of Then. If another transaction keeps one of
// the locks for over a second, it belongs to a process that is frozen, dead or replaced, and Begin terminates it.
func (s Schema) Begin(ctx context.Context, r Request) (*session.Tx, []*pgconn.Result, error) {
	settings := "SELECT set_config('lock_timeout', " + lockWait + ", true), " +
		"CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END"
	r.Mode.LockTimeout = patience
	locking := []string{lockingSQL(r.Locks), settings}
	for try := range lockTries {
		tx, results, err := s.DB.Begin(ctx, r.Mode, append(locking, r.Then...)...)
		switch {
		case err == nil:
			return tx, results[len(locking):], nil
		case try > 0 && len(results) == 0 && session.HasCode(err, notPermitted):
			return nil, nil, registry.Refusal{{
				Message: "a process of another role is writing to the same tables, and this user may not end its connection",
				Help:    "stop that process, or connect as its role or as a member of `pg_signal_backend`",
			}}
		case !session.HasCode(err, lockNotAvailable) || len(results) >= len(locking):
			return nil, nil, err
		}
		if err := r.Confirm(ctx); err != nil {
			return nil, nil, err
		}
		// Terminate and lock in one round trip, so that the other process has no time to take the locks again.
		locking = []string{evictingSQL(r.Locks), lockingSQL(r.Locks), settings}
	}
	return nil, nil, registry.Classify(registry.Transient, errBusy)
}

// EndFrozenReaders ends each [Reader] that holds one of the tables while it waits for its client, if this user may.
// It would keep an undo from dropping the table for as long as its process is frozen.
func (s Schema) EndFrozenReaders(ctx context.Context, names []catalog.Name) error {
	frozen := `FROM pg_stat_activity WHERE application_name = '` + Reader + `' AND wait_event_type = 'Client' AND xact_start < now()
		AND pid IN (SELECT pid FROM pg_locks WHERE ` + inThisDatabase + " AND relation IN (SELECT c.oid FROM " + tablesSQL(names) + "))"
	err := s.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		results, err := session.Exec(ctx, tx, "SELECT 1 "+frozen)
		if err == nil && len(results[0].Rows) > 0 {
			_, err = session.Exec(ctx, tx, fmt.Sprintf("SELECT pg_sleep(%g), pg_stat_clear_snapshot()", patience.Seconds()), "SELECT pg_terminate_backend(pid) "+frozen)
		}
		return err
	})
	if session.HasCode(err, notPermitted) {
		return nil
	}
	return err
}
