package sink

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
)

// rewriteBytes bounds the rows that the fast path keeps in memory. It keeps them all, so that it can fall back on temporary
// tables.
const rewriteBytes = 16 << 20

// openFollowed begins a change transaction that others may run beside. It first waits for, or terminates, the earlier ones that
// were aborted with no answer from the server. If one of those committed late, it could bring back a row that this one deletes.
func (s *Sink) openFollowed(ctx context.Context, c *changes, r request) (err error) {
	for i, lock := range r.Locks {
		r.Locks[i] = lock.Shared()
	}
	var earlier []owntables.Lock
	for lock := range s.abandoned.Range {
		earlier, r.Locks = append(earlier, lock.(owntables.Lock)), append(r.Locks, lock.(owntables.Lock).Shared())
	}
	own := owntables.Exclusive("changes", rand.Text())
	r.Locks, r.pinned = append(r.Locks, own), false
	// This lock also keeps out new triggers and foreign keys.
	r.Then = append(r.Then, "LOCK TABLE "+rowsOf(r.tables)+" IN ROW EXCLUSIVE MODE", reactsSQL(r.tables))
	if c.work, err = s.open(ctx, r, 0); err != nil {
		return err
	}
	for _, lock := range earlier {
		s.abandoned.Delete(lock)
	}
	for i, row := range c.results[len(c.results)-1].Rows {
		c.targets[i].reacts = string(row[0]) != "f"
	}
	c.rewrites, c.abandoned = true, func() { s.abandoned.Store(own, nil) }
	return nil
}

// reactsSQL tells of each table whether it has a trigger or rule that is enabled, or a foreign key that refers to it.
func reactsSQL(tables []table) string {
	return `SELECT EXISTS (SELECT FROM (SELECT root UNION ALL SELECT relid FROM pg_partition_tree(root)) family(member), LATERAL (
			SELECT FROM pg_trigger WHERE tgrelid = member AND tgenabled <> 'D' AND tgtype & 28 <> 0 AND (NOT tgisinternal OR tgconstraint = 0
				OR (SELECT confrelid = member FROM pg_constraint WHERE oid = tgconstraint))
			UNION ALL SELECT FROM pg_rewrite WHERE ev_class = member AND ev_enabled <> 'D') reactions)
		FROM unnest(` + owntables.NameArray(namesOf(tables)) + "::regclass[]) WITH ORDINALITY AS w(root, place) ORDER BY place"
}

func (t *change) mayRewrite() bool {
	if !t.Rewrites || t.reacts || t.nullKeys || len(t.plan.Key) == 0 && t.deletes.rows > 0 {
		return false
	}
	// An updated row must keep its other columns even if its key is deleted too.
	return !t.updates() || t.mayUpdate() && !t.putsADeletedKey()
}

func (t *change) putsADeletedKey() bool {
	if t.puts.rows == 0 || t.deletes.rows == 0 {
		return false
	}
	keys := keyList{columns: t.keyColumns()}
	keys.addRows(t.puts.loader)
	keys.addRows(t.deletes.loader)
	seen := map[string]bool{}
	for key := range slices.Chunk(keys.values, len(keys.columns)) {
		seen[string(bytes.Join(key, []byte{0}))] = true
	}
	return int64(len(seen)) < t.puts.rows+t.deletes.rows
}

// rewrite is the fast path of Commit. It deletes the rows of all the keys and copies the new ones in, so rows can exchange unique
// values. If that would lose a column that the flow doesn't give, it updates the rows instead (changes_update.go). If the server
// refuses a row, rewrite rolls back and returns false, and the general path finds which row it was.
func (c *changes) rewrite(ctx context.Context) (done bool, err error) {
	changed := c.changed()
	if !c.rewrites || c.replica || slices.ContainsFunc(changed, func(t *change) bool { return !t.mayRewrite() }) {
		return false, nil
	}
	err = c.deleteKeys(ctx, changed)
	for _, t := range changed {
		switch {
		case err != nil || t.puts.rows == 0:
		case t.updates():
			err = c.update(ctx, t)
		default:
			rows := newStoredRows(t.puts.loader)
			_, err = c.PgConn().CopyFrom(ctx, rows, "COPY "+t.Name.SQL()+" ("+session.QuoteAll(rows.names)+") FROM STDIN (FORMAT binary)")
		}
	}
	if err == nil {
		_, err = session.Exec(ctx, c.Tx, runChecks, "COMMIT")
	}
	if err == nil {
		c.Rollback(ctx)
		for _, t := range changed {
			spareBuffers.Put(new(t.puts.buffer))
			t.puts.buffer = nil
		}
		return true, nil
	}
	if errors.Is(err, errUnevenPuts) {
		return false, c.exec(ctx, rollbackTo, release)
	}
	if server := serverErrorOf(c.recoverFrom(ctx, err)); server != nil && isRowsFault(server, false) && c.PgConn().TxStatus() == 'T' {
		return false, nil
	}
	return false, c.explain(err)
}

func (c *changes) deleteKeys(ctx context.Context, changed []*change) error {
	batch := &pgconn.Batch{}
	// A table that was just loaded has no statistics, and the planner might read all of it for a few keys.
	for _, sql := range []string{savepoint, "SELECT set_config(name, 'off', true) FROM unnest('{enable_seqscan,enable_hashjoin,enable_mergejoin}'::text[]) name"} {
		batch.ExecParams(sql, nil, nil, nil, nil)
	}
	for _, t := range changed {
		if len(t.plan.Key) == 0 {
			continue
		}
		keys := keyList{columns: t.keyColumns(), partitioned: t.Partitioned}
		keys.values = make([][]byte, 0, int(t.puts.rows+t.deletes.rows)*len(keys.columns))
		if keys.addRows(t.deletes.loader); !t.updates() {
			keys.addRows(t.puts.loader)
		}
		for _, where := range keys.conditions() {
			batch.ExecParams("DELETE FROM "+t.Rows()+" WHERE "+where.SQL, where.Params, where.ParamOIDs, where.ParamFormats, nil)
		}
	}
	return c.PgConn().ExecBatch(ctx, batch).Close()
}

// storedRows reads a numberer's buffer as COPY data for its table: without the numbers and the generated columns.
type storedRows struct {
	names []string
	// stored says of each field whether it is kept.
	stored []bool
	// rest is still to convert, and ready to read. ended means that ready has the trailer.
	rest, ready, room []byte
	ended             bool
}

func newStoredRows(l *loader) *storedRows {
	rows := &storedRows{rest: l.buffer[len(wire.CopyHeader):], ready: []byte(wire.CopyHeader), stored: make([]bool, len(l.sent))}
	for i, column := range l.sent[:len(l.sent)-1] {
		if rows.stored[i] = !column.Generated; rows.stored[i] {
			rows.names = append(rows.names, column.Name)
		}
	}
	return rows
}

func (r *storedRows) Read(into []byte) (int, error) {
	if len(r.ready) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		r.convert(len(into))
	}
	n := copy(into, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

func (r *storedRows) convert(size int) {
	out := r.room[:0]
	for len(r.rest) > 0 && len(out) < size/2 {
		out, r.rest = binary.BigEndian.AppendUint16(out, uint16(len(r.names))), r.rest[2:]
		for _, stored := range r.stored {
			end := 4 + max(int(int32(binary.BigEndian.Uint32(r.rest))), 0)
			if stored {
				out = append(out, r.rest[:end]...)
			}
			r.rest = r.rest[end:]
		}
	}
	if r.ended = len(r.rest) == 0; r.ended {
		out = append(out, wire.CopyTrailer...)
	}
	r.room, r.ready = out, out
}
