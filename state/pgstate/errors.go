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
	// A bad login, no such database, or no right to connect to it.
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && hasPrefix(server.Code, "28", "3D", insufficientPrivilege) {
		kind = registry.Denied
	}
	return registry.Classify(kind, fmt.Errorf("connecting to the state store: %w", err))
}

func hasPrefix(code string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}
