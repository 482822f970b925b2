package changelog

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// gate is the trigger function of a fence, as seen by one cutover. Replacing the function closes or lifts the fence on
// all tables at once.
//
// The function's text begins with its cutover's number and its state, as in `/* cutover 2 closed */`. Each change
// checks those in the same transaction. So a frozen process that wakes late can neither close a lifted fence, nor lift
// that of a later cutover.
type gate struct {
	*Follower
	name    logName
	cutover int
}

// The states of a gate.
const (
	gateOpen   = "open"
	gateClosed = "closed"
	gateLifted = "lifted"
)

// gateCutoverSQL and gateStateSQL read a row of pg_proc.
const (
	gateCutoverSQL = `split_part(prosrc, ' ', 3)::int`
	gateStateSQL   = `split_part(prosrc, ' ', 4)`
)

// supersededCode is the SQLSTATE of a change that comes too late.
const supersededCode = "FE001"

func (f *Follower) gateOf(ctx context.Context, log registry.Log) (gate, error) {
	name, err := f.nameOf(ctx, log.Run)
	return gate{f, name, log.Cutover}, err
}

func (g gate) functionSQL() string { return string(g.name) + ".fence()" }

func (g gate) defineSQL(state, body string) string {
	return "CREATE OR REPLACE FUNCTION " + g.functionSQL() + " RETURNS trigger LANGUAGE plpgsql AS " +
		session.Literal(fmt.Sprintf("/* cutover %d %s */ BEGIN %s; END", g.cutover, state, body))
}

const letThrough = "RETURN NULL"

// isSQL is the condition that the gate exists, and that its `cutover` and `state` meet another.
func (g gate) isSQL(condition string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace, LATERAL (SELECT %s, %s) gate(cutover, state) "+
		"WHERE proname = 'fence' AND CASE WHEN nspname = '%s' THEN %s END)", gateCutoverSQL, gateStateSQL, g.name, condition)
}

// standsSQL is the condition that the gate is this cutover's, and not lifted.
func (g gate) standsSQL() string {
	return g.isSQL(fmt.Sprintf("cutover = %d AND state <> '%s'", g.cutover, gateLifted))
}

// notLaterSQL is the condition that no later cutover has the gate.
func (g gate) notLaterSQL() string { return "NOT " + g.isSQL(fmt.Sprint("cutover > ", g.cutover)) }

// change runs statements in one transaction, or returns [registry.ErrStaleLease] if the SQL condition is false.
func (g gate) change(ctx context.Context, lockTimeout time.Duration, condition string, statements ...string) error {
	guard := []string{
		fmt.Sprintf("SELECT pg_advisory_xact_lock(hashtextextended('%s', 0))", g.name),
		doSQL(fmt.Sprintf("IF NOT (%s) THEN RAISE SQLSTATE '%s'; END IF", condition, supersededCode)),
	}
	err := g.exec(ctx, lockTimeout, append(guard, statements...)...)
	if session.HasCode(err, supersededCode) {
		return fmt.Errorf("another process has lifted the fence, or taken it over: %w", registry.ErrStaleLease)
	}
	return err
}

func doSQL(body string) string { return "DO " + session.Literal("BEGIN "+body+"; END") }

// install makes the gate, open, unless this cutover has it already.
func (g gate) install(ctx context.Context) error {
	return g.change(ctx, 0, g.notLaterSQL(),
		doSQL(fmt.Sprintf("IF NOT %s THEN CREATE SCHEMA IF NOT EXISTS %s; %s; END IF", g.standsSQL(), g.name, g.defineSQL(gateOpen, letThrough))))
}

func (g gate) close(ctx context.Context, run string) error {
	return g.change(ctx, 0, g.standsSQL(), g.defineSQL(gateClosed, "RAISE EXCEPTION USING ERRCODE = 'read_only_sql_transaction', "+
		"MESSAGE = pg_catalog.format('%I.%I takes no more writes: its data has moved to another database', TG_TABLE_SCHEMA, TG_TABLE_NAME), "+
		"HINT = "+session.Literal("To write here again, run: ferry cutover "+run+" --reopen")))
}

// lift lets writes through. The gate may be gone already.
func (g gate) lift(ctx context.Context) error {
	return g.change(ctx, 0, g.notLaterSQL(), doSQL(fmt.Sprintf("IF %s THEN %s; END IF", g.isSQL("true"), g.defineSQL(gateLifted, letThrough))))
}

// remove drops the gate, once no trigger calls it.
func (g gate) remove(ctx context.Context) error {
	return g.change(ctx, 0, g.notLaterSQL(), "DROP FUNCTION IF EXISTS "+g.functionSQL(), "DROP SCHEMA IF EXISTS "+string(g.name))
}
