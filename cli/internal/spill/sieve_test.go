package spill

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestASieveKeepsAllRecordsOfEachKeyThatDiffers(t *testing.T) {
	for seed, memory := range []int64{0, 64 << 10, 64 << 20} {
		const keys = 5000
		random, sieve := rand.New(rand.NewPCG(uint64(seed), 1)), NewSieve(t.TempDir(), memory)
		defer sieve.Close()
		records, differs := map[string]int{}, map[string]bool{}
		for first := 0; first < keys; first += 100 {
			err := sieve.Fill(func(pile *Pile) {
				for n := first; n < first+100; n++ {
					type record struct {
						hash    uint64
						cancels bool
					}
					key, hash := fmt.Sprint("key", n), random.Uint64N(3)
					all := []record{{hash, false}, {hash, true}}
					if other := [][]record{all[:1], all[1:], {all[0], {hash + 1, true}}, {all[0], all[1], all[1]}}; random.IntN(100) == 0 {
						all, differs[key] = other[random.IntN(len(other))], true
					}
					for _, r := range all {
						pile.Add([]byte(key), []byte("value of "+key), r.hash, r.cancels)
						records[key]++
					}
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		count := func(table *Table, err error) map[string]int {
			kept := map[string]int{}
			if err == nil {
				defer table.Close()
				err = table.Scan(t.Context(), func(key, value []byte) error {
					if kept[string(key)]++; string(value) != "value of "+string(key) {
						t.Errorf("%s has %q", key, value)
					}
					return nil
				})
			}
			if err != nil {
				t.Fatal(err)
			}
			return kept
		}
		kept := count(sieve.Sift(t.Context()))
		for key, all := range records {
			if kept[key] != all && (differs[key] || kept[key] > 0) {
				t.Errorf("with %d bytes, %d of the %d records of %s were kept", memory, kept[key], all, key)
			}
		}
		if len(kept) > keys/5 {
			t.Errorf("with %d bytes, %d keys were kept for the %d that differ", memory, len(kept), len(differs))
		}
		if picked := count(sieve.Pick(t.Context(), map[string]bool{"key7": true})); !maps.Equal(picked, map[string]int{"key7": records["key7"]}) {
			t.Errorf("picked %v", picked)
		}
	}
}
