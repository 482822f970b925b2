package follow

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// part is one flow's share of a commit.
type part struct {
	*flow
	// records are the dirty ones. A driver with no key has added and removed in their place.
	records        []pipeline.Key
	added, removed []core.Batch
	// unread is the place of the first record that has not been looked up.
	unread int

	// asked has the place in records of each that was looked up, and shaped what became of those that were found.
	asked  map[string]int32
	shaped []shaped
	// rejected and before are by the ID of a record: its dead letter, and the trace that its links have.
	rejected map[string]journal.LiveLetter
	before   map[string]trace
	// gone are rows to delete unless a record gives them, although the records' keys don't say so.
	gone []rowRef
	// unsettled means that only comparing the whole flow can tell what to change, as when a record with no key is rejected.
	// resynced means that this was done.
	unsettled, resynced bool

	// prepare decides the rest: by target, the rows to put and the keys to delete; and each record's new trace.
	puts    [][]core.Batch
	deletes [][]pipeline.Key
	after   map[string]trace
	owners  map[string]pipeline.Key
	// givers finds the record that gives a row. It is made when the sink first refuses one.
	givers map[string][]giver
}

// shaped is some records with their keys.
type shaped struct {
	*shape.Result
	keys []pipeline.Key
	// places are theirs among the part's records.
	places []int32
}

