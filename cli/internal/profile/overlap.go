package profile

import (
	"context"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"
)

// mostOverlaps is how many unique fields may share values with one field. It bounds the time for each value, and the memory for
// each field. Values that so many fields have don't point to any one of them.
const mostOverlaps = 32

// overlap counts the values of a field that a unique field has too.
type overlap struct {
	to *candidate
	link
	// empty counts those that are the empty string.
	empty int64
}

var emptyHash = xxh3.Hash(nil)

// countOverlaps reads the spools again, and sets the overlaps of each of sources with targets. A source that would have more than
// mostOverlaps gets none. It also marks the targets whose values repeat.
func (t *profiler) countOverlaps(ctx context.Context, sources, targets []*candidate) error {
	if len(sources) == 0 || len(targets) == 0 {
		return nil
	}
	var tallies []*tally
	sourceByID, targetByID := make([]*candidate, t.lastID.Load()+1), make([]*candidate, t.lastID.Load()+1)
	for _, from := range sources {
		from.overlaps, sourceByID[from.node.ids[0]], tallies = nil, from, append(tallies, from.tally)
	}
	for _, to := range targets {
		targetByID[to.all.node.ids[0]], tallies = to, append(tallies, to.all)
	}
	return t.eachRange(ctx, tallies, func(c *counter) {
		entries := c.table.entries
		for i := range entries {
			if to := targetByID[entries[i].field]; to != nil {
				to.unproven = to.unproven || entries[i].count > 1
				c.equals.add(i)
			}
		}
		for i := range entries {
			e := &entries[i]
			from := sourceByID[e.field]
			if from == nil || !e.kind.identifies() {
				continue
			}
			for at := c.equals.last(e.key()); at >= 0; at = c.equals.before(at) {
				if to := targetByID[entries[at].field]; to != from && !from.addOverlap(to, e, &entries[at]) {
					from.overlaps, sourceByID[e.field] = nil, nil
					break
				}
			}
		}
	})
}

// addOverlap counts a value that matches an entry of a unique field. It returns false if there is no room for that field.
func (c *candidate) addOverlap(to *candidate, e, match *entry) bool {
	i := slices.IndexFunc(c.overlaps, func(o *overlap) bool { return o.to == to })
	if i < 0 {
		if i = len(c.overlaps); i == mostOverlaps {
			return false
		}
		c.overlaps = append(c.overlaps, &overlap{to: to})
	}
	o := c.overlaps[i]
	switch o.add(e, match.kind == kindString); {
	case e.hash == emptyHash:
		o.empty += e.count
	case c.entity == to.entity && e.onlyInRecordOf(match):
		o.own += e.count
	}
	return true
}

// equals chains the entries that have the same text, whatever their fields. Its methods take and give indexes of entries, and give
// -1 for none.
type equals struct {
	entries []entry
	// slots has the last entry of each chain, and earlier the one before each entry. Both hold an index plus one.
	slots, earlier []uint32
}

func (q *equals) reset(entries []entry) {
	size := 2 << bits.Len(uint(len(entries)))
	q.entries, q.slots, q.earlier = entries, slices.Grow(q.slots[:0], size)[:size], slices.Grow(q.earlier[:0], len(entries))[:len(entries)]
	clear(q.slots)
}

func (q *equals) slot(key uint64) *uint32 {
	mask := uint64(len(q.slots) - 1) //nolint:gosec // there are slots
	for at := key; ; at++ {
		if slot := &q.slots[at&mask]; *slot == 0 || q.entries[*slot-1].key() == key {
			return slot
		}
	}
}

// add puts an entry at the end of its chain, and returns the one before it.
func (q *equals) add(i int) int {
	slot := q.slot(q.entries[i].key())
	q.earlier[i], *slot = *slot, uint32(i+1) //nolint:gosec // a range is small
	return q.before(i)
}

func (q *equals) last(key uint64) int { return int(*q.slot(key)) - 1 }
func (q *equals) before(i int) int    { return int(q.earlier[i]) - 1 }
