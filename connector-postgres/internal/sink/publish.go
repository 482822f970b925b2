package sink

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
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
	if err := s.publish(ctx, load, tables); err != nil {
		return explain("publishing", tables, err)
	}
	err = inChunks(only(tables, func(t table) bool { return t.Staged }), func(chunk []table) error { return s.dropStaging(ctx, load, chunk) })
	if err == nil {
		err = s.dropSwapIndexes(ctx, tables)
	}
	return explain("publishing", tables, err)
}

func (s *Sink) publish(ctx context.Context, load registry.Load, tables []table) error {
	request := s.exclusive(load.Holder, tables)
	request.Mode, request.pinned = s.writingMode(tables), true
	w, err := s.open(ctx, request, owntables.Parts)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	if tables = only(tables, func(t table) bool { return s.destination(w, t) != t.Relation }); len(tables) == 0 {
		return nil
	}
	referrers, err := w.lockForDeleting(ctx, tables)
	if err != nil {
		return err
	}
	var refusal registry.Refusal
	for _, r := range referrers {
		refusal = append(refusal, r.to.problem("remove those rows and resume, or start a new run with `mode: sync`",
			"the rows of `%s` can't be replaced, as `%s` now refers to them", r.to.plan.Spec.Name, r.from))
	}
	if len(refusal) > 0 {
		return refusal
	}
	return s.swapRows(ctx, w, tables)
}

func (s *Sink) swapRows(ctx context.Context, w *work, tables []table) error {
	filled, err := withRows(ctx, w.Tx, tables)
	if err != nil {
		return session.Classify(err)
	}
	var inserts, counts []string
	for _, t := range tables {
		inserts = append(inserts, insertSQL(t.Relation, t.Publish, s.staging(t.Name).Name.SQL()))
	}
	// A foreign key's check may choose a sequential scan because it expects an early match. Here it would read all the deleted rows
	// first.
	swap := slices.Concat(w.createSwapIndexes(tables), []string{"SET LOCAL enable_seqscan = off", deferChecks}, deleteAll(filled), []string{together(inserts), runChecks})
	mark := s.own.MarkPublished(namesOf(tables))
	firing := only(tables, func(t table) bool { return t.Fires })
	if len(firing) == 0 {
		return w.commit(ctx, append(swap, mark)...)
	}
	for _, t := range firing {
		counts = append(counts, "SELECT (SELECT count(*) FROM "+t.Rows()+"), count(*) FROM "+s.staging(t.Name).Name.SQL())
	}
	results, err := session.Exec(ctx, w.Tx, append(swap, counts...)...)
	if err != nil {
		return session.Classify(err)
	}
	for i, t := range firing {
		if row := results[len(swap)+i].Rows[0]; string(row[0]) != string(row[1]) {
			return registry.Refusal{t.problem("set `triggers: skip` on the connection and start a new run, or mend the trigger and resume",
				"the old rows of `%s` stay, as its triggers or rules would leave it with %s rows in place of the %s that were loaded", t.plan.Spec.Name, row[0], row[1])}
		}
	}
	return w.commit(ctx, mark)
}

// withRows leaves out the tables that are empty. A publication may forbid a DELETE even on those.
func withRows(ctx context.Context, tx *session.Tx, tables []table) (filled []table, err error) {
	queries := make([]string, len(tables))
	for i, t := range tables {
		queries[i] = "SELECT 1 FROM " + t.Rows() + " LIMIT 1"
	}
	results, err := session.Exec(ctx, tx, queries...)
	for i, result := range results {
		if len(result.Rows) > 0 {
			filled = append(filled, tables[i])
		}
	}
	return filled, err
}

// dropStaging has a transaction of its own, because the swap would otherwise need far more locks.
func (s *Sink) dropStaging(ctx context.Context, load registry.Load, tables []table) error {
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), 0)
	if err != nil {
		return err
	}
	var statements []string
	for _, t := range tables {
		statements = append(statements, "DROP TABLE IF EXISTS "+s.staging(t.Name).Name.SQL(), "ANALYZE "+t.Name.SQL())
	}
	return w.commit(ctx, statements...)
}

// swapIndexes lists the temporary indexes that the swap may build: one for each unindexed foreign key among the tables. Without
// it, deleting each parent row would scan the child table.
func swapIndexes(tables []table) iter.Seq2[catalog.Name, target.ForeignKey] {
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

func (w *work) createSwapIndexes(tables []table) (statements []string) {
	for index, key := range swapIndexes(tables) {
		if key.Table.Partitioned || key.To.Partitioned || float64(w.status[key.Table.Name].Bytes)*float64(w.status[key.To.Name].Bytes) >= scanLimit {
			statements = append(statements, "CREATE INDEX IF NOT EXISTS "+session.Quote(index.Name)+" ON "+key.Table.Name.SQL()+" ("+session.QuoteAll(key.Columns)+")")
		}
	}
	return statements
}

// dropSwapIndexes locks one table at a time, and briefly, so that it can't deadlock with readers.
func (s *Sink) dropSwapIndexes(ctx context.Context, tables []table) error {
	for index := range swapIndexes(tables) {
		err := s.db.InTx(ctx, session.Mode{LockTimeout: time.Second}, func(tx *session.Tx) error {
			// The COMMIT goes along, so that a process that freezes can't hold the lock.
			_, err := session.Exec(ctx, tx, "DROP INDEX IF EXISTS "+index.SQL(), "COMMIT")
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteAll returns one statement, or none for no tables.
func deleteAll(tables []table) []string {
	if len(tables) == 0 {
		return nil
	}
	deletes := make([]string, len(tables))
	for i, t := range tables {
		deletes[i] = "DELETE FROM " + t.Rows()
	}
	return []string{together(deletes)}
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
