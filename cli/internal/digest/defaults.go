package digest

import (
	"bytes"
	"encoding/binary"

	"github.com/ferry-migrate/ferry/core"
)

// ServerDefaults has the hashes of a batch's values in the columns whose default the server computes, such as `now()`.
//
// Where the source has null in such a column, the target may hold anything. Where the source gives a value, the target must
// hold that. So these columns can't be a part of a row's hash. They are compared apart, between the source's row and the
// target's row with the same key.
type ServerDefaults []defaultColumn

type defaultColumn struct {
	place  int
	hashes []uint64
}

// Append encodes each value in valueSize bytes: the index of its column in placeSize bytes, and then its hash.
const placeSize, valueSize = 4, 12

// null is the encoded hash of a null.
var null = binary.BigEndian.AppendUint64(nil, chain(0, nullWord))

// ServerDefaultsOf hashes a batch's columns that have a server default. The result is empty if there are none.
func ServerDefaultsOf(columns []core.Column, batch core.Batch) (defaults ServerDefaults) {
	for i, column := range columns {
		if column.ServerDefault {
			defaults = append(defaults, defaultColumn{i, Values(column.Type, batch.Columns[i])})
		}
	}
	return defaults
}

// Append appends the encoded hashes of one row, for [Differing].
func (d ServerDefaults) Append(dst []byte, row int) []byte {
	for _, column := range d {
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(dst, uint32(column.place)), column.hashes[row])
	}
	return dst
}

// Differing compares what [ServerDefaults.Append] gave for a source's row and for a target's. It returns the indexes of the columns in
// which the source's value is not null, and the target has another.
func Differing(source, target []byte) (places []int) {
	for at := 0; at < min(len(source), len(target)); at += valueSize {
		if hash := source[at+placeSize : at+valueSize]; !bytes.Equal(hash, null) && !bytes.Equal(hash, target[at+placeSize:at+valueSize]) {
			places = append(places, int(binary.BigEndian.Uint32(source[at:])))
		}
	}
	return places
}
