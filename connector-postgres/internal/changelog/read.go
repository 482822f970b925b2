package changelog

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// There are two ways to read the log: a peek, which is an SQL function, and a stream over a replication connection. A
// peek is twice as fast, since a stream sends its messages one by one. But the server first writes a peek's whole
// result to a temporary file, and each peek decodes again from the slot's restart point, which trails by 15 seconds or
// more. So a round peeks if its backlog is between these two sizes. Otherwise it uses a stream, which stays open from
// round to round.
const (
	smallBacklog = 32 << 20
	hugeBacklog  = 2 << 30
)

// readLog gives the collector every change whose commit begins between the position and the round's end.
func (r *round) readLog(ctx context.Context, c *collector) error {
	backlog := r.end - r.from.LSN
	peekFirst := !r.mayStream || backlog > smallBacklog && backlog < hugeBacklog
	r.mu.Lock()
	r.peekedBacklog = peekFirst && r.mayStream
	r.mu.Unlock()
	s := r.unpark(r.name)
	if s != nil && !peekFirst && s.continues(r.from, c.binary) {
		return r.explain(ctx, r.readStream(ctx, s, c))
	}
	if s.close(); backlog == 0 {
		return nil
	}
	var err error
	if peekFirst {
		err = r.peek(ctx, c)
	}
	// A peek that runs out of temporary space has sent nothing.
	if !peekFirst || r.mayStream && session.HasCode(err, "53100", "53400") {
		switch s, streamErr := r.openStream(ctx, r.name, r.from.LSN, c.binary); {
		case streamErr == nil:
			err = r.readStream(ctx, s, c)
		case !errors.Is(streamErr, errNoStream):
			err = streamErr
		case !peekFirst:
			err = r.peek(ctx, c)
		}
	}
	// If someone has advanced the slot since the round began, the server has skipped changes without an error.
	if lost := r.recheckHistory(ctx); err == nil {
		return lost
	}
	return r.explain(ctx, err)
}

func (r *round) recheckHistory(ctx context.Context) error { return r.hasHistory(ctx, r.name, r.from) }

// hasHistory is [position.checkHistory] for the slot as it is now.
func (f *Follower) hasHistory(ctx context.Context, name logName, from position) error {
	rows, err := f.query(ctx, "SELECT "+name.historySQL())
	if err != nil {
		return err
	}
	return from.checkHistory(name, rows[0])
}

// explain finds out whether the server's error means that history is lost.
func (r *round) explain(ctx context.Context, err error) error {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if _, emitted := errors.AsType[collectError](err); !ok || emitted {
		return err
	}
	if lost := r.recheckHistory(ctx); lost != nil {
		return lost
	}
	if session.HasCode(err, "42883", "42704", "58P01") { // a type with no binary form, a publication, or a file of the log
		return historyLost("%s", server.Message)
	}
	return fmt.Errorf("reading the replication slot `%s`: %w", r.name, err)
}

// collectError wraps an error from handling a change, to tell it from an error in reading the log.
type collectError struct{ error }

func (e collectError) Unwrap() error { return e.error }

// rawText has the server send text as it is stored. One value that it could not convert would stop the log for good.
var rawText = [2]string{"client_encoding", "SQL_ASCII"}

func (r *round) peek(ctx context.Context, c *collector) error {
	query := session.Query{
		SQL: fmt.Sprintf("SELECT data FROM pg_logical_slot_peek_binary_changes('%s', '%s', NULL, 'proto_version', '1', 'publication_names', '%s', 'binary', '%t')",
			r.name, r.end, r.name.publications(), c.binary),
		ResultFormats: []int16{pgtype.BinaryFormatCode},
	}
	take := func(ch change) error {
		if _, err := c.take(ch); err != nil {
			return collectError{err}
		}
		return nil
	}
	return r.withSlot(ctx, r.name, func() error {
		return r.db.Stream(ctx, session.Mode{ReadOnly: true, Settings: [][2]string{rawText}}, query, func(rows *pgconn.ResultReader) error {
			var m messages
			for rows.NextRow() {
				if err := m.read(rows.Values()[0], take); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
