package pgstate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state"
)

const (
	protocolViolation     = "08P01"
	lockNotAvailable      = "55P03"
	insufficientPrivilege = "42501"
)

// classify sorts the error of a transaction. Any of the store's may be repeated, so one whose
// outcome is unknown is merely transient.
func classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	server, ok := errors.AsType[*pgconn.PgError](err)
	if ok && server.Code == lockNotAvailable {
		return registry.Classify(registry.Transient, fmt.Errorf("%w: %w", state.ErrBusy, err))
	}
	err = fmt.Errorf("the state store in PostgreSQL: %w", err)
	// Connections, timeouts of idle or long transactions, conflicts, resources and shutdowns.
	if !ok || hasPrefix(server.Code, "08", "25P03", "25P04", "40", "53", "57") {
		return registry.Classify(registry.Transient, err)
	}
	return err
}

func classifyConnect(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if registry.KindOf(err) != registry.Permanent {
		return err // one of the pool's hooks has sorted it
	}
	kind := registry.Unreachable
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && refusesLogin(server) {
		kind = registry.Denied
	}
	return registry.Classify(kind, fmt.Errorf("connecting to the state store: %w", err))
}

// refusesLogin finds a bad login, a missing database, or no right to connect to it.
func refusesLogin(server *pgconn.PgError) bool {
	if server.Code == protocolViolation { // PgBouncer's code for everything
		return strings.Contains(server.Message, "authentication failed") || strings.HasPrefix(server.Message, "no such ")
	}
	return hasPrefix(server.Code, "28", "3D", insufficientPrivilege)
}

func hasPrefix(code string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}
