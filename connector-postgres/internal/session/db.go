// Package session is the connection that the source and the sink share.
//
// [Parse] and [NewPool] make a pool with no I/O, and [New] wraps it. All work happens in a
// transaction from [DB.Begin], [DB.InTx] or [DB.Stream], which pins the settings that values and
// timeouts depend on; nothing outlives the transaction, so a pooler may sit in between.
// [DB.Resolve], [Quote] and [Literal] deal in names and SQL, and [Classify] sorts errors.
package session

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// cleanupTimeout bounds a rollback or a close, so that a silent server can't hold up an exit.
const cleanupTimeout = 2 * time.Second

// DB is a database and the schema that bare names mean. It is safe for concurrent use.
type DB struct {
	Pool   *pgxpool.Pool
	Schema string

	address atomic.Pointer[string]
}

// NewPool returns a pool that connects on first use. A maxConns of zero leaves the size to the driver.
func NewPool(config *pgxpool.Config, maxConns int) (*pgxpool.Pool, error) {
	if maxConns > 0 {
		config.MaxConns = int32(min(maxConns, math.MaxInt32))
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// New wraps a pool from [NewPool], which [DB.Close] closes.
func New(pool *pgxpool.Pool, schema string) *DB { return &DB{Pool: pool, Schema: schema} }

// CloseIdle closes the connections that are not in use.
func (db *DB) CloseIdle() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	for _, idle := range db.Pool.AcquireAllIdle(ctx) {
		_ = idle.Hijack().Close(ctx) // it is closed either way
	}
}

// Close frees the connections.
func (db *DB) Close() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		db.Pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(cleanupTimeout):
	}
	return nil
}

// Locate returns the address of a table: the cluster's identifier, the database and the name.
// It is the same through any host name, pooler or standby. A name that does not resolve is
// located as it is spelled, and left for discovery or planning to refuse.
func (db *DB) Locate(ctx context.Context, name string) (string, error) {
	if db.address.Load() == nil {
		address, err := db.identify(ctx, "(SELECT system_identifier FROM pg_control_system())")
		if Withheld(err) {
			address, err = db.identify(ctx, "concat(host(inet_server_addr()), ':', current_setting('port'))")
		}
		if err != nil {
			return "", err
		}
		db.address.Store(&address)
	}
	if table, err := db.Resolve(name); err == nil {
		name = table.String()
	}
	return *db.address.Load() + "/" + name, nil
}

func (db *DB) identify(ctx context.Context, cluster string) (string, error) {
	var address string
	query := Query{SQL: "SELECT " + cluster + ", current_database()"}
	err := db.Stream(ctx, Mode{ReadOnly: true}, query, func(rows *pgconn.ResultReader) error {
		for rows.NextRow() {
			address = fmt.Sprintf("postgres:%s/%s", rows.Values()[0], spell(string(rows.Values()[1])))
		}
		return nil
	})
	return address, err
}

// Tx is a transaction on a connection of its own. One goroutine uses it, and ends it with Commit
// or Rollback. Errors of the embedded connection are not sorted: pass them to [Classify].
type Tx struct {
	*pgx.Conn
	held *pgxpool.Conn
	// ending takes the place of COMMIT.
	ending []string
}

// Begin starts a transaction and runs its first statements, all in one round trip. With an error,
// it returns the results of those before it.
func (db *DB) Begin(ctx context.Context, mode Mode, first ...string) (*Tx, []*pgconn.Result, error) {
	tx, err := db.acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	opening := mode.statements(tx.PgConn())
	tx.ending = mode.ending()
	results, err := Results(tx.PgConn().ExecBatch(ctx, batchOf(append(opening, tx.Ended(first)...))))
	if results = results[min(len(opening), len(results)):]; err != nil {
		tx.Rollback(ctx)
		return nil, results, Classify(err)
	}
	return tx, results, nil
}

// Results reads the results of some statements. With an error, it returns those before it.
func Results(reader *pgconn.MultiResultReader) ([]*pgconn.Result, error) {
	results, err := reader.ReadAll()
	return slices.DeleteFunc(results, func(r *pgconn.Result) bool { return r.Err != nil }), err
}

