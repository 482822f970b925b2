package record

import (
	"maps"
	"sync"
)

// Keys is a set of record keys in which a key may occur several times, as in a source with no key. It is safe for concurrent
// use.
type Keys struct {
	mu     sync.Mutex
	counts map[string]int
}

// Add puts a key in once more.
func (k *Keys) Add(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.counts == nil {
		k.counts = map[string]int{}
	}
	k.counts[key]++
}

// Take removes a key once, and reports whether it was there.
func (k *Keys) Take(key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	count := k.counts[key]
	if count > 1 {
		k.counts[key]--
	} else {
		delete(k.counts, key)
	}
	return count > 0
}

// Clone returns a copy.
func (k *Keys) Clone() *Keys {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &Keys{counts: maps.Clone(k.counts)}
}

// Empty reports whether no key is left.
func (k *Keys) Empty() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.counts) == 0
}
