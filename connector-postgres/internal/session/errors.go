package session

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/registry"
)

const (
	tooManyConnections = "53300"
	noSuchDatabase     = "3D000"
	// closedForMaintenance is how the server refuses a connection after `ALTER DATABASE … ALLOW_CONNECTIONS false`.
	closedForMaintenance = "55000"
)

const tlsHelp = "the server must offer TLS with a certificate that can be verified; in the URL, name a private CA with " +
	"`sslrootcert=FILE`, or opt out with `sslmode=require` (not verified) or `sslmode=disable` (not encrypted)"

// Classify gives an error its kind: unreachable, denied or transient. It leaves any other error unchanged, and so one
// that has a kind already. The sink decides which errors are a record's fault.
func Classify(err error) error {
	if err == nil || registry.KindOf(err) != registry.Permanent || errors.Is(err, context.Canceled) {
		return err
	}
	if failed, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return registry.Classify(connectKind(err), connectError{err, failed.Config})
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		if isTransient(server.Code) {
			return registry.Classify(registry.Transient, err)
		}
		return err
	}
	if isLostConnection(err) {
		return registry.Classify(registry.Transient, fmt.Errorf("the connection to PostgreSQL was lost: %w", err))
	}
	return err
}

// ClassifyCommit is [Classify] for the error of a COMMIT, whose outcome is unknown unless a
// server that is still there refused it.
func ClassifyCommit(err error) error {
	server, answered := errors.AsType[*pgconn.PgError](err)
	refused := answered && server.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(server.Code, "08")
	if err == nil || refused || errors.Is(err, pgx.ErrTxCommitRollback) {
		return Classify(err)
	}
	return registry.Classify(registry.OutcomeUnknown, err)
}

// HasCode reports whether err is the server's, with one of these SQLSTATEs.
func HasCode(err error, codes ...string) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, server.Code)
}

// RaisedBy reports whether err is the server's, from one of these functions in its source. That
// tells apart the causes that share a SQLSTATE, in any language.
func RaisedBy(err error, routines ...string) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(routines, server.Routine)
}

func connectKind(err error) registry.ErrorKind {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return registry.Unreachable
	}
	if isBadSetting(server) {
		return registry.Permanent
	}
	// PgBouncer has one code for everything, a bad password included.
	poolerLogin := server.Code == "08P01" && (strings.Contains(server.Message, "authentication failed") || strings.HasPrefix(server.Message, "no such "))
	if poolerLogin || !isTransient(server.Code) && server.Code != closedForMaintenance {
		return registry.Denied
	}
	return registry.Unreachable
}

// isBadSetting reports whether the server, or PgBouncer, refused a connection for one of its parameters.
func isBadSetting(server *pgconn.PgError) bool {
	return server.Code == "42704" || server.Code == "22023" || server.Code == "08P01" && strings.HasPrefix(server.Message, "unsupported startup parameter")
}

// connectError puts the driver's attempts on one line, and says what to do about the common causes.
type connectError struct {
	cause  error
	config *pgconn.Config
}

func (e connectError) Unwrap() error { return e.cause }

func (e connectError) Is(target error) bool {
	return target == registry.ErrTooManyConnections && HasCode(e.cause, tooManyConnections)
}

func (e connectError) Error() string {
	refusesTLS := func(attempt string) bool { return strings.HasSuffix(attempt, "server refused TLS connection") }
	plain := func(route *pgconn.FallbackConfig) bool { return route.TLSConfig == nil }
	attempts := slices.Compact(strings.Split(e.cause.Error(), "\n\t"))
	if slices.ContainsFunc(e.config.Fallbacks, plain) { // then the reason is in the attempt without TLS
		attempts = slices.DeleteFunc(attempts, refusesTLS)
	}
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](e.cause); unverified || slices.ContainsFunc(attempts, refusesTLS) {
		attempts = append(attempts, tlsHelp)
	}
	if server, ok := errors.AsType[*pgconn.PgError](e.cause); ok && isBadSetting(server) {
		attempts = append(attempts, "a parameter of the URL that psql does not know is sent to the server as a setting; correct or remove it")
	}
	if HasCode(e.cause, noSuchDatabase) {
		name := cmp.Or(e.config.Database, e.config.User) // as the server does
		attempts = append(attempts, "correct the name in the URL or, for a new target, run `CREATE DATABASE "+Quote(name)+"`")
	}
	return strings.Replace(strings.Join(attempts, "; "), ":; ", ": ", 1)
}

// isTransient reports whether a SQLSTATE names a failure that a retry may not meet again.
func isTransient(code string) bool {
	switch code {
	case "40001", // serialization failure, or a conflict with recovery on a standby
		"40P01", // deadlock
		"55P03", // lock timeout
		tooManyConnections,
		"57014",                   // statement cancelled
		"57P01", "57P02", "57P03", // shutdown, crash, starting up
		"57P05", "25P03", "25P04": // idle and transaction timeouts
		return true
	}
	return strings.HasPrefix(code, "08")
}

func isLostConnection(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, pgconn.ErrConnClosed) || pgconn.Timeout(err)
}
