package pgdump

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	port       = "5432"
	socketName = ".s.PGSQL." + port
	// longestDir keeps the socket's path within the 104 bytes that every system allows.
	longestDir = 60
)

// loan lets pg_dump use a connection that ferry has opened. It relays one client, from a Unix socket in a directory that only this
// user can enter.
type loan struct {
	dir      string
	listener net.Listener
	server   *pgconn.HijackedConn
	served   chan struct{}
	// cut means that the server's side ended before the client said that it was done.
	cut atomic.Bool
}

func lend(ctx context.Context, conn *pgconn.PgConn) (*loan, error) {
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	parent, _ := filepath.Abs(os.TempDir())
	if len(parent) > longestDir {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "ferry-")
	if err != nil {
		return nil, fmt.Errorf("making a directory for pg_dump's socket: %w", err)
	}
	l := &loan{dir: dir, served: make(chan struct{})}
	if l.listener, err = new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(dir, socketName)); err != nil {
		_ = os.RemoveAll(dir)
		return nil, fmt.Errorf("making a socket for pg_dump: %w", err)
	}
	if l.server, err = conn.Hijack(); err != nil {
		l.withdraw()
		return nil, err
	}
	go l.serve()
	return l, nil
}

func (l *loan) withdraw() {
	_ = l.listener.Close()
	_ = os.RemoveAll(l.dir)
}

// end closes the connection once the client has gone, and reports whether the server had cut it.
func (l *loan) end() bool {
	cut := l.cut.Load()
	l.withdraw()
	_ = l.server.Conn.Close()
	<-l.served
	return cut
}

func (l *loan) serve() {
	defer close(l.served)
	client, err := l.listener.Accept()
	if err != nil {
		return
	}
	defer client.Close()
	l.withdraw()
	if l.greet(client) != nil {
		return
	}
	var farewell farewell
	go func() { _, _ = io.Copy(io.MultiWriter(&farewell, l.server.Conn), client) }()
	_, _ = io.Copy(client, l.server.Conn)
	l.cut.Store(!farewell.Load())
}

// farewell notes whether the last thing written to it was the client's Terminate message.
type farewell struct{ atomic.Bool }

func (f *farewell) Write(sent []byte) (int, error) {
	f.Store(bytes.HasSuffix(sent, []byte{'X', 0, 0, 0, 4}))
	return len(sent), nil
}

// greet answers the client's login as the server answered ours.
func (l *loan) greet(client net.Conn) error {
	backend := pgproto3.NewBackend(client, client)
	if _, err := backend.ReceiveStartupMessage(); err != nil {
		return err
	}
	backend.Send(&pgproto3.AuthenticationOk{})
	for name, value := range l.server.ParameterStatuses {
		backend.Send(&pgproto3.ParameterStatus{Name: name, Value: value})
	}
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	return backend.Flush()
}
