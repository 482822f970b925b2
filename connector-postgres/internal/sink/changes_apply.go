package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// step is when and how a row changes. A unique index checks each row as it is written, so
// a row that gives up a value must go before the one that takes it.
type step int

const (
	stepDelete      step = iota
	stepUpdateFirst      // another row takes one of its unique values
	stepUpdate
	stepInsert
	// stepReinsert deletes a row at the start, and inserts it at the end with all of its columns.
	// It is for a row that both gives and takes a unique value, or gets another identity value.
	stepReinsert
)

const (
	uniqueViolation    = "23505"
	exclusionViolation = "23P01"
)

// apply commits the changes, or refuses rows.
func (c *changes) apply(ctx context.Context) error {
	failure := c.tryCommit(ctx)
	for ordered := false; ; ordered = true {
		server := serverErrorOf(failure)
		if server == nil || !isRowsFault(server, false) || c.PgConn().TxStatus() != 'T' {
			return c.explain(failure)
		}
		if err := c.diagnose(ctx, server); err != nil || len(c.refused) > 0 {
			return err
		}
		if ordered || !session.HasCode(server, uniqueViolation, exclusionViolation) {
			return c.blameRows(ctx, server)
		}
		if err := c.order(ctx); err != nil {
			return err
		}
		failure = c.tryCommit(ctx)
	}
}

func serverErrorOf(err error) *pgconn.PgError {
	server, _ := errors.AsType[*pgconn.PgError](err)
	return server
}

func (c *changes) explain(err error) error {
	var tables []table
	for _, t := range c.changed() {
		tables = append(tables, t.table)
	}
	return explain("syncing", tables, session.Classify(err))
}

// tryCommit makes the changes and commits. If the server refuses them, the transaction can go on.
func (c *changes) tryCommit(ctx context.Context) error {
	postponed, err := c.keysToPostpone(ctx)
	if err != nil {
		return err
	}
	var drops, parts, after []string
	for _, key := range postponed {
		drops, after = append(drops, target.DropConstraint(key.Table.Name, key.Name)), append(after, key.Add(false))
	}
	after = append(after, "SET LOCAL default_statistics_target TO DEFAULT")
	for _, t := range c.changed() {
		steps, err := c.stepsOf(ctx, t)
		if err != nil {
			return err
		}
		parts = append(parts, t.parts(steps, "true")...)
		if rows := t.family[0].Size.Rows; rows >= 0 && !t.Partitioned && t.puts.rows+t.deletes.rows > rows/10 { // when autovacuum would
			after = append(after, "ANALYZE "+t.Name.SQL())
		}
	}
	err = c.commitAfter(ctx, slices.Concat([]string{savepoint}, drops, oneStatement(parts), after))
	if err == nil {
		c.Rollback(ctx)
		return nil
	}
	return c.recoverFrom(ctx, err)
}

// oneStatement runs the parts, and has every constraint checked.
func oneStatement(parts []string) []string {
	if len(parts) == 0 {
		return nil
	}
	return []string{"WITH " + strings.Join(parts, ",\n") + " SELECT", runChecks}
}

// stepsOf returns the steps that have rows. Running an empty one would still fire statement triggers.
func (c *changes) stepsOf(ctx context.Context, t *change) (steps []step, err error) {
	results, err := session.Exec(ctx, c.Tx, fmt.Sprintf("SELECT %s FROM %s UNION SELECT %d FROM %s WHERE number IS NULL", stepOf, t.fresh(), stepDelete, t.old()))
	if err != nil {
		return nil, err
	}
	for _, row := range results[0].Rows {
		number, _ := strconv.Atoi(string(row[0])) // the server printed it
		steps = append(steps, step(number))
	}
	return steps, nil
}

