package session

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/registry"
)

// Probe tells a server from a physical clone of it, for which [DB.Locate] gives the same address. The source and the
// sink embed it.
type Probe struct{ db *DB }

var _ registry.ServerProbe = Probe{}

// Probe does no I/O.
func (db *DB) Probe() Probe { return Probe{db} }

// timelineSQL asks a primary for the name of its log file, since its control file lags behind a promotion.
const timelineSQL = `CASE WHEN pg_is_in_recovery()
	THEN (SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery())
	ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END`

// Server implements [registry.ServerProbe]. It names the hosts as the URL does, since a server's own
// IP address may change at any restart. The server's own port shows where a pooler leads.
func (p Probe) Server(ctx context.Context) (string, error) {
	const portSQL = "SELECT current_setting('port'), "
	rows, err := p.db.Texts(ctx, Mode{ReadOnly: true}, Query{SQL: portSQL + timelineSQL})
	if Withheld(err) {
		rows, err = p.db.Texts(ctx, Mode{ReadOnly: true}, Query{SQL: portSQL + "'unknown'"})
	}
	if err != nil {
		return "", err
	}
	config := p.db.Pool.Config().ConnConfig
	hosts := []string{net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))}
	for _, other := range config.Fallbacks {
		hosts = append(hosts, net.JoinHostPort(other.Host, strconv.Itoa(int(other.Port))))
	}
	reached := strings.Join(slices.Compact(slices.Sorted(slices.Values(hosts))), ",")
	if port := rows[0][0]; !strings.HasSuffix(reached, ":"+port) {
		reached += " (server port " + port + ")"
	}
	return reached + ", timeline " + rows[0][1], nil
}

// raisedOnStandbys has the signals that this process has raised on a standby. A standby's advisory lock never shows on
// its primary, so [Probe.Sees] has to learn of it from here.
var raisedOnStandbys sync.Map

// Signal implements [registry.ServerProbe]. The signal is the advisory lock of an open transaction, which a pooler keeps on one server.
func (p Probe) Signal(ctx context.Context, signal int64) (lower func(), err error) {
	tx, results, err := p.db.Begin(ctx, Mode{ReadOnly: true},
		fmt.Sprintf("SELECT pg_is_in_recovery(), pg_advisory_xact_lock_shared('%d'::int8)", signal))
	if err != nil {
		return nil, err
	}
	if string(results[0].Rows[0][0]) == "t" {
		raisedOnStandbys.Store(signal, true)
	}
	return sync.OnceFunc(func() {
		raisedOnStandbys.Delete(signal)
		tx.Rollback(ctx)
	}), nil
}

// Sees implements [registry.ServerProbe].
func (p Probe) Sees(ctx context.Context, signal int64) (bool, error) {
	if _, raised := raisedOnStandbys.Load(signal); raised {
		return true, nil
	}
	rows, err := p.db.Texts(ctx, Mode{ReadOnly: true}, Query{SQL: fmt.Sprintf(`SELECT pg_is_in_recovery() OR EXISTS (SELECT FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = '%d'::int8)`, signal)})
	return err == nil && rows[0][0] == "t", err
}

// Withheld reports whether a server refused to run a built-in function, as some hosted ones do.
func Withheld(err error) bool { return HasCode(err, "42501", "42883", "0A000") }
