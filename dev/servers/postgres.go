package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

// Superuser is the name of PostgreSQL's superuser, and of the client in a [PKI].
const Superuser = "postgres"

// PostgresOptions configures a server. The zero value trusts every client, can be followed, and does not sync to disk.
type PostgresOptions struct {
	// Version, if set, demands one such as 18.
	Version string
	// Settings add to and override ours, as in postgresql.conf.
	Settings map[string]string
	// Password, if set, is the superuser's, and every role must log in with SCRAM.
	Password string
	// TLS, if set, makes the server refuse connections without TLS.
	TLS *PKI
	// ClientCertificates makes a server with TLS demand a certificate that its CA signed.
	ClientCertificates bool
}

// Postgres is a PostgreSQL server. Its client programs are beside its Binary.
type Postgres struct {
	*Server
	// URL logs in as the superuser, with all that the options demand.
	URL string

	options PostgresOptions
}

func postgresProgram() Program {
	return Program{
		Name: "postgres",
		Places: []string{
			"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin",
			"/usr/local/opt/postgresql*/bin", "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
		},
		Oldest: 13, Newest: 18, VersionVariable: "FERRY_POSTGRES_VERSION",
		Conda: "postgresql", CondaVersion: "17",
		RefusesRoot: true,
		Help: "Install PostgreSQL 13 to 18 (`apt-get install postgresql` or `brew install postgresql@17`), " +
			"or install micromamba, or set " + PostgresVariable + " to a superuser's URL on a server that may be written to.",
	}
}

// StartPostgres starts a new PostgreSQL server.
func StartPostgres(ctx context.Context, options PostgresOptions) (*Postgres, error) {
	return options.start(ctx, options.initdb)
}

// Clone starts a server on a physical copy of this one's files. It has the same system identifier and timeline.
func (p *Postgres) Clone(ctx context.Context) (*Postgres, error) { return p.copy(ctx) }

// Standby starts a streaming replica.
func (p *Postgres) Standby(ctx context.Context) (*Postgres, error) {
	return p.copy(ctx, "--write-recovery-conf")
}

