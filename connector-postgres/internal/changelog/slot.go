package changelog

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const timelineSQL = `CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END`

// slotSQL is the FROM clause of a query for a log's slot.
func (n logName) slotSQL() string {
	return " FROM pg_replication_slots WHERE slot_name = '" + string(n) + "' AND database = current_database()"
}

// historySQL gives the three values that [position.checkHistory] takes.
func (n logName) historySQL() string {
	return timelineSQL + ", (SELECT confirmed_flush_lsn" + n.slotSQL() + "), " +
		"(SELECT wal_status = 'lost' OR to_jsonb(pg_replication_slots)->>'invalidation_reason' IS NOT NULL" + n.slotSQL() + ")"
}

// checkHistory makes sure that the slot still has all that comes after the position. A slot that was made
// again, or that someone else has read, is ahead of it.
func (p position) checkHistory(name logName, history []string) error {
	timeline, confirmed, invalid := history[0], history[1], history[2] == "t"
	lsn, err := pglogrepl.ParseLSN(confirmed)
	switch {
	case timeline == "standby":
		return registry.Classify(registry.Unreachable, fmt.Errorf("the source is now a standby, and the slot `%s` was on its primary", name))
	case timeline != p.Timeline:
		return historyLost("the source has failed over or was restored, and is on another timeline")
	case invalid:
		return historyLost("the source has given up the log that the replication slot `%s` kept", name)
	case err != nil:
		return historyLost("the replication slot `%s` is gone", name)
	case lsn > p.LSN:
		return historyLost("the replication slot `%s` was made again, or read by someone else", name)
	}
	return nil
}

// slotPatience is how long a session that is using the slot gets to release it.
const slotPatience = 3 * time.Second

// withSlot runs work that needs the slot to itself, and waits while the slot is in use. One process follows a run at a
// time, so a session that keeps the slot belongs to a process that has died or hangs. It is terminated.
func (f *Follower) withSlot(ctx context.Context, name logName, work func() error) error {
	for began := time.Now(); ; {
		err := work()
		if !session.HasCode(err, "55006") {
			return err
		}
		if waited := time.Since(began); waited > 3*slotPatience {
			return registry.Classify(registry.Transient, err)
		} else if waited > slotPatience {
			_, _ = f.query(ctx, "SELECT pg_terminate_backend(active_pid)"+name.slotSQL()) // if it may not, work's error says who holds it
		}
		if err := registry.Sleep(ctx, 20*time.Millisecond+time.Since(began)/2); err != nil {
			return err
		}
	}
}

// Acknowledge implements [registry.Follower].
func (f *Follower) Acknowledge(ctx context.Context, log registry.Log, applied registry.Position) error {
	name, err := f.nameOf(ctx, log.Run)
	if err != nil {
		return err
	}
	p, _, err := parsePosition(applied)
	if err != nil {
		return err
	}
	if s := f.unpark(name); s != nil {
		if s.acknowledged = max(s.acknowledged, p.LSN); s.report(ctx) == nil {
			f.park(name, s)
			return nil
		}
		s.close()
	}
	f.mu.Lock()
	backlog := f.peekedBacklog
	f.mu.Unlock()
	if backlog && f.confirm(ctx, name, p) == nil {
		return nil
	}
	// The next round reports a slot that is gone or lost.
	return f.withSlot(ctx, name, func() error {
		_, err := f.query(ctx, fmt.Sprintf("SELECT pg_replication_slot_advance(slot_name, '%s')%s AND confirmed_flush_lsn < '%[1]s' AND wal_status <> 'lost'", p.LSN, name.slotSQL()))
		return err
	})
}

// InspectLog implements [registry.Follower].
func (f *Follower) InspectLog(ctx context.Context, log registry.Log) (registry.LogState, error) {
	name, err := f.nameOf(ctx, log.Run)
	if err != nil {
		return registry.LogState{}, err
	}
	rows, err := f.query(ctx, "SELECT "+retainedSQL+", wal_status, safe_wal_size, pg_size_pretty(greatest(safe_wal_size, 0))"+name.slotSQL())
	if err != nil || len(rows) == 0 {
		return registry.LogState{}, err
	}
	state := registry.LogState{Name: fmt.Sprintf("the replication slot `%s`", name)}
	state.Retained, _ = strconv.ParseInt(rows[0][0], 10, 64) // a lost slot has none
	safe, err := strconv.ParseInt(rows[0][2], 10, 64)
	switch {
	case rows[0][1] == "lost":
		state.Warning = "the source has given up the log that the slot kept"
	case err == nil && safe < state.Retained:
		state.Warning = fmt.Sprintf("the source gives the slot up after %s more of log; let the run catch up, or raise `max_slot_wal_keep_size`", rows[0][3])
	}
	return state, nil
}

const retainedSQL = "CASE WHEN NOT pg_is_in_recovery() THEN greatest(pg_current_wal_lsn() - restart_lsn, 0)::int8 END"

// CloseLog implements [registry.Follower]. It leaves the fence.
func (f *Follower) CloseLog(ctx context.Context, log registry.Log) error {
	name, err := f.nameOf(ctx, log.Run)
	if err != nil {
		return err
	}
	return f.closeLog(ctx, name)
}

func (f *Follower) closeLog(ctx context.Context, name logName) error {
	f.unpark(name).close()
	err := f.withSlot(ctx, name, func() error {
		_, err := f.query(ctx, "SELECT pg_drop_replication_slot(slot_name)"+name.slotSQL())
		return err
	})
	if err != nil && !session.HasCode(err, "42704") {
		return fmt.Errorf("dropping the replication slot `%s`: %w", name, err)
	}
	// Check first, so that a role with no right to drop a publication succeeds where there is none.
	rows, err := f.query(ctx, "SELECT FROM pg_publication WHERE pubname::text = ANY ('{"+name.publications()+"}')")
	if err == nil && len(rows) > 0 {
		err = f.exec(ctx, 0, "DROP PUBLICATION IF EXISTS "+name.publications())
	}
	if err != nil {
		return fmt.Errorf("dropping the publication `%s`: %w", name, err)
	}
	return nil
}
