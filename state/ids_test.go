package state_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/registry"
)

func exported(t *testing.T, store registry.StateStore, name string) (keys []string, ids []int64) {
	t.Helper()
	check(t, store.EachID(t.Context(), name, func(key string, id int64) error {
		keys, ids = append(keys, key), append(ids, id)
		return nil
	}))
	return keys, ids
}

func TestIDs(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		equal(t, must(store.IDs(ctx, "users", nil, 0)), []int64{})
		equal(t, must(store.IDs(ctx, "users", []string{"b", "a", "b"}, 10)), []int64{11, 12, 11})
		equal(t, must(store.IDs(ctx, "users", []string{"c", "a"}, 0)), []int64{13, 12})
		equal(t, []int64{must(store.LastID(ctx, "users")), must(store.LastID(ctx, "none"))}, []int64{13, 0})
		equal(t, must(b.open().IDs(ctx, "users", []string{"a", "d"}, 100)), []int64{12, 101})
		equal(t, must(store.IDs(ctx, "orders", []string{"a"}, -5)), []int64{1})
		if ids, err := store.IDs(ctx, "full", []string{"a", "b"}, math.MaxInt64-1); err == nil {
			t.Errorf("ids ran past the largest bigint: %v", ids)
		}

		noise := make([]byte, 100_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		keys := []string{"", "\x00", "\x00\x00", "a", "A", "a ", "\xff'\"\\", string(noise), string(noise) + "x"}
		for length := 28; length < 68; length++ {
			keys = append(keys, strings.Repeat("k", length))
		}
		ids := must(store.IDs(ctx, "odd", keys, 0))
		equal(t, must(store.IDs(ctx, "odd", keys, 0)), ids)
		gotKeys, gotIDs := exported(t, store, "odd")
		equal(t, gotKeys, keys)
		equal(t, gotIDs, ids)
	})
}

func TestAFewKnownKeysAmongManyNewOnesKeepTheirIDs(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		store, keys := b.open(), make([]string, 2000)
		for i := range keys {
			keys[i] = fmt.Sprint("k", i)
		}
		for _, known := range []int{1, len(keys) - 1} {
			name := fmt.Sprint("map", known)
			equal(t, must(store.IDs(t.Context(), name, keys[known:known+1], 0)), []int64{1})
			want := make([]int64, len(keys)-1)
			for i := range want {
				want[i] = int64(i + 2)
			}
			equal(t, must(store.IDs(t.Context(), name, keys, 0)), slices.Insert(want, known, 1))
			equal(t, must(store.IDs(t.Context(), name, []string{"next"}, 0)), []int64{int64(len(keys) + 1)})
		}
	})
}

func TestConcurrentWorkersAgreeOnIDs(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		var workers errgroup.Group
		stores := []registry.StateStore{b.open(), b.open()}
		seen := make([]map[string]int64, 4)
		for w := range seen {
			seen[w] = map[string]int64{}
			workers.Go(func() error {
				random := rand.New(rand.NewPCG(uint64(w), 1))
				for range 4 {
					keys := make([]string, 1500)
					for i := range keys {
						keys[i] = fmt.Sprint(random.IntN(10_000))
					}
					ids, err := stores[w%2].IDs(t.Context(), "users", keys, 7)
					// On a busy machine, one store can keep SQLite's lock from the other for too long.
					for tries := 0; registry.KindOf(err) == registry.Transient && tries < 10; tries++ {
						ids, err = stores[w%2].IDs(t.Context(), "users", keys, 7)
					}
					if err != nil {
						return err
					}
					for i, key := range keys {
						seen[w][key] = ids[i]
					}
				}
				return nil
			})
		}
		check(t, workers.Wait())

		keys, ids := exported(t, stores[0], "users")
		for i, id := range ids {
			equal(t, id, int64(8+i))
		}
		for _, given := range seen {
			for key, id := range given {
				equal(t, keys[id-8], key)
			}
		}
	})
}
