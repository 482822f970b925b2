package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// txn is one attempt at a partition. It is no database transaction: each Write is durable when it returns, and Abort leaves
// documents with a key for the next attempt to delete or replace.
type txn struct {
	Sink
	outlets    []*outlet
	lease      registry.Lease
	checkLease func(context.Context) error
	// first means that no earlier attempt wrote anything, so an _id that is there is another record's.
	first     bool
	committed bool
	refused   map[int32]*registry.RowError // by record, in the current Write
	// span has the records of the current Write that are being worked on.
	span span
	// batch counts the lists of changes that the attempt has saved; see pieces.go.
	batch int
}

// outlet is one target of an attempt: how its rows are encoded, and the writer that stores them.
type outlet struct {
	layout
	*writer
	objectIDs bool
	// sharded means that two shards could each take a document with one _id.
	sharded bool
	// keys is set where the server would not report an _id that two records give; see keys.go.
	keys *writer
	// unrestored has the ids of the documents that rejected records have changed; see originals.go.
	unrestored map[string]bool
	count      uint64 // of the rows so far
	guard      registry.RowGuard

	buffer    []byte
	documents []document // of the current Write
}

// unique reports whether no two records can give one _id.
func (o *outlet) unique() bool { return o.plan.Spec.KeyUnique || o.keyless() }

// openOutlets confirms the targets.
func (s Sink) openOutlets(ctx context.Context, plans []registry.TargetPlan, holder string) (outlets []*outlet, _ error) {
	targets, err := s.targets(ctx, plans, holder)
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		collection, err := t.loaded()
		if err != nil {
			return nil, err
		}
		o := &outlet{layout: layoutOf(t.plan), writer: s.newWriter(t, collection), objectIDs: t.ObjectIDs, sharded: t.Sharded}
		o.shardKey, o.wasEmpty = t.ShardKey, !t.plan.HadRows
		outlets = append(outlets, o)
	}
	return outlets, nil
}

func (s Sink) Begin(ctx context.Context, attempt registry.Attempt) (_ registry.SinkTxn, err error) {
	t := &txn{Sink: s, lease: attempt.Lease, checkLease: attempt.CheckLease, span: everyRecord, refused: map[int32]*registry.RowError{}}
	if t.checkLease == nil {
		t.checkLease = func(context.Context) error { return nil }
	}
	if t.outlets, err = s.openOutlets(ctx, attempt.Targets, attempt.Holder); err != nil {
		return nil, err
	}
	for i, o := range t.outlets {
		if o.permit.attempt = attemptName(t.lease); attempt.Guards != nil {
			o.guard = attempt.Guards[i]
		}
	}
	if err := t.checkLease(ctx); err != nil {
		return nil, err
	}
	if t.first, err = s.markBegun(ctx, attempt.Targets[0].Spec.Name, attempt.Lease); err != nil {
		return nil, err
	}
	for _, ready := range []func(context.Context) error{t.openKeys, t.recoverOriginals, t.removeInserted, t.removeEarlier, t.emptySeries} {
		if err := ready(ctx); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *txn) upserts() bool {
	return t.outlets[0].plan.Spec.Mode == registry.ModeUpsert
}

func (t *txn) Commit(ctx context.Context, _ registry.WriteSummary) error {
	confirm := func(ctx context.Context) error {
		for _, o := range t.outlets {
			if err := t.renew(ctx, o.permit); err != nil {
				return err
			}
		}
		return nil
	}
	for _, end := range []func(context.Context) error{t.checkLease, confirm, t.removeEarlier, t.releaseEarlierKeys} {
		if err := end(ctx); err != nil {
			return err
		}
	}
	t.committed = true
	return nil
}

// Write stores parents first, and leaves out the later rows of a record that has been refused.
func (t *txn) Write(ctx context.Context, rows []registry.Rows) error {
	defer t.freeBuffers()
	clear(t.refused)
	for i, o := range t.outlets {
		t.encode(o, rows[i])
	}
	// A late insert of keyed documents finds them there, and does nothing.
	if t.upserts() || t.hasKeyless() {
		if err := t.checkLease(ctx); err != nil {
			return err
		}
	}
	if t.hasKeyless() { // Abort can take back only what has landed
		var cancel context.CancelFunc
		ctx, cancel = withGrace(ctx)
		defer cancel()
	}
	store := t.insertAll
	if t.upserts() {
		store = t.upsertAll
	}
	if err := store(ctx); err != nil || len(t.refused) == 0 {
		return err
	}
	if err := t.releaseRefusedKeys(ctx); err != nil {
		return err
	}
	var refused registry.Refused
	for _, record := range slices.Sorted(maps.Keys(t.refused)) {
		refused = append(refused, registry.RefusedRecord{Record: record, Cause: t.refused[record]})
	}
	return refused
}

// eachOutlet does something with the documents of the records that have not been refused so far, parents first.
func (t *txn) eachOutlet(ctx context.Context, do func(context.Context, *outlet, []*document) error) error {
	for _, o := range t.outlets {
		if err := do(ctx, o, t.accepted(o)); err != nil {
			return fmt.Errorf("writing to `%s`: %w", o.plan.Spec.Name, err)
		}
	}
	return nil
}

// freeBuffers frees the buffers if a few large documents have made them grow.
func (t *txn) freeBuffers() {
	const kept = 4 << 20
	for _, o := range t.outlets {
		if clear(o.documents); cap(o.buffer) > kept {
			o.buffer, o.documents, o.list = nil, nil, nil
		}
	}
}

func (t *txn) refuse(o *outlet, record int32, cause registry.RowError) {
	cause.Target = o.plan.Spec.Name
	t.refused[record] = cmp.Or(t.refused[record], &cause)
}

func (t *txn) refuseAll(o *outlet, failures []failure) {
	for _, f := range failures {
		t.refuse(o, f.record, o.rowError(f))
	}
}

func (t *txn) encode(o *outlet, rows registry.Rows) {
	o.buffer, o.documents = o.buffer[:0], o.documents[:0]
	if rows.Rows == 0 {
		return
	}
	encoder := o.encoder(rows.Batch)
	for row, record := range rows.Records {
		if t.refused[record] != nil {
			continue
		}
		encoder.generated, o.count = generatedID(t.lease.Index, t.lease.Epoch, o.count), o.count+1
		grown, fault := encoder.append(o.buffer, row)
		d := document{bson: grown[len(o.buffer):], record: record}
		switch {
		case fault != nil:
			t.refuse(o, record, o.faultError(fault))
		case o.objectIDs && spellsObjectID(d.id()):
			t.refuse(o, record, registry.RowError{Err: errHexKey})
		default:
			o.buffer, o.documents = grown, append(o.documents, d)
		}
	}
}

var errHexKey = errors.New("its key is text and the collection's are ObjectIds, so it would replace no document; map the key through `object_id(…)`")

func spellsObjectID(id rawbson.Value) bool {
	if id.Type != rawbson.String {
		return false
	}
	_, err := bson.ObjectIDFromHex(string(id.Text()))
	return err == nil
}

// accepted returns the documents of the records that have not been refused so far.
func (t *txn) accepted(o *outlet) []*document { return t.documentsOf(o, false) }

func (t *txn) documentsOf(o *outlet, refused bool) []*document {
	documents := make([]*document, 0, len(o.documents))
	for i := range o.documents {
		if record := o.documents[i].record; t.span.from <= record && record < t.span.to && (t.refused[record] != nil) == refused {
			documents = append(documents, &o.documents[i])
		}
	}
	return documents
}
