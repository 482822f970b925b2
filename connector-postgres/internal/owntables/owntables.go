// Package owntables keeps the sink's own tables, in the state schema of the target database.
//
// They hold a target record for each table that ferry has loaded, and a receipt for each partition that was written.
//
//   - To find or create them, use [Schema.Find] and [Schema.Create].
//   - To read a table's record along with its catalog entry, use [Schema.Status].
//   - To change anything, start with [Schema.Begin]. It takes advisory locks, and ends a frozen process that holds them.
//
// Most other methods return SQL and don't run it, so that the caller can commit it together with its own statements. A target
// record gets another holder only in a transaction that holds the table's [TableLock].
package owntables

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Format is the version of the tables here and of the plans that the sink hands out.
const Format = 2

// The names of the tables. Only format 1 wrote entriesTable.
const (
	formatTable     = "sink_format"
	recordsTable    = "sink_records"
	receiptsTable   = "sink_receipts"
	shortfallsTable = "sink_shortfalls"
	entriesTable    = "sink_targets"
	// reservationsTable has the latest ids that were taken from each sequence.
	reservationsTable = "sink_reservations"
	// CarriesTable and CarryStepsTable are those of package carry.
	CarriesTable    = "sink_carries"
	CarryStepsTable = "sink_carry_steps"
)

// Tables returns the names of all the tables that a [Schema] may hold.
func Tables() []string {
	return []string{formatTable, recordsTable, receiptsTable, shortfallsTable, reservationsTable, entriesTable, CarriesTable, CarryStepsTable}
}

// Schema is the schema that holds the sink's own tables.
type Schema struct {
	DB   *session.DB
	Name string
}

func (s Schema) table(name string) string { return catalog.Name{Schema: s.Name, Name: name}.SQL() }

// NameArray is a text[] of quoted names.
func NameArray(names []catalog.Name) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = name.SQL()
	}
	return session.TextArray(quoted)
}

// Found says which of the sink's own tables a database has.
type Found struct {
	Records bool
	// Entries are what format 1 kept in place of records.
	Entries bool
}

// Access lists the privileges that some work needs on the sink's own tables.
type Access string

// The kinds of access.
const (
	Reading Access = "{SELECT}"
	Writing Access = "{SELECT,INSERT,UPDATE,DELETE}"
)

// Find looks for the sink's own tables. It fails if they are in a newer format, or if the user lacks the access.
func (s Schema) Find(ctx context.Context, tx *session.Tx, access Access) (found Found, err error) {
	results, err := session.Exec(ctx, tx, `SELECT relname, has_schema_privilege(n.oid, 'USAGE')
			AND (SELECT bool_and(has_table_privilege(c.oid, needed)) FROM unnest('`+string(access)+`'::text[]) needed)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = ANY (`+session.TextArray(Tables())+`::name[]) AND nspname = `+session.Literal(s.Name))
	if err != nil {
		return found, err
	}
	var present []string
	for _, row := range results[0].Rows {
		if present = append(present, string(row[0])); string(row[1]) != "t" {
			return found, registry.Refusal{{
				Message: fmt.Sprintf("this user may not use ferry's tables in the schema `%s`", s.Name),
				Help:    "grant all privileges on the schema and its tables, or name another schema with `state_schema`",
			}}
		}
	}
	if !slices.Contains(present, formatTable) {
		return found, nil
	}
	results, err = session.Exec(ctx, tx, fmt.Sprintf("SELECT FROM %s WHERE version > %d", s.table(formatTable), Format))
	if err == nil && results[0].CommandTag.RowsAffected() > 0 {
		err = fmt.Errorf("schema `%s`: %w", s.Name, registry.ErrNewerFormat)
	}
	return Found{Records: slices.Contains(present, recordsTable), Entries: slices.Contains(present, entriesTable)}, err
}

