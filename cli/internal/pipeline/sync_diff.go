package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// side says where a row was seen. Of one key, the target's rows sort first.
type side byte

const (
	inTarget side = iota
	inSource
)

// entry is a row as the comparison sorts it. defaults has the hashes of the columns with a server default, which hash leaves out. The
// payload of a target's row is its key's values. That of a source's row identifies its record: an ordinal, the flow, the name and,
// in a followed run, the [Key].
type entry struct {
	side              side
	hash              uint64
	defaults, payload []byte
}

func beginEntry(dst []byte, from side, hash uint64, defaults digest.ServerDefaults, row int) []byte {
	return rowcode.AppendBytes(binary.BigEndian.AppendUint64(append(dst, byte(from)), hash), defaults.Append(nil, row))
}

func readEntry(value []byte) entry {
	defaults, payload := rowcode.CutBytes(value[9:])
	return entry{side(value[0]), binary.BigEndian.Uint64(value[1:]), defaults, payload}
}

// isHeldBy reports whether a target's row is as the source's entry wants it.
func (e entry) isHeldBy(own entry) bool {
	return e.hash == own.hash && digest.Differing(e.defaults, own.defaults) == nil
}

func (e entry) ordinal() uint64 {
	ordinal, _ := binary.Uvarint(e.payload)
	return ordinal
}

// flow is the place of the record's flow, which follows the ordinal.
func (e entry) flow() int {
	_, size := binary.Uvarint(e.payload)
	place, _ := rowcode.CutCount(e.payload[size:])
	return place
}

// record splits what follows the flow.
func (e entry) record() (name, key []byte) {
	_, size := binary.Uvarint(e.payload)
	_, rest := rowcode.CutCount(e.payload[size:])
	return rowcode.CutBytes(rest)
}

func (e entry) name() []byte {
	name, _ := e.record()
	return name
}

// sortKey brings together the rows of the target that have one key or, if it has none, that are equal.
func (t *syncedTarget) sortKey(dst []byte, key record.Columns, batch core.Batch, row int, hash uint64) []byte {
	if dst = binary.AppendUvarint(dst, uint64(t.index)); t.keyed {
		return key.AppendCanonical(dst, batch, row)
	}
	return binary.BigEndian.AppendUint64(dst, hash)
}

// readRows reads both sides, and adds up each flow's summary on the way.
func (s *Sync) readRows(ctx context.Context) (*spill.Sieve, error) {
	rows := spill.NewSieve(s.Scratch, s.sortMemory())
	if s.Watcher != nil {
		s.Watcher.Restart()
	}
	for _, target := range s.targets {
		if target.drafting = s.RowList(target.flow.Sink, target.TargetPlan); !target.drafting.BeginDraft() {
			target.drafting = nil
		}
	}
	var ordinals atomic.Uint64
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(max(s.Connections.Workers, 2))
	for _, flow := range s.flows {
		s.Phase.Add(-flow.summary.Read)
		flow.tally = tally{summary: core.WriteSummary{Targets: make([]core.TargetSummary, len(flow.targets))}}
		refused := maps.Clone(flow.refused)
		group.Go(func() error {
			return diag.Guard(func() error {
				return s.shapeAll(reading, flow, func(result *shape.Result, keys []Key) error {
					first := ordinals.Add(uint64(result.Source.Rows)) - uint64(result.Source.Rows)
					return s.addSourceRows(reading, rows, flow, result, keys, first, refused)
				})
			})
		})
		caps := s.Connections.Get(flow.Sink).Sink.Caps()
		for t, target := range flow.targets {
			if target.flow != flow {
				continue
			}
			target.allOwn = nil
			group.Go(func() error {
				return diag.Guard(func() error {
					return s.ReadBack(reading, flow.Flow, t, func(_ context.Context, read func(limits.Emit) error) error {
						return read(limits.Recycling(func(batch core.Batch) error { return target.addOwnRows(rows, batch, caps) }))
					})
				})
			})
		}
	}
	if err := group.Wait(); err != nil {
		rows.Close()
		return nil, err
	}
	for _, target := range s.targets {
		if target.drafting != nil {
			target.drafting.KeepDraft()
		}
	}
	return rows, nil
}

