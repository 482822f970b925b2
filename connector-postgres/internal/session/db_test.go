package session_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

func TestNothingOutlivesATransaction(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).Open()
	const stateSQL = `SELECT concat(pg_backend_pid(), ' ', (SELECT count(*) FROM pg_prepared_statements),
		(SELECT string_agg(setting, ',') FROM pg_settings), $1::text)`
	var before, during, after, text string
	const awkward = `a'b\c''\'`
	err := errors.Join(
		db.Pool.QueryRow(t.Context(), stateSQL, "").Scan(&before),
		db.InTx(t.Context(), session.Mode{}, func(tx *session.Tx) error {
			return errors.Join(tx.QueryRow(t.Context(), stateSQL, "").Scan(&during), tx.QueryRow(t.Context(), "SELECT "+session.Literal(awkward)).Scan(&text))
		}),
		db.Pool.QueryRow(t.Context(), stateSQL, "").Scan(&after),
	)
	if err != nil || before != after || before == during || !strings.HasPrefix(strings.Fields(after)[1], "0") || text != awkward {
		t.Errorf("error %v, literal %q, and state\n%s\n%s\n%s", err, text, before, during, after)
	}
}

func TestCommitOfAFailedTransactionFails(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).Open()
	err := db.InTx(t.Context(), session.Mode{}, func(tx *session.Tx) error {
		_, _ = tx.Exec(t.Context(), "SELECT 1 / 0")
		return nil
	})
	if !errors.Is(err, pgx.ErrTxCommitRollback) || db.Pool.Stat().AcquiredConns() != 0 {
		t.Errorf("got %v, with %d connections held", err, db.Pool.Stat().AcquiredConns())
	}
}

func TestLocate(t *testing.T) {
	t.Parallel()
	first, second := pgtest.New(t), pgtest.New(t)
	locate := func(db *pgtest.Database, name string) string {
		address, err := db.Open().Locate(t.Context(), name)
		if err != nil {
			t.Fatal(err)
		}
		return address
	}
	address := locate(first, "t")
	if same := locate(first.NewRole(), `public."t"`); same != address {
		t.Errorf("one table is at %s and %s", address, same)
	}
	if address == locate(second, "t") || address == locate(first, "T") || locate(first, "a.b") == locate(first, `"a.b"`) {
		t.Error("two tables have one address")
	}
	second.Exec("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
	if got := locate(second.NewRole(), "t"); !strings.HasSuffix(got, second.Name+"/public.t") {
		t.Errorf("with no access to the cluster's identifier, the address is %s", got)
	}
}

func TestRefusedConnections(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for option, want := range map[string]registry.ErrorKind{"NOLOGIN": registry.Denied, "CONNECTION LIMIT 0": registry.Unreachable} {
		role := db.NewRole()
		db.Exec("ALTER ROLE " + role.Role + " " + option)
		if _, err := role.Open().Locate(t.Context(), "t"); registry.KindOf(err) != want || strings.Contains(err.Error(), "refused TLS") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave kind %d: %v", option, registry.KindOf(err), err)
		}
	}
}
