package changelog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

const (
	// streamIdle is how long a stream stays open with no round. It holds the slot, and a server that shuts down waits for it.
	streamIdle = 2 * time.Second
	// deferredBytes bounds the changes that a stream keeps for the next round. Past it the stream is closed, and the
	// next round reads them again.
	deferredBytes = 8 << 20
	// streamRetry is how long rounds peek after the server has refused a replication connection.
	streamRetry = time.Minute
)

var errNoStream = errors.New("the source takes no replication connection")

// stream is a replication connection. The round that has taken it from [Follower.unpark] is its only user.
type stream struct {
	conn *pgconn.PgConn
	messages
	binary bool
	// snapshots identify the positions from which the next round can use this stream. deferred are the changes that it
	// has read, and that no round's snapshot has shown yet.
	snapshots []string
	deferred  []change

	acknowledged pglogrepl.LSN
	reported     time.Time
	idle         *time.Timer
}

func (s *stream) continues(from position, binary bool) bool {
	return slices.Contains(s.snapshots, from.Snapshot) && s.binary == binary
}

func (f *Follower) connectForStream(ctx context.Context, name logName) (*pgconn.PgConn, error) {
	config := f.db.Pool.Config().ConnConfig.Config
	// With a name of its own, it is none of the server's synchronous standbys.
	config.RuntimeParams["replication"], config.RuntimeParams["application_name"] = "database", string(name)
	conn, err := pgconn.ConnectConfig(ctx, &config)
	if err != nil {
		return nil, session.Classify(err)
	}
	if _, err := pglogrepl.IdentifySystem(ctx, conn); err != nil { // a pooler may have ignored the parameter
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

func (f *Follower) openStream(ctx context.Context, name logName, from pglogrepl.LSN, binary bool) (*stream, error) {
	f.mu.Lock()
	refused := time.Since(f.streamRefused) < streamRetry
	f.mu.Unlock()
	if refused {
		return nil, errNoStream
	}
	s := &stream{binary: binary}
	err := f.withSlot(ctx, name, func() (err error) {
		if s.conn, err = f.connectForStream(ctx, name); err != nil {
			f.mu.Lock()
			f.streamRefused = time.Now()
			f.mu.Unlock()
			return errNoStream
		}
		if err = s.start(ctx, name, from); err != nil {
			s.close()
		}
		return session.Classify(err)
	})
	return s, err
}

// confirm advances a slot to a position over a stream of its own. Unlike pg_replication_slot_advance, that doesn't make
// the server decode the log up to there.
func (f *Follower) confirm(ctx context.Context, name logName, to position) error {
	s, err := f.openStream(ctx, name, to.LSN, false)
	if err != nil {
		return err
	}
	defer s.close()
	// Some versions would move a slot backwards, and so hide that someone else has read it. So check first. Nobody else
	// can use the slot while this stream has it.
	if err := f.hasHistory(ctx, name, to); err != nil {
		return err
	}
	s.acknowledged = to.LSN
	if err := s.report(ctx); err != nil {
		return err
	}
	s.conn.Frontend().Send(&pgproto3.CopyDone{})
	for err = s.conn.Frontend().Flush(); err == nil; {
		var message pgproto3.BackendMessage
		switch message, err = s.conn.ReceiveMessage(ctx); message := message.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return nil
		}
	}
	return err
}

// start begins the stream, under the same settings for printing values as ferry's transactions have.
func (s *stream) start(ctx context.Context, name logName, from pglogrepl.LSN) error {
	settings, _ := session.PinFormats()
	settings = append(settings, "SET extra_float_digits = 3", "SET search_path = pg_catalog", "SET "+rawText[0]+" = "+rawText[1])
	if session.Version(s.conn) >= 17 {
		settings = append(settings, "SET transaction_timeout = 0")
	}
	if err := s.conn.Exec(ctx, strings.ReplaceAll(strings.Join(settings, "; "), "SET LOCAL ", "SET ")).Close(); err != nil {
		return err
	}
	return pglogrepl.StartReplication(ctx, s.conn, string(name), from, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "publication_names '" + name.publications() + "'", fmt.Sprintf("binary '%t'", s.binary)},
	})
}

