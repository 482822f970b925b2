package source

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
)

func TestRangesOfPagesMeetAndEndOpen(t *testing.T) {
	for name, c := range map[string]struct {
		pages  []int64 // of each partition, or of the one table
		count  int64
		starts []int64
	}{
		"even":                   {[]int64{100}, 4, []int64{0, 25, 50, 75}},
		"a short last range":     {[]int64{10}, 3, []int64{0, 4, 8}},
		"more ranges than pages": {[]int64{3}, 10, []int64{0, 1, 2}},
		"one range":              {[]int64{100}, 1, []int64{0}},
		"uneven partitions":      {[]int64{10, 0, 70}, 4, []int64{0, 10, 30, 50}},
	} {
		relation := &catalog.Relation{Kind: catalog.PartitionedTable}
		for _, pages := range c.pages {
			relation.Descendants = append(relation.Descendants, catalog.Descendant{Size: catalog.Size{HeapBytes: pages * pageBytes}})
		}
		if len(c.pages) == 1 {
			relation = &catalog.Relation{Kind: catalog.Table, Size: relation.Descendants[0].Size}
		}
		var starts, ends []int64
		for _, part := range (table{Relation: relation}).pageRanges(nil, 1000, c.count) {
			var b bounds
			if err := json.Unmarshal(part.Bounds, &b); err != nil {
				t.Fatal(err)
			}
			starts, ends = append(starts, b.Pages.From), append(ends, b.Pages.To)
		}
		if !slices.Equal(starts, c.starts) || !slices.Equal(ends, slices.Concat(c.starts[1:], []int64{0})) {
			t.Errorf("%s: the ranges start at %v and end at %v", name, starts, ends)
		}
	}
}
