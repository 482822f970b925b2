package settle

import (
	"bytes"
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/core"
)

// A row's hash starts with a long hash of all its values, which decides whether two rows are equal. A short hash of each value
// follows, which serves to name the columns that differ.
const wholeHashSize, valueHashSize = 8, 4

// rowHasher hashes the rows of one batch.
type rowHasher struct {
	// values has the hash of each value, by column and row.
	values [][]uint64
	buffer []byte
}

func newRowHasher(columns []core.Column, batch core.Batch) *rowHasher {
	h := &rowHasher{}
	for i, column := range columns {
		h.values = append(h.values, digest.Values(column.Type, batch.Columns[i]))
	}
	return h
}

// hash returns a row's hash, which is valid until the next call.
func (h *rowHasher) hash(row int) []byte {
	h.buffer = h.buffer[:0]
	for _, column := range h.values {
		h.buffer = binary.BigEndian.AppendUint64(h.buffer, column[row])
	}
	h.buffer = binary.BigEndian.AppendUint64(h.buffer[:0], xxh3.Hash(h.buffer))
	for _, column := range h.values {
		h.buffer = binary.BigEndian.AppendUint32(h.buffer, uint32(column[row])) //nolint:gosec // any 32 bits will do
	}
	return h.buffer
}

// differingColumns encodes the places of the columns in which two rows' hashes differ.
func differingColumns(a, b []byte) (places []byte) {
	for place, at := 0, wholeHashSize; at < min(len(a), len(b)); place, at = place+1, at+valueHashSize {
		if !bytes.Equal(a[at:at+valueHashSize], b[at:at+valueHashSize]) {
			places = appendCounts(places, place)
		}
	}
	return places
}

// columnNames decodes what differingColumns gave. It leaves out the column of a whole record, which has no name.
func (t *target) columnNames(places []byte) (names []string) {
	for place := 0; len(places) > 0; {
		if places = cutCounts(places, &place); t.Columns[place].Name != "" {
			names = append(names, t.Columns[place].Name)
		}
	}
	return names
}
