package shape

import (
	"context"
	"fmt"
	"strings"
	"sync"
)

// idOverhead is about what an entry of a map takes, besides its key's bytes.
const idOverhead = 80

// idCache spares the state store the keys of id_for that come again. It keeps two generations of
// them, and forgets the older when the newer has taken half of the limit.
type idCache struct {
	fetch func(ctx context.Context, name string, keys []string) ([]int64, error)
	limit int64

	mu           sync.Mutex
	newer, older map[string]map[string]int64 // by the name of the map, then by key
	size         int64
}

func (c *idCache) get(ctx context.Context, name string, keys []string) ([]int64, error) {
	ids := make([]int64, len(keys))
	var places []int
	var missing []string
	c.mu.Lock()
	newer, older := c.newer[name], c.older[name]
	for i, key := range keys {
		var known bool
		if ids[i], known = newer[key]; known {
			continue
		}
		if ids[i], known = older[key]; known {
			c.remember(name, key, ids[i])
		} else {
			places, missing = append(places, i), append(missing, key)
		}
	}
	c.mu.Unlock()
	if len(missing) == 0 {
		return ids, nil
	}
	fetched, err := c.fetch(ctx, name, missing)
	if err != nil {
		return nil, fmt.Errorf("getting ids for `%s`: %w", name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, place := range places {
		ids[place] = fetched[i]
		c.remember(name, missing[i], fetched[i])
	}
	return ids, nil
}

func (c *idCache) remember(name, key string, id int64) {
	if c.newer == nil || c.size > c.limit/2 {
		c.newer, c.older, c.size = map[string]map[string]int64{}, c.newer, 0
	}
	ids := c.newer[name]
	if ids == nil {
		ids = map[string]int64{}
		c.newer[name] = ids
	}
	ids[strings.Clone(key)] = id // the key may be a part of a whole batch's
	c.size += int64(len(key)) + idOverhead
}
