// Package metrics serves a command's figures to Prometheus, and a health check.
//
// A run's figures are read from its state store when they are asked for. So they cost the load nothing, and they
// include the work of earlier processes and of a fleet. No name or value of the user's is among them.
package metrics

import (
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
)

// Server answers at /metrics and /healthz until it is closed.
type Server struct {
	// Address has the port that the system chose, if it was asked for port 0.
	Address string
	http    *http.Server
	run     runCollector
}

// Listen starts a server at HOST:PORT. board tells it what the process is doing.
func Listen(address string, board *progress.Board) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &Server{Address: listener.Addr().String(), run: runCollector{board: board}}
	retries := prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "ferry_retries_total", Help: "Calls that this process has repeated after a passing error."},
		func() float64 { return float64(retry.Count.Load()) })
	registry := prometheus.NewRegistry()
	registry.MustRegister(&s.run, retries, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// Health doesn't depend on the databases, since restarting ferry would not bring them back.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	s.http = &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = s.http.Serve(listener) }() // it returns when the server is closed
	return s, nil
}

// Watch adds the figures of a stored run.
func (s *Server) Watch(run string, connections *connect.Set) {
	s.run.watched.CompareAndSwap(nil, &watch{run: run, connections: connections})
}

// Close stops answering.
func (s *Server) Close() { _ = s.http.Close() }
