package core

import (
	"context"
	"fmt"
)

// Changer is a sink that can put and delete rows by key. It offers [ModeSync], by [CompareThenWrite], and must be a [ReadBacker].
type Changer interface {
	// BeginChanges comes after Prepare and before Finish, in place of Begin. It gets all the synced targets that share a
	// flow or refer to each other. The engine compares again before any repeat, so no receipt is needed.
	BeginChanges(ctx context.Context, load Load) (ChangeTxn, error)
}

// ChangeTxn is a set of changes in progress. One goroutine calls Put and Delete, in any order, and then Commit or
// Abort. After a failed Commit it calls Abort too. target is an index into the load's Targets.
//
// Only the result has to satisfy the targets' constraints: rows may refer to each other in a circle, and swap unique
// values. A sink with transactions makes all of the changes or none. No change may cascade onto another row.
type ChangeTxn interface {
	// Put stores rows, with the columns of the target's plan. Each takes the place of the row with its key, if there is one,
	// and keeps what that had in other columns. A document is replaced whole.
	// The error may be [RefusedRows], after which the engine aborts.
	Put(ctx context.Context, target int, rows Batch) error
	// Delete removes the rows with these keys, which ReadBack gave: a column for each of the plan's Key, in its order.
	// If the system holds a deleted key equal to one that is put, the put row remains.
	// For a target with no key the batch has whole rows, and each removes one row that is equal to it.
	Delete(ctx context.Context, target int, keys Batch) error
	// Commit makes the changes durable. It returns [RefusedRows] for rows that would break a constraint, which may be rows
	// that were not put, such as the child of a deleted row. It returns a [Refusal] that names the rows which can't be
	// deleted or changed because a table outside the load refers to them.
	Commit(ctx context.Context) error
	// Abort undoes what it can and frees the connection, even if ctx has ended.
	Abort(ctx context.Context)
}

// RefusedRows is the error of a [ChangeTxn] that holds rows which the system won't store. Unlike with [Refused],
// the transaction can't go on. The engine aborts it, rejects those rows' records, and compares again. So the error
// need not list every such row, but each repeat costs a full read.
type RefusedRows []RefusedRow

// RefusedRow is one of [RefusedRows]. If a new row clashes with one that is not being changed, name the new one.
type RefusedRow struct {
	Target int
	// Key is one row, as Delete takes it.
	Key   Batch
	Cause *RowError
}

func (r RefusedRows) Error() string { return fmt.Sprintf("the sink refused %d rows", len(r)) }
