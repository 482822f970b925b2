// Package pgstate keeps ferry's state in a schema of a PostgreSQL database:
//
//	registry.WithState(postgres.Connector{}, pgstate.Backend{})
//
// It sends each transaction whole, pins its settings for that transaction alone, and names no
// statement, so it works through a pooler in transaction mode and under any role's defaults.
package pgstate

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state"
)

// Backend is the [registry.StateBackend] for a pgx pool.
type Backend struct{}

// Open puts the store in the schema that the pool's namespace names. The ledger takes a
// connection on which the sink has begun a transaction.
func (Backend) Open(pool registry.Scoped[*pgxpool.Pool]) (registry.StateStore, registry.Ledger[*pgx.Conn]) {
	return state.Open(dialect{pool: pool.Pool, schema: pool.Namespace, classify: pool.Classify})
}

// patience is how long a write waits for a lock, and how long the holder may stall.
const patience = `'2s'`

// noTimeout is a statement of its own, and goes first. On a new connection, even planning the next query could
// exceed a short statement_timeout.
const noTimeout = `set local statement_timeout = 0`

// settings undoes what else a role or a server may have set. A stronger synchronous_commit is kept.
// transaction_timeout came with PostgreSQL 17.
const settings = `select
	set_config('idle_in_transaction_session_timeout', '0', true),
	set_config('lock_timeout', ` + patience + `, true),
	set_config('jit', 'off', true),
	case when current_setting('transaction_timeout', true) <> '0' then set_config('transaction_timeout', '0', true) end,
	case when current_setting('synchronous_commit') = 'off' then set_config('synchronous_commit', 'on', true) end`

type dialect struct {
	pool   *pgxpool.Pool
	schema string
	// classify, if set, is the connector's own account of a failure to connect.
	classify func(error) error
}

func (d dialect) Syntax() state.Syntax {
	schema := pgx.Identifier{d.schema}.Sanitize()
	namespace := `select oid from pg_catalog.pg_namespace where nspname = ` + literal(d.schema)
	return state.Syntax{
		Prefix:    schema + ".",
		Bytes:     "bytea",
		Now:       `(extract(epoch from statement_timestamp()) * 1000000)::bigint`,
		List:      `select n, item from unnest($1) with ordinality u (item, n)`,
		HasFormat: `select 1 from pg_catalog.pg_class where relname = 'format' and relnamespace = (` + namespace + `)`,
		// CREATE SCHEMA IF NOT EXISTS wants the right to create one even when it exists.
		Namespace: `do ` + literal(`begin if not exists (`+namespace+`) then create schema `+schema+`; end if; end`),
		// Every database comes with the schema public, so ferry never made it.
		DropNamespace: `do ` + literal(`begin if `+literal(d.schema)+` <> 'public' then drop schema if exists `+schema+`; end if;
			exception when dependent_objects_still_exist or insufficient_privilege then null; end`),
	}
}

// literal quotes text in a way that does not depend on standard_conforming_strings.
func literal(text string) string {
	return `E'` + escaper.Replace(text) + `'`
}

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

func (d dialect) Read(ctx context.Context, query state.Statement) error {
	return d.transact(ctx, settings, []state.Statement{query})
}

func (d dialect) Write(ctx context.Context, lock state.Lock, statements []state.Statement) error {
	return d.transact(ctx, d.taking(lock), statements)
}

func (d dialect) Join(ctx context.Context, conn *pgx.Conn, lock state.Lock, statements []state.Statement) error {
	return send(ctx, conn.PgConn(), []state.Statement{{SQL: noTimeout}, {SQL: d.taking(lock)}}, statements)
}

// key is the SQL for the number of an advisory lock. Unlike a row's lock, such a lock shows in
// pg_locks, so its holder can be found.
func (d dialect) key(lock state.Lock) string {
	if lock == state.FormatLock {
		return `hashtext('ferry schema')::bigint` // the sink creates the same schema, under this lock
	}
	return `hashtextextended(` + literal("ferry state "+d.schema+" "+string(lock)) + `, 0)`
}

// taking returns the statement that applies the settings and takes a lock.
func (d dialect) taking(lock state.Lock) string {
	return settings + `, pg_advisory_xact_lock(` + d.key(lock) + `)`
}

// Evict spares a holder that is at work on a statement: only one that waits for its client, or
// that can't finish its COMMIT, has stalled.
func (d dialect) Evict(ctx context.Context, lock state.Lock) error {
	return d.Read(ctx, state.Statement{SQL: `
		select pg_terminate_backend(pid)
		from (select pid, (classid::bigint << 32) | objid::bigint as key from pg_catalog.pg_locks
			where locktype = 'advisory' and objsubid = 1 and granted
			and database = (select oid from pg_catalog.pg_database where datname = current_database())) held
		join pg_catalog.pg_stat_activity using (pid)
		where key = ` + d.key(lock) + ` and (wait_event_type = 'Client' or query ilike 'commit%')
		and coalesce(state_change < clock_timestamp() - interval ` + patience + `, true)`})
}

// transact runs the statements as one transaction, in one round trip.
func (d dialect) transact(ctx context.Context, opening string, statements []state.Statement) error {
	pooled, err := d.pool.Acquire(ctx)
	if err != nil {
		if d.classify != nil {
			err = d.classify(err)
		}
		return classifyConnect(ctx, err)
	}
	defer pooled.Release()
	conn := pooled.Conn().PgConn()
	err = send(ctx, conn,
		[]state.Statement{{SQL: `begin isolation level read committed`}, {SQL: noTimeout}, {SQL: opening}},
		statements,
		[]state.Statement{{SQL: `commit`}})
	if err != nil && failed(conn) {
		_ = conn.Exec(ctx, `rollback`).Close() // if this fails too, the pool drops the connection
	}
	return err
}

func failed(conn *pgconn.PgConn) bool { return !conn.IsClosed() && conn.TxStatus() == 'E' }
