package value

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// CompareInts compares two *array.Int64 of some rows, with no call for each row, since most filters
// are such comparisons. results has the answer for less, equal and greater.
func CompareInts(rows int, left, right arrow.Array, results [3]bool) arrow.Array {
	a, b := Read(left), Read(right)
	less, equal, greater := byte(Bool(results[0]).Int), byte(Bool(results[1]).Int), byte(Bool(results[2]).Int)
	bits := make([]byte, bitutil.BytesForBits(int64(rows)))
	for row := range rows {
		x, y, result := a.ints[row&a.mask], b.ints[row&b.mask], equal
		if x < y {
			result = less
		}
		if x > y {
			result = greater
		}
		bits[row>>3] |= result << (row & 7)
	}
	if a.valid == nil && b.valid == nil {
		return array.NewBoolean(rows, memory.NewBufferBytes(bits), nil, 0)
	}
	valid, nulls := make([]byte, len(bits)), rows
	for row := range rows {
		if !a.IsNull(row) && !b.IsNull(row) {
			bitutil.SetBit(valid, row)
			nulls--
		}
	}
	return array.NewBoolean(rows, memory.NewBufferBytes(bits), memory.NewBufferBytes(valid), nulls)
}
