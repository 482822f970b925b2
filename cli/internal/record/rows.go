package record

import (
	"cmp"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Reject rejects more records of a result, and removes their rows from every target. If a record is rejected twice, the first
// cause is kept.
func Reject(result *shape.Result, rejects []shape.Reject) {
	if len(rejects) == 0 {
		return
	}
	all := slices.Concat(result.Rejected, rejects)
	slices.SortStableFunc(all, func(a, b shape.Reject) int { return cmp.Compare(a.Record, b.Record) })
	result.Rejected = slices.CompactFunc(all, func(a, b shape.Reject) bool { return a.Record == b.Record })
	gone := make([]int32, len(rejects))
	for i, reject := range rejects {
		gone[i] = reject.Record
	}
	result.Rows = Without(result.Rows, gone)
}

// Without returns each target's rows less those of some records.
func Without(targets []core.Rows, records []int32) []core.Rows {
	if len(records) == 0 {
		return targets
	}
	records = slices.Sorted(slices.Values(records))
	kept := make([]core.Rows, len(targets))
	for t, rows := range targets {
		var keep []int32
		for row, record := range rows.Records {
			if _, gone := slices.BinarySearch(records, record); !gone {
				keep, kept[t].Records = append(keep, int32(row)), append(kept[t].Records, record)
			}
		}
		kept[t].Batch = rows.Take(keep)
	}
	return kept
}

// Between returns each target's rows that belong to the records in the range [from, to), without copying.
func Between(targets []core.Rows, from, to int32) []core.Rows {
	part := make([]core.Rows, len(targets))
	for t, rows := range targets {
		start, _ := slices.BinarySearch(rows.Records, from)
		end, _ := slices.BinarySearch(rows.Records, to)
		part[t] = core.Rows{Batch: rows.Slice(start, end), Records: rows.Records[start:end]}
	}
	return part
}
