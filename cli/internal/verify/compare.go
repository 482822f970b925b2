package verify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// tally is a finding that is being counted. It is safe for concurrent use.
type tally struct {
	mu sync.Mutex
	journal.Finding
}

func newTally(kind string) *tally { return &tally{Finding: journal.Finding{Kind: kind}} }

func (t *tally) add(key string, count int64) {
	if count == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Add(key, count)
}

// side says where a row was seen.
type side byte

const (
	inSource side = iota
	inTarget
	// inDeadLetter is a row of a record that was rejected. It is looked at only to count copies.
	inDeadLetter
)

// difference is what comparing a target by key has found.
type difference struct {
	findings []journal.Finding
	// others are the rows that the source doesn't give, where those are no fault.
	others journal.Finding
	// copies counts the target's rows that share their key with one of the source's. With no key, they equal it.
	copies int64
}

// comparison sorts the rows of one target that may differ from the source's by key, so that they meet in bounded memory.
// A target with no key is sorted by the hash of the whole row.
type comparison struct {
	columns []core.Column
	key     record.Columns
	keyed   bool
	sieve   *spill.Sieve
	// counts means that matching rows must be counted too, for [difference].copies, so the sieve may not drop them.
	counts        bool
	staleChildren *staleChildren // may be nil
	cells         *cells
}

