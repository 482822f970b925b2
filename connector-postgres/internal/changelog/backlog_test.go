package changelog_test

import (
	"encoding/json"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
)

func TestAcknowledgingABacklogMovesTheSlotToThePosition(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(keyed)
	f := follow(t, db, "t")
	// The padding makes the backlog long enough to be peeked at.
	db.Exec("INSERT INTO t VALUES (1); SELECT pg_logical_emit_message(false, 'padding', repeat('x', 33 << 20))")
	f.want("t dirty 1")
	var at struct{ LSN pglogrepl.LSN }
	must(t, json.Unmarshal(f.at, &at))
	same(t, db.Rows("SELECT confirmed_flush_lsn, active"+ourSlot), []string{at.LSN.String() + "|f"})
	db.Exec("INSERT INTO t VALUES (2)")
	f.want("t dirty 2")
}
