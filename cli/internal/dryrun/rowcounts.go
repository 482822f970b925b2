package dryrun

import (
	"encoding/binary"

	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
)

// rowCounts encodes how many rows one record gives each of its flow's targets. It is sorted along with the record's keys, so
// that those rows can be taken off the totals if a key rejects the record.
type rowCounts []byte

// countRows returns the counts of each of a result's records.
func countRows(result *shape.Result) []rowCounts {
	all, next := make([]rowCounts, result.Source.Rows), make([]int, len(result.Rows))
	encoded := make([]byte, 0, len(all)*len(next))
	for at := range all {
		start := len(encoded)
		for t, rows := range result.Rows {
			var count uint64
			for ; next[t] < rows.Rows && int(rows.Records[next[t]]) == at; next[t]++ {
				count++
			}
			encoded = binary.AppendUvarint(encoded, count)
		}
		all[at] = encoded[start:]
	}
	return all
}

func (c rowCounts) subtractFrom(targets []report.Target) {
	for t := range targets {
		var count int
		count, c = rowcode.CutCount(c)
		targets[t].Rows -= int64(count)
	}
}
