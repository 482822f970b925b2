package core

import (
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Batch is some rows, held a column at a time. Its arrays live in Go's heap and need no releasing. They never
// change, unless the sink declares [SinkCaps].Borrows: then their memory is used again after Write. They may be
// slices of longer arrays, so read them through their methods.
type Batch struct {
	Rows    int
	Columns []arrow.Array
	// Faults are the values that a source could not read exactly. Each is null in its column.
	Faults []Fault
	// Recycle, if set, lets the batch's maker write the next one over it, which keeps a stream of
	// batches in the processor's cache. The engine calls it once nothing refers to the arrays.
	Recycle func()
}

// Fault is why one value can't be read or stored. It rejects the record that it belongs to.
type Fault struct {
	Row    int
	Column int // an index into the batch's columns, or -1 for the row as a whole
	// Err gives the cause and, where it is short, the value. The engine adds flow, key and column.
	Err error
	// Record, if set, is the record as the source holds it, for the dead letter.
	Record json.RawMessage
}

// Slice returns the rows from from up to to, without copying. The result has no Faults.
func (b Batch) Slice(from, to int) Batch {
	columns := make([]arrow.Array, len(b.Columns))
	for i, column := range b.Columns {
		columns[i] = array.NewSlice(column, int64(from), int64(to))
	}
	return Batch{Rows: to - from, Columns: columns}
}

// Take copies the given rows, in the given order. Row -1 gives nulls. The result has no Faults.
func (b Batch) Take(rows []int32) Batch {
	columns := make([]arrow.Array, len(b.Columns))
	for i, column := range b.Columns {
		columns[i] = Take(column, rows)
	}
	return Batch{Rows: len(rows), Columns: columns}
}

// Bytes is the memory that the batch keeps alive.
func (b Batch) Bytes() int64 {
	var total uint64
	for _, column := range b.Columns {
		total += column.Data().SizeInBytes()
	}
	return int64(total)
}

// Take copies the given rows of an array, in the given order. Row -1 gives a null.
func Take(column arrow.Array, rows []int32) arrow.Array {
	b := newBuilder(column.DataType())
	b.rowsHint = len(rows)
	if binary, ok := column.(*array.Binary); ok {
		for _, row := range rows {
			if row >= 0 {
				b.bytesHint += binary.ValueLen(int(row))
			}
		}
	}
	b.reserve()
	for _, row := range rows {
		if row < 0 {
			b.Null()
		} else {
			b.Copy(column, int(row))
		}
	}
	return b.Finish()
}
