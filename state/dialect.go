// Package state implements [registry.StateStore] once, over SQL. Packages pgstate and sqlitestate bind it to a
// driver. To bind another, implement [Dialect] and call [Open] from a [registry.StateBackend].
//
// Every change is one list of statements that make their decisions in SQL. So it takes one round trip, and a
// process that freezes never leaves a transaction of the store's open.
//
// format.go has the tables and their migrations. owners.go lets one process at a time own a run, and leases.go lets
// one attempt commit a partition. ids.go has the maps of `id_for`, and books.go the entries of API connectors.
package state

import (
	"context"
	"errors"

	"github.com/ferry-migrate/ferry/registry"
)

// Dialect is a database and its driver. Conn is a transaction of the sink's.
//
// Beyond what [Syntax] covers, the store's SQL needs $1-style parameters, INSERT … ON CONFLICT,
// RETURNING, row_number() and substr() on bytes.
type Dialect[Conn any] interface {
	Database
	// Join is Write on the sink's transaction, which it leaves open and holding the lock.
	Join(ctx context.Context, conn Conn, lock Lock, statements []Statement) error
}

// Database is the part of a [Dialect] that uses the pool. Its methods are safe for concurrent use,
// hold one connection at most, and sort their errors by [registry.ErrorKind].
type Database interface {
	// Syntax does no I/O.
	Syntax() Syntax
	// Read runs a query and creates nothing. It gives no rows if the database does not exist.
	Read(ctx context.Context, query Statement) error
	// Write takes the lock, runs the statements in order and commits durably, all or nothing.
	// Each statement sees all that was committed before it. If the lock stays taken for a few
	// seconds, the error wraps [ErrBusy].
	Write(ctx context.Context, lock Lock, statements []Statement) error
	// Evict ends the connections that hold the lock and have stalled, after which the store writes
	// again. A database that can't do so returns the error to report.
	Evict(ctx context.Context, lock Lock) error
}

// ErrBusy means that a write gave up waiting for its lock.
var ErrBusy = errors.New("the state is locked by another connection")

// Lock names what a transaction holds alone until it ends. A database may lock more than is asked.
type Lock string

// FormatLock is the lock under which tables are created and migrated.
const FormatLock Lock = "format"

// Syntax is the SQL in which databases differ.
type Syntax struct {
	// Prefix goes before the name of each table.
	Prefix string
	// Bytes is the type of a column of bytes.
	Bytes string
	// Now is the database's clock, as a 64-bit count of microseconds since 1970.
	Now string
	// List is a query over the [List] in $1, with the columns n, which counts from 1, and item.
	List string
	// HasFormat is a query that gives a row if the table `format` exists, and otherwise none.
	HasFormat string
	// Namespace, if set, is a statement that makes a place for the tables, unless there is one.
	Namespace string
	// DropNamespace, if set, is a statement that removes that place if it is empty, and otherwise does nothing.
	DropNamespace string
}

// Statement is some SQL with its parameters.
type Statement struct {
	SQL string
	// Args are of the types string, int64, []byte and [List]. None is null; some may go unused.
	Args []any
	// Each, if set, gets each row. Its error ends the call, which returns it as it is.
	Each func(Row) error
}

// List is many values in one parameter; see [Syntax].
type List [][]byte

// Row is a row of a result. It is valid only during the call that gets it.
type Row interface {
	// Int returns an integer, or 0 for null.
	Int(column int) int64
	// Bytes returns bytes or text, which are empty for null.
	Bytes(column int) []byte
}

// Open returns a store and its ledger. It does no I/O.
func Open[Conn any](dialect Dialect[Conn]) (registry.StateStore, registry.Ledger[Conn]) {
	s := newStore(dialect)
	return s, ledger[Conn]{s, dialect}
}
