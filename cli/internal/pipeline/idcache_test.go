package pipeline

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// countingIDs gives ids by a step, and counts the keys that it is asked for.
type countingIDs struct {
	step  int64
	given map[[2]string]int64
	asked int
}

func (c *countingIDs) fetch(_ context.Context, name string, keys []string) (ids []int64, _ error) {
	for _, key := range keys {
		at := [2]string{name, key}
		if c.given[at] == 0 {
			c.given[at] = int64(len(c.given)+1) * c.step
		}
		ids, c.asked = append(ids, c.given[at]), c.asked+1
	}
	return ids, nil
}

func TestTheCacheGivesTheStoresIDsWithinAnyLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, limit := range []int64{0, 8 << 10, 1 << 20} {
		for _, step := range []int64{1, 1 << 22} { // the larger leaves the range of an offset
			store, cache := &countingIDs{step: step, given: map[[2]string]int64{}}, &idCache{limit: limit}
			for range 200 {
				name, keys := fmt.Sprint(random.IntN(2)), make([]string, 1+random.IntN(100))
				for i := range keys {
					keys[i] = fmt.Sprint(random.IntN(2000))
				}
				got, err := cache.over(store.fetch)(t.Context(), name, keys)
				if want, _ := store.fetch(t.Context(), name, keys); err != nil || !slices.Equal(got, want) {
					t.Fatalf("limit %d, step %d: got %v and %v, want %v", limit, step, got, err, want)
				}
			}
			if size := len(cache.slots); size > slotsFor(0) && int64(size)*idSlotSize > limit {
				t.Errorf("limit %d: %d slots", limit, size)
			}
		}
	}
}

func TestKeysThatWereNumberedAreHardlyAskedForAgain(t *testing.T) {
	store, cache, keys := &countingIDs{step: 1, given: map[[2]string]int64{}}, &idCache{limit: 1 << 20}, make([]string, 20_000)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	cache.expect(len(keys))
	for range 2 {
		store.asked = 0
		if _, err := cache.over(store.fetch)(t.Context(), "m", keys); err != nil {
			t.Fatal(err)
		}
	}
	if store.asked > len(keys)/100 {
		t.Errorf("%d keys were asked for again", store.asked)
	}
}
