package follow

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// part is one flow's share of a commit.
type part struct {
	*flow
	// records are the keys of the dirty records. A main source with no key has added and removed instead.
	records        []pipeline.Key
	added, removed []core.Batch
	// unread is the index of the first record that has not been looked up yet.
	unread int

	// asked maps the ID of each record that was looked up to its index in records. shaped has those that were found.
	asked  map[string]int32
	shaped []shaped
	// rejected has the records' dead letters, and before the traces that their links hold. Both are by record ID.
	rejected map[string]journal.LiveLetter
	before   map[string]trace
	// gone are further rows to delete, known by their own keys, unless a record turns out to give them.
	gone []rowRef
	// needsResync means that only comparing the whole flow can tell what to change, as when a record with no key is
	// rejected. resynced means that this was done.
	needsResync, resynced bool

	// prepare fills these in. puts and deletes are by target, and after has each record's new trace. owners has, by
	// [rowRef.origin], the record that the links name for a row.
	puts    [][]core.Batch
	deletes [][]pipeline.Key
	hashes  map[*core.Batch][]uint64 // see [part.hashesOf]
	after   map[string]trace
	owners  map[string]pipeline.Key
	// recordsByRow finds the records that give a row. It is built when the sink first refuses one.
	recordsByRow map[string][]shapedRecord
}

// shaped is a batch of shaped records, with their keys.
type shaped struct {
	*shape.Result
	keys []pipeline.Key
	// places are their indexes in the part's records.
	places []int32
}

// shapedRecord is one record of a shaped batch.
type shapedRecord struct {
	of     shaped
	record int32
}

func (p *part) wasAsked(id string) bool {
	_, asked := p.asked[id]
	return asked
}

// read looks up, in the round's snapshot, the records that were added since the last call, and shapes them.
func (p *part) read(ctx context.Context, f *Follower) error {
	first, records := p.unread, p.records[p.unread:]
	if p.unread = len(p.records); len(records) == 0 {
		return nil
	}
	if p.asked == nil {
		p.asked, p.rejected, p.before = make(map[string]int32, len(records)), map[string]journal.LiveLetter{}, map[string]trace{}
	}
	wanted := make([]bool, len(p.records))
	for i, key := range records {
		p.asked[key.ID], wanted[first+i] = int32(first+i), true
	}
	if p.recordsByRow = nil; p.hasLinks() {
		origins := make([]string, len(records))
		for i, key := range records {
			origins[i] = key.ID
		}
		err := f.links.find(ctx, p.index, recordToRows, origins, func(i int, _, value []byte) error {
			p.before[origins[i]] = decodeTrace(value)
			return nil
		})
		if err != nil {
			return err
		}
	}
	screen, firstOfKey := record.Screen{Flow: p.Flow, Sink: f.pipe.Connections.Get(p.Sink).Sink}, len(p.Program.Selections())
	keep := func(result *shape.Result, keys []pipeline.Key, places []int32) {
		screen.Apply(result)
		for _, reject := range result.Rejected {
			key := keys[reject.Record]
			p.rejected[key.ID] = newLetter(p.flow, key, 0, f.pipe.LetterOf(p.Flow, result, reject), false)
		}
		p.shaped = append(p.shaped, shaped{result, keys, places})
	}
	return f.pipe.Each(ctx, 1, pipeline.ReadNeeds(p.Flow), func(ctx context.Context, _ int) error {
		_, err := f.pipe.LookUp(ctx, *p.MainSource(), pipeline.KeyedSelections(p.Flow), pipeline.Decode(records, p.keyTypes), func(batch core.Batch) error {
			found, keys := pipeline.SplitKeys(batch, firstOfKey, p.keyTypes)
			ours, places := make([]pipeline.Key, 0, len(keys)), make([]int32, 0, len(keys))
			return pipeline.Pick(found, func(row int) bool {
				place, asked := p.asked[keys[row].ID]
				if !asked || !wanted[place] {
					return false
				}
				wanted[place], ours, places = false, append(ours, keys[row]), append(places, place)
				return true
			}, func(batch core.Batch) error {
				return pipeline.ShapeKeyed(ctx, p.transformer, batch, ours, func(result *shape.Result, keys []pipeline.Key) error {
					keep(result, keys, places[:len(keys)])
					places = places[len(keys):]
					return nil
				})
			})
		})
		return err
	})
}

