//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

var (
	leastFaults = flag.Int("faults", 30, "how many faults must hit a live run")
	seed        = flag.Uint64("seed", 1, "picks the faults and their places")
)

// loadFaults is how many faults a trial aims at its load.
const loadFaults = 3

// The short form takes the first few, which between them have each system, mode, strategy and place for the state.
const shortScenarios = 6

func scenarios() []scenario {
	const ledger, receipt, upsert, swap = "TxnWithState", "DeletePartitionThenInsert", "UpsertByKey", "StagingSwap"
	return []scenario{
		{postgres, postgres, "insert", "target", ledger},
		{mongo, postgres, "append", "file", receipt},
		{postgres, mongo, "insert", "file", upsert},
		{mongo, postgres, "replace", "target", swap},
		{postgres, postgres, "upsert", "source", upsert},
		{mongo, mongo, "replace", "file", swap},

		{mongo, postgres, "insert", "file", receipt},
		{postgres, postgres, "append", "target", ledger},
		{postgres, mongo, "upsert", "source", upsert},
		{postgres, postgres, "replace", "file", swap},
		{mongo, postgres, "upsert", "target", ledger},
		{postgres, postgres, "insert", "source", receipt},
		{mongo, mongo, "insert", "file", upsert},
		{mongo, postgres, "insert", "target", ledger},
		{mongo, postgres, "upsert", "file", upsert},
		{postgres, mongo, "replace", "source", swap},
	}
}

// campaign hands out trials until enough faults of every kind have hit.
type campaign struct {
	faults []*fault

	mu            sync.Mutex
	trials, total int
	aimed, hits   map[string]int
}

func (c *campaign) enough() bool {
	return c.trials >= shortScenarios && c.total >= *leastFaults && !slices.ContainsFunc(c.faults, func(f *fault) bool { return c.hits[f.name] == 0 })
}

// next plans a trial, with the faults that have been aimed least often. A trial's own faults come in a random order.
func (c *campaign) next() (name string, play func(*testing.T)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.enough() || c.trials >= *leastFaults {
		return "", nil
	}
	s, random := scenarios()[c.trials%len(scenarios())], rand.New(rand.NewPCG(*seed, uint64(c.trials)))
	c.trials++
	shuffled := slices.Clone(c.faults)
	random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	slices.SortStableFunc(shuffled, func(a, b *fault) int { return c.aimed[a.name] - c.aimed[b.name] })
	var traps []trap
	room := map[bool]int{true: 2, false: loadFaults}
	for _, f := range shuffled {
		if room[f.phase] > 0 && (f.fits == nil || f.fits(s)) {
			room[f.phase]--
			c.aimed[f.name]++
			traps = append(traps, trap{f, random.IntN(f.spread + 1)})
		}
	}
	return fmt.Sprintf("%d-%s", c.trials, s), func(t *testing.T) { c.record(traps, newTrial(t, s, random, slices.Clone(traps)).play()) }
}

func (c *campaign) record(traps []trap, hits []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range traps {
		if slices.Contains(hits, t.name) {
			c.hits[t.name]++
			c.total++
		} else {
			c.aimed[t.name]-- // so that it is soon tried again
		}
	}
}

func TestRunsSurviveFaults(t *testing.T) {
	t.Parallel()
	c := &campaign{faults: allFaults(), aimed: map[string]int{}, hits: map[string]int{}}
	var playing sync.WaitGroup
	for range lanes {
		playing.Go(func() {
			for name, play := c.next(); play != nil && !t.Failed(); name, play = c.next() {
				t.Run(name, play)
			}
		})
	}
	playing.Wait()
	if !t.Failed() && !c.enough() {
		t.Errorf("too few faults hit a live run in %d trials", c.trials)
	}
	for _, f := range c.faults {
		fmt.Printf("%5d  %s\n", c.hits[f.name], f.name)
	}
	fmt.Printf("%5d  faults hit a live run, in %d trials with seed %d\n", c.total, c.trials, *seed)
}
