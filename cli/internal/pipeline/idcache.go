package pipeline

import (
	"context"
	"fmt"
	"iter"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/zeebo/xxh3"
)

// idCache remembers the ids of id_for's keys, so that a key which comes again needs no query of the state store.
// A key never changes its id there, so an entry can't go stale.
//
// It is a hash table with linear probing. In place of a key it keeps 96 bits of its hash under a random seed, so a million
// keys take about 20 MB. It grows to limit bytes, and after that a new key replaces an old one.
type idCache struct {
	limit int64

	mu    sync.RWMutex
	maps  map[string]cachedMap
	slots []idSlot
	used  int
}

type cachedMap struct {
	seed uint64
	// A slot stores an id as a 32-bit offset from base. Ids too far from base are not cached.
	base int64
}

// idSlot is empty if its offset is 0.
type idSlot struct {
	high        uint64
	low, offset uint32
}

const (
	idSlotSize = 16
	// idProbes is how many neighbouring slots a key may be in.
	idProbes = 64
)

// over wraps fetch, which is then asked only for the keys that the cache lacks.
func (c *idCache) over(fetch IDs) IDs {
	return func(ctx context.Context, name string, keys []string) ([]int64, error) {
		ids, missing := c.find(name, keys)
		if len(missing) == 0 {
			return ids, nil
		}
		fetched, err := fetch(ctx, name, missing)
		if err != nil {
			return nil, fmt.Errorf("getting ids for `%s`: %w", name, err)
		}
		c.remember(name, missing, fetched)
		for i, id := range ids {
			if id == 0 {
				ids[i], fetched = fetched[0], fetched[1:]
			}
		}
		return ids, nil
	}
}

// hashed yields each key's hash, as a slot with no offset. It prefetches the first slots of 32 keys at a time,
// so that their cache misses overlap.
func (c *idCache) hashed(m cachedMap, keys []string) iter.Seq2[int, idSlot] {
	return func(yield func(int, idSlot) bool) {
		var ahead [32]idSlot
		for start := 0; start < len(keys); start += len(ahead) {
			some, touched := ahead[:min(len(ahead), len(keys)-start)], uint32(0)
			for i := range some {
				hash := xxh3.HashString128Seed(keys[start+i], m.seed)
				some[i] = idSlot{high: hash.Hi, low: uint32(hash.Lo)}
			}
			for _, entry := range some {
				touched += c.near(entry)[0].offset
			}
			runtime.KeepAlive(touched)
			for i, entry := range some {
				if !yield(start+i, entry) {
					return
				}
			}
		}
	}
}

// near returns the slots that a key may be in.
func (c *idCache) near(key idSlot) []idSlot {
	first, _ := bits.Mul64(key.high, uint64(len(c.slots)-idProbes))
	return c.slots[first : first+idProbes]
}

// find gives 0 for each of the keys that are missing.
func (c *idCache) find(name string, keys []string) (ids []int64, missing []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	ids = make([]int64, len(keys))
	m, known := c.maps[name]
	if !known {
		return ids, keys
	}
	for i, entry := range c.hashed(m, keys) {
		if slot, found := c.place(entry); found {
			ids[i] = m.base + int64(slot.offset)
		} else {
			missing = append(missing, keys[i])
		}
	}
	return ids, missing
}

// place finds the slot that has a key, or else the one that is to take it.
func (c *idCache) place(key idSlot) (_ *idSlot, found bool) {
	near := c.near(key)
	for i := range near {
		if slot := &near[i]; slot.offset == 0 || slot.high == key.high && slot.low == key.low {
			return slot, slot.offset != 0
		}
	}
	return &near[key.low%idProbes], false
}

func (c *idCache) put(entry idSlot) {
	slot, _ := c.place(entry)
	if slot.offset == 0 {
		c.used++
	}
	*slot = entry
}

func (c *idCache) remember(name string, keys []string, ids []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, known := c.maps[name]
	if !known {
		if m = (cachedMap{rand.Uint64(), ids[0] - 1<<31}); c.maps == nil {
			c.maps = map[string]cachedMap{}
		}
		c.maps[name] = m
	}
	if wanted := c.used + len(keys); slotsFor(wanted) > len(c.slots) {
		c.grow(max(wanted, 2*c.used))
	}
	for i, entry := range c.hashed(m, keys) {
		if offset := ids[i] - m.base; offset > 0 && offset < 1<<32 {
			entry.offset = uint32(offset)
			c.put(entry)
		}
	}
}

func slotsFor(keys int) int { return keys + keys/4 + 2*idProbes }

// expect makes room for so many more keys in one step. Growing by doubling would leave the smaller tables as garbage.
func (c *idCache) expect(keys int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.grow(c.used + keys)
}

func (c *idCache) grow(keys int) {
	old, size := c.slots, max(min(slotsFor(keys), int(c.limit/idSlotSize)), slotsFor(0))
	if size <= len(old) {
		return
	}
	c.slots, c.used = make([]idSlot, size), 0
	for _, entry := range old {
		if entry.offset != 0 {
			c.put(entry)
		}
	}
}
