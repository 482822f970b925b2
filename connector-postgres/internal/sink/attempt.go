package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// With one target, rows are streamed once streamBytes are buffered. Several targets share the connection and need a COPY each,
	// which costs a round trip, so they are sent once turnBytes are buffered.
	streamBytes = 64 << 10
	turnBytes   = 2 << 20

	deferChecks = "SET CONSTRAINTS ALL DEFERRED"
	runChecks   = "SET CONSTRAINTS ALL IMMEDIATE"
)

// attempt implements [registry.SinkTxn].
type attempt struct {
	*work
	sink    *Sink
	lease   registry.Lease
	careful bool
	// loaders are in the order of the attempt's targets. ordered has the same ones, with parents before their children.
	loaders, ordered []*loader
	// indirect means that COPY fills temporary tables, and that the statements in moves then store the rows.
	indirect bool
	moves    []move
	deferred bool
	stream   *stream
	// failure is the error after which nothing may be committed.
	failure error
}

// Begin implements [registry.Sink].
func (s *Sink) Begin(ctx context.Context, spec registry.Attempt) (registry.SinkTxn, error) {
	tables, err := s.tablesOf(spec.Targets)
	if err != nil {
		return nil, err
	}
	a := &attempt{sink: s, lease: spec.Lease, careful: spec.Careful}
	a.indirect = spec.Guards != nil
	for _, t := range tables {
		a.indirect, a.deferred = a.indirect || t.Indirect(), a.deferred || t.Deferred
	}
	request := s.shared(spec.Holder, tables, spec.Lease.Run, "partition", spec.Lease.Flow, strconv.Itoa(spec.Lease.Index))
	request.Mode, request.checkLease, request.pinned = s.writingMode(tables), spec.CheckLease, true
	if s.ledger == nil {
		request.Then = []string{s.own.FindReceipt(spec.Lease.PartitionID)}
	}
	for i, t := range tables {
		a.loaders = append(a.loaders, newLoader(t, i, a.indirect))
		if spec.Guards != nil {
			a.loaders[i].guard = spec.Guards[i]
		}
		if a.indirect {
			request.Then = append(request.Then, a.loaders[i].createScratch())
		}
	}
	if a.deferred {
		request.Then = append(request.Then, deferChecks)
	}
	if a.work, err = s.open(ctx, request, 0); err != nil {
		return nil, err
	}
	if err := a.checkTurn(ctx, spec); err != nil {
		a.Rollback(ctx)
		return nil, err
	}
	for _, l := range a.loaders {
		l.into = s.destination(a.work, l.table)
	}
	a.ordered = parentsFirst(a.loaders)
	if a.indirect {
		a.moves = a.planMoves()
	}
	return a, nil
}

// checkTurn fails if the partition is already written, or if another process has its lease. The caller holds the partition's lock.
// With a ledger, the commit checks both instead.
func (a *attempt) checkTurn(ctx context.Context, spec registry.Attempt) error {
	if a.sink.ledger != nil {
		return nil
	}
	if receipts := a.results[0].Rows; len(receipts) > 0 {
		var committed registry.Committed
		if err := json.Unmarshal(receipts[0][0], &committed.Summary); err != nil {
			return fmt.Errorf("reading the partition's receipt: %w", err)
		}
		return &committed
	}
	if spec.CheckLease == nil {
		return nil
	}
	return spec.CheckLease(ctx)
}

// parentsFirst puts each loader after those that it has an enforced foreign key to. A cycle is broken at an arbitrary place.
func parentsFirst(loaders []*loader) (ordered []*loader) {
	seen := map[*loader]bool{}
	var visit func(*loader)
	visit = func(l *loader) {
		if seen[l] {
			return
		}
		seen[l] = true
		for _, other := range loaders {
			if slices.ContainsFunc(l.plan.References, func(r registry.Reference) bool { return r.Enforced && r.Target == other.plan.Spec.Name }) {
				visit(other)
			}
		}
		ordered = append(ordered, l)
	}
	for _, l := range loaders {
		visit(l)
	}
	return ordered
}

