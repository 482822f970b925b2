package settle

import (
	"encoding/binary"

	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
)

// role is the first byte of a mention, so the rows that have a value sort before those that refer to it.
type role byte

const (
	// candidate is a row that competes for a value: a key under dedupe, or a unique index. The winner sorts first.
	candidate role = iota
	// provider is a row that has the value, and competes with no other.
	provider
	// existing is a row that the target already has.
	existing
	// referrer is a row that refers to the value.
	referrer
)

// mention says that a row has a value, or refers to it. The value itself is the key that the mention is sorted under.
//
// Each record has a number. Each of its rows has a slot, followed by one slot for each of its links. Both are handed out
// as the records arrive, so they differ from run to run. They only index the judge's bit sets, and never decide anything.
type mention struct {
	role         role
	record, slot int
	// drops means that a referrer loses its row or its record if it is an orphan. toParent is copied from its link.
	drops, toParent bool

	// Only a candidate has the fields below. hash is of its whole row, if rows with one key must be equal. name is its record's.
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

// A candidate ends with the length of its priority, in so many bytes.
const priorityLengthSize = 4

// append encodes a mention. Candidates sort by priority, and no priority may be a prefix of another.
func (c *mention) append(dst, priority []byte) []byte {
	switch dst = append(dst, byte(c.role)); c.role {
	case candidate:
		dst = appendCounts(append(dst, priority...), c.record, c.slot, c.flow, c.target, c.row)
		return binary.BigEndian.AppendUint32(append(rowcode.AppendBytes(dst, c.hash), c.name...), uint32(len(priority)))
	case provider:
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

// read decodes what append wrote. The mention's slices point into data.
func (c *mention) read(data []byte) {
	switch c.role, data = role(data[0]), data[1:]; c.role {
	case candidate:
		end := len(data) - priorityLengthSize
		data = cutCounts(data[binary.BigEndian.Uint32(data[end:]):end], &c.record, &c.slot, &c.flow, &c.target, &c.row)
		c.hash, c.name = rowcode.CutBytes(data)
	case provider:
		cutCounts(data, &c.record, &c.slot)
	case referrer:
		data = cutCounts(data, &c.slot)
		c.drops, c.toParent = data[0] == 1, data[1] == 1
	case existing:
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