// compare names, for each of some targets, the keys in which it differs from the source.
func (c *flowCheck) compare(ctx context.Context, targets []int) (map[int]*difference, error) {
	comparisons := map[int]*comparison{}
	memory := c.pipe.SortMemory(2 * c.atOnce * len(targets))
	for _, t := range targets {
		compared, share := &comparison{columns: c.flow.Targets[t].Columns, staleChildren: c.staleChildrenOf(t, memory/4)}, memory
		if compared.staleChildren != nil {
			share -= memory / 4
			defer compared.staleChildren.sorter.Close()
		}
		compared.sieve, compared.counts = spill.NewSieve(c.pipe.Scratch, share), countsCopies(c.flow, t)
		compared.key, compared.keyed = record.KeyOf(c.sink, &c.flow.Targets[t])
		compared.cells, comparisons[t] = newCells(c.sink, compared.columns), compared
		defer compared.sieve.Close()
	}
	err := c.readSource(ctx, func(result *shape.Result, dead []int32) error {
		rows := record.Without(result.Rows, dead)
		for t, compared := range comparisons {
			err := compared.add(inSource, rows[t].Batch)
			for i := 0; i < len(dead) && err == nil && compared.counts; i++ {
				err = compared.add(inDeadLetter, record.Between(result.Rows, dead[i], dead[i]+1)[t].Batch)
			}
			if err == nil && compared.staleChildren != nil {
				err = compared.staleChildren.addParents(rows[compared.staleChildren.parent].Batch)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	findings := map[int]*difference{}
	for t, compared := range comparisons {
		if err := c.readPartners(ctx, t, func(batch core.Batch) error { return compared.add(inSource, batch) }); err != nil {
			return nil, err
		}
		if err := c.readTarget(ctx, t, func(batch core.Batch) error { return compared.add(inTarget, batch) }); err != nil {
			return nil, err
		}
		if findings[t], err = compared.findings(ctx, c.mayHoldOthers()); err != nil {
			return nil, err
		}
	}
	return findings, nil
}

// add puts rows in the sieve. Each value is the row's hash, its side, its cells, its server defaults and its key as text. For a child
// in the target, a NUL and its parent's key follow.
func (c *comparison) add(from side, batch core.Batch) error {
	hashes := digest.Rows(c.columns, batch)
	for _, fault := range batch.Faults {
		hashes[fault.Row]++
	}
	var key, value, ofRow []byte
	defaults := digest.ServerDefaultsOf(c.columns, batch)
	appendCells := func(dst []byte, _ int) []byte { return dst }
	if c.keyed {
		appendCells = c.cells.of(batch)
	}
	return c.sieve.Fill(func(pile *spill.Pile) {
		for row, hash := range hashes {
			value = binary.BigEndian.AppendUint64(value[:0], hash)
			if key = append(key[:0], value...); c.keyed {
				key = c.key.AppendCanonical(key[:0], batch, row)
			}
			ofRow = appendCells(ofRow[:0], row)
			value = rowcode.AppendBytes(append(value, byte(from)), ofRow)
			value = append(rowcode.AppendBytes(value, defaults.Append(ofRow[:0], row)), c.key.Text(batch, row)...)
			if c.staleChildren != nil && from == inTarget {
				value = append(append(value, 0), c.staleChildren.childKey.Text(batch, row)...)
			}
			pile.Add(key, value, hash, from == inTarget && !c.counts && len(defaults) == 0) // the hash leaves out the columns with a server default
		}
	})
}

// keyGroup counts the rows that share a key. They come in the order of their hashes.
type keyGroup struct {
	key, name, parent []byte
	hash              uint64
	// seen and seenWithHash count rows by side, and paired those that equal one on the other side.
	seen, seenWithHash [2]int64
	paired             int64
	// cells and defaults are those of a row from each side, and dead says that a rejected record gives such a row.
	cells, defaults [2][]byte
	dead            bool
}

func (g *keyGroup) add(hash uint64, from side, cells, defaults []byte) {
	if from == inDeadLetter {
		g.dead = true
		return
	}
	g.cells[from], g.defaults[from] = append(g.cells[from][:0], cells...), append(g.defaults[from][:0], defaults...)
	if hash != g.hash {
		g.hash, g.seenWithHash = hash, [2]int64{}
	}
	g.seen[from]++
	if g.seenWithHash[from]++; g.seenWithHash[from] <= g.seenWithHash[1-from] {
		g.paired++
	}
}

func (c *comparison) findings(ctx context.Context, othersAllowed bool) (*difference, error) {
	table, err := c.sieve.Sift(ctx)
	if err != nil {
		return nil, err
	}
	defer table.Close()

	missing, extra, different, clashing := newTally("missing"), newTally("extra"), newTally("different"), newTally("clashing")
	others, byColumn, result := newTally("others"), map[int]*tally{}, &difference{}
	var group keyGroup
	judge := func() error {
		differing := digest.Differing(group.defaults[inSource], group.defaults[inTarget])
		if differing != nil {
			group.paired = 0
		}
		lacking, surplus := group.seen[inSource]-group.paired, group.seen[inTarget]-group.paired
		if group.seen[inSource] > 0 || group.dead {
			result.copies += group.seen[inTarget]
		}
		switch {
		case lacking == 0 && surplus > 0 && c.staleChildren != nil:
			return c.staleChildren.addRows(group.parent, group.name, surplus)
		case lacking == 0 && (surplus == 0 || othersAllowed):
			others.add(string(group.name), surplus)
		case c.keyed && group.seen[inSource] > 1 && group.seen[inTarget] == 1:
			clashing.add(string(group.name), 1)
		default:
			changed := min(lacking, surplus)
			different.add(string(group.name), changed)
			for _, i := range slices.AppendSeq(differing, maps.Keys(differingCells(group.cells, changed > 0))) {
				byColumn[i] = cmp.Or(byColumn[i], newTally(c.cells.name(i)))
				byColumn[i].add(string(group.name), changed)
			}
			missing.add(string(group.name), lacking-changed)
			extra.add(string(group.name), surplus-changed)
		}
		return nil
	}
	err = table.Scan(ctx, func(key, value []byte) error {
		cells, rest := rowcode.CutBytes(value[9:])
		defaults, names := rowcode.CutBytes(rest)
		name, parent, _ := bytes.Cut(names, []byte{0})
		if !bytes.Equal(key, group.key) {
			if err := judge(); err != nil {
				return err
			}
			group = keyGroup{key: append(group.key[:0], key...), name: append(group.name[:0], name...), parent: group.parent[:0], cells: group.cells}
		}
		if len(parent) > 0 {
			group.parent = append(group.parent[:0], parent...)
		}
		group.add(binary.BigEndian.Uint64(value), side(value[8]), cells, defaults)
		return nil
	})
	if err == nil {
		err = judge()
	}
	if err == nil && c.staleChildren != nil {
		err = c.staleChildren.count(ctx, extra, others)
	}

	for _, i := range slices.Sorted(maps.Keys(byColumn)) {
		different.Columns = append(different.Columns, byColumn[i].Finding)
	}
	result.others = others.Finding
	for _, found := range []*tally{missing, extra, different, clashing} {
		if found.Count > 0 {
			result.findings = append(result.findings, found.Finding)
		}
	}
	return result, err
}
