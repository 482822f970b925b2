package verify

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// namedKeys is how many keys a finding lists.
const namedKeys = 100

// tally is a finding that is being counted. It is safe for concurrent use.
type tally struct {
	mu sync.Mutex
	journal.Finding
}

func newTally(kind string) *tally { return &tally{Finding: journal.Finding{Kind: kind}} }

func (t *tally) add(key string, count int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Count += count; count > 0 && len(t.Keys) < namedKeys {
		t.Keys = append(t.Keys, key)
	}
}

// side says where a row was seen.
type side byte

const (
	inSource side = iota
	inTarget
)

// comparison sorts both sides' rows of one target by key, so that they meet in bounded memory.
// A target with no key is sorted by the hash of the whole row.
type comparison struct {
	columns []core.Column
	key     record.Columns
	keyed   bool
	sorter  *spill.Sorter
}

// compare names, for each of some targets, the keys in which it differs from the source.
func (c *flowCheck) compare(ctx context.Context, targets []int) (map[int][]journal.Finding, error) {
	comparisons := map[int]*comparison{}
	for _, t := range targets {
		compared := &comparison{columns: c.flow.Targets[t].Columns, sorter: spill.NewSorter(c.pool.Scratch, c.pool.SortMemory(2*c.atOnce*len(targets)))}
		compared.key, compared.keyed = record.KeyOf(c.sink, &c.flow.Targets[t])
		comparisons[t] = compared
		defer compared.sorter.Close()
	}
	err := c.readSource(ctx, func(result *shape.Result, dead []int32) error {
		rows := record.Without(result.Rows, dead)
		for t, compared := range comparisons {
			if err := compared.add(inSource, rows[t].Batch); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	findings := map[int][]journal.Finding{}
	for t, compared := range comparisons {
		if err := c.readTarget(ctx, t, func(batch core.Batch) error { return compared.add(inTarget, batch) }); err != nil {
			return nil, err
		}
		if findings[t], err = compared.findings(ctx, c.holdsOthers(t)); err != nil {
			return nil, err
		}
	}
	return findings, nil
}

// add sorts rows in, each as its hash, its side and its name.
func (c *comparison) add(from side, batch core.Batch) error {
	hashes := digest.Rows(c.columns, batch)
	for _, fault := range batch.Faults {
		hashes[fault.Row]++
	}
	var key, value []byte
	for row, hash := range hashes {
		value = binary.BigEndian.AppendUint64(value[:0], hash)
		if key = append(key[:0], value...); c.keyed {
			key = c.key.AppendCanonical(key[:0], batch, row)
		}
		value = append(append(value, byte(from)), c.key.Text(batch, row)...)
		if err := c.sorter.Add(key, value); err != nil {
			return err
		}
	}
	return nil
}

// keyGroup counts the rows that share a key. They come in the order of their hashes.
type keyGroup struct {
	key, name []byte
	hash      uint64
	// seen and seenWithHash count rows by side, and paired those that equal one on the other side.
	seen, seenWithHash [2]int64
	paired             int64
}

func (g *keyGroup) add(hash uint64, from side) {
	if hash != g.hash {
		g.hash, g.seenWithHash = hash, [2]int64{}
	}
	g.seen[from]++
	if g.seenWithHash[from]++; g.seenWithHash[from] <= g.seenWithHash[1-from] {
		g.paired++
	}
}

func (c *comparison) findings(ctx context.Context, othersAllowed bool) ([]journal.Finding, error) {
	table, err := c.sorter.Sort(ctx)
	if err != nil {
		return nil, err
	}
	defer table.Close()

	missing, extra, different, clashing := newTally("missing"), newTally("extra"), newTally("different"), newTally("clashing")
	var group keyGroup
	judge := func() {
		lacking, surplus := group.seen[inSource]-group.paired, group.seen[inTarget]-group.paired
		switch {
		case lacking == 0 && (surplus == 0 || othersAllowed):
		case c.keyed && group.seen[inSource] > 1 && group.seen[inTarget] == 1:
			clashing.add(string(group.name), 1)
		default:
			changed := min(lacking, surplus)
			different.add(string(group.name), changed)
			missing.add(string(group.name), lacking-changed)
			extra.add(string(group.name), surplus-changed)
		}
	}
	err = table.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, group.key) {
			judge()
			group = keyGroup{key: append(group.key[:0], key...), name: append(group.name[:0], value[9:]...)}
		}
		group.add(binary.BigEndian.Uint64(value), side(value[8]))
		return nil
	})
	judge()

	var findings []journal.Finding
	for _, found := range []*tally{missing, extra, different, clashing} {
		if found.Count > 0 {
			findings = append(findings, found.Finding)
		}
	}
	return findings, err
}
