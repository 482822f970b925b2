package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Host is the only address that servers listen on.
const Host = "127.0.0.1"

// patience bounds the wait for a server to start or stop.
const patience = 2 * time.Minute

// Launch says how to run a kind of server.
type Launch struct {
	Program Program
	// Prepare fills the server's directory, once, and returns its arguments. The server must stay
	// in the foreground, log to standard output or error, and listen only on [Server.Address].
	Prepare func(ctx context.Context, s *Server) ([]string, error)
	// Ready is what the server logs when it accepts connections.
	Ready string
	// StopSignal shuts the server down cleanly. KillSignal ends all its processes as a crash would.
	StopSignal, KillSignal syscall.Signal
}

// Server is one server, with a port and a directory that last until Close.
// Its methods must not be called concurrently.
type Server struct {
	Binary string
	Dir    string
	Port   int

	launch  Launch
	owner   account
	args    []string
	process *os.Process
	exited  chan struct{}
	janitor *janitor
	closing sync.Once
}

// Start finds or installs the program, starts a new server, and waits until it is ready.
func Start(ctx context.Context, launch Launch) (s *Server, err error) {
	s = &Server{launch: launch}
	if s.Binary, err = launch.Program.Find(ctx); err != nil {
		return nil, err
	}
	if s.owner, err = launch.Program.account(); err != nil {
		return nil, err
	}
	if s.Port, err = freePort(); err != nil {
		return nil, err
	}
	parent := os.TempDir()
	if !s.owner.canEnter(parent) {
		parent = "/tmp"
	}
	if s.Dir, err = os.MkdirTemp(parent, "ferry-"+launch.Program.Name+"-"); err != nil {
		return nil, err
	}
	if s.janitor, err = startJanitor(s.Dir, launch.KillSignal); err != nil {
		return nil, errors.Join(err, os.Remove(s.Dir))
	}
	if err = s.owner.own(s.Dir); err == nil {
		s.args, err = launch.Prepare(ctx, s)
	}
	if err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// freePort picks below the range that systems give to outgoing connections, one of which could
// otherwise take the port while its server restarts.
func freePort() (port int, err error) {
	for range 100 {
		port = 20000 + rand.IntN(12000)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("found no free port: %w", err)
}

func address(port int) string { return net.JoinHostPort(Host, strconv.Itoa(port)) }

// Address returns the host and port.
func (s *Server) Address() string { return address(s.Port) }

// WriteFiles writes files that only the server's user can read into its directory, which is also
// its working directory.
func (s *Server) WriteFiles(files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(s.Dir, name)
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), s.owner.own(path)); err != nil {
			return err
		}
	}
	return nil
}

// Restart stops the server if it is running, and starts it on the same port and data.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(); err != nil {
		return err
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.owner.command(context.WithoutCancel(ctx), s.Binary, s.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	s.janitor.watch(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // the log says more than the status
		s.janitor.forget()
		close(exited)
	}()
	return s.awaitReady(ctx)
}

// awaitReady goes by the log, because a connection could be answered by someone else's server.
func (s *Server) awaitReady(ctx context.Context) error {
	err := poll(ctx, func() (bool, error) {
		if !s.Running() {
			return false, errors.New("it exited")
		}
		return bytes.Contains(s.Log(), []byte(s.launch.Ready)), nil
	})
	if err != nil {
		log := s.Log()
		return fmt.Errorf("`%s` did not start: %w; its log ends:\n%s", s.Binary, err, log[max(0, len(log)-4000):])
	}
	return nil
}

func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil {
		if ok, err := done(); ok || err != nil {
			return err
		}
		time.Sleep(25 * time.Millisecond)
	}
	return ctx.Err()
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "server.log") }

// Log returns what the server has logged since it last started.
func (s *Server) Log() []byte {
	text, _ := os.ReadFile(s.logPath())
	return text
}

// Running reports whether the server's process is alive.
func (s *Server) Running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// Stop shuts the server down cleanly, and waits for it.
func (s *Server) Stop() error { return s.end(s.launch.StopSignal) }

// Kill ends the server as a crash would, so that it has to recover when it is restarted.
func (s *Server) Kill() error { return s.end(s.launch.KillSignal) }

func (s *Server) end(signal syscall.Signal) error {
	if !s.Running() {
		return nil
	}
	if err := s.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-s.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("`%s` (pid %d) is still running %v after the signal `%v`", s.Binary, s.process.Pid, patience, signal)
	}
}

// Close kills the server and removes its directory. Closing again does nothing.
func (s *Server) Close() (err error) {
	s.closing.Do(func() { err = errors.Join(s.Kill(), s.janitor.finish()) })
	return err
}
