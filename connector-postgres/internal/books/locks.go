package books

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// patience is how long a holder of the same run gets before it counts as frozen.
	patience = time.Second
	// lockWait bounds all other waits.
	lockWait  = "'30s'"
	lockTries = 3
)

// ErrBusy means that another run holds a lock and does not let go.
var ErrBusy = errors.New("another run is writing to the same tables")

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

// Shared returns the same lock for many holders at once.
func (l Lock) Shared() Lock { return Lock{l.key, true} }

// SQL is the call that takes the lock.
func (l Lock) SQL() string {
	if l.shared {
		return fmt.Sprintf("pg_advisory_xact_lock_shared(%d)", l.key)
	}
	return fmt.Sprintf("pg_advisory_xact_lock(%d)", l.key)
}

// Request is a transaction to begin.
type Request struct {
	Run   string
	Mode  session.Mode
	Locks []Lock
	// Confirm, if set, is asked before a holder is ended. No connection is held meanwhile.
	Confirm func(context.Context) error
	// Then are single statements, run once the locks are held, in the same round trip.
	Then []string
}

// badge is the lock that all of a run's transactions share, by which they know each other.
func (r Request) badge() Lock { return Exclusive("run", r.Run).Shared() }

// Begin starts a durable transaction that holds the locks, and returns the results of Then.
// If a transaction of the same run stays in its way, that is a frozen or dead process's, and is ended.
func (b Books) Begin(ctx context.Context, r Request) (*session.Tx, []*pgconn.Result, error) {
	calls := []string{r.badge().SQL()}
	for _, lock := range r.Locks {
		calls = append(calls, lock.SQL())
	}
	locking := "SELECT " + strings.Join(calls, ", ") + ", set_config('lock_timeout', " + lockWait + ", true), " +
		"CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END"
	r.Mode.LockTimeout = patience
	for range lockTries {
		tx, results, err := b.DB.Begin(ctx, r.Mode, append([]string{locking}, r.Then...)...)
		if err == nil {
			return tx, results[1:], nil
		}
		if !session.HasCode(err, "55P03") || len(results) > 0 {
			return nil, nil, err
		}
		if err := b.evict(ctx, r); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, registry.Classify(registry.Transient, ErrBusy)
}

func (b Books) evict(ctx context.Context, r Request) error {
	if r.Confirm != nil {
		if err := r.Confirm(ctx); err != nil {
			return err
		}
	}
	wanted := make([]string, len(r.Locks))
	for i, lock := range r.Locks {
		wanted[i] = fmt.Sprintf("(%d, %t)", lock.key, lock.shared)
	}
	return b.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		_, err := Exec(ctx, tx, fmt.Sprintf(`WITH held AS (
				SELECT pid, mode, classid::int8 << 32 | objid::int8 AS key FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
			SELECT pg_terminate_backend(pid) FROM held JOIN (VALUES %s) wanted(key, shared) USING (key)
			WHERE (NOT shared OR mode = 'ExclusiveLock') AND pid IN (SELECT pid FROM held WHERE key = %d)`,
			strings.Join(wanted, ", "), r.badge().key))
		return err
	})
}
