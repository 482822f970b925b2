package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// lockPatience is how long a round waits for one table while it holds others. It is well under the
	// default deadlock_timeout, so that the round gives way before the server would end someone's transaction.
	lockPatience = 200 * time.Millisecond
	// lockAttempts is how often a round tries to lock its tables.
	lockAttempts = 50
	// ddlPatience is how long a round may keep someone's DDL waiting before it gives up its snapshot.
	ddlPatience = 3 * time.Second
)

// round implements [registry.Round].
type round struct {
	*Follower
	name   logName
	log    registry.Log
	tables []*table

	from, next position
	// earlier is the position's snapshot, and now the round's.
	earlier, now snapshot
	id           string
	// end is a place in the WAL after the commit of every transaction that the round's snapshot shows.
	end pglogrepl.LSN
	// mayStream is false if the server could take a stream for a synchronous standby.
	mayStream bool
	version   int
	survey    *survey
	// allDirty has the tables whose changes the log may not show.
	allDirty map[*table]bool

	// snapshotMu guards snapshotTx, the transaction that keeps the snapshot and the locks. That is nil once the round
	// has released them.
	snapshotMu sync.Mutex
	snapshotTx *session.Tx
	closed     context.CancelFunc
}

// BeginRound implements [registry.Follower].
func (f *Follower) BeginRound(ctx context.Context, log registry.Log, from registry.Position) (registry.Round, error) {
	name, err := f.nameOf(ctx, log.Run)
	if err != nil {
		return nil, err
	}
	r := &round{Follower: f, name: name, log: log}
	if err := r.begin(ctx, from); err != nil {
		r.Close()
		f.unpark(name).close() // an open stream would keep a server from shutting down
		return nil, err
	}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.closed = stop
	go r.yieldToDDL(watching)
	return r, nil
}

func (r *round) begin(ctx context.Context, from registry.Position) (err error) {
	if r.from, r.earlier, err = parsePosition(from); err != nil {
		return err
	}
	var asked scope
	if r.tables, asked, err = r.tablesOf(r.name, r.log); err != nil {
		return err
	}
	for altered := false; ; altered = true {
		if err := r.takeSnapshot(ctx, asked); err != nil {
			return err
		}
		found := r.compare()
		if altered || len(found.add)+len(found.drop) == 0 {
			return found.err
		}
		r.release()
		if err := r.alterPublications(ctx, found); err != nil || found.err != nil {
			return errors.Join(found.err, err)
		}
	}
}

// takeSnapshot locks the tables, takes the snapshot, reads the catalog in it, and finds the round's end.
func (r *round) takeSnapshot(ctx context.Context, asked scope) error {
	head, err := r.hold(ctx, "SELECT pg_export_snapshot(), pg_current_snapshot(), pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn(), "+
		anyStandbySQL+", "+r.name.historySQL())
	if session.HasCode(err, "42P01", "3F000") { // no such table, or schema
		if r.survey, _ = r.surveyNow(ctx, asked); r.survey != nil && len(r.schemaChanges()) > 0 {
			return r.schemaChanges()
		}
	}
	switch {
	case session.HasCode(err, "55000"): // a standby doesn't tell where its log ends
		return cmp.Or(r.recheckHistory(ctx), err)
	case session.HasCode(err, "53200"):
		return fmt.Errorf("locking the source's tables: %w; raise `max_locks_per_transaction` on the server", err)
	case err != nil:
		return fmt.Errorf("taking a snapshot: %w", err)
	}
	if err := r.from.checkHistory(r.name, head[5:]); err != nil {
		return err
	}
	r.id, r.mayStream, r.version = head[0], head[4] != "t", session.Version(r.snapshotTx.PgConn())
	r.next = position{Snapshot: head[1], Timeline: r.from.Timeline, Publications: r.from.Publications, Others: r.from.Others}
	if r.now, err = parseSnapshot(head[1]); err != nil {
		return err
	}
	if r.end, err = pglogrepl.ParseLSN(head[2]); err != nil {
		return err
	}
	if r.end < r.from.LSN || r.now.xmax < r.earlier.xmax {
		return historyLost("the source has gone back to an earlier state")
	}
	if err := r.readCatalog(ctx, asked); err != nil {
		return fmt.Errorf("reading the catalog: %w", session.Classify(err))
	}
	switch flushed := head[2] == head[3]; {
	case !flushed && r.next.Snapshot == r.from.Snapshot: // nothing has committed, so there is nothing to flush or read
		r.end = r.from.LSN
	case !flushed:
		return Flush(ctx, r.db)
	}
	return nil
}

