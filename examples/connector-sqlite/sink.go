package sqlite

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/ferry-migrate/ferry/registry"
)

type sink struct {
	database
	// ledger is nil unless this connection holds the state.
	ledger registry.Ledger[*sql.Tx]
}

// A receipt commits with a partition's rows, so that a repeat finds it and writes nothing.
const bookkeeping = `
	create table if not exists _ferry_targets (name text collate nocase primary key, run text not null);
	create table if not exists _ferry_receipts (
		run text, flow text, part integer, summary blob not null, primary key (run, flow, part))`

func (s sink) Caps() registry.SinkCaps {
	strategy := registry.DeletePartitionThenInsert
	if s.ledger != nil {
		strategy = registry.TxnWithState
	}
	return registry.SinkCaps{
		Modes:        []registry.Mode{registry.ModeInsert, registry.ModeAppend},
		Strategies:   []registry.Strategy{strategy},
		SingleWriter: true,
	}
}

func (s sink) Prepare(ctx context.Context, load registry.Load, committed map[string]int64) error {
	return s.classify(s.prepare(ctx, load, committed))
}

func (s sink) prepare(ctx context.Context, load registry.Load, committed map[string]int64) error {
	// This creates the file. With a write-ahead log, no reader can hold up a commit.
	creator := sql.OpenDB(opener{path: s.path, create: true})
	defer creator.Close()
	if _, err := creator.ExecContext(ctx, `pragma journal_mode = wal`); err != nil {
		return err
	}
	tx, err := creator.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, bookkeeping); err != nil {
		return err
	}

	var refusal registry.Refusal
	for _, target := range load.Targets {
		name := target.Spec.Name
		change, err := take(ctx, tx, load.Run, target, committed[name])
		if err != nil {
			return err
		}
		if change != "" {
			refusal = append(refusal, registry.Problem{
				Subject: name, Message: fmt.Sprintf("the table `%s` %s", name, change), Help: "start a new run",
			})
		}
	}
	if refusal != nil {
		return refusal
	}
	return tx.Commit()
}

// take makes a target the run's, or says how it has changed since the run last saw it.
func take(ctx context.Context, tx *sql.Tx, run string, target registry.TargetPlan, committed int64) (change string, err error) {
	name := target.Spec.Name
	var ours, exists bool
	err = tx.QueryRowContext(ctx, `select
		exists (select 1 from _ferry_targets where name = ?1 and run = ?2),
		exists (select 1 from sqlite_schema where name = ?1 collate nocase and type = 'table')`, name, run).Scan(&ours, &exists)
	var rows int64
	if err == nil && exists {
		rows, err = countUpTo(ctx, tx, name, committed+1)
	}
	switch {
	case err != nil:
		return "", err
	case !exists && (ours || target.Exists):
		return "is gone", nil
	case rows < committed:
		return fmt.Sprintf("has %d rows, but this run committed %d", rows, committed), nil
	case ours:
		return "", nil
	case exists && !target.Exists, rows > 0 && target.Spec.Mode == registry.ModeInsert:
		return "was made or filled by someone else since this run was planned", nil
	}
	for _, statement := range target.Before {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return "", err
		}
	}
	_, err = tx.ExecContext(ctx, `replace into _ferry_targets (name, run) values (?, ?)`, name, run)
	return "", err
}

// Finish has nothing to do: the tables were made with their keys.
func (sink) Finish(context.Context, registry.Load) error { return nil }

func (s sink) PartitionTarget(ctx context.Context, target registry.TargetPlan, goal registry.PartitionGoal) ([]registry.Partition, error) {
	return s.partition(ctx, target.Spec.Name, 0, goal.Rows)
}

func (s sink) ReadBack(
	ctx context.Context, target registry.TargetPlan, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error,
) error {
	request := registry.ReadRequest{Entity: registry.Entity{Name: target.Spec.Name}, Partition: part, Limits: limits}
	for _, c := range target.Columns {
		request.Selections = append(request.Selections, registry.Selection{Path: []string{c.Name}, Type: c.Type})
	}
	return s.read(ctx, request, emit)
}
