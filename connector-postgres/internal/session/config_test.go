package session

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/registry"
)

// routes spells the ways in which the driver would try to connect.
func routes(config *pgconn.Config) string {
	var ways []string
	for _, route := range append([]*pgconn.FallbackConfig{{Host: config.Host, TLSConfig: config.TLSConfig}}, config.Fallbacks...) {
		switch {
		case route.TLSConfig == nil:
			ways = append(ways, "plain")
		case route.TLSConfig.InsecureSkipVerify:
			ways = append(ways, "unverified")
		default:
			ways = append(ways, "verified "+route.TLSConfig.ServerName)
		}
	}
	return strings.Join(ways, ", ")
}

func TestTLSIsVerifiedUnlessLocalOrDeclined(t *testing.T) {
	for _, c := range []struct{ url, env, want string }{
		{"postgres://db.example/app", "", "verified db.example"},
		{"host=192.0.2.1 dbname=app", "", "verified 192.0.2.1"},
		{"postgres://localhost.example/app", "", "verified localhost.example"},
		{"postgres://a.example,localhost,b.example/app", "", "verified a.example, unverified, plain, verified b.example"},
		{"postgres://127.0.0.1/app", "", "unverified, plain"},
		{"postgres://[::1]/app", "", "unverified, plain"},
		{"host=/run/postgresql", "", "plain"},
		{"postgres://db.example/app?sslmode=disable", "", "plain"},
		{"postgres://db.example/app?sslmode=require", "", "unverified"},
		{"postgres://db.example/app?sslmode=prefer", "", "unverified, plain"},
		{"host=db.example sslmode = 'prefer'", "", "unverified, plain"},
		{"postgres://db.example/app?sslmode=allow", "", "plain, unverified"},
		{"postgres://db.example/app", "prefer", "unverified, plain"},
		{"postgres://db.example/app", "disable", "plain"},
	} {
		t.Setenv("PGSSLMODE", c.env)
		config, err := Parse(c.url, "")
		if err != nil {
			t.Fatal(err)
		}
		if got := routes(&config.ConnConfig.Config); got != c.want {
			t.Errorf("%s with PGSSLMODE=%s tries: %s; want: %s", c.url, c.env, got, c.want)
		}
	}
}

// connectTo returns the error of a first call on a loopback server that serve plays, taken for a remote one.
func connectTo(t *testing.T, serve func(net.Conn)) error {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.ReadFull(conn, make([]byte, 8)) // the request for TLS
			serve(conn)
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	config, err := Parse("postgres://u@"+listener.Addr().String()+"/app?sslmode=prefer&connect_timeout=1", "")
	if err != nil {
		t.Fatal(err)
	}
	verifyTLS(&config.ConnConfig.Config, func(string) bool { return false })
	pool, err := NewPool(config, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	_, err = New(pool, "public").Locate(t.Context(), "t")
	return err
}

func TestTLSFailuresSayHowToOptOut(t *testing.T) {
	t.Parallel()
	selfSigned := httptest.NewTLSServer(http.NotFoundHandler())
	defer selfSigned.Close()
	for name, serve := range map[string]func(net.Conn){
		"no TLS": func(conn net.Conn) { _, _ = conn.Write([]byte("N")) },
		"unknown CA": func(conn net.Conn) {
			_, _ = conn.Write([]byte("S"))
			_ = tls.Server(conn, selfSigned.TLS).HandshakeContext(t.Context())
		},
	} {
		if err := connectTo(t, serve); registry.KindOf(err) != registry.Unreachable || !strings.Contains(err.Error(), "`sslmode=disable`") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestASilentServerIsUnreachable(t *testing.T) {
	t.Parallel()
	start := time.Now()
	err := connectTo(t, func(net.Conn) {})
	if registry.KindOf(err) != registry.Unreachable || strings.Contains(err.Error(), "sslmode") || time.Since(start) > connectTimeout {
		t.Errorf("after %v: %v", time.Since(start), err)
	}
	if config, _ := Parse("host=localhost", ""); config.ConnConfig.ConnectTimeout != connectTimeout {
		t.Errorf("the default timeout is %v", config.ConnConfig.ConnectTimeout)
	}
}

func TestClassify(t *testing.T) {
	t.Parallel()
	server := func(severity, code string) error { return &pgconn.PgError{SeverityUnlocalized: severity, Code: code} }
	for _, c := range []struct {
		err          error
		kind, commit registry.ErrorKind
	}{
		{server("ERROR", "40P01"), registry.Transient, registry.Transient},
		{server("ERROR", "40001"), registry.Transient, registry.Transient},
		{server("ERROR", "55P03"), registry.Transient, registry.Transient},
		{server("ERROR", "42501"), registry.Permanent, registry.Permanent},
		{server("FATAL", "57P01"), registry.Transient, registry.OutcomeUnknown},
		{io.ErrUnexpectedEOF, registry.Transient, registry.OutcomeUnknown},
		{&net.OpError{Op: "read", Err: errors.New("connection reset")}, registry.Transient, registry.OutcomeUnknown},
		{errors.New("other"), registry.Permanent, registry.OutcomeUnknown},
	} {
		if got := Classify(c.err); registry.KindOf(got) != c.kind || !errors.Is(got, c.err) {
			t.Errorf("%v is of kind %d, want %d", c.err, registry.KindOf(got), c.kind)
		}
		if got := registry.KindOf(ClassifyCommit(c.err)); got != c.commit {
			t.Errorf("at a commit, %v is of kind %d, want %d", c.err, got, c.commit)
		}
	}
}

func TestResolve(t *testing.T) {
	t.Parallel()
	db := &DB{Schema: "public"}
	for name, want := range map[string]Name{
		`Orders`:       {"public", "Orders"},
		`a b.c"d`:      {"a b", `c"d`},
		`"a.b"`:        {"public", "a.b"},
		`"""a"."b""."`: {`"a`, `b".`},
		``:             {},
		`a.`:           {},
		`.a`:           {},
		`a.b.c`:        {},
		`""`:           {},
		`"a`:           {},
		`"a"b`:         {},
		"a\x00":        {},
	} {
		if got, err := db.Resolve(name); got != want || (err != nil) != (want == Name{}) {
			t.Errorf("%q is %+v, %v", name, got, err)
		}
	}
}

func FuzzResolve(f *testing.F) {
	f.Add(`"a""."."b`)
	f.Add(`public."x.y"`)
	f.Fuzz(func(t *testing.T, text string) {
		db := &DB{Schema: "public"}
		name, err := db.Resolve(text)
		if err != nil {
			return
		}
		for _, spelled := range []string{db.Spell(name), name.String(), name.SQL()} {
			if again, err := db.Resolve(spelled); err != nil || again != name {
				t.Errorf("%+v is spelled %s, which is %+v, %v", name, spelled, again, err)
			}
		}
	})
}