// shapeAll is Shape, with the records' keys if a round may need them.
func (s *Sync) shapeAll(ctx context.Context, flow *syncedFlow, consume func(*shape.Result, []Key) error) error {
	if s.Watcher == nil || flow.Coverage.Level != core.ByKey {
		return s.Shape(ctx, flow.Flow, flow.transformer, func(result *shape.Result) error { return consume(result, nil) })
	}
	first, types := len(flow.Program.Selections()), core.TypesOf(plan.TypedKey(flow.MainSource().Entity))
	return s.Scan(ctx, flow.Flow, 0, KeyedSelections(flow.Flow), func(ctx context.Context, batch core.Batch) error {
		records, keys := SplitKeys(batch, first, types)
		return ShapeKeyed(ctx, flow.transformer, records, keys, consume)
	})
}

func (t *syncedTarget) addOwnRows(sieve *spill.Sieve, batch core.Batch, caps core.SinkCaps) error {
	hashes, defaults, keys := digest.Rows(t.Columns, batch), digest.ServerDefaultsOf(t.Columns, batch), t.key.Of(batch)
	for _, fault := range batch.Faults {
		if fault.Column < 0 || !caps.DeletesUnreadable && (!t.keyed || slices.Contains(t.Key, t.Columns[fault.Column].Name)) {
			return fmt.Errorf("`%s` has a row whose key can't be read, so it can't be synced; mend or delete that row: %w", t.Spec.Name, fault.Err)
		}
		hashes[fault.Row]++ // the value is null in its column, and must not pass for one
	}
	return sieve.Fill(func(pile *spill.Pile) {
		var key, value []byte
		for row, hash := range hashes {
			key, value = t.sortKey(key[:0], t.key, batch, row, hash), appendRow(beginEntry(value[:0], inTarget, hash, defaults, row), keys, row)
			pile.Add(key, value, hash, len(defaults) == 0) // the hash leaves out the columns with a server default
		}
	})
}

// addSourceRows adds the rows of some records, whose ordinals begin with first. It uses up the causes in refused.
func (s *Sync) addSourceRows(ctx context.Context, sieve *spill.Sieve, flow *syncedFlow, result *shape.Result, keys []Key, first uint64, refused map[string][]*core.RowError) error {
	flow.screen.Apply(result)
	names := make([]string, result.Source.Rows)
	for i := range names {
		names[i] = record.Key(flow.Program, result.Source, i)
	}
	dropped, letters, err := s.account(flow, result, names, refused)
	if err == nil && s.Watcher != nil {
		err = s.Watcher.Saw(ctx, flow.Flow, result, keys, letters)
	}
	if err != nil {
		return err
	}
	var key, value []byte
	for t, rows := range record.Without(result.Rows, dropped) {
		target := flow.targets[t]
		defaults := digest.ServerDefaultsOf(target.Columns, rows.Batch)
		hashes, draft := digest.Rows(target.Columns, rows.Batch), rowlist.Txn{Part: rowlist.Draft}
		draft.Put(target.drafting, rows.Batch, hashes)
		var sum core.TargetSummary
		err := sieve.Fill(func(pile *spill.Pile) {
			for row, hash := range hashes {
				digest.AddHash(&sum, hash)
				from := rows.Records[row]
				key = target.sortKey(key[:0], target.key, rows.Batch, row, hash)
				value = binary.AppendUvarint(beginEntry(value[:0], inSource, hash, defaults, row), first+uint64(from))
				value = binary.AppendUvarint(value, uint64(flow.index))
				if value = append(binary.AppendUvarint(value, uint64(len(names[from]))), names[from]...); keys != nil {
					value = keys[from].Append(value)
				}
				pile.Add(key, value, hash, false)
			}
		})
		if err != nil {
			return err
		}
		flow.mu.Lock()
		digest.Merge(&flow.summary.Targets[t], sum)
		flow.mu.Unlock()
	}
	return nil
}