// giver is a record of a part's.
type giver struct {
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
	if p.givers = nil; p.hasLinks() {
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
		_, err := f.pipe.LookUp(ctx, *p.Driver(), pipeline.KeyedSelections(p.Flow), pipeline.Decode(records, p.keyTypes), func(batch core.Batch) error {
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

// reject rejects the record that gives a row. It reports whether there is one, and whether that is news.
func (p *part) reject(f *Follower, row rowRef, cause *core.RowError) (known, fresh bool) {
	if p.givers == nil {
		p.givers = map[string][]giver{}
		for _, s := range p.shaped {
			for t, rows := range s.Rows {
				for i, key := range p.targets[t].rowKeys(rows.Batch) {
					origin := rowRef{t, key}.origin()
					p.givers[origin] = append(p.givers[origin], giver{s, rows.Records[i]})
				}
			}
		}
	}
	givers := p.givers[row.origin()]
	for _, g := range slices.Backward(givers) {
		if p.rejectRecord(f, g, cause) {
			return true, true
		}
	}
	return givers != nil, false
}

// rejectRecord reports whether the record was not rejected before. A change to another record may mend it.
func (p *part) rejectRecord(f *Follower, g giver, cause *core.RowError) bool {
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

// prepare decides what to put and to delete, and adds the links for it.
func (p *part) prepare(ctx context.Context, f *Follower) error {
	p.puts, p.deletes = make([][]core.Batch, len(p.targets)), make([][]pipeline.Key, len(p.targets))
	switch {
	case p.byRows():
		return p.prepareRows(ctx, f)
	case !p.byKey():
		return nil
	case p.derived:
		p.prepareDerived()
	}
	if !p.hasLinks() {
		return nil
	}
	if err := p.trace(ctx, f); err != nil {
		return err
	}
	if !p.derived {
		p.prepareLinked()
	}
	var add []link
	defer p.mayHaveWritten()
	for _, key := range p.records {
		// Until the commit is known to have happened, the record may have its old rows or its new.
		if gained := p.after[key.ID].without(p.before[key.ID]); !gained.empty() {
			both := p.before[key.ID]
			both = trace{slices.Concat(both.rows, gained.rows), slices.Concat(both.values, gained.values)}
			add = p.backLinks(append(add, p.traceLink(key, both)), key, trace{values: gained.values})
		}
	}
	return f.links.change(ctx, nil, add)
}

// mayHaveWritten counts the keyed rows about to be put among the records' old ones. A sink with no transactions
// may write them and then refuse another.
func (p *part) mayHaveWritten() {
	for id, after := range p.after {
		before := p.before[id]
		gained := slices.DeleteFunc(after.without(before).rows, func(row rowRef) bool { return !p.targets[row.target].keyed })
		if len(gained) > 0 {
			p.before[id] = trace{slices.Concat(before.rows, gained), before.values}
		}
	}
}

// prepareDerived puts the rows that the records give, and deletes the key of each record that gives none.
func (p *part) prepareDerived() {
	gives := make([][]bool, len(p.targets))
	for t := range gives {
		gives[t] = make([]bool, len(p.records))
	}
	for _, s := range p.shaped {
		for t, rows := range p.kept(s) {
			p.puts[t] = append(p.puts[t], rows.Batch)
			for _, from := range rows.Records {
				gives[t][s.places[from]] = true
			}
		}
	}
	for t, target := range p.targets {
		var rowless []pipeline.Key
		for place, key := range p.records {
			if !gives[t][place] {
				rowless = append(rowless, key)
			}
		}
		p.deletes[t] = p.derivedKeys(target, rowless)
	}
	for _, row := range p.gone {
		if place, asked := p.asked[p.derivedOwner(row).ID]; (!asked || !gives[row.target][place]) && !slices.Contains(p.deletes[row.target], row.Key) {
			p.deletes[row.target] = append(p.deletes[row.target], row.Key)
		}
	}
}

// trace finds what each record leaves now, and rejects those that give a row with another record's key.
func (p *part) trace(ctx context.Context, f *Follower) error {
	p.after = make(map[string]trace, len(p.records))
	var rows []rowRef
	for _, s := range p.shaped {
		for i, t := range p.tracesOf(s.Result) {
			p.after[s.keys[i].ID], rows = t, append(rows, t.rows...)
		}
	}
	for _, t := range p.before {
		rows = append(rows, t.rows...)
	}
	rows = slices.DeleteFunc(rows, func(row rowRef) bool { return !p.targets[row.target].keyed })
	owners, err := f.owners(ctx, p.flow, rows)
	if err != nil {
		return err
	}
	p.owners = make(map[string]pipeline.Key, len(rows))
	for i, row := range rows {
		p.owners[row.origin()] = owners[i]
	}
	// The record that has a key keeps it, so those that only keep their own come first.
	taken := map[string]bool{}
	for _, keepers := range []bool{true, false} {
		for _, s := range p.shaped {
			for i, key := range s.keys {
				if rows := p.after[key.ID].rows; keepers == slices.ContainsFunc(rows, func(row rowRef) bool { return p.owners[row.origin()].ID == key.ID }) {
					p.claim(f, giver{s, int32(i)}, taken)
				}
			}
		}
	}
	for id := range p.rejected {
		p.after[id] = trace{values: p.after[id].values}
	}
	return nil
}

// claim takes the keys of a record's rows, or rejects it if another record has one of them.
func (p *part) claim(f *Follower, g giver, taken map[string]bool) {
	id := g.of.keys[g.record].ID
	if _, rejected := p.rejected[id]; rejected {
		return
	}
	own := map[string]bool{}
	for _, row := range p.after[id].rows {
		origin, t := row.origin(), p.targets[row.target]
		if owner := p.owners[origin].ID; t.keyed && (taken[origin] || own[origin] || owner != "" && !p.wasAsked(owner)) {
			p.rejectRecord(f, g, &core.RowError{Target: t.Spec.Name, Duplicate: t.Key, Err: errors.New("another record has the same key")})
			return
		}
		own[origin] = true
	}
	maps.Copy(taken, own)
}

// prepareLinked puts the rows that the records give, and deletes those that they had and that none gives now.
func (p *part) prepareLinked() {
	given, fresh := map[string]bool{}, map[string]int{}
	for id, t := range p.after {
		for _, row := range t.rows {
			given[row.origin()] = true
		}
		for _, row := range t.without(p.before[id]).rows {
			fresh[row.origin()]++
		}
	}
	for _, s := range p.shaped {
		for t, rows := range p.kept(s) {
			if !p.targets[t].keyed { // an equal row is there already, and would be doubled
				rows.Batch = takeCounted(p.targets[t], rows.Batch, fresh)
			}
			p.puts[t] = append(p.puts[t], rows.Batch)
		}
	}
	for id, t := range p.before {
		for _, row := range t.without(p.after[id]).rows {
			origin := row.origin()
			if owner := p.owners[origin].ID; p.targets[row.target].keyed && (given[origin] || owner != "" && !p.wasAsked(owner)) {
				continue
			}
			given[origin], p.deletes[row.target] = p.targets[row.target].keyed, append(p.deletes[row.target], row.Key)
		}
	}
}

// takeCounted returns as many of each row as counts has, and uses those up.
func takeCounted(t *target, rows core.Batch, counts map[string]int) core.Batch {
	var taken []int32
	for i, key := range t.rowKeys(rows) {
		if origin := (rowRef{t.index, key}).origin(); counts[origin] > 0 {
			counts[origin]--
			taken = append(taken, int32(i))
		}
	}
	return rows.Take(taken)
}

// prepareRows nets the rows of the removed records against those of the added ones.
func (p *part) prepareRows(ctx context.Context, f *Follower) error {
	screen := record.Screen{Flow: p.Flow, Sink: f.pipe.Connections.Get(p.Sink).Sink}
	net, rows := map[string]int{}, map[string]rowRef{}
	for sign, batches := range map[int][]core.Batch{1: p.added, -1: p.removed} {
		for _, batch := range batches {
			err := p.transformer.Apply(ctx, batch, func(result *shape.Result) error {
				screen.Apply(result)
				p.unsettled = p.unsettled || len(result.Rejected) > 0
				for t, given := range result.Rows {
					if sign > 0 {
						p.puts[t] = append(p.puts[t], given.Batch)
					}
					for _, key := range p.targets[t].rowKeys(given.Batch) {
						row := rowRef{t, key}
						net[row.origin()], rows[row.origin()] = net[row.origin()]+sign, row
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	for origin, count := range net {
		for row := rows[origin]; count < 0; count++ {
			p.deletes[row.target] = append(p.deletes[row.target], row.Key)
		}
	}
	for t, batches := range p.puts {
		for i, batch := range batches {
			batches[i] = takeCounted(p.targets[t], batch, net)
		}
	}
	return nil
}

// send gives the sink the part's changes. first is the place of the flow's first target among the sink's.
func (p *part) send(ctx context.Context, pipe *pipeline.Pipeline, txn core.ChangeTxn, first int) error {
	for t, target := range p.targets {
		for _, rows := range p.puts[t] {
			if rows.Rows == 0 {
				continue
			}
			if err := pipe.Throttle(ctx, p.Sink, rows.Rows); err != nil {
				return err
			}
			if err := txn.Put(ctx, first+t, rows); err != nil {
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

// settle follows the commit: it removes the links to what is gone, notes the dead letters, and reads back what was written.
func (p *part) settle(ctx context.Context, f *Follower) error {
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