// hold begins snapshotTx, and returns the row of its first query. It locks the tables before the snapshot is taken.
func (r *round) hold(ctx context.Context, query string) ([]string, error) {
	entities := make([]registry.Entity, len(r.tables))
	for i, t := range r.tables {
		entities[i] = t.entity
	}
	mode, statements, err := r.settings.Hold(entities)
	if err != nil {
		return nil, err
	}
	mode.RepeatableRead, mode.LockTimeout, mode.RawText = true, lockPatience, true
	var results []*pgconn.Result
	for attempt := 1; ; attempt++ {
		r.snapshotTx, results, err = r.db.Begin(ctx, mode, append(statements, query)...)
		if err == nil {
			return texts(results[len(results)-1].Rows[0]), nil
		}
		if !lockTimedOut(err) || attempt == lockAttempts {
			return nil, err
		}
		if err := registry.Sleep(ctx, lockPatience/4); err != nil {
			return nil, err
		}
	}
}

func texts(row [][]byte) []string {
	values := make([]string, len(row))
	for i, value := range row {
		values[i] = string(value)
	}
	return values
}

// readCatalog surveys the catalog, unless nothing in it has changed.
func (r *round) readCatalog(ctx context.Context, asked scope) (err error) {
	r.mu.Lock()
	last := r.surveyed
	r.mu.Unlock()
	version := ""
	if last != nil && last.snapshot == r.next.Snapshot {
		version = last.version
	} else if err := r.snapshotTx.QueryRow(ctx, "SELECT "+catalogVersionSQL).Scan(&version); err != nil {
		return err
	}
	if last == nil || last.version != version || !last.scope.equal(asked) {
		if last, err = surveyIn(ctx, r.snapshotTx.Conn, asked); err != nil {
			return err
		}
	}
	r.survey = new(*last)
	r.survey.snapshot, r.survey.version = r.next.Snapshot, version
	r.mu.Lock()
	r.surveyed = r.survey
	r.mu.Unlock()
	return nil
}

// blocksSQL says whether someone waits for a table that this session has locked.
const blocksSQL = `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))`

// yieldToDDL gives up the snapshot if it keeps DDL waiting, since the application's own statements queue behind that.
// Later reads in the snapshot then fail with [registry.ErrSnapshotLost], and the round is repeated.
func (r *round) yieldToDDL(ctx context.Context) {
	const interval = 500 * time.Millisecond
	for blocking := time.Duration(0); blocking < ddlPatience && registry.Sleep(ctx, interval) == nil; {
		blocks := false
		r.snapshotMu.Lock()
		if r.snapshotTx != nil {
			asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*ddlPatience)
			_ = r.snapshotTx.QueryRow(asking, blocksSQL).Scan(&blocks) // reads in the snapshot report a lost connection
			cancel()
		}
		r.snapshotMu.Unlock()
		if blocking += interval; !blocks {
			blocking = 0
		}
	}
	r.release()
}

func (r *round) release() {
	r.snapshotMu.Lock()
	defer r.snapshotMu.Unlock()
	if r.snapshotTx != nil {
		r.snapshotTx.Rollback(context.Background())
		r.snapshotTx = nil
	}
}

// Snapshot implements [registry.Round].
func (r *round) Snapshot() string { return r.id }

// Close implements [registry.Round].
func (r *round) Close() {
	if r.closed != nil {
		r.closed()
	}
	r.release()
}
