package servers

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PgBouncer is a pooler in transaction mode.
type PgBouncer struct {
	*Server
	// URL reaches the same database as the same user as the upstream URL. Any other database works too.
	URL string
}

// StartPgBouncer starts a pooler in front of the server and user of a PostgreSQL URL. Settings add
// to and override ours in the [pgbouncer] section.
func StartPgBouncer(ctx context.Context, upstreamURL string, settings map[string]string) (*PgBouncer, error) {
	upstream, err := pgconn.ParseConfig(upstreamURL)
	if err != nil {
		return nil, err
	}
	s, err := Start(ctx, Launch{
		Program: Program{
			Name: "pgbouncer", Places: []string{"/usr/sbin", "/opt/homebrew/bin", "/usr/local/bin"}, Oldest: 1,
			Debian: "pgbouncer", RefusesRoot: true,
			Help: "Install PgBouncer (`apt-get install pgbouncer`, `dnf install pgbouncer` or `brew install pgbouncer`).",
		},
		Prepare: func(_ context.Context, s *Server) ([]string, error) {
			return []string{"pgbouncer.ini"}, s.WriteFiles(pgBouncerFiles(upstream, s.Port, settings))
		},
		Ready:      "process up",
		StopSignal: syscall.SIGQUIT, // its other signals wait for clients to leave
		KillSignal: syscall.SIGKILL,
	})
	if err != nil {
		return nil, err
	}
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(upstream.User, upstream.Password),
		Host: s.Address(), Path: "/" + upstream.Database, RawQuery: "sslmode=disable",
	}
	return &PgBouncer{Server: s, URL: u.String()}, nil
}

func pgBouncerFiles(upstream *pgconn.Config, port int, extra map[string]string) map[string]string {
	settings := map[string]string{
		"listen_addr": Host, "listen_port": strconv.Itoa(port), "unix_socket_dir": "",
		"pool_mode": "transaction", "auth_type": "trust", "auth_file": "users", "server_tls_sslmode": "prefer",
	}
	if upstream.Password != "" {
		settings["auth_type"] = "scram-sha-256"
	}
	maps.Copy(settings, extra)
	var ini strings.Builder
	fmt.Fprintf(&ini, "[databases]\n* = host=%s port=%d\n[pgbouncer]\n", upstream.Host, upstream.Port)
	for name, value := range settings {
		fmt.Fprintf(&ini, "%s = %s\n", name, value)
	}
	quote := func(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }
	return map[string]string{"pgbouncer.ini": ini.String(), "users": quote(upstream.User) + " " + quote(upstream.Password) + "\n"}
}
