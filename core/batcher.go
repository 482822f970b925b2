package core

import "github.com/apache/arrow-go/v18/arrow"

// BatchLimits says when a batch is full: at whichever is reached first. Rows and Bytes are positive.
type BatchLimits struct {
	Rows  int
	Bytes int
	// Ahead is how many bytes a source that is far away may fetch before they are needed. Up to Bytes always may be.
	Ahead int
}

// Batcher cuts a stream of rows into batches. For each row, give every column one value and
// call EndRow; after the last row, call Flush.
type Batcher struct {
	// Columns has a builder for each type given to NewBatcher.
	Columns []*Builder

	limits      BatchLimits
	emit        func(Batch) error
	rows, bytes int
	faults      []Fault
	// recycled holds the buffers of batches that nobody needs any more.
	recycled chan []room
}

// NewBatcher returns a batcher that passes each full batch to emit.
func NewBatcher(types []Type, limits BatchLimits, emit func(Batch) error) *Batcher {
	b := &Batcher{limits: limits, emit: emit, recycled: make(chan []room, 2)}
	for _, t := range types {
		b.Columns = append(b.Columns, NewBuilder(t))
	}
	return b
}

// Fail makes a column of the current row null, whatever it was given, and records why.
// record may be nil; see [Fault].
func (b *Batcher) Fail(column int, cause error, record []byte) {
	b.Columns[column].Truncate(b.rows)
	b.Columns[column].Null()
	b.faults = append(b.faults, Fault{Row: b.rows, Column: column, Err: cause, Record: record})
	b.bytes += len(record)
}

// EndRow closes a row that held about so many bytes in the source, and returns emit's error.
func (b *Batcher) EndRow(bytes int) error {
	b.rows++
	b.bytes += bytes + 4*len(b.Columns) // even a null takes room
	if b.rows < b.limits.Rows && b.bytes < b.limits.Bytes {
		return nil
	}
	if err := b.Flush(); err != nil {
		return err
	}
	select {
	case rooms := <-b.recycled:
		for i, column := range b.Columns {
			column.reuse(rooms[i])
		}
	default:
		for _, column := range b.Columns {
			column.regrow()
		}
	}
	return nil
}

// Flush emits the rows so far, if there are any.
func (b *Batcher) Flush() error {
	if b.rows == 0 {
		return nil
	}
	batch := Batch{Rows: b.rows, Columns: make([]arrow.Array, len(b.Columns)), Faults: b.faults}
	rooms := make([]room, len(b.Columns))
	for i, column := range b.Columns {
		rooms[i] = column.room()
		batch.Columns[i] = column.Finish()
	}
	if b.bytes <= 2*b.limits.Bytes { // the room that an unusually large row took is better freed
		batch.Recycle = func() {
			select {
			case b.recycled <- rooms:
			default:
			}
		}
	}
	b.rows, b.bytes, b.faults = 0, 0, nil
	return b.emit(batch)
}
