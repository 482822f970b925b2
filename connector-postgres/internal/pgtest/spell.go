package pgtest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/registry"
)

// Spell gives rows as [Database.Rows] does, with hex for native values and FAULT for faults.
func Spell(selections []registry.Selection, batches ...registry.Batch) (rows []string) {
	for _, batch := range batches {
		for row := range batch.Rows {
			values := make([]string, len(batch.Columns))
			for i, column := range batch.Columns {
				switch {
				case slices.ContainsFunc(batch.Faults, func(f registry.Fault) bool { return f.Row == row && f.Column == i }):
					values[i] = "FAULT"
				case column.IsNull(row):
					values[i] = "NULL"
				case selections[i].Form == registry.FormNative:
					values[i] = fmt.Sprintf("%x", column.(*array.Binary).Value(row))
				default:
					values[i] = string(registry.AppendText(nil, selections[i].Type, column, row))
				}
			}
			rows = append(rows, strings.Join(values, "|"))
		}
	}
	return rows
}