// Exec runs statements in one round trip. With an error, it returns the results of those before it.
func Exec(ctx context.Context, tx *Tx, statements ...string) ([]*pgconn.Result, error) {
	if len(statements) == 0 {
		return nil, nil
	}
	return Results(tx.PgConn().Exec(ctx, strings.Join(tx.Ended(statements), ";\n")))
}

func (db *DB) acquire(ctx context.Context) (*Tx, error) {
	held, err := db.Pool.Acquire(ctx)
	if HasCode(err, tooManyConnections) { // the server counts a closed connection for a moment longer
		time.Sleep(100 * time.Millisecond)
		held, err = db.Pool.Acquire(ctx)
	}
	if err != nil {
		return nil, Classify(err)
	}
	return &Tx{Conn: held.Conn(), held: held}, nil
}

// InTx runs work in a transaction, commits unless it fails, and sorts the error.
func (db *DB) InTx(ctx context.Context, mode Mode, work func(*Tx) error) error {
	tx, _, err := db.Begin(ctx, mode)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if err := work(tx); err != nil {
		return Classify(err)
	}
	return Classify(tx.Commit(ctx))
}

// Commit commits and frees the connection. Its error is not sorted, since only the caller knows
// what a lost reply means; see [ClassifyCommit].
func (tx *Tx) Commit(ctx context.Context) error {
	defer tx.Rollback(ctx)
	ending := tx.Ended([]string{"COMMIT"})
	tag, err := tx.Exec(ctx, strings.Join(ending, "; "))
	if err == nil && tag.String() != ending[len(ending)-1] {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// Rollback frees the connection, even if ctx has ended. It does nothing after Commit or Rollback.
func (tx *Tx) Rollback(ctx context.Context) {
	if tx.held == nil {
		return
	}
	if conn := tx.PgConn(); !conn.IsClosed() && !conn.IsBusy() && conn.TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = conn.Exec(ctx, "ROLLBACK").Close() // the pool drops a connection that is left in a transaction
	}
	tx.held.Release()
	tx.held = nil
}

// Detach takes the connection out of the pool, still in its transaction. The caller closes it.
func (tx *Tx) Detach() *pgconn.PgConn {
	conn := tx.held.Hijack()
	tx.held = nil
	return conn.PgConn()
}

// Query is one statement in the driver's own terms. Formats are 0 for text and 1 for binary.
type Query struct {
	SQL           string
	Params        [][]byte
	ParamOIDs     []uint32
	ParamFormats  []int16
	ResultFormats []int16
	// Check may be nil.
	Check *Check
	// Then, if set, is a statement that [DB.Stream] runs after the query's transaction, in the same round trip.
	Then string
}

// Stream runs one query in a transaction of its own, all in one round trip, and has read take
// its rows. It returns read's error as it is, and nil only if the server reached the end of the rows.
func (db *DB) Stream(ctx context.Context, mode Mode, query Query, read func(*pgconn.ResultReader) error) error {
	tx, err := db.acquire(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	opening := mode.statements(tx.PgConn())
	batch := batchOf(opening)
	if query.Check != nil {
		batch.ExecParams(query.Check.SQL, nil, nil, nil, nil)
	}
	batch.ExecParams(query.SQL, query.Params, query.ParamOIDs, query.ParamFormats, query.ResultFormats)
	for _, statement := range mode.ending() {
		batch.ExecParams(statement, nil, nil, nil, nil)
	}
	if query.Then != "" {
		batch.ExecParams(query.Then, nil, nil, nil, nil)
	}
	results := tx.PgConn().ExecBatch(ctx, batch)
	for range opening {
		if results.NextResult() {
			_, _ = results.ResultReader().Close() // results keeps the error
		}
	}
	if query.Check != nil {
		err = query.Check.run(results)
	}
	if err == nil {
		if !results.NextResult() {
			return noResult(results)
		}
		err = read(results.ResultReader())
	}
	if err != nil {
		cancel() // the driver then cancels the query and drops the connection, and reads no more rows
		_ = results.Close()
		return err
	}
	return Classify(results.Close())
}

func noResult(results *pgconn.MultiResultReader) error {
	if err := results.Close(); err != nil {
		return Classify(err)
	}
	return errors.New("the server sent no result")
}

func batchOf(statements []string) *pgconn.Batch {
	batch := &pgconn.Batch{}
	for _, statement := range statements {
		batch.ExecParams(statement, nil, nil, nil, nil)
	}
	return batch
}