// readStream reads up to the round's end, and keeps the stream for the next round if it can.
func (r *round) readStream(ctx context.Context, s *stream, c *collector) error {
	earlier, size := s.deferred, 0
	s.deferred = nil
	take := func(ch change) error {
		deferred, err := c.take(ch)
		if err != nil {
			return collectError{err}
		}
		if deferred {
			const overhead = 64
			if size += overhead + len(ch.tuples); size <= deferredBytes {
				ch.tuples = slices.Clone(ch.tuples)
				s.deferred = append(s.deferred, ch)
			}
		}
		return nil
	}
	var err error
	for i := 0; i < len(earlier) && err == nil; i++ {
		err = take(earlier[i])
	}
	for err == nil && max(s.reached, r.from.LSN) < r.end {
		err = s.receive(ctx, take)
	}
	if s.snapshots = []string{r.next.Snapshot}; !c.taken { // the engine need not store the position of an empty round
		s.snapshots = append(s.snapshots, r.from.Snapshot)
	}
	if err == nil && size <= deferredBytes {
		r.park(r.name, s)
	} else {
		s.close()
	}
	return err
}

// receive reads one message. The server says how far it has got whenever it runs out of log.
func (s *stream) receive(ctx context.Context, take func(change) error) error {
	if time.Since(s.reported) > time.Second { // the server drops a client that is silent
		if err := s.report(ctx); err != nil {
			return err
		}
	}
	message, err := s.conn.ReceiveMessage(ctx)
	if err != nil {
		return session.Classify(err)
	}
	switch message := message.(type) {
	case *pgproto3.ErrorResponse:
		return session.Classify(pgconn.ErrorResponseToPgError(message))
	case *pgproto3.CopyDone, *pgproto3.CommandComplete: // the server is shutting down
		return session.Classify(pgconn.ErrConnClosed)
	case *pgproto3.CopyData:
		return s.receiveData(ctx, message.Data, take)
	}
	return nil
}

func (s *stream) receiveData(ctx context.Context, data []byte, take func(change) error) error {
	if len(data) > 0 && data[0] == pglogrepl.XLogDataByteID {
		logged, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		return s.read(logged.WALData, take)
	}
	if len(data) == 0 || data[0] != pglogrepl.PrimaryKeepaliveMessageByteID {
		return errMalformed
	}
	keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
	if s.reached = max(s.reached, keepalive.ServerWALEnd); err == nil && keepalive.ReplyRequested {
		return s.report(ctx)
	}
	return err
}

// report tells the server which position is acknowledged. A position of zero only shows that the client is alive.
func (s *stream) report(ctx context.Context) error {
	s.reported = time.Now()
	return session.Classify(pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: s.acknowledged}))
}

// close takes a nil stream too.
func (s *stream) close() {
	if s != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.conn.Close(ctx) // it is closed either way
	}
}

// park keeps a stream open for the next round, for up to [streamIdle].
func (f *Follower) park(name logName, s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.parked[name] = s
	s.idle = time.AfterFunc(streamIdle, func() { f.unpark(name).close() })
}

// unpark takes a log's parked stream, or returns nil if there is none.
func (f *Follower) unpark(name logName) *stream {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.parked[name]
	if s != nil {
		s.idle.Stop()
		delete(f.parked, name)
	}
	return s
}

// CloseStreams closes the replication connections that no round is using.
func (f *Follower) CloseStreams() {
	f.mu.Lock()
	names := slices.Collect(maps.Keys(f.parked))
	f.mu.Unlock()
	for _, name := range names {
		f.unpark(name).close()
	}
}
