package verify

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// staleChildren finds the rows that an upsert should have removed from a child: those that the source
// does not give, under a parent that it does.
type staleChildren struct {
	parent              int
	parentKey, childKey record.Columns
	// sorter has, by a parent's key, an empty value for the parent and then the names of such rows.
	sorter *spill.Sorter
}

// staleChildrenOf returns nil for a target in which any row may be someone else's.
func (c *flowCheck) staleChildrenOf(t int, memory int64) *staleChildren {
	child := &c.flow.Targets[t]
	parent := slices.IndexFunc(c.flow.Targets, func(other core.TargetPlan) bool { return other.Spec.Name == child.Spec.Parent })
	if c.flow.Mode != core.ModeUpsert || !c.mayHoldOthers() || parent < 0 || len(child.Spec.ParentKey) == 0 {
		return nil
	}
	s := &staleChildren{parent: parent, sorter: spill.NewSorter(c.pipe.Scratch, memory)}
	s.parentKey, _ = record.KeyOf(c.sink, &c.flow.Targets[parent])
	s.childKey, _ = record.Pick(c.sink, child, child.Spec.ParentKey)
	return s
}

func (s *staleChildren) addParents(batch core.Batch) error {
	for row := range batch.Rows {
		if err := s.sorter.Add([]byte(s.parentKey.Text(batch, row)), nil); err != nil {
			return err
		}
	}
	return nil
}

// addRows notes rows of one name that only the target has.
func (s *staleChildren) addRows(parent, name []byte, count int64) error {
	return s.sorter.Add(parent, append(binary.BigEndian.AppendUint64(nil, uint64(count)), name...))
}

func (s *staleChildren) count(ctx context.Context, extra, others *tally) error {
	table, err := s.sorter.Sort(ctx)
	if err != nil {
		return err
	}
	defer table.Close()
	var written []byte
	return table.Scan(ctx, func(parent, value []byte) error {
		if len(value) == 0 {
			written = append(written[:0], parent...)
			return nil
		}
		found := others
		if bytes.Equal(parent, written) {
			found = extra
		}
		found.add(string(value[8:]), int64(binary.BigEndian.Uint64(value)))
		return nil
	})
}
