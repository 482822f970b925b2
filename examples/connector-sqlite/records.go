package sqlite

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

const createOwnTables = `
	create table if not exists _ferry_records (name text collate nocase primary key, record text not null);
	create table if not exists _ferry_receipts (
		run text, flow text, part integer, summary blob not null, primary key (run, flow, part))`

const (
	markerPrefix = "_ferry_identity_"
	// unmarked is the identity of every table that has no marker.
	unmarked = "unmarked"
)

// mark gives a table the identity that SQLite doesn't: a trigger with a random name, which goes
// when the table is dropped. It watches a column that does not exist, so it never fires.
func mark(ctx context.Context, tx *sql.Tx, name string) (*table, error) {
	t, err := describe(ctx, tx, name)
	if err == nil && t == nil {
		err = errors.New("the table `" + name + "` was dropped as the run began")
	}
	if err != nil || t.marker != "" {
		return t, err
	}
	t.marker = markerPrefix + rand.Text()
	_, err = tx.ExecContext(ctx, `create trigger `+t.marker+` after update of _ferry_nothing on `+quote(name)+` begin select 1; end`)
	return t, err
}

// shape is zero for a nil table.
func (t *table) shape() (shape registry.TargetShape) {
	if t == nil {
		return shape
	}
	shape.Identity = cmp.Or(t.marker, unmarked)
	for _, c := range t.columns {
		shape.Columns = append(shape.Columns, quote(c.name)+" "+c.declared)
	}
	return shape
}

// ownTables lists those of the sink's own tables that the file has. Format 1 had `_ferry_targets` in place of records.
func ownTables(ctx context.Context, tx *sql.Tx) ([]string, error) {
	return texts(ctx, tx, `select name from sqlite_schema where name in ('_ferry_records', '_ferry_receipts', '_ferry_targets') order by name`)
}

// inspect describes a target, but for its rows. The table is nil if it is absent.
func inspect(ctx context.Context, tx *sql.Tx, name string) (state registry.TargetState, t *table, err error) {
	if t, err = describe(ctx, tx, name); err != nil {
		return state, nil, err
	}
	state.TargetShape, state.Record.Target = t.shape(), fold(name)
	own, err := ownTables(ctx, tx)
	if slices.Contains(own, "_ferry_records") {
		var stored []string
		if stored, err = texts(ctx, tx, `select record from _ferry_records where name = ?`, name); len(stored) > 0 {
			return state, t, json.Unmarshal([]byte(stored[0]), &state.Record)
		}
	}
	if err == nil && slices.Contains(own, "_ferry_targets") {
		// Format 1 noted only the run that had prepared a target.
		var runs []string
		if runs, err = texts(ctx, tx, `select run from _ferry_targets where name = ?`, name); len(runs) > 0 {
			state.Record.Run, state.Record.Prepared = runs[0], &registry.TargetShape{Identity: unmarked, Columns: state.Columns}
		}
	}
	return state, t, err
}

// confirm comes before every change to a target, with the write lock held.
func confirm(ctx context.Context, tx *sql.Tx, target registry.TargetPlan, holder string) (registry.TargetState, *table, error) {
	state, t, err := inspect(ctx, tx, target.Spec.Name)
	if err == nil {
		err = state.Confirm(target.Spec.Name, holder)
	}
	return state, t, err
}

func (s sink) Inspect(ctx context.Context, requests []registry.InspectRequest) ([]registry.TargetState, error) {
	states := make([]registry.TargetState, len(requests))
	for i, request := range requests {
		states[i].Record.Target = fold(request.Name) // in case there is no file
	}
	return states, s.view(ctx, func(tx *sql.Tx) (err error) {
		for i, request := range requests {
			var t *table
			if states[i], t, err = inspect(ctx, tx, request.Name); err == nil && t != nil {
				states[i].Rows, err = countUpTo(ctx, tx, t.name, request.Count)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// SwapRecords waits for the write lock, so no transaction of an earlier holder is open when it
// returns. SQLite can't end another process's transaction: while a frozen one is open, this fails as transient.
func (s sink) SwapRecords(ctx context.Context, records []registry.TargetRecord) error {
	return s.update(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, createOwnTables); err != nil {
			return err
		}
		for _, record := range records {
			state, _, err := inspect(ctx, tx, record.Target)
			if err != nil {
				return err
			}
			if state.Record.Turn != record.Turn-1 {
				return registry.ErrRecordChanged
			}
			if err := storeRecord(ctx, tx, record); err != nil {
				return err
			}
		}
		return nil
	})
}

func storeRecord(ctx context.Context, tx *sql.Tx, record registry.TargetRecord) error {
	encoded, err := json.Marshal(record)
	if err == nil {
		_, err = tx.ExecContext(ctx, `replace into _ferry_records (name, record) values (?, ?)`, record.Target, string(encoded))
	}
	return err
}

func (s sink) Records(ctx context.Context) (records []registry.TargetRecord, _ error) {
	err := s.view(ctx, func(tx *sql.Tx) error {
		own, err := ownTables(ctx, tx)
		if err != nil {
			return err
		}
		query := `select '' collate nocase where 0`
		for _, table := range own {
			if table != "_ferry_receipts" {
				query += ` union select name from ` + table
			}
		}
		names, err := texts(ctx, tx, query)
		for i := 0; err == nil && i < len(names); i++ {
			var state registry.TargetState
			state, _, err = inspect(ctx, tx, names[i])
			records = append(records, state.Record)
		}
		return err
	})
	return records, err
}

func (s sink) PlanClean(ctx context.Context) (statements []string, _ error) {
	err := s.view(ctx, func(tx *sql.Tx) error {
		own, err := ownTables(ctx, tx)
		if err != nil {
			return err
		}
		for _, name := range own {
			statements = append(statements, "DROP TABLE IF EXISTS "+quote(name))
		}
		markers, err := texts(ctx, tx, `select name from sqlite_schema where type = 'trigger' and name glob ?`, markerPrefix+"*")
		for _, name := range markers {
			statements = append(statements, "DROP TRIGGER IF EXISTS "+quote(name))
		}
		return err
	})
	return statements, err
}

func (s sink) Clean(ctx context.Context) error {
	statements, err := s.PlanClean(ctx)
	if err != nil || len(statements) == 0 {
		return err
	}
	return s.update(ctx, func(tx *sql.Tx) error { return execAll(ctx, tx, statements) })
}