// account adds a result to its flow's summary, and returns the records in it that an earlier pass refused. If there is a watcher,
// the dead letters are returned for it and left out of the summary.
func (s *Sync) account(flow *syncedFlow, result *shape.Result, names []string, refused map[string][]*core.RowError) (dropped []int32, letters map[int32]core.Rejection, _ error) {
	flow.mu.Lock()
	defer flow.mu.Unlock()
	rejects := slices.Clone(result.Rejected)
	for i := 0; i < len(names) && len(refused) > 0; i++ {
		causes, at := refused[names[i]], int32(i)
		if len(causes) > 0 && !slices.Contains(result.Filtered, at) && !slices.ContainsFunc(result.Rejected, func(r shape.Reject) bool { return r.Record == at }) {
			refused[names[i]], dropped = causes[1:], append(dropped, at)
			rejects = append(rejects, shape.Reject{Record: at, Target: causes[0].Target, Column: causes[0].Column, Err: causes[0]})
		}
	}
	letters = map[int32]core.Rejection{}
	for _, reject := range rejects {
		if s.Watcher != nil {
			letters[reject.Record] = s.LetterOf(flow.Flow, result, reject)
			continue
		}
		flow.addLetter(s.LetterOf(flow.Flow, result, reject))
		if err := checkPolicy(flow.Flow, flow.summary.Rejected, flow.summary.Rejections[0]); err != nil {
			return nil, nil, err
		}
	}
	flow.addRecords(result, dropped)
	s.Phase.Add(int64(result.Source.Rows))
	return dropped, letters, nil
}

// difference is what must change in the targets.
type difference struct {
	// wanted lists the records to read again, by flow and name, with a [wantedRow] for each row to put. deletes has the keys to
	// delete, by target.
	wanted, deletes *spill.Table
	// puts counts the rows to put, by flow.
	puts    []int64
	changes journal.FlowChanges
	// duplicates are the records that have another's key. If there are any, the rest is void.
	duplicates refusedRecords
}

func (d *difference) close() {
	d.wanted.Close()
	d.deletes.Close()
}

// differ goes through the rows that may differ, a key at a time.
type differ struct {
	difference
	flows                   []*syncedFlow
	wantedRows, deletedKeys *spill.Sorter
	// spares reports whether a row that no record gives must stay.
	spares func(target *syncedTarget, id []byte) (bool, error)
	// clashing has, for each flow, the first target in which two records had one key. Only clashes in that target count in this pass:
	// two parents that clash also clash in their children, and the same record must lose in both.
	clashing map[*syncedFlow]*syncedTarget

	target *syncedTarget
	key    []byte
	// held counts the target's rows with the current key that no source row has matched, and own is one of them.
	held int64
	own  entry
	// sourceRow is the source's row with the key, if any.
	sourceRow    entry
	hasSourceRow bool
}

