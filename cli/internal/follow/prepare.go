package follow

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// prepare decides what to put and to delete, and adds the links for it.
func (p *part) prepare(ctx context.Context, f *Follower) error {
	p.resetChanges()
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
		// After a crash the target may hold the record's old rows or its new ones, so the links list both until the
		// commit is done.
		if gained := p.after[key.ID].without(p.before[key.ID]); !gained.empty() {
			both := p.before[key.ID]
			both = trace{slices.Concat(both.rows, gained.rows), slices.Concat(both.values, gained.values)}
			add = p.backLinks(append(add, p.traceLink(key, both)), key, trace{values: gained.values})
		}
	}
	return f.links.change(ctx, nil, add)
}

// mayHaveWritten adds the keyed rows that are about to be put to their records' old rows. A sink with no transactions
// may write some rows and then refuse another, and the next try must know to delete them.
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

// trace works out each record's new trace. It rejects a record that gives a row whose key belongs to another record.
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
	// A record that already owns a key wins it, so the first pass is for the records that keep one of their keys.
	taken := map[string]bool{}
	for _, keepers := range []bool{true, false} {
		for _, s := range p.shaped {
			for i, key := range s.keys {
				if rows := p.after[key.ID].rows; keepers == slices.ContainsFunc(rows, func(row rowRef) bool { return p.owners[row.origin()].ID == key.ID }) {
					p.takeKeys(f, shapedRecord{s, int32(i)}, taken)
				}
			}
		}
	}
	for id := range p.rejected {
		p.after[id] = trace{values: p.after[id].values}
	}
	return nil
}

// takeKeys adds the keys of a record's rows to taken, or rejects the record if another one has any of them.
func (p *part) takeKeys(f *Follower, g shapedRecord, taken map[string]bool) {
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

// prepareLinked puts the rows that the records give, and deletes their old rows that no record gives now.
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

// takeCounted returns up to as many copies of each row as counts allows, and subtracts them from counts.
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

// prepareRows handles a source with no key. Equal rows of added and removed records cancel out, and the rest are put or
// deleted.
func (p *part) prepareRows(ctx context.Context, f *Follower) error {
	screen := record.Screen{Flow: p.Flow, Sink: f.pipe.Connections.Get(p.Sink).Sink}
	net, rows := map[string]int{}, map[string]rowRef{}
	for sign, batches := range map[int][]core.Batch{1: p.added, -1: p.removed} {
		for _, batch := range batches {
			err := p.transformer.Apply(ctx, batch, func(result *shape.Result) error {
				screen.Apply(result)
				p.needsResync = p.needsResync || len(result.Rejected) > 0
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
