package value

import (
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Stop tells a computation that its results are no longer wanted. A nil Stop never does.
type Stop struct{ requested atomic.Bool }

// Request asks for the stop. It may be called from any goroutine.
func (s *Stop) Request() { s.requested.Store(true) }

// Requested reports whether to stop.
func (s *Stop) Requested() bool { return s != nil && s.requested.Load() }

// Limits stop the computing of a column early. The remaining rows are then null, and are not reported as failures.
type Limits struct {
	Stop *Stop
	// Room is how many bytes the column may take. Computing stops after the first value that exceeds it.
	Room int
}

// Extent is about how many bytes some rows of a column take.
func Extent(column arrow.Array, from, to int) int64 {
	if from == to {
		return 0
	}
	bytes := 8 * int64(to-from)
	switch column := column.(type) {
	case *array.Binary:
		offsets := column.ValueOffsets()
		bytes += int64(offsets[to] - offsets[from])
	case *array.List:
		start, _ := column.ValueOffsets(from)
		_, end := column.ValueOffsets(to - 1)
		bytes += Extent(column.ListValues(), int(start), int(end))
	case *array.Struct:
		for i := range column.NumField() {
			bytes += Extent(column.Field(i), from, to)
		}
	}
	return bytes
}

// Size is the Extent of a whole column, which may be nil.
func Size(column arrow.Array) int {
	if column == nil {
		return 0
	}
	return int(Extent(column, 0, column.Len()))
}
