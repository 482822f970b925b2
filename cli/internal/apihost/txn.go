package apihost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// txn is an attempt at a partition. Nothing in it can be rolled back. A repeat is safe because each row has an
// entry in the send log.
type txn struct {
	*Sink
	target  *liveTarget
	attempt core.Attempt
	builder builder
	// seen counts the partition's rows so far, by key.
	seen map[core.EntryKey]int

	mu      sync.Mutex
	refused core.Refused
	unknown []string
}

// rejection is why one row is not sent, or was not taken.
type rejection struct{ cause string }

func (r rejection) Error() string { return r.cause }

func reject(format string, args ...any) error { return rejection{fmt.Sprintf(format, args...)} }

var errDuplicate = reject("another record gives the same row or key, and the preview approved only one")

func (t *txn) Write(ctx context.Context, rows []core.Rows) error {
	t.refused = nil
	group, starting := errgroup.WithContext(ctx)
	// There are more goroutines than slots, so that the slots stay busy while some goroutines store receipts.
	group.SetLimit(4 * max(t.limits.Concurrency, 16))
	var failure error
	for from := 0; from < rows[0].Rows && failure == nil && starting.Err() == nil; from += chunkEntries {
		var deliveries []*delivery
		deliveries, failure = t.deliveriesFor(starting, rows[0], from, min(from+chunkEntries, rows[0].Rows))
		for _, d := range deliveries {
			group.Go(func() error { return t.note(d, diag.Guard(func() error { return d.run(starting, ctx) })) })
		}
	}
	if err := cmp.Or(group.Wait(), failure, ctx.Err()); err != nil || t.refused == nil {
		return err
	}
	slices.SortFunc(t.refused, func(a, b core.RefusedRecord) int { return cmp.Compare(a.Record, b.Record) })
	return t.refused
}

// note stores an outcome that concerns only one row: a rejection or an unknown send. It returns any other error,
// which stops the partition.
func (t *txn) note(d *delivery, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := errors.AsType[rejection](err); ok {
		t.refused = append(t.refused, core.RefusedRecord{Record: d.record, Cause: &core.RowError{Target: t.target.Name, Err: err}})
		return nil
	}
	if errors.Is(err, errUnknown) {
		t.unknown = append(t.unknown, d.approved.Label)
		return nil
	}
	return err
}

// deliveriesFor builds the requests of some rows again. It returns a delivery for each that matches the preview,
// and rejects the others.
func (t *txn) deliveriesFor(ctx context.Context, rows core.Rows, from, to int) ([]*delivery, error) {
	if err := t.attempt.CheckLease(ctx); err != nil {
		return nil, err
	}
	all, keys := make([]*delivery, to-from), make([]core.EntryKey, to-from)
	for i := range all {
		built, err := t.builder.build(rows.Batch, from+i)
		if err != nil {
			return nil, fmt.Errorf("the connector built a request once and not again: %w", err)
		}
		all[i], keys[i] = &delivery{txn: t, row: built, record: rows.Records[from+i]}, built.key
	}
	previewed, err := t.target.preview.get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	var admitted []*delivery
	keys = keys[:0]
	for i, d := range all {
		if err := t.admit(ctx, d, previewed[i]); err == nil {
			admitted, keys = append(admitted, d), append(keys, d.key)
		} else if err = t.note(d, err); err != nil {
			return nil, err
		}
	}
	entries, err := t.target.sendLog.get(ctx, keys...)
	for i := 0; i < len(admitted) && err == nil; i++ {
		err = admitted[i].take(entries[i])
	}
	if err != nil {
		return nil, err
	}
	return admitted, nil
}

// admit checks that a row is the one that was previewed. Of identical rows, it gives each its own key.
func (t *txn) admit(ctx context.Context, d *delivery, previewed core.Entry) (err error) {
	if d.approved, err = decode[approved](previewed); err != nil {
		return err
	}
	switch {
	case previewed.Stamp == 0:
		return reject("the row is not in the approved preview: it is new, or has changed since")
	case d.approved.Refused != "":
		return reject("%s", d.approved.Refused)
	case d.approved.Facts != d.facts:
		return reject("the row has changed since the preview")
	case !sameRequest(d.approved.Request, d.request):
		return reject("the row's request is not the one that was previewed")
	}
	nth := t.seen[d.key]
	t.seen[d.key]++
	if d.approved.Copies == 0 {
		if nth > 0 {
			return errDuplicate
		}
		return nil
	}
	n, err := t.target.copies.place(ctx, t, d.key, d.approved.Copies, nth)
	if err != nil || n == 0 {
		return err
	}
	d.key = numbered(d.key, n)
	own, err := t.target.preview.get(ctx, d.key)
	if err == nil {
		d.approved, err = decode[approved](own[0])
	}
	if err == nil && d.approved.Refused != "" {
		return reject("%s", d.approved.Refused)
	}
	return err
}

// Commit has nothing left to store, but keeps a partition with unknown sends from being done.
func (t *txn) Commit(context.Context, core.WriteSummary) error {
	if len(t.unknown) == 0 {
		return nil
	}
	return t.env.NeedsPerson(diag.List{UnknownSends(t.env.Run, t.target.Name, t.unknown)})
}

func (*txn) Abort(context.Context) {}
