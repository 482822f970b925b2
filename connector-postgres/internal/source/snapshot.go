package source

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/changelog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// joinLockTimeout is how long a read in a snapshot waits to lock its table. The transaction that exported the snapshot
// has the same lock already. So a wait means that someone's DDL is queued behind that transaction, and the table's
// other users behind the DDL. The server can't see this deadlock, and giving the snapshot up ends it.
const joinLockTimeout = 3 * time.Second

// Snapshots implements [registry.Snapshotter].
func (s *Source) Snapshots() bool { return s.settings.Snapshot }

// Snapshot implements [registry.Snapshotter]. It locks the tables before it exports the snapshot, because a table that
// is rewritten after a snapshot was taken reads as empty in it. Views and foreign tables are locked by querying them.
// The transaction is READ COMMITTED, so that the exported snapshot is newer than those queries.
func (s *Source) Snapshot(ctx context.Context, entities []registry.Entity) (registry.Snapshot, error) {
	mode, queries, err := s.hold(entities)
	if err != nil {
		return nil, err
	}
	tx, results, err := s.db.Begin(ctx, mode, append(queries, "SELECT pg_export_snapshot()")...)
	if err != nil {
		return nil, snapshotError(err)
	}
	if slices.ContainsFunc(entities, func(entity registry.Entity) bool { return entity.Live }) {
		if err := changelog.Flush(ctx, s.db); err != nil {
			tx.Rollback(ctx)
			return nil, snapshotError(err)
		}
	}
	id := string(results[len(results)-1].Rows[0][0])
	return snapshot{id, sync.OnceFunc(func() { tx.Rollback(ctx) })}, nil
}

// hold returns the mode and first statements of a transaction that locks some entities against being rewritten.
func (s *Source) hold(entities []registry.Entity) (session.Mode, []string, error) {
	mode := session.Mode{ReadOnly: true, UserPath: true, RowSecurity: s.settings.RowSecurity}
	var queries []string
	for _, entity := range entities {
		t, err := s.tableOf(entity)
		if err != nil {
			return mode, nil, err
		}
		if t.lockable() {
			mode.Lock = append(mode.Lock, t.from())
		} else {
			queries = append(queries, "SELECT FROM "+t.from()+" LIMIT 0")
		}
	}
	return mode, queries, nil
}

func snapshotError(err error) error {
	if session.HasCode(err, "53200") {
		return fmt.Errorf("locking the source's tables for a snapshot: %w; raise `max_locks_per_transaction` on the server, or set `snapshot: false`", err)
	}
	return fmt.Errorf("taking a snapshot: %w", err)
}

type snapshot struct {
	id    string
	close func()
}

func (s snapshot) ID() string { return s.id }
func (s snapshot) Close()     { s.close() }

// lockable reports whether LOCK TABLE takes the table. Unlike a query, it spends no locks on indexes.
func (t table) lockable() bool {
	return t.Can.Select && t.isStored() && t.Kind != catalog.MaterializedView
}

// join returns the mode of a read in an exported snapshot. The read locks the table before it joins. If the snapshot
// still exists then, the table has been locked without a gap.
func (t table) join(mode session.Mode, id string) session.Mode {
	mode.Snapshot, mode.LockTimeout = id, joinLockTimeout
	if t.lockable() {
		mode.Lock = []string{t.from()}
	}
	return mode
}

func blameSnapshot(id string, err error) error {
	if id != "" && (session.RaisedBy(err, "ImportSnapshot", "SetTransactionSnapshot") || session.HasCode(err, "55P03")) {
		return registry.Classify(registry.Transient, fmt.Errorf("%w: %w", registry.ErrSnapshotLost, err))
	}
	return err
}
