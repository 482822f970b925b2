package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	savepoint  = "SAVEPOINT ferry"
	release    = "RELEASE ferry"
	rollbackTo = "ROLLBACK TO ferry"
)

// request describes a transaction on some tables. holder is the process that must be their holder.
type request struct {
	owntables.Request
	holder string
	tables []table
	// anyShape accepts tables that were altered or made again since they were prepared.
	anyShape bool
	// pinned keeps the tables from being dropped, renamed or altered once they are confirmed.
	pinned bool
	// checkLease, if set, must also pass before a transaction that holds the locks is terminated.
	checkLease func(context.Context) error
}

// exclusive asks for the exclusive locks of tables.
func (s *Sink) exclusive(holder string, tables []table) request {
	r := request{holder: holder, tables: tables}
	r.Mode = s.mode(tables...)
	for _, t := range tables {
		r.Locks = append(r.Locks, owntables.TableLock(t.Name))
	}
	return r
}

// shared asks for the shared locks of tables, and the exclusive lock of a task.
func (s *Sink) shared(holder string, tables []table, task ...string) request {
	r := s.exclusive(holder, tables)
	for i, lock := range r.Locks {
		r.Locks[i] = lock.Shared()
	}
	r.Locks = append(r.Locks, owntables.Exclusive(append([]string{"task"}, task...)...))
	return r
}

// confirm returns nil if the tables are still the holder's, and as they were prepared.
func (r request) confirm(status map[catalog.Name]*owntables.Status) error {
	var all registry.Refusal
	for _, t := range r.tables {
		err := status[t.Name].State().Confirm(t.plan.Spec.Name, r.holder)
		if refusal, changed := errors.AsType[registry.Refusal](err); changed {
			all = append(all, refusal...)
		} else if err != nil {
			return err
		}
	}
	if len(all) == 0 || r.anyShape {
		return nil
	}
	return all
}

// confirmNow is confirm outside any transaction.
func (s *Sink) confirmNow(ctx context.Context, r request) error {
	status, err := s.lookUp(ctx, namesOf(r.tables))
	if err != nil {
		return err
	}
	return r.confirm(status)
}

// work is a transaction that holds the locks of some tables, with their status.
type work struct {
	*session.Tx
	status map[catalog.Name]*owntables.Status
	// results are those of the request's own statements.
	results []*pgconn.Result
}

// open begins a transaction in which the request's tables are confirmed.
func (s *Sink) open(ctx context.Context, r request, detail owntables.Detail) (*work, error) {
	names := namesOf(r.tables)
	if detail&owntables.Parts != 0 {
		names = withPartitions(r.tables)
	}
	var first []string
	if lift := lifted(r.tables); len(lift.Tables) > 0 {
		first, r.Mode.Restores = append(first, lift.SQL()), true
	}
	for i := 0; r.pinned && i < len(r.tables); i++ {
		first = append(first, "LOCK TABLE ONLY "+r.tables[i].Name.SQL()+" IN ACCESS SHARE MODE")
	}
	first = append(first, s.own.StatusSQL(names, owntables.Holding|detail))
	r.Then = append(first, r.Then...)
	r.Confirm = func(ctx context.Context) error {
		if err := s.confirmNow(ctx, r); err != nil || r.checkLease == nil {
			return err
		}
		return r.checkLease(ctx)
	}
	tx, results, err := s.own.Begin(ctx, r.Request)
	if session.HasCode(err, "42P01", "3F000", "42704") { // a table, a type or the sink's own tables are gone
		if why := s.confirmNow(ctx, r); why != nil {
			return nil, why
		}
	}
	if err != nil {
		return nil, err
	}
	status, err := s.own.ReadStatus(names, results[len(first)-1])
	if err == nil {
		err = r.confirm(status)
	}
	if err != nil {
		tx.Rollback(ctx)
		return nil, err
	}
	return &work{Tx: tx, status: status, results: results[len(first):]}, nil
}

func (w *work) exec(ctx context.Context, statements ...string) error {
	_, err := session.Exec(ctx, w.Tx, statements...)
	return session.Classify(err)
}

// commit runs statements and commits, in one round trip.
func (w *work) commit(ctx context.Context, statements ...string) error {
	defer w.Rollback(ctx)
	return w.exec(ctx, append(statements, "COMMIT")...)
}

// try runs statements, and takes them back if they fail, so that the transaction can go on.
func (w *work) try(ctx context.Context, statements ...string) error {
	_, err := session.Exec(ctx, w.Tx, slices.Concat([]string{savepoint}, statements, []string{release})...)
	return w.recoverFrom(ctx, err)
}

// recoverFrom goes back to the savepoint after an error, which it returns.
func (w *work) recoverFrom(ctx context.Context, err error) error {
	const syntaxError = "42601" // then nothing has run, not even the savepoint
	if err != nil && w.PgConn().TxStatus() == 'E' && !session.HasCode(err, syntaxError) {
		if _, undoErr := session.Exec(ctx, w.Tx, rollbackTo, release); undoErr != nil {
			return undoErr
		}
	}
	return err
}
