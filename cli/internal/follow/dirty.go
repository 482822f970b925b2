package follow

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// commitBytes and commitRecords bound what one commit takes, and so what a round holds in memory for each.
	commitBytes   = 3 << 19
	commitRecords = 10_000
)

// dirty is what a round's logs say has changed. The keys spill to disk.
type dirty struct {
	follower *Follower
	changes  int64
	flows    []dirtyFlow
	// records has the dirty keys of each flow's main source. joined has those of joined records, by flow and join.
	// stale has the links to the joined records' old values, which are removed once the records that used them are
	// refreshed.
	records, joined, stale *spill.Sorter
}

// dirtyFlow is what has changed for one flow.
type dirtyFlow struct {
	// any means that at least one record has changed. all means that any record may have, as after a truncate.
	any, all bool
	// added and removed are whole records, from a main source with no key. weight is the fraction of a commit that they
	// fill.
	added, removed []core.Batch
	weight         float64
}

func newDirty(f *Follower) *dirty {
	sorter := func() *spill.Sorter { return spill.NewSorter(f.pipe.Scratch, f.pipe.SortMemory(16)) }
	d := &dirty{follower: f, flows: make([]dirtyFlow, len(f.flows)), records: sorter(), joined: sorter(), stale: sorter()}
	for _, name := range f.journal.Following.Resync {
		if fl := f.byName[name]; fl != nil {
			d.flows[fl.index].all = true
		}
	}
	return d
}

func (d *dirty) close() {
	d.records.Close()
	d.joined.Close()
	d.stale.Close()
}

// weightOf is the fraction of a commit that a record fills, together with the records that it is joined to.
func weightOf(sources []plan.Source, joins []shape.JoinPlan) float64 {
	mainSource := sources[0].Entity
	bytes := float64(mainSource.RowBytes)
	for i, join := range joins {
		joined, rows := sources[i+1].Entity, 1.0
		if join.Many && mainSource.Rows > 0 {
			rows = max(1, float64(joined.Rows)/float64(mainSource.Rows))
		}
		bytes += rows * float64(joined.RowBytes)
	}
	return max(1.0/commitRecords, bytes/commitBytes)
}

func sortKey(dst []byte, id string, numbers ...int) []byte {
	for _, number := range numbers {
		dst = binary.BigEndian.AppendUint32(dst, uint32(number))
	}
	return append(dst, id...)
}

// add takes in changes to one of a flow's sources.
func (d *dirty) add(fl *flow, source int, changed core.Changed) error {
	of := &d.flows[fl.index]
	if d.changes += max(int64(changed.Batch.Rows), 1); fl.Coverage.Level == core.NotLogged {
		return nil
	}
	if of.any = true; source > 0 && fl.Program.Joins()[source-1].Staged {
		fl.closeTransformer()
	}
	switch {
	case of.all:
	case changed.Kind == core.AllDirty, len(changed.Batch.Faults) > 0: // a key that can't be read can't be looked up
		of.all = true
	case changed.Kind == core.Dirty && source == 0:
		return addKeys(d.records, pipeline.KeysOf(changed.Batch, fl.keyTypes), fl.index)
	case changed.Kind == core.Dirty:
		return addKeys(d.joined, pipeline.KeysOf(changed.Batch, core.TypesOf(plan.TypedKey(fl.Sources[source].Entity))), fl.index, source-1)
	default:
		d.addRows(fl, changed)
	}
	return nil
}

var keySeed = maphash.MakeSeed()

// addKeys leaves out most of the repeats among the keys, such as those of a row that every transaction changes.
func addKeys(to *spill.Sorter, keys []pipeline.Key, numbers ...int) error {
	var key, value []byte
	var recent [1024]int32 // a hash table of the keys added, each as its index plus one
	for i, one := range keys {
		slot := &recent[maphash.String(keySeed, one.ID)%uint64(len(recent))]
		if *slot > 0 && keys[*slot-1] == one {
			continue
		}
		*slot = int32(i + 1)
		key, value = sortKey(key[:0], one.ID, numbers...), append(value[:0], one.Values...)
		if err := to.Add(key, value); err != nil {
			return err
		}
	}
	return nil
}

