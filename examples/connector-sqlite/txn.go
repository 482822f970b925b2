package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"

	modernc "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/ferry-migrate/ferry/registry"
)

// txn is an attempt at a partition. It holds the file's one write lock, which keeps every other
// attempt out until it ends.
type txn struct {
	sink
	attempt registry.Attempt
	tx      *sql.Tx
	end     context.CancelFunc
}

func (s sink) Begin(ctx context.Context, attempt registry.Attempt) (registry.SinkTxn, error) {
	// ctx bounds the wait for the lock, but database/sql would tie the whole transaction to it.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	tx, err := s.pool.BeginTx(life, nil)
	if err != nil {
		end()
		return nil, s.classify(err)
	}
	t := &txn{sink: s, attempt: attempt, tx: tx, end: end}
	if s.ledger == nil {
		if err := t.checkUnwritten(ctx); err != nil {
			t.Abort(ctx)
			return nil, err
		}
	}
	return t, nil
}

func (t *txn) checkUnwritten(ctx context.Context) error {
	lease := t.attempt.Lease
	var receipt []byte
	err := t.tx.QueryRowContext(ctx, `select summary from _ferry_receipts where run = ? and flow = ? and part = ?`,
		lease.Run, lease.Flow, lease.Index).Scan(&receipt)
	if errors.Is(err, sql.ErrNoRows) {
		return t.attempt.CheckLease(ctx)
	}
	if err != nil {
		return t.classify(err)
	}
	committed := &registry.Committed{}
	if err := json.Unmarshal(receipt, &committed.Summary); err != nil {
		return err
	}
	return committed
}

func (t *txn) Write(ctx context.Context, rows []registry.Rows) error {
	if !t.attempt.Careful {
		return t.insertAll(ctx, rows)
	}
	if _, err := t.tx.ExecContext(ctx, `savepoint careful`); err != nil {
		return t.classify(err)
	}
	failure, ending := t.insertAll(ctx, rows), `release careful`
	if failure != nil {
		if registry.KindOf(failure) != registry.BadRecord {
			return failure
		}
		ending = `rollback to careful; release careful`
	}
	if _, err := t.tx.ExecContext(ctx, ending); err != nil {
		return t.classify(err)
	}
	return failure
}

func (t *txn) insertAll(ctx context.Context, rows []registry.Rows) error {
	for i, target := range t.attempt.Targets {
		if err := t.insert(ctx, target, rows[i].Batch); err != nil {
			return t.blame(target, err)
		}
	}
	return nil
}

func (t *txn) insert(ctx context.Context, target registry.TargetPlan, batch registry.Batch) error {
	names := make([]string, len(target.Columns))
	for i, c := range target.Columns {
		names[i] = c.Name
	}
	// OR ABORT overrides a table's own ON CONFLICT, which could drop or replace rows unseen.
	statement, err := t.tx.PrepareContext(ctx, `insert or abort into `+quote(target.Spec.Name)+
		` (`+quote(names...)+`) values (?`+strings.Repeat(`, ?`, len(names)-1)+`)`)
	if err != nil {
		return err
	}
	defer statement.Close()
	values := make([]any, len(names))
	// The driver would set up a watch on the context for each row, so it is checked for each batch.
	unwatched := context.WithoutCancel(ctx)
	for row := range batch.Rows {
		for i, c := range target.Columns {
			values[i] = encode(c.Type.Kind, batch.Columns[i], row)
		}
		if _, err := statement.ExecContext(unwatched, values...); err != nil {
			return err
		}
	}
	return nil
}

// blame tells a row that SQLite refused for its values from other failures.
func (t *txn) blame(target registry.TargetPlan, err error) error {
	if failure, ok := errors.AsType[*modernc.Error](err); ok {
		switch code := failure.Code(); {
		case code == codes.SQLITE_CONSTRAINT_PRIMARYKEY:
			return &registry.RowError{Target: target.Spec.Name, Duplicate: target.Key, Err: err}
		case code&0xff == codes.SQLITE_CONSTRAINT, code == codes.SQLITE_TOOBIG:
			return &registry.RowError{Target: target.Spec.Name, Err: err}
		}
	}
	return t.classify(err)
}

func (t *txn) Commit(ctx context.Context, summary registry.WriteSummary) error {
	defer t.Abort(ctx) // after a commit this only frees the context
	if err := t.recordDone(ctx, summary); err != nil {
		return err
	}
	return registry.Classify(registry.OutcomeUnknown, t.tx.Commit())
}

func (t *txn) recordDone(ctx context.Context, summary registry.WriteSummary) error {
	lease := t.attempt.Lease
	if t.ledger != nil {
		return t.ledger.RecordDone(ctx, t.tx, lease, summary)
	}
	receipt, err := json.Marshal(summary)
	if err != nil {
		return err
	}
	_, err = t.tx.ExecContext(ctx, `insert into _ferry_receipts (run, flow, part, summary) values (?, ?, ?, ?)`,
		lease.Run, lease.Flow, lease.Index, receipt)
	return t.classify(err)
}

func (t *txn) Abort(context.Context) {
	_ = t.tx.Rollback()
	t.end()
}
