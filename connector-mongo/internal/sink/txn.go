package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// txn is an attempt at a partition. Each Write is durable when it returns, and Abort
// leaves the keyed documents, which a repeat will find.
type txn struct {
	Sink
	outlets    []*outlet
	lease      registry.Lease
	checkLease func(context.Context) error
	// first means that no earlier attempt wrote anything, so an _id that is there is another record's.
	first     bool
	committed bool
	refused   map[int32]*registry.RowError // by record, in the current Write
	list      []byte                       // room for the documents of one command
}

// outlet is where one target's rows go.
type outlet struct {
	layout
	collection server.Collection
	objectIDs  bool
	// met has the ids of this attempt, where the server would not report one that comes twice.
	met   *idSet
	count uint64 // of the rows so far

	buffer    []byte
	documents []document // of the current Write
}

// unique reports whether no two records can give one _id.
func (o *outlet) unique() bool { return o.plan.Spec.KeyUnique || o.keyless() }

// document is one row, encoded.
type document struct {
	bson   []byte
	record int32
	// stored means that the collection has it. If ambiguous too, it was there already, and could be
	// that of another record with the same key and values.
	stored, ambiguous bool
}

func (d *document) id() rawbson.Value { return rawbson.Doc(d.bson).Field("_id") }

func (s Sink) Begin(ctx context.Context, attempt registry.Attempt) (registry.SinkTxn, error) {
	t := &txn{Sink: s, lease: attempt.Lease, checkLease: attempt.CheckLease, refused: map[int32]*registry.RowError{}}
	if t.checkLease == nil {
		t.checkLease = func(context.Context) error { return nil }
	}
	targets, err := s.targets(ctx, attempt.Targets)
	if err != nil {
		return nil, err
	}
	for _, target := range targets {
		o := &outlet{layout: layoutOf(target.TargetPlan), objectIDs: target.ObjectIDs}
		if o.collection, err = target.loaded(attempt.Lease.Run); err != nil {
			return nil, err
		}
		t.outlets = append(t.outlets, o)
	}
	if err := t.checkLease(ctx); err != nil {
		return nil, err
	}
	if t.first, err = s.markBegun(ctx, targets[0].Spec.Name, attempt.Lease); err != nil {
		return nil, err
	}
	for _, o := range t.outlets {
		if !o.unique() && (!t.first || t.upserts()) {
			o.met = newIDSet()
		}
	}
	if err := t.removeEarlier(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *txn) upserts() bool { return t.outlets[0].plan.Spec.Mode == registry.ModeUpsert }

func (t *txn) Commit(ctx context.Context, _ registry.WriteSummary) error {
	if err := t.checkLease(ctx); err != nil {
		return err
	}
	err := t.removeEarlier(ctx)
	t.committed = err == nil
	return err
}

// Write stores parents first, and leaves out the later rows of a record that has been refused.
func (t *txn) Write(ctx context.Context, rows []registry.Rows) error {
	defer t.shed()
	clear(t.refused)
	for i, o := range t.outlets {
		t.encode(o, rows[i])
	}
	store, tidy := t.insert, t.withdrawRefused
	if t.upserts() {
		store, tidy = t.replace, t.pruneChildren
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
	for _, o := range t.outlets {
		if err := store(ctx, o, t.accepted(o)); err != nil {
			return fmt.Errorf("writing to `%s`: %w", o.plan.Spec.Name, o.collection.Explain(err))
		}
	}
	if err := tidy(ctx); err != nil || len(t.refused) == 0 {
		return err
	}
	var refused registry.Refused
	for _, record := range slices.Sorted(maps.Keys(t.refused)) {
		refused = append(refused, registry.RefusedRecord{Record: record, Cause: t.refused[record]})
	}
	return refused
}

// shed lets go of the room that a few large documents took.
func (t *txn) shed() {
	const kept = 4 << 20
	if cap(t.list) > kept {
		t.list = nil
	}
	for _, o := range t.outlets {
		if cap(o.buffer) > kept {
			o.buffer, o.documents = nil, nil
		}
	}
}

func (t *txn) refuse(o *outlet, record int32, cause registry.RowError) {
	cause.Target = o.plan.Spec.Name
	t.refused[record] = cmp.Or(t.refused[record], &cause)
}

func (t *txn) encode(o *outlet, rows registry.Rows) {
	o.buffer, o.documents = o.buffer[:0], o.documents[:0]
	if rows.Rows == 0 {
		return
	}
	encoder := o.encoder(rows.Batch)
	o.met.limit()
	for row, record := range rows.Records {
		if t.refused[record] != nil {
			continue
		}
		encoder.generated, o.count = generatedID(t.lease.Index, t.lease.Epoch, o.count), o.count+1
		grown, fault := encoder.append(o.buffer, row)
		d := document{bson: grown[len(o.buffer):], record: record}
		switch {
		case fault != nil && fault.Column >= 0:
			t.refuse(o, record, registry.RowError{Column: o.plan.Columns[fault.Column].Name, Err: fault.Err})
		case fault != nil:
			t.refuse(o, record, registry.RowError{Err: fault.Err})
		case o.objectIDs && spellsObjectID(d.id()):
			t.refuse(o, record, registry.RowError{Err: errHexKey})
		case o.met != nil && !o.met.add(d.id()):
			t.refuse(o, record, o.keyClash(d.id()))
		default:
			o.buffer, o.documents = grown, append(o.documents, d)
		}
	}
}

var (
	errKeyClash = errors.New("another record has the same key")
	errHexKey   = errors.New("its key is text and the collection's are ObjectIds, so it would replace no document; map the key through `object_id(…)`")
)

func spellsObjectID(id rawbson.Value) bool {
	if id.Type != rawbson.String {
		return false
	}
	_, err := bson.ObjectIDFromHex(string(id.Text()))
	return err == nil
}

func (o *outlet) keyClash(id rawbson.Value) registry.RowError {
	err := fmt.Errorf("%w, %s", errKeyClash, rawbson.Shorten(rawbson.AppendAnyJSON(nil, id)))
	return registry.RowError{Duplicate: o.plan.Key, Err: err}
}

// accepted returns the documents of the records that have not been refused so far.
func (t *txn) accepted(o *outlet) []*document {
	documents := make([]*document, 0, len(o.documents))
	for i := range o.documents {
		if t.refused[o.documents[i].record] == nil {
			documents = append(documents, &o.documents[i])
		}
	}
	return documents
}

// idSet remembers ids by 128-bit hashes.
type idSet struct {
	seeds  [2]maphash.Seed
	hashes map[[2]uint64]struct{}
}

func newIDSet() *idSet {
	return &idSet{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, hashes: map[[2]uint64]struct{}{}}
}

// add reports whether the id is new.
func (s *idSet) add(id rawbson.Value) bool {
	before := len(s.hashes)
	s.hashes[[2]uint64{maphash.Bytes(s.seeds[0], id.Data) + uint64(id.Type), maphash.Bytes(s.seeds[1], id.Data)}] = struct{}{}
	return len(s.hashes) > before
}

// limit bounds the memory of a partition that could not be cut. Verification finds the clashes that it forgets.
func (s *idSet) limit() {
	if s != nil && len(s.hashes) > 400_000 {
		clear(s.hashes)
	}
}