// addRows keeps whole records in memory. If they are more than fit in a commit, it has the flow resynced instead, which
// is about as quick.
func (d *dirty) addRows(fl *flow, changed core.Changed) {
	of, rows := &d.flows[fl.index], make([]int32, changed.Batch.Rows)
	for i := range rows {
		rows[i] = int32(i)
	}
	if kept := changed.Batch.Take(rows); changed.Kind == core.Added {
		of.added = append(of.added, kept)
	} else {
		of.removed = append(of.removed, kept)
	}
	// A removed record may be a dead letter. With no key to find it by, only a resync can take it off the list.
	of.weight += float64(len(rows)) * fl.weight
	if of.weight > 1 || of.removed != nil && d.follower.journal.Following.Rejected[fl.Name] > 0 {
		*of = dirtyFlow{any: true, all: true}
	}
}

// toResync returns the flows to compare in full.
func (d *dirty) toResync() []*flow {
	return slices.DeleteFunc(slices.Clone(d.follower.flows), func(fl *flow) bool { return !d.flows[fl.index].all })
}

// eachKey visits each distinct key of a sorted table, with the numbers that [sortKey] put before it. Of several entries
// with one ID it takes the last, since that has the most values.
func eachKey(ctx context.Context, table *spill.Table, numbers int, visit func(numbers [2]int, key pipeline.Key) error) error {
	var last, values []byte
	flush := func() error {
		if last == nil {
			return nil
		}
		var found [2]int
		for i := range numbers {
			found[i] = int(binary.BigEndian.Uint32(last[4*i:]))
		}
		both := string(last[4*numbers:]) + string(values)
		return visit(found, pipeline.Key{ID: both[:len(both)-len(values)], Values: both[len(both)-len(values):]})
	}
	err := table.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, last) {
			if err := flush(); err != nil {
				return err
			}
			last = append(last[:0], key...)
		}
		values = append(values[:0], value...)
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// resolveJoins marks as dirty every record that is joined to a dirty one, by its old join value or its new one. For
// example, when an item moves from order 1 to order 2, both orders become dirty.
func (d *dirty) resolveJoins(ctx context.Context) error {
	joined, err := d.joined.Sort(ctx)
	if err != nil {
		return err
	}
	defer joined.Close()
	var of [2]int
	var keys []pipeline.Key
	flush := func() (err error) {
		if len(keys) > 0 && !d.flows[of[0]].all {
			err = d.resolve(ctx, d.follower.flows[of[0]], of[1], keys)
		}
		keys = nil
		return err
	}
	err = eachKey(ctx, joined, 2, func(numbers [2]int, key pipeline.Key) (err error) {
		if numbers != of || len(keys) == commitRecords {
			err = flush()
		}
		of, keys = numbers, append(keys, key)
		return err
	})
	if err != nil {
		return err
	}
	return flush()
}

func (d *dirty) resolve(ctx context.Context, fl *flow, join int, keys []pipeline.Key) error {
	f, values, current := d.follower, map[string]bool{}, map[link]bool{}
	err := f.joinLinks(ctx, fl, join, keys, func(found []link) error {
		for _, one := range found {
			current[one], values[one.to] = true, true
		}
		return nil
	})
	if err != nil {
		return err
	}
	origins := make([]string, len(keys))
	for i, key := range keys {
		origins[i] = numbered(join, key.ID)
	}
	err = f.links.find(ctx, fl.index, joinedToValues, origins, func(i int, to, _ []byte) error {
		old := link{flow: fl.index, kind: joinedToValues, from: origins[i], to: string(to)}
		if values[old.to] = true; current[old] {
			delete(current, old)
			return nil
		}
		return d.stale.Add(sortKey(nil, old.from, fl.index), to)
	})
	if err == nil {
		err = f.links.change(ctx, nil, slices.Collect(maps.Keys(current)))
	}
	if err != nil {
		return err
	}
	return f.links.find(ctx, fl.index, valueToRecords, slices.Collect(maps.Keys(values)), func(_ int, id, key []byte) error {
		return d.records.Add(sortKey(nil, string(id), fl.index), key)
	})
}

// unlinkJoins removes the links to joined records' old values.
func (d *dirty) unlinkJoins(ctx context.Context) error {
	table, err := d.stale.Sort(ctx)
	if err != nil {
		return err
	}
	defer table.Close()
	var stale []link
	err = table.Scan(ctx, func(key, to []byte) (err error) {
		stale = append(stale, link{flow: int(binary.BigEndian.Uint32(key)), kind: joinedToValues, from: string(key[4:]), to: string(to)})
		if len(stale) == commitRecords {
			stale, err = nil, d.follower.links.change(ctx, stale, nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.follower.links.change(ctx, stale, nil)
}
