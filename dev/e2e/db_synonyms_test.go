package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// These are other names for dbMust and dbBegin. Prefer those.

func uxCheck(t *testing.T, err error) {
	t.Helper()
	dbMust(t, err)
}

func (f *liveFixture) begin(db *testkit.Postgres, sql string) pgx.Tx { return dbBegin(f.t, db, sql) }
