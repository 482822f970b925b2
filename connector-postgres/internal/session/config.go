package session

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 5 * time.Second
	readBufferSize = 128 << 10 // the driver's 8 KiB would cost a system call every few rows
)

var (
	errEmpty     = errors.New("the URL is empty")
	errMalformed = errors.New("this is neither a `postgres://user:password@host:port/database` URL nor `key=value` settings; " +
		"in a URL, percent-encode special characters (`@` is `%40`, `/` is `%2F`, `%` is `%25`), or give the password in the `password` option")

	settingName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
	prefersTLS  = regexp.MustCompile(`(^|[?&\s])sslmode\s*=\s*'?prefer`)
	// These are the query parameters whose values may hold a bare "@".
	freeParameter = regexp.MustCompile(`[?&](user|password|dbname|options|application_name|passfile|krbspn|ssl[a-z]+)=[^&]*`)
)

// Parse reads a URL or key=value settings. A password that is not empty wins over the URL's.
// No error quotes either of them.
func Parse(url, password string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, errEmpty
	}
	if spillsPassword(url) {
		return nil, errMalformed
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, withoutURL(err)
	}
	conn := config.ConnConfig
	for name := range conn.RuntimeParams {
		if !settingName.MatchString(name) {
			return nil, errMalformed
		}
	}
	if password != "" {
		conn.Password = password
	}
	if !prefersTLS.MatchString(url) && os.Getenv("PGSSLMODE") != "prefer" {
		verifyTLS(&conn.Config, isLocal)
	}
	config.MinConns, config.MinIdleConns = 0, 0 // the pool would connect at once
	// Only the unnamed statement is used, which a pooler in transaction mode can carry.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "ferry"
	}
	tuneNetwork(&conn.Config)
	return config, nil
}

// CutScheme returns what follows the scheme of a URL, or false for key=value settings.
func CutScheme(url string) (string, bool) {
	if rest, ok := strings.CutPrefix(url, "postgres://"); ok {
		return rest, true
	}
	return strings.CutPrefix(url, "postgresql://")
}

// spillsPassword reports whether a URL has an "@" beyond its user and password. Then the password
// most likely holds a bare "@" or "/", and its tail would be looked up as a host or shown as a database.
func spillsPassword(url string) bool {
	rest, ok := CutScheme(url)
	if !ok {
		return false
	}
	if i := strings.IndexAny(rest, "@/"); i >= 0 {
		rest = rest[i+1:]
	}
	return strings.Contains(freeParameter.ReplaceAllString(rest, ""), "@")
}

// withoutURL keeps the driver's reason only if the URL's syntax was sound: a syntax error quotes a piece of it.
func withoutURL(err error) error {
	parse, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errMalformed
	}
	blank := *parse
	blank.ConnString = ""
	reason, ok := strings.CutPrefix(blank.Error(), "cannot parse ``: ")
	if !ok || strings.HasPrefix(reason, "failed to parse") {
		return errMalformed
	}
	return errors.New(reason)
}

// verifyTLS turns the driver's default for hosts that are not local, unverified TLS and then
// plain text, into verified TLS alone.
func verifyTLS(config *pgconn.Config, local func(host string) bool) {
	routes := append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
	for i := 0; i+1 < len(routes); i++ {
		first, second := routes[i], routes[i+1]
		if first.TLSConfig == nil || second.TLSConfig != nil || first.Host != second.Host || first.Port != second.Port || local(first.Host) {
			continue
		}
		first.TLSConfig.InsecureSkipVerify, first.TLSConfig.ServerName = false, first.Host
		routes = slices.Delete(routes, i+1, i+2)
	}
	config.Fallbacks = routes[1:]
}

func isLocal(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func tuneNetwork(config *pgconn.Config) {
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	timeout := config.ConnectTimeout
	dialer := &net.Dialer{
		Timeout:         timeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 6},
	}
	config.DialFunc = dialer.DialContext
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return net.DefaultResolver.LookupHost(ctx, host)
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, readBufferSize), w)
	}
}