// SynchronousStandby starts a streaming replica that each commit then waits for. While the replica is
// stopped, a commit is in the log but not visible.
func (p *Postgres) SynchronousStandby(ctx context.Context) (*Postgres, error) {
	standby, err := p.Standby(ctx)
	if err != nil {
		return nil, err
	}
	err = p.await(ctx, "SELECT pg_reload_conf() AND EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')",
		"ALTER SYSTEM SET synchronous_standby_names = 'walreceiver'")
	if err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

// FailOver kills the server and promotes its standby, which takes over this server's port and URL. It
// has none of the replication slots. Both must still be closed, and the old primary can't be restarted.
func (p *Postgres) FailOver(ctx context.Context, standby *Postgres) error {
	if err := p.Kill(); err != nil {
		return err
	}
	err := standby.await(ctx, "SELECT NOT pg_is_in_recovery()", "ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_promote()")
	if err != nil {
		return err
	}
	standby.Port, standby.URL = p.Port, p.URL
	standby.args = append(standby.args, "-c", "port="+strconv.Itoa(p.Port))
	return standby.Restart(ctx)
}

// await runs statements, and then waits until a query gives true.
func (p *Postgres) await(ctx context.Context, query string, first ...string) error {
	conn, err := pgx.Connect(ctx, p.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range first {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return poll(ctx, func() (done bool, err error) {
		err = conn.QueryRow(ctx, query).Scan(&done)
		return done, err
	})
}

func (p *Postgres) copy(ctx context.Context, args ...string) (*Postgres, error) {
	return p.options.start(ctx, func(ctx context.Context, s *Server, data string) error {
		args = append(args, "--dbname", p.URL, "--pgdata", data, "--checkpoint", "fast", "--no-sync", "--no-manifest")
		_, err := tool.Output(s.owner.command(ctx, filepath.Join(filepath.Dir(s.Binary), "pg_basebackup"), args...))
		return err
	})
}

// SkipTo restarts the server with another next transaction id, which must be a multiple of 32,768.
// Rows that were not frozen beforehand may vanish.
func (p *Postgres) SkipTo(ctx context.Context, transaction uint32) error {
	if err := p.Stop(); err != nil {
		return err
	}
	id := fmt.Sprint(transaction)
	reset := p.owner.command(ctx, filepath.Join(filepath.Dir(p.Binary), "pg_resetwal"), "-x", id, "-u", id, filepath.Join(p.Dir, "data"))
	if _, err := tool.Output(reset); err != nil {
		return err
	}
	return p.Restart(ctx)
}

// dataMaker fills a server's data directory.
type dataMaker func(ctx context.Context, s *Server, data string) error

func (o PostgresOptions) start(ctx context.Context, fill dataMaker) (*Postgres, error) {
	program := postgresProgram()
	program.Version = o.Version
	s, err := Start(ctx, Launch{
		Program:    program,
		Prepare:    func(ctx context.Context, s *Server) ([]string, error) { return o.prepare(ctx, s, fill) },
		Ready:      "database system is ready to accept",
		StopSignal: syscall.SIGINT,
		// SIGKILL would leave busy backends running. This ends them too, and writes no checkpoint.
		KillSignal: syscall.SIGQUIT,
	})
	if err != nil {
		return nil, err
	}
	return &Postgres{Server: s, URL: o.url(s), options: o}, nil
}

func (o PostgresOptions) prepare(ctx context.Context, s *Server, fill dataMaker) ([]string, error) {
	settings := map[string]string{
		"listen_addresses": Host, "port": strconv.Itoa(s.Port), "unix_socket_directories": "",
		"hba_file": filepath.Join(s.Dir, "hba.conf"), "lc_messages": "C", "timezone": "UTC",
		"password_encryption": "scram-sha-256", "max_connections": "300", "fsync": "off",
		"wal_level": "logical", "max_replication_slots": "64", "max_wal_senders": "64", "max_prepared_transactions": "16",
	}
	files := map[string]string{"hba.conf": o.accessRule(), "password": o.Password + "\n"}
	if o.TLS != nil {
		maps.Copy(files, o.TLS.serverFiles())
		settings["ssl"] = "on"
		settings["ssl_ca_file"] = filepath.Join(s.Dir, caFile)
		settings["ssl_cert_file"] = filepath.Join(s.Dir, serverFile)
		settings["ssl_key_file"] = filepath.Join(s.Dir, serverFile)
	}
	if err := s.WriteFiles(files); err != nil {
		return nil, err
	}
	data := filepath.Join(s.Dir, "data")
	if err := fill(ctx, s, data); err != nil {
		return nil, err
	}
	maps.Copy(settings, o.Settings)
	args := []string{"-D", data}
	for name, value := range settings {
		args = append(args, "-c", name+"="+value)
	}
	return args, nil
}

func (o PostgresOptions) initdb(ctx context.Context, s *Server, data string) error {
	locale := "C.UTF-8"
	if runtime.GOOS == "darwin" {
		locale = "en_US.UTF-8"
	}
	args := []string{"-D", data, "-U", Superuser, "-E", "UTF8", "--locale", locale, "--no-sync", "--auth", "trust"}
	if o.Password != "" {
		// Naming the method makes PostgreSQL 13 hash the password for it.
		args = append(args, "--auth", "scram-sha-256", "--pwfile", filepath.Join(s.Dir, "password"))
	}
	_, err := tool.Output(s.owner.command(ctx, filepath.Join(filepath.Dir(s.Binary), "initdb"), args...))
	return err
}

func (o PostgresOptions) accessRule() string {
	kind, method := "host", "trust"
	if o.TLS != nil {
		kind = "hostssl"
	}
	if o.Password != "" {
		method = "scram-sha-256"
	}
	if o.ClientCertificates {
		method += " clientcert=verify-ca"
	}
	return fmt.Sprintf("%s all,replication all %s/32 %s\n", kind, Host, method)
}

func (o PostgresOptions) url(s *Server) string {
	query := url.Values{"sslmode": {"disable"}}
	if o.TLS != nil {
		query = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {o.TLS.CAFile}}
		if o.ClientCertificates {
			query.Set("sslcert", o.TLS.ClientFile)
			query.Set("sslkey", o.TLS.ClientFile)
		}
	}
	u := url.URL{Scheme: "postgres", User: url.User(Superuser), Host: s.Address(), Path: "/postgres", RawQuery: query.Encode()}
	if o.Password != "" {
		u.User = url.UserPassword(Superuser, o.Password)
	}
	return u.String()
}
