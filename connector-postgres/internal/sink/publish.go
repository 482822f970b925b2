package sink

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// scanLimit is the product of two tables' sizes from which scanning one for each row of the other takes noticeable time.
const scanLimit = 1e10

// Publish implements [registry.Publisher]. It deletes and inserts, since views would follow a
// renamed table, and older snapshots see a truncated one as empty.
func (s *Sink) Publish(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	if err := s.publish(ctx, load.Run, tables); err != nil {
		return err
	}
	return explain("publishing", tables, s.dropPassingIndexes(ctx, tables))
}

func (s *Sink) publish(ctx context.Context, run string, tables []table) error {
	request := s.request(run, tables)
	request.Mode = s.writingMode(tables)
	w, err := s.openOwned(ctx, request, tables, books.Parts)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	if tables = only(tables, func(t table) bool { return t.Staged && !w.entry(t).Published }); len(tables) == 0 {
		return nil
	}
	// This lock keeps writers and new foreign keys out, and lets readers in.
	results, err := books.Exec(ctx, w.Tx, "LOCK TABLE "+rowsOf(tables)+" IN SHARE ROW EXCLUSIVE MODE", referrersSQL(tables))
	if err != nil {
		return explain("publishing", tables, session.Classify(err))
	}
	var refusal registry.Refusal
	for _, r := range readReferrers(tables, results[1].Rows) {
		refusal = append(refusal, r.to.problem("drop that foreign key, and resume", "the rows of `%s` can't be replaced, as `%s` now refers to them", r.to.plan.Spec.Name, r.from))
	}
	if len(refusal) > 0 {
		return refusal
	}
	return explain("publishing", tables, w.commit(ctx, s.swap(w, tables)...))
}

func (s *Sink) swap(w *work, tables []table) []string {
	var inserts, after []string
	for _, t := range tables {
		staging := s.staging(t.Name).Name.SQL()
		inserts = append(inserts, insertSQL(t.Relation, t.Publish, staging))
		after = append(after, "DROP TABLE "+staging, "ANALYZE "+t.Name.SQL())
	}
	// A foreign key's check may expect a quick find from a scan, and among deleted rows there is none.
	swap := []string{"SET LOCAL enable_seqscan = off", deferChecks, deleteAll(tables), together(inserts), runChecks, s.books.MarkPublished(w.run, namesOf(tables))}
	return slices.Concat(w.createPassingIndexes(tables), swap, after)
}

// passingIndexes are those that the foreign keys among the tables lack, and may get for the swap.
func passingIndexes(tables []table) iter.Seq2[catalog.Name, target.ForeignKey] {
	names := namesOf(tables)
	return func(yield func(catalog.Name, target.ForeignKey) bool) {
		for _, t := range tables {
			for i, key := range t.ForeignKeys {
				index := catalog.Name{Schema: key.Table.Name.Schema, Name: fmt.Sprintf("ferry_swap_%d_%d", t.OID, i)}
				if key.Unindexed && !t.SkipTriggers && slices.Contains(names, key.To.Name) && !yield(index, key) {
					return
				}
			}
		}
	}
}

func (w *work) createPassingIndexes(tables []table) (statements []string) {
	for index, key := range passingIndexes(tables) {
		if key.Table.Partitioned || key.To.Partitioned || float64(w.status[key.Table.Name].Bytes)*float64(w.status[key.To.Name].Bytes) >= scanLimit {
			statements = append(statements, "CREATE INDEX IF NOT EXISTS "+session.Quote(index.Name)+" ON "+key.Table.Name.SQL()+" ("+session.QuoteAll(key.Columns)+")")
		}
	}
	return statements
}

// dropPassingIndexes keeps readers out of one table at a time, and briefly, so that it can't deadlock with them.
func (s *Sink) dropPassingIndexes(ctx context.Context, tables []table) error {
	for index := range passingIndexes(tables) {
		err := s.db.InTx(ctx, session.Mode{LockTimeout: time.Second}, func(tx *session.Tx) error {
			// The COMMIT goes along, so that a process that freezes can't hold the lock.
			_, err := books.Exec(ctx, tx, "DROP INDEX IF EXISTS "+index.SQL(), "COMMIT")
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func deleteAll(tables []table) string {
	deletes := make([]string, len(tables))
	for i, t := range tables {
		deletes[i] = "DELETE FROM " + t.Rows()
	}
	return together(deletes)
}

// together makes one statement of several. Foreign keys are checked at its end, so tables may refer to each other in a circle.
func together(statements []string) string {
	if len(statements) == 1 {
		return statements[0]
	}
	parts := make([]string, len(statements))
	for i, statement := range statements {
		parts[i] = fmt.Sprintf("part_%d AS (%s)", i, statement)
	}
	return "WITH " + strings.Join(parts, ", ") + " SELECT"
}

func rowsOf(tables []table) string {
	rows := make([]string, len(tables))
	for i, t := range tables {
		rows[i] = t.Rows()
	}
	return strings.Join(rows, ", ")
}

// referrer is a table that has a foreign key into a set of tables that it is not one of.
type referrer struct {
	from string
	to   table
	// query finds a row that uses the key.
	query string
}

// referrersSQL is the query whose rows readReferrers takes.
func referrersSQL(tables []table) string {
	return `WITH family AS (SELECT place, coalesce(relid, to_regclass(wanted))::oid AS member
		FROM unnest(` + books.NameArray(namesOf(tables)) + `) WITH ORDINALITY AS w(wanted, place) LEFT JOIN pg_partition_tree(to_regclass(wanted)) ON true)
	SELECT DISTINCT place - 1, conrelid::regclass::text, format('SELECT 1 FROM %s WHERE num_nonnulls(%s) > 0 LIMIT 1', conrelid::regclass,
		(SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)))
	FROM family JOIN pg_constraint ON confrelid = member WHERE NOT EXISTS (SELECT FROM family WHERE member = conrelid) ORDER BY 1, 2`
}

func readReferrers(tables []table, rows [][][]byte) []referrer {
	referrers := make([]referrer, len(rows))
	for i, row := range rows {
		place, _ := strconv.Atoi(string(row[0])) // the server printed it
		referrers[i] = referrer{from: string(row[1]), to: tables[place], query: string(row[2])}
	}
	return referrers
}
