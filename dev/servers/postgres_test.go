package servers

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

const awkwardPassword = `$zq@9/x%y "'é`

func startPostgres(t *testing.T, options PostgresOptions) *Postgres {
	t.Helper()
	server, err := StartPostgres(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	return server
}

// ask runs statements on a new connection, and returns the first value of the last.
func ask(t *testing.T, url, sql string) (string, error) {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return "", err
	}
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

func wantAnswer(t *testing.T, url, sql, want string) {
	t.Helper()
	if got, err := ask(t, url, sql); err != nil || got != want {
		t.Fatalf("%s: got %q, %v; want %q", sql, got, err, want)
	}
}

func TestPostgresKeepsItsDataThroughAKillAndAStop(t *testing.T) {
	t.Parallel()
	server := startPostgres(t, PostgresOptions{Settings: map[string]string{"work_mem": "7MB"}})
	wantAnswer(t, server.URL, "CREATE TABLE t AS SELECT 42 n; SHOW work_mem", "7MB")
	wantAnswer(t, server.URL, "SHOW listen_addresses", Host)

	for _, end := range []struct {
		do       func() error
		recovers bool
	}{{server.Kill, true}, {server.Stop, false}} {
		check(t, end.do())
		if _, err := ask(t, server.URL, "SELECT 1"); err == nil {
			t.Fatal("the server still answers")
		}
		check(t, server.Restart(t.Context()))
		wantAnswer(t, server.URL, "TABLE t", "42")
		if strings.Contains(string(server.Log()), "automatic recovery") != end.recovers {
			t.Errorf("want recovery to be %v in:\n%s", end.recovers, server.Log())
		}
	}

	check(t, server.Close())
	if _, err := os.Stat(server.Dir); !os.IsNotExist(err) {
		t.Errorf("%s is still there", server.Dir)
	}
}

func TestPostgresDemandsItsPasswordAndCertificates(t *testing.T) {
	t.Parallel()
	pki, err := NewPKI(t.TempDir())
	check(t, err)
	server := startPostgres(t, PostgresOptions{Password: awkwardPassword, TLS: pki, ClientCertificates: true})
	wantAnswer(t, server.URL, "SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "/CN=postgres")

	for refusal, spoil := range map[string]func(*url.URL){
		"password authentication failed": func(u *url.URL) { u.User = url.UserPassword(Superuser, "wrong") },
		"no pg_hba.conf entry":           func(u *url.URL) { u.RawQuery = "sslmode=disable" },
		"valid client certificate":       func(u *url.URL) { u.RawQuery = "sslmode=require" },
	} {
		u, err := url.Parse(server.URL)
		check(t, err)
		spoil(u)
		if _, err := ask(t, u.String(), "SELECT 1"); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("want %q, got %v", refusal, err)
		}
	}
}

func TestPgBouncerSharesAConnectionBetweenClients(t *testing.T) {
	t.Parallel()
	server := startPostgres(t, PostgresOptions{Password: `$zq@9/x%y "`})
	pooler, err := StartPgBouncer(t.Context(), server.URL, map[string]string{"default_pool_size": "1"})
	check(t, err)
	defer pooler.Close()

	first, err := pgx.Connect(t.Context(), pooler.URL)
	check(t, err)
	defer first.Close(t.Context())
	_, err = first.Exec(t.Context(), "SET work_mem = '9MB'")
	check(t, err)
	wantAnswer(t, pooler.URL, "SHOW work_mem", "9MB")
}

func TestServerThatCannotStartShowsItsLog(t *testing.T) {
	t.Parallel()
	_, err := StartMongo(t.Context(), MongoOptions{Args: []string{"--noSuchFlag"}})
	if err == nil || !strings.Contains(err.Error(), "noSuchFlag") {
		t.Errorf("got %v", err)
	}
}

func TestServerGoesWhenItsParentIsKilled(t *testing.T) {
	t.Parallel()
	const role = "FERRY_TEST_BE_THE_PARENT"
	if os.Getenv(role) != "" {
		server := startPostgres(t, PostgresOptions{})
		fmt.Printf("%s %q\n", server.Address(), server.Dir)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), role+"=1")
	_, err := parent.StdinPipe()
	check(t, err)
	stdout, err := parent.StdoutPipe()
	check(t, err)
	check(t, parent.Start())
	var address, dir string
	_, err = fmt.Fscanf(bufio.NewReader(stdout), "%s %q", &address, &dir)
	check(t, err)

	check(t, parent.Process.Kill())
	_ = parent.Wait() // it was killed
	check(t, poll(t.Context(), func() (bool, error) {
		_, err := os.Stat(dir)
		return os.IsNotExist(err), nil
	}))
	if conn, err := net.Dial("tcp", address); err == nil {
		conn.Close()
		t.Error("the server still listens")
	}
}
