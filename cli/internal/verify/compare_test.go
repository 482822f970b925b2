package verify

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// pairs are rows of an id and a value.
type pairs [][2]int64

func (p pairs) batch() core.Batch {
	batch := core.Batch{Rows: len(p)}
	for i := range 2 {
		column := core.NewBuilder(core.Type{Kind: core.KindInt64})
		for _, row := range p {
			column.Int(row[i])
		}
		batch.Columns = append(batch.Columns, column.Finish())
	}
	return batch
}

func TestAComparisonNamesWhatDiffers(t *testing.T) {
	integer := core.Type{Kind: core.KindInt64}
	for name, c := range map[string]struct {
		keyless, othersAllowed bool
		source, target         pairs
		want                   string
	}{
		"the same in another order": {source: pairs{{1, 1}, {2, 2}}, target: pairs{{2, 2}, {1, 1}}},
		"swapped values":            {source: pairs{{1, 1}, {2, 2}}, target: pairs{{1, 2}, {2, 1}}, want: "different 1 2 in n"},
		"another key":               {source: pairs{{1, 1}}, target: pairs{{2, 1}}, want: "missing 1 extra 2"},
		"an older row":              {othersAllowed: true, source: pairs{{1, 1}}, target: pairs{{1, 1}, {2, 1}}},
		"two records with one key":  {source: pairs{{1, 1}, {1, 2}}, target: pairs{{1, 1}}, want: "clashing 1"},
		"a doubled row":             {keyless: true, source: pairs{{1, 1}}, target: pairs{{1, 1}, {1, 1}}, want: "extra [1,1]"},
		"a lost pair of twins":      {keyless: true, source: pairs{{1, 1}, {1, 1}}, want: "missing [1,1]"},
	} {
		target := &core.TargetPlan{Columns: []core.Column{{Name: "id", Type: integer}, {Name: "n", Type: integer}}}
		if !c.keyless {
			target.Key = []string{"id"}
		}
		compared := &comparison{columns: target.Columns, sieve: spill.NewSieve(t.TempDir(), 0), cells: newCells(nil, target.Columns)}
		compared.key, compared.keyed = record.KeyOf(nil, target)
		for from, rows := range map[side]pairs{inSource: c.source, inTarget: c.target} {
			if err := compared.add(from, rows.batch()); err != nil {
				t.Fatal(err)
			}
		}
		found, err := compared.findings(t.Context(), c.othersAllowed)
		if compared.sieve.Close(); err != nil {
			t.Fatal(err)
		}
		var words []string
		for _, finding := range found.findings {
			words = append(append(words, finding.Kind), slices.Sorted(slices.Values(finding.Keys))...)
			for _, column := range finding.Columns {
				words = append(words, "in", column.Kind)
			}
		}
		if got := strings.Join(words, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestIDRangesHaveJustTheirIDs(t *testing.T) {
	ids := []int64{1, 2, 3, 7, 9, 10}
	var ranges idRanges
	for _, id := range ids {
		ranges = ranges.with(id)
	}
	if got := fmt.Sprint(ranges); got != "[[1 3] [7 7] [9 10]]" {
		t.Errorf("the ranges are %s", got)
	}
	for id := range int64(12) {
		if ranges.has(id) != slices.Contains(ids, id) {
			t.Errorf("has(%d) is %v", id, ranges.has(id))
		}
	}
}
