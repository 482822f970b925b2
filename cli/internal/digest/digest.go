// Package digest hashes rows, so that what was written can be compared with what is read back. It hashes values and not their
// spellings: the order of JSON keys and a decimal's trailing zeros don't count.
//
// [Rows] gives a hash of each row, and [Add] and [Merge] sum such hashes into a target's summary. [ServerDefaults] covers the columns
// whose default the server computes, and [AppendCanonical] gives bytes by which to match keys.
//
// Digests are stored with runs, so these functions must never change their results.
package digest

import (
	"bytes"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/core"
)

// Add counts a batch's rows into a summary. The order of rows and batches doesn't matter.
func Add(summary *core.TargetSummary, columns []core.Column, batch core.Batch) {
	for _, hash := range Rows(columns, batch) {
		AddHash(summary, hash)
	}
}

// AddHash counts one row into a summary, by its hash.
func AddHash(summary *core.TargetSummary, hash uint64) {
	summary.Rows++
	summary.Digest[0] += hash
	summary.Digest[1] += mix(hash)
}

// Merge adds one summary to another.
func Merge(into *core.TargetSummary, from core.TargetSummary) {
	into.Rows += from.Rows
	into.Digest[0] += from.Digest[0]
	into.Digest[1] += from.Digest[1]
}

// Rows returns a hash of each row. It leaves out the columns with a server default, which [ServerDefaults] covers.
func Rows(columns []core.Column, batch core.Batch) []uint64 {
	hashes := make([]uint64, batch.Rows)
	for i, column := range batch.Columns {
		if !columns[i].ServerDefault {
			fold(hashes, columns[i].Type, column)
		}
	}
	return hashes
}

// Values returns a hash of each value in a column.
func Values(t core.Type, column arrow.Array) []uint64 {
	hashes := make([]uint64, column.Len())
	fold(hashes, t, column)
	return hashes
}

// These are arbitrary constants. Mixing them in gives different hashes to values such as null, [] and {}.
const (
	nullWord   = 0x6e756c6c_9d2c5680
	arrayWord  = 0x61727261_efc60000
	objectWord = 0x6f626a65_7feb352d
	stringWord = 0x73747269_846ca68b
	numberWord = 0x6e756d62_2c1b3c6d
)

// mix is a bijection in which each input bit moves about half of the output's.
func mix(x uint64) uint64 {
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32 + 0x9e3779b97f4a7c15
}

// chain appends a value's hash to those before it, so that order counts.
func chain(before, value uint64) uint64 { return mix(before ^ value) }

// fold chains each value of a column onto its row's hash.
func fold(hashes []uint64, t core.Type, column arrow.Array) {
	values := valueHashes(t, column)
	if column.NullN() > 0 {
		for row := range values {
			if column.IsNull(row) {
				values[row] = nullWord
			}
		}
	}
	for row, value := range values {
		hashes[row] = chain(hashes[row], value)
	}
}

// valueHashes hashes each value of a column. The hashes of nulls are undefined, and fold replaces them.
func valueHashes(t core.Type, column arrow.Array) []uint64 {
	hashes := make([]uint64, column.Len())
	switch column := column.(type) {
	case *array.Binary:
		hashBinary(hashes, t, column)
	case *array.Int64:
		for row, v := range column.Int64Values() {
			hashes[row] = mix(uint64(v))
		}
	case *array.Float64:
		for row, v := range column.Float64Values() {
			hashes[row] = mix(floatBits(v))
		}
	case *array.Boolean:
		for row := range hashes {
			if column.Value(row) {
				hashes[row] = 1
			}
		}
	case *array.Struct:
		for i, member := range t.Members {
			fold(hashes, member.Type, column.Field(i))
		}
	case *array.List:
		hashLists(hashes, *t.Elem, column)
	}
	return hashes
}

func hashBinary(hashes []uint64, t core.Type, column *array.Binary) {
	if len(hashes) == 0 {
		return
	}
	data, offsets := column.ValueBytes(), column.ValueOffsets()
	first, trimmed := offsets[0], t.Kind == core.KindNumeric || t.Padded
	var json jsonHasher
	for row := range hashes {
		value := data[offsets[row]-first : offsets[row+1]-first]
		switch {
		case trimmed:
			hashes[row] = xxh3.Hash(withoutPadding(t, value))
		case t.Kind == core.KindJSON:
			hashes[row] = json.hash(value)
		default:
			hashes[row] = xxh3.Hash(value)
		}
	}
}

func hashLists(hashes []uint64, elem core.Type, column *array.List) {
	if len(hashes) == 0 {
		return
	}
	first, _ := column.ValueOffsets(0)
	_, last := column.ValueOffsets(len(hashes) - 1)
	elements := make([]uint64, last-first)
	fold(elements, elem, array.NewSlice(column.ListValues(), first, last))
	for row := range hashes {
		start, end := column.ValueOffsets(row)
		hashes[row] = arrayWord
		for _, element := range elements[start-first : end-first] {
			hashes[row] = chain(hashes[row], element)
		}
	}
}

// floatBits makes all NaNs one value. It keeps the sign of zero.
func floatBits(v float64) uint64 {
	if math.IsNaN(v) {
		return 0x7ff8_0000_0000_0000
	}
	return math.Float64bits(v)
}

// withoutPadding drops what a column may add to a value: spaces in char(n), zeros in a numeric.
func withoutPadding(t core.Type, value []byte) []byte {
	if t.Padded {
		return bytes.TrimRight(value, " ")
	}
	if t.Kind != core.KindNumeric {
		return value
	}
	if bytes.IndexByte(value, '.') >= 0 {
		value = bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte("."))
	}
	if string(value) == "-0" {
		return value[1:]
	}
	return value
}
