package settle

import (
	"encoding/binary"

	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
)

// role is the first byte of a claim on a value. Those who hold the value sort before those who refer to it.
type role byte

const (
	// contender is a row under dedupe. Of one key's, the winner sorts first.
	contender role = iota
	holder
	// outsider is a row that the target already has.
	outsider
	referrer
)

// claim is a row's hold on a value, or a reference to one.
//
// Each record has a number, and each of its rows has a slot, followed by one for each of its links.
// They are given as the records come, and only say where the judge keeps its bits.
type claim struct {
	role         role
	record, slot int
	// drops means that a referrer's row or record goes if it is an orphan. toParent is its link's.
	drops, toParent bool

	// The rest is a contender's. hash is of the whole row, where rows must be equal.
	flow int
	rowPlace
	hash, name []byte
}

func appendCounts(dst []byte, counts ...int) []byte {
	for _, n := range counts {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	return dst
}

func cutCounts(data []byte, counts ...*int) []byte {
	for _, n := range counts {
		*n, data = rowcode.CutCount(data)
	}
	return data
}

// leadSize is that of a contender's last bytes, which give the length of its lead.
const leadSize = 4

// append spells a claim. Contenders sort by their leads, of which none is the start of another.
func (c *claim) append(dst, lead []byte) []byte {
	switch dst = append(dst, byte(c.role)); c.role {
	case contender:
		dst = appendCounts(append(dst, lead...), c.record, c.slot, c.flow, c.target, c.row)
		return binary.BigEndian.AppendUint32(append(rowcode.AppendBytes(dst, c.hash), c.name...), uint32(len(lead)))
	case holder:
		return appendCounts(dst, c.record, c.slot)
	case referrer:
		return append(appendCounts(dst, c.slot), flag(c.drops), flag(c.toParent))
	default:
		return dst
	}
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// read takes what append wrote. The claim's slices are parts of data.
func (c *claim) read(data []byte) {
	switch c.role, data = role(data[0]), data[1:]; c.role {
	case contender:
		end := len(data) - leadSize
		data = cutCounts(data[binary.BigEndian.Uint32(data[end:]):end], &c.record, &c.slot, &c.flow, &c.target, &c.row)
		c.hash, c.name = rowcode.CutBytes(data)
	case holder:
		cutCounts(data, &c.record, &c.slot)
	case referrer:
		data = cutCounts(data, &c.slot)
		c.drops, c.toParent = data[0] == 1, data[1] == 1
	case outsider:
	}
}

// bits is a set of records' numbers, or of slots.
type bits []uint64

func (b bits) has(n int) bool { return n/64 < len(b) && b[n/64]>>(n%64)&1 == 1 }

// add reports whether n is new.
func (b *bits) add(n int) bool {
	for len(*b) <= n/64 {
		*b = append(*b, 0)
	}
	had := b.has(n)
	(*b)[n/64] |= 1 << (n % 64)
	return !had
}
