package state

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/registry"
)

// maxEvictions bounds a write's wait for a lock whose holders are busy, not stalled.
const maxEvictions = 15

type store struct {
	db     Database
	syntax Syntax
	expand *strings.Replacer
	// format is the version that the tables are known to have reached, or 0.
	format atomic.Int64
}

// The engine finds these by type assertions.
var (
	_ registry.BookStore = (*store)(nil)
	_ registry.IDStore   = (*store)(nil)
	_ registry.IDCounter = (*store)(nil)
	_ registry.Eraser    = (*store)(nil)
)

func newStore(db Database) *store {
	syntax := db.Syntax()
	return &store{db: db, syntax: syntax, expand: strings.NewReplacer(
		"@", syntax.Prefix, "{bytes}", syntax.Bytes, "{now}", syntax.Now, "{list}", "("+syntax.List+") list",
	)}
}

// sql makes a statement from text in which @ marks a table, and braces a part of the [Syntax].
func (s *store) sql(text string, args ...any) Statement {
	return Statement{SQL: s.expand.Replace(text), Args: args}
}

func (st Statement) each(visit func(Row) error) Statement {
	st.Each = visit
	return st
}

// into keeps the integer that the statement gives, if it gives one.
func (st Statement) into(n *int64) Statement {
	return st.each(func(row Row) error {
		*n = row.Int(0)
		return nil
	})
}

// read gives no rows if the store was never written to.
func (s *store) read(ctx context.Context, query Statement) error {
	exists, err := s.exists(ctx)
	if err != nil || !exists {
		return err
	}
	return s.db.Read(ctx, query)
}

func (s *store) write(ctx context.Context, lock Lock, statements ...Statement) error {
	return s.writeUnless(ctx, nil, lock, statements...)
}

// update is a write that only changes or deletes rows, and so does nothing where there is no store.
func (s *store) update(ctx context.Context, lock Lock, statements ...Statement) error {
	if exists, err := s.exists(ctx); err != nil || !exists {
		return err
	}
	return s.write(ctx, lock, statements...)
}

// writeUnless is write with a check. If the lock is busy, it calls checkRight before it ends the connection that
// holds the lock. An error from that means that the other connection has the better right, and the write fails with
// it.
func (s *store) writeUnless(ctx context.Context, checkRight func() error, lock Lock, statements ...Statement) error {
	if err := s.upgrade(ctx); err != nil {
		return err
	}
	return s.commit(ctx, checkRight, lock, statements)
}

func (s *store) commit(ctx context.Context, checkRight func() error, lock Lock, statements []Statement) error {
	for evictions := 0; ; evictions++ {
		err := s.db.Write(ctx, lock, statements)
		if !errors.Is(err, ErrBusy) {
			return err
		}
		if evictions == maxEvictions {
			return registry.Classify(registry.Transient, err)
		}
		if checkRight != nil {
			if err := checkRight(); err != nil {
				return err
			}
		}
		if err := s.db.Evict(ctx, lock); err != nil {
			return err
		}
	}
}

// lockIn locks one part of a run.
func lockIn(run, part string) Lock { return Lock("run " + strconv.Quote(run) + " " + part) }
