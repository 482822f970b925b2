package digest

import (
	"bytes"
	"encoding/binary"

	"github.com/ferry-migrate/ferry/core"
)

// Given hashes the values of a batch's columns that have a server default. A source's null there stands for
// whatever the server computed, so such columns can only be compared a row at a time.
type Given []givenColumn

type givenColumn struct {
	place  int
	hashes []uint64
}

// A value is spelled as its column's place and then its hash.
const placeSize, givenSize = 4, 12

// null is the hash of a null, as it is spelled.
var null = binary.BigEndian.AppendUint64(nil, chain(0, nullWord))

// GivenOf is empty for a target with no server default.
func GivenOf(columns []core.Column, batch core.Batch) (given Given) {
	for i, column := range columns {
		if column.ServerDefault {
			hashes := make([]uint64, batch.Rows)
			fold(hashes, column.Type, batch.Columns[i])
			given = append(given, givenColumn{i, hashes})
		}
	}
	return given
}

// Append spells one row's values, for [Differing].
func (g Given) Append(dst []byte, row int) []byte {
	for _, column := range g {
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(dst, uint32(column.place)), column.hashes[row])
	}
	return dst
}

// Differing returns the places of the columns in which a source's row gives a value, and the target's has another.
func Differing(source, target []byte) (places []int) {
	for at := 0; at < min(len(source), len(target)); at += givenSize {
		if hash := source[at+placeSize : at+givenSize]; !bytes.Equal(hash, null) && !bytes.Equal(hash, target[at+placeSize:at+givenSize]) {
			places = append(places, int(binary.BigEndian.Uint32(source[at:])))
		}
	}
	return places
}

