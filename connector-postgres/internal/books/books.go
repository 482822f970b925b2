// Package books keeps the sink's own records in the state schema: which run has which table,
// what it has yet to build or restore there, and a receipt for each partition.
//
// A record changes only in a transaction that holds its [Lock], together with what it records.
package books

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Format is the version of the tables here and of the plans that the sink hands out.
const Format = 1

// Books are the records in one schema.
type Books struct {
	DB     *session.DB
	Schema string
}

func (b Books) table(name string) string { return catalog.Name{Schema: b.Schema, Name: name}.SQL() }
func (b Books) format() string           { return b.table("sink_format") }
func (b Books) targets() string          { return b.table("sink_targets") }
func (b Books) receipts() string         { return b.table("sink_receipts") }

// Exec runs statements in one round trip. With an error, it returns the results of those before it.
func Exec(ctx context.Context, tx *session.Tx, statements ...string) ([]*pgconn.Result, error) {
	if len(statements) == 0 {
		return nil, nil
	}
	return session.Results(tx.PgConn().Exec(ctx, strings.Join(statements, ";\n")))
}

// Exist reports whether the books have been created. It refuses those in a newer format, or of another user.
func (b Books) Exist(ctx context.Context, tx *session.Tx) (bool, error) {
	results, err := Exec(ctx, tx, `SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = 'sink_format' AND nspname = `+session.Literal(b.Schema))
	if err != nil || len(results[0].Rows) == 0 {
		return false, err
	}
	if string(results[0].Rows[0][0]) != "t" {
		return false, registry.Refusal{{
			Message: fmt.Sprintf("this user may not write to ferry's tables in the schema `%s`", b.Schema),
			Help:    "grant all privileges on the schema and its tables, or name another schema with `state_schema`",
		}}
	}
	results, err = Exec(ctx, tx, fmt.Sprintf("SELECT FROM %s WHERE version > %d", b.format(), Format))
	if err == nil && results[0].CommandTag.RowsAffected() > 0 {
		err = fmt.Errorf("schema `%s`: %w", b.Schema, registry.ErrNewerFormat)
	}
	return true, err
}

// Create makes the books unless they exist.
func (b Books) Create(ctx context.Context) error {
	return b.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		if exist, err := b.Exist(ctx, tx); exist || err != nil {
			return err
		}
		// The state store creates the same schema under the same lock. The COMMIT goes along, so that
		// a process that freezes can't hold it. IF NOT EXISTS would want the right to create a schema.
		schema := "BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = " + session.Literal(b.Schema) +
			") THEN CREATE SCHEMA " + session.Quote(b.Schema) + "; END IF; END"
		_, err := Exec(ctx, tx, "SELECT pg_advisory_xact_lock(hashtext('ferry schema'))", "DO "+session.Literal(schema),
			"CREATE TABLE IF NOT EXISTS "+b.format()+" (version int PRIMARY KEY)",
			fmt.Sprintf("INSERT INTO %s VALUES (%d) ON CONFLICT DO NOTHING", b.format(), Format),
			"CREATE TABLE IF NOT EXISTS "+b.targets()+` (target text, run text, turn bigint NOT NULL, relation oid NOT NULL, shape text[] NOT NULL,
				taken_by text, published bool NOT NULL DEFAULT false, pending json, filling json, PRIMARY KEY (target, run))`,
			"CREATE TABLE IF NOT EXISTS "+b.receipts()+" (run text, flow text, part int, summary text NOT NULL, PRIMARY KEY (run, flow, part))",
			"COMMIT")
		return err
	})
}

// Receipt is the statement that records a partition as written.
func (b Books) Receipt(id registry.PartitionID, summary registry.WriteSummary) (string, error) {
	encoded, err := json.Marshal(summary)
	return fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %d, %s)",
		b.receipts(), session.Literal(id.Run), session.Literal(id.Flow), id.Index, session.Literal(string(encoded))), err
}

// FindReceipt is the query for a partition's summary, as JSON.
func (b Books) FindReceipt(id registry.PartitionID) string {
	return "SELECT summary FROM " + b.receipts() + " WHERE run = " + session.Literal(id.Run) +
		" AND flow = " + session.Literal(id.Flow) + " AND part = " + strconv.Itoa(id.Index)
}

// ReceivedRows sums a run's receipts: for each flow, the rows of each of its targets.
func (b Books) ReceivedRows(ctx context.Context, run string) (map[string][]int64, error) {
	sums := map[string][]int64{}
	query := session.Query{SQL: "SELECT flow, summary FROM " + b.receipts() + " WHERE run = " + session.Literal(run)}
	return sums, b.DB.Stream(ctx, session.Mode{ReadOnly: true}, query, func(rows *pgconn.ResultReader) error {
		for rows.NextRow() {
			var summary struct{ Targets []registry.TargetSummary }
			if err := json.Unmarshal(rows.Values()[1], &summary); err != nil {
				return fmt.Errorf("reading a partition's receipt: %w", err)
			}
			flow := string(rows.Values()[0])
			for i, target := range summary.Targets {
				if i == len(sums[flow]) {
					sums[flow] = append(sums[flow], 0)
				}
				sums[flow][i] += target.Rows
			}
		}
		return nil
	})
}

// ForgetReceipts is the statement that removes a flow's receipts.
func (b Books) ForgetReceipts(run, flow string) string {
	return "DELETE FROM " + b.receipts() + " WHERE run = " + session.Literal(run) + " AND flow = " + session.Literal(flow)
}
