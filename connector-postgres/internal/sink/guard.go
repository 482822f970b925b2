package sink

import (
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// An upsert by id_for must not overwrite an application's rows. So before a statement replaces or deletes rows, they are locked
// and shown to a [registry.RowGuard], which may refuse. Another session can still insert a row in between. If the statement then
// changes more rows than the guard has seen, the partition is rolled back and repeated. The same is done if reading the rows
// back by key finds one that was neither written nor shown, since the guard would take another session's row for ferry's.

// An upsert's command tag doesn't tell updates from inserts, so it counts its updates in a setting.
const (
	resetReplaced = "SET LOCAL ferry.replaced = 0"
	countReplaced = "set_config('ferry.replaced', (current_setting('ferry.replaced')::bigint + 1)::text, true) IS NOT NULL"
	showReplaced  = "SHOW ferry.replaced"
)

// errRowAdded makes the engine repeat the partition. The guard then sees the new row.
var errRowAdded = registry.Classify(registry.Transient, errors.New("another session added a row with one of the partition's keys"))

// withFreshKeys is the FROM and WHERE of the table's rows that have the key of a row in the scratch table.
func (l *loader) withFreshKeys() string {
	key := session.QuoteAll(l.plan.Key)
	return "FROM " + l.Rows() + " WHERE (" + key + ") IN (SELECT " + key + " FROM " + l.fresh() + " t)"
}

// makeGuarded makes a move if the guard allows it.
func (a *attempt) makeGuarded(ctx context.Context, m move) error {
	shown, err := a.showWhole(ctx, m.loader, m.replaces+" FOR NO KEY UPDATE", func(content []byte) error { return m.loader.guard.Check(ctx, content) })
	if err != nil {
		return err
	}
	changed, err := a.makeMoves(ctx, []move{{loader: m.loader, sql: resetReplaced}, m})
	if err == nil && m.stores {
		changed, err = a.replaced(ctx)
		m.loader.ownRows += shown // DO NOTHING or a trigger may have left these alone
	}
	if err == nil && changed > shown {
		return errRowAdded
	}
	return err
}

func (a *attempt) replaced(ctx context.Context) (int64, error) {
	results, err := session.Exec(ctx, a.Tx, showReplaced)
	if err != nil {
		return 0, session.Classify(err)
	}
	return strconv.ParseInt(string(results[0].Rows[0][0]), 10, 64)
}

// noteWritten shows the guard the rows that were just written, as the target now has them, with the values that the server filled
// in.
func (a *attempt) noteWritten(ctx context.Context, l *loader) error {
	if l.guard == nil {
		return nil
	}
	if l.Merges {
		return a.note(ctx, l, l.guard, l.withFreshKeys(), l.ownRows)
	}
	children := a.oldChildren(l) // the old ones are gone, so this finds the new ones
	if children == "" {
		return nil
	}
	return a.note(ctx, l, l.guard, children+" AND "+writtenHere, math.MaxInt64)
}

// writtenHere is the condition that this transaction wrote a row, perhaps under a savepoint: no other unfinished transaction's rows
// are visible. age counts back from this transaction's id, which gives xmin the 64 bits that pg_xact_status needs.
const writtenHere = "CASE WHEN age(xmin) < 0 THEN pg_xact_status((pg_current_xact_id()::text::bigint - age(xmin))::text::xid8) = 'in progress' ELSE age(xmin) = 0 END"

// note tells a guard that some rows are ferry's, unless there are more of them than atMost.
func (w *work) note(ctx context.Context, l *loader, guard registry.RowGuard, from string, atMost int64) error {
	found, err := w.showWhole(ctx, l, from, func(content []byte) error {
		guard.Note(content)
		return nil
	})
	if err == nil && found > atMost {
		return errRowAdded // nothing that was noted has been saved
	}
	return err
}

// askGuards shows each guard the rows that the changes will replace or delete. findRows has locked them.
// A row that another session adds later is not replaced: the insert clashes with it.
func (c *changes) askGuards(ctx context.Context) error {
	for _, t := range c.changed() {
		if t.guard == nil {
			continue
		}
		_, err := c.showWhole(ctx, t.puts.loader, "FROM "+t.Rows()+" r WHERE (tableoid, ctid) IN (SELECT rel, tid FROM "+t.old()+")", func(content []byte) error { return t.guard.Check(ctx, content) })
		if err != nil {
			return err
		}
	}
	return nil
}

// commitAfter runs the statements that make the changes, has the guards save the new rows, and commits.
// With no guard, that is one round trip.
func (c *changes) commitAfter(ctx context.Context, statements []string) error {
	for _, t := range c.changed() {
		if t.guard == nil || len(t.plan.Key) == 0 || t.puts.rows == 0 {
			continue
		}
		if statements != nil {
			if _, err := session.Exec(ctx, c.Tx, statements...); err != nil {
				return err
			}
			statements = nil
		}
		err := c.note(ctx, t.puts.loader, t.guard, t.puts.withFreshKeys(), t.puts.rows)
		if err == nil {
			err = t.guard.Save(ctx)
		}
		if err != nil {
			return err
		}
	}
	_, err := session.Exec(ctx, c.Tx, append(statements, "COMMIT")...)
	return err
}

// showWhole visits the content of some rows, as ScanRows gives it, and counts them.
func (w *work) showWhole(ctx context.Context, l *loader, from string, visit func(content []byte) error) (count int64, err error) {
	pin, unpin := session.PinFormats()
	if err := w.exec(ctx, pin...); err != nil {
		return 0, err
	}
	query := selectWhole(w.PgConn(), w.status[l.Name])
	rows := w.PgConn().ExecParams(ctx, query.SQL+from, nil, nil, nil, query.ResultFormats)
	refusal := eachContent(rows, "", func(_ int64, content []byte) error {
		count++
		return visit(content)
	})
	if _, err := rows.Close(); err != nil {
		return 0, l.blame(err, "")
	}
	if refusal != nil {
		return 0, refusal
	}
	return count, w.exec(ctx, unpin...)
}