// Write implements [registry.SinkTxn].
func (a *attempt) Write(ctx context.Context, rows []registry.Rows) error {
	if a.failure != nil {
		return a.failure
	}
	size := 0
	for i, l := range a.loaders {
		l.encode(rows[i].Batch)
		size += len(l.buffer)
	}
	switch {
	case a.careful:
		return a.writeCarefully(ctx)
	case len(a.loaders) == 1 && size >= streamBytes:
		a.failure = a.feed(ctx)
	case size >= turnBytes:
		a.failure = a.copyAll(ctx)
	}
	return a.failure
}

func (a *attempt) writeCarefully(ctx context.Context) error {
	err := a.exec(ctx, savepoint)
	if err == nil {
		err = a.store(ctx)
	}
	closing := []string{release, deferChecks}
	if err != nil {
		closing = []string{rollbackTo, release}
	} else if a.indirect {
		for _, l := range a.loaders {
			closing = append(closing, "TRUNCATE "+l.scratch)
		}
	}
	for _, l := range a.loaders {
		l.reset()
		l.unstored = 0
	}
	if a.failure = err; err == nil || registry.KindOf(err) == registry.BadRecord {
		a.failure = a.exec(ctx, closing...)
	}
	if a.failure != nil {
		return a.failure
	}
	return err
}

// feed hands the one target's rows to a COPY that stays open.
func (a *attempt) feed(ctx context.Context) error {
	l := a.loaders[0]
	if a.stream == nil {
		a.stream = openStream(ctx, a.PgConn(), l.copySQL())
	}
	err := a.stream.write(ctx, l.buffer)
	l.empty()
	return l.blame(err, "")
}

// copyAll sends what is buffered, and ends the stream if there is one.
func (a *attempt) copyAll(ctx context.Context) error {
	for _, l := range a.ordered {
		if err := l.blame(l.copy(ctx, a.PgConn(), a.stream), ""); err != nil {
			return err
		}
	}
	a.stream = nil
	return nil
}

// store puts all the rows so far in their tables, and has every constraint checked.
func (a *attempt) store(ctx context.Context) error {
	if err := a.copyAll(ctx); err != nil {
		return err
	}
	if err := a.move(ctx); err != nil {
		return err
	}
	if a.deferred {
		if _, err := session.Exec(ctx, a.Tx, runChecks); err != nil {
			return a.blameAny(err)
		}
	}
	for _, l := range a.loaders {
		if err := a.noteWritten(ctx, l); err != nil {
			return err
		}
		// A trigger may skip an update that changes nothing. Verification compares those rows by key.
		if !l.Merges {
			l.missing += l.unstored
		}
		l.unstored = 0
	}
	return nil
}

// Commit implements [registry.SinkTxn].
func (a *attempt) Commit(ctx context.Context, summary registry.WriteSummary) error {
	if a.failure == nil && !a.careful {
		a.failure = a.store(ctx)
	}
	if a.failure == nil {
		a.failure = a.saveReceipt(ctx, summary)
	}
	if a.failure != nil {
		return a.failure
	}
	a.failure = errors.New("the attempt has ended")
	err := session.ClassifyCommit(a.Tx.Commit(ctx))
	if registry.KindOf(err) == registry.Permanent {
		return a.blameAny(err) // a deferred check that was added after the plan was made
	}
	return err
}

func (a *attempt) saveReceipt(ctx context.Context, summary registry.WriteSummary) error {
	var shortfalls []string
	for _, l := range a.loaders {
		if l.guard != nil {
			if err := l.guard.Save(ctx); err != nil {
				return err
			}
		}
		if l.missing > 0 {
			shortfalls = append(shortfalls, a.sink.own.Shortfall(a.lease.PartitionID, l.Name, l.missing))
		}
	}
	if err := a.exec(ctx, shortfalls...); err != nil {
		return err
	}
	if a.sink.ledger != nil {
		return session.Classify(a.sink.ledger.RecordDone(ctx, a.Conn, a.lease, summary))
	}
	receipt, err := a.sink.own.Receipt(a.lease.PartitionID, summary)
	if err != nil {
		return err
	}
	return a.exec(ctx, receipt)
}

// Abort implements [registry.SinkTxn].
func (a *attempt) Abort(ctx context.Context) {
	if a.stream != nil {
		a.stream.abort()
		a.stream = nil
	}
	a.Rollback(ctx)
}
