package sink

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// scanBytes is the size of table from which scanning it for each deleted parent costs more than an index.
const scanBytes = 256 << 10

// Publish implements [registry.Publisher]. It deletes and inserts, since views would follow a
// renamed table, and older snapshots see a truncated one as empty.
func (s *Sink) Publish(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	request := s.request(load.Run, tables)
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
	create, drop := w.passingIndexes(tables)
	swap := []string{deferChecks, deleteAll(tables), together(inserts), runChecks, s.books.MarkPublished(w.run, namesOf(tables))}
	return slices.Concat(create, swap, after, drop)
}

// passingIndexes serve the foreign keys among the tables for as long as the swap lasts.
func (w *work) passingIndexes(tables []table) (create, drop []string) {
	names := namesOf(tables)
	for _, t := range tables {
		for _, key := range t.ForeignKeys {
			large := key.Table.Partitioned || w.status[key.Table.Name].Bytes >= scanBytes
			if key.Unindexed && large && !t.SkipTriggers && slices.Contains(names, key.To.Name) {
				index := catalog.Name{Schema: key.Table.Name.Schema, Name: fmt.Sprintf("ferry_swap_%d_%d", w.status[t.Name].OID, len(create))}
				create = append(create, "CREATE INDEX "+session.Quote(index.Name)+" ON "+key.Table.Name.SQL()+" ("+session.QuoteAll(key.Columns)+")")
				drop = append(drop, "DROP INDEX "+index.SQL())
			}
		}
	}
	return create, drop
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
