package source

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// origin is the snapshot in which a table was cut into ranges of pages. In that snapshot, each row is in exactly one
// range.
//
// A resumed run reads in a later snapshot, where rows may have moved. An update moves a row, but makes it newer than
// the mark. A rewrite such as VACUUM FULL moves them all, but changes the mark's fingerprint. So while the fingerprint
// is the same, each row that is older than the mark is still in its range. A range that gives only those rows repeats
// none, and if the table has no newer rows, the ranges miss none either.
type origin struct {
	mark
	// Snapshot is the snapshot's ID, followed by the transactions that it sees. The server may use the ID alone again
	// after a restart.
	Snapshot string `json:"snapshot"`
}

func snapshotSQL(id string) string { return session.Literal(id+" ") + " || pg_current_snapshot()" }

// noteOrigin returns nil if the server can't read ranges of pages, or can't prove that rows have stayed in them.
func noteOrigin(ctx context.Context, db *session.DB, t table, snapshot string) (*origin, error) {
	rows, err := queryText(ctx, db, session.Mode{ReadOnly: true}, elsewhereSQL)
	if err == nil {
		rows, err = db.Texts(ctx, t.join(session.Mode{ReadOnly: true}, snapshot), session.Query{
			SQL:    "SELECT (" + horizonSQL + "), " + t.fingerprintSQL() + ", " + snapshotSQL(snapshot) + " WHERE " + hasTIDRangesSQL,
			Params: [][]byte{[]byte(rows[0][0])},
		})
	}
	switch {
	case session.Withheld(err):
		return nil, nil
	case err != nil || len(rows) == 0 || rows[0][1] == "":
		return nil, blameSnapshot(snapshot, err)
	}
	horizon, err := strconv.ParseUint(rows[0][0], 10, 64)
	return &origin{mark{horizon, rows[0][1]}, rows[0][2]}, err
}

// readUnmoved reads a range of pages, leaving out the rows that may have moved since its origin. If the table may have
// any such rows, it returns [registry.ErrMoved] at the end. The transaction that exported the snapshot has the table
// locked, so it can't be rewritten between the check and the read.
func (s *Source) readUnmoved(ctx context.Context, r read, emit func(registry.Batch) error) error {
	if r.snapshot == "" { // snapshots were turned off since
		return registry.ErrMoved
	}
	t, mode := r.table, r.table.join(session.Mode{ReadOnly: true}, r.snapshot)
	found, err := s.db.Texts(ctx, mode, session.Query{SQL: "SELECT " + t.markHoldsSQL(r.origin.mark) + ", " + snapshotSQL(r.snapshot), Check: r.check()})
	if err != nil {
		return fmt.Errorf("reading `%s`: %w", t.Name, blameSnapshot(r.snapshot, err))
	}
	if found[0][0] != "t" {
		return registry.ErrMoved
	}
	moved := false
	if now := found[0][1]; now != r.origin.Snapshot {
		sql := "SELECT EXISTS (SELECT FROM " + t.from() + t.where(r.origin.newerSQL()) + ")"
		moved, err = s.searches.once(sql, now, func() (bool, error) {
			found, err := queryText(ctx, s.db, t.join(t.mode(), r.snapshot), sql)
			return err == nil && found[0][0] == "t", err
		})
		if err != nil {
			return fmt.Errorf("looking for new rows in `%s`: %w", t.Name, blameSnapshot(r.snapshot, err))
		}
	}
	if moved {
		r.filter.SQL += " AND NOT " + r.origin.newerSQL()
	}
	if err := r.run(ctx, s.db, emit); err != nil || !moved {
		return err
	}
	return registry.ErrMoved
}

// searches remembers, for the latest snapshot, whether each table has newer rows, so that all its ranges share one
// scan.
type searches struct {
	mu    sync.Mutex
	bySQL map[string]*search
}

type search struct {
	mu       sync.Mutex
	snapshot string
	found    bool
}

func (s *searches) once(sql, snapshot string, scan func() (bool, error)) (bool, error) {
	s.mu.Lock()
	if s.bySQL == nil {
		s.bySQL = map[string]*search{}
	}
	if s.bySQL[sql] == nil {
		s.bySQL[sql] = &search{}
	}
	last := s.bySQL[sql]
	s.mu.Unlock()

	last.mu.Lock()
	defer last.mu.Unlock()
	if last.snapshot != snapshot {
		found, err := scan()
		if err != nil {
			return false, err
		}
		last.snapshot, last.found = snapshot, found
	}
	return last.found, nil
}
