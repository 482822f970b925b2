package apihost

import (
	"context"
	"strconv"
	"sync"

	"github.com/ferry-migrate/ferry/core"
)

// copies tells identical rows apart, in a target with no key. If a preview has three equal rows, they have the
// places 0, 1 and 2, each with its own entry in the send log. copies hands those out to the run's partitions. A
// repeated partition gets the places that it had before, and no place serves two rows.
type copies struct {
	mu     sync.Mutex
	groups map[core.EntryKey]*places
}

type places struct {
	taken map[int][]int // by partition
	free  []int
}

// place returns the number of the place for a partition's nth row with a key.
func (c *copies) place(ctx context.Context, t *txn, key core.EntryKey, count, nth int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.groups[key]
	if p == nil {
		var err error
		if p, err = readPlaces(ctx, t, key, count); err != nil {
			return 0, err
		}
		if c.groups == nil {
			c.groups = map[core.EntryKey]*places{}
		}
		c.groups[key] = p
	}
	partition := t.attempt.Lease.Index
	if nth == len(p.taken[partition]) && len(p.free) > 0 {
		p.taken[partition], p.free = append(p.taken[partition], p.free[0]), p.free[1:]
	}
	if nth >= len(p.taken[partition]) {
		return 0, reject("there are more rows like this one than the %d that were previewed", count)
	}
	return p.taken[partition][nth], nil
}

func readPlaces(ctx context.Context, t *txn, key core.EntryKey, count int) (*places, error) {
	p := &places{taken: map[int][]int{}}
	var unsent []int // these go last, so that fewer rows than were previewed never cause more sends
	for from := 0; from < count; from += chunkEntries {
		keys := make([]core.EntryKey, min(chunkEntries, count-from))
		for i := range keys {
			keys[i] = numbered(key, from+i)
		}
		entries, err := t.target.sendLog.get(ctx, keys...)
		if err != nil {
			return nil, err
		}
		for i, stored := range entries {
			switch e, err := decode[entry](stored); {
			case err != nil:
				return nil, err
			case e.State == "" || e.State == Unsent:
				unsent = append(unsent, from+i)
			case e.Run == t.attempt.Lease.Run:
				p.taken[e.Partition] = append(p.taken[e.Partition], from+i)
			default:
				p.free = append(p.free, from+i)
			}
		}
	}
	p.free = append(p.free, unsent...)
	return p, nil
}

// labelOfCopy tells identical rows apart.
func labelOfCopy(label string, n int) string { return label + "-" + strconv.Itoa(n+1) }