// parts returns a target's data-modifying queries for the WITH clause of the one statement. among is a condition that selects
// puts, under the alias t. Each query reads the result of the one before, which makes the server run them in order.
func (t *change) parts(steps []step, among string) (parts []string) {
	last := ""
	add := func(s step, sql string) {
		if !slices.Contains(steps, s) {
			return
		}
		if last != "" {
			sql += " AND (SELECT count(*) FROM " + last + ") >= 0"
		}
		last = fmt.Sprintf("part_%d_%d", t.place, len(parts))
		parts = append(parts, last+" AS ("+sql+" RETURNING 1)")
	}
	fresh := func(s step) string { return fmt.Sprintf("%s t WHERE t.%s = %d AND %s", t.fresh(), stepOf, s, among) }
	replaced := " AND " + isRow("r", "t."+tableOID, "t."+rowID)
	var written, whole, assignments []string
	for _, column := range t.family[0].Columns {
		if column.Generated != "" {
			continue
		}
		if whole = append(whole, column.Name); t.written(column.Name) == nil {
			continue
		}
		if written = append(written, column.Name); column.Identity != "a" {
			assignments = append(assignments, session.Quote(column.Name)+" = t."+session.Quote(column.Name))
		}
	}
	add(stepDelete, "DELETE FROM "+t.Rows()+" r USING "+t.old()+" o WHERE o.number IS NULL AND "+isRow("r", "o.rel", "o.tid"))
	add(stepReinsert, "DELETE FROM "+t.Rows()+" r USING "+fresh(stepReinsert)+replaced)
	for _, s := range []step{stepUpdateFirst, stepUpdate} {
		if len(assignments) > 0 {
			add(s, "UPDATE "+t.Rows()+" r SET "+strings.Join(assignments, ", ")+" FROM "+fresh(s)+replaced)
		}
	}
	add(stepReinsert, insertSQL(t.Relation, whole, fresh(stepReinsert)))
	add(stepInsert, insertSQL(t.Relation, written, fresh(stepInsert)))
	return parts
}

// blameRows is the last resort, for an error that no query can explain, such as a trigger's or a policy's. It bisects each
// target's puts.
func (c *changes) blameRows(ctx context.Context, failure *pgconn.PgError) error {
	for _, l := range c.links {
		if failure.Code == foreignKeyViolation && failure.ConstraintName == l.Name && l.from.change == nil {
			return registry.Refusal{l.to.problem(referrerHelp,
				"rows of `%s` can't be deleted or changed: %s", l.to.plan.Spec.Name, describe(failure))}
		}
	}
	// A valid row can break a foreign key when it is tried without the others. So a row is blamed only if it fails with the original
	// error.
	same := func(err *pgconn.PgError) bool {
		return err.Code == failure.Code && err.ConstraintName == failure.ConstraintName
	}
	for _, t := range c.changed() {
		steps, err := c.stepsOf(ctx, t)
		if err != nil {
			return err
		}
		steps = slices.DeleteFunc(steps, func(s step) bool { return s == stepDelete })
		if err := c.isolate(ctx, t, "", func(among string) []string { return oneStatement(t.parts(steps, among)) }, same); err != nil {
			return err
		}
	}
	if len(c.refused) == 0 {
		return c.explain(failure)
	}
	return nil
}

// clearVanished resets the columns whose fields no document has any longer, in all rows of the synced tables. The flow doesn't
// give those columns, so the sync's comparison would never notice their old values.
func (s *Sink) clearVanished(ctx context.Context, load registry.Load, tables []table) error {
	for _, t := range only(tables, func(t table) bool { return t.plan.Spec.Mode == registry.ModeSync && len(t.Cleared) > 0 }) {
		one := []table{t}
		request := s.exclusive(load.Holder, one)
		request.Mode = s.writingMode(one)
		w, err := s.open(ctx, request, 0)
		if err != nil {
			return err
		}
		conditions, err := unwrittenConditions(ctx, w.Tx, w.status[t.Name].OID, "attname = ANY ("+session.TextArray(t.Cleared)+")")
		if err != nil {
			w.Rollback(ctx)
			return session.Classify(err)
		}
		defaults := strings.Repeat(", DEFAULT", len(t.Cleared))[2:]
		sql := "UPDATE " + t.Rows() + " SET (" + session.QuoteAll(t.Cleared) + ") = ROW(" + defaults + ") WHERE " + strings.Join(conditions, " OR ")
		if err := w.commit(ctx, sql); err != nil {
			return explain("clearing columns of", one, err)
		}
	}
	return nil
}