// reject rejects the record that gives a row. known reports whether the part has such a record, and fresh whether it
// was not rejected already.
func (p *part) reject(f *Follower, row rowRef, cause *core.RowError) (known, fresh bool) {
	if p.recordsByRow == nil {
		p.recordsByRow = map[string][]shapedRecord{}
		for _, s := range p.shaped {
			for t, rows := range s.Rows {
				for i, key := range p.targets[t].rowKeys(rows.Batch) {
					origin := rowRef{t, key}.origin()
					p.recordsByRow[origin] = append(p.recordsByRow[origin], shapedRecord{s, rows.Records[i]})
				}
			}
		}
	}
	records := p.recordsByRow[row.origin()]
	for _, g := range slices.Backward(records) {
		if p.rejectRecord(f, g, cause) {
			return true, true
		}
	}
	return records != nil, false
}

// rejectRecord rejects a record for a conflict, which a change to another record may end. It returns false if the
// record was rejected already.
func (p *part) rejectRecord(f *Follower, g shapedRecord, cause *core.RowError) bool {
	key := g.of.keys[g.record]
	if _, was := p.rejected[key.ID]; was {
		return false
	}
	reject := shape.Reject{Record: g.record, Target: cause.Target, Column: cause.Column, Err: cause}
	p.rejected[key.ID] = newLetter(p.flow, key, 0, f.pipe.LetterOf(p.Flow, g.of.Result, reject), true)
	return true
}

// kept returns the rows of those records that are not rejected.
func (p *part) kept(s shaped) []core.Rows {
	var dropped []int32
	for i := 0; i < len(s.keys) && len(p.rejected) > 0; i++ {
		if _, rejected := p.rejected[s.keys[i].ID]; rejected {
			dropped = append(dropped, int32(i))
		}
	}
	return record.Without(s.Rows, dropped)
}

// send gives the sink the part's changes. first is the index of the flow's first target among those of the transaction.
func (p *part) send(ctx context.Context, pipe *pipeline.Pipeline, txn *pipeline.ChangeTxn, first int) error {
	for t, target := range p.targets {
		for i, rows := range p.puts[t] {
			if rows.Rows == 0 {
				continue
			}
			if err := pipe.Throttle(ctx, p.Sink, rows.Rows); err != nil {
				return err
			}
			if err := txn.Put(ctx, first+t, rows, p.hashesOf(t, i)); err != nil {
				return err
			}
		}
		if len(p.deletes[t]) > 0 {
			if err := txn.Delete(ctx, first+t, pipeline.Decode(p.deletes[t], target.keyTypes)); err != nil {
				return err
			}
		}
	}
	return nil
}

// hashesOf returns the hashes of the rows in puts[t][i]. It keeps them, since the row list and the read back both need them.
func (p *part) hashesOf(t, i int) []uint64 {
	batch := &p.puts[t][i]
	if p.hashes[batch] == nil {
		p.hashes[batch] = digest.Rows(p.targets[t].Columns, *batch)
	}
	return p.hashes[batch]
}

// resetChanges forgets what was to be put and deleted.
func (p *part) resetChanges() {
	p.puts, p.deletes, p.hashes = make([][]core.Batch, len(p.targets)), make([][]pipeline.Key, len(p.targets)), map[*core.Batch][]uint64{}
}

// afterCommit brings the links and the dead letters up to date, and reads back what was written.
func (p *part) afterCommit(ctx context.Context, f *Follower) error {
	if !p.byKey() {
		return nil
	}
	var remove, add []link
	for i := 0; i < len(p.records) && p.hasLinks(); i++ {
		key := p.records[i]
		before, after := p.before[key.ID], p.after[key.ID]
		lost := before.without(after)
		lost.rows = slices.DeleteFunc(lost.rows, func(row rowRef) bool { return p.owners[row.origin()].ID != key.ID })
		if remove = p.backLinks(remove, key, lost); after.empty() {
			remove = append(remove, p.traceLink(key, trace{}))
		} else if !before.without(after).empty() || len(p.rejected) > 0 {
			add = append(add, p.traceLink(key, after))
		}
		unowned := slices.DeleteFunc(slices.Clone(after.rows), func(row rowRef) bool { return p.owners[row.origin()].ID == key.ID })
		add = p.backLinks(add, key, trace{rows: unowned})
	}
	if err := f.links.change(ctx, remove, add); err != nil {
		return err
	}
	if f.letters.update(p.flow, p.records, p.rejected); !f.readsBack {
		return nil
	}
	found := newFindings(p.flow)
	if err := p.readBack(ctx, f, found); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, found.failures("does not hold what a round wrote")...)
	return nil
}
