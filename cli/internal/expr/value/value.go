// Package value runs a function of single values over whole Arrow columns.
package value

import (
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
)

// Value is one value that is not null. It is small enough to stay in registers.
// An array or a struct has none, and is read from [Call.Columns].
type Value struct {
	// Int is an integer or a point in time; 0 or 1 for a boolean; or the bits of a float.
	Int int64
	// Bytes is any kind that an *array.Binary holds. It is never written to.
	Bytes []byte
}

// Int returns an integer, a date, a time or a timestamp.
func Int(v int64) Value { return Value{Int: v} }

// Float returns a real or a double.
func Float(v float64) Value { return Value{Int: int64(math.Float64bits(v))} }

// Bytes returns a value that is held as bytes.
func Bytes(v []byte) Value { return Value{Bytes: v} }

// Bool returns a boolean.
func Bool(v bool) Value {
	if v {
		return Value{Int: 1}
	}
	return Value{}
}

// Float reads a real or a double.
func (v Value) Float() float64 { return math.Float64frombits(uint64(v.Int)) }

// ErrNull is how a [Kernel] returns null. It is no failure.
var ErrNull = errors.New("null")

// Kernel computes one row. It is shared between goroutines, so all that it changes is in the Call.
type Kernel func(c *Call) (Value, error)

// Call is the row that a [Kernel] is computing.
type Call struct {
	Args []Value
	// Null says which Args are null, for a [Function] that takes nulls.
	Null    []bool
	Columns []arrow.Array
	// Memo caches kernels that were prepared from some of the arguments, such as a compiled pattern. It lasts for one batch.
	Memo map[string]Kernel
	// Limits are for a kernel to check if it can run for long, or make a large result from a small input.
	Limits

	varying []varying
	row     int
	arena   []byte
	used    int // of the arena, by this row
}

// RowOf returns the index of the row in one of Columns.
func (c *Call) RowOf(arg int) int { return min(c.row, c.Columns[arg].Len()-1) }

// Buffer returns empty room to append a result to. It is reused for the next row.
func (c *Call) Buffer() []byte { return c.arena[c.used:c.used] }

// Keep turns bytes that were appended to Buffer into a value. The next Buffer in the same row starts after them, so it doesn't
// overwrite them.
func (c *Call) Keep(buffer []byte) Value {
	if cap(buffer) > cap(c.arena) {
		c.arena, c.used = buffer, 0
	}
	c.used = min(c.used+len(buffer), cap(c.arena))
	return Value{Bytes: buffer}
}

// Result is Keep for a function that can fail.
func (c *Call) Result(buffer []byte, err error) (Value, error) { return c.Keep(buffer), err }

// IntResult is [Int] for a function that can fail.
func IntResult(v int64, err error) (Value, error) { return Value{Int: v}, err }

// FailIf returns err if the condition holds, and otherwise nil.
func FailIf(condition bool, err error) error {
	if condition {
		return err
	}
	return nil
}