// Create makes the tables that are missing.
func (s Schema) Create(ctx context.Context) (found Found, err error) {
	err = s.DB.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		if found, err = s.Find(ctx, tx, Writing); found.Records || err != nil {
			return err
		}
		found.Records = true
		// The state store creates the same schema under the same lock. COMMIT is sent in the same round trip, so a process that freezes
		// can't keep the lock. CREATE SCHEMA IF NOT EXISTS would need the right to create a schema even if it exists.
		schema := "BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = " + session.Literal(s.Name) +
			") THEN CREATE SCHEMA " + session.Quote(s.Name) + "; END IF; END"
		create := func(name, columns string) string {
			return "CREATE TABLE IF NOT EXISTS " + s.table(name) + " (" + columns + ")"
		}
		_, err := session.Exec(ctx, tx, "SELECT pg_advisory_xact_lock(hashtext('ferry schema'))", "DO "+session.Literal(schema),
			create(formatTable, "version int PRIMARY KEY"),
			fmt.Sprintf("INSERT INTO %s VALUES (%d) ON CONFLICT DO NOTHING", s.table(formatTable), Format),
			// The engine's part is bytes, since the database's encoding may lack some of its characters.
			create(recordsTable, `target text PRIMARY KEY, turn bigint NOT NULL, run text NOT NULL, holder text NOT NULL,
				prepared json, published bool NOT NULL, owed json, engine bytea, sink bytea`),
			create(receiptsTable, "run text, flow text, part int, summary text NOT NULL, PRIMARY KEY (run, flow, part)"),
			create(shortfallsTable, "run text, target text, part int, missing bigint NOT NULL, PRIMARY KEY (run, target, part)"),
			create(reservationsTable, `sequence oid, batch text, above bigint, wanted int, was bigint NOT NULL, ids bigint[],
				PRIMARY KEY (sequence, batch, above, wanted)`),
			"COMMIT")
		return err
	})
	return found, err
}

// Reservations is the quoted name of the table in which the sink stores the ids that it takes from sequences.
func (s Schema) Reservations() string { return s.table(reservationsTable) }

// Receipt returns the statement that marks a partition as written.
func (s Schema) Receipt(id registry.PartitionID, summary registry.WriteSummary) (string, error) {
	encoded, err := json.Marshal(summary)
	return fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %d, %s)",
		s.table(receiptsTable), session.Literal(id.Run), session.Literal(id.Flow), id.Index, session.Literal(string(encoded))), err
}

// FindReceipt is the query for a partition's summary, as JSON.
func (s Schema) FindReceipt(id registry.PartitionID) string {
	return "SELECT summary FROM " + s.table(receiptsTable) + " WHERE run = " + session.Literal(id.Run) +
		" AND flow = " + session.Literal(id.Flow) + " AND part = " + strconv.Itoa(id.Index)
}

// ForgetReceipts is the statement that removes a flow's receipts.
func (s Schema) ForgetReceipts(run, flow string) string {
	return "DELETE FROM " + s.table(receiptsTable) + " WHERE run = " + session.Literal(run) + " AND flow = " + session.Literal(flow)
}

// ForgetPastRuns returns the statements that remove what was kept for runs that no longer have a target.
func (s Schema) ForgetPastRuns(found Found) []string {
	past := " WHERE run NOT IN (SELECT run FROM " + s.table(recordsTable) + ")"
	if found.Entries {
		past += " AND run NOT IN (SELECT run FROM " + s.table(entriesTable) + " WHERE taken_by IS NULL)"
	}
	return []string{"DELETE FROM " + s.table(receiptsTable) + past, "DELETE FROM " + s.table(shortfallsTable) + past}
}

// Shortfall returns the statement that stores how many of a partition's rows a trigger or rule discarded.
func (s Schema) Shortfall(id registry.PartitionID, name catalog.Name, missing int64) string {
	return fmt.Sprintf("INSERT INTO %s AS s VALUES (%s, %s, %d, %d) ON CONFLICT (run, target, part) DO UPDATE SET missing = s.missing + excluded.missing",
		s.table(shortfallsTable), session.Literal(id.Run), session.Literal(name.SQL()), id.Index, missing)
}

// Shortfalls is the query for a run's shortfalls: each table's quoted name, and its missing rows.
func (s Schema) Shortfalls(run string) string {
	return "SELECT target, sum(missing) FROM " + s.table(shortfallsTable) + " WHERE run = " + session.Literal(run) + " GROUP BY target"
}