func (s *Sync) diff(ctx context.Context, sieve *spill.Sieve) (*difference, error) {
	rows, err := sieve.Sift(ctx)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	d := &differ{flows: s.flows, wantedRows: s.sorter(), deletedKeys: s.sorter(), clashing: map[*syncedFlow]*syncedTarget{}}
	d.spares = func(target *syncedTarget, id []byte) (bool, error) {
		if s.Watcher != nil {
			return s.Watcher.Spares(ctx, target.flow.Flow, target.flow.place(target), string(id))
		}
		return s.sparesExtraRows(ctx, target)
	}
	defer d.wantedRows.Close()
	defer d.deletedKeys.Close()
	d.puts, d.changes, d.duplicates = make([]int64, len(s.flows)), journal.FlowChanges{}, refusedRecords{}
	for _, flow := range s.flows {
		d.changes[flow.Name] = make([]journal.Changes, len(flow.targets))
	}
	err = rows.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, d.key) {
			if err := d.endKey(); err != nil {
				return err
			}
			index, _ := binary.Uvarint(key)
			d.target, d.key, d.held, d.hasSourceRow = s.targets[index], append(d.key[:0], key...), 0, false
		}
		return d.add(readEntry(value))
	})
	if err == nil {
		err = d.endKey()
	}
	if err == nil {
		d.wanted, err = d.wantedRows.Sort(ctx)
	}
	if err != nil {
		return nil, err
	}
	if d.deletes, err = d.deletedKeys.Sort(ctx); err != nil {
		d.wanted.Close()
		return nil, err
	}
	return &d.difference, nil
}

func (e *entry) keep(other entry) {
	*e = entry{other.side, other.hash, append(e.defaults[:0], other.defaults...), append(e.payload[:0], other.payload...)}
}

func (d *differ) counts(flow *syncedFlow) *journal.Changes {
	return &d.changes[flow.Name][flow.place(d.target)]
}

func (d *differ) add(row entry) error {
	switch {
	case row.side == inTarget:
		d.held++
		d.own.keep(row)
	case !d.target.keyed && d.held > 0:
		d.held--
	case !d.target.keyed:
		d.counts(d.flows[row.flow()]).Inserted++
		return d.put(row)
	case !d.hasSourceRow:
		d.hasSourceRow = true
		d.sourceRow.keep(row)
	case d.held > 0 && row.isHeldBy(d.own) && !d.sourceRow.isHeldBy(d.own): // the record that has the row now keeps it
		d.duplicate(d.sourceRow)
		d.sourceRow.keep(row)
	default:
		d.duplicate(row)
	}
	return nil
}

func (d *differ) duplicate(row entry) {
	flow := d.flows[row.flow()]
	if d.clashing[flow] = cmp.Or(d.clashing[flow], d.target); d.clashing[flow] == d.target {
		cause := &core.RowError{Duplicate: d.target.Key, Err: errors.New("another record has the same key")}
		name, key := row.record()
		d.duplicates[row.ordinal()] = refusedRecord{flow, d.target, string(name), cause, CutKey(key)}
	}
}

// endKey decides, once all rows of a key have been seen, whether to insert, update or delete.
func (d *differ) endKey() error {
	switch {
	case d.target == nil, d.hasSourceRow && d.held == 1 && d.sourceRow.isHeldBy(d.own):
		return nil
	case d.hasSourceRow && d.held > 1:
		return fmt.Errorf("`%s` has %d rows with the key of record %s, so it can't be synced; remove all but one", d.target.Spec.Name, d.held, d.sourceRow.name())
	case d.hasSourceRow && d.held == 1:
		d.counts(d.flows[d.sourceRow.flow()]).Updated++
		return d.put(d.sourceRow)
	case d.hasSourceRow:
		d.counts(d.flows[d.sourceRow.flow()]).Inserted++
		return d.put(d.sourceRow)
	}
	if d.held == 0 {
		return nil
	}
	_, size := binary.Uvarint(d.key)
	id := d.key[size:]
	if spared, err := d.spares(d.target, id); spared || err != nil {
		return err
	}
	d.counts(d.target.flow).Deleted += d.held
	if d.target.keyed {
		d.held = min(d.held, 1)
	}
	for range d.held {
		if err := d.deletedKeys.Add(append(binary.BigEndian.AppendUint32(nil, uint32(d.target.index)), id...), d.own.payload); err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) put(row entry) error {
	d.puts[row.flow()]++
	name, key := row.record()
	return d.wantedRows.Add(d.flows[row.flow()].wantedKey(string(name)), append(wantedRow{uint32(d.target.index), row.hash}.append(nil), key...))
}
