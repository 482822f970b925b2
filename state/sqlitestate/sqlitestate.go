// Package sqlitestate keeps ferry's state in a SQLite database, in tables whose names start with
// _ferry_. [Backend] puts them in a connector's database, and [OpenFile] in a file of their own.
package sqlitestate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state"
)

// Backend is the [registry.StateBackend] for a pool of modernc.org/sqlite connections.
//
// Opening a SQLite database creates it. So that reading creates nothing, a pool may refuse to
// connect to a missing file with the *[fs.PathError] of os.Stat: the store then reads as empty,
// and its first write creates that file.
type Backend struct{}

// Open returns the store and its ledger. SQLite has one writer at a time, so the store's writes
// wait while a transaction of the sink's is open.
func (Backend) Open(pool *sql.DB) (registry.StateStore, registry.Ledger[*sql.Tx]) {
	return state.Open(newDialect(pool.Conn, "the SQLite database", ""))
}

const (
	// settings are applied to each connection as it is used, since the pool may be a connector's.
	// Without fullfsync, macOS leaves a commit in the drive's cache.
	settings = `pragma busy_timeout = 5000; pragma synchronous = full; pragma fullfsync = on;`
	// maxQueueing bounds the wait behind this process's own writes.
	maxQueueing = time.Minute
)

type dialect struct {
	connect func(context.Context) (*sql.Conn, error)
	place   string // for messages
	begin   string
	// turn queues this process's writers. SQLite's own wait polls, which is slow and unfair.
	turn chan struct{}
}

func newDialect(connect func(context.Context) (*sql.Conn, error), place, pragmas string) dialect {
	return dialect{connect: connect, place: place, begin: settings + pragmas + `begin immediate`, turn: make(chan struct{}, 1)}
}

func (dialect) Syntax() state.Syntax {
	return state.Syntax{
		Prefix:    "_ferry_",
		Bytes:     "blob",
		Now:       `(cast(round(unixepoch('subsec') * 1000) as integer) * 1000)`,
		List:      `select key + 1 as n, unhex(value) as item from json_each($1)`,
		HasFormat: `select 1 from sqlite_schema where name = '_ferry_format'`,
	}
}

func (d dialect) Read(ctx context.Context, query state.Statement) error {
	conn, err := d.connect(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return d.classify(ctx, err)
	}
	defer conn.Close()
	return d.run(ctx, conn, state.Statement{SQL: settings}, query)
}

func (d dialect) Write(ctx context.Context, _ state.Lock, statements []state.Statement) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-time.After(maxQueueing):
		return d.locked()
	case <-ctx.Done():
		return ctx.Err()
	}
	conn, err := d.connect(ctx)
	if missing, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(missing, fs.ErrNotExist) {
		if err = create(missing.Path); err == nil {
			conn, err = d.connect(ctx)
		}
	}
	if err != nil {
		return d.classify(ctx, err)
	}
	defer conn.Close()

	if err = d.run(ctx, conn, state.Statement{SQL: d.begin}); err == nil {
		if err = d.run(ctx, conn, statements...); err == nil {
			err = d.run(ctx, conn, state.Statement{SQL: `commit`})
		}
	}
	if err != nil {
		// This fails only if there is no transaction to undo.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), `rollback`)
	}
	return err
}

func (d dialect) Join(ctx context.Context, tx *sql.Tx, _ state.Lock, statements []state.Statement) error {
	return d.run(ctx, tx, statements...)
}

// Evict can't: no process can end another's connection to a file.
func (d dialect) Evict(context.Context, state.Lock) error { return d.locked() }

func (d dialect) locked() error {
	return registry.Classify(registry.Transient, fmt.Errorf(
		"%w: if a process that has %s open is stopped or stuck, end it", state.ErrBusy, d.place))
}

func (d dialect) classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch failure.Code() & 0xff {
		case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
			return d.locked()
		}
	}
	return fmt.Errorf("the state store in %s: %w", d.place, err)
}
