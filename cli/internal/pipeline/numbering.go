package pipeline

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
)

// Number gives the keys of a run's id_for maps their ids before the load, so that the order of commits doesn't decide them.
// After a kill, it gives the remaining keys the ids that they would have had.
func (p *Pipeline) Number(ctx context.Context, whole *plan.Plan, run string) error {
	numbered := map[string]bool{}
	for {
		maps := whole.MapsToNumber(numbered)
		if len(maps) == 0 {
			return nil
		}
		n := numbering{p, whole, run, maps, numbered}
		if err := p.Retry(ctx, "numbering the keys of id_for", n.run); err != nil {
			return err
		}
		for _, name := range maps {
			numbered[name] = true
		}
	}
}

// numbering is one reading of the sources, which numbers some maps. A map whose keys are made of another's ids,
// as in id_for('lines', $parent.id || '/' || $index), waits for a later reading.
type numbering struct {
	*Pipeline
	plan     *plan.Plan
	runID    string
	maps     []string
	numbered map[string]bool
}

// So many uses of keys, or so many bytes of them, are numbered at once. No setting may change these limits:
// a resume must make the same batches to get their reservations back.
const (
	keysPerCommit     = 10_000
	keyBytesPerCommit = 1 << 20
)

func (n numbering) run(ctx context.Context) error {
	uses := spill.NewSorter(n.Scratch, n.SortMemory(6))
	defer uses.Close()
	var count atomic.Int64
	for place, configured := range n.Config.Flows {
		flow := n.plan.Flow(configured.Name.Value)
		if flow == nil || !n.plan.CanNumber(flow) || !slices.ContainsFunc(flow.Mapping.IDMaps(), func(name string) bool { return slices.Contains(n.maps, name) }) {
			continue
		}
		err := n.trace(ctx, n.plan, flow, "numbering", n.standIns, func(result *shape.Result) error {
			count.Add(int64(len(result.IDs)))
			return n.addUses(uses, flow, place, result)
		})
		if err != nil {
			return err
		}
	}
	n.ids.given.expect(int(count.Load()))
	return n.give(ctx, uses)
}

// standIns serves id_for while keys are collected. A map that is not numbered yet gives 1 for every key.
func (n numbering) standIns(ctx context.Context, name string, keys []string) ([]int64, error) {
	if n.numbered[name] {
		return n.GivingIDs(n.plan)(ctx, name, keys)
	}
	return slices.Repeat([]int64{1}, len(keys)), nil
}

// addUses adds each use of a key to the sorter. Uses sort by map, rank, flow, source key, and place in the record.
func (n numbering) addUses(uses *spill.Sorter, flow *plan.Flow, place int, result *shape.Result) error {
	var name, order, key []byte
	// Uses are counted within their record. A place in the batch would order two records with one key by the batches' sizes.
	used := make([]uint32, result.Source.Rows)
	for i, given := range result.IDs {
		at := slices.Index(n.maps, given.Map)
		if at < 0 {
			continue
		}
		if len(name) == 0 || given.Record != result.IDs[i-1].Record || given.Map != result.IDs[i-1].Map {
			name = flow.Program.AppendKey(name[:0], result.Source, int(given.Record))
		}
		order = binary.BigEndian.AppendUint32(append(binary.AppendUvarint(order[:0], uint64(at)), rank(flow, given)), uint32(place))
		order, key = binary.BigEndian.AppendUint32(rowcode.AppendOrderedJSON(order, name), used[given.Record]), append(key[:0], given.Key...)
		used[given.Record]++
		if err := uses.Add(order, key); err != nil {
			return err
		}
	}
	return nil
}

// rank puts first the keys of the target that a map is named after, then those of other targets, and last the references.
func rank(flow *plan.Flow, given shape.GivenID) byte {
	switch t := flow.TargetIndex(given.Target); {
	case t < 0 || !slices.Equal(flow.Targets[t].Key, []string{given.Column}):
		return 2
	case given.Target != given.Map:
		return 1
	default:
		return 0
	}
}

// give asks for the id of each use in sorted order, so a key gets its id at its first use.
func (n numbering) give(ctx context.Context, uses *spill.Sorter) error {
	var keys []string
	var current int
	var size int64
	ids := n.givingIDs(n.plan, n.runID)
	flush := func() (err error) {
		if len(keys) > 0 {
			_, err = ids(ctx, n.maps[current], keys)
		}
		keys, size = keys[:0], 0
		return err
	}
	err := uses.Drain(ctx, func(order, key []byte) error {
		if at, _ := rowcode.CutCount(order); at != current || len(keys) == keysPerCommit || size > keyBytesPerCommit {
			if err := flush(); err != nil {
				return err
			}
			current = at
		}
		keys, size = append(keys, string(key)), size+int64(len(key))
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
